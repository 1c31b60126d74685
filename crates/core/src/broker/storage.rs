//! The broker's side of its dealings with the store: recovery, batches, reads and checkpoints.

use std::sync::Arc;

use super::Broker;
use crate::hub::{BadRecord, Hub, Recovery};
use crate::options::Options;
use crate::storage::{Answer, BatchIndex, Cut, Read, Urgency};
use crate::time::Now;

/// A broker that is reading what was stored. The same replay could keep a follower up to date.
pub struct Recovering {
    hub: Hub,
    recovery: Recovery,
    is_empty: bool,
}

impl Recovering {
    /// An empty broker.
    pub fn new(options: Options) -> Self {
        Self { hub: Hub::new(options), recovery: Recovery::default(), is_empty: true }
    }

    /// Applies the state of a checkpoint, or the next batch after it.
    pub fn replay(&mut self, bytes: &[u8]) -> Result<(), BadRecord> {
        self.is_empty = false;
        self.hub.replay(bytes, &mut self.recovery)
    }

    /// Whether nothing has been stored yet.
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// Ends the recovery. Sync the broker's first batch before serving.
    pub fn start(mut self, now: Now) -> Broker {
        self.hub.context.now = now;
        self.hub.start(&self.recovery);
        let (connections, next_connection, parked, replying, stopped) = Default::default();
        Broker { hub: self.hub, connections, next_connection, parked, replying, stopped }
    }
}

impl Broker {
    /// How soon the open batch has to be written.
    #[inline]
    pub fn urgency(&self) -> Urgency {
        self.hub.context.journal.urgency()
    }

    /// How large the open batch is.
    pub fn batch_bytes(&self) -> usize {
        self.hub.context.journal.batch_bytes()
    }

    /// How many records have been journaled since the start, removals aside. It tells how heavy the load is.
    pub fn journaled_records(&self) -> u64 {
        self.hub.context.journal.records()
    }

    /// Closes the open batch and swaps it into `batch`. Once it is on disk, say so with [`synced`](Self::synced).
    pub fn take_batch(&mut self, batch: &mut Vec<u8>) -> BatchIndex {
        if self.hub.context.journal.is_fuller_than(1) {
            self.wake_waiters();
        }
        self.hub.context.journal.take(batch)
    }

    /// Every batch up to this one is on disk.
    pub fn synced(&mut self, index: BatchIndex) {
        self.hub.context.journal.mark_synced(index);
        for id in std::mem::take(&mut self.replying) {
            self.with_connection(id, |_, _| {});
        }
        self.wake_waiters();
    }

    /// What the broker needs from the store. Give it each [`answer`](Self::answer), in any order.
    pub fn take_reads(&mut self) -> impl Iterator<Item = Read> {
        self.hub.take_reads()
    }

    /// The store has answered.
    pub fn answer(&mut self, read: Read, answer: Answer) {
        self.hub.answer(read, answer);
        self.wake_waiters();
    }

    /// Whether memory is filling with what only a checkpoint can move to disk.
    #[inline]
    pub fn needs_checkpoint(&self) -> bool {
        self.hub.needs_checkpoint()
    }

    /// Whether a checkpoint would let the store free space.
    pub fn has_garbage(&self) -> bool {
        self.hub.has_garbage()
    }

    /// Cuts a checkpoint at the batch that has just been taken. The last one must have [ended](Self::end_checkpoint).
    pub fn cut(&mut self) -> Cut {
        self.wake_waiters();
        self.hub.cut()
    }

    /// The last cut has been written, or could not be. Returns what is best freed after letting go of the broker.
    pub fn end_checkpoint(&mut self, written: bool) -> Vec<Arc<dyn Send + Sync>> {
        if written {
            return self.hub.commit();
        }
        self.hub.thaw();
        Vec::new()
    }
}
