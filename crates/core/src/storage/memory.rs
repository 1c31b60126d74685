//! The broker-wide account of what messages, timers and keys take in memory.

use std::collections::VecDeque;

use crate::ids::StreamId;

pub(crate) struct Memory {
    /// What is fresh, counting a shared message once for each queue that holds it.
    fresh_bytes: usize,
    /// What has come since the last cut, counting a shared message once, and also what has left since.
    admitted_bytes: usize,
    /// What clients have published since the last cut, as against what the broker has moved.
    published_bytes: usize,
    /// Roughly what has left since the last cut and is still on disk.
    garbage_bytes: u64,
    cold_bytes: usize,
    cold_budget_bytes: usize,
    /// The lanes that have read from disk, each once, those that began first in front.
    cold_lanes: VecDeque<StreamId>,
}

impl Memory {
    pub(crate) fn new(cold_budget_bytes: usize) -> Self {
        let (fresh_bytes, admitted_bytes, published_bytes, garbage_bytes, cold_bytes, cold_lanes) = Default::default();
        Self { fresh_bytes, admitted_bytes, published_bytes, garbage_bytes, cold_bytes, cold_budget_bytes, cold_lanes }
    }

    /// Both counts overstate what only a checkpoint can free, in different cases, so the smaller one is a close bound.
    pub(crate) fn fresh_bytes(&self) -> usize {
        self.fresh_bytes.min(self.admitted_bytes)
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

    /// Everything fresh has been frozen.
    pub(crate) fn cut(&mut self) {
        (self.fresh_bytes, self.admitted_bytes, self.published_bytes, self.garbage_bytes) = (0, 0, 0, 0);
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

    pub(super) fn list_cold(&mut self, stream: StreamId) {
        self.cold_lanes.push_back(stream);
    }

    /// The largest read that leaves room for every other lane to read as much, twice.
    pub(super) fn fair_read_bytes(&self) -> usize {
        self.cold_budget_bytes / 4 / (self.cold_lanes.len() + 1)
    }

    /// The next lane that has to give up what it has read.
    pub(crate) fn next_to_evict(&mut self) -> Option<StreamId> {
        // Lanes that have drained stay listed, so a long list is cut back too.
        let over = self.cold_bytes > self.cold_budget_bytes || self.cold_lanes.len() > 4096;
        if over { self.cold_lanes.pop_front() } else { None }
    }
}
