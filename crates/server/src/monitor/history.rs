//! A bounded day of a queue's depth and rates: fine for the last minutes, and coarser further back.

use std::time::Duration;

use serde_json::{Value, json};
use weirmq_core::{Now, Timestamp, Uptime};

use super::trail::Trail;
use super::{Reading, earlier};

/// Seconds per step, and how many steps are kept.
const TIERS: [(u64, u64); 3] = [(5, 120), (120, 60), (1200, 72)];

/// The depth at the end of a step, and the rates during it.
#[derive(Clone, Copy, Default, PartialEq)]
struct Point {
    oldest: Option<Timestamp>,
    /// Ready and unacknowledged, then publishes, deliveries, acknowledgements and redeliveries per second.
    measures: [f32; 6],
}

#[derive(Default)]
pub(super) struct History {
    /// Each with the counters at the end of its last step.
    tiers: [(Trail<Point>, [u64; 4]); 3],
}

fn step_of(moment: Uptime, step_s: u64) -> u64 {
    moment.0 / (step_s * 1_000_000_000)
}

fn start_of(step: u64, step_s: u64) -> Uptime {
    Uptime(step * step_s * 1_000_000_000)
}

impl History {
    /// Takes a reading. The one before it was taken at `before`.
    pub(super) fn record(&mut self, before: Uptime, now: Uptime, reading: &Reading) {
        let counts = &reading.counts;
        let totals = [counts.published, counts.handed_out(), counts.acked, counts.redelivered];
        for ((trail, last), (step_s, kept)) in self.tiers.iter_mut().zip(TIERS) {
            let step = step_of(now, step_s);
            if step > step_of(before, step_s) {
                let [published, delivered, acked, redelivered] =
                    std::array::from_fn(|index| totals[index].saturating_sub(last[index]) as f32 / step_s as f32);
                let measures =
                    [reading.ready as f32, reading.unacknowledged as f32, published, delivered, acked, redelivered];
                trail.push(
                    start_of(step, step_s),
                    Point { oldest: reading.oldest, measures },
                    start_of(step.saturating_sub(kept), step_s),
                );
                *last = totals;
            }
        }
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

    pub(super) fn add(&mut self, history: &History) {
        for (moment, oldest, sums) in &mut self.points {
            let point = history.tiers[self.tier].0.at(*moment);
            sums.iter_mut().zip(point.measures).for_each(|(sum, measure)| *sum += f64::from(measure));
            *oldest = oldest.iter().copied().chain(point.oldest).min();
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
