//! Appending, replay, and the files ahead of the writer.

use std::sync::Arc;

use weirmq_store::fake::FakeDisk;
use weirmq_store::{Error, Options};

use crate::harness::*;

#[test]
fn replay_gives_the_state_and_then_the_batches_after_its_mark() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    write(&mut store, b"before");
    let checkpoint = cut(&mut store, vec![]);
    write(&mut store, b"during");
    store.archive.update(checkpoint).unwrap();
    write(&mut store, b"after");
    disk.crash();
    assert_eq!(replayed(&disk), [&b"state"[..], b"during", b"after"]);
}

#[test]
fn a_batch_over_many_files_is_replayed_whole_or_not_at_all() {
    let large: Vec<u8> = (0..100_000u32).map(|n| (n % 251) as u8).collect();
    for (seed, synced) in (0..20).map(|seed| (seed, seed % 2 == 0)) {
        let disk = FakeDisk::new(seed);
        let mut store = open(&disk);
        store.journal.append(&large).unwrap();
        if synced {
            store.journal.sync().unwrap();
        }
        disk.crash();
        let found = replayed(&disk);
        assert!(found == [large.clone()] || found.is_empty() && !synced);
    }
}

#[test]
fn a_lone_batch_costs_one_write_and_one_sync() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    let before = disk.operations();
    write(&mut store, b"one");
    store.journal.sync().unwrap();
    assert_eq!(disk.operations() - before, 2);
}

#[test]
fn recycled_files_keep_the_journal_small_and_replay_none_of_their_past() {
    let disk = FakeDisk::new(2);
    let mut store = open(&disk);
    for round in 0..200u8 {
        write(&mut store, &[round; 3000]);
        while store.journal.wants_room() && store.allocator.top_up().unwrap() {}
        if round % 10 == 8 {
            checkpoint(&mut store, vec![]);
        }
    }
    assert!(store.archive.usage().journal_bytes <= 10 * Options::tiny().journal_file_bytes);
    disk.crash();
    assert_eq!(replayed(&disk), [b"state".to_vec(), vec![199; 3000]]);
}

#[test]
fn a_journal_that_is_kept_past_each_checkpoint_is_still_recycled() {
    let disk = FakeDisk::new(2);
    let mut store = open(&disk);
    let (reader, mut settled_bytes) = (store.journal.reader(), 0);
    reader.keep_from(store.journal.end());
    for round in 0..20 {
        for _ in 0..20 {
            write(&mut store, &[round; 3000]);
            while store.journal.wants_room() && store.allocator.top_up().unwrap() {}
        }
        checkpoint(&mut store, vec![]);
        reader.keep_from(store.journal.end());
        // Compaction gives up what is no longer kept, at times of its own.
        if round % 2 == 0 {
            compact(&mut store);
        }
        let bytes = store.archive.usage().journal_bytes;
        assert!(round < 4 || bytes.abs_diff(settled_bytes) <= Options::tiny().journal_file_bytes, "round {round}");
        settled_bytes = bytes;
    }
    write(&mut store, b"after");
    disk.crash();
    assert_eq!(replayed(&disk), [&b"state"[..], b"after"]);
}

#[test]
fn a_batch_in_pieces_is_replayed_as_one() {
    let (disk, batch) = (FakeDisk::new(1), (0..50_000u32).map(|n| (n % 251) as u8).collect::<Vec<_>>());
    let mut store = open(&disk);
    store.journal.append_pieces(&[&[], &batch[..1], &batch[1..40_000], &[], &batch[40_000..], &[]]).unwrap();
    store.journal.sync().unwrap();
    disk.crash();
    assert!(replayed(&disk) == [batch]);
}

#[test]
fn a_failed_sync_is_never_retried() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    store.journal.append(b"one").unwrap();
    disk.fail_syncs(1.0);
    assert!(matches!(store.journal.sync(), Err(Error::Sync { .. })));
    disk.fail_syncs(0.0);
    assert!(matches!(store.journal.sync(), Err(Error::Sync { .. })));
    assert!(matches!(store.journal.append(b"two"), Err(Error::Sync { .. })));
}

#[test]
fn a_journal_goes_on_when_moved_to_a_disk_of_another_sector_size() {
    let (mut disk, mut expected) = (FakeDisk::new(0), Vec::new());
    for seed in 1..30 {
        expected.push(vec![seed as u8; 600]);
        write(&mut open(&disk), &expected[expected.len() - 1]);
        let next = FakeDisk::new(seed);
        disk.files().into_iter().for_each(|(name, bytes)| next.put(&name, bytes));
        disk = next;
    }
    assert_eq!(replayed(&disk), expected);
}

#[test]
fn a_refused_batch_stops_the_start_and_is_named() {
    let disk = FakeDisk::new(1);
    write(&mut open(&disk), b"one");
    let opened = weirmq_store::recover(Arc::new(disk), Options::tiny(), &mut |_| Err("unknown record".into()));
    assert_eq!(
        opened.err().unwrap().to_string(),
        "cannot replay fake/journal-0000000001 at offset 4096: unknown record"
    );
}

#[test]
fn a_still_journal_gets_room_for_a_burst_and_a_busy_one_does_not() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    let files_after_a_pause = |store: &mut weirmq_store::Store| {
        store.allocator.note_pause();
        top_up(store);
        names(&disk, "journal").len()
    };
    files_after_a_pause(&mut store);
    write(&mut store, b"busy");
    let while_busy = files_after_a_pause(&mut store);
    assert!(files_after_a_pause(&mut store) > while_busy);
    (0..4).for_each(|_| write(&mut store, &[1; 900]));
    assert!(!store.journal.wants_room());
}
