//! The queues and schedules that have changed, as they were when a checkpoint was cut.
//!
//! The queues are collected in slices. One that is about to change before its turn hands itself in first.

use std::iter;
use std::sync::Arc;

use super::changes::ChangeSet;
use super::record::StateKey;
use super::{Checkpoint, FrozenSeries, StateEntry};
use crate::queue::LaneSnapshot;
use crate::routing::Destination;

const USUAL_RECORD_BYTES: usize = 64;

pub(crate) struct Cut {
    changes: Arc<ChangeSet>,
    /// How many of their queues have had their turn.
    collected: usize,
    counters: Vec<u8>,
    pub(crate) records: Vec<u8>,
    pub(crate) snapshots: Vec<LaneSnapshot>,
    pub(crate) series: Vec<FrozenSeries>,
    /// Each owner, with where its records and its snapshots end.
    ends: Vec<(Destination, usize, usize)>,
}

impl Cut {
    pub(super) fn new(changes: Arc<ChangeSet>, counters: Vec<u8>) -> Self {
        let count = changes.contents.len();
        Self {
            collected: 0,
            counters,
            records: Vec::with_capacity(count * USUAL_RECORD_BYTES),
            snapshots: Vec::new(),
            series: Vec::with_capacity(count + changes.dropped_series.len()),
            ends: Vec::with_capacity(count),
            changes,
        }
    }

    /// Whose turn it is.
    pub(super) fn next_owner(&mut self) -> Option<Destination> {
        let owner = *self.changes.contents.get(self.collected)?;
        self.collected += 1;
        Some(owner)
    }

    /// The records and snapshots since the last call are this owner's.
    pub(crate) fn end_owner(&mut self, owner: Destination) {
        self.ends.push((owner, self.records.len(), self.snapshots.len()));
    }

    /// Gives the checkpoint its state and its series. Both are put together on its own thread, when that first asks.
    pub(super) fn fill(mut self, checkpoint: &mut Checkpoint) {
        let (mut series, changes) = (std::mem::take(&mut self.series), self.changes.clone());
        let series = iter::once_with(move || {
            series.extend(changes.dropped_series.iter().copied().map(FrozenSeries::gone));
            series.sort_unstable_by_key(|series| (series.id, series.live.is_empty()));
            series.dedup_by_key(|series| series.id);
            series.into_iter().map(FrozenSeries::into_cut)
        });
        checkpoint.series = Box::new(series.flatten());
        checkpoint.state = Box::new(iter::once_with(move || self.into_entries()).flatten());
    }

    fn into_entries(self) -> Vec<StateEntry> {
        let mut entries = Vec::with_capacity(self.ends.len() + self.changes.entries.len() + 1);
        let (mut snapshots, mut own) = (self.snapshots.into_iter(), Vec::new());
        let (mut records_start, mut snapshots_start) = (0, 0);
        for (owner, records_end, snapshots_end) in self.ends {
            self.records[records_start..records_end].clone_into(&mut own);
            for snapshot in snapshots.by_ref().take(snapshots_end - snapshots_start) {
                snapshot.append_to(&mut own);
            }
            entries.push((StateKey::Contents(owner).to_bytes(), Some(own.clone())));
            (records_start, snapshots_start) = (records_end, snapshots_end);
        }
        entries.extend(self.changes.entries.iter().map(|(key, value)| (key.clone(), value.clone())));
        entries.push((StateKey::Counters.to_bytes(), Some(self.counters)));
        // What exists at the cut wins over an earlier deletion of its key.
        entries.sort_unstable_by(|a, b| (&a.0, a.1.is_none()).cmp(&(&b.0, b.1.is_none())));
        entries.dedup_by(|later, earlier| later.0 == earlier.0);
        entries
    }
}
