//! The end of the log, in memory: what is unsynced, and what followers and the engine are about to ask for.

use std::collections::VecDeque;
use std::ops::Range;

use crate::entry::Entry;

#[derive(Default)]
pub(super) struct Recent {
    entries: VecDeque<Entry>,
    bytes: usize,
}

impl Recent {
    pub(super) fn push(&mut self, entry: Entry) {
        self.bytes += entry.bytes();
        self.entries.push_back(entry);
    }

    /// The entries in `range`, if the first of them is here.
    pub(super) fn get(&self, range: Range<u64>) -> Option<impl Iterator<Item = &Entry>> {
        let skipped = range.start.checked_sub(self.entries.front()?.id.index)?;
        Some(self.entries.iter().skip(skipped as usize).take((range.end - range.start) as usize))
    }

    /// Lets go of entries below `index`, until it holds no more than `most_bytes`.
    pub(super) fn trim(&mut self, index: u64, most_bytes: usize) {
        while self.bytes > most_bytes
            && let Some(entry) = self.entries.pop_front_if(|entry| entry.id.index < index)
        {
            self.bytes -= entry.bytes();
        }
    }

    /// Forgets the entries from `index` on.
    pub(super) fn truncate(&mut self, index: u64) {
        while let Some(entry) = self.entries.pop_back_if(|entry| entry.id.index >= index) {
            self.bytes -= entry.bytes();
        }
    }
}
