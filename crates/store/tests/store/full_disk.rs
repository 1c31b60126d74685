//! A full disk shows early, loses nothing, and can be drained.

use weirmq_store::fake::FakeDisk;
use weirmq_store::{Store, Update};

use crate::harness::*;

/// A store with 1,000 items, on a disk without a free byte.
fn full() -> (FakeDisk, Store) {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    checkpoint(&mut store, vec![series(1, 0..1000, items(0..1000), vec![])]);
    disk.set_capacity(Some(disk.used_bytes()));
    (disk, store)
}

#[test]
fn the_allocator_sees_a_full_disk_while_the_journal_can_still_go_on() {
    let (_, mut store) = full();
    assert!(store.allocator.top_up().unwrap_err().is_full());
    (0..6).for_each(|_| write(&mut store, &[1; 3000]));
}

#[test]
fn a_journal_that_has_used_up_the_reserve_recovers_through_a_checkpoint() {
    let (disk, mut store) = full();
    let mut written = 0;
    let refusal = loop {
        match store.journal.append(&[written as u8; 3000]) {
            Ok(()) => written += 1,
            Err(error) => break error,
        }
        assert!(written < 256, "the disk never fills");
    };
    assert!(refusal.is_full(), "{refusal}");
    store.journal.sync().unwrap();
    assert_eq!(replayed(&copy_of(&disk)).len(), 1 + written);
    checkpoint(&mut store, vec![]);
    write(&mut store, b"after");
    top_up(&mut store);
    assert!(!store.journal.wants_room());
    disk.crash();
    assert_eq!(replayed(&disk), [b"state", b"after"]);
}

#[test]
fn the_store_starts_on_a_full_disk_and_compacts_its_way_out() {
    let (disk, store) = full();
    drop(store);
    disk.crash();
    let mut store = open(&disk);
    assert_eq!(read_items(&store, 1).len(), 1000);
    checkpoint(&mut store, vec![series(1, (0..1000).step_by(20), vec![], vec![])]);
    compact(&mut store);
    top_up(&mut store);
    assert_eq!(read_items(&store, 1), items((0..1000).step_by(20)));
}

#[test]
fn a_checkpoint_too_large_for_the_reserve_fails_and_leaves_no_file() {
    let (disk, mut store) = full();
    let large = cut(&mut store, vec![series(1, 0..3000, items(1000..3000), vec![])]);
    assert!(store.archive.update(large).unwrap_err().is_full());
    assert_eq!(names(&disk, "segment").len(), 1);
    assert_eq!(read_items(&store, 1).len(), 1000);
}

#[test]
fn expired_keys_give_their_space_back_on_a_full_disk() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    let keys: Vec<_> = (0..2000).map(|n| key(1, &n.to_string(), if n < 100 { 20 } else { 10 })).collect();
    store_keys(&mut store, 0, keys.clone());
    disk.set_capacity(Some(disk.used_bytes()));
    let before = store.archive.usage().key_bytes;
    store_keys(&mut store, 15, vec![]);
    compact(&mut store);
    assert!(store.archive.usage().key_bytes < before / 10);
    assert_eq!(found(&store, &keys), keys[..100]);
}

#[test]
fn keys_that_lack_room_to_merge_do_not_hold_back_the_freeing_of_messages() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    let keys: Vec<_> = (0..600).map(|n| key(1, &n.to_string(), 10)).collect();
    let listed = [
        series(1, 0..1000, items(0..1000), vec![]),
        series(1, 0..1000, vec![], vec![]),
        series(1, (0..1000).step_by(20), vec![], vec![]),
    ];
    for (series, keys) in listed.into_iter().zip(keys.chunks(200)) {
        let cut = Update { keys: keys.to_vec(), coverage: everything(&[1]), ..cut(&mut store, vec![series]) };
        store.archive.update(cut).unwrap();
    }
    disk.set_capacity(Some(disk.used_bytes()));
    let before = store.archive.usage().table_bytes;
    compact(&mut store);
    assert!(store.archive.usage().table_bytes < before / 10);
    assert_eq!(found(&store, &keys), keys);
}

#[test]
fn a_job_that_frees_space_goes_on_past_many_dead_series_while_the_reserve_is_short() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    checkpoint(&mut store, (0..40).map(|id| series(id, 0..4, items(0..4), vec![])).collect());
    disk.set_capacity(Some(disk.used_bytes()));
    while store.journal.append(&[1; 3000]).is_ok() {}
    store.journal.sync().unwrap();
    checkpoint(&mut store, vec![series(39, 0..4, vec![], vec![])]);
    let before = store.archive.usage().table_bytes;
    compact(&mut store);
    assert!(store.archive.usage().table_bytes < before / 10);
    assert_eq!(read_items(&store, 39), items(0..4));
}
