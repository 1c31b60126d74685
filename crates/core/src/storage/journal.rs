//! The batch of records that the next sync will cover, and how far syncing has come.

use std::borrow::Cow;
use std::mem;
use std::ops::Range;

use super::TimerKey;
use super::record::{Record, Removal, encode};
use super::splices::Splices;
use crate::ids::{ExchangeId, SeriesId};
use crate::message::Message;
use crate::time::Timestamp;
use crate::wait::Wait;

/// A batch this large is written even if nobody waits for it.
const EAGER_BYTES: usize = 1 << 20;
/// Publishers wait while the open batch is this large.
const FULL_BYTES: usize = 4 << 20;
/// A message this large is not copied into the batch, which would take long under the lock.
const SPLICE_BYTES: usize = 4 << 10;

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
    splices: Splices,
    /// The lanes of the batch's last enqueued message.
    last_series: Vec<SeriesId>,
    /// How the record of one more message for those lanes begins, if it comes at this time.
    next_head: (Option<Timestamp>, Vec<u8>),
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
        self.finish_removal();
        if self.last_series == series {
            let (head_at, head) = &mut self.next_head;
            if head_at.replace(at) != Some(at) {
                head.clear();
                append_head(&Record::Enqueued { at, series: Cow::Borrowed(&[]), message: &[] }, head);
            }
            self.batch.extend_from_slice(head);
        } else {
            series.clone_into(&mut self.last_series);
            append_head(&Record::Enqueued { at, series: Cow::Borrowed(series), message: &[] }, &mut self.batch);
        }
        self.end_with(message);
    }

    pub(crate) fn scheduled(
        &mut self,
        exchange: ExchangeId,
        TimerKey { sequence, due, .. }: TimerKey,
        message: &Message,
    ) {
        self.finish_removal();
        append_head(&Record::Scheduled { exchange, sequence, due, message: &[] }, &mut self.batch);
        self.end_with(message);
    }

    /// Ends a record of which the head has been written.
    #[inline]
    fn end_with(&mut self, message: &Message) {
        let stored = message.as_stored();
        encode(&stored.len(), &mut self.batch);
        if stored.len() < SPLICE_BYTES {
            self.batch.extend_from_slice(stored);
        } else {
            self.splices.push(self.batch.len(), message.clone().into_stored());
        }
        self.records += 1;
    }

    /// Grows the batch by little more than a large transaction needs, where doubling would waste as much.
    pub(crate) fn make_room<'a>(&mut self, messages: impl Iterator<Item = &'a Message>) {
        let sizes = messages.map(|message| message.as_stored().len());
        let copied_bytes: usize = sizes.filter(|bytes| *bytes < SPLICE_BYTES).sum();
        if copied_bytes >= FULL_BYTES && self.batch.capacity() - self.batch.len() < copied_bytes {
            self.batch.reserve_exact(copied_bytes + copied_bytes / 8 + EAGER_BYTES);
        }
    }

    #[inline]
    pub(crate) fn removed(&mut self, series: SeriesId, sequences: Range<u64>, bytes: u64) {
        let (first, count) = (sequences.start, sequences.end - sequences.start);
        match &mut self.removal {
            Some(run) if run.series == series && run.first + run.count == first => {
                run.count += count;
                run.bytes += bytes;
            }
            _ => {
                self.finish_removal();
                self.removal = Some(Removal { series, first, count, bytes });
            }
        }
    }

    #[inline]
    fn finish_removal(&mut self) {
        if let Some(removal) = self.removal.take() {
            Record::from(removal).append_to(&mut self.batch);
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
            true if self.awaited || self.batch_bytes() >= EAGER_BYTES => Urgency::Now,
            true => Urgency::Soon,
        }
    }

    pub(crate) fn records(&self) -> u64 {
        self.records
    }

    #[inline]
    pub(crate) fn batch_bytes(&self) -> usize {
        self.batch.len() + self.splices.bytes()
    }

    /// The open batch and the one that is being written.
    pub(crate) fn unsynced_bytes(&self) -> usize {
        self.batch_bytes() + self.taken_bytes
    }

    #[inline]
    pub(crate) fn is_fuller_than(&self, times_full: usize) -> bool {
        self.batch_bytes() >= times_full * FULL_BYTES
    }

    /// Closes the open batch and swaps it with `spare`.
    pub(crate) fn take(&mut self, spare: &mut Vec<u8>) -> (BatchIndex, Splices) {
        self.taken = self.head();
        self.finish_removal();
        self.taken_bytes = self.batch_bytes();
        spare.clear();
        mem::swap(&mut self.batch, spare);
        self.last_series.clear();
        self.awaited = false;
        (self.taken, mem::take(&mut self.splices))
    }

    pub(crate) fn mark_synced(&mut self, index: BatchIndex) {
        self.synced = self.synced.max(index);
        if self.synced >= self.taken {
            self.taken_bytes = 0;
        }
    }
}

/// Appends a record up to its last field, which is an empty message.
fn append_head(record: &Record<'_>, out: &mut Vec<u8>) {
    record.append_to(out);
    // That is the length of the empty message.
    out.pop();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::QueueId;
    use crate::message::Parts;

    #[test]
    fn a_batch_has_the_plain_encoding_of_its_arrivals() {
        let (mut journal, mut plain, mut last) = (Journal::default(), Vec::new(), None);
        let arrivals =
            [(5, 1, 0), (5, 1, 200), (5, 1, 70_000), (900, 1, 4082), (900, 2, 4081), (5, 2, 5000), (5, 1, 1)];
        for (at, queue, body_bytes) in arrivals {
            let (at, series) = (Timestamp(at), [QueueId(queue).series(0)]);
            let message = Parts { body: &vec![body_bytes as u8; body_bytes], ..Parts::default() }.assemble();
            journal.enqueued(at, &series, &message);
            let named = if last.replace(queue) == Some(queue) { &[][..] } else { &series };
            Record::Enqueued { at, series: named.into(), message: message.as_stored() }.append_to(&mut plain);
        }
        assert_eq!(journal.batch_bytes(), plain.len());
        let mut records = Vec::new();
        let (_, splices) = journal.take(&mut records);
        assert!(splices.bytes() == 70_014 + 4096 + 5014 && splices.pieces(&records).concat() == plain);
    }
}
