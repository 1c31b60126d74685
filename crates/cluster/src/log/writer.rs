//! Writing the log. Each sync covers what was appended during the one before.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{io, mem};

use openraft::storage::IOFlushed;
use tokio::time::Instant;
use weirmq_engine::LogHealth;

use super::record::Record;
use super::{Log, hole_before, up_to};
use crate::encoded::Encoded;
use crate::entry::{Entry, EntryId};
use crate::raft_types::Types;

/// One sync covers about this much, which is also the least that a read from the disk costs under load.
const BATCH_BYTES: usize = 1 << 20;
/// Whoever can wait appends nothing more while this much is unsynced.
const MAX_UNSYNCED_BYTES: usize = 16 << 20;

/// What waits for the disk.
#[derive(Default)]
pub(super) struct Queue {
    /// Each with whom to tell once it is synced.
    records: VecDeque<(Arc<Record>, Option<IOFlushed<Types>>)>,
    bytes: usize,
    /// How many records have left it, and how many had at the last tick.
    synced_count: u64,
    count_at_tick: u64,
    stored_committed: Option<EntryId>,
    /// Whether a thread is at work, and since when on the present batch.
    writing_since: Option<Instant>,
    /// The same for the vote.
    pub(super) voting_since: Option<Instant>,
    is_full: bool,
    wants_room: bool,
}

fn bytes_of(record: &Record) -> usize {
    if let Record::Entry(entry) = record { entry.bytes() } else { 0 }
}

impl Queue {
    fn push(&mut self, record: Record, flushed: Option<IOFlushed<Types>>) {
        self.bytes += bytes_of(&record);
        self.records.push_back((Arc::new(record), flushed));
    }
}

impl Log {
    /// The entries can be read at once. `flushed` is told when they are synced.
    pub(super) fn append(self: &Arc<Self>, entries: Vec<Entry>, flushed: IOFlushed<Types>) -> io::Result<()> {
        let (mut state, mut flushed, count) = (self.state.lock(), Some(flushed), entries.len());
        for (number, entry) in (1..).zip(entries) {
            if !state.index.push(&entry) {
                return Err(hole_before(&entry));
            }
            state.recent.push(entry.clone());
            state.queue.push(Record::Entry(entry), flushed.take_if(|_| number == count));
        }
        drop(state);
        if let Some(flushed) = flushed {
            flushed.io_completed(Ok(()));
        }
        self.start_writing();
        Ok(())
    }

    /// Cuts off the entries from `index` on, durably.
    pub(super) async fn truncate(self: &Arc<Self>, index: u64) {
        // With the record alone in its batch, no stretch of the journal holds two entries of one index.
        self.flush().await;
        self.state.lock().queue.push(Record::Truncated(index), None);
        self.flush().await;
        let mut state = self.state.lock();
        state.index.truncate(index);
        state.recent.truncate(index);
    }

    /// Waits until all that has been appended is synced.
    pub(crate) async fn flush(self: &Arc<Self>) {
        let count = {
            let queue = &self.state.lock().queue;
            queue.synced_count + queue.records.len() as u64
        };
        self.start_writing();
        self.wait_until(|queue| queue.synced_count >= count).await;
    }

    /// Ends a clean stop. A full disk does not hold it up, since nothing that is unsynced has been acknowledged.
    pub(crate) async fn seal(self: &Arc<Self>) -> io::Result<()> {
        self.tick();
        self.wait_until(|queue| queue.writing_since.is_none()).await;
        let storage = self.storage.clone();
        self.host.run(move || storage.journal().seal()).await.map_err(io::Error::other)
    }

    pub(crate) fn has_room(&self) -> bool {
        self.state.lock().queue.bytes < MAX_UNSYNCED_BYTES
    }

    /// Waits until the disk is close enough behind.
    pub(crate) async fn room(&self) {
        self.wait_until(|queue| queue.bytes < MAX_UNSYNCED_BYTES).await;
    }

    /// Returns once the disk has refused a batch, which is yet to be written.
    pub(crate) async fn until_full(&self) {
        self.wait_until(|queue| queue.is_full).await;
    }

