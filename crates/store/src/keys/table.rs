//! Reading one table of keys: blocks of entries in order of hash, then the list of those blocks, then the filter.

use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::KeyIndex;
use super::filter::Filter;
use crate::disk::Handle;
use crate::format::{self, BLOCK_HEAD_BYTES, Name};
use crate::table::Files;
use crate::{Error, KeyValue, Result};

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

/// What memory holds of a table: two to three bytes for each key.
pub(super) struct Guide {
    /// Each block's first hash, and its offset. Keys with the same hash share a block.
    pub(super) blocks: Vec<(u64, u64)>,
    pub(super) filter: Filter,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Entry<'a> {
    #[serde(with = "serde_bytes")]
    pub(super) key: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub(super) value: &'a [u8],
    pub(super) expires_ms: u64,
}

impl Entry<'_> {
    pub(super) fn scope(&self) -> u64 {
        super::scope_of(self.key)
    }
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
        let is_sound = |blocks: &Vec<(u64, u64)>| !blocks.is_empty() && blocks.is_sorted_by(|a, b| a.0 < b.0);
        let blocks = postcard::from_bytes(&index[BLOCK_HEAD_BYTES..]).ok().filter(is_sound);
        let (blocks, filter) = blocks
            .zip(Filter::decode(&filter[BLOCK_HEAD_BYTES..]))
            .ok_or_else(|| file.damage(self.index_offset, "the index is malformed"))?;
        Ok(self.guide.get_or_init(|| Guide { blocks, filter }))
    }

    /// Looks for the `sought`, each a hash and the place of its key in `keys` and of its answer in `found`.
    pub(super) fn get(
        &self,
        files: &Files,
        sought: &[(u64, usize)],
        keys: &[Vec<u8>],
        found: &mut [Option<KeyValue>],
    ) -> Result<()> {
        let (guide, file) = (self.guide(files)?, files.handle(self.name())?);
        // Apart from the reads, the processor can wait for several of these at once.
        let numbers: Vec<usize> = sought.iter().map(|(hash, _)| guide.block_of(*hash)).collect();
        for (&(_, i), number) in sought.iter().zip(numbers) {
            let block = self.read_block(&file, guide, number)?;
            let mut at = BLOCK_HEAD_BYTES;
            while at < block.bytes.len() && found[i].is_none() {
                let entry = block.entry(&mut at).ok_or_else(|| self.malformed(files, &block))?;
                found[i] = (entry.key == keys[i]).then(|| (entry.value.to_vec(), entry.expires_ms));
            }
        }
        Ok(())
    }

    fn read_block(&self, file: &Handle, guide: &Guide, number: usize) -> Result<Block> {
        let (offset, end) =
            (guide.blocks[number].1, guide.blocks.get(number + 1).map_or(self.index_offset, |next| next.1));
        let bytes = format::read_block(file, self.number, offset, end.saturating_sub(offset))?;
        Ok(Block { offset, bytes })
    }

    fn malformed(&self, files: &Files, block: &Block) -> Error {
        files.damage(self.name(), block.offset, "the block is malformed")
    }
}

impl Guide {
    /// Hashes are spread evenly, so two estimates lead next to the block. Halving would miss the cache ten times.
    #[inline]
    fn block_of(&self, hash: u64) -> usize {
        let (first_hash, last) = (|number: usize| self.blocks[number].0, self.blocks.len() - 1);
        let blocks_per_hash = last as f64 / (first_hash(last) - first_hash(0)).max(1) as f64;
        let estimate_from = |number: usize| {
            ((number as f64 + (hash as f64 - first_hash(number) as f64) * blocks_per_hash) as usize).min(last)
        };
        let mut number = estimate_from(estimate_from(0));
        while number > 0 && first_hash(number) > hash {
            number -= 1;
        }
        while number < last && first_hash(number + 1) <= hash {
            number += 1;
        }
        number
    }
}

#[derive(Default)]
struct Block {
    offset: u64,
    bytes: Vec<u8>,
}

impl Block {
    /// The entry that begins `at`, which is moved past it.
    #[inline]
    fn entry(&self, at: &mut usize) -> Option<Entry<'_>> {
        let (entry, rest) = postcard::take_from_bytes(&self.bytes[*at..]).ok()?;
        *at = self.bytes.len() - rest.len();
        Some(entry)
    }
}

/// Walks a table's entries in order. After an error it can go on, with the next block.
pub(crate) struct Cursor<'a> {
    table: &'a KeyTable,
    guide: &'a Guide,
    index: &'a KeyIndex,
    files: &'a Files,
    next_block: usize,
    block: Block,
    /// Where the current entry begins in the block, and where the next does.
    at: usize,
    next_at: usize,
    /// No later entry has a lower hash.
    floor: u64,
}

impl<'a> Cursor<'a> {
    /// It stands before the first entry.
    pub(crate) fn new(table: &'a KeyTable, index: &'a KeyIndex, files: &'a Files) -> Result<Self> {
        let (guide, floor) = (table.guide(files)?, *table.hashes.start());
        Ok(Self {
            table,
            guide,
            index,
            files,
            next_block: guide.block_of(floor),
            block: Block::default(),
            at: 0,
            next_at: 0,
            floor,
        })
    }

    /// Moves to the next entry, and returns its hash.
    pub(crate) fn advance(&mut self) -> Result<Option<u64>> {
        loop {
            if self.next_at >= self.block.bytes.len() {
                if self.next_block == self.guide.blocks.len() {
                    return Ok(None);
                }
                self.next_block += 1;
                let file = self.files.handle(self.table.name())?;
                self.block = self.table.read_block(&file, self.guide, self.next_block - 1)?;
                self.next_at = BLOCK_HEAD_BYTES;
                continue;
            }
            self.at = self.next_at;
            let Some(entry) = self.block.entry(&mut self.next_at) else {
                self.next_at = usize::MAX;
                return Err(self.table.malformed(self.files, &self.block));
            };
            let hash = self.index.hash(entry.key);
            if hash >= self.floor {
                self.floor = hash;
                return Ok(Some(hash));
            }
        }
    }

    /// The entry whose hash [`advance`](Self::advance) has just returned.
    pub(crate) fn entry(&self) -> Entry<'_> {
        self.block.entry(&mut { self.at }).expect("it has been read before")
    }

    /// How much of the file that entry takes.
    pub(super) fn entry_bytes(&self) -> u64 {
        (self.next_at - self.at) as u64
    }
}
