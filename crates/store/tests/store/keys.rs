//! The key index: lookups, merges, and what becomes of garbage.

use weirmq_store::fake::FakeDisk;
use weirmq_store::{KeyWrite, Update};

use crate::harness::*;

fn numbered(numbers: std::ops::Range<u64>, expires_ms: u64) -> Vec<KeyWrite> {
    numbers.map(|n| key(1, &n.to_string(), expires_ms)).collect()
}

#[test]
fn the_last_write_to_a_key_counts_before_during_and_after_merges() {
    let disk = FakeDisk::new(1);
    let (mut store, mut latest) = (open(&disk), Vec::new());
    for round in 0..28 {
        // Half of each round's keys are those of the last.
        let numbers = round * 100..round * 100 + 200;
        latest.truncate(numbers.start as usize);
        latest.extend(numbered(numbers.clone(), round));
        store_keys(&mut store, 0, [numbered(numbers.clone(), 99), numbered(numbers, round)].concat());
        while store.archive.compact().unwrap() && round % 5 > 0 {
            assert_eq!(found(&store, &latest).len(), latest.len());
        }
    }
    assert_eq!(found(&open(&disk), &latest), latest);
    assert_eq!(store.reader.keys(&[key(1, "absent", 0).key, key(2, "7", 0).key]).unwrap(), [None, None]);
}

#[test]
fn many_small_checkpoints_leave_few_tables() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    for round in 0..81 {
        store_keys(&mut store, 0, numbered(round..round + 1, 9));
        compact(&mut store);
    }
    assert_eq!(names(&disk, "keys").len(), 1);
    assert_eq!(found(&store, &numbered(0..81, 9)).len(), 81);
}

#[test]
fn a_table_goes_with_its_last_key_and_needs_no_compaction() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    store_keys(&mut store, 0, [numbered(0..50, 10), numbered(50..51, 20)].concat());
    store_keys(&mut store, 20, vec![]);
    assert_eq!(found(&store, &numbered(50..51, 20)).len(), 1);
    store_keys(&mut store, 21, vec![]);
    assert_eq!((names(&disk, "keys"), store.archive.usage().key_bytes), (vec![], 0));
}

#[test]
fn the_keys_of_a_lost_scope_are_compacted_away_also_after_a_restart() {
    let disk = FakeDisk::new(1);
    let (mut store, kept) = (open(&disk), vec![key(2, "kept", u64::MAX)]);
    let all = [numbered(0..1000, u64::MAX), kept.clone()].concat();
    store_keys(&mut store, 0, all.clone());
    let checkpoint = Update { coverage: everything(&[2]), ..cut(&mut store, vec![]) };
    store.archive.update(checkpoint).unwrap();
    let mut store = open(&disk);
    compact(&mut store);
    assert_eq!(found(&store, &all), kept);
    assert!(store.archive.usage().key_bytes < 200);
}
