//! Reading one table of keys: blocks of entries in order of hash, then the list of those blocks, then the filter.

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::Entry;
use super::filter::{Filter, Probe};
use crate::disk::Handle;
use crate::format::{self, BLOCK_HEAD_BYTES, Name};
use crate::table::Files;
use crate::{KeyValue, Result};

const ESTIMATES: usize = 3;
pub(super) const MALFORMED: &str = "the block is malformed";

/// A table, as the catalog lists it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KeyTable {
    pub(crate) number: u64,
    pub(crate) bytes: u64,
    pub(super) index_offset: u64,
    /// How many merges its keys have been through.
    pub(crate) level: u8,
    /// Its start rises as a merge copies the entries to other tables.
    pub(crate) hashes: RangeInclusive<u64>,
    /// When its last key expires.
    pub(super) latest_ms: u64,
    /// The scope and expiry time of a few keys, which tell how much is garbage.
    pub(super) samples: Vec<(u64, u64)>,
    /// Read by the first lookup.
    #[serde(skip)]
    pub(super) guide: Arc<OnceLock<Guide>>,
}

/// What memory holds of a table: three to four bytes for each key.
pub(super) struct Guide {
    /// Each block's first hash, and its offset. Keys with the same hash share a block.
    pub(super) blocks: Vec<(u64, u64)>,
    pub(super) filter: Filter,
}

impl KeyTable {
    pub(crate) fn name(&self) -> Name {
        Name::Keys(self.number)
    }

    pub(crate) fn has_expired(&self, now_ms: u64) -> bool {
        self.latest_ms < now_ms
    }

    pub(super) fn guide(&self, files: &Files) -> Result<&Guide> {
        if let Some(guide) = self.guide.get() {
            return Ok(guide);
        }
        let file = files.handle(self.name())?;
        let index = format::read_block(&file, self.number, self.index_offset, 0)?;
        let filter = format::read_block(&file, self.number, self.index_offset + index.len() as u64, 0)?;
        let is_sound = |blocks: &Vec<(u64, u64)>| {
            blocks.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1)
                && blocks.last().is_some_and(|(_, offset)| *offset < self.index_offset)
        };
        let blocks = postcard::from_bytes(&index[BLOCK_HEAD_BYTES..]).ok().filter(is_sound);
        let (blocks, filter) = blocks
            .zip(Filter::decode(&filter[BLOCK_HEAD_BYTES..]))
            .ok_or_else(|| file.damage(self.index_offset, "the index is malformed"))?;
        Ok(self.guide.get_or_init(|| Guide { blocks, filter }))
    }

    /// Looks for the `sought` among the `keys`, and puts their values in the same places of `found`. Returns whether
    /// it has any.
    pub(super) fn get(
        &self,
        files: &Files,
        sought: &[Probe],
        keys: &[&[u8]],
        found: &mut [Option<KeyValue>],
    ) -> Result<bool> {
        let (guide, file) = (self.guide(files)?, files.handle(self.name())?);
        let numbers = guide.blocks_of(sought.iter().map(|probe| probe.hash));
        let spans: Vec<Range<u64>> = numbers.map(|number| self.span(guide, number)).collect();
        let (mut block, mut has_any) = (Vec::new(), false);
        for (probe, span) in sought.iter().zip(spans) {
            read_span(&file, &span, &mut block)?;
            let mut rest = format::content_of(&file, self.number, span.start, &block)?;
            while !rest.is_empty() {
                let entry = Entry::first_in(rest).ok_or_else(|| file.damage(span.start, MALFORMED))?;
                if entry.key == keys[probe.place] {
                    (found[probe.place], has_any) = (Some(entry.to_value()), true);
                    break;
                }
                rest = &rest[entry.encoded.len()..];
            }
        }
        Ok(has_any)
    }

    /// Where a block lies in the file.
    #[inline]
    pub(super) fn span(&self, guide: &Guide, number: usize) -> Range<u64> {
        guide.blocks[number].1..guide.blocks.get(number + 1).map_or(self.index_offset, |next| next.1)
    }
}

/// Replaces `bytes` with one block or several. The guide keeps them within the file, which bounds their size.
pub(super) fn read_span(file: &Handle, span: &Range<u64>, bytes: &mut Vec<u8>) -> Result<()> {
    bytes.resize((span.end - span.start) as usize, 0);
    file.read(span.start, bytes)
}

impl Guide {
    /// The block of each hash. Hashes are spread evenly, so a few estimates lead next to it, where halving would miss
    /// the cache ten times. Each round is made for all hashes, so that the processor waits for them together.
    pub(super) fn blocks_of(&self, hashes: impl Iterator<Item = u64>) -> impl Iterator<Item = usize> {
        let (first_hash, last) = (|number: usize| self.blocks[number].0, self.blocks.len() - 1);
        let blocks_per_hash = last as f64 / (first_hash(last) - first_hash(0)).max(1) as f64;
        let mut estimates: Vec<(u64, usize)> = hashes.map(|hash| (hash, 0)).collect();
        for _ in 0..ESTIMATES {
            for (hash, number) in &mut estimates {
                let distance = (*hash as f64 - first_hash(*number) as f64) * blocks_per_hash;
                *number = ((*number as f64 + distance) as usize).min(last);
            }
        }
        estimates.into_iter().map(move |(hash, mut number)| {
            while number > 0 && first_hash(number) > hash {
                number -= 1;
            }
            while number < last && first_hash(number + 1) <= hash {
                number += 1;
            }
            number
        })
    }
}
