//! The key index on fjall, an embedded LSM tree.

use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::{fs, io};

use fjall::compaction::Leveled;
use fjall::config::{BloomConstructionPolicy, FilterPolicy, FilterPolicyEntry, PartitioningPolicy, PinningPolicy};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, LsmError, PersistMode};

use crate::{Error, KeyIndex, KeyValue, KeyWrite, Result};

const CACHE_BYTES: u64 = 8 << 20;
const TABLE_BYTES: u64 = 6 << 20;
/// How many writes must succeed after a fault before the tree compacts again. A compaction takes what space it finds,
/// so on a full disk an immediate retry would starve the work that frees some.
const PAUSE_WRITES: u32 = 8;

/// A key index in a directory of its own. It is opened by the first use, and created by the first write.
pub struct FjallKeys {
    path: PathBuf,
    state: RwLock<State>,
    paused_writes: AtomicU32,
}

enum State {
    Closed,
    Absent,
    Open(Tree),
}

struct Tree {
    keys: Keyspace,
    /// Owns the thread that compacts.
    database: Database,
}

impl FjallKeys {
    /// Touches nothing yet. The directory is the index's alone: `keys` in the data directory.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), state: RwLock::new(State::Closed), paused_writes: AtomicU32::new(0) }
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` on the tree. If there is none and none is to be created, the answer is the default.
    fn with<T: Default>(&self, create: bool, work: impl FnOnce(&Keyspace) -> fjall::Result<T>) -> Result<T> {
        loop {
            match &*self.read() {
                State::Open(tree) => return work(&tree.keys).map_err(|error| self.failure(error)),
                State::Absent if !create => return Ok(T::default()),
                _ => {}
            }
            self.open(create).map_err(|error| self.failure(error))?;
        }
    }

    fn open(&self, create: bool) -> fjall::Result<()> {
        let mut state = self.write();
        if matches!(*state, State::Open(_)) {
            return Ok(());
        }
        *state = State::Closed;
        if !self.path.try_exists()? {
            if !create {
                *state = State::Absent;
                return Ok(());
            }
            // Built under another name, so that a crash or a full disk cannot leave half of an index.
            let draft = self.empty_draft()?;
            drop(Tree::open(&draft, false)?);
            fs::rename(draft, &self.path)?;
            fs::File::open(self.path.join(".."))?.sync_all()?;
        }
        *state = State::Open(Tree::open(&self.path, self.paused_writes.load(Relaxed) == 0)?);
        Ok(())
    }

    fn empty_draft(&self) -> io::Result<PathBuf> {
        let draft = self.path.with_extension("new");
        if draft.try_exists()? {
            fs::remove_dir_all(&draft)?;
        }
        Ok(draft)
    }

    /// Opening is what makes fjall delete the files of a failed write or compaction, and forget the failure.
    fn reopen(&self, paused_writes: u32) -> Result<()> {
        self.paused_writes.store(paused_writes, Relaxed);
        *self.write() = State::Closed;
        self.with(false, |_| Ok(()))
    }

    fn failure(&self, error: fjall::Error) -> Error {
        let (action, path) = ("use the key index", self.path.clone());
        match error {
            fjall::Error::Io(cause) | fjall::Error::Storage(LsmError::Io(cause)) => Error::Io { action, path, cause },
            fjall::Error::Poisoned | fjall::Error::Locked => Error::Io { action, path, cause: io::Error::other(error) },
            other => Error::damage(path, 0, format!("the key index cannot be read: {other}")),
        }
    }
}

impl Tree {
    fn open(path: &Path, compacts: bool) -> fjall::Result<Self> {
        let builder = Database::builder(path).cache_size(CACHE_BYTES).max_cached_files(Some(96));
        let database = builder.worker_threads_unchecked(compacts.into()).open()?;
        // Most lookups miss. With every filter in memory, at 1.5 bytes a key, a miss reads nothing.
        let options = || {
            // A checkpoint brings a megabyte or two. With the default sizes, every few would rewrite all the keys.
            let levels = Leveled::default().with_table_target_size(TABLE_BYTES).with_level_ratio_policy(vec![5.0]);
            KeyspaceCreateOptions::default()
                .compaction_strategy(Arc::new(levels))
                .filter_policy(FilterPolicy::all(FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(12.0))))
                .filter_block_pinning_policy(PinningPolicy::all(true))
                .filter_block_partitioning_policy(PartitioningPolicy::all(false))
                .index_block_pinning_policy(PinningPolicy::all(true))
                .index_block_partitioning_policy(PartitioningPolicy::all(false))
        };
        Ok(Self { keys: database.keyspace("keys", options)?, database })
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
        self.tend()?;
        let applied = self.with(writes.iter().any(|write| write.value.is_some()), |keys| {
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
        });
        match (applied, self.paused_writes.load(Relaxed)) {
            (Err(error), _) => self.reopen(PAUSE_WRITES).and(Err(error)),
            (Ok(()), 1) => self.reopen(0),
            (Ok(()), paused_writes) => {
                self.paused_writes.store(paused_writes.saturating_sub(1), Relaxed);
                Ok(())
            }
        }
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

    fn clear(&self) -> Result<()> {
        let mut state = self.write();
        *state = State::Closed;
        let cleared = self.empty_draft().and_then(|draft| {
            fs::rename(&self.path, &draft)?;
            fs::File::open(draft.join(".."))?.sync_all()?;
            fs::remove_dir_all(draft)
        });
        cleared.map_err(|error| self.failure(error.into()))
    }

    fn tend(&self) -> Result<()> {
        // This is the one call that tells whether the compacting thread has died.
        let failed = matches!(&*self.read(), State::Open(tree) if tree.database.persist(PersistMode::Buffer).is_err());
        if failed { self.reopen(PAUSE_WRITES) } else { Ok(()) }
    }

    fn check_present(&self) -> Result<()> {
        let exists = self.path.try_exists().map_err(|error| self.failure(error.into()))?;
        if exists { Ok(()) } else { Err(Error::damage(self.path.clone(), 0, "the key index is missing")) }
    }

    fn disk_bytes(&self) -> u64 {
        match &*self.read() {
            State::Open(tree) => tree.keys.disk_space(),
            _ => 0,
        }
    }
}
