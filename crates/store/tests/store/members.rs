//! A cluster member's file, and checkpoints that are copied from one store to another.

use std::sync::Arc;

use weirmq_store::fake::FakeDisk;
use weirmq_store::{Incoming, Item, MemberStore, Options, Pinned, Received, Recovered, Result, Store, Update};

use crate::harness::*;

fn open_member(disk: &FakeDisk) -> Result<MemberStore> {
    weirmq_store::recover_member(Arc::new(disk.clone()), Options::tiny())
}

fn value_on(disk: &FakeDisk) -> Option<Vec<u8>> {
    open_member(disk).unwrap().value
}

#[test]
fn a_power_cut_at_any_operation_leaves_the_members_old_value_or_its_new_one() {
    let values = [None, Some(vec![1; 3000]), Some(vec![2; 10]), Some(vec![3; 2000])];
    for (seed, operations) in (0..).map(|count| (count, count / 8)) {
        let disk = FakeDisk::new(seed);
        let mut file = open_member(&disk).unwrap().file;
        disk.crash_after(operations);
        let written = values.iter().flatten().take_while(|value| file.write(value).is_ok()).count();
        if !disk.is_down() {
            return assert!(operations > 10, "the writes are too few to mean much");
        }
        // The recovery makes both copies alike, and may be cut off too.
        disk.crash();
        disk.crash_after(seed % 4);
        drop(open_member(&disk));
        disk.crash();
        let value = value_on(&disk);
        assert!(values[written..=written + 1].contains(&value), "after {operations} operations");
        disk.crash();
        assert_eq!(value_on(&disk), value, "a value that has been read is taken back");
    }
}

#[test]
fn a_members_value_outlasts_damage_to_one_copy_and_a_full_disk() {
    let disk = FakeDisk::new(1);
    let mut file = open_member(&disk).unwrap().file;
    file.write(b"first").unwrap();
    disk.set_capacity(Some(0));
    file.write(b"second").unwrap();
    disk.set_capacity(None);
    corrupt(&disk, "member", b"second");
    assert_eq!(value_on(&disk).unwrap(), b"second");
    corrupt(&disk, "member", b"second");
    corrupt(&disk, "member", b"second");
    assert!(damage(open_member(&disk)).path.ends_with("member"));
}

#[test]
fn a_members_directory_does_not_start_as_a_single_node() {
    let disk = FakeDisk::new(1);
    open_member(&disk).unwrap().file.write(b"member").unwrap();
    assert!(try_open(&disk).err().unwrap().to_string().contains("--cluster-peers"));
}

/// A store whose series 1 has so many messages, in several tables. Their numbers clash with any other such store's.
fn member_with(disk: &FakeDisk, count: u64) -> Store {
    let mut store = open_member(disk).unwrap().store;
    for end in (10..=count).step_by(10) {
        let listed = vec![series(1, 0..end, items(end - 10..end), vec![timer(end, end - 1)])];
        let (state, keys) = (vec![entry("count", &end.to_string())], vec![key(1, &end.to_string(), u64::MAX)]);
        let update = Update { state, keys, ..changes(&mut store, listed) };
        store.archive.update(update).unwrap();
    }
    store
}

/// Its state, its messages, and how many timers and ids it has.
fn contents(store: &Store) -> (Vec<Vec<u8>>, Vec<Item>, usize, usize) {
    let mut state = Vec::new();
    let replayed = store.archive.replay_state(&mut |recovered| {
        let (Recovered::Entry { value: bytes, .. } | Recovered::Records(bytes)) = recovered;
        state.push(bytes.to_vec());
        Ok(())
    });
    replayed.unwrap();
    let keys: Vec<_> = (0..100).map(|id| key(1, &id.to_string(), u64::MAX)).collect();
    (state, read_items(store, 1), read_timers(store, 1).len(), found(store, &keys).len())
}

type Files = Vec<(String, Vec<u8>)>;

fn read(pinned: &Pinned) -> Files {
    let files = pinned.files().into_iter().enumerate();
    files.map(|(place, (name, _))| (name, pinned.read(place, 0, usize::MAX).unwrap())).collect()
}

fn snapshot_of(store: &mut Store) -> Files {
    read(&store.archive.pin().unwrap())
}

fn stage(disk: &FakeDisk, files: &Files) -> Result<Received> {
    let mut incoming = Incoming::begin(Arc::new(disk.clone()))?;
    for (name, bytes) in files {
        incoming.next_file(name)?;
        bytes.chunks(1500).try_for_each(|piece| incoming.write(piece))?;
    }
    incoming.finish()
}

fn install(disk: &FakeDisk, store: &mut Store, files: &Files) -> Result<()> {
    let received = stage(disk, files)?;
    store.archive.install(received, store.journal.mark())
}

#[test]
fn an_installed_snapshot_replaces_the_checkpoint_and_later_ones_build_on_it() {
    let (mut sender, disk) = (member_with(&FakeDisk::new(1), 30), FakeDisk::new(2));
    let mut receiver = member_with(&disk, 60);
    install(&disk, &mut receiver, &snapshot_of(&mut sender)).unwrap();
    assert_eq!((contents(&receiver), names(&disk, "incoming")), (contents(&sender), vec![]));
    update(&mut receiver, vec![series(1, 5..40, items(30..40), vec![])]);
    compact(&mut receiver);
    disk.crash();
    assert_eq!(read_items(&open_member(&disk).unwrap().store, 1), items(5..40));
}

