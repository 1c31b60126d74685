//! The log across restarts, power cuts and a full disk.

mod suite;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use openraft::storage::IOFlushed;
use weirmq_core::{Hub, Timestamp};
use weirmq_engine::{Driver, Storage};
use weirmq_store::fake::FakeDisk;
use weirmq_store::{MemberStore, Options};

use super::{Log, LogStorage};
use crate::entry::{Entry, EntryId, Members, Part, Payload, Term, encode};
use crate::host::{Host, Replica, Stream};
use crate::identity::{Identity, IdentityFile};
use crate::position::{Note, Position};

/// Does blocking work at once, so a future that is not ready has met a disk that does not work.
struct DiskOnly;

impl Host for DiskOnly {
    fn wall(&self) -> Timestamp {
        Timestamp(0)
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }

    fn dial(&self, _: &str) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        unreachable!("a log has no peers")
    }

    fn start_engine(&self, _: Driver, _: Arc<Storage>) -> io::Result<Arc<dyn Replica>> {
        unreachable!("a log has no engine")
    }

    fn prepare(&self, _: &mut Hub, _: bool) -> io::Result<()> {
        unreachable!("a log has no engine")
    }

    fn fail(&self, cause: &str) {
        assert!(cause.contains("the power is off"), "{cause}");
    }
}

/// With no cache, so that all that is synced is read from the disk.
fn try_open(disk: &FakeDisk) -> io::Result<LogStorage> {
    let MemberStore { store, file, value } =
        weirmq_store::recover_member(Arc::new(disk.clone()), Options::tiny()).map_err(io::Error::other)?;
    let new = Identity { name: "a".to_owned(), ..Identity::default() };
    let storage = Arc::new(Storage::of_member(store).map_err(io::Error::other)?);
    let log = Log::open(storage.clone(), Note::stored(&storage)?.position.entry, 0, Arc::new(DiskOnly))?;
    Ok(LogStorage { log, identity: Arc::new(IdentityFile::open(file, value, new)?) })
}

fn open(disk: &FakeDisk) -> Arc<Log> {
    try_open(disk).unwrap().log
}

fn restart(disk: &FakeDisk) -> Arc<Log> {
    disk.crash();
    open(disk)
}

fn id(term: u64, index: u64) -> EntryId {
    EntryId { term: Term { number: term, leader: 1 }, index }
}

fn ids(term: u64, indexes: Range<u64>) -> Vec<EntryId> {
    indexes.map(|index| id(term, index)).collect()
}

/// Its records follow from its id, and some take several frames.
fn entry(id: EntryId) -> Entry {
    let records = vec![(id.term.number * 50 + id.index) as u8; (id.index as usize * 1777) % 6000].into();
    let part = Part { term: id.term, number: id.index, is_first: true, is_last: true, at: Timestamp(0), records };
    Entry { id, payload: Payload::Part(part) }
}

/// Returns whether they are synced.
fn append(log: &Arc<Log>, ids: &[EntryId]) -> bool {
    log.append(ids.iter().copied().map(entry).collect(), IOFlushed::noop()).unwrap();
    log.flush().now_or_never().is_some()
}

fn truncate(log: &Arc<Log>, index: u64) -> bool {
    log.truncate(index).now_or_never().is_some()
}

/// Stores a checkpoint that ends with this entry, and keeps the log.
fn checkpoint(log: &Arc<Log>, last: EntryId) -> bool {
    let note = Note { position: Position { entry: Some(last), ..Position::default() }, members: None };
    log.mark_before(last.index + 1).now_or_never().is_some_and(|mark| log.storage.amend(encode(&note), mark).is_ok())
}

/// The ids of its entries from this index on. Panics if one is not what was appended.
fn read_from(log: &Log, start: u64) -> Vec<EntryId> {
    let mut found = Vec::new();
    loop {
        let entries = log.read(start + found.len() as u64..u64::MAX).now_or_never().unwrap().unwrap();
        if entries.is_empty() {
            return found;
        }
        for read in entries {
            assert!(encode(&read) == encode(&entry(read.id)), "{:?} has changed", read.id);
            found.push(read.id);
        }
    }
}

fn read_all(log: &Log) -> Vec<EntryId> {
    read_from(log, log.held().start)
}

#[test]
fn entries_are_read_from_the_disk_from_any_index_before_and_after_a_restart() {
    let disk = FakeDisk::new(1);
    let log = open(&disk);
    assert!(ids(1, 0..240).chunks(3).all(|chunk| append(&log, chunk)));
    assert_eq!(read_all(&log), ids(1, 0..240));
    let log = restart(&disk);
    for start in (0..240).step_by(17) {
        assert_eq!(read_from(&log, start), ids(1, start..240));
    }
}

#[test]
fn a_cut_tail_stays_cut_and_what_replaces_it_stays() {
    let disk = FakeDisk::new(2);
    let log = open(&disk);
    assert!(append(&log, &ids(1, 0..10)) && truncate(&log, 6));
    let log = restart(&disk);
    assert_eq!(read_all(&log), ids(1, 0..6));
    assert!(append(&log, &ids(2, 6..9)) && truncate(&log, 4) && append(&log, &ids(3, 4..7)));
    let wanted = [ids(1, 0..4), ids(3, 4..7)].concat();
    assert_eq!(read_all(&log), wanted);
    assert_eq!(read_all(&restart(&disk)), wanted);
}

