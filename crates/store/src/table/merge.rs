//! Walks sections of one series in key order. A block is read only once the walk has reached it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;
use std::sync::Arc;

use super::block::{Body, Lender, Stored};
use super::{BlockPlace, Entry, Files, Kind, Section};
use crate::catalog::Positions;
use crate::{Error, Result, TimerKey};

/// What the cursors read from.
#[derive(Clone, Copy)]
struct Source<'a> {
    files: &'a Files,
    kind: Kind,
    series: u64,
    live: &'a Positions,
}

/// After an error, the walk can go on: it has moved past what could not be read.
pub(crate) struct Merge<'a> {
    source: Source<'a>,
    cursors: Vec<Cursor>,
    /// For each unfinished cursor, a key at or below its next entry.
    bounds: BinaryHeap<Reverse<(TimerKey, usize)>>,
    from: TimerKey,
    taken: Option<TimerKey>,
}

impl<'a> Merge<'a> {
    pub(crate) fn new<'s>(
        files: &'a Files,
        kind: Kind,
        series: u64,
        live: &'a Positions,
        sections: impl IntoIterator<Item = &'s Section>,
    ) -> Self {
        let source = Source { files, kind, series, live };
        let mut merge =
            Self { source, cursors: Vec::new(), bounds: BinaryHeap::new(), from: TimerKey::MIN, taken: None };
        merge.add(sections);
        merge
    }

    fn add<'s>(&mut self, sections: impl IntoIterator<Item = &'s Section>) {
        for &section in sections {
            self.bounds.push(Reverse((section.first, self.cursors.len())));
            self.cursors.push(Cursor { section, index: None, number: 0, block: None, at: 0, lender: None });
        }
    }

    /// Passes over the entries below `key`.
    pub(crate) fn seek(&mut self, key: TimerKey) {
        self.from = self.from.max(key);
    }

    /// The next entry's key, unless it is above `last`. Its position may be dead.
    pub(crate) fn peek(&mut self, last: TimerKey) -> Result<Option<TimerKey>> {
        while let Some(&Reverse((bound, i))) = self.bounds.peek() {
            let (cursor, from) = (&mut self.cursors[i], bound.max(self.from));
            if from > last {
                break;
            }
            if cursor.section.is_list() {
                let list = cursor.section;
                self.bounds.pop();
                if from <= list.last && list.count_live(self.source.live) > 0 {
                    self.add(self.source.files.list(self.source.series, &list)?.iter());
                }
                continue;
            }
            if cursor.entry().is_some_and(|entry| entry.key == from) {
                if self.taken != Some(from) {
                    return Ok(Some(from));
                }
                // The caller stored this key twice.
                cursor.at += 1;
            }
            let advanced = cursor.advance(self.source, from);
            match (cursor.bound(), self.bounds.peek_mut()) {
                (Some(next), Some(mut top)) => top.0.0 = next.max(from),
                (_, top) => {
                    cursor.release();
                    top.map(PeekMut::pop);
                }
            }
            advanced?;
        }
        Ok(None)
    }

    /// The table of the entry that [`peek`](Self::peek) has just named.
    pub(crate) fn table(&self) -> Option<u64> {
        self.bounds.peek().map(|top| self.cursors[top.0.1].section.table)
    }

    /// Moves past the entry that [`peek`](Self::peek) has just named, and returns it if its position is live.
    pub(crate) fn take(&mut self) -> Result<Option<Entry>> {
        let mut top = self.bounds.peek_mut().expect("peek has found an entry");
        let cursor = &mut self.cursors[top.0.1];
        let key = cursor.entry().expect("peek has found an entry").key;
        let entry = self.source.live.contains(key.position).then(|| cursor.read(self.source)).transpose();
        self.taken = Some(key);
        cursor.at += 1;
        top.0.0 = cursor.entry().map_or(key, |next| next.key);
        entry
    }
}

