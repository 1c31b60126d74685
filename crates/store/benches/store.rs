//! Measures the store on the disk of the temporary directory.
//!
//! `cargo bench -p weirmq-store -- [journal] [backlog] [streams] [timers] [keys]`. Run one at a time for its memory.

#![allow(deprecated)]

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use roaring::RoaringTreemap;
use weirmq_store::{Checkpoint, Item, KeyWrite, Options, OsDisk, Store, Stream, Timer, TimerKey};

const MESSAGES: u64 = 20_000_000;
const PER_CHECKPOINT: u64 = 100_000;
const PAYLOAD_BYTES: usize = 240;

type Scenario = fn(&Path);

fn main() {
    let scenarios: [(&str, Scenario); 5] = [
        ("journal", journal),
        ("backlog", |path| backlog(path, 1)),
        ("streams", |path| backlog(path, 10_000)),
        ("timers", timers),
        ("keys", keys),
    ];
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, scenario) in
        scenarios.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|w| w == name))
    {
        println!("{name}");
        scenario(tempfile::tempdir().unwrap().path());
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        status.lines().filter(|line| line.starts_with("VmHWM")).for_each(|line| println!("  {line}"));
    }
}

fn open(path: &Path) -> Store {
    let start = Instant::now();
    let disk = Arc::new(OsDisk::open(path).unwrap());
    let store = weirmq_store::open(disk, Options::default(), &mut |_| Ok(())).unwrap();
    println!("  open: {:.1?}", start.elapsed());
    store
}

fn rate(what: &str, count: u64, start: Instant) {
    println!("  {what}: {:.0}/s", count as f64 / start.elapsed().as_secs_f64());
}

fn checkpoint(store: &mut Store, streams: Vec<Stream>, keys: Vec<KeyWrite>) {
    let mark = store.journal.mark();
    store
        .archive
        .checkpoint(Checkpoint { mark, now_ms: 0, state: vec![], streams, keys, key_scopes: vec![1] })
        .unwrap();
    while store.archive.compact().unwrap() {}
}

fn stream(id: u64, end: u64) -> Stream {
    let mut live = RoaringTreemap::new();
    live.insert_range(..end);
    Stream {
        id,
        live,
        timers_from: Some(TimerKey::MIN),
        items: Box::new([].into_iter()),
        timers: Box::new([].into_iter()),
    }
}

fn journal(path: &Path) {
    let mut store = open(path);
    let plain = std::fs::File::create(path.join("plain")).unwrap();
    (0..2000).for_each(|page| plain.write_all_at(&[0; 4096], page * 4096).unwrap());
    plain.sync_all().unwrap();
    let (mut ours, mut floor) = (Vec::<Duration>::new(), Vec::<Duration>::new());
    for page in 0..2000 {
        while store.allocator.top_up().unwrap() {}
        let start = Instant::now();
        store.journal.append(&[1; 4000]).and_then(|()| store.journal.sync()).unwrap();
        ours.push(start.elapsed());
        let start = Instant::now();
        plain.write_all_at(&[1; 4096], page * 4096).and_then(|()| plain.sync_data()).unwrap();
        floor.push(start.elapsed());
    }
    ours.sort();
    floor.sort();
    println!("  lone synced 4 KiB, p50: {:.0?}, against {:.0?} for a zero-filled file", ours[1000], floor[1000]);
    let (start, batch) = (Instant::now(), vec![1; 250_000]);
    for round in 0..8000 {
        store.journal.append(&batch).and_then(|()| store.journal.sync()).unwrap();
        while store.allocator.top_up().unwrap() {}
        if round % 256 == 255 {
            checkpoint(&mut store, vec![], vec![]);
        }
    }
    rate("MB in synced batches of 250 kB, with allocation and checkpoints", 2000, start);
}

fn backlog(path: &Path, streams: u64) {
    let (mut store, start, each) = (open(path), Instant::now(), PER_CHECKPOINT / streams);
    for from in (0..MESSAGES / streams).step_by(each as usize) {
        let item = |position| Item { position, enqueued_ms: position / 500, payload: [1; PAYLOAD_BYTES].into() };
        let filled = |id| Stream { items: Box::new((from..from + each).map(item)), ..stream(id, from + each) };
        checkpoint(&mut store, (0..streams).map(filled).collect(), vec![]);
    }
    rate("items stored", MESSAGES, start);
    drop(store);
    let (store, start) = (open(path), Instant::now());
    for id in 0..streams {
        let mut rest = 0..MESSAGES / streams;
        while !rest.is_empty() {
            rest.start += store.reader.items(id, std::slice::from_ref(&rest), 256 << 10).unwrap().len() as u64;
        }
    }
    rate("items read", MESSAGES, start);
}

fn timers(path: &Path) {
    let (mut store, start, mut rng) = (open(path), Instant::now(), Rng::with_seed(1));
    for from in (0..MESSAGES).step_by(PER_CHECKPOINT as usize) {
        let key = |position| TimerKey { due_ms: rng.u64(..86_400_000), position, note: 0 };
        let mut keys: Vec<TimerKey> = (from..from + PER_CHECKPOINT).map(key).collect();
        keys.sort_unstable();
        let timers = Box::new(keys.into_iter().map(|key| Timer { key, payload: Some([1; PAYLOAD_BYTES].into()) }));
        checkpoint(&mut store, vec![Stream { timers, ..stream(1, from + PER_CHECKPOINT) }], vec![]);
    }
    rate("timers stored and merged", MESSAGES, start);
    drop(store);
    let (store, start, mut from) = (open(path), Instant::now(), Some(TimerKey::MIN));
    while let Some(key) = from {
        from = store.reader.timers(1, key, 256 << 10).unwrap().1;
    }
    rate("timers read", MESSAGES, start);
}

fn keys(path: &Path) {
    let key = |n: u64| [&1u64.to_be_bytes(), format!("order-{:032x}", Rng::with_seed(n).u128(..)).as_bytes()].concat();
    let (mut store, start, count) = (open(path), Instant::now(), MESSAGES / 2);
    for from in (0..count).step_by(PER_CHECKPOINT as usize) {
        let write = |n| KeyWrite { key: key(n), value: vec![1; 16], expires_ms: u64::MAX };
        checkpoint(&mut store, vec![], (from..from + PER_CHECKPOINT).map(write).collect());
    }
    rate("keys stored", count, start);
    for (what, first) in [("misses", count), ("hits", 0)] {
        let start = Instant::now();
        for n in first..first + 500_000 {
            assert_eq!(store.reader.keys(&[key(n)]).unwrap()[0].is_some(), first == 0);
        }
        rate(what, 500_000, start);
    }
    drop(store);
    let (store, start) = (open(path), Instant::now());
    store.reader.keys(&[key(0)]).unwrap();
    println!("  first lookup after a restart: {:.0?}", start.elapsed());
}
