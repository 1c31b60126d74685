//! The log as a start finds it in the journal.

use std::io;
use std::ops::{ControlFlow, Range};

use weirmq_engine::Storage;
use weirmq_store::JournalReader;

use super::hole_before;
use super::index::{Index, Stretch};
use super::record::{Record, records};
use crate::entry::{Entry, EntryId};

pub(crate) struct StoredLog {
    pub(super) index: Index,
    pub(super) committed: Option<EntryId>,
    pub(super) reader: JournalReader,
}

impl StoredLog {
    /// Reads the journal after the last checkpoint, which ends with `purged`. It blocks.
    pub(crate) fn open(storage: &Storage, purged: Option<EntryId>) -> io::Result<Self> {
        let (start, (reader, end)) = (storage.mark(), {
            let journal = storage.journal();
            (journal.reader(), journal.end())
        });
        reader.keep_from(start);
        let (mut index, mut committed, mut outcome) = (Index::new(purged, start), None, Ok(()));
        let read = reader.read(start, end, |after, batch| {
            outcome = recover_batch(&mut index, &mut committed, batch);
            index.note_synced(after, batch.len(), index.held().end);
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        read.map_err(io::Error::other).and(outcome)?;
        Ok(Self { committed: committed.filter(|id| index.id_at(id.index) == Some(*id)), index, reader })
    }

    /// Shows each entry, in order. It blocks.
    pub(crate) fn read_all(self, mut visit: impl FnMut(Entry) -> io::Result<()>) -> io::Result<()> {
        let mut left = self.index.held();
        while !left.is_empty() {
            let entries = read_stretch(&self.reader, self.index.stretch_of(left.start), left.clone())?;
            left.start += entries.len() as u64;
            entries.into_iter().try_for_each(&mut visit)?;
        }
        Ok(())
    }
}

fn recover_batch(index: &mut Index, committed: &mut Option<EntryId>, batch: &[u8]) -> io::Result<()> {
    for record in records(batch) {
        match record? {
            // The checkpoint's mark comes a little before its last entry.
            Record::Entry(entry) if entry.id.index < index.held().start => {}
            Record::Entry(entry) if !index.push(&entry) => return Err(hole_before(&entry)),
            Record::Entry(_) => {}
            Record::Truncated(from) => index.truncate(from),
            Record::Committed(id) => *committed = Some(id),
        }
    }
    Ok(())
}

/// The entries of `range` in the stretch that has its first, so at least one.
pub(super) fn read_stretch(
    reader: &JournalReader,
    stretch: Option<Stretch>,
    range: Range<u64>,
) -> io::Result<Vec<Entry>> {
    let missing = || io::Error::other(format!("entry {} is nowhere in the journal", range.start));
    let stretch = stretch.ok_or_else(missing)?;
    let wanted = range.start..range.end.min(stretch.end_index);
    let (mut entries, mut outcome) = (Vec::new(), Ok(()));
    let read = reader.read(stretch.journal.start, stretch.journal.end, |_, batch| {
        for record in records(batch) {
            match record {
                Ok(Record::Entry(entry)) if wanted.contains(&entry.id.index) => entries.push(entry),
                Ok(_) => {}
                Err(error) => outcome = Err(error),
            }
        }
        let is_done = outcome.is_err() || entries.len() as u64 >= wanted.end - wanted.start;
        if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    read.map_err(io::Error::other).and(outcome)?;
    if entries.is_empty() { Err(missing()) } else { Ok(entries) }
}
