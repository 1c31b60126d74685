//! The Raft log, kept in the journal. Each member writes a message once.

mod index;
mod recent;
mod record;
mod storage;
mod writer;

use std::io;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use weirmq_engine::Storage;
use weirmq_store::{JournalReader, Mark};

use self::index::{Index, Stretch};
use self::recent::Recent;
use self::record::{Record, records};
pub(crate) use self::storage::LogStorage;
use self::writer::Queue;
use crate::entry::{Entry, EntryId, Members, Payload};
use crate::host::Host;

/// A read ends with the entry that passes this size.
const READ_BYTES: usize = 1 << 20;

pub(crate) struct Log {
    state: Mutex<State>,
    storage: Arc<Storage>,
    reader: JournalReader,
    host: Arc<dyn Host>,
    /// So much of what is synced stays in memory.
    cache_bytes: usize,
    written: Notify,
}

struct State {
    index: Index,
    recent: Recent,
    queue: Queue,
    committed: Option<EntryId>,
}

impl Log {
    /// Reads the journal after the last checkpoint, which ends with `purged`. It blocks.
    pub(crate) fn open(
        storage: Arc<Storage>,
        purged: Option<EntryId>,
        cache_bytes: usize,
        host: Arc<dyn Host>,
    ) -> io::Result<Arc<Self>> {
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
        let committed = committed.filter(|id| index.id_at(id.index) == Some(*id));
        let state = State { index, recent: Recent::default(), queue: Queue::default(), committed };
        Ok(Arc::new(Self { state: Mutex::new(state), storage, reader, host, cache_bytes, written: Notify::new() }))
    }

    /// The indexes of its entries, synced or not.
    pub(crate) fn held(&self) -> Range<u64> {
        self.state.lock().index.held()
    }

    /// The entries below this index are synced.
    pub(crate) fn synced_end(&self) -> u64 {
        self.state.lock().index.synced_end()
    }

    /// The last entry that is known to be committed.
    pub(crate) fn committed(&self) -> Option<EntryId> {
        self.state.lock().committed
    }

    /// The last members that its entries name, up to this index.
    pub(crate) fn members_at(&self, index: u64) -> Option<(EntryId, Members)> {
        self.state.lock().index.members_at(index).cloned()
    }

    /// About how many bytes its entries take from this index on.
    pub(crate) fn bytes_from(&self, index: u64) -> u64 {
        self.state.lock().index.bytes_from(index)
    }

    /// Where a replay of the entries from this index on may begin, once all that has been appended is synced.
    pub(crate) async fn mark_before(self: &Arc<Self>, index: u64) -> Mark {
        self.flush().await;
        self.state.lock().index.mark_before(index)
    }

    /// The first entries of `range`, about a megabyte at most. None if the first one is not in the log.
    pub(crate) async fn read(&self, range: Range<u64>) -> io::Result<Vec<Entry>> {
        let (range, stretch) = {
            let state = self.state.lock();
            let range = range.start..range.end.min(state.index.held().end);
            if range.is_empty() || range.start < state.index.held().start {
                return Ok(Vec::new());
            } else if let Some(entries) = state.recent.get(range.clone()) {
                return Ok(up_to(READ_BYTES, entries, |entry| entry.bytes()).cloned().collect());
            }
            (range.clone(), state.index.stretch_of(range.start))
        };
        let (reader, start) = (self.reader.clone(), range.start);
        let stretch = stretch.ok_or_else(|| io::Error::other(format!("entry {start} is nowhere in the journal")))?;
        match self.host.run(move || read_stretch(&reader, stretch, range)).await {
            // Its file may have been recycled meanwhile.
            Err(_) if start < self.held().start => Ok(Vec::new()),
            read => read,
        }
    }

    /// The entries of `range` without their parts, which takes no reading.
    fn outline(&self, range: Range<u64>) -> Vec<Entry> {
        let index = &self.state.lock().index;
        let (start, end) = (range.start.max(index.held().start), range.end.min(index.held().end));
        let entry = |id: EntryId| match index.members_at(id.index) {
            Some((named_by, members)) if *named_by == id => Entry { id, payload: Payload::Members(members.clone()) },
            _ => Entry { id, payload: Payload::Blank },
        };
        (start..end).filter_map(|at| index.id_at(at)).map(entry).collect()
    }

    fn purge(&self, id: EntryId) {
        let mut state = self.state.lock();
        state.index.purge(id);
        state.recent.trim(id.index + 1, 0);
        self.reader.keep_from(state.index.journal_start());
    }
}

/// The first items, ending with the one that passes `most_bytes`.
fn up_to<T>(most_bytes: usize, items: impl Iterator<Item = T>, bytes_of: fn(&T) -> usize) -> impl Iterator<Item = T> {
    let mut bytes = 0;
    items.take_while(move |item| {
        let has_room = bytes < most_bytes;
        bytes += bytes_of(item);
        has_room
    })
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

fn hole_before(entry: &Entry) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the log has a hole before entry {}", entry.id.index))
}

fn read_stretch(reader: &JournalReader, stretch: Stretch, range: Range<u64>) -> io::Result<Vec<Entry>> {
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
    read.map_err(io::Error::other).and(outcome).map(|()| entries)
}
