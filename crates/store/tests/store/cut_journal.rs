//! Journal files that have lost their ends.

use weirmq_store::fake::FakeDisk;

use crate::harness::*;

const FIRST: &str = "journal-0000000001";
const SECOND: &str = "journal-0000000002";

/// Two batches, of which the second ends with the first file, and a second file that is ready.
fn filled() -> (FakeDisk, [Vec<u8>; 2]) {
    let (disk, batches) = (FakeDisk::new(1), [vec![1; 2048 - 56], vec![2; 2048 - 56]]);
    let mut store = open(&disk);
    batches.iter().for_each(|batch| write(&mut store, batch));
    top_up(&mut store);
    assert_eq!(disk.files()[FIRST].last(), Some(&2));
    (disk, batches)
}

fn cut_off(disk: &FakeDisk, name: &str, bytes: usize) {
    let mut file = disk.files()[name].clone();
    file.truncate(file.len().saturating_sub(bytes));
    disk.put(name, file);
}

/// Salvage and a start both report the file `name`, keep `kept`, and leave a journal that goes on.
fn assert_keeps(disk: &FakeDisk, name: &str, kept: &[Vec<u8>]) {
    let target = FakeDisk::new(2);
    let report = salvage(disk, &target).unwrap();
    assert!(report.damage.iter().any(|cut| cut.path.ends_with(name) && cut.problem == "the file is cut short"));
    assert_eq!(replayed(&target), kept);
    let (mut store, found) = try_open(disk).unwrap();
    assert_eq!((&found[..], store.journal.repairs()), (kept, &report.damage[..]));
    write(&mut store, &[3; 20_000]);
    disk.crash();
    assert_eq!(check(disk).damage, []);
    assert_eq!(replayed(disk), [kept, &[vec![3; 20_000]]].concat());
}

#[test]
fn a_file_that_ends_inside_its_last_batch_loses_only_that() {
    let (disk, batches) = filled();
    cut_off(&disk, FIRST, 10);
    assert_keeps(&disk, FIRST, &batches[..1]);
}

#[test]
fn a_file_that_lacks_only_unused_bytes_loses_nothing() {
    let (disk, batches) = filled();
    write(&mut open(&disk), b"third");
    cut_off(&disk, SECOND, 10);
    assert_keeps(&disk, SECOND, &[&batches[..], &[b"third".into()]].concat());
}

#[test]
fn an_empty_next_file_is_made_anew() {
    for cut_bytes in [0, 10] {
        let (disk, batches) = filled();
        cut_off(&disk, FIRST, cut_bytes);
        cut_off(&disk, SECOND, usize::MAX);
        assert_keeps(&disk, SECOND, &batches[..if cut_bytes == 0 { 2 } else { 1 }]);
    }
}

#[test]
fn a_file_that_ends_before_the_last_checkpoint_loses_nothing() {
    let (disk, _) = filled();
    checkpoint(&mut open(&disk), vec![]);
    cut_off(&disk, FIRST, 3000);
    assert_keeps(&disk, FIRST, &[b"state".into()]);
}

#[test]
fn a_cut_batch_that_a_later_one_calls_synced_is_damage_and_salvage_keeps_the_others() {
    let ((disk, batches), target) = (filled(), FakeDisk::new(2));
    write(&mut open(&disk), b"third");
    cut_off(&disk, FIRST, 10);
    let files = disk.files();
    assert_eq!(damage(try_open(&disk)).problem, "batch 2 was synced, and is no longer intact");
    assert_eq!(disk.files(), files);
    salvage(&disk, &target).unwrap();
    assert_eq!(replayed(&target), [&batches[0][..], b"third"]);
}

#[test]
fn an_emptied_file_before_later_batches_is_damage() {
    let (disk, _) = filled();
    let mut store = open(&disk);
    write(&mut store, &[3; 20_000]);
    write(&mut store, b"fourth");
    cut_off(&disk, SECOND, usize::MAX);
    assert_eq!(damage(try_open(&disk)).problem, "batch 3 was synced, and is no longer intact");
}

#[test]
fn a_cut_anywhere_after_the_header_keeps_the_batches_before_it() {
    for cut_bytes in (1..8000).step_by(97) {
        let (disk, batches) = filled();
        cut_off(&disk, FIRST, cut_bytes);
        assert_keeps(&disk, FIRST, &batches[..usize::from(cut_bytes <= 2048)]);
    }
}

#[test]
fn a_power_cut_or_a_full_disk_during_the_repair_loses_no_more() {
    for operations in 0.. {
        let (disk, batches) = filled();
        cut_off(&disk, FIRST, 2000);
        cut_off(&disk, SECOND, usize::MAX);
        disk.set_capacity(Some(disk.used_bytes()));
        disk.crash_after(operations);
        let has_opened = try_open(&disk).is_ok();
        assert!(has_opened || disk.is_down());
        disk.crash();
        write(&mut open(&disk), b"next");
        assert_eq!(replayed(&disk), [&batches[0][..], b"next"]);
        if has_opened {
            break;
        }
    }
}
