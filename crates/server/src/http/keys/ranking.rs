//! Choosing a page of a queue's keys, the largest first. They are copied a slice of the broker's lock at a time, and
//! compared while it is free.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use weirmq_core::{KeyStatus, Queue, QueueId};

use super::without_messages;
use crate::engine::Engine;

const KEYS_PER_HOLD: usize = 512;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    Own(Arc<[u8]>),
    /// A group of keys has only its number in the queue.
    Shared(usize),
}

/// A key's place in the list.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    messages: Reverse<u64>,
    name: Name,
}

impl Rank {
    pub(super) fn parse(cursor: &str) -> Option<Self> {
        let (messages, name) = match cursor.split_once('.') {
            Some((messages, key)) => (messages, Name::Own(BASE64_URL_SAFE_NO_PAD.decode(key).ok()?.into())),
            None => {
                let (messages, number) = cursor.split_once('-')?;
                (messages, Name::Shared(number.parse().ok()?))
            }
        };
        Some(Self { messages: Reverse(messages.parse().ok()?), name })
    }

    pub(super) fn to_cursor(&self) -> String {
        match &self.name {
            Name::Own(key) => format!("{}.{}", self.messages.0, BASE64_URL_SAFE_NO_PAD.encode(key)),
            Name::Shared(number) => format!("{}-{number}", self.messages.0),
        }
    }
}

/// The first keys after a place, of those seen so far.
struct Selection {
    after: Option<Rank>,
    room: usize,
    kept: BTreeMap<Rank, KeyStatus>,
}

impl Selection {
    fn offer(&mut self, number: usize, status: KeyStatus) {
        let messages = Reverse(status.ready + status.retrying + status.unacknowledged);
        let rank = Rank { messages, name: status.key.clone().map_or(Name::Shared(number), Name::Own) };
        let is_beyond = |(last, _): (&Rank, _)| self.kept.len() == self.room && rank > *last;
        if self.after.as_ref().is_some_and(|after| rank <= *after) || self.kept.last_key_value().is_some_and(is_beyond)
        {
            return;
        }
        self.kept.insert(rank, status);
        if self.kept.len() > self.room {
            self.kept.pop_last();
        }
    }
}

/// Nothing comes of a queue that has gone or is not fair.
async fn copy_slice<T>(engine: &Engine, id: QueueId, copy: impl FnOnce(&Queue) -> Vec<T>) -> Vec<T> {
    tokio::task::yield_now().await;
    let broker = engine.lock();
    let slice = broker.hub().queue(id).filter(|queue| queue.fairness_source().is_some()).map(copy);
    broker.release_fairly();
    slice.unwrap_or_default()
}

/// The keys that follow a place, and the place of the last if more follow it.
pub(super) async fn page(
    engine: &Engine,
    id: QueueId,
    after: Option<Rank>,
    limit: usize,
) -> (Vec<KeyStatus>, Option<Rank>) {
    let mut selection = Selection { after, room: limit + 1, kept: BTreeMap::new() };
    for first in (0..).step_by(KEYS_PER_HOLD) {
        let slice = copy_slice(engine, id, |queue| queue.keys_from(first).take(KEYS_PER_HOLD).collect()).await;
        if slice.is_empty() {
            break;
        }
        for (number, status) in (first..).zip(slice).filter_map(|(number, status)| Some((number, status?))) {
            selection.offer(number, status);
        }
    }
    // Those without a message come last, so they matter only to a page that has room.
    if selection.kept.len() <= limit {
        offer_controlled(engine, id, &mut selection).await;
    }
    let has_more = selection.kept.len() > limit && selection.kept.pop_last().is_some();
    let next = selection.kept.last_key_value().filter(|_| has_more).map(|(rank, _)| rank.clone());
    // A key that has emptied meanwhile may have been met twice.
    let mut seen = BTreeSet::new();
    let keys = selection.kept.into_iter().filter(|(rank, _)| seen.insert(rank.name.clone()));
    (keys.map(|(_, status)| status).collect(), next)
}

async fn offer_controlled(engine: &Engine, id: QueueId, selection: &mut Selection) {
    let mut last: Option<Arc<[u8]>> = None;
    loop {
        let copy = |queue: &Queue| {
            let keys = queue.controlled_keys_after(last.as_deref()).take(KEYS_PER_HOLD);
            keys.map(|(key, _)| (Arc::<[u8]>::from(key), queue.key_named(key).is_none())).collect()
        };
        let slice = copy_slice(engine, id, copy).await;
        let Some((end, _)) = slice.last() else { return };
        last = Some(end.clone());
        for (key, _) in slice.into_iter().filter(|(_, is_empty)| *is_empty) {
            selection.offer(0, without_messages(key));
        }
    }
}
