//! The file system and the key index that the broker really uses.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use weirmq_store::{Checkpoint, FjallKeys, KeyIndex, KeyWrite, Options, OsDisk, Store};

use crate::harness::*;

fn open_at(path: &Path) -> (Store, Vec<Vec<u8>>) {
    let keys = Arc::new(FjallKeys::new(path.join("keys")));
    open_with(Arc::new(OsDisk::open(path).unwrap()), keys, Options::default()).unwrap()
}

#[test]
fn everything_survives_a_reopening() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, _) = open_at(directory.path());
    let streams = vec![stream(1, 0..2000, items(0..2000), vec![timer(5, 5)])];
    let checkpoint = Checkpoint { keys: vec![key(3, "id", 9)], key_scopes: vec![3], ..cut(&mut store, streams) };
    store.archive.checkpoint(checkpoint).unwrap();
    let large = vec![7; 3_000_000];
    write(&mut store, b"small");
    while store.allocator.top_up().unwrap() {}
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
fn the_key_index_is_created_by_its_first_value_and_keeps_deletes() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("keys");
    let deleted = |id| KeyWrite { value: None, ..key(1, id, 0) };
    let index = FjallKeys::new(&path);
    assert_eq!(index.get(b"any").unwrap(), None);
    index.apply(&[deleted("a")]).unwrap();
    assert!(!path.exists());
    index.apply(&[key(1, "a", 1), key(1, "b", 2), key(1, "c", 3)]).unwrap();
    index.apply(&[deleted("b"), key(1, "c", 4), key(1, "d", 5)]).unwrap();
    drop(index);
    let index = FjallKeys::new(&path);
    index.apply(&[key(1, "d", 6)]).unwrap();
    assert_eq!(index.scan(&[], 2).unwrap(), [key(1, "a", 1), key(1, "c", 4)]);
    assert_eq!(index.scan(&key(1, "c", 0).key, 9).unwrap(), [key(1, "d", 6)]);
}

fn write_keys(store: &mut Store, keys: Vec<KeyWrite>) {
    let checkpoint = Checkpoint { keys, key_scopes: vec![1], ..cut(store, vec![]) };
    store.archive.checkpoint(checkpoint).unwrap();
    compact(store);
}

#[test]
fn an_index_whose_keys_are_all_deleted_gives_its_space_back() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("keys");
    let (disk, index) = (Arc::new(OsDisk::open(directory.path()).unwrap()), Arc::new(FjallKeys::new(&path)));
    let (mut store, _) = open_with(disk, index, Options::tiny()).unwrap();
    let keys: Vec<KeyWrite> = (0..100).map(|n| key(1, &n.to_string(), u64::MAX)).collect();
    let deletes = |keys: &[KeyWrite]| keys.iter().map(|key| KeyWrite { value: None, ..key.clone() }).collect();
    write_keys(&mut store, keys.clone());
    write_keys(&mut store, deletes(&keys[1..]));
    assert!(store.reader.keys(&[keys[0].key.clone()]).unwrap()[0].is_some());
    write_keys(&mut store, deletes(&keys[..1]));
    assert!(!path.exists());
    write_keys(&mut store, vec![key(1, "again", 5)]);
    assert_eq!(store.reader.keys(&[key(1, "again", 0).key]).unwrap(), [Some((b"again".into(), 5))]);
}

#[test]
fn a_missing_key_index_is_damage() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("keys");
    write_keys(&mut open_at(directory.path()).0, vec![key(1, "id", 5)]);
    std::fs::remove_dir_all(&path).unwrap();
    let (disk, index) = (Arc::new(OsDisk::open(directory.path()).unwrap()), Arc::new(FjallKeys::new(&path)));
    assert_eq!(weirmq_store::check(disk.clone(), &*index, &mut |_, _| {}).unwrap().damage[0].path, path);
    assert!(
        open_with(disk, index, Options::default()).err().unwrap().to_string().ends_with("the key index is missing")
    );
}
