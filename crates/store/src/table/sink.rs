//! A new table's file, filled block by block.

use crate::disk::{Access, Directory, Handle};
use crate::format::{self, BLOCK_HEAD_BYTES, Name};
use crate::reserve::{Claim, Reserve};
use crate::{Options, Result};

const FLUSH_BYTES: usize = 256 << 10;
/// The disk is given this much at a time, between which the journal's syncs get their turn.
const WRITE_BEHIND_BYTES: u64 = 1 << 20;

/// Creates its file with the first bytes that it has to write. After an error, the caller deletes that.
pub(crate) struct Sink<'a> {
    directory: &'a Directory,
    reserve: &'a Reserve,
    pub(crate) options: &'a Options,
    claim: Claim,
    name: Name,
    file: Option<Handle>,
    written_bytes: u64,
    /// What follows those.
    buffer: Vec<u8>,
    /// Where in the buffer the open block begins.
    block_start: Option<usize>,
}

impl<'a> Sink<'a> {
    pub(crate) fn new(
        (directory, reserve, options): (&'a Directory, &'a Reserve, &'a Options),
        claim: Claim,
        name: Name,
    ) -> Self {
        Self {
            directory,
            reserve,
            options,
            claim,
            name,
            file: None,
            written_bytes: 0,
            buffer: format::preamble(),
            block_start: None,
        }
    }

    pub(crate) fn number(&self) -> u64 {
        self.name.number()
    }

    /// The table's size so far.
    pub(crate) fn bytes(&self) -> u64 {
        self.written_bytes + self.buffer.len() as u64
    }

    /// Opens a block, and returns its offset.
    pub(crate) fn begin_block(&mut self) -> u64 {
        let offset = self.bytes();
        self.block_start = Some(self.buffer.len());
        self.buffer.extend([0; BLOCK_HEAD_BYTES]);
        offset
    }

    /// Where the open block's content is appended.
    pub(crate) fn content(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// Zero if no block is open.
    pub(crate) fn open_block_bytes(&self) -> u64 {
        self.block_start.map_or(0, |start| (self.buffer.len() - start) as u64)
    }

    /// Closes the open block, if there is one.
    pub(crate) fn end_block(&mut self) -> Result<()> {
        let Some(start) = self.block_start.take() else { return Ok(()) };
        let (head, content) = self.buffer[start..].split_at_mut(BLOCK_HEAD_BYTES);
        head.copy_from_slice(&format::block_head(self.name.number(), self.written_bytes + start as u64, content));
        if self.buffer.len() >= FLUSH_BYTES { self.flush() } else { Ok(()) }
    }

    /// Adds a whole block, and returns its offset.
    pub(crate) fn push_block(&mut self, content: &[u8]) -> Result<u64> {
        let offset = self.begin_block();
        self.buffer.extend_from_slice(content);
        self.end_block().map(|()| offset)
    }

    fn flush(&mut self) -> Result<()> {
        let (start, end) = (self.written_bytes, self.bytes());
        self.reserve.spend(self.claim, || {
            let file = match &mut self.file {
                Some(file) => file,
                empty => empty.insert(self.directory.open(self.name, Access::Write)?),
            };
            file.write(start, &self.buffer)?;
            let [from, to] = [start, end].map(|offset| offset / WRITE_BEHIND_BYTES * WRITE_BEHIND_BYTES);
            if to > from {
                file.write_behind(from, to - from);
            }
            Ok(())
        })?;
        self.written_bytes = end;
        self.buffer.clear();
        Ok(())
    }

    /// Syncs the file, and returns its size.
    pub(crate) fn finish(mut self) -> Result<u64> {
        self.flush()?;
        self.file.iter().try_for_each(Handle::sync)?;
        Ok(self.written_bytes)
    }
}
