//! Checkpoints, reads and compaction.

use std::sync::Arc;

use weirmq_store::fake::FakeDisk;
use weirmq_store::{Item, Options, Series, Timer, TimerKey};

use crate::harness::*;

#[test]
fn items_come_back_by_range_and_at_least_one_at_a_time() {
    let mut store = open(&FakeDisk::new(1));
    checkpoint(&mut store, vec![series(1, 0..100, items(0..100), vec![])]);
    checkpoint(&mut store, vec![series(1, (0..200).filter(|&n| n != 99), items(100..200), vec![])]);
    let read = |max_bytes| store.reader.items(1, &[3..5, 7..7, 98..101, 199..500], max_bytes).unwrap();
    assert_eq!(read(usize::MAX), items([3, 4, 98, 100, 199]));
    assert_eq!(read(0), items([3]));
    assert_eq!(read_items(&store, 2), []);
}

#[test]
fn items_stored_out_of_order_or_twice_are_read_in_order_and_once() {
    let mut store = open(&FakeDisk::new(1));
    checkpoint(&mut store, vec![series(1, 0..60, items((0..60).step_by(2)), vec![])]);
    checkpoint(&mut store, vec![series(1, 0..60, items((0..60).filter(|n| n % 2 == 1 || n % 10 == 0)), vec![])]);
    assert_eq!(read_items(&store, 1), items(0..60));
}

#[test]
fn spent_timers_stay_spent_when_an_earlier_one_arrives() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    checkpoint(&mut store, vec![series(1, 0..9, vec![], vec![timer(10, 0), timer(20, 1), timer(30, 2)])]);
    let from = |timer: Timer, rest| Series { timers_from: Some(timer.key), ..rest };
    checkpoint(&mut store, vec![from(timer(30, 2), series(1, 0..9, vec![], vec![timer(5, 3)]))]);
    checkpoint(&mut store, vec![from(timer(5, 3), series(1, 0..9, vec![], vec![]))]);
    let mut store = open(&disk);
    assert_eq!(read_timers(&store, 1), [timer(5, 3), timer(30, 2)]);
    assert_eq!(store.reader.timers(1, timer(6, 0).key, 0).unwrap(), (vec![], Some(timer(30, 2).key)));
    checkpoint(&mut store, vec![Series { timers_from: None, ..series(1, 0..9, vec![], vec![]) }]);
    assert_eq!(store.reader.timers(1, TimerKey::MIN, 0).unwrap(), (vec![], None));
    assert_eq!(store.archive.usage().tables, 0);
}

#[test]
fn a_fanout_to_100_series_writes_each_payload_once() {
    let disk = Arc::new(FakeDisk::new(1));
    let (mut store, _) = open_with(disk, Options::default()).unwrap();
    let shared: Vec<Item> = (0..500).map(|n| Item { payload: vec![n as u8; 1000].into(), ..item(n) }).collect();
    checkpoint(&mut store, (0..100).map(|id| series(id, 0..500, shared.clone(), vec![])).collect());
    assert!(store.archive.usage().table_bytes < 650_000, "{:?}", store.archive.usage());
    // The series that holds the payloads goes first.
    checkpoint(&mut store, (1..100).map(|id| series(id, 0..500, vec![], vec![])).collect());
    compact(&mut store);
    assert!(store.archive.usage().table_bytes < 650_000);
    assert_eq!(read_items(&store, 99), shared);
}

#[test]
fn a_drain_deletes_every_table_and_one_old_item_pins_almost_nothing() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    for round in 0..10 {
        let end = (round + 1) * 100;
        checkpoint(&mut store, vec![series(1, 0..end, items(end - 100..end), vec![timer(end, end - 1)])]);
    }
    checkpoint(&mut store, vec![series(1, [150], vec![], vec![])]);
    assert_eq!(store.archive.usage().tables, 1);
    compact(&mut store);
    assert!(store.archive.usage().table_bytes < 200);
    assert_eq!(read_items(&store, 1), items([150]));
    checkpoint(&mut store, vec![]);
    assert_eq!([names(&disk, "segment"), names(&disk, "timers")].concat(), [""; 0]);
}

#[test]
fn cancelled_timers_are_compacted_away() {
    let mut store = open(&FakeDisk::new(1));
    let timers: Vec<Timer> = (0..400).map(|n| timer(n * 7919 % 400, n)).collect();
    checkpoint(&mut store, vec![series(1, 0..400, vec![], timers)]);
    let before = store.archive.usage().table_bytes;
    checkpoint(&mut store, vec![series(1, (0..400).step_by(10), vec![], vec![])]);
    compact(&mut store);
    assert!(store.archive.usage().table_bytes < before / 8);
    assert_eq!(read_timers(&store, 1).len(), 40);
}

#[test]
fn timer_runs_are_merged_only_when_they_overlap() {
    for overlap in [false, true] {
        let disk = FakeDisk::new(1);
        let mut store = open(&disk);
        for round in 0..9 {
            let timers = (round * 20..round * 20 + 20).map(|n| timer(if overlap { n % 20 } else { n }, n)).collect();
            checkpoint(&mut store, vec![series(1, 0..round * 20 + 20, vec![], timers)]);
        }
        let (timers, files) = (read_timers(&store, 1), names(&disk, "timers"));
        compact(&mut store);
        assert_eq!(read_timers(&store, 1), timers);
        assert_eq!(
            names(&disk, "timers").iter().filter(|name| files.contains(name)).count(),
            if overlap { 0 } else { 9 }
        );
    }
}

