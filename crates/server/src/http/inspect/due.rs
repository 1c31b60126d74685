//! How many scheduled messages fall due when.

use std::ops::Range;

use serde_json::json;
use weirmq_core::{ExchangeId, TimerKey, Timestamp};

use super::scheduled::{READ_BYTES, schedule, stretch};
use crate::http::error::ok;
use crate::http::{Call, Problem, Reply};

const MINUTE_MS: u64 = 60_000;
const MAX_STEP_MS: u64 = 366 * 24 * 60 * MINUTE_MS;
const MAX_STEPS: u64 = 1000;
/// What one request may read in order to split the counters that a step's end runs through.
const MAX_READ_BYTES: usize = 32 << 20;
const FIRST_READ_BYTES: usize = 16 << 10;

/// Counts between edges. The first takes in all that is earlier, and one more all that is later.
struct Chart {
    edges: Vec<u64>,
    counts: Vec<u64>,
}

impl Chart {
    fn step_of(&self, time_ms: u64) -> usize {
        self.edges[1..].partition_point(|end| *end <= time_ms)
    }

    /// Adds a count that lies within one step, or else returns false.
    fn add_whole(&mut self, times: &Range<Timestamp>, count: u64) -> bool {
        let step = self.step_of(times.start.0);
        let is_whole = step == self.step_of(times.end.0 - 1);
        self.counts[step] += if is_whole { count } else { 0 };
        is_whole
    }

    /// Shares a count among the steps by their lengths.
    fn spread(&mut self, Range { mut start, end }: Range<u64>, mut count: u64) {
        while count > 0 {
            let step = self.step_of(start);
            let cut = self.edges.get(step + 1).map_or(end, |edge| end.min(*edge));
            let share = if cut == end { count } else { count * ((cut - start) / 1000) / (end - start).div_ceil(1000) };
            self.counts[step] += share;
            (start, count) = (cut, count - share);
        }
    }

    /// Counts the messages of a stretch one by one. Returns false if what is left to read has run out before its end.
    async fn add_read(
        &mut self,
        (call, id): (&Call, ExchangeId),
        (times, mut count): (Range<Timestamp>, u64),
        left_bytes: &mut usize,
    ) -> Result<bool, Problem> {
        let (mut next, mut bytes) = (Some(TimerKey { due: times.start, sequence: 0, note: 0 }), FIRST_READ_BYTES);
        while let Some(from) = next.filter(|from| from.due < times.end) {
            let Some(left) = left_bytes.checked_sub(bytes) else {
                self.spread(from.due.0..times.end.0, count);
                return Ok(false);
            };
            let (stretch, _share) = stretch(call, id, from, bytes).await?;
            let mut body_bytes = 0;
            for (timer, message) in stretch.pending.iter().take_while(|(timer, _)| timer.due < times.end) {
                let step = self.step_of(timer.due.0);
                self.counts[step] += 1;
                count = count.saturating_sub(1);
                body_bytes += message.body().len();
            }
            *left_bytes = left.saturating_sub(body_bytes.saturating_sub(bytes));
            (next, bytes) = (stretch.next, READ_BYTES.min(2 * bytes));
        }
        Ok(true)
    }
}

/// The ends of the steps that the query asks for, and their length if they have one.
fn edges(call: &Call, now: Timestamp) -> Result<(Vec<u64>, Option<u64>), Problem> {
    if let Some(text) = call.query.get("edges") {
        call.allow_parameters(&["edges"])?;
        let edges: Vec<u64> = text.split(',').map(str::parse).collect::<Result<_, _>>().unwrap_or_default();
        let are_fit = (2..=MAX_STEPS as usize + 1).contains(&edges.len())
            && edges.is_sorted_by(|a, b| a < b)
            && edges.iter().all(|edge| edge.is_multiple_of(MINUTE_MS));
        let unfit = || Problem::bad(format!("edges must be 2 to {} rising times, in whole minutes", MAX_STEPS + 1));
        return are_fit.then_some((edges, None)).ok_or_else(unfit);
    }
    call.allow_parameters(&["step_ms", "steps", "edges"])?;
    let (step_ms, steps) =
        (call.parameter("step_ms")?.unwrap_or(60 * MINUTE_MS), call.parameter("steps")?.unwrap_or(24));
    if !(MINUTE_MS..=MAX_STEP_MS).contains(&step_ms)
        || !step_ms.is_multiple_of(MINUTE_MS)
        || !(1..=MAX_STEPS).contains(&steps)
    {
        return Err(Problem::bad(format!(
            "step_ms must be whole minutes up to a year, and steps from 1 to {MAX_STEPS}"
        )));
    }
    Ok(((0..=steps).map(|step| (now.0 / step_ms + step) * step_ms).collect(), Some(step_ms)))
}

pub(in crate::http) async fn chart(call: Call) -> Reply {
    let id = call.exchange()?;
    let now = call.app.engine.lock().hub().now().wall;
    let (edges, step_ms) = edges(&call, now)?;
    let mut chart = Chart { counts: vec![0; edges.len()], edges };
    let mut stretches: Vec<_> = schedule(call.app.engine.lock().hub(), id)?.due_stretches().collect();
    stretches.retain(|(times, count)| !chart.add_whole(times, *count));
    stretches.shrink_to_fit();
    let (mut left_bytes, mut is_exact) = (MAX_READ_BYTES, true);
    for stretch in stretches {
        is_exact &= chart.add_read((&call, id), stretch, &mut left_bytes).await?;
    }
    let later = chart.counts.pop();
    ok(json!({"from": chart.edges[0], "step_ms": step_ms, "counts": chart.counts, "later": later, "exact": is_exact}))
}
