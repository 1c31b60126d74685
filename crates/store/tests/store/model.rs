//! A random user of the store, with a plain model of what the store must hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use weirmq_store::fake::FakeDisk;
use weirmq_store::{
    Coverage, Item, KeyWrite, Options, Recovered, Result, Series, StateEntry, Store, Timer, TimerKey, Update,
};

use crate::harness::{entry, everything, key, series};

#[derive(Clone, Default)]
struct Lane {
    live: BTreeSet<u64>,
    items: BTreeMap<u64, Item>,
    timers: BTreeMap<TimerKey, Timer>,
}

/// What a checkpoint holds.
#[derive(Clone, Default)]
struct Cut {
    batches: usize,
    /// The key "cut" has its place in `User::cuts`.
    state: BTreeMap<Vec<u8>, Vec<u8>>,
    lanes: BTreeMap<u64, Lane>,
    /// The ids of the lower half of the keys are in the first scope, and those of the upper half in the second.
    scopes: [u64; 2],
    /// By id, the last write to each key that has not expired.
    keys: BTreeMap<u64, KeyWrite>,
}

impl Cut {
    fn key(&self, id: u64, expires_ms: u64) -> KeyWrite {
        key(self.scopes[usize::from(id >= KEYS / 2)], &id.to_string(), expires_ms)
    }
}

pub(crate) struct User {
    pub(crate) disk: FakeDisk,
    rng: Rng,
    batches: Vec<Vec<u8>>,
    synced: usize,
    /// Every checkpoint that was tried, and the one that stands.
    cuts: Vec<Cut>,
    stored: usize,
    next_position: u64,
}

const SERIES: u64 = 5;
const KEYS: u64 = 300;

impl User {
    pub(crate) fn new(seed: u64) -> Self {
        let disk = FakeDisk::new(seed);
        let rng = Rng::with_seed(seed);
        Self {
            disk,
            rng,
            batches: vec![],
            synced: 0,
            cuts: vec![Cut { scopes: [1, 2], ..Cut::default() }],
            stored: 0,
            next_position: 0,
        }
    }

    /// Opens the store, and panics unless it holds all that was promised and nothing else.
    pub(crate) fn recover(&mut self) -> Result<Store> {
        let (mut state, mut replayed) = (Vec::new(), Vec::new());
        let store = weirmq_store::recover(Arc::new(self.disk.clone()), Options::tiny(), &mut |recovered| {
            match recovered {
                Recovered::Entry { key, value } if replayed.is_empty() => state.push((key.to_vec(), value.to_vec())),
                Recovered::Entry { .. } => panic!("an entry follows a batch"),
                Recovered::Records(batch) => replayed.push(batch.to_vec()),
            }
            Ok(())
        })?;
        let number = state.iter().find(|(key, _)| key == b"cut");
        let stored = number.map_or(0, |(_, value)| str::from_utf8(value).unwrap().parse().unwrap());
        assert_eq!(state, Vec::from_iter(self.cuts[stored].state.clone()));
        assert!(stored >= self.stored, "a checkpoint is lost");
        let start = self.cuts[stored].batches;
        assert!(start + replayed.len() >= self.synced, "a synced batch is lost");
        assert!(self.batches[start..].starts_with(&replayed), "a batch is invented");
        self.batches.truncate(start + replayed.len());
        (self.stored, self.synced) = (stored, self.batches.len());
        self.verify(&store)?;
        Ok(store)
    }

    pub(crate) fn verify(&mut self, store: &Store) -> Result<()> {
        for id in 0..SERIES {
            let lane = self.cuts[self.stored].lanes.get(&id).cloned().unwrap_or_default();
            let (mut found, mut from) = (Vec::new(), 0);
            loop {
                let ranges = [from..from + 7, from + 7..u64::MAX];
                found.extend(store.reader.items(id, &ranges, self.rng.usize(..3000))?);
                match found.last().map(|item| item.position + 1).filter(|&next| next > from) {
                    Some(next) => from = next,
                    None => break,
                }
            }
            assert_eq!(found, lane.items.into_values().collect::<Vec<_>>());
            let (mut found, mut from) = (Vec::new(), Some(TimerKey::MIN));
            while let Some(key) = from {
                let (timers, next) = store.reader.timers(id, key, self.rng.usize(..3000))?;
                found.extend(timers);
                from = next;
            }
            assert_eq!(found, lane.timers.into_values().collect::<Vec<_>>());
        }
        let keys: Vec<_> = (0..KEYS).map(|id| self.cuts[self.stored].key(id, 0).key).collect();
        for (id, value) in (0..).zip(store.reader.keys(&keys)?) {
            let wanted = self.cuts[self.stored].keys.get(&id).map(|write| (write.value.clone(), write.expires_ms));
            assert_eq!(value.filter(|(_, expires_ms)| *expires_ms >= self.stored as u64), wanted, "key {id}");
        }
        Ok(())
    }

    pub(crate) fn step(&mut self, store: &mut Store) -> Result<()> {
        match self.rng.u8(..12) {
            0..4 => {
                let longest = if self.rng.u8(..6) == 0 { 20_000 } else { 700 };
                let mut batch = vec![self.rng.u8(..); self.rng.usize(..longest)];
                batch.extend(self.rng.u64(..).to_le_bytes());
                let appended = store.journal.append(&batch);
                if !appended.as_ref().is_err_and(|error| error.is_full()) {
                    self.batches.push(batch);
                }
                appended
            }
            4..6 => self.sync(store),
            6 => store.allocator.top_up().map(drop),
            7 => store.archive.compact().map(drop),
            8 => store.archive.compact_under_load(0).map(drop),
            _ => self.checkpoint(store),
        }
    }

