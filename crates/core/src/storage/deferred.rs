//! A follower's newest messages, which stay in their batches for a while before they are copied into their lanes.
//!
//! Where consumers keep up, most are removed a few batches later, and never need that copy.

#[cfg(test)]
mod tests;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::record::Removal;
use crate::hub::Hub;
use crate::ids::SeriesId;
use crate::message::Message;
use crate::queue::{Arrival, Lane, Queue};
use crate::time::Timestamp;

#[derive(Default)]
pub(super) struct DeferredArrivals {
    /// For each lane, the messages that follow its end.
    lanes: BTreeMap<SeriesId, VecDeque<Deferred>>,
    /// A message waits through the rest of its round and one more, which bounds the batches that are kept in memory.
    round: u32,
    round_bytes: usize,
}

struct Deferred {
    stored: Bytes,
    at: Timestamp,
    body_bytes: u32,
    round: u32,
}

impl DeferredArrivals {
    /// Takes a message for one lane. Returns false if it has to be applied at once.
    #[inline]
    pub(super) fn push(&mut self, hub: &Hub, series: SeriesId, at: Timestamp, stored: Bytes) -> bool {
        let Some(body_bytes) = Message::stored_body_bytes(&stored) else { return false };
        let waiting = match self.lanes.entry(series) {
            Entry::Occupied(entry) => entry.into_mut(),
            // A stream takes note of every arrival.
            Entry::Vacant(_) if hub.queue(series.queue()).is_none_or(Queue::is_stream) => return false,
            Entry::Vacant(entry) => entry.insert(VecDeque::new()),
        };
        waiting.push_back(Deferred { stored, at, body_bytes: body_bytes as u32, round: self.round });
        self.round_bytes += size_of::<Deferred>();
        true
    }

    /// Drops those of the messages that wait here, and returns the removal of the others.
    pub(super) fn remove(&mut self, hub: &mut Hub, removal: Removal) -> Removal {
        let series = removal.series;
        let Some((waiting, queue)) = self.lanes.get_mut(&series).zip(hub.queue(series.queue())) else { return removal };
        let next = queue.backlog().find_lane(series.lane()).map_or(0, Lane::next);
        let (start, end) = (removal.first.max(next), removal.first.saturating_add(removal.count));
        if end <= start || end - next > waiting.len() as u64 {
            return removal;
        }
        apply(hub, series, waiting.drain(..(start - next) as usize));
        let bytes: u64 = waiting.drain(..(end - start) as usize).map(|gone| u64::from(gone.body_bytes)).sum();
        if waiting.is_empty() {
            self.lanes.remove(&series);
        }
        if let Some(queue) = hub.queues.get_mut(series.queue()) {
            queue.backlog_mut().note_change(&mut hub.context);
            queue.backlog_mut().lane(series.lane()).skip_to(end);
        }
        Removal { count: start - removal.first, bytes: removal.bytes.saturating_sub(bytes), ..removal }
    }

    /// A batch of this size has been replayed.
    pub(super) fn end_batch(&mut self, hub: &mut Hub, bytes: usize) {
        self.round_bytes += bytes;
        if self.round_bytes < hub.context.options.fresh_budget_bytes / 8 {
            return;
        }
        self.lanes.retain(|series, waiting| {
            let old = waiting.partition_point(|deferred| deferred.round != self.round);
            apply(hub, *series, waiting.drain(..old));
            !waiting.is_empty()
        });
        (self.round, self.round_bytes) = (self.round.wrapping_add(1), 0);
    }

    /// Puts every message into its lane.
    pub(super) fn apply_all(&mut self, hub: &mut Hub) {
        while let Some((series, waiting)) = self.lanes.pop_first() {
            apply(hub, series, waiting.into_iter());
        }
    }
}

fn apply(hub: &mut Hub, series: SeriesId, arrivals: impl Iterator<Item = Deferred>) {
    let Some(queue) = hub.queues.get_mut(series.queue()) else { return };
    for Deferred { stored, at, .. } in arrivals {
        if let Some(message) = Message::from_stored(stored[..].into()) {
            queue.backlog_mut().push(series.lane(), Arrival::replayed(message, at, false), &mut hub.context);
        }
    }
}