#[test]
fn a_snapshot_that_has_just_fitted_is_installed_with_the_reserve_spent() {
    let (mut sender, disk) = (member_with(&FakeDisk::new(1), 30), FakeDisk::new(2));
    drop(member_with(&disk, 60));
    disk.put("reserve", Vec::new());
    disk.set_capacity(Some(disk.used_bytes()));
    let mut receiver = open_member(&disk).unwrap().store;
    disk.set_capacity(None);
    let received = stage(&disk, &snapshot_of(&mut sender)).unwrap();
    disk.set_capacity(Some(disk.used_bytes()));
    receiver.archive.install(received, receiver.journal.mark()).unwrap();
    assert_eq!(contents(&receiver), contents(&sender));
}

#[test]
fn pinned_files_outlast_later_checkpoints_and_go_with_their_pin() {
    let (disk, other_disk) = (FakeDisk::new(1), FakeDisk::new(2));
    let (mut sender, mut receiver) = (member_with(&disk, 30), member_with(&other_disk, 0));
    let (pinned, wanted) = (sender.archive.pin().unwrap(), contents(&sender));
    checkpoint(&mut sender, vec![]);
    compact(&mut sender);
    install(&other_disk, &mut receiver, &read(&pinned)).unwrap();
    assert_eq!(contents(&receiver), wanted);
    drop(pinned);
    compact(&mut sender);
    assert_eq!(names(&disk, "segment"), [""; 0]);
}

#[test]
fn a_pin_gives_no_bytes_of_a_snapshot_that_has_replaced_its_files() {
    let disk = FakeDisk::new(1);
    let mut store = member_with(&disk, 30);
    let pinned = store.archive.pin().unwrap();
    install(&disk, &mut store, &snapshot_of(&mut member_with(&FakeDisk::new(2), 40))).unwrap();
    let tables = pinned.files().into_iter().enumerate().filter(|(_, (name, _))| name != "manifest");
    let reads: Vec<_> = tables.map(|(place, _)| pinned.read(place, 0, 10)).collect();
    assert!(!reads.is_empty() && reads.iter().all(Result::is_err));
}

#[test]
fn a_power_cut_at_any_operation_of_an_install_leaves_the_old_checkpoint_or_the_new() {
    let mut sender = member_with(&FakeDisk::new(1), 30);
    let (files, new) = (snapshot_of(&mut sender), contents(&sender));
    for (seed, operations) in (0..).map(|count| (count, count / 4)) {
        let disk = FakeDisk::new(seed);
        let mut receiver = member_with(&disk, 50);
        let old = contents(&receiver);
        disk.crash_after(operations);
        let is_installed = install(&disk, &mut receiver, &files).is_ok();
        // The recovery finishes an install, and may be cut off too.
        if seed % 4 == 0 {
            disk.revive()
        } else {
            disk.crash()
        }
        disk.crash_after(seed % 13);
        drop(open_member(&disk));
        disk.crash();
        let found = contents(&open_member(&disk).unwrap().store);
        assert!(found == new || (found == old && !is_installed), "after {operations} operations");
        assert_eq!((names(&disk, "incoming"), check(&disk).damage), (vec![], vec![]));
        if is_installed {
            return assert!(operations > 40, "the snapshot is too small to mean much");
        }
    }
}

#[test]
fn a_snapshot_with_a_file_missing_cut_short_or_damaged_is_refused() {
    let (files, disk) = (snapshot_of(&mut member_with(&FakeDisk::new(1), 30)), FakeDisk::new(2));
    let old = contents(&member_with(&disk, 20));
    for (place, (name, bytes)) in files.iter().enumerate() {
        let (mut missing, mut short, mut damaged) = (files.clone(), files.clone(), files.clone());
        missing.remove(place);
        short[place].1.truncate(bytes.len() / 3);
        // Some files hold everything twice, and one copy is enough.
        damaged[place].1.iter_mut().skip(20).step_by(16).for_each(|byte| *byte ^= 1);
        for (files, fault) in [(missing, "missing"), (short, "cut short"), (damaged, "damaged")] {
            assert!(stage(&disk, &files).is_err(), "{name} is {fault}, and the snapshot is taken");
        }
    }
    assert!(stage(&disk, &vec![]).is_err(), "a snapshot without files is taken");
    assert_eq!((contents(&open_member(&disk).unwrap().store), names(&disk, "incoming")), (old, vec![]));
}

#[test]
fn a_snapshot_can_name_only_the_files_of_a_checkpoint() {
    let disk = FakeDisk::new(1);
    let _store = member_with(&disk, 20);
    let (before, journal) = (disk.files(), names(&disk, "journal").remove(0));
    let (segment, mut incoming) = (names(&disk, "segment").remove(0), Incoming::begin(Arc::new(disk.clone())).unwrap());
    let paths = [format!("../{segment}"), format!("/{segment}"), format!("{segment}/x"), format!("{segment}\0")];
    let others = ["", ".", "member", "reserve", "manifest.new", "manifest.install", "incoming-manifest", &journal];
    for name in paths.iter().map(String::as_str).chain(others) {
        assert!(incoming.next_file(name).is_err() && incoming.write(b"bytes").is_err(), "{name:?} is taken");
    }
    assert!(disk.files() == before);
}
