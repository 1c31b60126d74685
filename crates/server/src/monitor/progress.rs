//! The progress of all who hold a queue's messages together, over longer than the window where their jobs are long.

use std::time::Duration;

use weirmq_core::Uptime;

use super::{Reading, WINDOW};

/// It covers `basic.get` and cancelled consumers too.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// The last reading that found a message settled, or none held before it.
    at: Uptime,
    /// The time before that, if it ended with a settlement. Otherwise zero.
    last_hold_ms: u32,
    /// Messages finished in a second, from one settlement to another at least a window later. Zero until then.
    rate: f32,
    /// Where the next such stretch has begun, and how many were finished by then.
    stretch: (Uptime, u64),
}

fn settled(reading: &Reading) -> u64 {
    reading.counts.finished() + reading.counts.requeued + reading.counts.exhausted
}

impl Progress {
    pub(super) fn new(at: Uptime) -> Self {
        Self { at, last_hold_ms: 0, rate: 0.0, stretch: (at, 0) }
    }

    /// What it is once `reading` has followed `last`.
    pub(super) fn after(mut self, now: Uptime, last: &Reading, reading: &Reading) -> Self {
        let (finished, length) = (reading.counts.finished(), now.since(self.stretch.0));
        if last.unacknowledged == 0 {
            (self.at, self.stretch) = (now, (now, finished));
        } else if settled(reading) > settled(last) {
            self.last_hold_ms = now.since(self.at).as_millis().try_into().unwrap_or(u32::MAX);
            self.at = now;
            if length >= WINDOW {
                self.rate = (finished - self.stretch.1) as f32 / length.as_secs_f32();
                self.stretch = (now, finished);
            }
        }
        self
    }

    pub(super) fn held_for(&self, now: Uptime) -> Duration {
        now.since(self.at)
    }

    pub(super) fn last_hold(&self) -> Option<Duration> {
        (self.last_hold_ms > 0).then(|| Duration::from_millis(self.last_hold_ms.into()))
    }

    pub(super) fn rate(&self) -> Option<f64> {
        (self.rate > 0.0).then_some(self.rate.into())
    }
}

#[cfg(test)]
mod tests {
    use weirmq_core::Counts;

    use super::*;

    #[test]
    fn ten_jobs_that_end_together_every_twenty_seconds_make_a_steady_rate() {
        let second = |count: u64| Uptime(count * 1_000_000_000);
        let (mut progress, mut last) = (Progress::new(second(0)), Reading::default());
        for now in 0..70 {
            let counts = Counts { acked: now / 20 * 10, ..Counts::default() };
            let reading = Reading { counts, unacknowledged: 10, ..Reading::default() };
            (progress, last) = (progress.after(second(now), &last, &reading), reading);
            let expected = (now >= 20).then_some((0.5, Duration::from_secs(20)));
            assert_eq!(progress.rate().zip(progress.last_hold()), expected);
            assert_eq!(progress.held_for(second(now)).as_secs(), now % 20);
        }
    }
}
