//! Listing pending messages in order of due time, from memory and from disk.

use std::collections::BTreeMap;

use super::Schedule;
use crate::message::Message;
use crate::storage::{Read, Timer, TimerKey};

const LISTED_PER_TIER: usize = 512;

/// The next few timers in memory, and the read that brings those on disk.
pub struct Listing {
    timers: BTreeMap<TimerKey, Message>,
    /// From here on, timers may be missing.
    horizon: Option<TimerKey>,
    /// What has to be read for [`Schedule::complete`].
    pub read: Read,
}

impl Schedule {
    /// Begins to list the messages from a key on, reading about `max_bytes`.
    pub fn list(&self, from: TimerKey, max_bytes: usize) -> Listing {
        let (mut timers, mut horizon) = (BTreeMap::new(), None);
        for mut tier in self.timeline.unstored_from(from) {
            timers.extend(
                tier.by_ref().take(LISTED_PER_TIER).filter_map(|(key, message)| Some((*key, message.clone()?))),
            );
            horizon = horizon.into_iter().chain(tier.next().map(|(key, _)| *key)).min();
        }
        Listing { timers, horizon, read: Read::Timers { stream: self.exchange.stream(), from, max_bytes, epoch: 0 } }
    }

    /// The messages that are still pending, given the answer to the read, and the key to go on from.
    pub fn complete(
        &self,
        listing: Listing,
        read: Vec<Timer>,
        unread: Option<TimerKey>,
    ) -> (Vec<(TimerKey, Message)>, Option<TimerKey>) {
        let (mut timers, horizon) = (listing.timers, listing.horizon.into_iter().chain(unread).min());
        timers.extend(read.into_iter().filter_map(|(key, message)| Some((key, message?))));
        let listed = timers.into_iter().take_while(|(key, _)| horizon.is_none_or(|horizon| *key < horizon));
        (listed.filter(|(key, _)| self.is_pending(*key)).collect(), horizon)
    }
}
