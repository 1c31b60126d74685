//! A follower that lacks a message of which its leader speaks is in another state than that was.

use super::record::Record;
use crate::hub::Hub;
use crate::ids::SeriesId;
use crate::invariants::{Checked, invariant};
use crate::schedule;

/// Counts the facts that a follower cannot apply.
#[derive(Default)]
pub(super) struct Divergence {
    count: u64,
    first: Option<(&'static str, SeriesId)>,
}

impl Divergence {
    /// Call it before the record is applied.
    pub(super) fn look(&mut self, hub: &Hub, record: &Record<'_>) {
        let Some((kind, series)) = mismatch(hub, record) else { return };
        self.count += 1;
        self.first.get_or_insert((kind, series));
        if self.count == 10u64.pow(self.count.ilog10()) {
            tracing::error!(
                "this node's copy differs from its leader's: {} facts do not fit it, the last being {kind} in \
                 {series:?}; stop it, and start it again with an empty data directory",
                self.count
            );
        }
    }

    pub(super) fn check(&self) -> Checked {
        invariant!(self.count == 0, "a follower cannot apply {} facts, from {:?} on", self.count, self.first);
        Ok(())
    }
}

/// The kind of a record about a message and its series, if the hub lacks what that speaks of.
fn mismatch(hub: &Hub, record: &Record<'_>) -> Option<(&'static str, SeriesId)> {
    let lane_of = |series: SeriesId| hub.queue(series.queue())?.backlog().find_lane(series.lane());
    let (kind, series, fits) = match *record {
        Record::Enqueued { ref series, .. } => {
            ("an arrival", *series.iter().find(|series| hub.queue(series.queue()).is_none())?, false)
        }
        Record::Removed { series, first, count, .. } => {
            let mut sequences = first..first.saturating_add(count);
            ("a removal", series, lane_of(series).is_some_and(|lane| sequences.all(|sequence| lane.holds(sequence))))
        }
        Record::Died { series, sequence, .. }
        | Record::Returned { series, sequence, .. }
        | Record::Deferred { series, sequence, .. } => {
            ("a death or a return", series, lane_of(series).is_some_and(|lane| lane.holds(sequence)))
        }
        Record::Scheduled { exchange, sequence, .. } => {
            let next = hub.exchange(exchange).map(|exchange| exchange.schedule().next_sequence());
            ("a scheduled message", exchange.series(), next == Some(sequence))
        }
        Record::Unscheduled { exchange, sequence, due } => {
            let timer = schedule::timer(due, sequence);
            let is_pending = hub.exchange(exchange).is_some_and(|exchange| exchange.schedule().is_pending(timer));
            ("a release or a cancellation", exchange.series(), is_pending)
        }
        _ => return None,
    };
    (!fits).then_some((kind, series))
}
