//! Writes one table, series by series.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::block::{Body, Coder, Lender};
use super::large::{Origin, PayloadPlace, WrittenPayloads};
use super::{BlockPlace, Entry, Kind, Run, Section, Sink, Table};
use crate::catalog::Positions;
use crate::format::{self, BLOCK_HEAD_BYTES};
use crate::{Result, TimerKey};

/// What an entry counts towards a block's size beyond its bytes, which bounds the memory of a decoded block.
const ENTRY_WEIGHT: u64 = 8;

struct OpenBlock {
    place: BlockPlace,
    coder: Coder,
    entries: u32,
}

pub(crate) struct Writer<'a> {
    sink: Sink<'a>,
    table: Table,
    block: Option<OpenBlock>,
    section: Option<Section>,
    index: Vec<BlockPlace>,
    /// The closed sections of the current series.
    sections: Vec<Section>,
    /// The ids of the series so far, each as its distance from the one before.
    series_steps: Vec<u64>,
    last_series: Option<u64>,
    /// Small payloads by address. Holding each keeps its address from being reused.
    lenders: FxHashMap<usize, (Lender, Arc<[u8]>)>,
    large: WrittenPayloads,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(sink: Sink<'a>, kind: Kind, run: Run) -> Self {
        Self {
            sink,
            table: Table::new(kind, run),
            block: None,
            section: None,
            index: Vec::new(),
            sections: Vec::new(),
            series_steps: Vec::new(),
            last_series: None,
            lenders: FxHashMap::default(),
            large: WrittenPayloads::default(),
        }
    }

    pub(crate) fn number(&self) -> u64 {
        self.sink.number()
    }

    /// The table as it is before any section counts.
    pub(crate) fn table(&self) -> Table {
        self.table
    }

    /// The table's size so far.
    pub(crate) fn bytes(&self) -> u64 {
        self.sink.bytes()
    }

    /// Adds an entry of the current series above the last one. With `lend`, later series can share its payload.
    pub(crate) fn push(&mut self, live: &Positions, entry: Entry, lend: bool) -> Result<()> {
        let Entry { key, time_ms, payload, origin } = entry;
        assert!(self.section.is_none_or(|section| section.last < key), "the entries of a series must ascend");
        let (body, outside_bytes) = match &payload {
            None => (Body::None, 0),
            Some(payload) if payload.len() as u64 >= self.sink.options().block_bytes => {
                (Body::Large(self.place_large(live, payload, origin, lend)?), BLOCK_HEAD_BYTES + payload.len())
            }
            Some(payload) => match self.lenders.get(&payload.as_ptr().addr()) {
                Some(&(lender, _)) => (Body::Shared(lender), payload.len()),
                None => (Body::Inline(&payload[..]), 0),
            },
        };
        self.extend_section(key, outside_bytes as u64);
        let block = self.block.get_or_insert_with(|| {
            let offset = self.sink.begin_block();
            OpenBlock { place: BlockPlace { first: key, offset, bytes: 0 }, coder: Coder::default(), entries: 0 }
        });
        let inline = matches!(body, Body::Inline(_));
        block.coder.encode(key, time_ms, body, self.sink.content());
        if let Some(payload) = payload.filter(|payload| lend && inline && Arc::strong_count(payload) > 1) {
            let lender = Lender { offset: block.place.offset, ordinal: block.entries };
            self.lenders.insert(payload.as_ptr().addr(), (lender, payload));
        }
        block.entries += 1;
        if self.sink.open_block_bytes() + ENTRY_WEIGHT * u64::from(block.entries) >= self.sink.options().block_bytes {
            self.end_block_or_section(live)?;
        }
        Ok(())
    }

    fn extend_section(&mut self, key: TimerKey, outside_bytes: u64) {
        let section = self.section.get_or_insert_with(|| Section::at(self.sink.number(), key));
        section.last = key;
        section.span = (section.span.0.min(key.position), section.span.1.max(key.position));
        section.bytes += outside_bytes;
    }

    /// Writes a large payload, unless the table has it already.
    fn place_large(
        &mut self,
        live: &Positions,
        payload: &Arc<[u8]>,
        origin: Option<Origin>,
        lend: bool,
    ) -> Result<PayloadPlace> {
        if let Some(place) = self.large.find(payload, origin) {
            return Ok(place);
        }
        self.end_block_or_section(live)?;
        let place = PayloadPlace { offset: self.sink.push_block(payload)?, length: payload.len() as u32 };
        self.large.note(payload, origin, place, lend);
        Ok(place)
    }

    fn end_block_or_section(&mut self, live: &Positions) -> Result<()> {
        self.end_block()?;
        if self.index.len() >= self.sink.options().section_blocks { self.end_section(live) } else { Ok(()) }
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

    /// Closes the current section, if there is one.
    pub(crate) fn end_section(&mut self, live: &Positions) -> Result<()> {
        self.end_block()?;
        let Some(mut section) = self.section.take() else { return Ok(()) };
        section.index_offset = self.sink.push_block(&format::encode(&self.index))?;
        self.index.clear();
        section.bytes += self.bytes() - section.index_offset;
        section.span_live = section.count_live(live);
        self.sections.push(section);
        Ok(())
    }

    /// Returns the sections of the entries since the last call, which were those of the series `id`.
    pub(crate) fn end_series(&mut self, id: u64, live: &Positions) -> Result<Vec<Section>> {
        self.end_section(live)?;
        if !self.sections.is_empty() {
            self.note_series(id);
        }
        Ok(std::mem::take(&mut self.sections))
    }

    /// What has been added from this offset on will not be read for long.
    pub(crate) fn keep_out_of_cache(&mut self, from: u64) {
        self.sink.keep_out_of_cache(from);
    }

    /// Writes a list of sections of the series that has just ended, and returns the one that stands for them.
    pub(crate) fn push_list(&mut self, id: u64, members: &[Section]) -> Result<Section> {
        let offset = self.sink.push_block(&format::encode(members))?;
        self.note_series(id);
        Ok(Section::list_of(members, self.number(), offset, self.bytes() - offset))
    }

    fn note_series(&mut self, id: u64) {
        let last = self.last_series.replace(id);
        if last != Some(id) {
            self.series_steps.push(id.wrapping_sub(last.unwrap_or(0)));
        }
    }

    /// Syncs the file. A table without sections has none.
    pub(crate) fn finish(mut self) -> Result<Option<Table>> {
        if self.series_steps.is_empty() {
            return Ok(None);
        }
        let series_offset = self.sink.push_block(&format::encode(&self.series_steps))?;
        Ok(Some(Table { series_offset, bytes: self.sink.finish()?, ..self.table }))
    }
}
