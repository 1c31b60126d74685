//! Changing the definitions: at once for the thing itself, and in slices for all else that the change concerns.

mod editor;
mod sweeps;

pub(crate) use editor::{Editor, Mode};
pub(crate) use sweeps::Sweeps;

use crate::storage::Journal;
use crate::storage::record::Record;

/// Ids of things that are not journaled are taken too, so the journal hears of the counter this often.
const IDS_PER_RECORD: u64 = 1 << 16;
/// Left free at each start, for the ids that the journal never heard of.
const RESTART_GAP: u64 = 1 << 24;

/// The one counter from which vhosts, exchanges and queues draw their ids.
pub(crate) struct IdCounter {
    next: u64,
}

impl Default for IdCounter {
    fn default() -> Self {
        Self { next: 1 }
    }
}

impl IdCounter {
    pub(crate) fn draw(&mut self, journal: &mut Journal) -> u64 {
        self.next += 1;
        if self.next.is_multiple_of(IDS_PER_RECORD) {
            journal.write(&self.record());
        }
        self.next - 1
    }

    /// Whether no broker has started yet, since each start leaves a gap.
    pub(crate) fn is_unused(&self) -> bool {
        self.next == Self::default().next
    }

    pub(crate) fn record(&self) -> Record<'static> {
        Record::NextId(self.next)
    }

    /// The ids below this are taken.
    pub(crate) fn skip_to(&mut self, next: u64) {
        self.next = self.next.max(next);
    }

    pub(crate) fn leave_gap(&mut self) {
        self.next = self.next.saturating_add(RESTART_GAP);
    }
}
