//! Backups from one store's archive to a directory, with power cuts and streams that break.

use std::io::Read;
use std::sync::Arc;

use weirmq_store::backup::{Contents, Inventory, Sender, Summary, Target};
use weirmq_store::fake::FakeDisk;
use weirmq_store::{Item, Result, Store, Update};

use crate::harness::*;

const LEFT_OUT: &str = "the cluster's";

/// What a store holds: its state, and the items of its one series.
type Held = (Vec<Vec<u8>>, Vec<Item>);

fn held(disk: &FakeDisk) -> Held {
    assert_eq!(check(disk).damage, []);
    let (store, state) = try_open(&copy_of(disk)).unwrap();
    (state, read_items(&store, 1))
}

/// Adds 20 items. Stores that differ in their `flavour` have tables of equal names and sizes.
fn grow(store: &mut Store, round: u64, flavour: &str) -> Held {
    let flavoured =
        |position| Item { payload: format!("{flavour}{position:>40}").into_bytes().into(), ..item(position) };
    let (end, state) = (20 * (round + 1), format!("{flavour}{round}").repeat(1500));
    let listed = vec![series(1, 0..end, (end - 20..end).map(flavoured).collect(), vec![])];
    let state = vec![entry("state", &state), entry(LEFT_OUT, "members")];
    let expected = vec![state[0].1.clone().unwrap()];
    let update = Update { state, ..changes(store, listed) };
    store.archive.update(update).unwrap();
    (expected, read_items(store, 1))
}

fn begin(store: &mut Store, disk: &FakeDisk) -> Result<(Target, Sender)> {
    let target = Target::open(Arc::new(disk.clone()), &mut |_, done, all| assert!(done <= all))?;
    let inventory = Inventory::parse(&target.request()).unwrap();
    Ok((target, store.archive.begin_backup(inventory, LEFT_OUT.as_bytes()).unwrap()))
}

fn stream(mut sender: Sender) -> Vec<u8> {
    std::iter::from_fn(|| sender.next_part()).flatten().collect()
}

fn receive(target: Target, mut stream: impl Read) -> Result<Summary> {
    target.receive(&mut stream, &mut |_, done, all| assert!(done <= all))
}

fn back_up(store: &mut Store, disk: &FakeDisk) -> Result<Summary> {
    let (target, sender) = begin(store, disk)?;
    receive(target, &stream(sender)[..])
}

fn table_bytes(disk: &FakeDisk) -> u64 {
    disk.files().iter().filter(|(name, _)| name.starts_with("segment")).map(|(_, bytes)| bytes.len() as u64).sum()
}

#[test]
fn a_second_backup_copies_no_table_again_even_after_a_restart() {
    let (source, backup) = (FakeDisk::new(1), FakeDisk::new(2));
    let mut store = open(&source);
    let first = grow(&mut store, 0, "a");
    let summary = back_up(&mut store, &backup).unwrap();
    assert_eq!((summary.copied_bytes, summary.report.items, held(&backup)), (summary.bytes, 20, first));

    let old_bytes = table_bytes(&backup);
    let second = grow(&mut store, 1, "a");
    let summary = back_up(&mut store, &backup).unwrap();
    assert_eq!((summary.bytes - summary.copied_bytes, held(&backup)), (old_bytes, second.clone()));

    drop(store);
    let summary = back_up(&mut open(&source), &backup).unwrap();
    assert_eq!((summary.copied_bytes, held(&backup)), (backup.files()["manifest"].len() as u64, second));
    assert_eq!(names(&backup, "journal").len(), 1);
}

#[test]
fn a_store_restored_from_the_backup_has_its_own_tables_copied() {
    let (backup, mut original) = (FakeDisk::new(2), open(&FakeDisk::new(1)));
    grow(&mut original, 0, "a");
    back_up(&mut original, &backup).unwrap();
    let (mut restored, shared_bytes) = (open(&copy_of(&backup)), table_bytes(&backup));
    let (of_original, of_restored) = (grow(&mut original, 1, "a"), grow(&mut restored, 1, "b"));

    back_up(&mut original, &backup).unwrap();
    let (tables, bytes) = (names(&backup, "segment"), table_bytes(&backup));
    assert_eq!(held(&backup), of_original);
    let summary = back_up(&mut restored, &backup).unwrap();
    assert_eq!((names(&backup, "segment"), table_bytes(&backup)), (tables, bytes), "the tables only differ inside");
    assert_eq!((held(&backup), summary.bytes - summary.copied_bytes), (of_restored, shared_bytes));
}