#[test]
fn a_backlog_over_many_series_keeps_the_manifest_small() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    for round in 0..64 {
        checkpoint(&mut store, (0..20).map(|id| series(id, 0..=round, items([round]), vec![])).collect());
        compact(&mut store);
    }
    assert!(store.archive.usage().tables < 64, "the tables are never joined");
    assert!(store.archive.usage().manifest_bytes <= 2 * 4 * 4096);
    assert_eq!(read_items(&store, 19), items(0..64));
}

#[test]
fn series_with_one_section_each_are_not_merged() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    for first in (0..100).step_by(20) {
        update(&mut store, (first..first + 20).map(|id| series(id, [0], items([0]), vec![])).collect());
    }
    let segments = names(&disk, "segment");
    compact(&mut store);
    assert_eq!((segments.len(), names(&disk, "segment")), (5, segments));
}

#[test]
fn small_files_are_joined() {
    let mut store = open(&FakeDisk::new(1));
    for round in 0..30 {
        checkpoint(&mut store, vec![series(1, 0..=round, items([round]), vec![])]);
        compact(&mut store);
    }
    assert!(store.archive.usage().tables <= 5);
}

#[test]
fn a_failed_checkpoint_changes_nothing_and_can_be_repeated() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    checkpoint(&mut store, vec![series(1, 0..50, items(0..50), vec![])]);
    let next = |store: &mut _| cut(store, vec![series(1, 50..99, items(50..99), vec![timer(1, 60)])]);
    disk.fail_writes(0.4);
    let mut failures = 0;
    while let attempt = next(&mut store)
        && store.archive.update(attempt).is_err()
    {
        failures += 1;
        assert_eq!(read_items(&store, 1), items(0..50));
    }
    disk.fail_writes(0.0);
    compact(&mut store);
    assert!(failures > 3);
    assert_eq!(read_items(&store, 1), items(50..99));
    assert_eq!(names(&disk, "segment").len() + names(&disk, "timers").len(), 2);
}

#[test]
fn reads_stay_correct_while_files_are_replaced() {
    let mut store = open(&FakeDisk::new(1));
    checkpoint(&mut store, vec![series(1, 0..2, items(0..2), vec![])]);
    let reader = store.reader.clone();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for round in 2..200 {
                let live = (0..2).chain(round.max(9) - 7..=round);
                checkpoint(&mut store, vec![series(1, live, items([round]), vec![])]);
                compact(&mut store);
            }
        });
        loop {
            assert_eq!(reader.items(1, &[0..1, 1..2], usize::MAX).unwrap(), items(0..2));
            if writer.is_finished() {
                break;
            }
        }
    });
}

#[test]
fn under_load_runs_that_are_being_released_are_not_rewritten() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    checkpoint(&mut store, vec![series(1, 0..200, vec![], (0..200).map(|n| timer(n, n)).collect())]);
    checkpoint(&mut store, vec![series(1, 180..200, vec![], vec![])]);
    let (files, timers) = (names(&disk, "timers"), read_timers(&store, 1));

    while store.archive.compact_under_load(180).unwrap() {}
    assert_eq!(names(&disk, "timers"), files);
    compact(&mut store);
    assert_ne!(names(&disk, "timers"), files);
    assert_eq!(read_timers(&store, 1), timers);
}

#[test]
fn under_load_far_timers_stay_unmerged_until_they_are_near_or_too_many_or_the_disk_is_quiet() {
    const FAR_MS: u64 = 3_600_000;
    let with_runs = |runs: u64| {
        let disk = FakeDisk::new(1);
        let mut store = open(&disk);
        for run in 0..runs {
            let timers = (run * 40..run * 40 + 40).map(|n| timer(FAR_MS + n % 40, n)).collect();
            checkpoint(&mut store, vec![series(1, 0..run * 40 + 40, vec![], timers)]);
        }
        (names(&disk, "timers"), disk, store)
    };
    let rewritten = |runs: u64, now_ms: u64| {
        let (files, disk, mut store) = with_runs(runs);
        while store.archive.compact_under_load(now_ms).unwrap() {}
        assert_eq!(read_timers(&store, 1).len() as u64, runs * 40);
        files.iter().filter(|file| !names(&disk, "timers").contains(file)).count()
    };
    assert_eq!([rewritten(47, 0), rewritten(48, 0), rewritten(9, FAR_MS - 60_000)], [0, 3, 9]);

    // A merge that the load interrupts goes on in the next quiet time.
    let (files, disk, mut store) = with_runs(3);
    let timers = read_timers(&store, 1);
    assert!(store.archive.compact().unwrap());
    assert!(!store.archive.compact_under_load(0).unwrap());
    assert!(files.iter().all(|file| names(&disk, "timers").contains(file)));
    compact(&mut store);
    assert!(files.iter().all(|file| !names(&disk, "timers").contains(file)));
    assert_eq!(read_timers(&store, 1), timers);

    // Load between its steps costs it nothing.
    let [undisturbed, disturbed] = [false, true].map(|has_load| {
        let (_, disk, mut store) = with_runs(9);
        while store.archive.compact().unwrap() {
            assert!(!has_load || !store.archive.compact_under_load(0).unwrap());
        }
        names(&disk, "timers")
    });
    assert_eq!(disturbed, undisturbed);
}