#[test]
fn members_are_forgotten_with_the_entry_that_named_them() {
    let disk = FakeDisk::new(3);
    let log = open(&disk);
    let naming = |index| Entry { id: id(1, index), payload: Payload::Members(Members::default()) };
    log.append(vec![naming(0), entry(id(1, 1)), naming(2)], IOFlushed::noop()).unwrap();
    let named_by = |log: &Log| log.members_at(u64::MAX).map(|(id, _)| id.index);
    let log = restart(&disk);
    assert_eq!(named_by(&log), Some(2));
    assert!(truncate(&log, 2));
    assert_eq!((named_by(&log), named_by(&restart(&disk))), (Some(0), Some(0)));
}

#[test]
fn the_log_is_kept_past_a_checkpoint_until_it_is_purged() {
    let disk = FakeDisk::new(4);
    let log = open(&disk);
    assert!(ids(1, 0..200).chunks(2).all(|chunk| append(&log, chunk)));
    assert!(checkpoint(&log, id(1, 195)));
    assert_eq!(read_all(&log), ids(1, 0..200));
    let kept_bytes = disk.used_bytes();
    log.purge(id(1, 195));
    assert!(checkpoint(&log, id(1, 196)));
    assert!(disk.used_bytes() + 200_000 < kept_bytes, "{} of {kept_bytes} bytes are left", disk.used_bytes());
    assert_eq!((read_from(&log, 195), read_all(&log)), (vec![], ids(1, 196..200)));
    assert_eq!(read_all(&restart(&disk)), ids(1, 197..200));
}

#[test]
fn a_snapshot_beyond_the_logs_end_leaves_none_of_it() {
    let disk = FakeDisk::new(5);
    let log = open(&disk);
    assert!(append(&log, &ids(1, 0..5)) && checkpoint(&log, id(2, 20)));
    log.purge(id(2, 20));
    assert!(append(&log, &ids(2, 21..23)));
    assert_eq!((read_all(&log), read_all(&restart(&disk))), (ids(2, 21..23), ids(2, 21..23)));
}

#[test]
fn a_restart_knows_how_far_an_idle_log_was_committed() {
    let disk = FakeDisk::new(6);
    let log = open(&disk);
    assert!(append(&log, &ids(1, 0..5)));
    log.state.lock().committed = Some(id(1, 3));
    log.tick();
    assert_eq!(restart(&disk).committed(), Some(id(1, 3)));
}

#[test]
fn a_power_cut_at_any_operation_leaves_the_log_as_before_a_step_or_as_after_it() {
    type Step = (fn(&Arc<Log>) -> bool, Vec<EntryId>);
    let steps: [Step; 8] = [
        (|log| append(log, &ids(1, 0..6)), ids(1, 0..6)),
        (|log| append(log, &ids(1, 6..12)), ids(1, 0..12)),
        (|log| truncate(log, 8), ids(1, 0..8)),
        (|log| append(log, &ids(2, 8..14)), [ids(1, 0..8), ids(2, 8..14)].concat()),
        (|log| checkpoint(log, id(2, 9)), ids(2, 10..14)),
        (|log| truncate(log, 10), vec![]),
        (|log| append(log, &ids(3, 10..15)), ids(3, 10..15)),
        (|log| checkpoint(log, id(3, 14)), vec![]),
    ];
    for (seed, operations) in (0..).map(|count| (count, count / 3)) {
        let disk = FakeDisk::new(seed);
        disk.crash_after(operations);
        let done = try_open(&disk).map_or(0, |opened| steps.iter().take_while(|(step, _)| step(&opened.log)).count());
        if done == steps.len() {
            return assert!(operations > 40, "the steps are too few to mean much");
        }
        let (before, log) = (steps[..done].last().map(|(_, ids)| ids.clone()).unwrap_or_default(), restart(&disk));
        let found = read_all(&log);
        assert!(found == before || found == steps[done].1, "after {operations} operations it holds {found:?}");
        let next = id(9, log.held().end);
        assert!(append(&log, &[next]));
        assert_eq!(read_all(&restart(&disk)), [found, vec![next]].concat());
    }
}

#[test]
fn what_a_full_disk_refuses_is_not_acknowledged_and_is_written_once_there_is_room() {
    let disk = FakeDisk::new(7);
    let log = open(&disk);
    disk.set_capacity(Some(disk.used_bytes()));
    let refused = (0..1000).find(|index| !append(&log, &[id(1, *index)])).expect("the disk fills");
    assert!(!append(&log, &[id(1, refused + 1)]));
    log.tick();
    assert_eq!((log.health().is_full, log.synced_end()), (true, refused));
    assert_eq!(read_all(&log), ids(1, 0..refused + 2));

    disk.set_capacity(None);
    log.tick();
    assert_eq!((log.health().is_full, log.synced_end()), (false, refused + 2));
    assert_eq!(read_all(&restart(&disk)), ids(1, 0..refused + 2));
}
