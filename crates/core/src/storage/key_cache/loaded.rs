//! What one waiter has asked the key index, and the answers so far.

use indexmap::map::Entry;

use super::key::KeyMap;
use super::{Key, KeyEntry, Lookup};

#[derive(Default)]
pub(super) struct Loaded {
    keys: KeyMap<Source>,
    /// By ascending number.
    lookups: Vec<Asked>,
}

/// Where a key's entry is.
enum Source {
    /// At this `place` in the answer to one of the lookups.
    Answer { lookup_index: usize, place: usize },
    /// It has been written since it was asked for.
    Newer(KeyEntry),
}

struct Asked {
    lookup: u64,
    /// It is kept whole, so that the reader's thread has no keys to go through under the lock.
    answer: Option<Result<Vec<Option<KeyEntry>>, String>>,
}

impl Loaded {
    #[inline]
    pub(super) fn get(&self, key: &Key) -> Lookup<'_> {
        match self.keys.get(key) {
            None => Lookup::Unknown,
            Some(Source::Newer(entry)) => Lookup::Known(Some(entry)),
            Some(&Source::Answer { lookup_index, place }) => match &self.lookups[lookup_index] {
                Asked { lookup, answer: None } => Lookup::Reading(*lookup),
                Asked { answer: Some(Err(reason)), .. } => Lookup::Unreadable(reason),
                Asked { answer: Some(Ok(entries)), .. } => match entries.get(place) {
                    Some(entry) => Lookup::Known(entry.as_ref()),
                    None => Lookup::Unreadable("its answer is incomplete"),
                },
            },
        }
    }

    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    /// Notes a new lookup, and returns those of its keys that no other brings.
    pub(super) fn ask(&mut self, lookup: u64, keys: impl ExactSizeIterator<Item = Key>) -> Vec<Vec<u8>> {
        let (mut asked, lookup_index) = (Vec::with_capacity(keys.len()), self.lookups.len());
        self.keys.reserve(keys.len());
        for key in keys {
            if let Entry::Vacant(slot) = self.keys.entry(key) {
                let place = asked.len();
                asked.push(slot.key().as_stored().to_vec());
                slot.insert(Source::Answer { lookup_index, place });
            }
        }
        self.lookups.push(Asked { lookup, answer: None });
        asked
    }

    /// An answer to a lookup from before the waiter's last release is dropped.
    pub(super) fn answer(&mut self, lookup: u64, entries: Result<Vec<Option<KeyEntry>>, String>) {
        if let Ok(index) = self.lookups.binary_search_by_key(&lookup, |asked| asked.lookup) {
            self.lookups[index].answer = Some(entries);
        }
    }

    /// Takes over those entries that it may have read before they were written.
    pub(super) fn update(&mut self, written: &KeyMap<KeyEntry>) {
        for (key, source) in &mut self.keys {
            if let Some(entry) = written.get(key) {
                *source = Source::Newer(entry.clone());
            }
        }
    }

    pub(super) fn unanswered(&self) -> impl Iterator<Item = u64> {
        self.lookups.iter().filter(|asked| asked.answer.is_none()).map(|asked| asked.lookup)
    }
}
