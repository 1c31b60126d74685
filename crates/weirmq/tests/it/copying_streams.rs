//! The shovel and `weirmq migrate` with streams, between two WeirMQs. RabbitMQ's part is in `interop/`.

use std::process::Stdio;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;
use crate::proxy::Proxy;

fn with_stream() -> Server {
    let server = Server::start();
    server.declare("log", json!({"x-queue-type": "stream"}));
    server
}

fn append(server: &Server, bodies: &[&str]) {
    bodies.iter().for_each(|body| server.publish("log", body, json!({"kept": body})));
}

fn words(from: &str, to: &str, flags: &str) -> String {
    format!("shovel --from {from} --to {to} --from-stream log --to-queue log {flags}")
}

/// Whether it has succeeded, and all that it has printed.
fn run(server: &Server, words: &str) -> (bool, String) {
    let (succeeded, output, errors) = server.run(words, "");
    (succeeded, errors + &output)
}

fn copy(source: &Server, target: &Server) -> (bool, String) {
    run(source, &words(source.url("amqp"), target.url("amqp"), "--until-empty"))
}

#[track_caller]
fn migrate(source: &Server, target: &Server) -> String {
    let words = format!("migrate --from {} --to {} --once", source.url("http"), target.url("http"));
    let (succeeded, printed) = run(source, &words);
    assert!(succeeded, "{printed}");
    printed
}

#[test]
fn a_migration_copies_each_message_once_there_and_back_and_onwards() {
    let (old, new, newer) = (with_stream(), Server::start(), Server::start());
    append(&old, &["a", "b"]);
    assert!(migrate(&old, &new).contains("a stream, of which the source keeps its own"));
    assert_eq!(new.get("/queues/%2F/log")["type"], "stream");
    let headers = &new.get("/queues/%2F/log/messages")["items"][1]["properties"]["headers"];
    assert_eq!((&headers["kept"], &headers["x-stream-offset"]), (&json!("b"), &Value::Null));
    append(&new, &["x"; 12]);
    append(&old, &["c"]);
    for moved in ["moved 1 message", "moved 0 messages"] {
        assert!(migrate(&old, &new).contains(moved));
    }
    let all = [&["a", "b"][..], &["x"; 12], &["c"]].concat();
    assert_eq!(new.bodies("log"), all);
    assert_eq!(old.bodies("log"), ["a", "b", "c"]);

    for (from, to) in [(&new, &old), (&new, &old), (&old, &new), (&new, &newer), (&new, &newer)] {
        migrate(from, to);
    }
    assert_eq!(old.bodies("log"), [&["a", "b", "c"][..], &["x"; 12]].concat());
    assert_eq!([new.bodies("log"), newer.bodies("log")], [all.clone(), all]);
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_a_kill_nor_cut_connections_repeat_or_skip_a_message() {
    let (source, target) = (with_stream(), with_stream());
    fill(&source.channel().await, ("", "log"), 900, 50).await;
    for reached in [50, 150] {
        let words = words(source.url("amqp"), target.url("amqp"), "--rate 200/s");
        let shovel = Background::start(weirmq().args(words.split(' ')).stdout(Stdio::null()));
        eventually(|| (target.count("log") >= reached).then_some(()));
        drop(shovel);
    }
    let proxy = Proxy::start(target.address("amqp"), Duration::ZERO, Some(1)).await;
    let (succeeded, printed) = run(&source, &words(source.url("amqp"), &proxy.url, "--until-empty --batch 50"));
    assert!(succeeded && proxy.cuts.load(Ordering::Relaxed) >= 2, "{printed}");
    assert_eq!(target.bodies("log"), source.bodies("log"));
    assert_eq!(source.count("log"), 900);
}

#[test]
fn a_running_shovel_follows_the_stream_and_keeps_a_second_one_out() {
    let (source, target) = (with_stream(), with_stream());
    let words = words(source.url("amqp"), target.url("amqp"), "--batch 10");
    let shovel = Background::start(weirmq().args(words.split(' ')).stdout(Stdio::null()));
    for (count, body) in [(1, "a"), (2, "b")] {
        append(&source, &[body]);
        eventually(|| (target.count("log") == count).then_some(()));
    }
    let (succeeded, printed) = copy(&source, &target);
    drop(shovel);
    assert!(!succeeded && printed.contains("another command is copying"), "{printed}");
    assert_eq!(target.bodies("log"), ["a", "b"]);
}

#[test]
fn what_retention_has_dropped_is_reported_and_another_source_is_refused() {
    let (source, target, other) = (with_stream(), with_stream(), with_stream());
    append(&source, &["a"]);
    assert!(copy(&source, &target).0);
    append(&source, &["b", "c", "d"]);
    source.must("PUT", "/policies/%2F/short", json!({"pattern": "log", "definition": {"max-length-bytes": 1}}));
    eventually(|| (source.count("log") == 1).then_some(()));
    let all = format!("--all-queues --from-api {}", source.url("http"));
    let (succeeded, printed) =
        run(&source, &format!("shovel --from {} --to {} {all}", source.url("amqp"), target.url("amqp")));
    assert!(succeeded && printed.contains("dropped offsets 1 to 2"), "{printed}");

    append(&other, &["1", "2", "3", "4", "5"]);
    let (succeeded, printed) = copy(&other, &target);
    assert!(!succeeded && printed.contains("copies of another stream"), "{printed}");
    assert_eq!(target.bodies("log"), ["a", "d"]);
}

#[test]
fn a_queue_on_either_side_is_refused_and_left_alone() {
    let (stream, queue) = (with_stream(), Server::start());
    queue.declare("log", json!({"x-delivery-limit": 0}));
    append(&stream, &["a"]);
    append(&queue, &["b"]);
    for (source, target) in [(&stream, &queue), (&queue, &stream)] {
        let (succeeded, printed) = copy(source, target);
        assert!(!succeeded && printed.contains("is not a stream"), "{printed}");
    }
    assert_eq!([stream.bodies("log"), queue.bodies("log")], [["a"], ["b"]]);
}
