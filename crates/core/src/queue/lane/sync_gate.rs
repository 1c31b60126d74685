//! Keeps a message from consumers until its arrival is synced, where a crash would make it arrive again.
//!
//! That second arrival would be a new message, which nothing could flag as redelivered. Whatever stands behind such a
//! message waits with it, so the lane's order holds.

use std::collections::VecDeque;

use crate::storage::BatchIndex;

#[derive(Default)]
pub(super) struct SyncGate {
    /// Each batch with the first message that waits for it, in order.
    #[allow(clippy::box_collection, reason = "most lanes never have one, and there may be very many lanes")]
    closed: Option<Box<VecDeque<(BatchIndex, u64)>>>,
}

impl SyncGate {
    /// The lane's newest message waits for this batch.
    pub(super) fn close(&mut self, batch: BatchIndex, sequence: u64) {
        let closed = self.closed.get_or_insert_default();
        if closed.back().is_none_or(|(last, _)| *last != batch) {
            closed.push_back((batch, sequence));
        }
    }

    /// The batch that the message waits for, unless that is synced.
    #[inline]
    pub(super) fn awaited(&self, sequence: u64, synced: BatchIndex) -> Option<BatchIndex> {
        let (batch, _) = self.closed.as_ref()?.iter().rev().find(|(_, first)| *first <= sequence)?;
        (*batch > synced).then_some(*batch)
    }

    /// The first batch that is not synced, and the first message that waits for it.
    pub(super) fn first_unsynced(&self, synced: BatchIndex) -> Option<(BatchIndex, u64)> {
        self.closed.as_ref()?.iter().copied().find(|(batch, _)| *batch > synced)
    }

    /// Whether the message was behind the gate when that was last [opened](Self::open).
    #[inline]
    pub(super) fn is_arriving(&self, sequence: u64) -> bool {
        self.closed.as_ref().and_then(|closed| closed.front()).is_some_and(|(_, first)| *first <= sequence)
    }

    #[inline]
    pub(super) fn open(&mut self, synced: BatchIndex) {
        if let Some(closed) = &mut self.closed {
            while closed.pop_front_if(|(batch, _)| *batch <= synced).is_some() {}
        }
    }
}
