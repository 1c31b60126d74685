//! The key index on fjall, an embedded LSM tree.

use std::io;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use fjall::config::{BloomConstructionPolicy, FilterPolicy, FilterPolicyEntry, PartitioningPolicy, PinningPolicy};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, LsmError};

use crate::{Error, KeyIndex, KeyValue, KeyWrite, Result, lock};

const CACHE_BYTES: u64 = 8 << 20;

/// A key index in a directory of its own. It is opened by the first use, and created by the first write.
pub struct FjallKeys {
    path: PathBuf,
    state: Mutex<State>,
}

enum State {
    Closed,
    Absent,
    Open(Arc<Tree>),
}

struct Tree {
    keys: Keyspace,
    /// Owns the thread that compacts.
    _database: Database,
}

impl FjallKeys {
    /// Touches nothing yet. The directory is the index's alone: `keys` in the data directory.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), state: Mutex::new(State::Closed) }
    }

    fn tree(&self, create: bool) -> fjall::Result<Option<Arc<Tree>>> {
        let mut state = lock(&self.state);
        match &*state {
            State::Open(tree) => return Ok(Some(tree.clone())),
            State::Absent if !create => return Ok(None),
            _ => {}
        }
        if !self.path.try_exists()? {
            *state = State::Absent;
            if !create {
                return Ok(None);
            }
            self.create()?;
        }
        *state = State::Closed;
        let tree = Arc::new(Tree::open(&self.path)?);
        *state = State::Open(tree.clone());
        Ok(Some(tree))
    }

    /// Builds the index under another name, so that a crash or a full disk cannot leave half of one.
    fn create(&self) -> fjall::Result<()> {
        let draft = self.path.with_extension("new");
        if draft.try_exists()? {
            std::fs::remove_dir_all(&draft)?;
        }
        drop(Tree::open(&draft)?);
        std::fs::rename(&draft, &self.path)?;
        Ok(std::fs::File::open(self.path.join(".."))?.sync_all()?)
    }

    fn with<T: Default>(&self, create: bool, work: impl FnOnce(&Keyspace) -> fjall::Result<T>) -> Result<T> {
        let outcome = self.tree(create).and_then(|tree| tree.map_or_else(|| Ok(T::default()), |tree| work(&tree.keys)));
        outcome.map_err(|error| {
            let path = self.path.clone();
            match error {
                fjall::Error::Io(cause) | fjall::Error::Storage(LsmError::Io(cause)) => {
                    Error::Io { action: "use the key index", path, cause }
                }
                fjall::Error::Poisoned | fjall::Error::Locked => {
                    Error::Io { action: "use the key index", path, cause: io::Error::other(error) }
                }
                other => Error::damage(path, 0, format!("the key index cannot be read: {other}")),
            }
        })
    }
}

impl Tree {
    fn open(path: &std::path::Path) -> fjall::Result<Self> {
        let database =
            Database::builder(path).cache_size(CACHE_BYTES).worker_threads(1).max_cached_files(Some(64)).open()?;
        // Most lookups miss. With every filter in memory, at 1.5 bytes a key, a miss reads nothing.
        let options = || {
            KeyspaceCreateOptions::default()
                .filter_policy(FilterPolicy::all(FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(12.0))))
                .filter_block_pinning_policy(PinningPolicy::all(true))
                .filter_block_partitioning_policy(PartitioningPolicy::all(false))
                .index_block_pinning_policy(PinningPolicy::all(true))
                .index_block_partitioning_policy(PartitioningPolicy::all(false))
        };
        Ok(Self { keys: database.keyspace("keys", options)?, _database: database })
    }
}

/// A stored value is its expiry time, then the caller's bytes.
fn split(stored: &[u8]) -> fjall::Result<KeyValue> {
    let (expires_ms, value) = stored.split_first_chunk().ok_or(fjall::Error::Unrecoverable)?;
    Ok((value.to_vec(), u64::from_le_bytes(*expires_ms)))
}

impl KeyIndex for FjallKeys {
    fn get(&self, key: &[u8]) -> Result<Option<KeyValue>> {
        self.with(false, |keys| keys.get(key)?.map(|stored| split(&stored)).transpose())
    }

    /// The writes are sorted and journaled already, so they go straight into a table of the tree.
    fn apply(&self, writes: &[KeyWrite]) -> Result<()> {
        self.with(writes.iter().any(|write| write.value.is_some()), |keys| {
            let (mut ingestion, mut stored) = (keys.start_ingestion()?, Vec::new());
            for KeyWrite { key, value, expires_ms } in writes {
                let Some(value) = value else {
                    ingestion.write_tombstone(&key[..])?;
                    continue;
                };
                stored.clear();
                stored.extend(expires_ms.to_le_bytes());
                stored.extend_from_slice(value);
                ingestion.write(&key[..], &stored[..])?;
            }
            ingestion.finish()
        })
    }

    fn scan(&self, after: &[u8], limit: usize) -> Result<Vec<KeyWrite>> {
        self.with(false, |keys| {
            let from = if after.is_empty() { Bound::Unbounded } else { Bound::Excluded(after) };
            let found = keys.range::<&[u8], _>((from, Bound::Unbounded)).take(limit).map(|guard| {
                let (key, stored) = guard.into_inner()?;
                let (value, expires_ms) = split(&stored)?;
                Ok(KeyWrite { key: key.to_vec(), value: Some(value), expires_ms })
            });
            found.collect()
        })
    }

    fn disk_bytes(&self) -> u64 {
        match &*lock(&self.state) {
            State::Open(tree) => tree.keys.disk_space(),
            _ => 0,
        }
    }
}
