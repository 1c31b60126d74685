//! `weirmq backup` of a single node.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use weirmq_client::{Broker, Message, Outcome, Publisher};
use weirmq_store::backup::Target;
use weirmq_store::fake::FakeDisk;

use crate::harness::*;

/// Publishes the numbers from zero on, each to the queues `left` and `right` at once, until it is dropped.
pub(crate) struct Load {
    confirmed: Arc<AtomicU64>,
    _runtime: tokio::runtime::Runtime,
}

impl Load {
    pub(crate) fn definitions() -> Value {
        let arguments = json!({"x-message-deduplication": true, "x-cache-ttl": 3_600_000});
        let queue = |name| json!({"name": name, "durable": true, "arguments": arguments});
        let binding =
            |name| json!({"source": "amq.fanout", "destination": name, "destination_type": "queue", "routing_key": ""});
        json!({"queues": [queue("left"), queue("right")], "bindings": [binding("left"), binding("right")]})
    }

    pub(crate) fn start(broker: Broker) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let confirmed = Arc::<AtomicU64>::default();
        let count = confirmed.clone();
        runtime.spawn(async move {
            let publisher = Publisher::connect(&broker).await.unwrap();
            for first in (0_u64..).step_by(10) {
                let mut receipts = Vec::new();
                for number in first..first + 10 {
                    receipts.push(publisher.send(("amq.fanout", ""), Message::new(number.to_string())).await.unwrap());
                }
                for receipt in receipts {
                    assert_eq!(receipt.await, Outcome::Confirmed);
                    count.fetch_add(1, Ordering::SeqCst);
                }
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
        });
        Self { confirmed, _runtime: runtime }
    }

    /// Waits for some more confirms, and returns how many there are.
    pub(crate) fn progress(&self) -> u64 {
        let before = self.confirmed.load(Ordering::SeqCst);
        eventually(|| Some(self.confirmed.load(Ordering::SeqCst)).filter(|now| *now >= before + 50))
    }

    /// Both queues must hold the same numbers, without a gap, and at least so many.
    #[track_caller]
    pub(crate) fn assert_held(server: &Server, least: u64) {
        let numbers = |queue| server.all_bodies(queue).iter().map(|body| body.parse().unwrap()).collect::<Vec<u64>>();
        let (left, right) = (numbers("left"), numbers("right"));
        assert!(left.len() as u64 >= least, "{} of {least} confirmed messages", left.len());
        assert!(left.iter().copied().eq(0..left.len() as u64) && left == right, "{left:?} {right:?}");
    }
}

/// Backs up to `directory`, and returns the summary.
#[track_caller]
pub(crate) fn back_up(server: &Server, directory: &Path) -> Value {
    let (succeeded, output, errors) = server.run(&format!("backup --json {}", directory.display()), "");
    assert!(succeeded, "{errors}");
    serde_json::from_str(&output).unwrap()
}

/// Starts a backup that takes seconds, and returns once it is copying.
pub(crate) fn begin_slow_backup(url: &str, directory: &Path, rate: &str) -> Child {
    let mut command = weirmq();
    command.args(["backup", "--max-rate", rate, "--url", url]).arg(directory);
    let child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    eventually(|| (!files(directory, "incoming-segment").is_empty()).then_some(()));
    child
}

/// Verifies a backup, and copies it to `data` in a new directory.
#[track_caller]
pub(crate) fn restore(backup: &Path) -> TempDir {
    let (is_intact, _, errors) = finish(weirmq().args(["check", "--data-dir"]).arg(backup), "");
    assert!(is_intact, "{errors}");
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("data")).unwrap();
    for name in files(backup, "") {
        std::fs::copy(backup.join(&name), directory.path().join("data").join(name)).unwrap();
    }
    directory
}

/// Puts so many MB in the queue `bulk`.
pub(crate) fn add_bulk(broker: &Broker, megabytes: usize) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        broker.declare(&weirmq_client::Queue::new("bulk")).await.unwrap();
        let publisher = Publisher::connect(broker).await.unwrap();
        for _ in 0..megabytes {
            assert_eq!(
                publisher.send("bulk", Message::new(vec![b'x'; 1_000_000])).await.unwrap().await,
                Outcome::Confirmed
            );
        }
    });
}

fn files(directory: &Path, prefix: &str) -> Vec<String> {
    let names = directory.read_dir().into_iter().flatten().map(|file| file.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with(prefix)).collect()
}

