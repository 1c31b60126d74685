//! The keys of one checkpoint, on their way into a table.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Entry, KeyIndex, KeyTable, KeyWriter, scope_of};
use crate::prefetch::{PIECES_AT_ONCE, prefetch};
use crate::table::Sink;
use crate::{KeyWrite, Result};

/// An entry mostly lies in two lines of the processor's cache, and this reaches into the second.
const PREFETCHED_BYTES: usize = 65;

pub(crate) struct KeyBatch {
    /// Side by side, an entry costs one miss of the processor's cache when its turn comes, and not three.
    entries: Vec<u8>,
    starts: Vec<usize>,
    pub(crate) scopes: BTreeSet<u64>,
}

impl KeyBatch {
    pub(crate) fn of(writes: impl Iterator<Item = KeyWrite>) -> Self {
        let count = writes.size_hint().0;
        let mut batch = Self {
            entries: Vec::with_capacity(count * PREFETCHED_BYTES),
            starts: Vec::with_capacity(count),
            scopes: BTreeSet::new(),
        };
        for write in writes {
            batch.starts.push(batch.entries.len());
            batch.scopes.insert(scope_of(&write.key));
            Entry::append(&write, &mut batch.entries);
        }
        batch
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    /// Writes a table of those that are no garbage to the `index`. Of two writes to one key, the later counts.
    pub(crate) fn write_table(&self, index: &KeyIndex, sink: Sink<'_>) -> Result<Option<KeyTable>> {
        let entry = |start: usize| Entry::first_in(&self.entries[start..]).expect("it has been appended");
        let mut order = Vec::from_iter(self.starts.iter().map(|&start| (index.hash(entry(start).key), Reverse(start))));
        order.sort_unstable();
        let mut writer = KeyWriter::new(sink);
        for some in order.chunks(PIECES_AT_ONCE) {
            let end = |start: usize| self.entries.len().min(start + PREFETCHED_BYTES);
            prefetch(some.iter().map(|&(_, Reverse(start))| &self.entries[start..end(start)]));
            for &(hash, Reverse(start)) in some {
                writer.offer(hash, entry(start), index)?;
            }
        }
        writer.finish(0, 0..=u64::MAX)
    }
}
