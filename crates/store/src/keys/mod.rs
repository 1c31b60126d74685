//! The key index: ids that must be looked up, too many to keep in memory.
//!
//! Each checkpoint writes its keys as one table, in order of their hashes. A lookup asks the tables from the newest to
//! the oldest, and a filter in memory spares nearly all of them a read. Tables are merged in tiers, so a key is
//! rewritten only a few times, and a table whose keys have all expired is deleted unread.

mod filter;
mod merge;
mod table;
mod writer;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) use self::merge::KeyJob;
pub(crate) use self::table::{Cursor, Entry, KeyTable};
pub(crate) use self::writer::KeyWriter;
use crate::table::{Files, Sink};
use crate::{KeyValue, KeyWrite, Result};

/// What the manifest knows of the keys.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct KeyIndex {
    /// Of the hash. It is secret, so that no client can choose ids that collide.
    seed: u64,
    /// The time of the last checkpoint. Keys that expired before it are garbage.
    now_ms: u64,
    /// Ascending. Keys of other scopes are garbage.
    scopes: Vec<u64>,
    /// The oldest first.
    pub(crate) tables: Vec<KeyTable>,
}

impl KeyIndex {
    /// The index at a later checkpoint, before its keys are [added](Self::add).
    pub(crate) fn advanced(&self, now_ms: u64, mut scopes: Vec<u64>) -> Self {
        scopes.sort_unstable();
        let tables = self.tables.iter().filter(|table| table.latest_ms >= now_ms).cloned().collect();
        Self { seed: self.seed, now_ms, scopes, tables }
    }

    pub(crate) fn scopes_after(&self, writes: &[KeyWrite], dropped: &[u64]) -> Vec<u64> {
        let mut scopes: std::collections::BTreeSet<u64> = self.scopes.iter().copied().collect();
        scopes.extend(writes.iter().map(|write| Entry { key: &write.key, value: &[], expires_ms: 0 }.scope()));
        for scope in dropped {
            scopes.remove(scope);
        }
        scopes.into_iter().collect()
    }

    /// Writes the newest table. Of two writes to one key, the later counts.
    pub(crate) fn add(&mut self, writes: &[KeyWrite], sink: Sink<'_>, new_seed: impl FnOnce() -> u64) -> Result<()> {
        if self.tables.is_empty() {
            self.seed = new_seed();
        }
        let mut order: Vec<(u64, &KeyWrite)> =
            writes.iter().rev().map(|write| (self.hash(&write.key), write)).collect();
        order.sort_by_key(|(hash, _)| *hash);
        let mut writer = KeyWriter::new(sink);
        for (hash, KeyWrite { key, value, expires_ms }) in order {
            writer.offer(hash, Entry { key, value, expires_ms: *expires_ms }, self)?;
        }
        self.tables.extend(writer.finish(0, 0..=u64::MAX)?);
        Ok(())
    }

    /// Each key's latest value and expiry time.
    pub(crate) fn get(&self, files: &Files, keys: &[Vec<u8>]) -> Result<Vec<Option<KeyValue>>> {
        let mut sought: Vec<(u64, usize)> = keys.iter().map(|key| self.hash(key)).zip(0..).collect();
        sought.sort_unstable();
        let (mut found, mut passed) = (vec![None; keys.len()], vec![false; keys.len()]);
        for table in self.tables.iter().rev() {
            let from_start = &sought[sought.partition_point(|(hash, _)| hash < table.hashes.start())..];
            let in_range = &from_start[..from_start.partition_point(|(hash, _)| hash <= table.hashes.end())];
            if in_range.is_empty() {
                continue;
            }
            table.guide(files)?.filter.may_hold(in_range.iter().map(|(hash, _)| *hash), &mut passed);
            for (&(hash, i), has_passed) in in_range.iter().zip(&passed) {
                if *has_passed && found[i].is_none() {
                    found[i] = table.get(files, hash, &keys[i])?;
                }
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
        expires_ms < self.now_ms || self.scopes.binary_search(&scope).is_err()
    }
}
