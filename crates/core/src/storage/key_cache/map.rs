//! A hash map of keys in the order of their arrival, which can fetch the slots of many keys at once.
//!
//! Nearly every search of a large map misses the processor's cache. A general map makes each search wait for that, and
//! each insertion once more. Here one line serves both, and [`prefetch`](KeyMap::prefetch) waits for dozens together.

use std::hint;

use super::Key;

const MIN_SLOTS: usize = 8;
const EMPTY: u32 = 0;

pub(super) struct KeyMap<T> {
    entries: Vec<(Key, T)>,
    /// A power of two, at most half in use, and probed in turn. Each has its entry's place plus one in the bits of
    /// [`mask`](Self::mask), and a part of the hash in the others.
    slots: Vec<u32>,
}

impl<T> Default for KeyMap<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), slots: Vec::new() }
    }
}

impl<T> KeyMap<T> {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn entries(&self) -> &[(Key, T)] {
        &self.entries
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (&Key, &mut T)> {
        self.entries.iter_mut().map(|(key, value)| (&*key, value))
    }

    #[inline]
    pub(super) fn get(&self, key: &Key) -> Option<&T> {
        Some(&self.entries[self.place_of(key)?].1)
    }

    /// Where the key is among the [entries](Self::entries).
    #[inline]
    pub(super) fn place_of(&self, key: &Key) -> Option<usize> {
        if self.is_empty() { None } else { self.search(key).ok() }
    }

    /// Brings the slots of these keys into the processor's cache.
    #[inline]
    pub(super) fn prefetch<'a>(&self, keys: impl Iterator<Item = &'a Key>) {
        if !self.is_empty() {
            hint::black_box(keys.fold(0, |any, key| any | self.slots[key.hash() as usize & self.mask()]));
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, key: Key, value: T) {
        self.reserve(1);
        match self.search(&key) {
            Ok(place) => self.entries[place].1 = value,
            Err(slot) => {
                self.slots[slot] = self.tag(&key) | (self.len() as u32 + 1);
                self.entries.push((key, value));
            }
        }
    }

    #[inline]
    pub(super) fn reserve(&mut self, count: usize) {
        self.entries.reserve(count);
        if 2 * (self.len() + count) > self.slots.len() {
            self.spread_over((2 * (self.len() + count)).next_power_of_two().max(MIN_SLOTS));
        }
    }

    #[cold]
    fn spread_over(&mut self, slot_count: usize) {
        self.slots = vec![EMPTY; slot_count];
        for (place, (key, _)) in self.entries.iter().enumerate() {
            if let Err(slot) = self.search(key) {
                self.slots[slot] = self.tag(key) | (place as u32 + 1);
            }
        }
    }

    /// The place of the key's entry, or else the free slot where it belongs.
    #[inline(always)]
    fn search(&self, key: &Key) -> Result<usize, usize> {
        let (mask, tag) = (self.mask(), self.tag(key));
        let mut slot = key.hash() as usize & mask;
        while self.slots[slot] != EMPTY {
            // With another tag, high bits remain.
            let number = (self.slots[slot] ^ tag) as usize;
            if number <= mask && self.entries[number - 1].0 == *key {
                return Ok(number - 1);
            }
            slot = (slot + 1) & mask;
        }
        Err(slot)
    }

    #[inline(always)]
    fn mask(&self) -> usize {
        self.slots.len() - 1
    }

    #[inline(always)]
    fn tag(&self, key: &Key) -> u32 {
        (key.hash() >> u32::BITS) as u32 & !(self.mask() as u32)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_holds_the_last_value_of_each_key_through_every_growth() {
        let (mut map, mut model, mut random) = (KeyMap::default(), BTreeMap::new(), fastrand::Rng::with_seed(1));
        let key = |number: u32| Key::deduplication(u64::from(number % 3), (number / 3).to_string().as_bytes());
        for value in 0..100_000 {
            let (written, sought) = (random.u32(..=value), random.u32(..=value));
            assert_eq!(map.get(&key(sought)), model.get(&sought));
            map.insert(key(written), value);
            model.insert(written, value);
        }
        assert_eq!(map.len(), model.len());
        assert!(
            model.iter().all(|(number, value)| map.get(&Key::from_stored(key(*number).as_stored())) == Some(value))
        );
    }
}
