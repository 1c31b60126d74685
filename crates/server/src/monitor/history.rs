//! A bounded day of a queue's depth and rates: fine for the last minutes, and coarser further back.

use std::time::Duration;

use serde_json::{Value, json};
use weirmq_core::{Now, Timestamp, Uptime};

use super::reading::{time_from_number, time_to_number};
use super::trail::{Numbers, Trail};
use super::{Reading, earlier};

/// Seconds per step, and how many steps are kept.
const TIERS: [(u64, u64); 3] = [(5, 120), (120, 60), (1200, 72)];

/// A queue at the end of a step.
#[derive(Clone, Copy, Default, PartialEq)]
struct Point {
    oldest: Option<Timestamp>,
    /// Ready and unacknowledged.
    depth: [u64; 2],
    /// Publishes, deliveries, acknowledgements and redeliveries so far. Unlike rates, they stay put when a queue does.
    totals: [u64; 4],
}

impl Numbers for Point {
    type Array = [u64; 7];

    fn to_numbers(&self) -> Self::Array {
        let Self { oldest, depth: [ready, unacknowledged], totals: [published, delivered, acked, redelivered] } = *self;
        [time_to_number(oldest), ready, unacknowledged, published, delivered, acked, redelivered]
    }

    fn from_numbers([oldest, ready, unacknowledged, totals @ ..]: Self::Array) -> Self {
        Self { oldest: time_from_number(oldest), depth: [ready, unacknowledged], totals }
    }
}

/// A trail for each tier, whose moments are its steps.
#[derive(Default)]
pub(super) struct History([Trail<Point>; 3]);

fn step_of(moment: Uptime, step_s: u64) -> u64 {
    moment.0 / (step_s * 1_000_000_000)
}

fn start_of(step: u64, step_s: u64) -> Uptime {
    Uptime(step * step_s * 1_000_000_000)
}

impl History {
    /// Takes a reading that differs from the last. The round before this one began at `before`.
    pub(super) fn record(&mut self, before: Uptime, now: Uptime, reading: &Reading) {
        let counts = &reading.counts;
        let point = Point {
            oldest: reading.oldest,
            depth: [reading.ready, reading.unacknowledged],
            totals: [counts.published, counts.handed_out(), counts.acked, counts.redelivered],
        };
        for (trail, (step_s, kept)) in self.0.iter_mut().zip(TIERS) {
            // A step shows what the first round after its start has read.
            let step = step_of(now, step_s).max(step_of(before, step_s) + 1);
            trail.set(step, point, step.saturating_sub(kept + 2));
        }
    }

    #[cfg(test)]
    pub(super) fn stored_points(&self) -> [usize; 3] {
        self.0.each_ref().map(|trail| trail.changes().count())
    }
}

/// The sum of some histories over a range that ends with the last reading.
pub(super) struct Chart {
    tier: usize,
    points: Vec<(Uptime, Option<Timestamp>, [f64; 6])>,
}

impl Chart {
    pub(super) fn new(range: Duration, last_reading: Uptime) -> Self {
        // A broker that has just started has nothing coarse to show yet.
        let covered_s = range.as_secs().min(step_of(last_reading, 1));
        let tier = TIERS.iter().position(|(step_s, kept)| step_s * kept >= covered_s).unwrap_or(TIERS.len() - 1);
        let (step_s, kept) = TIERS[tier];
        let last = step_of(last_reading, step_s);
        let first = step_of(earlier(last_reading, range), step_s).max(last.saturating_sub(kept)).max(1);
        Self { tier, points: (first..=last).map(|step| (start_of(step, step_s), None, [0.0; 6])).collect() }
    }

    /// Its depth and its age count only if it `is_backlog`.
    pub(super) fn add(&mut self, history: &History, is_backlog: bool) {
        let step_s = TIERS[self.tier].0;
        let mut changes = history.0[self.tier].changes();
        let (mut since, mut point) = changes.next().unwrap_or_default();
        for (moment, oldest, sums) in self.points.iter_mut().rev() {
            let step = step_of(*moment, step_s);
            while since > step {
                (since, point) = changes.next().unwrap_or_default();
            }
            let (depths, rates) = sums.split_at_mut(2);
            if is_backlog {
                for (sum, depth) in depths.iter_mut().zip(point.depth) {
                    *sum += depth as f64;
                }
                *oldest = oldest.iter().copied().chain(point.oldest).min();
            }
            if since == step {
                let totals = point.totals;
                (since, point) = changes.next().unwrap_or_default();
                for ((sum, total), earlier) in rates.iter_mut().zip(totals).zip(point.totals) {
                    *sum += total.saturating_sub(earlier) as f64 / step_s as f64;
                }
            }
        }
    }

    pub(super) fn render(&self, now: Now) -> Value {
        let time_ms = |moment: &Uptime| now.wall.0.saturating_sub(now.uptime.since(*moment).as_millis() as u64);
        let column = |index: usize| self.points.iter().map(|(.., sums)| super::rounded(sums[index])).collect::<Value>();
        let ages =
            self.points.iter().map(|(moment, oldest, _)| oldest.map(|oldest| time_ms(moment).saturating_sub(oldest.0)));
        json!({
            "step_ms": TIERS[self.tier].0 * 1000,
            "time": self.points.iter().map(|(moment, ..)| time_ms(moment)).collect::<Value>(),
            "oldest_message_age_ms": ages.collect::<Value>(),
            "messages_ready": column(0), "messages_unacknowledged": column(1),
            "publish_rate": column(2), "deliver_rate": column(3), "ack_rate": column(4), "redeliver_rate": column(5),
        })
    }
}
