//! When journal files are prepared: whenever the journal calls for room, and once a second besides.

use std::time::Duration;

use weirmq_core::Uptime;

use crate::job::Job;

const EVERY: Duration = Duration::from_secs(1);
/// On a full disk, each try costs a file's worth of writing.
const FULL_DISK_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct AllocationSchedule {
    is_wanted: bool,
    not_before: Uptime,
    routine_at: Uptime,
}

impl AllocationSchedule {
    pub(super) fn want(&mut self) {
        self.is_wanted = true;
    }

    #[inline]
    pub(super) fn due(&self) -> Uptime {
        if self.is_wanted { self.not_before } else { self.routine_at }
    }

    pub(super) fn begin(&mut self) -> Job {
        Job::Allocate { after_pause: !std::mem::take(&mut self.is_wanted) }
    }

    /// `has_more` is `None` after a failure.
    pub(super) fn finish(&mut self, has_more: Option<bool>, now: Uptime) {
        self.is_wanted |= has_more == Some(true);
        self.not_before = if has_more.is_some() { now } else { now + FULL_DISK_PAUSE };
        self.routine_at = now + EVERY;
    }
}