    async fn wait_until(&self, holds: impl Fn(&Queue) -> bool) {
        loop {
            let written = self.written.notified();
            if holds(&self.state.lock().queue) {
                return;
            }
            written.await;
        }
    }

    pub(crate) fn health(&self) -> LogHealth {
        let Queue { wants_room, is_full, writing_since, voting_since, .. } = self.state.lock().queue;
        let writing_for = writing_since.into_iter().chain(voting_since).min().map(|since| since.elapsed());
        LogHealth { wants_room, is_full, writing_for: writing_for.unwrap_or_default() }
    }

    /// Tries again what a full disk has refused, and stores how far an idle log is committed. Call it now and then.
    pub(crate) fn tick(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let synced_count = state.queue.synced_count;
        if mem::replace(&mut state.queue.count_at_tick, synced_count) == synced_count {
            self.buffers.release();
        }
        if let Some(committed) = state.committed
            && state.queue.records.is_empty()
            && state.queue.stored_committed != Some(committed)
        {
            state.queue.push(Record::Committed(committed), None);
        }
        drop(state);
        self.spawn_writer();
    }

    /// A full disk is left alone until the next tick.
    fn start_writing(self: &Arc<Self>) {
        if !self.state.lock().queue.is_full {
            self.spawn_writer();
        }
    }

    fn spawn_writer(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if state.queue.writing_since.is_none() && !state.queue.records.is_empty() {
            state.queue.writing_since = Some(Instant::now());
            drop(state);
            let log = self.clone();
            self.host.spawn_blocking(Box::new(move || log.write_queue()));
        }
    }

    fn write_queue(&self) {
        loop {
            match self.write_batch() {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) if error.is_full() => {
                    let queue = &mut self.state.lock().queue;
                    (queue.is_full, queue.wants_room, queue.writing_since) = (true, true, None);
                    return self.written.notify_waiters();
                }
                Err(error) => return self.host.fail(&error.to_string()),
            }
        }
    }

    /// Writes and syncs the front of the queue. Returns whether more waits.
    fn write_batch(&self) -> weirmq_store::Result<bool> {
        let (records, committed) = {
            let state = self.state.lock();
            let records = state.queue.records.iter().map(|(record, _)| record.clone());
            (up_to(BATCH_BYTES, records, |record| bytes_of(record)).collect::<Vec<_>>(), state.committed)
        };
        let bytes: usize = records.iter().map(|record| bytes_of(record)).sum();
        let mut batch = Encoded::default();
        for record in records.iter().map(Arc::as_ref).chain(&committed.map(Record::Committed)) {
            match record {
                Record::Entry(entry) => batch.push_entry(entry.clone(), Record::Entry),
                record => batch.push(record),
            }
        }
        let (end, wants_room) = {
            let mut journal = self.storage.journal();
            journal.append_pieces(&batch.pieces())?;
            journal.sync()?;
            (journal.end(), journal.wants_room())
        };

        let last_entry = records.iter().rev().find_map(|record| match &**record {
            Record::Entry(entry) => Some(entry.id.index),
            _ => None,
        });
        let mut state = self.state.lock();
        state.index.note_synced(end, batch.len(), last_entry.map_or(0, |index| index + 1));
        let synced_end = state.index.synced_end();
        state.recent.trim(synced_end, self.cache_bytes);
        let queue = &mut state.queue;
        let waiting: Vec<_> = queue.records.drain(..records.len()).filter_map(|(_, flushed)| flushed).collect();
        queue.bytes -= bytes;
        queue.synced_count += records.len() as u64;
        (queue.stored_committed, queue.is_full, queue.wants_room) = (committed, false, wants_room);
        queue.writing_since = (!queue.records.is_empty()).then(Instant::now);
        let has_more = queue.writing_since.is_some();
        // Under the lock, so that the next writer cannot tell of later entries first.
        for flushed in waiting {
            flushed.io_completed(Ok(()));
        }
        drop(state);
        self.written.notify_waiters();
        Ok(has_more)
    }
}
