//! Edits the files of a small store, then checks, salvages, opens, reads and compacts it.
//!
//! Nothing may panic or hang. Half of the inputs get their checksums repaired, so that the edits reach the decoders.
//! With the others, whatever the store returns must be what was stored.

#![no_main]

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use weirmq_store::fake::FakeDisk;
use weirmq_store::{Coverage, Item, KeyWrite, Options, Recovered, Result, Series, Store, Timer, TimerKey, Update};

const SERIES: u64 = 3;
const BATCHES: [&[u8]; 4] = [&[5; 5000], b"first", &[7; 9000], b"last"];

static FILES: LazyLock<BTreeMap<String, Vec<u8>>> = LazyLock::new(|| {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk, true).unwrap();
    for round in 0..9 {
        let items: Vec<Item> = (round * 4..round * 4 + 4).map(item).collect();
        checkpoint(&mut store, &items, 1).unwrap();
    }
    for batch in &BATCHES[1..] {
        store.journal.append(batch).unwrap();
        store.journal.sync().unwrap();
    }
    disk.files().into_iter().filter(|(name, _)| name != "reserve").collect()
});

fn item(position: u64) -> Item {
    let length = if position % 10 == 9 { 300 } else { 30 };
    Item { position, enqueued_ms: position / 2, payload: vec![position as u8; length].into() }
}

fn timer(item: &Item) -> Timer {
    let key = TimerKey { due_ms: item.position % 12, position: item.position, note: item.position as u32 % 2 };
    Timer { key, payload: item.position.is_multiple_of(3).then(|| item.payload.clone()) }
}

fn key(position: u64) -> KeyWrite {
    KeyWrite { key: u128::from(position).to_be_bytes().into(), value: vec![position as u8], expires_ms: 9 + position }
}

fn open(disk: &FakeDisk, genuine: bool) -> Result<Store> {
    let options = Options { reserve_bytes: 16, garbage_bytes: 0, ..Options::tiny() };
    let mut expected = BATCHES.into_iter();
    weirmq_store::recover(Arc::new(disk.clone()), options, &mut |recovered| {
        let (Recovered::Entry { value: batch, .. } | Recovered::Records(batch)) = recovered;
        assert!(!genuine || expected.next() == Some(batch));
        Ok(())
    })
}

fn checkpoint(store: &mut Store, items: &[Item], keep_every: usize) -> Result<()> {
    let series = |id| Series {
        id,
        live: (0..36).step_by(keep_every).collect(),
        timers_from: Some(TimerKey::MIN),
        items: Box::new(Vec::from(items).into_iter()),
        timers: Box::new(items.iter().map(timer).collect::<Vec<_>>().into_iter()),
    };
    let coverage = match items.len() {
        0 => Coverage::Everything { live_scopes: vec![0] },
        _ => Coverage::Changes { dropped_scopes: vec![] },
    };
    store.archive.update(Update {
        mark: store.journal.mark(),
        now_ms: 9,
        state: vec![(b"key".into(), Some(BATCHES[0].into()))],
        series: (0..SERIES).map(series),
        keys: items.iter().map(|item| key(item.position)).collect::<Vec<_>>(),
        coverage,
    })
}

fn read(store: &Store, genuine: bool) {
    for KeyWrite { key, value, expires_ms } in (0..36).map(key) {
        let found = store.reader.keys(&[key]);
        assert!(!genuine || found.ok().is_none_or(|found| found == [Some((value, expires_ms))]));
    }
    for id in 0..SERIES {
        let items = store.reader.items(id, &[0..5, 9..u64::MAX], usize::MAX).unwrap_or_default();
        let (timers, _) = store.reader.timers(id, TimerKey::MIN, usize::MAX).unwrap_or_default();
        assert!(items.is_sorted_by(|a, b| a.position < b.position) && timers.is_sorted_by(|a, b| a.key < b.key));
        assert!(!genuine || items.iter().all(|found| *found == item(found.position)));
        assert!(!genuine || timers.iter().all(|found| *found == timer(&item(found.key.position))));
    }
}

/// Recomputes the checksums of a file's blocks and frames, as `docs/storage.md` defines them.
fn repair(name: &str, bytes: &mut [u8]) {
    let number = name.rsplit_once('-').map_or(0u64, |(_, digits)| digits.parse().unwrap()).to_le_bytes();
    let length_at = |bytes: &[u8], at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let checksum = |parts: &[&[u8]]| crc32fast::hash(&parts.concat()).to_le_bytes();
    let mut at = 16;
    while let Some(content) = length_at(bytes, at + 4).filter(|&n| n > 0).and_then(|n| bytes.get(at + 8..at + 8 + n)) {
        let (sum, end) = (checksum(&[&number, &(at as u64).to_le_bytes(), content]), at + 8 + content.len());
        bytes[at..at + 4].copy_from_slice(&sum);
        at = if bytes[end..].starts_with(b"WeirMQ") { end + 16 } else { end };
    }
    for at in (4096..bytes.len().saturating_sub(56)).step_by(512).filter(|_| name.starts_with("journal")) {
        if let Some(payload) = length_at(bytes, at + 40).and_then(|n| bytes.get(at + 56..at + 56 + n)) {
            let sum = checksum(&[payload]);
            bytes[at + 48..at + 52].copy_from_slice(&sum);
        }
        let sum = checksum(&[&number, &bytes[at..at + 52]]);
        bytes[at + 52..at + 56].copy_from_slice(&sum);
    }
}

/// A file, an offset, and the bits to flip from there on. Without any, the file is cut off there.
type Edit = (u8, u16, Option<Vec<u8>>);

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<Edit>)| {
    let (genuine, edits) = input;
    let disk = FakeDisk::new(1);
    for (number, (name, original)) in FILES.iter().enumerate() {
        let mut bytes = original.clone();
        for (_, offset, edit) in edits.iter().filter(|edit| usize::from(edit.0) % FILES.len() == number) {
            let at = usize::from(*offset) % (bytes.len() + 1);
            match edit {
                Some(mask) => bytes[at..].iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask),
                None => bytes.truncate(at),
            }
        }
        if !genuine && bytes != *original {
            repair(name, &mut bytes);
        }
        disk.put(name, bytes);
    }
    weirmq_store::check(Arc::new(disk.clone()), &mut |_, _| {}).ok();
    let target = FakeDisk::new(2);
    target.set_capacity(Some(1 << 20));
    if weirmq_store::salvage(Arc::new(disk.clone()), Arc::new(target.clone()), &mut |_, _| {}).is_ok() {
        assert_eq!(weirmq_store::check(Arc::new(target), &mut |_, _| {}).unwrap().damage, []);
    }
    // A repaired header may claim any size for its journal file, which a start then fills up.
    disk.set_capacity(Some(1 << 24));
    let Ok(mut store) = open(&disk, genuine) else { return };
    disk.set_capacity(None);
    read(&store, genuine);
    store.journal.seal().unwrap();
    checkpoint(&mut store, &[], 5).unwrap();
    assert!((0..1000).any(|_| matches!(store.archive.compact(), Ok(false))), "compaction never ends");
    read(&store, genuine);
});
