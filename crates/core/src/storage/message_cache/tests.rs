//! Random arrivals, removals, late reads and checkpoints, checked against one map of the live messages.

use fastrand::Rng;

use super::*;
use crate::message::Parts;
use crate::options::{Limits, Options};

const SERIES: SeriesId = SeriesId(256);

struct Trial {
    cache: MessageCache,
    context: Context,
    messages: BTreeMap<u64, Message>,
    live: Positions,
    next: u64,
    disk: BTreeMap<u64, Item>,
    /// The checkpoint that is under way, and whether the disk has it yet.
    cut: Option<(Vec<Item>, bool)>,
    /// What the disk has found, on its way back, with where each read began.
    found: Vec<(u64, Vec<Item>)>,
}

impl Trial {
    fn new() -> Self {
        Self {
            cache: MessageCache::default(),
            context: Context::new(Options { cold_budget_bytes: 8 << 10, ..Options::default() }, Limits::default()),
            messages: BTreeMap::new(),
            live: Positions::default(),
            next: 0,
            disk: BTreeMap::new(),
            cut: None,
            found: Vec::new(),
        }
    }

    fn step(&mut self, checkpoint_weight: u32, random: &mut Rng) {
        let chosen = if random.bool() { self.live.first() } else { random.choice(self.messages.keys().copied()) };
        match (random.u32(..200 + checkpoint_weight), chosen) {
            (0..70, _) | (_, None) => self.push(random),
            (70..125, Some(sequence)) => self.remove(sequence),
            (125..150, Some(sequence)) => _ = self.need(sequence),
            (150..155, Some(sequence)) => self.cache.release(sequence, &mut self.context.memory),
            (155..160, _) => self.cache.read_ahead(SERIES, &self.live, &mut self.context),
            (160..178, _) => self.read(random),
            (178..196, _) => self.answer(random),
            (196..199, _) => self.cache.evict(&mut self.context.memory),
            (199, _) => self.purge_some(random),
            _ => self.checkpoint(random),
        }
    }

    fn push(&mut self, random: &mut Rng) {
        let sequence = self.next + if random.u8(..20) == 0 { random.u64(..100) } else { 0 };
        self.next = sequence + 1;
        let message =
            Parts { body: &sequence.to_le_bytes().repeat(random.usize(1..20)), ..Parts::default() }.assemble();
        self.messages.insert(sequence, message.clone());
        self.live.insert(sequence);
        self.cache.push(Item { sequence, enqueued: Timestamp(sequence), message }, false, &mut self.context.memory);
    }

    fn remove(&mut self, sequence: u64) {
        self.messages.remove(&sequence);
        self.live.remove(sequence);
        self.cache.remove(sequence, 0, &mut self.context.memory);
    }

    fn purge_some(&mut self, random: &mut Rng) {
        self.messages.retain(|sequence, _| random.u8(..4) > 0 || !self.live.remove(*sequence));
        self.cache.retain(&self.live, &mut self.context.memory);
    }

    /// Returns whether the message is at hand.
    fn need(&mut self, sequence: u64) -> bool {
        let Ok(entry) = self.cache.need(SERIES, || &self.live, sequence, &mut self.context) else {
            assert!(!self.context.reads.is_empty() || !self.found.is_empty(), "{sequence} waits for no read");
            return false;
        };
        assert_eq!((entry.enqueued, entry.message), (Timestamp(sequence), &self.messages[&sequence]));
        true
    }

    fn read(&mut self, random: &mut Rng) {
        if let Some(ReadRequest::Items { ranges, .. }) = self.context.reads.pop_front() {
            let stored = ranges.iter().flat_map(|range| self.disk.range(range.clone()));
            self.found.push((ranges[0].start, stored.take(random.usize(1..9)).map(|(_, item)| item.clone()).collect()));
        }
    }

    fn answer(&mut self, random: &mut Rng) {
        if let Some(index) = random.choice(0..self.found.len()) {
            let (start, items) = self.found.swap_remove(index);
            self.cache.loaded(SERIES, start, items, &self.live, &mut self.context.memory);
        }
    }

    fn checkpoint(&mut self, random: &mut Rng) {
        match self.cut.take() {
            None => {
                let items: Vec<Item> = self.cache.freeze().into_iter().flat_map(FrozenItems::into_items).collect();
                assert!(items.is_sorted_by_key(|item| item.sequence));
                assert!(items.iter().all(|item| self.live.contains(item.sequence)), "garbage is written");
                self.context.memory.cut();
                self.cut = Some((items, false));
            }
            Some((_, false)) if random.u8(..4) == 0 => self.cache.thaw(&self.live, &mut self.context.memory),
            Some((items, false)) => {
                for item in items {
                    assert!(self.disk.insert(item.sequence, item).is_none(), "a message is written twice");
                }
                self.cut = Some((Vec::new(), true));
            }
            Some((_, true)) => drop(self.cache.checkpoint_written()),
        }
    }

    fn finish_reads(&mut self, random: &mut Rng) {
        while !self.context.reads.is_empty() || !self.found.is_empty() {
            self.read(random);
            self.answer(random);
        }
    }
}

#[test]
fn every_live_message_is_one_read_away_and_an_empty_lane_holds_no_memory() {
    for seed in 0..60 {
        let (mut trial, mut random) = (Trial::new(), Rng::with_seed(seed));
        let checkpoint_weight = random.choice([0, 1, 10, 40]).unwrap();
        for _ in 0..1500 {
            trial.step(checkpoint_weight, &mut random);
            assert_eq!(trial.cache.held_bytes(), trial.context.memory.held_bytes(), "seed {seed}");
        }
        trial.finish_reads(&mut random);
        while let Some(sequence) = random.choice(trial.messages.keys().copied()) {
            trial.need(sequence);
            trial.finish_reads(&mut random);
            assert!(trial.need(sequence), "seed {seed}: a read has not brought {sequence}");
            trial.remove(sequence);
        }
        assert_eq!((trial.context.memory.held_bytes(), trial.cache.is_reading()), ((0, 0), false), "seed {seed}");
    }
}
