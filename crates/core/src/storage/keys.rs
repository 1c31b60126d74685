//! Schedule ids and deduplication ids: the recent ones in memory, over the store's key index.

use std::sync::Arc;
use std::{iter, mem};

use super::record::Record;
use super::{KeyEntry, Memory, Read};
use crate::context::Context;
use crate::error::{Failure, refuse};
use crate::ids::{ExchangeId, Map};
use crate::time::Timestamp;

const ENTRY_BYTES: usize = 128;
const SWEEP_EVERY_MS: u64 = 30_000;
/// Far longer than a message that is due takes to be released.
const ERASED_FOR_MS: u64 = 24 * 60 * 60 * 1000;
/// Answers are kept only until the command that asked has been tried again.
const MAX_KNOWN: usize = 4096;
/// Several reads are shared among the readers, and the first answers are used while the others are sought.
const READS_PER_ROUND: usize = 8;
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
}

#[derive(Default)]
pub(crate) struct Keys {
    fresh: Map<Vec<u8>, KeyEntry>,
    frozen: Arc<Map<Vec<u8>, KeyEntry>>,
    /// What the index has answered.
    known: Map<Vec<u8>, Option<KeyEntry>>,
    /// The keys that the last round could not read, and why.
    unreadable: Map<Vec<u8>, Arc<str>>,
    /// Asked for, and not yet handed to the server.
    wanted: Vec<Vec<u8>>,
    /// How many reads are under way.
    reading: usize,
    /// How many keys they ask for, until the first is answered.
    unanswered_round: usize,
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
                    // Whoever waits asks again after the reads that are under way.
                    if self.reading == 0 {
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

    /// Writes over a schedule id that has expired, so that a step back of the clock cannot revive it.
    pub(crate) fn erase(&mut self, key: Key, context: &mut Context) {
        self.put(key, KeyEntry { value: Vec::new(), expires: context.now.wall.after(ERASED_FOR_MS) }, context);
    }

    pub(crate) fn restore(&mut self, key: Vec<u8>, entry: KeyEntry, memory: &mut Memory) {
        memory.add_fresh(ENTRY_BYTES + key.len() + entry.value.len(), 0);
        self.written_until = self.written_until.max(entry.expires);
        self.fresh.insert(key, entry);
    }

    /// Begins a round of reads for the keys that were missed, in the order in which they were.
    pub(crate) fn take_reads(&mut self) -> impl Iterator<Item = Read> + use<> {
        let (count, epoch) = (self.wanted.len(), self.epoch);
        let keys_per_read = count.div_ceil(READS_PER_ROUND).max(MIN_KEYS_PER_READ);
        self.reading += count.div_ceil(keys_per_read);
        self.unanswered_round += count;
        let mut wanted = mem::take(&mut self.wanted).into_iter();
        iter::from_fn(move || {
            (wanted.len() > 0).then(|| Read::Keys { keys: wanted.by_ref().take(keys_per_read).collect(), epoch })
        })
    }

    /// Takes in the answer to a read that began in `epoch`.
    pub(crate) fn loaded(&mut self, epoch: u64, keys: Vec<Vec<u8>>, entries: Vec<Option<KeyEntry>>) {
        self.end_read();
        if epoch == self.epoch {
            self.known.extend(keys.into_iter().zip(entries));
        }
    }

    pub(crate) fn failed(&mut self, keys: Vec<Vec<u8>>, reason: String) {
        self.end_read();
        let reason: Arc<str> = reason.into();
        self.unreadable.extend(keys.into_iter().map(|key| (key, reason.clone())));
    }

    /// By the first answer of a round, those of earlier rounds have been used.
    fn end_read(&mut self) {
        self.reading -= 1;
        if let round @ 1.. = mem::take(&mut self.unanswered_round) {
            self.unreadable = Map::default();
            if self.known.len() > MAX_KNOWN.max(2 * round) {
                self.known.clear();
                self.known.shrink_to(2 * MAX_KNOWN);
            }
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

    pub(crate) fn restore_stored_until(&mut self, until: Timestamp) {
        (self.stored_until, self.written_until) = (until, until);
    }

    /// Sets the fresh keys aside for a checkpoint.
    pub(crate) fn freeze(&mut self, now: Timestamp) -> Box<dyn Iterator<Item = (Vec<u8>, KeyEntry)> + Send> {
        self.swept_until = now;
        // Growing would hash every key again, and the next stretch is most likely like this one.
        let room = Map::with_capacity_and_hasher(self.fresh.len(), Default::default());
        self.frozen = Arc::new(mem::replace(&mut self.fresh, room));
        // Copied on the checkpoint's thread, when it first asks.
        Box::new(
            iter::once(self.frozen.clone())
                .flat_map(|frozen| frozen.iter().map(|(key, entry)| (key.clone(), entry.clone())).collect::<Vec<_>>()),
        )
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
