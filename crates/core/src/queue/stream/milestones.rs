//! A few hundred places in a stream, with their times and the bytes before them, so that retention can drop a long
//! stretch without reading it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

/// What a message counts towards the next milestone, beside its body.
const MESSAGE_COST_BYTES: u64 = 64;
/// Milestones are this fraction of the stream apart, so their number grows with the logarithm of its size.
const FRACTION: u64 = 256;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Milestone {
    /// The first message after it.
    sequence: u64,
    /// No message before it is newer.
    at: Timestamp,
    /// All bodies before it, since the stream was made.
    bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Milestones {
    passed: VecDeque<Milestone>,
    end: Milestone,
}

/// The messages that a stream holds.
#[derive(Clone, Copy)]
pub(in crate::queue) struct Span {
    pub(in crate::queue) first: u64,
    pub(in crate::queue) bytes: u64,
}

impl Milestones {
    fn start_of(&self, span: Span) -> Milestone {
        Milestone { sequence: span.first, at: Timestamp(0), bytes: self.end.bytes.saturating_sub(span.bytes) }
    }

    /// A message has been appended, and is part of the `span`. Milestones are at least `min_bytes` apart.
    pub(in crate::queue) fn note(&mut self, sequence: u64, at: Timestamp, bytes: u64, span: Span, min_bytes: u64) {
        self.end = Milestone { sequence: sequence + 1, at: self.end.at.max(at), bytes: self.end.bytes + bytes };
        let start = self.start_of(span);
        let last = self.passed.back().copied().filter(|last| last.sequence > span.first).unwrap_or(start);
        if cost(last, self.end) >= min_bytes.max(cost(start, self.end) / FRACTION) {
            while self.passed.pop_front_if(|first| first.sequence <= span.first).is_some() {}
            self.passed.push_back(self.end);
        }
    }

    /// The longest start of the `span` that is known to have `expired`, or to be beyond `max_bytes`: where it ends, and
    /// its bytes. One of under `min_bytes` is not worth it.
    pub(in crate::queue) fn excess(
        &self,
        span: Span,
        expired: impl Fn(Timestamp) -> bool,
        max_bytes: Option<u64>,
        min_bytes: u64,
    ) -> Option<(u64, u64)> {
        let is_excess = |milestone: &Milestone| {
            expired(milestone.at) || max_bytes.is_some_and(|max| self.end.bytes - milestone.bytes > max)
        };
        let last = match is_excess(&self.end) {
            true => self.end,
            false => *self.passed.get(self.passed.partition_point(is_excess).checked_sub(1)?)?,
        };
        let start = self.start_of(span);
        (last.sequence > span.first && cost(start, last) >= min_bytes)
            .then(|| (last.sequence, last.bytes.saturating_sub(start.bytes)))
    }
}

fn cost(from: Milestone, to: Milestone) -> u64 {
    to.bytes.saturating_sub(from.bytes) + MESSAGE_COST_BYTES * to.sequence.saturating_sub(from.sequence)
}
