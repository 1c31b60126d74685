//! What is known of the log without reading it: its terms, its members, and where in the journal to look.

use std::collections::VecDeque;
use std::ops::Range;

use weirmq_engine::PADDED_BATCH_BYTES;
use weirmq_store::Mark;

use crate::entry::{Entry, EntryId, Members, Payload, next_index};

/// The journal is indexed this finely, so that the index of a gigabyte takes about 200 KiB.
const SPAN_BYTES: u64 = 256 << 10;

/// A stretch of the journal in which entries follow each other without a cut.
#[derive(Clone, Copy)]
struct Span {
    first_index: u64,
    start: Mark,
    /// How much had been written before it.
    bytes_before: u64,
}

/// Where some entries can be read.
pub(super) struct Stretch {
    pub(super) journal: Range<Mark>,
    /// From this index on, what is there has been cut off.
    pub(super) end_index: u64,
}

pub(super) struct Index {
    purged: Option<EntryId>,
    /// The indexes of the entries, synced or not.
    held: Range<u64>,
    /// The first entry of each term.
    terms: Vec<EntryId>,
    members: Vec<(EntryId, Members)>,
    spans: VecDeque<Span>,
    /// Whether the next batch may belong to the last span.
    is_span_open: bool,
    /// The entries below this are synced.
    synced_end: u64,
    journal_end: Mark,
    written_bytes: u64,
}

impl Index {
    /// An empty log after `purged`, whose entries will be written from `journal_end` on.
    pub(super) fn new(purged: Option<EntryId>, journal_end: Mark) -> Self {
        let next = next_index(purged);
        Self {
            purged,
            held: next..next,
            terms: Vec::new(),
            members: Vec::new(),
            spans: VecDeque::new(),
            is_span_open: false,
            synced_end: next,
            journal_end,
            written_bytes: 0,
        }
    }

    pub(super) fn purged(&self) -> Option<EntryId> {
        self.purged
    }

    pub(super) fn held(&self) -> Range<u64> {
        self.held.clone()
    }

    pub(super) fn synced_end(&self) -> u64 {
        self.synced_end
    }

    pub(super) fn last(&self) -> Option<EntryId> {
        self.held.clone().next_back().and_then(|index| self.id_at(index)).or(self.purged)
    }

    pub(super) fn id_at(&self, index: u64) -> Option<EntryId> {
        let first = self.terms.iter().rfind(|first| first.index <= index)?;
        self.held.contains(&index).then_some(EntryId { term: first.term, index })
    }

    /// The last members that the log names up to this index.
    pub(super) fn members_at(&self, index: u64) -> Option<&(EntryId, Members)> {
        self.members.iter().rfind(|(id, _)| id.index <= index)
    }

    /// Takes in the next entry. Returns false if it would leave a hole.
    pub(super) fn push(&mut self, entry: &Entry) -> bool {
        let index = entry.id.index;
        if self.held.is_empty() && self.purged.is_none() {
            (self.held, self.synced_end) = (index..index, index);
        }
        if index != self.held.end {
            return false;
        }
        self.held.end += 1;
        if self.terms.last().is_none_or(|first| first.term != entry.id.term) {
            self.terms.push(entry.id);
        }
        if let Payload::Members(members) = &entry.payload {
            self.members.push((entry.id, members.clone()));
        }
        true
    }

    /// A batch of so many bytes is synced up to `end`, and with it the entries below `end_index`.
    pub(super) fn note_synced(&mut self, end: Mark, bytes: usize, end_index: u64) {
        if end_index > self.synced_end {
            let is_full = |span: &Span| self.written_bytes - span.bytes_before >= SPAN_BYTES;
            if !self.is_span_open || self.spans.back().is_none_or(is_full) {
                let (first_index, start) = (self.synced_end, self.journal_end);
                self.spans.push_back(Span { first_index, start, bytes_before: self.written_bytes });
            }
            (self.synced_end, self.is_span_open) = (end_index, true);
        }
        self.journal_end = end;
        self.written_bytes += PADDED_BATCH_BYTES.max(bytes as u64);
    }

    pub(super) fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// Forgets the entries from `index` on.
    pub(super) fn truncate(&mut self, index: u64) {
        self.held.end = index.clamp(self.held.start, self.held.end);
        let end = self.held.end;
        self.terms.retain(|first| first.index < end);
        self.members.retain(|(id, _)| id.index < end);
        self.spans.retain(|span| span.first_index < end);
        (self.synced_end, self.is_span_open) = (self.synced_end.min(end), false);
    }

    /// Forgets the entries up to this one, which the log need not have.
    pub(super) fn purge(&mut self, id: EntryId) {
        self.purged = self.purged.max(Some(id));
        let start = next_index(self.purged).max(self.held.start);
        self.held = start..self.held.end.max(start);
        self.members.retain(|(id, _)| id.index >= start);
        if self.synced_end <= start {
            self.synced_end = start;
            self.spans.clear();
        }
        if self.held.is_empty() {
            self.terms.clear();
        }
        self.terms.drain(..self.terms.iter().rposition(|first| first.index <= start).unwrap_or(0));
        self.spans.drain(..self.span_of(start).unwrap_or(0));
    }

    fn span_of(&self, index: u64) -> Option<usize> {
        self.spans.partition_point(|span| span.first_index <= index).checked_sub(1).filter(|_| index < self.synced_end)
    }

    /// Where a synced entry is, and some that follow it.
    pub(super) fn stretch_of(&self, index: u64) -> Option<Stretch> {
        let place = self.span_of(index)?;
        let next = self.spans.get(place + 1);
        let (end, end_index) = next.map_or((self.journal_end, self.synced_end), |next| (next.start, next.first_index));
        Some(Stretch { journal: self.spans[place].start..end, end_index })
    }

    /// A point of the journal that all entries from `index` on come after. It never goes back while `index` does not.
    pub(super) fn mark_before(&mut self, index: u64) -> Mark {
        match self.span_of(index) {
            Some(place) => self.spans[place].start,
            None => {
                self.is_span_open = false;
                self.journal_end
            }
        }
    }

    /// Where the journal has to be kept from.
    pub(super) fn journal_start(&self) -> Mark {
        self.spans.front().map_or(self.journal_end, |span| span.start)
    }

    /// About how much of the journal the synced entries from `index` on take.
    pub(super) fn bytes_from(&self, index: u64) -> u64 {
        let span = self.span_of(index.max(self.held.start)).map(|place| self.spans[place]);
        span.map_or(0, |span| self.written_bytes - span.bytes_before)
    }
}
