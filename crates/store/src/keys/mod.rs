//! The key index: ids that must be looked up, too many to keep in memory.
//!
//! Each checkpoint writes its keys as one table, in order of their hashes. A lookup asks the tables from the newest to
//! the oldest, and a filter in memory spares nearly all of them a read. Tables are merged in tiers, so a key is
//! rewritten only a few times, and a table whose keys have all expired is deleted unread.

mod filter;
mod merge;
mod table;
mod writer;

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) use self::merge::KeyJob;
pub(crate) use self::table::{Cursor, Entry, KeyTable};
pub(crate) use self::writer::KeyWriter;
use crate::prefetch::{PIECES_AT_ONCE, prefetch};
use crate::table::{Files, Sink};
use crate::{KeyValue, KeyWrite, Result};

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
    /// Writes a table of those `writes` that are no garbage. Of two writes to one key, the later counts.
    pub(crate) fn write_table(&self, writes: &[KeyWrite], sink: Sink<'_>) -> Result<Option<KeyTable>> {
        let mut order: Vec<(u64, &KeyWrite)> =
            writes.iter().rev().map(|write| (self.hash(&write.key), write)).collect();
        order.sort_by_key(|(hash, _)| *hash);
        let mut writer = KeyWriter::new(sink);
        for some in order.chunks(PIECES_AT_ONCE) {
            prefetch(some.iter().flat_map(|(_, write)| [&write.key[..], &write.value[..]]));
            for (hash, KeyWrite { key, value, expires_ms }) in some {
                writer.offer(*hash, Entry { key, value, expires_ms: *expires_ms }, self)?;
            }
        }
        writer.finish(0, 0..=u64::MAX)
    }

    /// Each key's latest value and expiry time.
    pub(crate) fn get(&self, files: &Files, keys: &[Vec<u8>]) -> Result<Vec<Option<KeyValue>>> {
        let mut sought: Vec<(u64, usize)> = keys.iter().map(|key| self.hash(key)).zip(0..).collect();
        sought.sort_unstable();
        let (mut found, mut passed, mut candidates) = (vec![None; keys.len()], vec![false; keys.len()], Vec::new());
        for table in self.tables.iter().rev() {
            let from_start = &sought[sought.partition_point(|(hash, _)| hash < table.hashes.start())..];
            let in_range = &from_start[..from_start.partition_point(|(hash, _)| hash <= table.hashes.end())];
            if in_range.is_empty() {
                continue;
            }
            table.guide(files)?.filter.may_hold(in_range.iter().map(|(hash, _)| *hash), &mut passed);
            candidates.clear();
            candidates.extend(in_range.iter().zip(&passed).filter(|(_, has_passed)| **has_passed).map(|(key, _)| *key));
            if !candidates.is_empty() {
                table.get(files, &candidates, keys, &mut found)?;
                sought.retain(|(_, i)| found[*i].is_none());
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

pub(crate) fn scope_of(key: &[u8]) -> u64 {
    key.first_chunk().copied().map_or(0, u64::from_be_bytes)
}
