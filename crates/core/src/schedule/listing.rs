//! Listing pending messages in order of due time, from memory and from disk.

use std::collections::BTreeMap;

use super::Schedule;
use crate::message::Message;
use crate::storage::{ReadRequest, Timer, TimerKey};

const LISTED_FROM_MEMORY: usize = 512;

/// The next few timers in memory, and the read that brings those on disk.
#[doc(hidden)]
pub struct SchedulePage {
    timers: BTreeMap<TimerKey, Message>,
    /// From here on, timers may be missing.
    complete_below: Option<TimerKey>,
    /// What has to be read for [`Schedule::complete_page`].
    pub read: ReadRequest,
}

impl Schedule {
    /// Begins to list the messages from a key on, reading about `max_bytes`.
    #[doc(hidden)]
    pub fn page(&self, from: TimerKey, max_bytes: usize) -> SchedulePage {
        let mut unstored = self.timeline.unstored_from(from, LISTED_FROM_MEMORY + 1).into_iter();
        let listed = unstored.by_ref().take(LISTED_FROM_MEMORY);
        let timers = listed.filter_map(|(key, message)| Some((key, message?.clone()))).collect();
        let complete_below = unstored.next().map(|(key, _)| key);
        let read = ReadRequest::Timers { series: self.exchange.series(), from, max_bytes, epoch: 0 };
        SchedulePage { timers, complete_below, read }
    }

    /// The messages that are still pending, given the answer to the read, and the key to go on from.
    #[doc(hidden)]
    pub fn complete_page(
        &self,
        page: SchedulePage,
        read: Vec<Timer>,
        unread: Option<TimerKey>,
    ) -> (Vec<(TimerKey, Message)>, Option<TimerKey>) {
        let (mut timers, end) = (page.timers, page.complete_below.into_iter().chain(unread).min());
        timers.extend(read.into_iter().filter_map(|(key, message)| Some((key, message?))));
        let listed = timers.into_iter().take_while(|(key, _)| end.is_none_or(|end| *key < end));
        (listed.filter(|(key, _)| self.is_pending(*key)).collect(), end)
    }
}
