//! The two clocks. The core reads neither: the time is an argument.

use std::ops::Add;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The longest delay or time to live: ten years, leap days included.
pub const MAX_DELAY_MS: u64 = 3653 * 24 * 3600 * 1000;

const WARN_EVERY: Duration = Duration::from_secs(60);

/// Milliseconds since 1970, UTC. Deadlines use this clock, because they outlive the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// Later than every deadline.
    pub const NEVER: Self = Self(u64::MAX);

    /// The first instant at which `delay_ms` has surely passed. `self` was rounded down, hence the extra millisecond.
    pub fn after(self, delay_ms: u64) -> Self {
        Self(self.0.saturating_add(delay_ms).saturating_add((delay_ms > 0).into()))
    }
}

/// Nanoseconds since the broker started. Rates and time-outs use this clock, because it never steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uptime(pub u64);

impl Uptime {
    /// Later than every moment.
    #[doc(hidden)]
    pub const NEVER: Self = Self(u64::MAX);

    /// The time that has passed since `earlier`, or zero.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// Whether a warning that was `last` logged may be logged again. If so, that is noted.
    pub(crate) fn is_time_to_warn(self, last: &mut Option<Self>) -> bool {
        let is_time = last.is_none_or(|last| self.since(last) >= WARN_EVERY);
        if is_time {
            *last = Some(self);
        }
        is_time
    }
}

impl Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, wait: Duration) -> Self {
        Self(self.0.saturating_add(wait.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// One reading of both clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// The calendar.
    pub wall: Timestamp,
    /// The monotonic clock.
    pub uptime: Uptime,
}
