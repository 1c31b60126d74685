//! The Raft log, kept in the journal. Each member writes a message once.

mod index;
mod recent;
mod record;
mod storage;
mod stored;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use weirmq_engine::Storage;
use weirmq_store::{JournalReader, Mark};

use self::index::Index;
use self::recent::Recent;
pub(crate) use self::storage::LogStorage;
pub(crate) use self::stored::StoredLog;
use self::stored::read_stretch;
use self::writer::Queue;
use crate::buffers::Buffers;
use crate::entry::{Entry, EntryId, Members, Payload, next_index};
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
    pub(crate) buffers: Buffers,
}

struct State {
    index: Index,
    recent: Recent,
    queue: Queue,
    committed: Option<EntryId>,
}

/// How far a log has come.
#[derive(Clone, Copy)]
pub(crate) struct Growth {
    /// The first index that is not committed.
    pub(crate) committed_end: u64,
    /// Only the difference between two of these means anything.
    pub(crate) written_bytes: u64,
}

impl Log {
    /// Reads the journal after the last checkpoint, which ends with `purged`. It blocks.
    pub(crate) fn open(
        storage: Arc<Storage>,
        purged: Option<EntryId>,
        cache_bytes: usize,
        host: Arc<dyn Host>,
    ) -> io::Result<Arc<Self>> {
        let StoredLog { index, committed, reader } = StoredLog::open(&storage, purged)?;
        let state = State { index, recent: Recent::default(), queue: Queue::default(), committed };
        let (state, written, buffers) = (Mutex::new(state), Notify::new(), Buffers::default());
        Ok(Arc::new(Self { state, storage, reader, host, cache_bytes, written, buffers }))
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

    pub(crate) fn growth(&self) -> Growth {
        let state = self.state.lock();
        Growth { committed_end: next_index(state.committed), written_bytes: state.index.written_bytes() }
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

fn hole_before(entry: &Entry) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the log has a hole before entry {}", entry.id.index))
}
