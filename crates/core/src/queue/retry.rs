//! How long a message that came back waits before its next delivery.

use crate::settings::Resolved;

const DEFAULT_MAX_MS: u64 = 3600 * 1000;
/// The count stops here, since it has to fit the note of a timer.
pub(super) const MAX_ATTEMPTS: u32 = u32::MAX >> 1;

/// How a delivery came back.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequeueCause {
    /// By `basic.nack` or `basic.recover`.
    Nacked,
    /// By `basic.reject`.
    Rejected,
    /// Its channel closed.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Retry {
    after_nack: bool,
    after_failure: bool,
    min_ms: u64,
    max_ms: u64,
    multiplier: Option<f64>,
    jitter_percent: f64,
}

impl Retry {
    pub(super) fn new(given: &Resolved<'_>) -> Option<Self> {
        let (min_ms, kind) = (given.count("delayed-retry-min")?, given.text("delayed-retry-type"));
        let default_max_ms = if kind.is_some() { min_ms } else { DEFAULT_MAX_MS.max(min_ms) };
        Some(Self {
            after_nack: matches!(kind, None | Some("all" | "returned")),
            after_failure: matches!(kind, None | Some("all" | "failed")),
            min_ms,
            max_ms: given.count("delayed-retry-max").unwrap_or(default_max_ms),
            multiplier: given.number("delayed-retry-multiplier"),
            jitter_percent: given.number("delayed-retry-jitter").unwrap_or(0.0),
        })
    }

    /// The wait after a message has come back for the `attempt`th time, if there is one.
    pub(super) fn wait_ms(&self, attempt: u32, how: RequeueCause, random: &mut fastrand::Rng) -> Option<u64> {
        let applies = if how == RequeueCause::Nacked { self.after_nack } else { self.after_failure };
        let factor = self.multiplier.map_or(attempt.into(), |multiplier| multiplier.powf(f64::from(attempt) - 1.0));
        let wait_ms = (self.min_ms as f64 * factor).min(self.max_ms as f64);
        let jittered_ms = (wait_ms * (1.0 + random.f64() * self.jitter_percent / 100.0)).ceil() as u64;
        (applies && self.min_ms > 0 && jittered_ms > 0).then_some(jittered_ms)
    }
}
