//! Damage is named, never taken for a torn tail, and never returned as data.

use weirmq_store::fake::FakeDisk;
use weirmq_store::{Disk, Item, KeyWrite, Store, TimerKey, Update};

use crate::harness::*;

fn keys() -> Vec<KeyWrite> {
    (10..40).map(|n| key(1, &format!("id {n}"), 9)).collect()
}

fn filled() -> FakeDisk {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    let timers = (50..70).map(|n| timer(n, n)).collect();
    let listed = vec![series(7, 0..30, items(0..30), vec![]), series(8, 30..70, items(30..50), timers)];
    let checkpoint = Update { keys: keys(), coverage: everything(&[1]), ..cut(&mut store, listed) };
    store.archive.update(checkpoint).unwrap();
    ["first", "second", "third"].iter().for_each(|batch| write(&mut store, batch.as_bytes()));
    disk
}

#[test]
fn a_bad_last_batch_is_a_torn_tail_and_is_cut_off() {
    let disk = filled();
    corrupt(&disk, "journal", b"third");
    assert_eq!(check(&disk).damage, []);
    write(&mut open(&disk), b"fourth");
    assert_eq!(replayed(&disk), [&b"state"[..], b"first", b"second", b"fourth"]);
}

#[test]
fn an_unsynced_batch_after_a_torn_one_never_comes_back() {
    let disk = FakeDisk::new(1);
    let mut store = open(&disk);
    ["first", "second"].iter().for_each(|batch| store.journal.append(batch.as_bytes()).unwrap());
    corrupt(&disk, "journal", b"first");
    write(&mut open(&disk), b"first");
    assert_eq!(replayed(&disk), [b"first"]);
}

#[test]
fn a_bad_batch_that_was_synced_is_damage_and_nothing_is_changed() {
    let disk = filled();
    let (name, offset) = corrupt(&disk, "journal", b"second");
    let files = disk.files();
    let found = damage(try_open(&disk));
    assert_eq!((found.path, found.offset), (disk.path().join(name), offset / 512 * 512));
    assert_eq!(disk.files(), files);
}

#[test]
fn after_a_clean_stop_a_bad_last_batch_is_damage() {
    let disk = filled();
    open(&disk).journal.seal().unwrap();
    corrupt(&disk, "journal", b"third");
    assert_eq!(damage(try_open(&disk)).problem, "batch 3 was synced, and is no longer intact");
}

#[test]
fn a_bad_block_names_its_series_and_positions_and_spares_the_rest() {
    let disk = filled();
    let (name, offset) = corrupt(&disk, "segment", &item(12).payload);
    let store = open(&disk);
    assert_eq!(read_items(&store, 7), items(0..10));
    let found = damage(store.reader.items(7, &[10..20, 20..30], 1));
    assert_eq!((found.series(), found.positions.clone()), (Some(7), Some(10..15)));
    assert!(found.path.ends_with(name) && (offset - 300..offset).contains(&found.offset));
    assert_eq!(store.reader.items(7, &[15..20, 20..30], usize::MAX).unwrap(), items(15..30));
    assert_eq!(read_items(&store, 8), items(30..50));
    assert_eq!(check(&disk).damage, [found]);
}

#[test]
fn timers_before_a_bad_block_are_still_read() {
    let disk = filled();
    corrupt(&disk, "timers", &item(62).payload);
    let store = open(&disk);
    let (timers, next) = store.reader.timers(8, TimerKey::MIN, usize::MAX).unwrap();
    assert_eq!(timers.len(), 9);
    assert_eq!(damage(store.reader.timers(8, next.unwrap(), usize::MAX)).series(), Some(8));
}

#[test]
fn a_bad_block_of_keys_is_never_taken_for_an_absent_key_and_salvage_keeps_the_others() {
    let (disk, target) = (filled(), FakeDisk::new(2));
    let (name, _) = corrupt(&disk, "keys", b"id 25");
    assert!(damage(open(&disk).reader.keys(&[key(1, "id 25", 0).key])).path.ends_with(name));
    let report = salvage(&disk, &target).unwrap();
    assert_eq!((report.keys, report.damage.len()), (27, 1));
    assert_eq!(found(&open(&target), &keys()).len(), 27);
}

#[test]
fn newer_keys_are_still_merged_after_a_damaged_table() {
    let disk = filled();
    let (name, _) = corrupt(&disk, "keys", b"id 25");
    let mut store = open(&disk);
    let newer = |round: u64| vec![key(1, "id 25", 10 + round)];
    (0..3).for_each(|round| store_keys(&mut store, 0, newer(round)));
    assert!(damage(store.archive.compact()).path.ends_with(&name));
    compact(&mut store);
    assert_eq!(names(&disk, "keys").len(), 2);
    assert_eq!(found(&store, &newer(2)), newer(2));
}