    fn sync(&mut self, store: &mut Store) -> Result<()> {
        store.journal.sync()?;
        self.synced = self.batches.len();
        Ok(())
    }

    fn checkpoint(&mut self, store: &mut Store) -> Result<()> {
        self.sync(store)?;
        let (number, is_complete) = (self.cuts.len(), self.rng.u8(..4) == 0);
        let mut cut = Cut { batches: self.batches.len(), ..self.cuts[self.stored].clone() };
        let state = self.change_state(&mut cut, number, is_complete);
        let series = self.change_lanes(&mut cut, is_complete);
        let mut keys = self.write_keys(&mut cut, number as u64);
        let mut dropped_scopes = Vec::new();
        if self.rng.u8(..10) == 0 {
            dropped_scopes.push(cut.scopes[1]);
            cut.scopes[1] += 1;
            cut.keys.retain(|&id, _| id < KEYS / 2);
            keys.extend(self.write_keys(&mut cut, number as u64));
        }
        let coverage = if is_complete { everything(&cut.scopes) } else { Coverage::Changes { dropped_scopes } };
        self.cuts.push(cut);
        store.archive.update(Update {
            mark: store.journal.mark(),
            now_ms: number as u64,
            state,
            series,
            keys,
            coverage,
        })?;
        self.stored = number;
        Ok(())
    }

    fn change_state(&mut self, cut: &mut Cut, number: usize, is_complete: bool) -> Vec<StateEntry> {
        let (rng, mut changes) = (&mut self.rng, BTreeMap::from([entry("cut", &number.to_string())]));
        let longest = if rng.u8(..4) == 0 { 2000 } else { 400 };
        for _ in 0..rng.usize(..20) {
            let value = (rng.u8(..4) > 0).then(|| vec![rng.u8(..); rng.usize(..longest)]);
            changes.insert(vec![rng.u8(..12); rng.usize(..4)], value);
        }
        for (key, value) in changes.clone() {
            match value {
                Some(value) => cut.state.insert(key, value),
                None => cut.state.remove(&key),
            };
        }
        if is_complete {
            changes = cut.state.clone().into_iter().map(|(key, value)| (key, Some(value))).collect();
        }
        changes.into_iter().collect()
    }

    fn change_lanes(&mut self, cut: &mut Cut, is_complete: bool) -> Vec<Series> {
        let length = |rng: &mut Rng| if rng.u8(..12) == 0 { rng.usize(250..500) } else { rng.usize(..120) };
        let payloads: Vec<Arc<[u8]>> = (0..12).map(|_| vec![self.rng.u8(..); length(&mut self.rng)].into()).collect();
        let mut listed = Vec::new();
        for id in 0..SERIES {
            match self.rng.u8(..25) {
                0 => {
                    cut.lanes.remove(&id);
                    listed.extend((!is_complete).then(|| series(id, [], vec![], vec![])));
                }
                1..8 if !is_complete => {}
                _ => listed.push(self.change_lane(id, cut.lanes.entry(id).or_default(), &payloads)),
            }
        }
        listed
    }

    fn change_lane(&mut self, id: u64, lane: &mut Lane, payloads: &[Arc<[u8]>]) -> Series {
        let (rng, mut items, mut timers) = (&mut self.rng, Vec::new(), Vec::new());
        for payload in payloads.iter().take(rng.usize(..=payloads.len())).cloned() {
            self.next_position += rng.u64(1..3);
            let position = self.next_position;
            lane.live.insert(position);
            if id != 0 {
                items.push(Item { position, enqueued_ms: rng.u64(..3) << 40, payload: payload.clone() });
            }
            if id < 3 {
                let key = TimerKey { due_ms: rng.u64(..1000), position, note: rng.u32(..2) };
                timers.push(Timer { key, payload: (id == 0).then_some(payload) });
            }
        }
        let deaths = if rng.u8(..8) == 0 { 0.8 } else { 0.05 };
        lane.live.retain(|_| rng.f64() > deaths);
        let timers_from = (rng.u8(..30) > 0).then(|| TimerKey { due_ms: rng.u64(..300), ..TimerKey::MIN });
        lane.timers.retain(|key, _| timers_from.is_some_and(|from| *key >= from));
        lane.items.extend(items.iter().map(|item| (item.position, item.clone())));
        lane.timers.extend(timers.iter().map(|timer| (timer.key, timer.clone())));
        lane.items.retain(|position, _| lane.live.contains(position));
        lane.timers.retain(|key, _| lane.live.contains(&key.position));
        Series { timers_from, ..series(id, lane.live.clone(), items, timers) }
    }

    fn write_keys(&mut self, cut: &mut Cut, now_ms: u64) -> Vec<KeyWrite> {
        let (rng, mut keys) = (&mut self.rng, Vec::new());
        for _ in 0..rng.usize(..60) {
            let id = rng.u64(..KEYS);
            let expires_ms = cut.keys.get(&id).map_or(now_ms, |old| old.expires_ms) + rng.u64(..=id / 10);
            keys.push(KeyWrite { value: rng.u32(..).to_le_bytes().into(), ..cut.key(id, expires_ms) });
            cut.keys.insert(id, keys[keys.len() - 1].clone());
        }
        cut.keys.retain(|_, write| write.expires_ms >= now_ms);
        keys
    }
}
