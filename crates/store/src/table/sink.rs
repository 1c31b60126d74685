//! A new table's file, filled block by block.

use std::ops::Range;

use crate::disk::Handle;
use crate::format::{self, BLOCK_HEAD_BYTES, Name};
use crate::reserve::Claim;
use crate::volume::Volume;
use crate::{Options, Result};

const FLUSH_BYTES: usize = 256 << 10;

/// Creates its file with the first bytes that it has to write. After an error, the caller deletes that.
pub(crate) struct Sink<'a> {
    volume: &'a Volume,
    claim: Claim,
    name: Name,
    file: Option<Handle>,
    written_bytes: u64,
    /// What follows those.
    buffer: Vec<u8>,
    /// Where in the buffer the open block begins.
    block_start: Option<usize>,
    aligns_writes: bool,
    /// What leaves the page cache once it is synced.
    uncached: Vec<Range<u64>>,
}

impl<'a> Sink<'a> {
    pub(crate) fn new(volume: &'a Volume, claim: Claim, name: Name) -> Self {
        Self {
            volume,
            claim,
            name,
            file: None,
            written_bytes: 0,
            buffer: format::preamble(),
            block_start: None,
            aligns_writes: false,
            uncached: Vec::new(),
        }
    }

    /// The page cache keeps an aligned write in one piece, which scattered reads find sooner. It does not pay for a
    /// table that is read in long stretches: filling such pieces cost a queue a fifth of its rate on a virtual machine.
    pub(crate) fn with_aligned_writes(self) -> Self {
        Self { aligns_writes: true, ..self }
    }

    pub(crate) fn options(&self) -> &'a Options {
        &self.volume.options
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
        self.flush_if_full()
    }

    /// Adds a whole block, and returns its offset. A large one is written from where it is, without a copy.
    pub(crate) fn push_block(&mut self, content: &[u8]) -> Result<u64> {
        let offset = self.bytes();
        self.buffer.extend(format::block_head(self.name.number(), offset, content));
        if content.len() >= FLUSH_BYTES {
            self.flush()?;
            self.volume.write(self.claim, self.name, &mut self.file, self.written_bytes, content)?;
            self.written_bytes += content.len() as u64;
        } else {
            self.buffer.extend_from_slice(content);
            self.flush_if_full()?;
        }
        Ok(offset)
    }

    /// What has been added from this offset on will not be read for long.
    pub(crate) fn keep_out_of_cache(&mut self, from: u64) {
        self.uncached.push(from..self.bytes());
    }

    fn flush_if_full(&mut self) -> Result<()> {
        if self.buffer.len() < FLUSH_BYTES {
            return Ok(());
        }
        let kept_bytes = if self.aligns_writes { self.bytes() % FLUSH_BYTES as u64 } else { 0 };
        self.write_first(self.buffer.len() - kept_bytes as usize)
    }

    fn flush(&mut self) -> Result<()> {
        self.write_first(self.buffer.len())
    }

    fn write_first(&mut self, bytes: usize) -> Result<()> {
        self.volume.write(self.claim, self.name, &mut self.file, self.written_bytes, &self.buffer[..bytes])?;
        self.written_bytes += bytes as u64;
        self.buffer.drain(..bytes);
        Ok(())
    }

    /// Syncs the file, and returns its size.
    pub(crate) fn finish(mut self) -> Result<u64> {
        self.flush()?;
        if let Some(file) = &self.file {
            file.sync()?;
            for range in &self.uncached {
                file.drop_from_cache(range.start, range.end - range.start);
            }
        }
        Ok(self.written_bytes)
    }
}
