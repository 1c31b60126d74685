//! What a trial has counted so far. Workers add to it once for each batch.

use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;

/// A day, in microseconds.
const MAX_LATENCY_US: u64 = 86_400_000_000;

/// A number of messages, and when the last was counted, in microseconds since the start.
#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub(super) messages: u64,
    pub(super) last_us: u64,
}

impl Count {
    pub(super) fn add(&mut self, messages: u64, now_us: u64) {
        if messages > 0 {
            *self = Self { messages: self.messages + messages, last_us: self.last_us.max(now_us) };
        }
    }

    /// Messages per second, over the time in which any could come.
    pub(super) fn rate(&self, first_possible: Duration) -> u64 {
        let span_us = self.last_us.saturating_sub(first_possible.as_micros() as u64).max(1);
        (self.messages as f64 * 1e6 / span_us as f64).round() as u64
    }
}

pub(super) struct Tally {
    pub(super) published: Count,
    pub(super) confirmed: Count,
    pub(super) consumed: Count,
    pub(super) nacked: u64,
    /// Delayed messages that came a millisecond or more before their time.
    pub(super) early: u64,
    pub(super) confirm_us: Histogram<u64>,
    pub(super) delivery_us: Histogram<u64>,
}

impl Tally {
    pub(super) fn new() -> Result<Self> {
        let histogram = Histogram::new_with_max(MAX_LATENCY_US, 3)?;
        Ok(Self {
            published: Count::default(),
            confirmed: Count::default(),
            consumed: Count::default(),
            nacked: 0,
            early: 0,
            confirm_us: histogram.clone(),
            delivery_us: histogram,
        })
    }

    /// Messages that the broker should still deliver.
    pub(super) fn undelivered(&self) -> u64 {
        self.published.messages.saturating_sub(self.nacked + self.consumed.messages)
    }
}
