//! What an operator has asked a vhost's trace to keep.

use serde::{Deserialize, Serialize};

use crate::access::Pattern;
use crate::error::{Error, refuse};
use crate::ids::QueueId;
use crate::queue::Retention;
use crate::time::{MAX_DELAY_MS, Timestamp};

/// Those of the blocks and of their summaries. No client can declare such names.
pub(crate) const STREAM_NAMES: [&str; 2] = ["amq.trace.events", "amq.trace.summaries"];
const MIN_KEEP_MS: u64 = 1000;
const MIN_BYTES: u64 = 1 << 20;

/// A trace as it is given.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceSettings {
    /// How long an event is kept.
    pub keep_ms: u64,
    /// The most that all events take.
    pub max_bytes: u64,
    /// A regular expression, found anywhere in the names of the queues whose events are recorded.
    pub pattern: String,
}

impl TraceSettings {
    /// For an operator who names no size.
    pub const DEFAULT_MAX_BYTES: u64 = 4 << 30;

    /// Refuses a bad value.
    pub fn check(&self) -> Result<(), Error> {
        let Self { keep_ms, max_bytes, pattern } = self;
        if !(MIN_KEEP_MS..=MAX_DELAY_MS).contains(keep_ms) {
            refuse!(PreconditionFailed, "keep_ms must be from {MIN_KEEP_MS} to {MAX_DELAY_MS}, got {keep_ms}");
        } else if *max_bytes < MIN_BYTES {
            refuse!(PreconditionFailed, "max_bytes must be at least {MIN_BYTES}, got {max_bytes}");
        }
        Pattern::new(pattern).map(drop)
    }
}

/// A trace as it is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TraceSpec {
    pub(crate) settings: TraceSettings,
    /// When it was turned on.
    pub(crate) since: Timestamp,
    /// See [`STREAM_NAMES`].
    pub(crate) streams: [QueueId; 2],
}

/// A trace that is on.
#[doc(hidden)]
pub struct Trace {
    pub(crate) spec: TraceSpec,
    pattern: Pattern,
}

impl Trace {
    pub(crate) fn new(spec: TraceSpec) -> Self {
        Self { pattern: Pattern::checked(&spec.settings.pattern), spec }
    }

    /// What it has been given.
    pub fn settings(&self) -> &TraceSettings {
        &self.spec.settings
    }

    /// When it was turned on.
    pub fn since(&self) -> Timestamp {
        self.spec.since
    }

    /// Whether it records what happens in the queue of this name.
    pub fn covers(&self, queue: &str) -> bool {
        self.pattern.matches(queue)
    }

    /// What one of its streams keeps. A summary is mostly a twentieth of its block, and up to half of a tiny one.
    pub(crate) fn retention_of(&self, stream: QueueId) -> Retention {
        let TraceSettings { keep_ms, max_bytes, .. } = self.spec.settings;
        let fifths = if stream == self.spec.streams[0] { 4 } else { 1 };
        Retention { max_age_ms: Some(keep_ms), max_bytes: Some(max_bytes / 5 * fifths) }
    }
}
