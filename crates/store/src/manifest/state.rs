//! The caller's state in the manifest's log: sorted runs of entries, which are merged as they are read.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use serde_bytes::Bytes;

use super::log::tag;
use super::log_reader::LogReader;
use super::log_writer::LogWriter;
use crate::{Damage, Error, Recovered, Result, StateEntry, format};

/// What a checkpoint does to the state.
#[derive(Default)]
pub(crate) struct StateChange {
    /// Whether the state so far is forgotten.
    pub(crate) clears: bool,
    /// A state in one piece, which comes before all entries.
    pub(crate) whole: Option<Vec<u8>>,
    pub(crate) entries: Vec<StateEntry>,
}

impl StateChange {
    pub(super) fn bytes(&self) -> u64 {
        let entries = self.entries.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len));
        (self.whole.as_ref().map_or(0, Vec::len) + entries.sum::<usize>()) as u64
    }

    pub(super) fn write(&self, writer: &mut LogWriter) -> Result<()> {
        if self.clears {
            writer.push_block(tag::CLEAR_STATE, &[])?;
        }
        let mut run = RunWriter::new(writer)?;
        if let Some(whole) = &self.whole {
            run.push(Recovered::Records(whole))?;
        }
        self.entries.iter().try_for_each(|(key, value)| run.push_entry(key, value.as_deref()))
    }
}

/// A block of the log that deletes one key.
pub(super) fn deletion(key: &[u8]) -> Vec<u8> {
    let mut block = vec![tag::FIRST_ENTRIES];
    format::append(&(Bytes::new(key), None::<&Bytes>), &mut block);
    block
}

/// Writes a state: its piece if it has one, then one run of entries.
pub(super) struct RunWriter<'w, 'a> {
    writer: &'w mut LogWriter<'a>,
    tag: u8,
}

impl<'w, 'a> RunWriter<'w, 'a> {
    pub(super) fn new(writer: &'w mut LogWriter<'a>) -> Result<Self> {
        writer.end_block()?;
        Ok(Self { writer, tag: tag::FIRST_ENTRIES })
    }

    pub(super) fn push(&mut self, part: Recovered<'_>) -> Result<()> {
        match part {
            Recovered::Records(whole) => self.writer.push_block(tag::WHOLE_STATE, whole),
            Recovered::Entry { key, value } => self.push_entry(key, Some(value)),
        }
    }

    fn push_entry(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let tag = std::mem::replace(&mut self.tag, tag::MORE_ENTRIES);
        self.writer.push_item(tag, &(Bytes::new(key), value.map(Bytes::new)))
    }
}

/// The places in the log of the blocks that make up the state.
#[derive(Default)]
pub(super) struct StatePlaces {
    whole: Option<u64>,
    /// The oldest first.
    runs: Vec<Vec<u64>>,
}

impl StatePlaces {
    /// Takes the log's next block. Returns `None` if no such block can stand there.
    pub(super) fn note(&mut self, tag: u8, place: u64) -> Option<()> {
        match tag {
            tag::CLEAR_STATE => *self = Self::default(),
            tag::WHOLE_STATE => self.whole = Some(place),
            tag::FIRST_ENTRIES => self.runs.push(vec![place]),
            tag::MORE_ENTRIES => self.runs.last_mut()?.push(place),
            _ => return None,
        }
        Some(())
    }
}

/// Reads the state part by part. It holds one block of each run.
pub(crate) struct StateReader {
    log: LogReader,
    whole_place: Option<u64>,
    whole: Vec<u8>,
    cursors: Vec<Cursor>,
    /// Each unfinished cursor's key and number. Of equal keys, that of the newest run comes first.
    heads: BinaryHeap<(Reverse<Vec<u8>>, usize)>,
    /// The head that was returned last, whose cursor is yet to move on.
    current: Option<(Vec<u8>, usize)>,
    /// Of the block that the last part came from.
    place: u64,
}

