//! What the routes of a transaction would have done so far, so that each is planned as if those before were applied.

use super::Route;
use crate::ids::{ExchangeId, Map, QueueId};
use crate::queue::Queues;
use crate::storage::{IdEntry, Key};

#[derive(Default)]
pub(crate) struct Uncommitted {
    keys: Map<Key, IdEntry>,
    next_sequences: Map<ExchangeId, u64>,
    cancelled: foldhash::HashSet<(ExchangeId, u64)>,
    /// How many messages each queue that may refuse them would have taken, and their bytes.
    loads: Map<QueueId, (u64, u64)>,
}

impl Uncommitted {
    pub(crate) fn add(&mut self, route: &Route, body_bytes: u64, queues: &Queues) {
        for id in route.queues.iter().filter(|id| queues.get(**id).is_some_and(|queue| queue.may_refuse())) {
            let (count, bytes) = self.loads.entry(*id).or_default();
            *count += 1;
            *bytes += body_bytes;
        }
        let Some(extras) = &route.extras else { return };
        self.keys.extend(extras.keys.iter().cloned());
        self.cancelled.extend(extras.cancels.iter().map(|(exchange, timer)| (*exchange, timer.sequence)));
        self.next_sequences.extend(extras.holds.iter().map(|(exchange, timer, _)| (*exchange, timer.sequence + 1)));
    }

    pub(super) fn key(&self, key: &Key) -> Option<&IdEntry> {
        self.keys.get(key)
    }

    pub(super) fn next_sequence(&self, exchange: ExchangeId) -> Option<u64> {
        self.next_sequences.get(&exchange).copied()
    }

    pub(super) fn has_cancelled(&self, exchange: ExchangeId, sequence: u64) -> bool {
        self.cancelled.contains(&(exchange, sequence))
    }

    pub(super) fn load(&self, queue: QueueId) -> (u64, u64) {
        self.loads.get(&queue).copied().unwrap_or_default()
    }
}