struct Cursor {
    section: Section,
    index: Option<Arc<Vec<BlockPlace>>>,
    /// The current block's place in the index.
    number: usize,
    block: Option<Arc<Vec<Stored>>>,
    at: usize,
    /// The block that the last shared payload was in, and its offset.
    lender: Option<(u64, Arc<Vec<Stored>>)>,
}

impl Cursor {
    fn entry(&self) -> Option<&Stored> {
        self.block.as_ref()?.get(self.at)
    }

    /// After [`advance`](Self::advance), a key at or below the next entry, if there can be one.
    fn bound(&self) -> Option<TimerKey> {
        self.entry().map(|entry| entry.key).or_else(|| Some(self.index.as_ref()?.get(self.number)?.first))
    }

    fn release(&mut self) {
        (self.index, self.block, self.lender) = (None, None, None);
    }

    /// Moves to the first entry at or above `from`, or to the start of a later block that is left unread.
    fn advance(&mut self, source: Source, from: TimerKey) -> Result<()> {
        if from > self.section.last {
            self.release();
            return Ok(());
        }
        if self.block.is_none() {
            self.load(source, from)?;
        }
        if let Some(block) = &self.block {
            self.at += block[self.at..].partition_point(|entry| entry.key < from);
            if self.at == block.len() {
                (self.block, self.number) = (None, self.number + 1);
            }
        }
        Ok(())
    }

    fn load(&mut self, source: Source, from: TimerKey) -> Result<()> {
        let Section { table, first, last, .. } = self.section;
        let end = last.position.saturating_add(1);
        let index = match &self.index {
            Some(index) => index,
            None => {
                let index = source.files.index(source.kind, &self.section);
                self.index.insert(index.map_err(|error| source.blame(error, first.position..end))?)
            }
        };
        let number = self.number.max(index.partition_point(|place| place.first <= from).saturating_sub(1));
        self.number = number;
        let Some(place) = index.get(number).filter(|place| place.first <= from) else { return Ok(()) };
        let positions = place.first.position..index.get(number + 1).map_or(end, |next| next.first.position);
        self.number += 1;
        if source.kind == Kind::Timers || source.live.count(positions.start..=positions.end) > 0 {
            let block = source.files.block(source.kind, table, place.offset, Some(place.bytes));
            (self.block, self.number, self.at) =
                (Some(block.map_err(|error| source.blame(error, positions))?), number, 0);
        }
        Ok(())
    }

    fn read(&mut self, source: Source) -> Result<Entry> {
        let &Stored { key, time_ms, ref body } = self.entry().expect("the cursor is at an entry");
        let (table, mut origin) = (self.section.table, None);
        let blame = |error| source.blame(error, key.position..key.position.saturating_add(1));
        let payload = match *body {
            Body::None => None,
            Body::Inline(ref payload) => Some(payload.clone()),
            Body::Shared(lender) => Some(self.borrow(source, lender).map_err(blame)?),
            Body::Large(place) => {
                origin = Some((table, place.offset));
                Some(source.files.payload(source.kind, table, place).map_err(blame)?)
            }
        };
        Ok(Entry { key, time_ms, payload, origin })
    }

    fn borrow(&mut self, Source { files, kind, .. }: Source, Lender { offset, ordinal }: Lender) -> Result<Arc<[u8]>> {
        let (_, block) = match &mut self.lender {
            Some(held) if held.0 == offset => held,
            other => other.insert((offset, files.block(kind, self.section.table, offset, None)?)),
        };
        match block.get(ordinal as usize).map(|entry| &entry.body) {
            Some(Body::Inline(payload)) => Ok(payload.clone()),
            _ => Err(files.damage(
                kind.file(self.section.table),
                offset,
                "the block lacks a payload that it should share",
            )),
        }
    }
}

impl Source<'_> {
    fn blame(self, error: Error, positions: Range<u64>) -> Error {
        error.in_series(self.series, (self.kind == Kind::Items).then_some(positions))
    }
}
