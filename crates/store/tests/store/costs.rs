//! Memory and disk traffic follow what changes or is read, not what exists.

use std::sync::Arc;

use tempfile::TempDir;
use weirmq_store::{Item, Options, OsDisk, Series, Store, Timer, TimerKey, Update};

use crate::harness::*;
use crate::meter::{Metered, measure};

const MIB: u64 = 1 << 20;

fn open_in(directory: &TempDir, options: Options) -> Store {
    let disk = Arc::new(Metered(OsDisk::open(directory).unwrap()));
    weirmq_store::recover(disk, Options { reserve_bytes: 16, ..options }, &mut |_| Ok(())).unwrap()
}

fn new_store(options: Options) -> (Store, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    (open_in(&directory, options), directory)
}

/// Its positions are those below `end`.
fn backlog(id: u64, end: u64, items: Vec<Item>, timers: Vec<Timer>) -> Series {
    let mut series = series(id, [], items, timers);
    series.live.insert_range(..end);
    series
}

fn memory_of(store: Store) -> u64 {
    measure(|| drop(store)).held.unsigned_abs()
}

/// Gives each of so many series an item, a key and three state entries.
fn add_quiet_series(store: &mut Store, count: u64) {
    let listed = (1..=count).map(|id| series(id, [0], items([0]), vec![])).collect();
    let state = (1..=3 * count).map(|key| (key.to_be_bytes().into(), Some(vec![1; 200]))).collect();
    let keys = (1..=count).map(|scope| key(scope, "id", u64::MAX)).collect();
    let update = Update { state, keys, ..changes(store, listed) };
    store.archive.update(update).unwrap();
}

#[test]
fn a_busy_series_pays_nothing_for_quiet_ones_in_checkpoints_or_compaction() {
    let [alone, beside_many] = [1, 10_000].map(|quiet| {
        let (mut store, _directory) = new_store(Options { garbage_bytes: 0, ..Options::default() });
        add_quiet_series(&mut store, quiet);
        measure(|| {
            for end in (10..1000).step_by(10) {
                let busy =
                    series(0, [end - 10, end - 1].into_iter().chain(end..end + 10), items(end..end + 10), vec![]);
                let update = Update { state: vec![entry("busy", "value")], ..changes(&mut store, vec![busy]) };
                store.archive.update(update).unwrap();
                assert!(store.archive.compact().unwrap() || end == 10);
                compact(&mut store);
                store.archive.usage();
            }
        })
    });
    assert!(beside_many.written < alone.written * 11 / 10, "{beside_many:?}, {alone:?}");
    assert!(beside_many.allocated < alone.allocated * 11 / 10, "{beside_many:?}, {alone:?}");
    assert!(beside_many.read < alone.read * 11 / 10, "{beside_many:?}, {alone:?}");
}

#[test]
fn a_quiet_series_takes_under_300_bytes_and_its_state_none_even_during_recovery() {
    let (mut store, directory) = new_store(Options::default());
    add_quiet_series(&mut store, 10_000);
    assert!(memory_of(store) < 300 * 10_000);
    assert!(measure(|| drop(open_in(&directory, Options::default()))).peak < 350 * 10_000);
}

#[test]
fn a_state_that_replaces_everything_is_written_once_to_each_copy_of_the_log() {
    let (mut store, directory) = new_store(Options::default());
    for round in 0..3 {
        let state = (0..4u8).map(|key| (vec![key], Some(vec![round; MIB as usize / 4]))).collect();
        let listed = vec![backlog(1, 3, items([round.into()]), vec![])];
        let update = Update { state, ..cut(&mut store, listed) };
        let cost = measure(|| store.archive.update(update).unwrap());
        assert!(cost.written < 2 * MIB + MIB / 16 && cost.read == 0, "{cost:?}");
        let files = directory.path().read_dir().unwrap().map(|file| file.unwrap().file_name());
        assert_eq!(files.filter(|name| name.to_string_lossy().starts_with("manifest-")).count(), 2);
    }
    drop(store);
    assert_eq!(read_items(&open_in(&directory, Options::default()), 1), items(0..3));
}

#[test]
fn new_journal_files_are_filled_with_zeros_ahead_of_small_batches_only() {
    let [small, large] = [16 << 10, 512 << 10].map(|batch_bytes| {
        let (mut store, _directory) = new_store(Options::default());
        let batch = vec![1; batch_bytes];
        let cost = measure(|| {
            for _ in 0..64 * MIB as usize / batch_bytes {
                write(&mut store, &batch);
                top_up(&mut store);
            }
        });
        cost.written / MIB
    });
    assert!(small >= 128 && large < 70, "64 MiB cost {small} in small batches, and {large} in large ones");
}

#[test]
fn a_backlog_with_many_holes_writes_only_the_new_ones() {
    let (mut store, _directory) = new_store(Options::default());
    let mut holed = |hole, items| {
        let live = (0..400_000).step_by(2).filter(|&position| position != hole);
        measure(|| update(&mut store, vec![series(1, live, items, vec![])])).written
    };
    assert!(holed(2, items([0])) > 100_000);
    assert_eq!(holed(4, vec![]), 2 * 4096);
}

