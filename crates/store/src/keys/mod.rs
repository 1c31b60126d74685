//! The key index: ids that must be looked up, too many to keep in memory.
//!
//! Each checkpoint writes its keys as one table, in order of their hashes. A lookup asks the tables from the newest to
//! the oldest, and a filter in memory spares nearly all of them a read. Tables are merged in tiers, so a key is
//! rewritten only a few times, and a table whose keys have all expired is deleted unread.

mod batch;
mod cursor;
mod entry;
mod filter;
mod merge;
mod table;
mod writer;

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) use self::batch::KeyBatch;
pub(crate) use self::cursor::Cursor;
use self::entry::Entry;
use self::filter::Probe;
pub(crate) use self::merge::KeyJob;
pub(crate) use self::table::KeyTable;
pub(crate) use self::writer::KeyWriter;
use crate::table::Files;
use crate::{KeyValue, Result};

/// What the catalog knows of the keys.
#[derive(Default)]
pub(crate) struct KeyIndex {
    /// Of the hash. It is secret, so that no client can choose ids that collide.
    pub(crate) seed: u64,
    /// The time of the last checkpoint. Keys that expired before it are garbage.
    pub(crate) now_ms: u64,
    /// Keys of other scopes are garbage.
    pub(crate) scopes: BTreeSet<u64>,
    /// The oldest first.
    pub(crate) tables: Vec<KeyTable>,
}

impl KeyIndex {
    /// Each key's latest value and expiry time.
    pub(crate) fn get(&self, files: &Files, keys: &[&[u8]]) -> Result<Vec<Option<KeyValue>>> {
        let mut hashes: Vec<(u64, usize)> = keys.iter().map(|key| self.hash(key)).zip(0..).collect();
        hashes.sort_unstable();
        let mut sought: Vec<Probe> = hashes.into_iter().map(|(hash, place)| Probe::new(hash, place)).collect();
        let (mut found, mut candidates) = (vec![None; keys.len()], Vec::new());
        for table in self.tables.iter().rev() {
            let from_start = &sought[sought.partition_point(|probe| probe.hash < *table.hashes.start())..];
            let in_range = &from_start[..from_start.partition_point(|probe| probe.hash <= *table.hashes.end())];
            if in_range.is_empty() {
                continue;
            }
            candidates.clear();
            candidates.extend(table.guide(files)?.filter.passing(in_range));
            if !candidates.is_empty() && table.get(files, &candidates, keys, &mut found)? {
                sought.retain(|probe| found[probe.place].is_none());
            }
        }
        Ok(found)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.tables.iter().map(|table| table.bytes).sum()
    }

    fn hash(&self, key: &[u8]) -> u64 {
        xxh3_64_with_seed(key, self.seed)
    }

    fn is_garbage(&self, scope: u64, expires_ms: u64) -> bool {
        expires_ms < self.now_ms || !self.scopes.contains(&scope)
    }
}

fn scope_of(key: &[u8]) -> u64 {
    key.first_chunk().copied().map_or(0, u64::from_be_bytes)
}
