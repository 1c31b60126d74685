//! When `weirmq cluster add` stops waiting for a new member.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytesize::ByteSize;

/// For a node that does not run, or that lacks nothing and yet does not get its role.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// This is long because the lag does not fall while a snapshot is being sent.
const STALL_TIMEOUT: Duration = Duration::from_secs(5 * 60);

pub(super) struct CatchUp {
    /// When the node was last seen running with something to fetch.
    active_at: Instant,
    /// A lag that falls and rises again is no progress, so only the lowest counts.
    lowest_lag_bytes: u64,
    progressed_at: Instant,
}

impl CatchUp {
    pub(super) fn new(now: Instant) -> Self {
        Self { active_at: now, lowest_lag_bytes: u64::MAX, progressed_at: now }
    }

    pub(super) fn record_lag(&mut self, lag_bytes: u64, now: Instant) {
        if lag_bytes == 0 {
            return;
        }
        self.active_at = now;
        if lag_bytes < self.lowest_lag_bytes {
            self.lowest_lag_bytes = lag_bytes;
            self.progressed_at = now;
        }
    }

    pub(super) fn ensure_progress(&self, name: &str, now: Instant) -> Result<()> {
        ensure!(now - self.active_at < IDLE_TIMEOUT, "{name} is a member, but is not catching up; see its log");
        ensure!(
            now - self.progressed_at < STALL_TIMEOUT,
            "{name} is a member, but its lag has not fallen below {} for {} minutes; see its log. If it is receiving \
             a large snapshot, run this command again to go on waiting",
            ByteSize(self.lowest_lag_bytes),
            STALL_TIMEOUT.as_secs() / 60
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After how many seconds of an hour the wait fails, and why, if the node has this lag at each second.
    fn failure(lag_bytes: impl Fn(u64) -> Option<u64>) -> Option<(u64, String)> {
        let start = Instant::now();
        let mut catch_up = CatchUp::new(start);
        (0..3600).find_map(|second| {
            let now = start + Duration::from_secs(second);
            if let Some(lag_bytes) = lag_bytes(second) {
                catch_up.record_lag(lag_bytes, now);
            }
            catch_up.ensure_progress("n4", now).err().map(|error| (second, error.to_string()))
        })
    }

    #[test]
    fn a_lag_that_stays_rises_or_swings_ends_the_wait_after_five_minutes() {
        let lags: [fn(u64) -> u64; 3] = [|_| 1 << 30, |second| (1 << 30) + second, |second| (1 << 30) + second % 7];
        for lag in lags {
            let (second, error) = failure(|second| Some(lag(second))).unwrap();
            assert_eq!(second, 300);
            assert!(error.starts_with("n4 is a member, but its lag has not fallen below 1.0 GiB for 5 min"), "{error}");
        }
    }

    #[test]
    fn each_fall_of_the_lag_prolongs_the_wait() {
        assert_eq!(failure(|second| Some((1 << 30) - second / 299)), None);
        assert_eq!(failure(|second| Some((1 << 30) - second.min(1000))).unwrap().0, 1300);
    }

    #[test]
    fn a_node_that_is_absent_or_lacks_nothing_ends_the_wait_sooner() {
        for lag_bytes in [None, Some(0)] {
            let expected = (15, "n4 is a member, but is not catching up; see its log".to_owned());
            assert_eq!(failure(|_| lag_bytes), Some(expected));
        }
    }
}
