//! The batch of records that the next sync will cover, and how far syncing has come.

use std::borrow::Cow;
use std::mem;

use super::record::Record;
use crate::ids::SeriesId;
use crate::message::Message;
use crate::time::Timestamp;
use crate::wait::Wait;

/// A batch this large is written even if nobody waits for it.
const EAGER_BYTES: usize = 1 << 20;
/// Publishers wait while the open batch is this large.
const FULL_BYTES: usize = 4 << 20;

/// Numbers the batches of one run of the broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BatchIndex(pub u64);

/// How soon the open batch has to be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// It is empty.
    Never,
    /// Nobody waits for it: within 100 ms.
    Soon,
    /// At once.
    Now,
}

#[derive(Default)]
pub(crate) struct Journal {
    batch: Vec<u8>,
    /// The lanes of the batch's last enqueued message.
    last_series: Vec<SeriesId>,
    /// Removals in a row share one record, which is written when something else comes.
    removal: Option<Removal>,
    awaited: bool,
    taken: BatchIndex,
    /// The size of that batch, until it is synced.
    taken_bytes: usize,
    synced: BatchIndex,
    /// The batch that holds the latest change of definitions.
    definitions: BatchIndex,
    /// Since the start, removals aside.
    records: u64,
}

struct Removal {
    series: SeriesId,
    first: u64,
    count: u64,
    bytes: u64,
}

impl Journal {
    #[inline]
    pub(crate) fn write(&mut self, record: &Record<'_>) {
        self.finish_removal();
        record.append_to(&mut self.batch);
        self.records += 1;
        if let Record::Changed(_) = record {
            self.definitions = self.head();
        }
    }

    #[inline]
    pub(crate) fn enqueued(&mut self, at: Timestamp, series: &[SeriesId], message: &Message) {
        let same = self.last_series == series;
        if !same {
            series.clone_into(&mut self.last_series);
        }
        let series = Cow::Borrowed(if same { &[][..] } else { series });
        self.make_room(message.as_stored().len());
        self.write(&Record::Enqueued { at, series, message: message.as_stored() });
    }

    /// Grows the batch by little more than a large message or transaction needs, where doubling would waste as much.
    #[inline]
    pub(crate) fn make_room(&mut self, message_bytes: usize) {
        if message_bytes >= FULL_BYTES && self.batch.capacity() - self.batch.len() < message_bytes {
            self.batch.reserve_exact(message_bytes + message_bytes / 8 + EAGER_BYTES);
        }
    }

    #[inline]
    pub(crate) fn removed(&mut self, series: SeriesId, sequence: u64, bytes: u64) {
        match &mut self.removal {
            Some(run) if run.series == series && run.first + run.count == sequence => {
                run.count += 1;
                run.bytes += bytes;
            }
            _ => {
                self.finish_removal();
                self.removal = Some(Removal { series, first: sequence, count: 1, bytes });
            }
        }
    }

    #[inline]
    fn finish_removal(&mut self) {
        if let Some(Removal { series, first, count, bytes }) = self.removal.take() {
            Record::Removed { series, first, count, bytes }.append_to(&mut self.batch);
        }
    }

    #[inline]
    fn is_dirty(&self) -> bool {
        !self.batch.is_empty() || self.removal.is_some() || self.awaited
    }

    /// The batch that holds the latest record.
    #[inline]
    pub(crate) fn head(&self) -> BatchIndex {
        BatchIndex(self.taken.0 + u64::from(self.is_dirty()))
    }

    /// The batch that the next record goes into.
    #[inline]
    pub(crate) fn open_batch(&self) -> BatchIndex {
        BatchIndex(self.taken.0 + 1)
    }

    pub(crate) fn definitions(&self) -> BatchIndex {
        self.definitions
    }

    pub(crate) fn taken(&self) -> BatchIndex {
        self.taken
    }

    #[inline]
    pub(crate) fn synced(&self) -> BatchIndex {
        self.synced
    }

    /// Has this batch written at once, and fails with the wait for it unless it is synced.
    #[inline]
    pub(crate) fn require_synced(&mut self, index: BatchIndex) -> Result<(), Wait> {
        self.hurry(index);
        if index > self.synced { Err(Wait::Sync(index)) } else { Ok(()) }
    }

    /// Has this batch written at once.
    #[inline]
    pub(crate) fn hurry(&mut self, index: BatchIndex) {
        self.awaited |= index > self.taken;
    }

    /// Has everything so far written at once, and returns the batch that ends it.
    #[inline]
    pub(crate) fn hurry_all(&mut self) -> BatchIndex {
        self.awaited = self.is_dirty();
        self.head()
    }

    #[inline]
    pub(crate) fn urgency(&self) -> Urgency {
        match self.is_dirty() {
            false => Urgency::Never,
            true if self.awaited || self.batch.len() >= EAGER_BYTES => Urgency::Now,
            true => Urgency::Soon,
        }
    }

    pub(crate) fn records(&self) -> u64 {
        self.records
    }

    pub(crate) fn batch_bytes(&self) -> usize {
        self.batch.len()
    }

    /// The open batch and the one that is being written.
    pub(crate) fn unsynced_bytes(&self) -> usize {
        self.batch.len() + self.taken_bytes
    }

    #[inline]
    pub(crate) fn is_fuller_than(&self, times_full: usize) -> bool {
        self.batch.len() >= times_full * FULL_BYTES
    }

    /// Closes the open batch and swaps it with `spare`.
    pub(crate) fn take(&mut self, spare: &mut Vec<u8>) -> BatchIndex {
        self.taken = self.head();
        self.finish_removal();
        spare.clear();
        mem::swap(&mut self.batch, spare);
        self.taken_bytes = spare.len();
        self.last_series.clear();
        self.awaited = false;
        self.taken
    }

    pub(crate) fn mark_synced(&mut self, index: BatchIndex) {
        self.synced = self.synced.max(index);
        if self.synced >= self.taken {
            self.taken_bytes = 0;
        }
    }
}
