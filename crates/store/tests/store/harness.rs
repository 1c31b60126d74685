//! Short ways to open a store and to fill it.

use std::ops::Range;
use std::sync::Arc;

use weirmq_store::fake::FakeDisk;
use weirmq_store::{
    Coverage, Damage, Disk, Error, Item, KeyWrite, Options, Recovered, Report, Result, Series, StateEntry, Store,
    Timer, TimerKey, Update,
};

/// The store, and all that it replayed.
pub(crate) fn open_with(disk: Arc<dyn Disk>, options: Options) -> Result<(Store, Vec<Vec<u8>>)> {
    let mut replayed = Vec::new();
    let store = weirmq_store::recover(disk, options, &mut |recovered| {
        let (Recovered::Entry { value: bytes, .. } | Recovered::Records(bytes)) = recovered;
        replayed.push(bytes.to_vec());
        Ok(())
    })?;
    Ok((store, replayed))
}

pub(crate) fn try_open(disk: &FakeDisk) -> Result<(Store, Vec<Vec<u8>>)> {
    open_with(Arc::new(disk.clone()), Options::tiny())
}

pub(crate) fn open(disk: &FakeDisk) -> Store {
    try_open(disk).unwrap().0
}

pub(crate) fn replayed(disk: &FakeDisk) -> Vec<Vec<u8>> {
    try_open(disk).unwrap().1
}

pub(crate) fn write(store: &mut Store, batch: &[u8]) {
    store.journal.append(batch).unwrap();
    store.journal.sync().unwrap();
}

/// Makes all the journal files that the allocator wants to have ready.
pub(crate) fn top_up(store: &mut Store) {
    while store.allocator.top_up().unwrap() {}
}

pub(crate) fn item(position: u64) -> Item {
    Item { position, enqueued_ms: 1000 + position / 3, payload: format!("message {position:>42}").into_bytes().into() }
}

pub(crate) fn items(positions: impl IntoIterator<Item = u64>) -> Vec<Item> {
    positions.into_iter().map(item).collect()
}

pub(crate) fn timer(due_ms: u64, position: u64) -> Timer {
    Timer { key: TimerKey { due_ms, position, note: 0 }, payload: Some(item(position).payload) }
}

pub(crate) fn key(scope: u64, id: &str, expires_ms: u64) -> KeyWrite {
    KeyWrite { key: [&scope.to_be_bytes(), id.as_bytes()].concat(), value: id.into(), expires_ms }
}

pub(crate) fn series(id: u64, live: impl IntoIterator<Item = u64>, items: Vec<Item>, mut timers: Vec<Timer>) -> Series {
    timers.sort_by_key(|timer| timer.key);
    let (items, timers) = (Box::new(items.into_iter()), Box::new(timers.into_iter()));
    Series { id, live: live.into_iter().collect(), timers_from: Some(TimerKey::MIN), items, timers }
}

pub(crate) fn entry(key: &str, value: &str) -> StateEntry {
    (key.into(), Some(value.into()))
}

pub(crate) fn everything(live_scopes: &[u64]) -> Coverage {
    Coverage::Everything { live_scopes: live_scopes.into() }
}

/// An update of these series alone.
pub(crate) fn changes(store: &mut Store, series: Vec<Series>) -> Update {
    store.journal.sync().unwrap();
    let (mark, coverage) = (store.journal.mark(), Coverage::Changes { dropped_scopes: vec![] });
    Update { mark, now_ms: 0, state: vec![], series, keys: vec![], coverage }
}

pub(crate) fn update(store: &mut Store, series: Vec<Series>) {
    let update = changes(store, series);
    store.archive.update(update).unwrap();
}

/// An update that leaves nothing but these series, and the state "state".
pub(crate) fn cut(store: &mut Store, series: Vec<Series>) -> Update {
    Update { state: vec![entry("key", "state")], coverage: everything(&[]), ..changes(store, series) }
}

pub(crate) fn checkpoint(store: &mut Store, listed: Vec<Series>) {
    let checkpoint = cut(store, listed);
    store.archive.update(checkpoint).unwrap();
}

/// A checkpoint of keys alone, in the scopes 1 and 2.
pub(crate) fn store_keys(store: &mut Store, now_ms: u64, keys: Vec<KeyWrite>) {
    let checkpoint = Update { now_ms, keys, coverage: everything(&[2, 1]), ..cut(store, vec![]) };
    store.archive.update(checkpoint).unwrap();
}

/// Those of the writes that a lookup finds just so.
pub(crate) fn found(store: &Store, writes: &[KeyWrite]) -> Vec<KeyWrite> {
    let values = store.reader.keys(&writes.iter().map(|write| write.key.clone()).collect::<Vec<_>>()).unwrap();
    let is_found = |(write, value): &(&KeyWrite, _)| *value == Some((write.value.clone(), write.expires_ms));
    writes.iter().zip(values).filter(is_found).map(|(write, _)| write.clone()).collect()
}

pub(crate) fn compact(store: &mut Store) {
    assert!((0..10_000).any(|_| !store.archive.compact().unwrap()), "compaction never ends");
}

pub(crate) const ALL: &[Range<u64>] = &[Range { start: 0, end: u64::MAX }];

pub(crate) fn read_items(store: &Store, id: u64) -> Vec<Item> {
    store.reader.items(id, ALL, usize::MAX).unwrap()
}

pub(crate) fn read_timers(store: &Store, id: u64) -> Vec<Timer> {
    store.reader.timers(id, TimerKey::MIN, usize::MAX).unwrap().0
}

/// The names of the files that start with `prefix`.
pub(crate) fn names(disk: &FakeDisk, prefix: &str) -> Vec<String> {
    disk.list().unwrap().into_iter().filter(|name| name.starts_with(prefix)).collect()
}

/// Flips a bit where `needle` first stands, and returns the file and the offset.
pub(crate) fn corrupt(disk: &FakeDisk, prefix: &str, needle: &[u8]) -> (String, u64) {
    for (name, mut bytes) in disk.files().into_iter().filter(|(name, _)| name.starts_with(prefix)) {
        if let Some(at) = bytes.windows(needle.len()).position(|window| window == needle) {
            bytes[at] ^= 1;
            disk.put(&name, bytes);
            return (name, at as u64);
        }
    }
    panic!("no file holds those bytes");
}

pub(crate) fn copy_of(disk: &FakeDisk) -> FakeDisk {
    let copy = FakeDisk::new(0);
    disk.files().into_iter().for_each(|(name, bytes)| copy.put(&name, bytes));
    copy
}

pub(crate) fn damage<T>(outcome: Result<T>) -> Damage {
    match outcome.err().expect("the damage goes unnoticed") {
        Error::Damage(damage) => *damage,
        other => panic!("not damage: {other}"),
    }
}

pub(crate) fn check(disk: &FakeDisk) -> Report {
    weirmq_store::check(Arc::new(disk.clone()), &mut |done, all| assert!(done <= all)).unwrap()
}

pub(crate) fn salvage(disk: &FakeDisk, target: &FakeDisk) -> Result<Report> {
    weirmq_store::salvage(Arc::new(disk.clone()), Arc::new(target.clone()), &mut |_, _| {})
}
