//! Random writes, late reads and checkpoints, checked against one map of all that was written.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;
use crate::ids::ConnectionId;

const KEYS: u8 = 12;

type Entries = BTreeMap<Vec<u8>, KeyEntry>;

fn key(number: u8) -> Key {
    Key::deduplication(1, &[number])
}

/// What the disk has found, on its way back.
struct Found {
    lookup: u64,
    entries: Vec<Option<KeyEntry>>,
}

#[derive(Default)]
struct Trial {
    cache: KeyCache,
    memory: Memory,
    now: Timestamp,
    written: BTreeMap<Vec<u8>, IdEntry>,
    disk: Entries,
    /// The checkpoint that is under way, and whether the disk has it yet.
    cut: Option<(Entries, bool)>,
    reads: VecDeque<ReadRequest>,
    found: Vec<Found>,
    /// What each waiter has asked for since it last released.
    asked: BTreeSet<(Waiter, u8)>,
}

impl Trial {
    fn step(&mut self, random: &mut Rng) {
        let waiter = Waiter::Command(ConnectionId(random.u64(..3)));
        match random.u8(..16) {
            0..2 => self.write(random),
            2 => self.now.0 += random.u64(..40),
            3..6 => self.ask(waiter, random),
            6..8 => self.read(),
            8..10 if !self.found.is_empty() => {
                let Found { lookup, entries } = self.found.swap_remove(random.usize(..self.found.len()));
                self.cache.answer(lookup, Ok(entries));
            }
            10 => {
                self.cache.release(waiter);
                self.asked.retain(|(asker, _)| *asker != waiter);
            }
            _ => self.checkpoint(random),
        }
    }

    /// As in the broker, an entry outlasts the one that it replaces.
    fn write(&mut self, random: &mut Rng) {
        let key = key(random.u8(..KEYS));
        let start = self.written.get(key.as_stored()).map_or(self.now, |old| old.expires.max(self.now));
        let entry = IdEntry::new(&random.u32(..).to_le_bytes(), start.after(random.u64(1..100)));
        self.written.insert(key.as_stored().to_vec(), entry.clone());
        self.cache.restore(key, entry, &mut self.memory);
    }

    fn ask(&mut self, waiter: Waiter, random: &mut Rng) {
        let is_unknown = |number: &u8| self.cache.get(waiter, &key(*number), self.now) == Lookup::Unknown;
        let numbers: Vec<u8> = (0..KEYS).filter(|_| random.bool()).filter(is_unknown).collect();
        self.asked.extend(numbers.iter().map(|number| (waiter, *number)));
        self.cache.request(waiter, numbers.into_iter().map(key).collect(), &mut self.reads);
    }

    fn read(&mut self) {
        if let Some(ReadRequest::Keys { keys, lookup }) = self.reads.pop_front() {
            let entries = keys.iter().map(|key| self.disk.get(key.as_stored()).cloned()).collect();
            self.found.push(Found { lookup, entries });
        }
    }

    fn checkpoint(&mut self, random: &mut Rng) {
        match self.cut.take() {
            None => self.cut = Some((self.cache.freeze(self.now).collect(), false)),
            Some((_, false)) if random.u8(..4) == 0 => self.cache.thaw(&mut self.memory),
            Some((entries, false)) => {
                self.disk.extend(entries);
                self.disk.retain(|_, entry| entry.expires > self.now);
                self.cut = Some((Entries::new(), true));
            }
            Some((_, true)) => drop(self.cache.checkpoint_written()),
        }
    }

    fn is_under_way(&self, lookup: u64) -> bool {
        self.found.iter().any(|found| found.lookup == lookup)
            || self.reads.iter().any(|read| matches!(read, ReadRequest::Keys { lookup: own, .. } if *own == lookup))
    }

    fn is_right(&self, waiter: Waiter, number: u8) -> bool {
        let key = key(number);
        match self.cache.get(waiter, &key, self.now) {
            Lookup::Known(entry) => entry == self.written.get(key.as_stored()).filter(|entry| entry.expires > self.now),
            Lookup::Reading(lookup) => self.is_under_way(lookup),
            Lookup::Unknown => !self.asked.contains(&(waiter, number)),
            Lookup::Unreadable(_) => false,
        }
    }
}

#[test]
fn what_is_known_is_the_last_write_and_no_waiter_has_to_ask_twice() {
    for seed in 0..40 {
        let (mut trial, mut random) = (Trial::default(), Rng::with_seed(seed));
        for step in 0..500 {
            trial.step(&mut random);
            assert_eq!(trial.cache.check(), Ok(()));
            for waiter in (0..3).map(ConnectionId).map(Waiter::Command) {
                assert!((0..KEYS).all(|number| trial.is_right(waiter, number)), "seed {seed}, step {step}");
            }
        }
    }
}

#[test]
fn a_failed_read_is_reported_to_its_waiter_until_that_releases() {
    let (mut cache, mut reads) = (KeyCache::default(), VecDeque::new());
    let (waiter, now) = (Waiter::Command(ConnectionId(1)), Timestamp(0));
    cache.restore_stored_until(Timestamp::NEVER);
    let lookup = cache.request(waiter, vec![key(0)], &mut reads).unwrap();
    cache.answer(lookup, Err("damaged".to_owned()));
    assert_eq!(cache.get(waiter, &key(0), now), Lookup::Unreadable("damaged"));
    cache.release(waiter);
    assert_eq!(cache.get(waiter, &key(0), now), Lookup::Unknown);
}
