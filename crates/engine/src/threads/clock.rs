//! The machine's two clocks, as the core wants them.

use std::time::{Duration, Instant, SystemTime};

use weirmq_core::{Now, Timestamp, Uptime, Wake};

/// The calendar, and the time since the engine was started.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
}

fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Clock {
    pub(super) fn start() -> Self {
        Self { started: Instant::now() }
    }

    /// Reads both clocks.
    #[inline]
    pub fn now(self) -> Now {
        Now { wall: Timestamp(since_1970().as_millis() as u64), uptime: self.uptime() }
    }

    #[inline]
    pub(super) fn uptime(self) -> Uptime {
        Uptime(self.started.elapsed().as_nanos() as u64)
    }

    /// How long it is until `wake`, if that ever comes.
    pub(super) fn until(self, wake: Wake) -> Option<Duration> {
        let wall = wake.wall.map(|deadline| Duration::from_millis(deadline.0).saturating_sub(since_1970()));
        let uptime = wake.uptime.map(|moment| Duration::from_nanos(moment.0).saturating_sub(self.started.elapsed()));
        [wake.now.then_some(Duration::ZERO), wall, uptime].into_iter().flatten().min()
    }
}
