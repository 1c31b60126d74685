//! The broker-wide account of what messages, timers and keys take in memory.

use std::collections::VecDeque;

use super::message_cache::{MAX_READ_BYTES, MIN_READ_BYTES};
use crate::ids::{Map, QueueId, SeriesId};
use crate::wait::Waiter;

/// Lanes that have drained stay listed, so a long list is cut back too.
const MAX_COLD_LANES: usize = 4096;

#[derive(Default)]
pub(crate) struct Memory {
    /// What is fresh, counting a shared message once for each queue that holds it.
    fresh_bytes: usize,
    /// What has come since the last cut, counting a shared message once, and also what has left since.
    admitted_bytes: usize,
    /// What the checkpoint that is being written has of that.
    frozen_bytes: usize,
    /// What clients have published since the last cut, as against what the broker has moved.
    published_bytes: usize,
    /// What of that was let in although there was no room.
    reserve_used_bytes: usize,
    /// Roughly what has left since the last cut and is still on disk.
    garbage_bytes: u64,
    cold_bytes: usize,
    /// Scheduled messages that have been read back. They have a budget of the same size, and leave when they are due.
    near_bytes: usize,
    cold_budget_bytes: usize,
    /// The lanes that have read from disk, each once, those that began first in front.
    cold_lanes: VecDeque<SeriesId>,
    /// The queue whose messages have been read for each waiter that is yet to have its turn.
    pins: Map<Waiter, QueueId>,
    pin_counts: Map<QueueId, u32>,
}

impl Memory {
    pub(crate) fn new(cold_budget_bytes: usize) -> Self {
        Self { cold_budget_bytes, ..Self::default() }
    }

    /// Both counts overstate what only a checkpoint can free, in different cases, so the smaller one is a close bound.
    #[inline]
    pub(crate) fn fresh_bytes(&self) -> usize {
        self.fresh_bytes.min(self.admitted_bytes)
    }

    /// What is fresh or frozen.
    pub(crate) fn unstored_bytes(&self) -> usize {
        self.fresh_bytes() + self.frozen_bytes
    }

    /// Whether a checkpoint that holds messages is being written.
    #[inline]
    pub(crate) fn has_frozen(&self) -> bool {
        self.frozen_bytes > 0
    }

    pub(crate) fn total_bytes(&self) -> usize {
        self.fresh_bytes() + self.cold_bytes + self.near_bytes
    }

    /// Counts `bytes` more, of which `shared_bytes` are already held by another queue.
    #[inline]
    pub(crate) fn add_fresh(&mut self, bytes: usize, shared_bytes: usize) {
        self.fresh_bytes += bytes;
        self.admitted_bytes += bytes - shared_bytes;
    }

    #[inline]
    pub(crate) fn free_fresh(&mut self, bytes: usize) {
        self.fresh_bytes -= bytes;
    }

    #[inline]
    pub(crate) fn add_published(&mut self, bytes: usize) {
        self.published_bytes = self.published_bytes.saturating_add(bytes);
    }

    pub(crate) fn published_bytes(&self) -> usize {
        self.published_bytes
    }

    /// Takes so much of a reserve that each cut fills again, if that much is left.
    pub(crate) fn draw_on_reserve(&mut self, bytes: usize, reserve_bytes: usize) -> bool {
        let is_left = self.reserve_used_bytes + bytes <= reserve_bytes;
        if is_left {
            self.reserve_used_bytes += bytes;
        }
        is_left
    }

    /// Everything fresh has been frozen.
    pub(crate) fn cut(&mut self) {
        self.frozen_bytes = self.fresh_bytes();
        self.fresh_bytes = 0;
        self.admitted_bytes = 0;
        self.published_bytes = 0;
        self.reserve_used_bytes = 0;
        self.garbage_bytes = 0;
    }

    /// What was frozen is on disk, or fresh again.
    pub(crate) fn end_checkpoint(&mut self) {
        self.frozen_bytes = 0;
    }

    #[inline]
    pub(crate) fn add_garbage(&mut self, bytes: u64) {
        self.garbage_bytes = self.garbage_bytes.saturating_add(bytes);
    }

    pub(crate) fn garbage_bytes(&self) -> u64 {
        self.garbage_bytes
    }

    pub(super) fn add_cold(&mut self, bytes: usize) {
        self.cold_bytes += bytes;
    }

    #[inline]
    pub(super) fn free_cold(&mut self, bytes: usize) {
        self.cold_bytes -= bytes;
    }

    pub(super) fn add_near(&mut self, bytes: usize) {
        self.near_bytes += bytes;
    }

    pub(super) fn free_near(&mut self, bytes: usize) {
        self.near_bytes -= bytes;
    }

    /// Whether more scheduled messages may be read.
    #[inline]
    pub(crate) fn may_read_scheduled(&self) -> bool {
        self.near_bytes <= self.cold_budget_bytes
    }

    pub(super) fn list_cold(&mut self, series: SeriesId) {
        self.cold_lanes.push_back(series);
    }

    /// The largest read that leaves room for every other lane to read as much, twice.
    pub(super) fn fair_read_bytes(&self) -> usize {
        self.cold_budget_bytes / 4 / (self.cold_lanes.len() + 1)
    }

    /// The largest read for one of so many readers of a lane, each of whom reads for themselves.
    pub(crate) fn read_share_bytes(&self, readers: usize) -> usize {
        (2 * self.fair_read_bytes() / readers.max(1)).clamp(MIN_READ_BYTES, MAX_READ_BYTES)
    }

    /// Keeps what the queue has read in memory until the waiter has had its turn.
    pub(crate) fn pin(&mut self, waiter: Waiter, queue: QueueId) {
        self.unpin(waiter);
        self.pins.insert(waiter, queue);
        *self.pin_counts.entry(queue).or_default() += 1;
    }

    #[inline]
    pub(crate) fn unpin(&mut self, waiter: Waiter) {
        if !self.pins.is_empty()
            && let Some(queue) = self.pins.remove(&waiter)
            && let Some(count) = self.pin_counts.get_mut(&queue)
        {
            *count -= 1;
            if *count == 0 {
                self.pin_counts.remove(&queue);
            }
        }
    }

    /// Whether another read may begin. Over the budget, it waits until what was read before can be evicted.
    #[inline]
    pub(crate) fn may_read(&self) -> bool {
        self.cold_bytes <= self.cold_budget_bytes || self.pins.is_empty()
    }

    /// The next lane that has to give up what it has read.
    pub(crate) fn next_to_evict(&mut self) -> Option<SeriesId> {
        if self.cold_bytes <= self.cold_budget_bytes && self.cold_lanes.len() <= MAX_COLD_LANES {
            return None;
        }
        let place = self.cold_lanes.iter().position(|series| !self.pin_counts.contains_key(&series.queue()))?;
        self.cold_lanes.remove(place)
    }

    /// What the fresh messages and timers take, counting shared ones for each holder, and what the cold ones do.
    pub(crate) fn held_bytes(&self) -> (usize, usize) {
        (self.fresh_bytes, self.cold_bytes)
    }

    /// Those for whom messages are kept.
    pub(crate) fn pinners(&self) -> impl Iterator<Item = Waiter> {
        self.pins.keys().copied()
    }
}