impl StateReader {
    pub(super) fn new(log: LogReader, places: StatePlaces) -> Result<Self> {
        let cursor = |run: Vec<u64>| Cursor { places: run.into_iter(), ..Cursor::default() };
        let mut reader = Self {
            log,
            whole_place: places.whole,
            whole: Vec::new(),
            cursors: places.runs.into_iter().map(cursor).collect(),
            heads: BinaryHeap::new(),
            current: None,
            place: 0,
        };
        (0..reader.cursors.len()).try_for_each(|run| reader.advance(run, Vec::new()))?;
        Ok(reader)
    }

    /// The state that was stored in one piece, then each key's latest value.
    pub(crate) fn next(&mut self) -> Result<Option<Recovered<'_>>> {
        if let Some(place) = self.whole_place.take() {
            (self.whole, self.place) = (self.log.block(place)?.content, place);
            return Ok(Some(Recovered::Records(&self.whole)));
        }
        loop {
            if let Some((key, run)) = self.current.take() {
                self.advance(run, key)?;
            }
            let Some((Reverse(key), run)) = self.heads.pop() else { return Ok(None) };
            while self.heads.peek().is_some_and(|(Reverse(next), _)| *next == key)
                && let Some((Reverse(same), older)) = self.heads.pop()
            {
                self.advance(older, same)?;
            }
            self.current = Some((key, run));
            if let Some(value) = self.cursors[run].value.clone() {
                let (cursor, key) = (&self.cursors[run], self.current.as_ref().map_or(&[][..], |(key, _)| key));
                self.place = cursor.place;
                return Ok(Some(Recovered::Entry { key, value: &cursor.block[value] }));
            }
        }
    }

    /// All parts in one, if there are any.
    pub(crate) fn joined(&mut self) -> Result<Option<Vec<u8>>> {
        let mut joined: Option<Vec<u8>> = None;
        while let Some(Recovered::Records(bytes) | Recovered::Entry { value: bytes, .. }) = self.next()? {
            joined.get_or_insert_default().extend_from_slice(bytes);
        }
        Ok(joined)
    }

    /// Moves a cursor on from its entry with this `key`, whose allocation the next one takes over.
    fn advance(&mut self, run: usize, mut key: Vec<u8>) -> Result<()> {
        let cursor = &mut self.cursors[run];
        let is_first = cursor.block.is_empty();
        if cursor.next_at == cursor.block.len() {
            let Some(place) = cursor.places.next() else {
                *cursor = Cursor::default();
                return Ok(());
            };
            (cursor.block, cursor.place, cursor.next_at) = (self.log.block(place)?.content, place, 0);
        }
        let mut rest = &cursor.block[cursor.next_at..];
        let entry = format::take::<(&[u8], Option<&[u8]>)>(&mut rest).filter(|(next, _)| is_first || **next > *key);
        let (next, value) = entry.ok_or_else(|| self.log.malformed(cursor.place))?;
        cursor.next_at = cursor.block.len() - rest.len();
        cursor.value = value.map(|value| cursor.next_at - value.len()..cursor.next_at);
        next.clone_into(&mut key);
        self.heads.push((Reverse(key), run));
        Ok(())
    }

    /// The error for a caller that has refused the last part.
    pub(crate) fn refusal(&self, reason: String) -> Error {
        let (path, offset) = self.log.locate(self.place);
        Error::Replay { path, offset, reason }
    }

    /// The damage to the log so far that its other copy has made up for.
    pub(crate) fn take_damage(&mut self) -> Vec<Damage> {
        self.log.take_damage()
    }
}

#[derive(Default)]
struct Cursor {
    /// Of the blocks that follow.
    places: std::vec::IntoIter<u64>,
    place: u64,
    block: Vec<u8>,
    /// Where the current entry's value is in the block, unless the entry deletes its key.
    value: Option<Range<usize>>,
    next_at: usize,
}
