//! Whether the journal is busy. Compaction that can wait then does, since what it writes delays the journal's syncs.

use std::time::Duration;

use weirmq_core::Uptime;

pub(super) const WINDOW: Duration = Duration::from_millis(500);
/// Any of these makes the journal busy.
const BUSY_BATCHES_PER_S: f64 = 100.0;
const BUSY_RECORDS_PER_S: f64 = 20_000.0;
const BUSY_BYTES_PER_S: f64 = 50e6;
/// A journal that is always busy still lets one step through this often, which delays under 1% of its syncs.
const STEP_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Load {
    /// When the present window began, and the count of records then.
    since: Uptime,
    records: u64,
    /// What has been written since.
    batches: u64,
    bytes: u64,
    /// In the window before.
    was_busy: bool,
    /// When a step was last not held back.
    last_step: Uptime,
}

impl Load {
    pub(super) fn note_batch(&mut self, bytes: usize) {
        self.batches += 1;
        self.bytes += bytes as u64;
    }

    pub(super) fn is_busy(&self) -> bool {
        self.was_busy
    }

    /// Whether a step of compaction that begins now does only what cannot wait. `records` counts from the start.
    pub(super) fn holds_back_step(&mut self, now: Uptime, records: u64) -> bool {
        let window = now.since(self.since);
        if window >= WINDOW {
            let per_second = |count: u64| count as f64 / window.as_secs_f64();
            self.was_busy = per_second(self.batches) >= BUSY_BATCHES_PER_S
                || per_second(records - self.records) >= BUSY_RECORDS_PER_S
                || per_second(self.bytes) >= BUSY_BYTES_PER_S;
            (self.since, self.records, self.batches, self.bytes) = (now, records, 0, 0);
        }
        let holds_back = self.was_busy && now.since(self.last_step) < STEP_EVERY;
        if !holds_back {
            self.last_step = now;
        }
        holds_back
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds of a minute in which a step is not held back, if each has so many small batches.
    fn free_seconds(batches_in: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut load = Load::default();
        let is_free = |second: &u64| {
            for _ in 0..batches_in(*second) {
                load.note_batch(300);
            }
            !load.holds_back_step(Uptime(0) + Duration::from_secs(*second), 0)
        };
        (1..=60).filter(is_free).collect()
    }

    #[test]
    fn a_steady_stream_of_small_batches_lets_a_step_through_every_ten_seconds() {
        assert_eq!(free_seconds(|_| 500), [10, 20, 30, 40, 50, 60]);
    }

    #[test]
    fn steps_go_on_as_soon_as_the_journal_is_quiet() {
        assert_eq!(
            free_seconds(|second| if (4..58).contains(&second) { 500 } else { 20 }),
            [1, 2, 3, 13, 23, 33, 43, 53, 58, 59, 60]
        );
    }
}
