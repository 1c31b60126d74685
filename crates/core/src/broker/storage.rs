//! The broker's side of its dealings with the store: recovery, batches, reads and checkpoints.

use std::sync::Arc;

use super::Broker;
use crate::context::{Context, SLICE_STEPS};
use crate::hub::Hub;
use crate::options::{Limits, Options};
use crate::storage::{
    Answer, BadRecord, BatchIndex, Checkpoint, ReadRequest, Recovery, Splices, Urgency, checkpoint, take_answer,
};
use crate::time::Now;
use crate::wait::{Traffic, Wait};

const CROWD_OF_READS: usize = 64;

/// A broker that is reading what was stored.
pub struct Recovering {
    pub(super) hub: Hub,
    pub(super) recovery: Recovery,
    is_empty: bool,
}

impl Recovering {
    /// An empty broker.
    pub fn new(options: Options) -> Self {
        Self::with_limits(options, Limits::default())
    }

    /// The same, with other limits than the usual.
    #[doc(hidden)]
    pub fn with_limits(options: Options, limits: Limits) -> Self {
        Self { hub: Hub::new(options, limits), recovery: Recovery::default(), is_empty: true }
    }

    /// Applies the next entry of a checkpoint's state.
    #[doc(hidden)]
    pub fn restore(&mut self, key: &[u8], value: &[u8]) -> Result<(), BadRecord> {
        self.is_empty = false;
        self.recovery.restore(&mut self.hub, key, value)
    }

    /// Applies the next batch of the journal, or a state that was stored in one piece.
    pub fn replay(&mut self, bytes: &[u8]) -> Result<(), BadRecord> {
        self.is_empty = false;
        self.recovery.replay(&mut self.hub, bytes)
    }

    /// Whether nothing has been stored yet.
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// Ends the recovery. Sync the broker's first batch before serving.
    pub fn start(mut self, now: Now) -> Broker {
        self.hub.context.now = now;
        self.recovery.finish(&mut self.hub);
        Broker::new(self.hub)
    }
}

impl Broker {
    /// How soon the open batch has to be written.
    #[inline]
    pub fn urgency(&self) -> Urgency {
        let Context { journal, budget, .. } = &self.hub.context;
        match journal.urgency() {
            // Its bytes count against whoever waits for memory.
            Urgency::Soon if budget.has_unstored() && budget.is_contended() => Urgency::Now,
            urgency => urgency,
        }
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
        let (index, splices) = self.take_batch_in_pieces(batch);
        if splices.bytes() > 0 {
            *batch = splices.pieces(batch).concat();
        }
        index
    }

    /// The same, without copying its large messages.
    #[doc(hidden)]
    pub fn take_batch_in_pieces(&mut self, records: &mut Vec<u8>) -> (BatchIndex, Splices) {
        let taken = self.hub.context.journal.take(records);
        self.hub.context.wake_for_room();
        taken
    }

    /// Every batch up to this one is on disk.
    pub fn synced(&mut self, index: BatchIndex) {
        let first = BatchIndex(self.hub.context.journal.synced().0 + 1);
        self.hub.context.journal.mark_synced(index);
        self.hub.context.wake_all(Wait::Sync(first)..=Wait::Sync(index));
        self.hub.context.wake_for_room();
        self.handle_notices();
    }

    /// Whether [`take_read`](Self::take_read) has something.
    #[doc(hidden)]
    #[inline]
    pub fn has_reads(&self) -> bool {
        let context @ Context { reads, schedule_reads, overdue_reads, memory, .. } = &self.hub.context;
        (!reads.is_empty() && memory.may_read())
            || (!schedule_reads.is_empty() && memory.may_read_scheduled())
            || (!overdue_reads.is_empty() && context.has_room(Traffic::Move))
    }

    /// The next thing that the broker needs from the store. [Finish](Self::finish_read) each, in any order.
    #[doc(hidden)]
    pub fn take_read(&mut self) -> Option<ReadRequest> {
        // What such a read brings leaves at once, as long as there is room for that.
        if !self.hub.context.overdue_reads.is_empty() && self.hub.context.has_room(Traffic::Move) {
            return self.hub.context.overdue_reads.pop_front();
        }
        let Context { reads, is_newest_read_next, schedule_reads, memory, .. } = &mut self.hub.context;
        // Behind the reads of very many queues, every other turn goes to the newest.
        *is_newest_read_next = reads.len() > CROWD_OF_READS && !*is_newest_read_next;
        if *is_newest_read_next {
            reads.rotate_right(1);
        }
        // A timer has to be on time, and the room for its message keeps these reads from starving the others.
        schedule_reads
            .pop_front_if(|_| memory.may_read_scheduled())
            .or_else(|| reads.pop_front_if(|_| memory.may_read()))
    }

    /// The store has answered.
    #[doc(hidden)]
    pub fn finish_read(&mut self, read: ReadRequest, answer: Answer) {
        take_answer(&mut self.hub, read, answer);
    }

    /// Whether memory is filling with what only a checkpoint can move to disk.
    #[inline]
    pub fn needs_checkpoint(&self) -> bool {
        checkpoint::is_needed(&self.hub)
    }

    /// Whether a checkpoint would let the store free space.
    pub fn has_garbage(&self) -> bool {
        checkpoint::would_free_space(&self.hub)
    }

    /// Whether it would free much space, or may.
    #[doc(hidden)]
    pub fn has_much_garbage(&self) -> bool {
        checkpoint::would_free_much(&self.hub)
    }

    /// Cuts a checkpoint at the batch that has just been taken. The last one must have [ended](Self::end_checkpoint).
    #[doc(hidden)]
    pub fn begin_checkpoint(&mut self) -> Checkpoint {
        self.finish_replay();
        let mut cut = checkpoint::cut(&mut self.hub);
        checkpoint::collect(&mut self.hub, &mut cut, u64::MAX);
        cut
    }

    /// The same, but it must not be written before it has been [completed](Self::complete_checkpoint).
    #[doc(hidden)]
    pub fn begin_checkpoint_in_slices(&mut self) -> Checkpoint {
        // A follower's replay changes lanes in ways of its own.
        if self.is_following() { self.begin_checkpoint() } else { checkpoint::cut(&mut self.hub) }
    }

    /// Gives a checkpoint a slice of its queues. Returns whether it has them all.
    #[doc(hidden)]
    pub fn complete_checkpoint(&mut self, cut: &mut Checkpoint) -> bool {
        checkpoint::collect(&mut self.hub, cut, SLICE_STEPS)
    }

    /// Frees a slice of what the last checkpoint has stored, if its end has left any. Returns whether that was all.
    #[doc(hidden)]
    pub fn release_stored(&mut self) -> bool {
        checkpoint::release_stored(&mut self.hub, SLICE_STEPS, &mut Vec::new())
    }

    /// The last cut has been written, or could not be. Returns what is best freed after letting go of the broker.
    pub fn end_checkpoint(&mut self, written: bool) -> Vec<Arc<dyn Send + Sync>> {
        let mut frozen = Vec::new();
        if written {
            frozen = checkpoint::written(&mut self.hub);
        } else {
            checkpoint::failed(&mut self.hub);
        }
        self.hub.context.memory.end_checkpoint();
        self.hub.context.wake_for_room();
        frozen
    }
}
