//! Appends to the manifest's log. Nothing of it counts until a manifest says so.

use serde::Serialize;
use serde_bytes::ByteBuf;

use super::log::{Log, tag};
use crate::Result;
use crate::disk::{Access, Handle, PAGE};
use crate::format::{self, BLOCK_HEAD_BYTES};
use crate::reserve::Claim;
use crate::volume::Volume;

/// With a tail of this size, half a manifest still fits in a page.
const MAX_TAIL_BYTES: usize = 3900;
const FLUSH_BYTES: usize = 256 << 10;

pub(super) struct LogWriter<'a> {
    volume: &'a Volume,
    claim: Claim,
    log: Log,
    files: [Option<Handle>; 2],
    /// Once the tail has overflowed, what follows the files' end.
    buffer: Option<Vec<u8>>,
    /// The content of the block that [`push_item`](Self::push_item) is filling.
    open_block: Vec<u8>,
}

impl<'a> LogWriter<'a> {
    pub(super) fn new(volume: &'a Volume, claim: Claim, log: Log) -> Self {
        Self { volume, claim, log, files: [None, None], buffer: None, open_block: Vec::new() }
    }

    /// Adds `item` to the open block, or to a new one with this tag.
    pub(super) fn push_item(&mut self, tag: u8, item: &impl Serialize) -> Result<()> {
        if self.open_block.is_empty() {
            self.open_block.push(tag);
        }
        format::append(item, &mut self.open_block);
        if self.open_block.len() as u64 >= self.volume.options.block_bytes { self.end_block() } else { Ok(()) }
    }

    pub(super) fn push_block(&mut self, tag: u8, rest: &[u8]) -> Result<()> {
        self.end_block()?;
        self.open_block = [&[tag], rest].concat();
        self.end_block()
    }

    pub(super) fn end_block(&mut self) -> Result<()> {
        if self.open_block.is_empty() {
            return Ok(());
        }
        self.log.added_bytes += (self.open_block.len() as u64).max(self.volume.options.block_bytes / 16);
        let Log { tail, number, file_bytes, .. } = &mut self.log;
        tail.push(ByteBuf::from(std::mem::take(&mut self.open_block)));
        if self.buffer.is_none() && tail.iter().map(|block| block.len() + 2).sum::<usize>() <= MAX_TAIL_BYTES {
            return Ok(());
        }
        let buffer = self.buffer.get_or_insert_with(|| if *file_bytes == 0 { format::preamble() } else { Vec::new() });
        for block in tail.drain(..) {
            buffer.extend(format::block_head(*number, *file_bytes + buffer.len() as u64, &block));
            buffer.extend_from_slice(&block);
        }
        if buffer.len() >= FLUSH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let Some(buffer) = &mut self.buffer else { return Ok(()) };
        for (name, file) in self.log.names().into_iter().zip(&mut self.files) {
            self.volume.write(self.claim, name, file, self.log.file_bytes, buffer)?;
        }
        self.log.file_bytes += buffer.len() as u64;
        buffer.clear();
        Ok(())
    }

    /// Syncs the files, and returns what the next manifest must say.
    pub(super) fn finish(mut self) -> Result<Log> {
        self.end_block()?;
        if let Some(buffer) = &self.buffer {
            // The next change begins on a page of its own, so that a torn write cannot reach this one.
            let content_start = self.log.file_bytes + (buffer.len() + BLOCK_HEAD_BYTES + 1) as u64;
            self.push_block(tag::PADDING, &vec![0; (content_start.next_multiple_of(PAGE) - content_start) as usize])?;
            self.flush()?;
            self.files.iter().flatten().try_for_each(Handle::sync)?;
        }
        Ok(self.log)
    }
}

/// Gives back the space of what a failed change has appended.
pub(super) fn cut_excess(volume: &Volume, log: &Log) -> Result<()> {
    for name in log.files() {
        let file = volume.directory.open(name, Access::Write)?;
        if file.opened_bytes() > log.file_bytes {
            file.resize(log.file_bytes)?;
        }
    }
    Ok(())
}
