//! `weirmq check`, on data directories written through the store.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use weirmq_store::{Coverage, Item, KeyWrite, Options, OsDisk, Series, Update};

/// The exit code, and all that was printed.
fn check(directory: &Path, arguments: &[&str]) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weirmq"));
    let output = command.current_dir(directory).args(["check", "--data-dir"]).args(arguments).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// Fills `data` with 1,000 items of 1,000 bytes, one key, and one batch.
fn fill(directory: &Path) {
    let path = directory.join("data");
    let disk = Arc::new(OsDisk::open(&path).unwrap());
    let mut store = weirmq_store::recover(disk, Options::default(), &mut |_| Ok(())).unwrap();
    let items = Box::new((0..1000).map(|position| Item { position, enqueued_ms: 0, payload: [7; 1000].into() }));
    let series =
        Series { id: 5, live: (0..1000).collect(), timers_from: None, items, timers: Box::new([].into_iter()) };
    let keys = vec![KeyWrite { key: vec![0; 9], value: vec![1], expires_ms: u64::MAX }];
    let (mark, coverage) = (store.journal.mark(), Coverage::Everything { live_scopes: vec![0] });
    store.archive.update(Update { mark, now_ms: 0, state: vec![], series: vec![series], keys, coverage }).unwrap();
    store.journal.append(b"batch").unwrap();
    store.journal.seal().unwrap();
}

#[test]
fn an_intact_directory_is_counted_and_passes() {
    let directory = tempfile::tempdir().unwrap();
    fill(directory.path());
    let expected = "Intact: stored messages 1,000, timers 0, ids 1, journal batches 1\ndata has no damage\n";
    assert_eq!(check(directory.path(), &["data"]), (0, expected.into()));
}

#[test]
fn damage_is_named_and_the_salvaged_copy_passes() {
    let directory = tempfile::tempdir().unwrap();
    fill(directory.path());
    let segment = directory.path().join("data/segment-0000000001");
    let mut bytes = fs::read(&segment).unwrap();
    bytes[5000] ^= 1;
    fs::write(segment, bytes).unwrap();

    let (code, text) = check(directory.path(), &["data"]);
    assert_eq!(code, 1);
    assert!(text.starts_with("data/segment-0000000001 is damaged at offset 16 (stream 5)"), "{text}");
    assert!(text.contains("up to 17 messages are lost") && text.contains("--salvage NEW_DIR"), "{text}");
    assert_eq!(check(directory.path(), &["data", "--salvage", "copy"]).0, 1);
    let expected = "Intact: stored messages 983, timers 0, ids 1, journal batches 1\ncopy has no damage\n";
    assert_eq!(check(directory.path(), &["copy"]), (0, expected.into()));
}

#[test]
fn a_missing_empty_or_busy_directory_is_one_clear_line() {
    let directory = tempfile::tempdir().unwrap();
    fill(directory.path());
    let refuses = |arguments: &[&str], reason: &str| {
        let (code, text) = check(directory.path(), arguments);
        assert!(code == 1 && text.contains(reason) && text.lines().count() == 1, "{text}");
    };
    refuses(&["nowhere"], "cannot open the data directory nowhere");
    refuses(&["."], "it holds no WeirMQ data");
    refuses(&["data", "--salvage", "./data"], "--salvage needs another directory");
    refuses(&["data", "--salvage", "."], "it is not empty");
    let _broker = OsDisk::open(directory.path().join("data")).unwrap();
    refuses(&["data"], "is locked by another weirmq process");
}
