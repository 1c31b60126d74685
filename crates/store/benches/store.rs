//! Measures the store on the disk of the temporary directory.
//!
//! `cargo bench -p weirmq-store -- [journal] [backlog] [series] [timers] [keys] [quiet] [fanout]
//! [wide-fanout] [large]`.
//! Run one at a time for its memory.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use roaring::RoaringTreemap;
use weirmq_store::{Coverage, Item, KeyWrite, Options, OsDisk, Series, Store, Timer, TimerKey, Update};

const MESSAGES: u64 = 20_000_000;
const PER_CHECKPOINT: u64 = 100_000;
const PAYLOAD_BYTES: usize = 240;

type Scenario = fn(&Path);

fn main() {
    let scenarios: [(&str, Scenario); 9] = [
        ("journal", journal),
        ("backlog", |path| backlog(path, 1)),
        ("series", |path| backlog(path, 10_000)),
        ("timers", timers),
        ("keys", keys),
        ("quiet", quiet),
        ("fanout", |path| fanout(path, 2000, 4000)),
        ("wide-fanout", |path| fanout(path, 20_000, 400)),
        ("large", large),
    ];
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, scenario) in
        scenarios.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|w| w == name))
    {
        println!("{name}");
        scenario(tempfile::tempdir().unwrap().path());
        println!("  peak memory: {} MB", own_figure("status", "VmHWM:") / 1000);
    }
}

