//! Writes one table of keys.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::filter::Filter;
use super::table::Guide;
use super::{Entry, KeyIndex, KeyTable};
use crate::table::Sink;
use crate::{Result, format};

const SAMPLES: usize = 16;

pub(crate) struct KeyWriter<'a> {
    sink: Sink<'a>,
    blocks: Vec<(u64, u64)>,
    hashes: Vec<u64>,
    /// The last hash that was offered, the first key that came with it, and any others.
    last_hash: Option<u64>,
    last_key: Vec<u8>,
    colliding_keys: Vec<Vec<u8>>,
    latest_ms: u64,
    samples: Vec<(u64, u64)>,
}

impl<'a> KeyWriter<'a> {
    pub(crate) fn new(sink: Sink<'a>) -> Self {
        Self {
            sink: sink.with_aligned_writes(),
            blocks: Vec::new(),
            hashes: Vec::new(),
            last_hash: None,
            last_key: Vec::new(),
            colliding_keys: Vec::new(),
            latest_ms: 0,
            samples: Vec::new(),
        }
    }

    /// Adds an entry, unless it is garbage or its key has been offered before. Hashes must not fall.
    pub(crate) fn offer(&mut self, hash: u64, entry: Entry<'_>, index: &KeyIndex) -> Result<()> {
        if self.last_hash.replace(hash) != Some(hash) {
            entry.key.clone_into(&mut self.last_key);
            self.colliding_keys.clear();
            if self.sink.open_block_bytes() >= self.sink.options().key_block_bytes {
                self.sink.end_block()?;
            }
        } else if self.last_key == entry.key || self.colliding_keys.iter().any(|key| key == entry.key) {
            return Ok(());
        } else {
            self.colliding_keys.push(entry.key.to_vec());
        }
        let expires_ms = entry.expires_ms();
        if index.is_garbage(entry.scope(), expires_ms) {
            return Ok(());
        }
        if self.sink.open_block_bytes() == 0 {
            self.blocks.push((hash, self.sink.begin_block()));
        }
        self.sink.content().extend_from_slice(entry.encoded);
        self.hashes.push(hash);
        self.latest_ms = self.latest_ms.max(expires_ms);
        // The order of hashes is random, so the first few are a fair sample.
        if self.samples.len() < SAMPLES {
            self.samples.push((entry.scope(), expires_ms));
        }
        Ok(())
    }

    /// Syncs the file, which stands for this range of `hashes`. A table without entries has none.
    pub(crate) fn finish(self, level: u8, hashes: RangeInclusive<u64>) -> Result<Option<KeyTable>> {
        let Self { mut sink, mut blocks, latest_ms, samples, .. } = self;
        if blocks.is_empty() {
            return Ok(None);
        }
        let filter = Filter::of(&self.hashes);
        sink.end_block()?;
        let index_offset = sink.push_block(&format::encode(&blocks))?;
        sink.push_block(&filter.encode())?;
        blocks.shrink_to_fit();
        let (number, guide) = (sink.number(), Arc::new(Guide { blocks, filter }.into()));
        Ok(Some(KeyTable { number, bytes: sink.finish()?, index_offset, level, hashes, latest_ms, samples, guide }))
    }
}
