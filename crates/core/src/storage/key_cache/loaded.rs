//! What one waiter has asked the key index, and the answers so far.

use super::{IdEntry, Key, KeyEntry, KeyMap, Lookup};

const PREFETCHED_AT_ONCE: usize = 32;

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
    Newer(IdEntry),
}

struct Asked {
    lookup: u64,
    /// In the order of the request, so that the reader's thread has no keys to search for under the lock.
    answer: Option<Result<Vec<Option<IdEntry>>, String>>,
}

/// A key that has been asked for.
pub(super) struct Found<'a> {
    pub(super) lookup: Lookup<'a>,
    next: &'a [(Key, Source)],
}

impl Found<'_> {
    /// Keys are used in the order in which they were asked for. Every so often, these are the next.
    #[inline]
    pub(super) fn next_keys(&self) -> impl Iterator<Item = &Key> {
        self.next.iter().map(|(key, _)| key)
    }
}

impl Loaded {
    #[inline]
    pub(super) fn find(&self, key: &Key) -> Option<Found<'_>> {
        let place = self.keys.place_of(key)?;
        let rest = &self.keys.entries()[place..];
        let next_count = if place.is_multiple_of(PREFETCHED_AT_ONCE) { PREFETCHED_AT_ONCE + 1 } else { 0 };
        let found = Found { lookup: self.look_at(&rest[0].1), next: &rest[..next_count.min(rest.len())] };
        self.keys.prefetch(found.next_keys());
        Some(found)
    }

    #[inline]
    fn look_at<'a>(&'a self, source: &'a Source) -> Lookup<'a> {
        match source {
            Source::Newer(entry) => Lookup::Known(Some(entry)),
            &Source::Answer { lookup_index, place } => match &self.lookups[lookup_index] {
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
    pub(super) fn ask(&mut self, lookup: u64, keys: impl ExactSizeIterator<Item = Key>) -> Vec<Key> {
        let (mut asked, lookup_index) = (Vec::with_capacity(keys.len()), self.lookups.len());
        self.keys.reserve(keys.len());
        for key in keys {
            if self.keys.get(&key).is_none() {
                self.keys.insert(key.clone(), Source::Answer { lookup_index, place: asked.len() });
                asked.push(key);
            }
        }
        self.lookups.push(Asked { lookup, answer: None });
        asked
    }

    /// An answer to a lookup from before the waiter's last release is dropped.
    pub(super) fn answer(&mut self, lookup: u64, entries: Result<Vec<Option<KeyEntry>>, String>) {
        if let Ok(index) = self.lookups.binary_search_by_key(&lookup, |asked| asked.lookup) {
            let keep = |entry: &Option<KeyEntry>| entry.as_ref().map(|entry| IdEntry::new(&entry.value, entry.expires));
            self.lookups[index].answer = Some(entries.map(|entries| entries.iter().map(keep).collect()));
        }
    }

    /// Takes over those entries that it may have read before they were written.
    pub(super) fn update(&mut self, written: &KeyMap<IdEntry>) {
        for (key, source) in self.keys.iter_mut() {
            if let Some(entry) = written.get(key) {
                *source = Source::Newer(entry.clone());
            }
        }
    }

    pub(super) fn unanswered(&self) -> impl Iterator<Item = u64> {
        self.lookups.iter().filter(|asked| asked.answer.is_none()).map(|asked| asked.lookup)
    }
}
