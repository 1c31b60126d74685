//! One key of a fair queue, and what may hold it back.

use std::time::Duration;

use crate::pace::Pace;
use crate::queue::holds::KeyControls;
use crate::queue::key_line::KeyLine;
use crate::queue::{State, rate};
use crate::settings::{DEFAULT_PERIOD_MS, Resolved};
use crate::storage::BatchIndex;
use crate::time::{Now, Uptime};

/// What bounds each key, unless an operator has given it limits of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct KeyLimits {
    pub(super) rate_limit: Option<u64>,
    period_ms: u64,
    pub(super) max_in_flight: Option<u64>,
}

impl KeyLimits {
    pub(in crate::queue) fn new(given: &Resolved<'_>) -> Self {
        Self {
            rate_limit: given.count("key-rate-limit"),
            period_ms: given.count("rate-period").unwrap_or(DEFAULT_PERIOD_MS),
            max_in_flight: given.count("key-max-in-flight"),
        }
    }

    /// Those of a key with these controls.
    #[inline]
    pub(super) fn with(self, controls: Option<&KeyControls>) -> Self {
        let Some(own) = controls else { return self };
        let max_in_flight = own.max_in_flight.or(self.max_in_flight);
        Self { rate_limit: own.rate_limit.or(self.rate_limit), max_in_flight, ..self }
    }
}

/// Where a key waits. A slot that goes to another key keeps its place in the round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum KeyState {
    /// It has nothing to deliver.
    #[default]
    Idle,
    InRound,
    /// It is paused, or at its cap.
    Blocked,
    Sleeping(Uptime),
    Arriving(BatchIndex),
}

#[derive(Default)]
pub(super) struct Key {
    /// Its messages that have never been offered. One that leaves from the middle stays until it is first.
    pub(super) line: KeyLine,
    pub(super) ready: u64,
    pub(super) retrying: u64,
    pub(super) out: u64,
    pub(super) pace: Pace,
    pub(super) state: KeyState,
}

impl Key {
    #[inline]
    pub(super) fn len(&self) -> u64 {
        self.ready + self.retrying + self.out
    }

    #[inline]
    pub(super) fn count_of(&mut self, state: State) -> &mut u64 {
        match state {
            State::Ready => &mut self.ready,
            State::Retrying => &mut self.retrying,
            State::Unacknowledged => &mut self.out,
        }
    }

    /// How it has to wait, unless it may deliver now. No key delivers within an interval of when the broker `started`.
    #[inline]
    pub(super) fn obstacle(
        &mut self,
        limits: KeyLimits,
        controls: Option<&KeyControls>,
        started: Option<Uptime>,
        now: Now,
    ) -> Option<KeyState> {
        let KeyLimits { rate_limit, period_ms, max_in_flight } = limits.with(controls);
        if controls.is_some_and(|own| own.paused) || max_in_flight.is_some_and(|max| self.out >= max) {
            self.pace.rest();
            return Some(KeyState::Blocked);
        } else if let Some(end) = controls.and_then(|own| own.hold.as_ref()?.ends_at(now)) {
            self.pace.rest();
            return Some(KeyState::Sleeping(end));
        }
        let interval_ns = rate_limit.map_or(0, |limit| rate::interval_ns(limit, period_ms));
        self.pace.retune(interval_ns, 0, rate::catch_up_ns(period_ms), now.uptime);
        let opens_at = self.pace.opens_at().max(started.map_or(Uptime(0), |at| at + Duration::from_nanos(interval_ns)));
        (opens_at > now.uptime).then(|| {
            self.pace.fall_behind();
            KeyState::Sleeping(opens_at)
        })
    }
}
