//! Schedule ids and deduplication ids: the recent ones in memory, over the store's key index.
//!
//! What is read from the index belongs to the waiter that asked, and stays until that waiter releases it. So each try
//! of a command knows more than the one before.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{iter, mem};

use super::record::Record;
use super::{KeyEntry, Memory, ReadRequest};
use crate::context::Context;
use crate::error::{Error, refusal};
use crate::ids::{ExchangeId, Map};
use crate::invariants::{Checked, invariant};
use crate::time::Timestamp;
use crate::wait::Waiter;

const ENTRY_BYTES: usize = 128;
const SWEEP_EVERY_MS: u64 = 30_000;
/// Far longer than a message that is due takes to be released.
const ERASED_FOR_MS: u64 = 24 * 60 * 60 * 1000;
/// Many keys are shared among the readers, and the first answers are used while the others are sought.
const READS_PER_REQUEST: usize = 8;
const MIN_KEYS_PER_READ: usize = 64;

/// The id of the queue or exchange, a byte for the kind of id, and the id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(Vec<u8>);

impl Key {
    pub(crate) fn schedule(exchange: ExchangeId, id: &[u8]) -> Self {
        Self([&exchange.0.to_be_bytes()[..], b"s", id].concat())
    }

    pub(crate) fn deduplication(scope: u64, id: &[u8]) -> Self {
        Self([&scope.to_be_bytes()[..], b"d", id].concat())
    }

    /// The id of the queue or exchange that a stored key belongs to.
    pub(crate) fn scope_of(stored: &[u8]) -> Option<u64> {
        stored.first_chunk().copied().map(u64::from_be_bytes)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

impl KeyEntry {
    /// Written over a schedule id that has expired, so that a step back of the clock cannot revive it.
    pub(crate) fn erased(now: Timestamp) -> Self {
        Self { value: Vec::new(), expires: now.after(ERASED_FOR_MS) }
    }
}

/// What is known of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lookup<'a> {
    /// Its entry, unless it has none or that has expired.
    Known(Option<&'a KeyEntry>),
    /// The lookup with this number will bring it.
    Reading(u64),
    /// Nobody has [asked](KeyCache::request) the index yet.
    Unknown,
    Unreadable(&'a str),
}

/// What the index says of a key.
enum Loaded {
    Reading(u64),
    Known(Option<KeyEntry>),
    Unreadable(Arc<str>),
}

#[derive(Default)]
pub(crate) struct KeyCache {
    fresh: Map<Vec<u8>, KeyEntry>,
    frozen: Arc<Map<Vec<u8>, KeyEntry>>,
    loaded: Map<Waiter, Map<Vec<u8>, Loaded>>,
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
        let entry = match self.fresh.get(&key.0).or_else(|| self.frozen.get(&key.0)) {
            None if self.stored_until > now => match self.loaded.get(&waiter).and_then(|loaded| loaded.get(&key.0)) {
                Some(Loaded::Known(entry)) => entry.as_ref(),
                Some(Loaded::Reading(lookup)) => return Lookup::Reading(*lookup),
                Some(Loaded::Unreadable(reason)) => return Lookup::Unreadable(reason),
                None => return Lookup::Unknown,
            },
            recent => recent,
        };
        Lookup::Known(entry.filter(|entry| entry.expires > now))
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
        loaded.reserve(keys.len());
        let mut keys = keys.into_iter();
        while keys.len() > 0 {
            self.last_lookup += 1;
            let lookup = self.last_lookup;
            let mut asked = Vec::with_capacity(keys_per_read.min(keys.len()));
            for Key(key) in keys.by_ref().take(keys_per_read) {
                loaded.entry(key.clone()).or_insert(Loaded::Reading(lookup));
                asked.push(key);
            }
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
            self.loaded.remove(&waiter);
        }
    }

    /// Takes in the answer to a lookup: an entry for each key, or why there is none.
    pub(crate) fn answer(&mut self, lookup: u64, keys: &[Vec<u8>], entries: Result<Vec<Option<KeyEntry>>, String>) {
        let Some(loaded) = self.lookups.remove(&lookup).and_then(|waiter| self.loaded.get_mut(&waiter)) else { return };
        let (mut entries, reason) = match entries {
            Ok(entries) => (entries.into_iter(), Arc::from("its answer is incomplete")),
            Err(reason) => (Vec::new().into_iter(), Arc::from(reason)),
        };
        for key in keys {
            let answer = entries.next().map_or_else(|| Loaded::Unreadable(Arc::clone(&reason)), Loaded::Known);
            // Anything else that stands there is newer than this answer.
            if let Some(slot) =
                loaded.get_mut(key).filter(|slot| matches!(slot, Loaded::Reading(own) if *own == lookup))
            {
                *slot = answer;
            }
        }
    }

    pub(crate) fn put(&mut self, key: Key, entry: KeyEntry, context: &mut Context) {
        context.journal.write(&Record::Key { key: &key.0, value: &entry.value, expires: entry.expires });
        context.steps += 2;
        self.restore(key.0, entry, &mut context.memory);
    }

    pub(crate) fn restore(&mut self, key: Vec<u8>, entry: KeyEntry, memory: &mut Memory) {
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
        // Growing would hash every key again, and the next stretch is most likely like this one.
        let next = Map::with_capacity_and_hasher(self.fresh.len(), Default::default());
        self.frozen = Arc::new(mem::replace(&mut self.fresh, next));
        // Copied on the checkpoint's thread, when it first asks.
        Box::new(
            iter::once(self.frozen.clone())
                .flat_map(|frozen| frozen.iter().map(|(key, entry)| (key.clone(), entry.clone())).collect::<Vec<_>>()),
        )
    }

    /// The checkpoint is on disk. Returns the frozen keys, so that they can be freed outside the lock.
    pub(crate) fn checkpoint_written(&mut self) -> Arc<dyn Send + Sync> {
        if !self.frozen.is_empty() {
            self.stored_until = self.written_until;
            // What was read before these keys were written would be out of date once they have left memory.
            for (key, slot) in self.loaded.values_mut().flatten() {
                if let Some(entry) = self.frozen.get(key) {
                    *slot = Loaded::Known(Some(entry.clone()));
                }
            }
        }
        mem::take::<Arc<Map<_, _>>>(&mut self.frozen)
    }

    /// The checkpoint has failed: what was frozen is fresh again, unless it has been written over.
    pub(crate) fn thaw(&mut self, memory: &mut Memory) {
        for (key, entry) in Arc::unwrap_or_clone(mem::take(&mut self.frozen)) {
            if !self.fresh.contains_key(&key) {
                self.restore(key, entry, memory);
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
        for (waiter, loaded) in &self.loaded {
            let is_lost = |slot: &Loaded| matches!(slot, Loaded::Reading(lookup) if !self.is_reading(*lookup));
            invariant!(!loaded.values().any(is_lost), "{waiter:?} has a key whose lookup has ended without it");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