/// A number that Linux keeps about this process. Elsewhere it is 0.
fn own_figure(file: &str, label: &str) -> u64 {
    let text = std::fs::read_to_string(format!("/proc/self/{file}")).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

fn open(path: &Path) -> Store {
    let start = Instant::now();
    let disk = Arc::new(OsDisk::open(path).unwrap());
    let store = weirmq_store::recover(disk, Options::default(), &mut |_| Ok(())).unwrap();
    println!("  open: {:.1?}", start.elapsed());
    store
}

fn rate(what: &str, count: u64, start: Instant) {
    println!("  {what}: {:.0}/s", count as f64 / start.elapsed().as_secs_f64());
}

fn changes(store: &mut Store, series: Vec<Series>) -> Update {
    let coverage = Coverage::Changes { dropped_scopes: vec![] };
    Update { mark: store.journal.mark(), now_ms: 0, state: vec![], series, keys: vec![], coverage }
}

fn store_and_compact(store: &mut Store, update: Update) {
    store.archive.update(update).unwrap();
    while store.archive.compact().unwrap() {}
}

fn checkpoint(store: &mut Store, series: Vec<Series>, keys: Vec<KeyWrite>) {
    let update = Update { keys, ..changes(store, series) };
    store_and_compact(store, update);
}

fn item(position: u64) -> Item {
    Item { position, enqueued_ms: position / 500, payload: [1; PAYLOAD_BYTES].into() }
}

fn read_backlog(store: &Store, id: u64, end: u64) {
    let mut rest = 0..end;
    while !rest.is_empty() {
        rest.start += store.reader.items(id, std::slice::from_ref(&rest), 256 << 10).unwrap().len() as u64;
    }
}

fn series(id: u64, end: u64) -> Series {
    let mut live = RoaringTreemap::new();
    live.insert_range(..end);
    Series {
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

fn backlog(path: &Path, count: u64) {
    let (mut store, start, each) = (open(path), Instant::now(), PER_CHECKPOINT / count);
    for from in (0..MESSAGES / count).step_by(each as usize) {
        let filled = |id| Series { items: Box::new((from..from + each).map(item)), ..series(id, from + each) };
        checkpoint(&mut store, (0..count).map(filled).collect(), vec![]);
    }
    rate("items stored", MESSAGES, start);
    drop(store);
    let (store, start) = (open(path), Instant::now());
    (0..count).for_each(|id| read_backlog(&store, id, MESSAGES / count));
    rate("items read", MESSAGES, start);
}

fn timers(path: &Path) {
    let (mut store, start, mut rng) = (open(path), Instant::now(), Rng::with_seed(1));
    for from in (0..MESSAGES).step_by(PER_CHECKPOINT as usize) {
        let key = |position| TimerKey { due_ms: rng.u64(..86_400_000), position, note: 0 };
        let mut keys: Vec<TimerKey> = (from..from + PER_CHECKPOINT).map(key).collect();
        keys.sort_unstable();
        let timers = Box::new(keys.into_iter().map(|key| Timer { key, payload: Some([1; PAYLOAD_BYTES].into()) }));
        checkpoint(&mut store, vec![Series { timers, ..series(1, from + PER_CHECKPOINT) }], vec![]);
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

/// One busy series, alone and then beside 100,000 quiet ones with an item and three state entries each.
fn quiet(path: &Path) {
    const ROUNDS: u64 = 100;
    const EACH: u64 = 15_000_000 / PAYLOAD_BYTES as u64;
    let entry = |key: u64| (key.to_be_bytes().into(), Some(vec![1; 100]));
    let busy = |store: &mut Store, id, what| {
        let (start, written, tables) = (Instant::now(), own_figure("io", "wchar:"), store.archive.usage().table_bytes);
        for from in (0..ROUNDS).map(|round| round * EACH) {
            let filled = Series { items: Box::new((from..from + EACH).map(item)), ..series(id, from + EACH) };
            let update = Update { state: vec![entry(0)], ..changes(store, vec![filled]) };
            store_and_compact(store, update);
        }
        let beyond = (own_figure("io", "wchar:") - written).saturating_sub(store.archive.usage().table_bytes - tables);
        let (time, beyond) = (start.elapsed() / ROUNDS as u32, beyond / ROUNDS);
        println!("  a checkpoint of 15 MB {what}: {time:.1?}, and {beyond} bytes beyond its table");
    };
    let mut store = open(path);
    busy(&mut store, 0, "alone");
    for from in (1..=100_000).step_by(5000) {
        let quiet = (from..from + 5000).map(|id| Series { items: Box::new((0..1).map(item)), ..series(id, 1) });
        let state = (3 * from..3 * (from + 5000)).map(entry).collect();
        let update = Update { state, ..changes(&mut store, quiet.collect()) };
        store_and_compact(&mut store, update);
    }
    busy(&mut store, 100_001, "beside 100,000 series");
    drop(store);
    open(path);
}

/// Checkpoints that follow one another without compaction, and each give every series the same 10 items.
fn fanout(path: &Path, count: u64, rounds: u64) {
    let (mut store, start) = (open(path), Instant::now());
    for round in 1..=rounds {
        let shared: Vec<Item> = (round * 10 - 10..round * 10).map(item).collect();
        let filled = |id| Series { items: Box::new(shared.clone().into_iter()), ..series(id, round * 10) };
        let update = changes(&mut store, (0..count).map(filled).collect());
        store.archive.update(update).unwrap();
        if round == rounds / 10 {
            println!("  peak memory after a tenth: {} MB", own_figure("status", "VmHWM:") / 1000);
        }
    }
    println!("  {rounds} checkpoints of {count} series: {:.1?} each", start.elapsed() / rounds as u32);
    drop(store);
    let (store, start) = (open(path), Instant::now());
    (0..100).for_each(|id| read_backlog(&store, id, rounds * 10));
    rate("items read", 100 * rounds * 10, start);
}

/// 2,000 timers of 1 MiB in shuffled order, in 125 runs.
fn large(path: &Path) {
    let (mut store, mut rng) = (open(path), Rng::with_seed(1));
    for from in (0..2000).step_by(16) {
        let mut keys =
            Vec::from_iter((from..from + 16).map(|position| TimerKey { due_ms: rng.u64(..5000), position, note: 0 }));
        keys.sort_unstable();
        let timers = Box::new(keys.into_iter().map(|key| Timer { key, payload: Some(vec![1; 1 << 20].into()) }));
        checkpoint(&mut store, vec![Series { timers, ..series(1, from + 16) }], vec![]);
    }
    let (start, read, mut from) = (Instant::now(), own_figure("io", "rchar:"), Some(TimerKey::MIN));
    while let Some(key) = from {
        from = store.reader.timers(1, key, 256 << 10).unwrap().1;
    }
    rate("timers read", 2000, start);
    println!(
        "  bytes read for each one returned: {:.3}",
        (own_figure("io", "rchar:") - read) as f64 / f64::from(2000 << 20)
    );
}
