//! The next ready messages of a lane, as far as they need no look of their own before they are delivered.

use std::ops::Range;

use super::Lane;
use crate::context::Context;
use crate::ids::SeriesId;
use crate::storage::Entry;

/// Messages in a row that are ready, synced as far as they have to be, and have never been delivered.
pub(in crate::queue) struct Run {
    pub(in crate::queue) series: SeriesId,
    pub(in crate::queue) sequences: Range<u64>,
    /// Whether the journal knows of all of them. Otherwise it knows of none.
    pub(in crate::queue) is_durable: bool,
}

impl Lane {
    /// A quick test of whether there may be a run.
    #[inline(always)]
    pub(in crate::queue) fn is_next_fresh(&self) -> bool {
        self.ready.first().is_some_and(|next| self.messages.is_past_checkpoints(next))
    }

    pub(in crate::queue) fn run(&self, context: &Context) -> Option<Run> {
        let Range { start, mut end } = self.ready.as_range().filter(|ready| !ready.is_empty())?;
        if self.exceptions().may_have_returns_from(start) || self.mark.is_flagged(start) {
            return None;
        }
        if let Some((_, first_unsynced)) = self.first_unsynced(context) {
            end = end.min(first_unsynced);
        }
        let is_durable = self.is_durable(start);
        if is_durable {
            let next_transient = self.transient.iter_from(start).next();
            end = end.min(self.mark.covered_from(start)).min(next_transient.unwrap_or(end));
        } else if self.durable {
            end = end.min(self.transient.as_range()?.end);
        }
        Some(Run { series: self.series, sequences: start..end, is_durable })
    }

    /// The first messages of the run, as far as they are fresh.
    #[inline]
    pub(in crate::queue) fn entries_of(&self, run: &Run) -> impl Iterator<Item = (u64, Entry<'_>)> {
        self.messages.fresh_in_a_row(run.sequences.clone())
    }

    pub(in crate::queue) fn hand_out_run(&mut self, run: &Run) {
        self.ready.remove_range(run.sequences.clone());
        if run.is_durable {
            self.mark.note_delivered(run.sequences.end - 1);
        }
    }

    /// A run that has been handed out is gone.
    pub(in crate::queue) fn remove_run(&mut self, run: &Run, context: &mut Context) {
        self.live.remove_range(run.sequences.clone());
        self.transient.remove_range(run.sequences.clone());
        for sequence in run.sequences.clone() {
            // A fresh message leaves no garbage, so its size does not matter.
            self.messages.remove(sequence, 0, &mut context.memory);
        }
        self.drop_timers_if_empty(context);
    }
}
