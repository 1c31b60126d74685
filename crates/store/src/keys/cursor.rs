//! Walking the entries of a table of keys in order.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use super::table::{Guide, MALFORMED, read_span};
use super::{Entry, KeyIndex, KeyTable};
use crate::Result;
use crate::disk::Handle;
use crate::format::{self, BLOCK_HEAD_BYTES};
use crate::table::Files;

/// After an error it can go on, with the next block.
pub(crate) struct Cursor<'a> {
    table: &'a KeyTable,
    guide: &'a Guide,
    index: &'a KeyIndex,
    files: &'a Files,
    blocks_per_read: usize,
    next_block: usize,
    /// The last read, and where in the file it was.
    bytes: Vec<u8>,
    span: Range<u64>,
    /// Where in those bytes the current entry is, and where its block ends.
    entry: Range<usize>,
    block_end: usize,
    /// No later entry has a lower hash.
    floor: u64,
}

impl<'a> Cursor<'a> {
    /// It stands before the first entry. With one block to a read, a bad sector costs only the blocks in it.
    pub(crate) fn new(
        table: &'a KeyTable,
        index: &'a KeyIndex,
        files: &'a Files,
        blocks_per_read: usize,
    ) -> Result<Self> {
        let (guide, floor) = (table.guide(files)?, *table.hashes.start());
        Ok(Self {
            table,
            guide,
            index,
            files,
            blocks_per_read,
            next_block: guide.blocks_of(iter::once(floor)).next().unwrap_or(0),
            bytes: Vec::new(),
            span: 0..0,
            entry: 0..0,
            block_end: 0,
            floor,
        })
    }

    /// Moves to the next entry, and returns its hash.
    pub(crate) fn advance(&mut self) -> Result<Option<u64>> {
        loop {
            let at = self.entry.end;
            if at >= self.block_end {
                if self.next_block == self.guide.blocks.len() {
                    return Ok(None);
                }
                self.next_block += 1;
                self.enter_block(self.next_block - 1)?;
                continue;
            }
            let Some(entry) = Entry::first_in(&self.bytes[at..self.block_end]) else {
                self.entry.end = self.block_end;
                return Err(self.file()?.damage(self.guide.blocks[self.next_block - 1].1, MALFORMED));
            };
            self.entry = at..at + entry.encoded.len();
            let hash = self.index.hash(entry.key);
            if hash >= self.floor {
                self.floor = hash;
                return Ok(Some(hash));
            }
        }
    }

    fn enter_block(&mut self, number: usize) -> Result<()> {
        let (file, block) = (self.file()?, self.table.span(self.guide, number));
        if block.end > self.span.end {
            let last = (number + self.blocks_per_read).min(self.guide.blocks.len()) - 1;
            let span = block.start..self.table.span(self.guide, last).end;
            read_span(&file, &span, &mut self.bytes)?;
            self.span = span;
        }
        let [start, end] = [block.start, block.end].map(|offset| (offset - self.span.start) as usize);
        format::content_of(&file, self.table.number, block.start, &self.bytes[start..end])?;
        (self.entry, self.block_end) = (start..start + BLOCK_HEAD_BYTES, end);
        Ok(())
    }

    fn file(&self) -> Result<Arc<Handle>> {
        self.files.handle(self.table.name())
    }

    /// The entry whose hash [`advance`](Self::advance) has just returned.
    #[inline]
    pub(crate) fn entry(&self) -> Entry<'_> {
        Entry::first_in(&self.bytes[self.entry.clone()]).expect("it has been read before")
    }

    /// How much of the file that entry takes.
    pub(super) fn entry_bytes(&self) -> u64 {
        self.entry.len() as u64
    }
}
