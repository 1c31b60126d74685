//! What a trial prints: rates each second on standard error, and then the result.

use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde_json::{Value, json};

use super::Options;
use super::tally::{Count, Tally};
use crate::cli::output;

const PERCENTILES: [(&str, f64); 5] = [("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("p99.9", 99.9), ("max", 100.0)];

/// The counts at the last line printed.
#[derive(Default)]
pub(super) struct Live {
    at: Duration,
    counts: [u64; 3],
}

impl Live {
    /// Prints a line if a new second has begun.
    pub(super) fn show(&mut self, tally: &Tally, elapsed: Duration) {
        if elapsed.as_secs() == self.at.as_secs() {
            return;
        }
        let counts = [tally.published, tally.confirmed, tally.consumed].map(|count| count.messages);
        let seconds = (elapsed - self.at).as_secs_f64();
        let [published, confirmed, consumed] =
            [0, 1, 2].map(|n| HumanCount(((counts[n] - self.counts[n]) as f64 / seconds).round() as u64).to_string());
        output::note(format_args!(
            "{:>4}s  published {published:>9}/s  confirmed {confirmed:>9}/s  consumed {consumed:>9}/s",
            elapsed.as_secs()
        ));
        *self = Self { at: elapsed, counts };
    }
}

pub(super) fn summary(options: &Options, tally: &Tally) -> Result<()> {
    let delay = options.delay.unwrap_or_default();
    let counts = [
        ("published", tally.published, Duration::ZERO),
        ("confirmed", tally.confirmed, Duration::ZERO),
        ("consumed", tally.consumed, delay),
    ];
    let delivery = if options.delay.is_some() { "lateness" } else { "latency" };
    let times = [("confirm", &tally.confirm_us), (delivery, &tally.delivery_us)];
    let faults = [("nacked", tally.nacked), ("early", tally.early)];
    if options.json {
        let counts = counts.map(|(name, count, from)| (name.to_owned(), count_json(count, from)));
        let times = times.map(|(name, histogram)| (format!("{name}_ms"), percentiles_json(histogram)));
        let faults = faults.map(|(name, messages)| (name.to_owned(), messages.into()));
        return output::json(&counts.into_iter().chain(times).chain(faults).collect());
    }
    for (name, count, from) in counts.iter().filter(|(name, count, _)| count.messages > 0 || *name == "published") {
        let (messages, rate) = (HumanCount(count.messages), HumanCount(count.rate(*from)));
        output::line(format_args!("{name:<10} {messages} messages, {rate}/s"))?;
    }
    for (name, histogram) in times.iter().filter(|(_, histogram)| !histogram.is_empty()) {
        let values = percentiles_ms(histogram).map(|(label, ms)| format!("{label} {ms:.3}"));
        output::line(format_args!("{name:<10} {} ms", values.join(", ")))?;
    }
    for (name, messages) in faults.iter().filter(|(_, messages)| *messages > 0) {
        output::line(format_args!("{name:<10} {} messages", HumanCount(*messages)))?;
    }
    Ok(())
}

fn count_json(count: Count, from: Duration) -> Value {
    json!({"messages": count.messages, "rate": count.rate(from)})
}

fn percentiles_ms(histogram: &Histogram<u64>) -> [(&'static str, f64); 5] {
    PERCENTILES.map(|(label, percentile)| (label, histogram.value_at_percentile(percentile) as f64 / 1000.0))
}

fn percentiles_json(histogram: &Histogram<u64>) -> Value {
    if histogram.is_empty() { Value::Null } else { percentiles_ms(histogram).into_iter().collect() }
}
