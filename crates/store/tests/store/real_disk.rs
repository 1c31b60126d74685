//! The file system that the broker really uses.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use weirmq_store::{Disk, Error, Options, OsDisk, Store, Update};

use crate::harness::*;

fn open_at(path: &Path) -> (Store, Vec<Vec<u8>>) {
    open_with(Arc::new(OsDisk::open(path).unwrap()), Options::default()).unwrap()
}

#[test]
fn everything_survives_a_reopening() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, _) = open_at(directory.path());
    let listed = vec![series(1, 0..2000, items(0..2000), vec![timer(5, 5)])];
    let checkpoint = Update { keys: vec![key(3, "id", 9)], coverage: everything(&[3]), ..cut(&mut store, listed) };
    store.archive.update(checkpoint).unwrap();
    let large = vec![7; 3_000_000];
    write(&mut store, b"small");
    top_up(&mut store);
    write(&mut store, &large);
    drop(store);
    let (store, replayed) = open_at(directory.path());
    assert!(replayed == [&b"state"[..], b"small", &large]);
    assert_eq!(read_items(&store, 1), items(0..2000));
    assert_eq!(read_timers(&store, 1), [timer(5, 5)]);
    assert_eq!(
        store.reader.keys(&[key(3, "id", 0).key, key(4, "id", 0).key]).unwrap(),
        [Some((b"id".into(), 9)), None]
    );
}

#[test]
fn the_directory_is_private_and_locked() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("a/b");
    let first = OsDisk::open(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(OsDisk::open(&path).unwrap_err().to_string().contains("is locked by another weirmq process"));
    drop(first);
    OsDisk::open(&path).unwrap();
}

#[test]
fn a_lock_on_the_file_alone_keeps_others_out_as_one_from_another_host_would() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("lock");
    drop(OsDisk::open_existing(&directory).unwrap());
    assert!(!path.exists(), "a check must create nothing");
    let disk = OsDisk::open(&directory).unwrap();
    assert_eq!(disk.list().unwrap(), [""; 0]);
    let other_host = std::fs::File::open(path).unwrap();
    assert!(other_host.try_lock().is_err());
    drop(disk);
    other_host.try_lock().unwrap();
    assert!(matches!(OsDisk::open(&directory), Err(Error::Locked(_))));
    assert!(matches!(OsDisk::open_existing(&directory), Err(Error::Locked(_))));
}
