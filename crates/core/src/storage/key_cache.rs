//! Schedule ids and deduplication ids: the recent ones in memory, over the store's key index.
//!
//! What is read from the index belongs to the waiter that asked, and stays until that waiter releases it. So each try
//! of a command knows more than the one before.

mod entry;
mod key;
mod loaded;
mod map;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

pub(crate) use self::entry::IdEntry;
pub use self::key::Key;
use self::loaded::Loaded;
use self::map::KeyMap;
use super::record::Record;
use super::{KeyEntry, Memory, ReadRequest};
use crate::context::Context;
use crate::error::{Error, refusal};
use crate::ids::Map;
use crate::invariants::{Checked, invariant};
use crate::time::Timestamp;
use crate::wait::Waiter;

const ENTRY_BYTES: usize = 128;
const SWEEP_EVERY_MS: u64 = 30_000;
/// Many keys are shared among the readers, and the first answers are used while the others are sought.
const READS_PER_REQUEST: usize = 8;
const MIN_KEYS_PER_READ: usize = 192;

/// What is known of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lookup<'a> {
    /// Its entry, unless it has none or that has expired.
    Known(Option<&'a IdEntry>),
    /// The lookup with this number will bring it.
    Reading(u64),
    /// Nobody has [asked](KeyCache::request) the index yet.
    Unknown,
    Unreadable(&'a str),
}

#[derive(Default)]
pub(crate) struct KeyCache {
    fresh: KeyMap<IdEntry>,
    frozen: Arc<KeyMap<IdEntry>>,
    loaded: Map<Waiter, Loaded>,
    /// Of all waiters together.
    loaded_count: usize,
    /// For whom each lookup is under way.
    lookups: Map<u64, Waiter>,
    last_lookup: u64,
    /// After this the index holds nothing that counts, and need not be asked.
    stored_until: Timestamp,
    /// The same, once all that is fresh has been stored.
    written_until: Timestamp,
    /// When the last checkpoint was cut. The store has swept what expired before.
    swept_until: Timestamp,
}

impl KeyCache {
    pub(crate) fn get(&self, waiter: Waiter, key: &Key, now: Timestamp) -> Lookup<'_> {
        let loaded = self.loaded.get(&waiter).and_then(|loaded| loaded.find(key));
        if let Some(found) = &loaded {
            self.fresh.prefetch(found.next_keys());
            self.frozen.prefetch(found.next_keys());
        }
        let entry = match self.fresh.get(key).or_else(|| self.frozen.get(key)) {
            None if self.stored_until > now => match loaded.map(|found| found.lookup) {
                Some(Lookup::Known(entry)) => entry,
                not_known => return not_known.unwrap_or(Lookup::Unknown),
            },
            recent => recent,
        };
        Lookup::Known(entry.filter(|entry| entry.expires > now))
    }

    /// Leaves only those keys that the index may know more about.
    pub(crate) fn retain_not_recent(&self, keys: &mut Vec<Key>) {
        for recent in [&self.fresh, &*self.frozen] {
            recent.prefetch(keys.iter());
            keys.retain(|key| recent.get(key).is_none());
        }
    }

    /// The refusal for a key that is [unreadable](Lookup::Unreadable).
    pub(crate) fn unreadable(reason: &str) -> Error {
        refusal!(PreconditionFailed, "the key index cannot be read: {reason}")
    }

    /// Asks the index for keys that are unknown. Returns the number of the last lookup, if there are any.
    pub(crate) fn request(&mut self, waiter: Waiter, keys: Vec<Key>, reads: &mut VecDeque<ReadRequest>) -> Option<u64> {
        if keys.is_empty() {
            return None;
        }
        let keys_per_read = keys.len().div_ceil(READS_PER_REQUEST).max(MIN_KEYS_PER_READ);
        let loaded = self.loaded.entry(waiter).or_default();
        let mut keys = keys.into_iter();
        while keys.len() > 0 {
            self.last_lookup += 1;
            let lookup = self.last_lookup;
            let asked = loaded.ask(lookup, keys.by_ref().take(keys_per_read));
            self.loaded_count += asked.len();
            self.lookups.insert(lookup, waiter);
            reads.push_back(ReadRequest::Keys { keys: asked, lookup });
        }
        Some(self.last_lookup)
    }

    /// Changes whenever the index is asked.
    #[inline]
    pub(crate) fn last_lookup(&self) -> u64 {
        self.last_lookup
    }

    /// The waiter has used what was read for it, or has gone.
    #[inline]
    pub(crate) fn release(&mut self, waiter: Waiter) {
        if !self.loaded.is_empty() {
            self.loaded_count -= self.loaded.remove(&waiter).map_or(0, |loaded| loaded.len());
        }
    }

    /// How many keys have been asked for and not yet released.
    pub(crate) fn loaded_count(&self) -> usize {
        self.loaded_count
    }

    /// Takes in the answer to a lookup: an entry for each key, or why there is none.
    pub(crate) fn answer(&mut self, lookup: u64, entries: Result<Vec<Option<KeyEntry>>, String>) {
        if let Some(loaded) = self.lookups.remove(&lookup).and_then(|waiter| self.loaded.get_mut(&waiter)) {
            loaded.answer(lookup, entries);
        }
    }

    pub(crate) fn put(&mut self, key: Key, entry: IdEntry, context: &mut Context) {
        context.journal.write(&Record::Key { key: key.as_stored(), value: &entry.value, expires: entry.expires });
        context.steps += 2;
        self.restore(key, entry, &mut context.memory);
    }

    pub(crate) fn restore(&mut self, key: Key, entry: IdEntry, memory: &mut Memory) {
        memory.add_fresh(ENTRY_BYTES + key.len() + entry.value.len(), 0);
        self.written_until = self.written_until.max(entry.expires);
        self.fresh.insert(key, entry);
    }

    pub(crate) fn written_until(&self) -> Timestamp {
        self.written_until
    }

    /// Whether keys expire that the store has yet to hear of.
    pub(crate) fn may_hold_garbage(&self, now: Timestamp) -> bool {
        self.stored_until > self.swept_until && now > self.swept_until.after(SWEEP_EVERY_MS)
    }

    pub(crate) fn restore_stored_until(&mut self, until: Timestamp) {
        self.stored_until = until;
        self.written_until = until;
    }

    /// Sets the fresh keys aside for a checkpoint.
    pub(crate) fn freeze(&mut self, now: Timestamp) -> Box<dyn Iterator<Item = (Vec<u8>, KeyEntry)> + Send> {
        self.swept_until = now;
        // Growing would copy every key, and the next stretch is most likely like this one.
        let mut next = KeyMap::default();
        next.reserve(self.fresh.len() + self.fresh.len() / 8);
        self.frozen = Arc::new(mem::replace(&mut self.fresh, next));
        // Each is copied on the checkpoint's thread, when that asks for it.
        let frozen = self.frozen.clone();
        let copy = move |place: usize| {
            let (key, entry) = &frozen.entries()[place];
            (key.as_stored().to_vec(), entry.to_stored())
        };
        Box::new((0..self.frozen.len()).map(copy))
    }

    /// The checkpoint is on disk. Returns the frozen keys, so that they can be freed outside the lock.
    pub(crate) fn checkpoint_written(&mut self) -> Arc<dyn Send + Sync> {
        if !self.frozen.is_empty() {
            self.stored_until = self.written_until;
            // What was read before these keys were written would be out of date once they have left memory.
            for loaded in self.loaded.values_mut() {
                loaded.update(&self.frozen);
            }
        }
        mem::take::<Arc<KeyMap<_>>>(&mut self.frozen)
    }

    /// The checkpoint has failed: what was frozen is fresh again, unless it has been written over.
    pub(crate) fn thaw(&mut self, memory: &mut Memory) {
        for (key, entry) in mem::take(&mut self.frozen).entries() {
            if self.fresh.get(key).is_none() {
                self.restore(key.clone(), entry.clone(), memory);
            }
        }
    }

    /// Those for whom answers are kept.
    pub(crate) fn holders(&self) -> impl Iterator<Item = Waiter> {
        self.loaded.keys().copied()
    }

    pub(crate) fn is_reading(&self, lookup: u64) -> bool {
        self.lookups.contains_key(&lookup)
    }

    pub(crate) fn check(&self) -> Checked {
        let count: usize = self.loaded.values().map(Loaded::len).sum();
        invariant!(count == self.loaded_count, "{count} keys are loaded, but {} are counted", self.loaded_count);
        for (waiter, loaded) in &self.loaded {
            let is_lost = loaded.unanswered().any(|lookup| !self.is_reading(lookup));
            invariant!(!is_lost, "{waiter:?} has a lookup that has ended without an answer");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