#[test]
fn compaction_reports_a_damaged_file_once_and_keeps_it() {
    let disk = FakeDisk::new(1);
    checkpoint(&mut open(&disk), vec![series(1, 0..200, items(0..200), vec![])]);
    let (name, _) = corrupt(&disk, "segment", &item(12).payload);
    let mut store = open(&disk);
    checkpoint(&mut store, vec![series(1, [12, 100], vec![], vec![])]);
    assert_eq!(damage(store.archive.compact()).series(), Some(1));
    compact(&mut store);
    assert_eq!(names(&disk, "segment"), [name]);
}

fn assert_finds_any_flipped_bit(disk: &FakeDisk, is_tried: impl Fn(&str, usize) -> bool) {
    let is_checked = |name: &str| !name.starts_with("journal") && !name.starts_with("reserve");
    for (name, bytes) in disk.files().into_iter().filter(|(name, _)| is_checked(name)) {
        for at in (0..bytes.len()).filter(|&at| is_tried(&name, at)) {
            let mut changed = bytes.clone();
            changed[at] ^= 1 << (at % 8);
            disk.put(&name, changed);
            let found = check(disk).damage;
            assert!(!found.is_empty() && found.iter().all(|d| d.path.ends_with(&name)), "{name} at {at}");
        }
        disk.put(&name, bytes);
    }
}

#[test]
fn check_finds_a_flipped_bit_anywhere_in_a_table_or_the_manifest() {
    let disk = filled();
    let report = check(&disk);
    assert_eq!((report.items, report.timers, report.keys, report.batches, report.damage), (50, 20, 30, 3, vec![]));
    // Most of a small manifest is padding.
    assert_finds_any_flipped_bit(&disk, |name, at| name != "manifest" || at % 4096 < 400 || at % 97 == 0);
}

#[test]
fn check_finds_a_flipped_bit_anywhere_in_the_log_a_list_or_a_large_payload() {
    let disk = FakeDisk::new(1);
    let mut store = with_lists(&disk);
    let large = Item { payload: vec![7; 300].into(), ..item(0) };
    let listed = vec![series(2, [0], vec![large], vec![])];
    let update = Update { state: vec![entry("long", &"x".repeat(4000))], ..changes(&mut store, listed) };
    store.archive.update(update).unwrap();
    assert_eq!(names(&disk, "manifest").len(), 3);
    assert_finds_any_flipped_bit(&disk, |name, at| !name.starts_with("manifest") || at < 50 || at % 97 == 0);
}

/// A series with an item from each of 18 checkpoints. The 17th has moved their sections into lists.
fn with_lists(disk: &FakeDisk) -> Store {
    let mut store = open(disk);
    for round in 0..18 {
        update(&mut store, vec![series(1, 0..=round, items([round]), vec![])]);
    }
    store
}

/// The name and the bytes of the file that [`with_lists`] has put the lists in.
fn segment_with_lists(disk: &FakeDisk) -> (String, Vec<u8>) {
    disk.files().into_iter().rfind(|(name, bytes)| name.starts_with("segment") && bytes.len() > 400).unwrap()
}

#[test]
fn a_bad_list_loses_its_members_is_reported_and_stops_no_checkpoint() {
    let (disk, target) = (FakeDisk::new(1), FakeDisk::new(2));
    drop(with_lists(&disk));
    let (name, mut bytes) = segment_with_lists(&disk);
    // The first list follows the preamble, one item and its index.
    bytes[110] ^= 1;
    disk.put(&name, bytes);
    let mut store = open(&disk);
    let found = damage(store.reader.items(1, ALL, 1));
    assert_eq!((found.series(), found.positions.clone()), (Some(1), Some(0..2)));
    assert_eq!(store.reader.items(1, &[2..9, 9..18], usize::MAX).unwrap(), items(2..18));
    assert_eq!(salvage(&disk, &target).unwrap().damage, std::slice::from_ref(&found));
    assert_eq!(read_items(&open(&target), 1), items(2..18));
    for head in [1, 5] {
        update(&mut store, vec![series(1, head..18, vec![], vec![])]);
    }
    assert_eq!(damage(store.archive.compact()), found);
    compact(&mut store);
    assert_eq!((read_items(&store, 1), check(&disk).damage), (items(5..18), vec![]));
}

