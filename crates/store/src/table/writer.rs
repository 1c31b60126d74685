//! Writes one table, series by series.

use std::sync::Arc;

use roaring::RoaringTreemap;
use rustc_hash::FxHashMap;

use super::block::{Body, Coder, Lender};
use super::{BlockPlace, Entry, Kind, Run, Section, Sink, Table};
use crate::{Result, format};

/// What an entry counts towards a block's size beyond its bytes, which bounds the memory of a decoded block.
const ENTRY_WEIGHT: u64 = 8;

/// A table that is complete and synced.
pub(crate) struct Written {
    pub(crate) number: u64,
    pub(crate) table: Table,
    /// Each with its series.
    pub(crate) sections: Vec<(u64, Section)>,
}

struct OpenBlock {
    place: BlockPlace,
    coder: Coder,
    entries: u32,
}

pub(crate) struct Writer<'a> {
    sink: Sink<'a>,
    written: Written,
    block: Option<OpenBlock>,
    section: Option<Section>,
    index: Vec<BlockPlace>,
    /// Payloads by address. Holding each keeps its address from being reused.
    lenders: FxHashMap<usize, (Lender, Arc<[u8]>)>,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(sink: Sink<'a>, kind: Kind, run: Run) -> Self {
        let written = Written { number: sink.number(), table: Table { kind, bytes: 0, run }, sections: Vec::new() };
        Self { sink, written, block: None, section: None, index: Vec::new(), lenders: FxHashMap::default() }
    }

    /// The table's size so far.
    pub(crate) fn bytes(&self) -> u64 {
        self.sink.bytes()
    }

    /// Adds an entry of `series` above the last one. With `lend`, later series can share its payload.
    pub(crate) fn push(&mut self, series: u64, live: &RoaringTreemap, entry: Entry, lend: bool) -> Result<()> {
        let Entry { key, time_ms, payload } = entry;
        assert!(self.section.is_none_or(|section| section.last < key), "the entries of series {series} must ascend");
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
            let offset = self.sink.begin_block();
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
        block.coder.encode(key, time_ms, body, self.sink.content());
        if let Some(payload) = payload.filter(|payload| lend && inline && Arc::strong_count(payload) > 1) {
            self.lenders.insert(address, (Lender { offset: block.place.offset, ordinal: block.entries }, payload));
        }
        block.entries += 1;
        if self.sink.open_block_bytes() + ENTRY_WEIGHT * u64::from(block.entries) >= self.sink.options.block_bytes {
            self.end_block()?;
            if self.index.len() >= self.sink.options.section_blocks {
                self.end_section(series, live)?;
            }
        }
        Ok(())
    }

    fn end_block(&mut self) -> Result<()> {
        let (Some(OpenBlock { place, .. }), Some(section)) = (self.block.take(), &mut self.section) else {
            return Ok(());
        };
        let bytes = self.sink.open_block_bytes();
        section.bytes += bytes;
        self.index.push(BlockPlace { bytes, ..place });
        self.sink.end_block()
    }

    /// Closes the current section, if there is one. Call it after each series' last entry.
    pub(crate) fn end_section(&mut self, series: u64, live: &RoaringTreemap) -> Result<()> {
        self.end_block()?;
        let Some(mut section) = self.section.take() else { return Ok(()) };
        section.index_offset = self.sink.push_block(&format::encode(&self.index))?;
        self.index.clear();
        section.bytes += self.bytes() - section.index_offset;
        section.span_live = live.range_cardinality(section.span.0..=section.span.1);
        self.written.sections.push((series, section));
        Ok(())
    }

    /// Syncs the file. A table without entries has none.
    pub(crate) fn finish(mut self) -> Result<Option<Written>> {
        if self.written.sections.is_empty() {
            return Ok(None);
        }
        self.written.table.bytes = self.sink.finish()?;
        Ok(Some(self.written))
    }
}