#[test]
fn a_fanout_that_nobody_reads_keeps_memory_flat_without_any_compaction() {
    let [_, long] = [60, 600].map(|rounds| {
        let options = Options { small_sections: 500, cache_bytes: 0, ..Options::default() };
        let (mut store, directory) = new_store(options.clone());
        for round in 0..rounds {
            let shared = items([round]);
            update(&mut store, (0..100).map(|id| backlog(id, round + 1, shared.clone(), vec![])).collect());
        }
        // Each table takes a line of the catalog.
        assert!(memory_of(store) < 100 * 2000 + rounds * 200, "after {rounds} checkpoints");
        let store = open_in(&directory, options);
        assert_eq!(read_items(&store, 99), items(0..rounds));
        (store, directory)
    });
    let (mut store, _directory) = long;
    assert!(measure(|| drop(store.reader.items(7, ALL, 1))).read < 100_000);
    for head in (100..=600).step_by(100) {
        update(&mut store, (0..100).map(|id| series(id, head..600, vec![], vec![])).collect());
        assert_eq!(read_items(&store, 50), items(head..600));
    }
    assert_eq!(store.archive.usage().tables, 0);
}

#[test]
fn timers_of_many_series_are_merged_also_when_checkpoints_come_back_to_back() {
    let options = Options { small_sections: 100, merge_runs: 8, cache_bytes: 0, open_files: 8, ..Options::default() };
    let (mut store, _directory) = new_store(options);
    for round in 0..200 {
        update(&mut store, (0..100).map(|id| backlog(id, round + 1, vec![], vec![timer(round, round)])).collect());
    }
    assert_eq!(read_timers(&store, 99).len(), 200);
    assert!(memory_of(store) < 100 * 2500, "a section for each timer would take 20,000 bytes a series");
}

/// Forty overlapping runs of large timers, with small ones between them.
fn with_large_timers(payload_bytes: u64) -> (Store, TempDir) {
    let (mut store, directory) = new_store(Options { cache_bytes: payload_bytes * 6, ..Options::default() });
    let payload: Arc<[u8]> = vec![7; payload_bytes as usize].into();
    for end in (6..=240).step_by(6) {
        let timer =
            |n: u64| Timer { payload: n.is_multiple_of(2).then(|| payload.clone()), ..timer(n % 6 * 50 + n % 47, n) };
        update(&mut store, vec![backlog(1, end, vec![], (end - 6..end).map(timer).collect())]);
    }
    (store, directory)
}

#[test]
fn large_timers_from_many_runs_are_read_once_and_held_one_at_a_time() {
    let (store, _directory) = with_large_timers(MIB / 4);
    let (mut from, mut returned) = (Some(TimerKey::MIN), 0);
    let cost = measure(|| {
        while let Some(key) = from {
            let timers;
            (timers, from) = store.reader.timers(1, key, 100_000).unwrap();
            returned += timers.iter().flat_map(|timer| &timer.payload).map(|payload| payload.len() as u64).sum::<u64>();
        }
    });
    assert_eq!(returned, 30 * MIB);
    assert!(cost.read < returned * 102 / 100 && cost.peak < MIB as i64 / 2, "{cost:?}");
}

#[test]
fn a_merge_of_large_timers_holds_one_at_a_time() {
    let (mut store, _directory) = with_large_timers(MIB / 4);
    let cost = measure(|| compact(&mut store));
    assert!(cost.written > 20 * MIB && cost.read < cost.written * 102 / 100 && cost.peak < MIB as i64 / 2, "{cost:?}");
}

#[test]
fn a_checkpoint_neither_copies_nor_pins_large_payloads_and_writes_a_shared_one_once() {
    let (mut store, _directory) = new_store(Options::default());
    let large = |position| Item { payload: vec![position as u8; 4 * MIB as usize].into(), ..item(position) };
    let shared = vec![large(0)];
    let cost = measure(|| update(&mut store, (0..20).map(|id| backlog(id, 1, shared.clone(), vec![])).collect()));
    assert!(cost.written < 5 * MIB && cost.peak < MIB as i64 / 4, "{cost:?}");
    assert!(read_items(&store, 19) == shared);

    // The caller holds each payload until it hands over the next.
    let mut held = None;
    let items = Box::new((0..10).map(move |position| held.insert(large(position)).clone()));
    let listed = vec![Series { items, ..backlog(20, 10, vec![], vec![]) }, backlog(21, 1, vec![item(0)], vec![])];
    assert!(measure(|| update(&mut store, listed)).peak < 13 * MIB as i64);
}

#[test]
fn only_the_far_end_of_a_deep_series_leaves_the_page_cache() {
    let (mut store, _directory) = new_store(Options::tiny());
    let mut uncached_by = |listed: Vec<Series>| {
        let update = changes(&mut store, listed);
        measure(|| store.archive.update(update).unwrap()).uncached
    };
    let payload_bytes = 100 * item(0).payload.len() as u64;
    assert_eq!(uncached_by(vec![backlog(2, 10_000, items(0..10_000), vec![])]), 0);

    let shallow = |id| backlog(id, 1000, items(0..1000), vec![]);
    let uncached = uncached_by(vec![shallow(1), backlog(2, 10_100, items(10_000..10_100), vec![]), shallow(3)]);
    assert!((payload_bytes..2 * payload_bytes).contains(&uncached), "{uncached}");

    assert_eq!(uncached_by(vec![series(2, 10_000..10_200, items(10_100..10_200), vec![])]), 0);
    assert_eq!(store.reader.items(2, ALL, usize::MAX).unwrap(), items(10_000..10_200));
}
