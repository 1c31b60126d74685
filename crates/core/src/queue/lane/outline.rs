//! A lane as the members of a cluster have to agree on it.

use super::Lane;
use crate::storage::{Outline, ReadRequest};

impl Lane {
    /// Whether the message is in it, in any state.
    pub(crate) fn holds(&self, sequence: u64) -> bool {
        self.live.contains(sequence)
    }

    /// It must have just been restored, so that all its messages are on disk and none is out.
    ///
    /// Only a leader knows that a retry wait has ended, and of returns to a queue that does not count them.
    pub(crate) fn add_to_outline(&self, counts_deliveries: bool, outline: &mut Outline) {
        let (series, next, mark) = (self.series, self.next, self.mark.journaled_below());
        if next > 0 {
            outline.facts.push(format!("{series:?} ends at {next}, and has its delivery mark at {mark}"));
        }
        for sequence in self.live.iter_from(0) {
            let attempts = counts_deliveries.then(|| (self.attempts(sequence), self.is_suspect(sequence)));
            outline.facts.push(format!("{series:?} has {sequence}: {:?}", (self.death_of(sequence), attempts)));
        }
        if !self.live.is_empty() {
            let ranges = self.live.ranges(0..u64::MAX);
            outline.reads.push(ReadRequest::Items { series, ranges, max_bytes: usize::MAX });
        }
    }
}
