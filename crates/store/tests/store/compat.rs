//! Format 1, and the interface of the first release.

#![allow(deprecated)]

use std::fs;
use std::sync::Arc;

use weirmq_store::fake::FakeDisk;
use weirmq_store::{Checkpoint, Disk, Item, KeyWrite, Options, Recovered, Store, Stream, Update};

use crate::harness::*;

/// What the first release wrote, with `Options::tiny()`: two checkpoints, and the batch "first".
fn format_1(seed: u64) -> FakeDisk {
    let disk = FakeDisk::new(seed);
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1")).unwrap().map(Result::unwrap) {
        disk.put(entry.file_name().to_str().unwrap(), fs::read(entry.path()).unwrap());
    }
    disk
}

fn assert_is_whole(disk: &FakeDisk) -> Store {
    assert_eq!(check(disk).damage, []);
    let (store, replayed) = try_open(disk).unwrap();
    assert_eq!(replayed, [b"state", b"first"]);
    let large = Item { payload: vec![7; 1000].into(), ..item(60) };
    assert_eq!(read_items(&store, 7), [items((0..60).step_by(2)), vec![large]].concat());
    assert_eq!(read_items(&store, 8), items(0..30));
    assert_eq!(read_timers(&store, 8), (30..50).map(|n| timer(n, n)).collect::<Vec<_>>());
    let keys: Vec<KeyWrite> = (10..40).map(|n| key(1, &format!("id {n}"), 9)).collect();
    assert_eq!(found(&store, &keys), keys);
    store
}

fn version_of(disk: &FakeDisk, name: &str) -> u8 {
    disk.files()[name][8]
}

#[test]
fn format_1_opens_whole_wherever_the_power_is_cut_and_is_then_marked_as_newer() {
    for operations in 0..40 {
        let disk = format_1(operations);
        assert_eq!(version_of(&disk, "manifest"), 1);
        disk.crash_after(operations);
        let has_opened = try_open(&disk).is_ok();
        disk.crash();
        if has_opened {
            assert_eq!(version_of(&disk, "manifest"), 2);
        } else {
            assert!(operations < 39, "the last round has to open the store");
        }
        assert_is_whole(&disk);
    }
}

#[test]
fn a_journal_of_format_1_without_a_checkpoint_gets_a_manifest_that_marks_it_as_newer() {
    let (disk, name) = (FakeDisk::new(1), "journal-0000000001");
    disk.put(name, format_1(1).files()[name].clone());
    write(&mut open(&disk), b"second");
    disk.crash();
    assert_eq!([version_of(&disk, name), version_of(&disk, "manifest")], [1, 2]);
    assert_eq!(replayed(&disk), [&b"first"[..], b"second"]);
}

#[test]
fn a_new_store_without_a_checkpoint_is_marked_as_newer_by_its_journal() {
    let disk = FakeDisk::new(1);
    write(&mut open(&disk), b"first");
    assert_eq!((names(&disk, "manifest"), version_of(&disk, "journal-0000000001")), (vec![], 2));
}

#[test]
fn format_1_is_upgraded_on_a_full_disk() {
    let disk = format_1(1);
    disk.put("reserve", vec![0; Options::tiny().reserve_bytes as usize]);
    disk.set_capacity(Some(disk.used_bytes()));
    assert_is_whole(&disk);
    assert_eq!(version_of(&disk, "manifest"), 2);
}

#[test]
fn a_check_or_a_refused_replay_leaves_format_1_as_it_is() {
    let disk = format_1(1);
    assert_eq!(check(&disk).batches, 1);
    let mut refuse_the_batch = |part: Recovered| match part {
        Recovered::Records(b"first") => Err("unknown record".to_owned()),
        _ => Ok(()),
    };
    assert!(weirmq_store::recover(Arc::new(disk.clone()), Options::tiny(), &mut refuse_the_batch).is_err());
    assert_eq!(disk.files(), format_1(1).files());
}

#[test]
fn format_1_is_salvaged_from_the_second_half_of_its_manifest() {
    let (disk, target) = (format_1(1), FakeDisk::new(2));
    corrupt(&disk, "manifest", b"state");
    assert_eq!(salvage(&disk, &target).unwrap().damage.len(), 1);
    assert_is_whole(&target);
}

#[test]
fn tables_of_format_1_are_compacted_and_deleted() {
    let disk = format_1(1);
    let mut store = assert_is_whole(&disk);
    let segments = names(&disk, "segment");
    checkpoint(&mut store, vec![series(7, [2, 32], vec![], vec![]), series(8, [3], vec![], vec![])]);
    compact(&mut store);
    assert!(!disk.list().unwrap().iter().any(|name| segments.contains(name)));
    assert_eq!((read_items(&store, 7), read_items(&store, 8)), (items([2, 32]), items([3])));
}

#[test]
fn a_state_in_one_piece_comes_first_until_an_update_covers_everything() {
    let disk = format_1(1);
    let parts = || {
        let mut parts = Vec::new();
        let mut replay = |part: Recovered| {
            parts.push(match part {
                Recovered::Entry { key, value } => [key, b"=", value].concat(),
                Recovered::Records(bytes) => bytes.to_vec(),
            });
            Ok(())
        };
        weirmq_store::recover(Arc::new(disk.clone()), Options::tiny(), &mut replay).unwrap();
        parts
    };
    let mut store = open(&disk);
    let update = Update { state: vec![entry("a", "1")], ..changes(&mut store, vec![]) };
    store.archive.update(update).unwrap();
    assert_eq!(parts(), [&b"state"[..], b"a=1"]);
    let update = Update { state: vec![entry("b", "2")], ..cut(&mut store, vec![]) };
    store.archive.update(update).unwrap();
    assert_eq!(parts(), [b"b=2"]);
}

#[test]
fn the_old_interface_sees_the_entries_as_one_state_and_replaces_them() {
    let disk = FakeDisk::new(1);
    let old_open = || {
        let mut replayed = Vec::new();
        let store = weirmq_store::open(Arc::new(disk.clone()), Options::tiny(), &mut |bytes| {
            replayed.push(bytes.to_vec());
            Ok(())
        });
        (store.unwrap(), replayed)
    };
    let mut store = open(&disk);
    let listed = vec![series(1, [0], items([0]), vec![])];
    let update = Update { state: vec![entry("a", "one "), entry("b", "state")], ..changes(&mut store, listed) };
    store.archive.update(update).unwrap();
    write(&mut store, b"batch");
    assert_eq!(check(&disk).state.unwrap(), b"one state");
    let (mut store, replayed) = old_open();
    assert_eq!(replayed, [&b"one state"[..], b"batch"]);

    let (mark, streams) = (store.journal.mark(), vec![Stream { id: 2, ..series(0, [1], items([1]), vec![]) }]);
    let checkpoint = Checkpoint { mark, now_ms: 0, state: vec![], streams, keys: vec![], key_scopes: vec![] };
    store.archive.checkpoint(checkpoint).unwrap();
    let (store, replayed) = old_open();
    assert_eq!((replayed, read_items(&store, 1), read_items(&store, 2)), (vec![vec![]], vec![], items([1])));
}
