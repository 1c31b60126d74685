//! A random user of the store, with a plain model of what the store must hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use weirmq_store::fake::FakeDisk;
use weirmq_store::{Checkpoint, Item, KeyWrite, Options, Result, Store, Timer, TimerKey};

use crate::harness::{key, open_with, stream};

#[derive(Clone, Default)]
struct Lane {
    live: BTreeSet<u64>,
    items: BTreeMap<u64, Item>,
    timers: BTreeMap<TimerKey, Timer>,
}

/// What a checkpoint holds. Its state is its place in `User::cuts`.
#[derive(Clone, Default)]
struct Cut {
    batches: usize,
    lanes: BTreeMap<u64, Lane>,
    /// By id, the last write to each key that has not expired.
    keys: BTreeMap<u64, KeyWrite>,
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

const STREAMS: u64 = 5;
const KEYS: u64 = 300;

impl User {
    pub(crate) fn new(seed: u64) -> Self {
        let disk = FakeDisk::new(seed);
        let rng = Rng::with_seed(seed);
        Self { disk, rng, batches: vec![], synced: 0, cuts: vec![Cut::default()], stored: 0, next_position: 0 }
    }

    /// Opens the store, and panics unless it holds all that was promised and nothing else.
    pub(crate) fn recover(&mut self) -> Result<Store> {
        let (store, mut replayed) = open_with(Arc::new(self.disk.clone()), Options::tiny())?;
        let state = replayed.first().and_then(|bytes| str::from_utf8(bytes.strip_prefix(b"cut ")?).ok()?.parse().ok());
        replayed.drain(..usize::from(state.is_some()));
        let stored = state.unwrap_or(0);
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
        for id in 0..STREAMS {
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
        let keys: Vec<_> = (0..KEYS).map(|id| key(1, &id.to_string(), 0).key).collect();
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
        let (rng, number) = (&mut self.rng, self.cuts.len());
        let mut cut = Cut { batches: self.batches.len(), ..self.cuts[self.stored].clone() };
        let payloads: Vec<Arc<[u8]>> = (0..12).map(|_| vec![rng.u8(..); rng.usize(..120)].into()).collect();
        let mut streams = Vec::new();
        for id in 0..STREAMS {
            let mut lane = cut.lanes.remove(&id).unwrap_or_default();
            if rng.u8(..25) == 0 {
                continue;
            }
            let (mut items, mut timers) = (Vec::new(), Vec::new());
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
            streams.push(weirmq_store::Stream { timers_from, ..stream(id, lane.live.clone(), items, timers) });
            cut.lanes.insert(id, lane);
        }
        let mut keys = Vec::new();
        for _ in 0..rng.usize(..60) {
            let id = rng.u64(..KEYS);
            let expires_ms = cut.keys.get(&id).map_or(number as u64, |old| old.expires_ms) + rng.u64(..=id / 10);
            keys.push(KeyWrite { value: rng.u32(..).to_le_bytes().into(), ..key(1, &id.to_string(), expires_ms) });
            cut.keys.insert(id, keys[keys.len() - 1].clone());
        }
        cut.keys.retain(|_, write| write.expires_ms >= number as u64);
        self.cuts.push(cut);
        store.archive.checkpoint(Checkpoint {
            mark: store.journal.mark(),
            now_ms: number as u64,
            state: format!("cut {number}").into_bytes(),
            streams,
            keys,
            key_scopes: vec![1],
        })?;
        self.stored = number;
        Ok(())
    }
}