#[test]
fn a_power_cut_or_a_kill_at_any_operation_leaves_one_backup_or_the_other() {
    let (mut first, mut second) = (open(&FakeDisk::new(1)), open(&FakeDisk::new(2)));
    grow(&mut first, 0, "a");
    grow(&mut second, 0, "b");
    let (old, new) = (grow(&mut first, 1, "a"), grow(&mut second, 1, "b"));
    for (has_old, is_used) in [(false, false), (true, false), (true, true)] {
        let mut outcomes = [0; 2];
        for seed in 0.. {
            let backup = FakeDisk::new(seed);
            if has_old {
                back_up(&mut first, &backup).unwrap();
            }
            if is_used {
                open(&backup).journal.seal().unwrap();
            }
            backup.crash_after(seed / 4);
            let is_reported = back_up(&mut second, &backup).is_ok();
            let was_down = backup.is_down();
            if seed % 4 == 0 {
                backup.revive()
            } else {
                backup.crash()
            }

            let has_any = has_old || ["manifest", "manifest.install"].iter().any(|it| backup.files().contains_key(*it));
            let found = has_any.then(|| held(&backup));
            let is_new = found.as_ref() == Some(&new);
            assert!(is_new || (!is_reported && found.as_ref() == has_old.then_some(&old)), "seed {seed}");
            if !has_any && !backup.files().is_empty() {
                let refusal = try_open(&backup).err().expect("it starts empty").to_string();
                assert!(refusal.contains("no backup into it has finished"), "{refusal}");
            }
            outcomes[usize::from(is_new)] += 1;
            back_up(&mut second, &backup).unwrap();
            backup.crash();
            assert_eq!((held(&backup), Contents::of(&backup).unwrap()), (new.clone(), Contents::Backup));
            assert_eq!((names(&backup, "incoming"), names(&backup, "journal").len()), (vec![], 1));
            if !was_down {
                break;
            }
        }
        assert!(outcomes[0] > 40 && outcomes[1] > 20, "{outcomes:?}");
    }
}

#[test]
fn a_stream_that_breaks_off_or_is_changed_never_spoils_the_backup_and_is_resumed() {
    let (mut store, base) = (open(&FakeDisk::new(1)), FakeDisk::new(2));
    let old = grow(&mut store, 0, "a");
    back_up(&mut store, &base).unwrap();
    let new = grow(&mut store, 1, "a");
    let whole = back_up(&mut store, &copy_of(&base)).unwrap().copied_bytes;
    let (good, mut least) = (stream(begin(&mut store, &base).unwrap().1), whole);
    for at in (0..150).chain((150..good.len()).step_by(211)) {
        let backup = copy_of(&base);
        assert!(receive(begin(&mut store, &backup).unwrap().0, &good[..at]).is_err());
        assert_eq!(held(&backup), old);
        least = least.min(back_up(&mut store, &backup).unwrap().copied_bytes);
        assert_eq!(held(&backup), new);

        let (backup, mut changed) = (copy_of(&base), good.clone());
        changed[at] ^= 1;
        let is_made = receive(begin(&mut store, &backup).unwrap().0, &changed[..]).is_ok();
        assert_eq!(&held(&backup), if is_made { &new } else { &old }, "byte {at}");
    }
    assert!(least < whole / 2, "what had arrived was copied again");
}

#[test]
fn damage_in_the_backup_is_mended_and_damage_at_the_source_is_refused() {
    let (source, backup) = (FakeDisk::new(1), FakeDisk::new(2));
    let mut store = open(&source);
    let first = grow(&mut store, 0, "a");
    back_up(&mut store, &backup).unwrap();
    corrupt(&backup, "segment", b"  17");
    back_up(&mut store, &backup).unwrap();
    assert_eq!(held(&backup), first);

    grow(&mut store, 1, "a");
    corrupt(&source, "segment", b"  37");
    assert!(damage(back_up(&mut store, &backup)).problem.contains("checksum"));
    assert_eq!(held(&backup), first);
}

#[test]
fn a_backups_files_outlast_later_checkpoints_and_go_with_it() {
    let (source, backup) = (FakeDisk::new(1), FakeDisk::new(2));
    let mut store = open(&source);
    let expected = grow(&mut store, 0, "a");
    let (target, sender) = begin(&mut store, &backup).unwrap();
    checkpoint(&mut store, vec![]);
    compact(&mut store);
    receive(target, &stream(sender)[..]).unwrap();
    assert_eq!(held(&backup), expected);
    compact(&mut store);
    assert_eq!(names(&source, "segment"), [""; 0]);
}

#[test]
fn a_full_disk_keeps_the_last_backup() {
    let (mut store, backup) = (open(&FakeDisk::new(1)), FakeDisk::new(2));
    let first = grow(&mut store, 0, "a");
    back_up(&mut store, &backup).unwrap();
    grow(&mut store, 1, "a");
    backup.set_capacity(Some(backup.used_bytes() + 5000));
    assert!(back_up(&mut store, &backup).unwrap_err().is_full());
    assert_eq!(held(&backup), first);
}