#[test]
fn each_backup_under_load_is_one_moment_with_all_that_was_confirmed() {
    let server = Server::start();
    server.must("POST", "/definitions/%2F", Load::definitions());
    server.add_user("ops", "administrator", "%2F", [".*"; 3]);
    server.declare("paused", json!({}));
    server.must("PUT", "/queues/%2F/paused/pause", Value::Null);
    server.publish("paused", "later", json!({"x-opt-delivery-delay": 3_600_000, "x-schedule-id": "kept"}));
    server.publish("left", "0", json!({"x-deduplication-header": "seen"}));
    server.must("DELETE", "/queues/%2F/left/contents", Value::Null);
    add_bulk(&server.broker(), 3);
    let (load, backup) = (Load::start(server.broker()), server.path("backup"));

    for round in 0..3 {
        let confirmed = load.progress();
        let summary = back_up(&server, &backup);
        let kept_bytes = summary["bytes"].as_u64().unwrap() - summary["copied_bytes"].as_u64().unwrap();
        assert_eq!(kept_bytes >= 3_000_000, round > 0, "{summary}");
        let restored = Server::in_directory(restore(&backup), "");
        restored.publish("left", "a duplicate", json!({"x-deduplication-header": "seen"}));
        Load::assert_held(&restored, confirmed);
        assert_eq!((restored.count("bulk"), &restored.get("/queues/%2F/paused")["paused"]), (3, &json!(true)));
        assert_eq!(column(&restored.get("/scheduled/%2F/amq.default")["items"], "id"), ["kept"]);
        assert_eq!(restored.api_as("ops:secret", "GET", "/whoami", Value::Null).0, 200);
    }
}

#[test]
fn a_killed_command_leaves_the_last_backup_whole_and_a_first_one_unusable() {
    let server = Server::start();
    let (backup, first) = (server.path("backup"), server.path("first"));
    add_bulk(&server.broker(), 1);
    back_up(&server, &backup);
    add_bulk(&server.broker(), 12);
    for directory in [&backup, &first] {
        let mut command = begin_slow_backup(server.url("http"), directory, "1MB");
        let (succeeded, _, errors) = server.run(&format!("backup {}", directory.display()), "");
        assert!(!succeeded && errors.contains("locked by another weirmq process"), "{errors}");
        let _ = (command.kill(), command.wait());
    }
    assert_eq!(Server::in_directory(restore(&backup), "").count("bulk"), 1);
    for command in ["check", "serve --amqp-listen 127.0.0.1:0 --http-listen 127.0.0.1:0"] {
        let (succeeded, _, errors) = server.run(&format!("{command} --data-dir first"), "");
        assert!(!succeeded && errors.contains("no backup into it has finished"), "{errors}");
    }
    for directory in [&backup, &first] {
        back_up(&server, directory);
        assert_eq!(Server::in_directory(restore(directory), "").count("bulk"), 13);
    }
}

#[test]
fn a_directory_that_is_in_use_or_no_backup_is_left_as_it_is() {
    let (server, mut other) = (Server::start(), Server::start());
    let refusal = |words: &str| {
        let (succeeded, _, errors) = server.run(words, "");
        assert!(!succeeded, "{words}");
        errors
    };
    assert!(refusal("backup data").contains("locked by another weirmq process"));
    other.stop(Signal::TERM);
    assert!(refusal(&format!("backup --yes {}", other.path("data").display())).contains("holds a broker's data"));
    assert!(refusal("backup --yes .").contains("holds other files"));
    assert!(!server.path("lock").exists());
    assert!(refusal("backup log").contains("log"));
    server.add_user("watcher", "monitoring", "%2F", [".*"; 3]);
    let url = format!("http://watcher:secret@{}", server.address("http"));
    assert!(refusal(&format!("backup new --url {url}")).contains("Not administrator"));
    assert_eq!(server.api("POST", "/backup", json!({"some": "thing, and more than a preamble"})).0, 400);

    let directory = tempfile::tempdir().unwrap();
    back_up(&server, &directory.path().join("data"));
    let mut restored = Server::in_directory(directory, "");
    restored.declare("since", json!({}));
    restored.stop(Signal::KILL);
    let words = format!("backup {}", restored.path("data").display());
    assert!(refusal(&words).contains("a broker has run since it was backed up; pass --yes"));
    assert!(server.run(&format!("{words} --yes"), "").0 && server.run(&words, "").0);
    restored.start_again();
    assert_eq!(restored.get("/queues"), json!([]));
}

#[test]
fn clients_that_stop_reading_are_bounded_and_then_pin_nothing() {
    let server = Server::with_config("memory_stall_timeout = 4000");
    add_bulk(&server.broker(), 24);
    let request = Target::open(Arc::new(FakeDisk::new(0)), &mut |_, _, _| {}).unwrap().request();
    let ask = || {
        let (mut stream, mut status) = (TcpStream::connect(server.address("http")).unwrap(), [0; 12]);
        let (login, length) = (basic("guest:guest"), request.len());
        write!(
            stream,
            "POST /api/backup HTTP/1.1\r\nHost: a\r\nAuthorization: {login}\r\nContent-Length: {length}\r\n\r\n"
        )
        .unwrap();
        stream.write_all(&request).unwrap();
        stream.read_exact(&mut status).unwrap();
        (String::from_utf8_lossy(&status[9..]).into_owned(), stream)
    };
    let mut stalled = Vec::new();
    eventually(|| {
        stalled.push(ask());
        (stalled[stalled.len() - 1].0 == "429").then_some(())
    });
    assert!(stalled.iter().filter(|(status, _)| status == "200").count() >= 4);

    server.must("DELETE", "/queues/%2F/bulk", Value::Null);
    // Each backup makes a checkpoint, after which needless files go.
    eventually(|| {
        (server.run("backup backup", "").0 && files(&server.path("data"), "segment").is_empty()).then_some(())
    });
}
