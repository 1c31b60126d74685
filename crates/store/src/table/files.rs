//! Reads blocks of tables, through a pool of open files and small caches.

use std::hash::Hash;
use std::sync::{Arc, Mutex};

use lru::LruCache;
use rustc_hash::FxBuildHasher;

use super::block::{self, Stored};
use super::large::PayloadPlace;
use super::{BlockPlace, Kind, Section, Table};
use crate::disk::{Access, Directory, Handle};
use crate::format::{self, BLOCK_HEAD_BYTES, Name};
use crate::{Error, Options, Result, lock};

pub(crate) struct Files {
    directory: Directory,
    block_bytes: u64,
    handles: Cache<u64, Handle>,
    /// By table and offset. Only a snapshot reuses table numbers, so nothing else makes these stale.
    indexes: Cache<(u64, u64), Vec<BlockPlace>>,
    blocks: Cache<(u64, u64), Vec<Stored>>,
    lists: Cache<(u64, u64), Vec<Section>>,
    payloads: Cache<(u64, u64), Arc<[u8]>>,
}

impl Files {
    pub(crate) fn new(directory: &Directory, options: &Options) -> Self {
        Self {
            directory: directory.clone(),
            block_bytes: options.block_bytes,
            handles: Cache::new(options.open_files),
            indexes: Cache::new(options.cache_bytes as usize / 4),
            blocks: Cache::new(options.cache_bytes as usize / 2),
            lists: Cache::new(options.cache_bytes as usize / 8),
            payloads: Cache::new(options.cache_bytes as usize / 8),
        }
    }

    pub(crate) fn handle(&self, table: Name) -> Result<Arc<Handle>> {
        self.handles.get(table.number(), || {
            let handle = self.directory.open(table, Access::Read)?;
            format::check_preamble(&handle, 0)?;
            Ok((handle, 1))
        })
    }

    /// Closes a table, so that deleting it frees its space.
    pub(crate) fn close(&self, table: u64) {
        self.handles.remove(&table);
    }

    pub(crate) fn forget_all(&self) {
        self.handles.clear();
        self.indexes.clear();
        self.blocks.clear();
        self.lists.clear();
        self.payloads.clear();
    }

    pub(crate) fn damage(&self, table: Name, offset: u64, problem: &str) -> Error {
        Error::damage(self.directory.path_of(table), offset, problem)
    }

    /// The series that a table was written with, unless it is of format 1 and does not say.
    pub(crate) fn series(&self, number: u64, table: &Table) -> Result<Option<Vec<u64>>> {
        if table.series_offset == 0 {
            return Ok(None);
        }
        let file = self.handle(table.kind.file(number))?;
        let (mut ids, mut last): (Vec<u64>, u64) = (format::read_value(&file, number, table.series_offset)?, 0);
        for id in &mut ids {
            last = last.wrapping_add(*id);
            *id = last;
        }
        Ok(Some(ids))
    }

    /// The members of a list of the series `id`.
    pub(crate) fn list(&self, id: u64, list: &Section) -> Result<Arc<Vec<Section>>> {
        let (name, offset) = (Kind::Items.file(list.table), list.index_offset);
        let members = self.lists.get((list.table, offset), || {
            let members: Vec<Section> = format::read_value(&*self.handle(name)?, list.table, offset)?;
            let weight = (members.capacity() + 1) * size_of::<Section>();
            Ok((members, weight))
        });
        // Since the depth falls, no list can lead back to itself. An earlier member would take a read backwards.
        let is_sound = |member: &Section| {
            member.depth < list.depth && member.first >= list.first && member.is_plausible(Kind::Items)
        };
        let members = members.and_then(|members| match members.iter().all(is_sound) {
            true => Ok(members),
            false => Err(self.damage(name, offset, "the list is malformed")),
        });
        members.map_err(|error| error.in_series(id, Some(list.positions())))
    }

    pub(super) fn payload(&self, kind: Kind, table: u64, place: PayloadPlace) -> Result<Arc<[u8]>> {
        let payload = self.payloads.get((table, place.offset), || {
            let payload = format::read_content(&*self.handle(kind.file(table))?, table, place.offset, place.length)?;
            Ok((payload, place.length as usize + 3 * size_of::<Stored>()))
        });
        payload.map(Arc::unwrap_or_clone)
    }

    pub(super) fn index(&self, kind: Kind, section: &Section) -> Result<Arc<Vec<BlockPlace>>> {
        let Section { table, index_offset, .. } = *section;
        self.indexes.get((table, index_offset), || {
            let index: Vec<BlockPlace> = format::read_value(&*self.handle(kind.file(table))?, table, index_offset)?;
            if index.is_empty() || !index.is_sorted_by(|a, b| a.first < b.first) {
                return Err(self.damage(kind.file(table), index_offset, "the index is malformed"));
            }
            let weight = (index.capacity() + 3) * size_of::<BlockPlace>();
            Ok((index, weight))
        })
    }

    pub(super) fn block(&self, kind: Kind, table: u64, offset: u64, bytes: Option<u64>) -> Result<Arc<Vec<Stored>>> {
        self.blocks.get((table, offset), || {
            let guess_bytes = bytes.unwrap_or(self.block_bytes * 5 / 4);
            let block = format::read_block(&*self.handle(kind.file(table))?, table, offset, guess_bytes)?;
            let entries = block::decode(kind, &block[BLOCK_HEAD_BYTES..]);
            let entries = entries.ok_or_else(|| self.damage(kind.file(table), offset, "the block is malformed"))?;
            let weight = block.len() + (entries.capacity() + 3) * size_of::<Stored>();
            Ok((entries, weight))
        })
    }
}

/// Keeps the values that were used last, up to a total weight.
struct Cache<K, V> {
    capacity: usize,
    held: Mutex<Held<K, V>>,
}

struct Held<K, V> {
    values: LruCache<K, (Arc<V>, usize), FxBuildHasher>,
    weight: usize,
}

impl<K: Hash + Eq, V> Cache<K, V> {
    fn new(capacity: usize) -> Self {
        Self { capacity, held: Mutex::new(Held { values: LruCache::unbounded_with_hasher(FxBuildHasher), weight: 0 }) }
    }

    /// On a miss, `load` gives the value and its weight. It runs outside the lock.
    fn get(&self, key: K, load: impl FnOnce() -> Result<(V, usize)>) -> Result<Arc<V>> {
        if let Some((value, _)) = lock(&self.held).values.get(&key) {
            return Ok(value.clone());
        }
        let (value, weight) = load()?;
        let value = Arc::new(value);
        if weight <= self.capacity {
            let mut held = lock(&self.held);
            held.weight += weight;
            held.weight -= held.values.put(key, (value.clone(), weight)).map_or(0, |old| old.1);
            while held.weight > self.capacity {
                held.weight -= held.values.pop_lru().map_or(0, |(_, old)| old.1);
            }
        }
        Ok(value)
    }

    fn clear(&self) {
        let mut held = lock(&self.held);
        held.values.clear();
        held.weight = 0;
    }

    fn remove(&self, key: &K) {
        let mut held = lock(&self.held);
        held.weight -= held.values.pop(key).map_or(0, |old| old.1);
    }
}
