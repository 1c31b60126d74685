//! What an update lists and what it leaves out, and the manifest's log that stores it.

use weirmq_store::fake::FakeDisk;
use weirmq_store::{Coverage, Disk, Store, Update};

use crate::harness::*;

fn two_of_each(disk: &FakeDisk) -> Store {
    let mut store = open(disk);
    let listed = (1..3).map(|id| series(id, 0..9, items(0..9), vec![timer(5, 5)])).collect();
    let (state, keys) = (vec![entry("a", "1"), entry("b", "2")], vec![key(1, "id", 9), key(2, "id", 9)]);
    let update = Update { state, keys, ..changes(&mut store, listed) };
    store.archive.update(update).unwrap();
    store
}

/// Enough state for the log to have files.
fn add_state(store: &mut Store, round: usize) {
    let state = (0..50).map(|n| entry(&format!("{n:02}"), &format!("value {n:02} of round {round:>80}"))).collect();
    let update = Update { state, ..changes(store, vec![]) };
    store.archive.update(update).unwrap();
}

#[test]
fn changes_leave_what_they_do_not_list_and_may_drop_what_is_unknown() {
    let disk = FakeDisk::new(1);
    let mut store = two_of_each(&disk);
    let state = vec![entry("", "0"), (b"b".into(), None), (b"unknown".into(), None)];
    let gone = [2, 99].map(|id| series(id, [], vec![], vec![])).into();
    let coverage = Coverage::Changes { dropped_scopes: vec![99, 2] };
    let update = Update { state, coverage, ..changes(&mut store, gone) };
    store.archive.update(update).unwrap();
    assert_eq!(replayed(&disk), [b"0", b"1"]);
    let mut store = open(&disk);
    assert_eq!((read_items(&store, 1), read_timers(&store, 1)), (items(0..9), vec![timer(5, 5)]));
    assert_eq!((read_items(&store, 2), read_timers(&store, 2)), (vec![], vec![]));
    for id in ["second", "third"] {
        let update = Update { keys: vec![key(3, id, 9)], ..changes(&mut store, vec![]) };
        store.archive.update(update).unwrap();
    }
    compact(&mut store);
    let keys = [key(1, "id", 9), key(3, "third", 9), key(2, "id", 9)];
    assert_eq!(found(&store, &keys), keys[..2]);
}

#[test]
fn everything_drops_what_it_does_not_list() {
    let disk = FakeDisk::new(1);
    checkpoint(&mut two_of_each(&disk), vec![series(2, 0..9, vec![], vec![])]);
    assert_eq!(replayed(&disk), [b"state"]);
    let mut store = open(&disk);
    compact(&mut store);
    assert_eq!((read_items(&store, 1), read_items(&store, 2)), (vec![], items(0..9)));
    assert_eq!(store.archive.usage().key_bytes, 0);
}

#[test]
fn an_update_out_of_order_is_refused_and_changes_nothing() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    let stale = changes(&mut store, vec![]);
    write(&mut store, b"batch");
    checkpoint(&mut store, vec![]);
    let twice = changes(&mut store, [1, 1].map(|id| series(id, [0], items([0]), vec![])).into());
    let unsorted = Update { state: vec![entry("b", ""), entry("a", "")], ..changes(&mut store, vec![]) };
    let files = disk.files();
    for update in [stale, twice, unsorted] {
        assert!(store.archive.update(update).unwrap_err().to_string().starts_with("cannot store a checkpoint in fake"));
    }
    assert_eq!(disk.files(), files);
}

#[test]
fn the_log_stays_near_the_size_of_what_it_says() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    for round in 0..50 {
        add_state(&mut store, round);
        assert!(store.archive.usage().manifest_bytes <= 2 * 4 * 4096);
        assert_eq!(names(&disk, "manifest").len(), 3);
    }
    assert!(replayed(&disk).iter().all(|value| value.ends_with(b" 49")));
}

#[test]
fn a_damaged_log_stops_the_start_and_is_salvaged_block_by_block_from_either_copy() {
    let (disk, target) = (FakeDisk::new(1), FakeDisk::new(2));
    add_state(&mut two_of_each(&disk), 0);
    let state = replayed(&disk);
    corrupt(&disk, "manifest-copy", b"value 10");
    assert_eq!(replayed(&disk), state);
    // The last change is no torn tail, since the manifest vouches for it.
    let (name, _) = corrupt(&disk, "manifest-log", b"value 49");
    assert!(damage(try_open(&disk)).path.ends_with(&name));
    let report = salvage(&disk, &target).unwrap();
    assert_eq!((report.damage.len(), report.state), (2, Some(state.concat())));
    assert_eq!((replayed(&target), read_items(&open(&target), 2)), (state, items(0..9)));
    corrupt(&disk, "manifest-log", b"value 10");
    assert!(damage(salvage(&disk, &FakeDisk::new(3))).path.ends_with(name));
}

#[test]
fn a_missing_or_shortened_log_is_damage_and_its_copy_saves_it() {
    for length in [None, Some(4096)] {
        let (disk, target) = (FakeDisk::new(1), FakeDisk::new(2));
        add_state(&mut open(&disk), 0);
        let (state, name) = (replayed(&disk), &names(&disk, "manifest-log")[0]);
        match length {
            Some(length) => disk.put(name, disk.files()[name][..length].into()),
            None => disk.remove(name).unwrap(),
        }
        assert!(damage(try_open(&disk)).path.ends_with(name));
        salvage(&disk, &target).unwrap();
        assert_eq!(replayed(&target), state);
    }
}

#[test]
fn a_running_store_heals_a_damaged_log_and_reports_it() {
    let disk = FakeDisk::new(1);
    let mut store = two_of_each(&disk);
    add_state(&mut store, 0);
    let (name, _) = corrupt(&disk, "manifest-log", b"value 10");
    (1..3).for_each(|round| add_state(&mut store, round));
    assert!(damage(store.archive.compact()).path.ends_with(name));
    compact(&mut store);
    assert_eq!(check(&disk).damage, []);
}

#[test]
fn a_full_disk_takes_any_number_of_checkpoints_that_add_nothing() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    add_state(&mut store, 0);
    disk.set_capacity(Some(disk.used_bytes()));
    (1..100).for_each(|round| add_state(&mut store, round));
    assert!(replayed(&disk).iter().all(|value| value.ends_with(b" 99")));
}
