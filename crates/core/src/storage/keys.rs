//! Schedule ids and deduplication ids: the recent ones in memory, over the store's key index.

use std::mem;
use std::sync::Arc;

use super::record::Record;
use super::{KeyEntry, Memory, Read};
use crate::context::Context;
use crate::error::{Failure, refuse};
use crate::ids::{ExchangeId, Map};
use crate::time::Timestamp;

const ENTRY_BYTES: usize = 128;
const SWEEP_EVERY_MS: u64 = 30_000;
/// Answers are kept only until the command that asked has been tried again.
const MAX_KNOWN: usize = 32_768;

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
}

#[derive(Default)]
pub(crate) struct Keys {
    fresh: Map<Vec<u8>, KeyEntry>,
    frozen: Arc<Map<Vec<u8>, KeyEntry>>,
    /// What the index has answered.
    known: Map<Vec<u8>, Option<KeyEntry>>,
    /// The keys of the last read that failed, and why it did.
    unreadable: Map<Vec<u8>, Arc<str>>,
    /// Asked for, and not yet handed to the server.
    wanted: Vec<Vec<u8>>,
    reading: bool,
    /// Changes when the index does.
    epoch: u64,
    /// After this the index holds nothing that counts, and need not be asked.
    stored_until: Timestamp,
    /// The same, once all that is fresh has been stored.
    written_until: Timestamp,
    /// When the last checkpoint was cut. The store has swept what expired before.
    swept_until: Timestamp,
}

impl Keys {
    /// The entry under `key`, unless it has expired.
    pub(crate) fn get(&mut self, key: &Key, now: Timestamp) -> Result<Option<&KeyEntry>, Failure> {
        let entry = match self.fresh.get(&key.0).or_else(|| self.frozen.get(&key.0)) {
            None if self.stored_until > now => match self.known.get(&key.0) {
                Some(answer) => answer.as_ref(),
                None => {
                    if let Some(reason) = self.unreadable.get(&key.0) {
                        refuse!(PreconditionFailed, "the key index cannot be read: {reason}");
                    }
                    // Whoever waits asks again after the read that is under way.
                    if !self.reading {
                        self.wanted.push(key.0.clone());
                    }
                    return Err(Failure::Stalled);
                }
            },
            recent => recent,
        };
        Ok(entry.filter(|entry| entry.expires > now))
    }

    pub(crate) fn put(&mut self, key: Key, entry: KeyEntry, context: &mut Context) {
        context.journal.write(&Record::Key { key: &key.0, value: &entry.value, expires: entry.expires });
        self.restore(key.0, entry, &mut context.memory);
    }

    pub(crate) fn restore(&mut self, key: Vec<u8>, entry: KeyEntry, memory: &mut Memory) {
        memory.add_fresh(ENTRY_BYTES + key.len() + entry.value.len(), 0);
        self.written_until = self.written_until.max(entry.expires);
        self.known.remove(&key);
        self.fresh.insert(key, entry);
    }

    /// One read for all the keys that were missed.
    pub(crate) fn take_read(&mut self) -> Option<Read> {
        if self.wanted.is_empty() {
            return None;
        }
        self.reading = true;
        Some(Read::Keys { keys: mem::take(&mut self.wanted), epoch: self.epoch })
    }

    /// Takes in the answer to a read that began in `epoch`.
    pub(crate) fn loaded(&mut self, epoch: u64, keys: Vec<Vec<u8>>, entries: Vec<Option<KeyEntry>>) {
        self.reading = false;
        if self.known.len() > MAX_KNOWN.max(2 * keys.len()) {
            self.known = Map::default();
        }
        if epoch == self.epoch {
            self.known.extend(keys.into_iter().zip(entries));
        }
    }

    pub(crate) fn written_until(&self) -> Timestamp {
        self.written_until
    }

    /// Whether keys expire that the store has yet to hear of.
    pub(crate) fn may_hold_garbage(&self, now: Timestamp) -> bool {
        self.stored_until > self.swept_until && now > self.swept_until.after(SWEEP_EVERY_MS)
    }

    /// Whether a read is about to begin, and can take more keys.
    pub(crate) fn is_gathering(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub(crate) fn failed(&mut self, keys: Vec<Vec<u8>>, reason: String) {
        let reason: Arc<str> = reason.into();
        self.reading = false;
        self.unreadable = keys.into_iter().map(|key| (key, reason.clone())).collect();
    }

    pub(crate) fn restore_stored_until(&mut self, until: Timestamp) {
        (self.stored_until, self.written_until) = (until, until);
    }

    /// Sets the fresh keys aside for a checkpoint.
    pub(crate) fn freeze(&mut self, now: Timestamp) -> Box<dyn Iterator<Item = (Vec<u8>, KeyEntry)> + Send> {
        self.swept_until = now;
        self.frozen = Arc::new(mem::take(&mut self.fresh));
        // Copied on the checkpoint's thread, when it first asks.
        Box::new(std::iter::once(self.frozen.clone()).flat_map(|frozen| {
            let mut writes: Vec<_> = frozen.iter().map(|(key, entry)| (key.clone(), entry.clone())).collect();
            writes.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            writes
        }))
    }

    /// The checkpoint is on disk. Returns the frozen keys, so that they can be freed outside the lock.
    pub(crate) fn commit(&mut self) -> Arc<dyn Send + Sync> {
        if !self.frozen.is_empty() {
            self.stored_until = self.written_until;
            self.epoch += 1;
            self.known.retain(|key, _| !self.frozen.contains_key(key));
        }
        mem::take::<Arc<Map<_, _>>>(&mut self.frozen)
    }

    /// The checkpoint failed: what was frozen is fresh again, unless it has been written over.
    pub(crate) fn thaw(&mut self, memory: &mut Memory) {
        for (key, entry) in Arc::unwrap_or_clone(mem::take(&mut self.frozen)) {
            if !self.fresh.contains_key(&key) {
                self.restore(key, entry, memory);
            }
        }
    }
}