#[test]
fn a_list_with_the_right_checksum_and_the_members_of_another_is_damage() {
    let disk = FakeDisk::new(1);
    drop(with_lists(&disk));
    let (name, mut bytes) = segment_with_lists(&disk);
    let next = |&at: &usize| Some(at + 8 + u32::from_le_bytes(*bytes.get(at + 4..)?.first_chunk()?) as usize);
    let blocks: Vec<usize> = std::iter::successors(Some(16), next).collect();
    // The lists follow one item and its index.
    let (members, second) = (bytes[blocks[2] + 8..blocks[3]].to_vec(), blocks[3]);
    let number: u64 = name.strip_prefix("segment-").unwrap().parse().unwrap();
    let checksum = crc32fast::hash(&[&number.to_le_bytes()[..], &(second as u64).to_le_bytes(), &members].concat());
    bytes[second..second + 4].copy_from_slice(&checksum.to_le_bytes());
    bytes[second + 8..blocks[4]].copy_from_slice(&members);
    disk.put(&name, bytes);
    let store = open(&disk);
    assert_eq!(read_items(&store, 1), items(0..2));
    assert_eq!(damage(store.reader.items(1, &[2..9, 9..18], 1)).problem, "the list is malformed");
}

#[test]
fn a_bad_large_payload_loses_only_itself_and_salvage_keeps_the_others_shared() {
    let (disk, target) = (FakeDisk::new(1), FakeDisk::new(2));
    let large: Vec<Item> = (0..3).map(|n| Item { payload: vec![b'a' + n as u8; 1 << 20].into(), ..item(n) }).collect();
    update(&mut open(&disk), (0..4).map(|id| series(id, 0..3, large.clone(), vec![])).collect());
    corrupt(&disk, "segment", b"bbbbbbbb");
    assert_eq!(damage(open(&disk).reader.items(3, &[1..2, 2..3], 1)).positions, Some(1..2));
    assert_eq!(salvage(&disk, &target).unwrap().items, 8);
    let store = open(&target);
    assert!(read_items(&store, 3) == [large[0].clone(), large[2].clone()]);
    assert!(store.archive.usage().table_bytes < 3 << 20);
}

#[test]
fn a_missing_file_is_damage() {
    for prefix in ["segment", "timers", "keys", "journal"] {
        let disk = filled();
        let name = &names(&disk, prefix)[0];
        disk.remove(name).unwrap();
        let found = &check(&disk).damage[0];
        assert_eq!((&found.path, &found.problem[..]), (&disk.path().join(name), "the file is missing"));
    }
}

#[test]
fn a_missing_manifest_is_not_taken_for_an_empty_store() {
    let disk = filled();
    let mut store = open(&disk);
    write(&mut store, &[0; 30_000]);
    checkpoint(&mut store, vec![series(7, 0..30, vec![], vec![])]);
    disk.remove("manifest").unwrap();
    assert_eq!(damage(try_open(&disk)).to_string(), "fake/manifest is damaged at offset 0: the file is missing");
    assert_eq!(names(&disk, "segment").len(), 1);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    for name in ["manifest", "journal-0000000001"] {
        let disk = filled();
        let mut bytes = disk.files()[name].clone();
        bytes[8] = 3;
        let checksum = crc32fast::hash(&bytes[..12]);
        bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
        disk.put(name, bytes);
        let expected =
            format!("fake/{name} has storage format 3, and this WeirMQ reads up to format 2; use a newer WeirMQ");
        assert_eq!(try_open(&disk).err().unwrap().to_string(), expected);
    }
}

#[test]
fn salvage_copies_all_that_is_intact_and_says_what_is_not() {
    let (disk, target) = (filled(), FakeDisk::new(2));
    corrupt(&disk, "segment", &item(12).payload);
    corrupt(&disk, "journal", b"first");
    let before = copy_of(&disk);
    let report = salvage(&disk, &target).unwrap();
    assert_eq!((report.items, report.timers, report.batches, report.damage.len()), (45, 20, 2, 2));
    assert_eq!(disk.files(), before.files());
    target.crash();
    assert_eq!(check(&target).damage, []);
    let (store, replayed) = try_open(&target).unwrap();
    assert_eq!(replayed, [&b"state"[..], b"second", b"third"]);
    assert_eq!(read_items(&store, 7), items((0..10).chain(15..30)));
    assert_eq!(read_timers(&store, 8).len(), 20);
    assert_eq!(salvage(&disk, &target).unwrap_err().to_string(), "cannot salvage into fake: it is not empty");
}

#[test]
fn a_damaged_manifest_stops_the_start_and_is_salvaged_from_its_second_half() {
    let (disk, target) = (filled(), FakeDisk::new(2));
    corrupt(&disk, "manifest", b"state");
    assert_eq!(damage(try_open(&disk)).offset, 16);
    assert_eq!(salvage(&disk, &target).unwrap().damage.len(), 1);
    assert_eq!(read_items(&open(&target), 7), items(0..30));
    corrupt(&disk, "manifest", b"state");
    assert_eq!(damage(salvage(&disk, &FakeDisk::new(3))).offset, 4096 + 16);
}
