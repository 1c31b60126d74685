//! Writes one table, stream by stream.

use std::sync::Arc;

use roaring::RoaringTreemap;
use rustc_hash::FxHashMap;

use super::block::{Body, Coder, Lender};
use super::{BlockPlace, Entry, Kind, Run, Section, Table};
use crate::disk::{Access, Directory, Handle};
use crate::format::{self, BLOCK_HEAD_BYTES};
use crate::reserve::{Claim, Reserve};
use crate::{Options, Result};

const FLUSH_BYTES: usize = 256 << 10;
/// What an entry counts towards a block's size beyond its bytes, which bounds the memory of a decoded block.
const ENTRY_WEIGHT: u64 = 8;

/// A table that is complete and synced.
pub(crate) struct Written {
    pub(crate) number: u64,
    pub(crate) table: Table,
    /// Each with its stream.
    pub(crate) sections: Vec<(u64, Section)>,
}

struct OpenBlock {
    place: BlockPlace,
    coder: Coder,
    entries: u32,
}

/// Creates its file with the first bytes that it has to write. After an error, the caller deletes that.
pub(crate) struct Writer<'a> {
    directory: &'a Directory,
    reserve: &'a Reserve,
    options: &'a Options,
    claim: Claim,
    file: Option<Handle>,
    written: Written,
    /// What follows the `written.table.bytes` that are in the file already.
    buffer: Vec<u8>,
    block: Option<OpenBlock>,
    section: Option<Section>,
    index: Vec<BlockPlace>,
    /// Payloads by address. Holding each keeps its address from being reused.
    lenders: FxHashMap<usize, (Lender, Arc<[u8]>)>,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(
        (directory, reserve, options): (&'a Directory, &'a Reserve, &'a Options),
        claim: Claim,
        kind: Kind,
        number: u64,
        run: Run,
    ) -> Self {
        Self {
            directory,
            reserve,
            options,
            claim,
            file: None,
            written: Written { number, table: Table { kind, bytes: 0, run }, sections: Vec::new() },
            buffer: format::preamble(),
            block: None,
            section: None,
            index: Vec::new(),
            lenders: FxHashMap::default(),
        }
    }

    /// The table's size so far.
    pub(crate) fn bytes(&self) -> u64 {
        self.written.table.bytes + self.buffer.len() as u64
    }

    /// Adds an entry of `stream` above the last one. With `lend`, later streams can share its payload.
    pub(crate) fn push(&mut self, stream: u64, live: &RoaringTreemap, entry: Entry, lend: bool) -> Result<()> {
        let Entry { key, time_ms, payload } = entry;
        assert!(self.section.is_none_or(|section| section.last < key), "the entries of stream {stream} must ascend");
        let offset = self.bytes();
        let section = self.section.get_or_insert(Section {
            table: self.written.number,
            index_offset: 0,
            first: key,
            last: key,
            span: (key.position, key.position),
            span_live: 0,
            bytes: 0,
        });
        section.last = key;
        section.span = (section.span.0.min(key.position), section.span.1.max(key.position));
        let block = self.block.get_or_insert_with(|| {
            self.buffer.extend([0; BLOCK_HEAD_BYTES]);
            OpenBlock { place: BlockPlace { first: key, offset, bytes: 0 }, coder: Coder::default(), entries: 0 }
        });
        let address = payload.as_ref().map_or(0, |payload| payload.as_ptr().addr());
        let body = match (&payload, self.lenders.get(&address)) {
            (None, _) => Body::None,
            (Some(payload), None) => Body::Inline(&payload[..]),
            (Some(payload), Some(&(lender, _))) => {
                section.bytes += payload.len() as u64;
                Body::Shared(lender)
            }
        };
        let inline = matches!(body, Body::Inline(_));
        block.coder.encode(key, time_ms, body, &mut self.buffer);
        if let Some(payload) = payload.filter(|payload| lend && inline && Arc::strong_count(payload) > 1) {
            self.lenders.insert(address, (Lender { offset: block.place.offset, ordinal: block.entries }, payload));
        }
        block.entries += 1;
        let (start, overhead) = (block.place.offset, ENTRY_WEIGHT * u64::from(block.entries));
        if self.bytes() - start + overhead >= self.options.block_bytes {
            self.end_block()?;
            if self.index.len() >= self.options.section_blocks {
                self.end_section(stream, live)?;
            }
        }
        Ok(())
    }

    fn end_block(&mut self) -> Result<()> {
        let (Some(OpenBlock { place, .. }), Some(section)) = (self.block.take(), &mut self.section) else {
            return Ok(());
        };
        let block = &mut self.buffer[(place.offset - self.written.table.bytes) as usize..];
        let (head, content) = block.split_at_mut(BLOCK_HEAD_BYTES);
        head.copy_from_slice(&format::block_head(self.written.number, place.offset, content));
        section.bytes += block.len() as u64;
        self.index.push(BlockPlace { bytes: block.len() as u64, ..place });
        if self.buffer.len() >= FLUSH_BYTES { self.flush() } else { Ok(()) }
    }

    /// Closes the current section, if there is one. Call it after each stream's last entry.
    pub(crate) fn end_section(&mut self, stream: u64, live: &RoaringTreemap) -> Result<()> {
        self.end_block()?;
        let Some(mut section) = self.section.take() else { return Ok(()) };
        section.index_offset = self.bytes();
        let index = format::encode(&self.index);
        self.index.clear();
        self.buffer.extend(format::block_head(self.written.number, section.index_offset, &index));
        self.buffer.extend(index);
        section.bytes += self.bytes() - section.index_offset;
        section.span_live = live.range_cardinality(section.span.0..=section.span.1);
        self.written.sections.push((stream, section));
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let Written { number, table, .. } = &mut self.written;
        self.reserve.spend(self.claim, || {
            let file = match &mut self.file {
                Some(file) => file,
                empty => empty.insert(self.directory.open(table.kind.file(*number), Access::Write)?),
            };
            file.write(table.bytes, &self.buffer)
        })?;
        table.bytes += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    /// Syncs the file. A table without entries has none.
    pub(crate) fn finish(mut self) -> Result<Option<Written>> {
        if self.written.sections.is_empty() {
            return Ok(None);
        }
        self.flush()?;
        self.file.iter().try_for_each(Handle::sync)?;
        Ok(Some(self.written))
    }
}
