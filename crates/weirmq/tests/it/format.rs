//! Data that a release has stored opens, whole, in every later one.

use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::consuming::pick;
use crate::harness::*;

/// Made by `fixtures/make.py`. A fixture is never changed: a new format adds another.
pub(crate) fn unpack(fixture: &str) -> tempfile::TempDir {
    let (directory, archive) =
        (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(fixture));
    assert!(
        std::process::Command::new("tar").arg("-xzf").arg(archive).current_dir(&directory).status().unwrap().success()
    );
    let (succeeded, report, _) = finish(weirmq().current_dir(&directory).args(["check", "--data-dir", "data"]), "");
    assert!(succeeded, "{report}");
    directory
}

fn open(fixture: &str) -> Server {
    Server::in_directory(unpack(fixture), "")
}

#[test]
fn format_1_opens_whole() {
    assert_whole(&open("format-1.tar.gz"));
}

#[test]
fn format_1_stays_whole_through_restarts_in_format_2() {
    let mut server = open("format-1.tar.gz");
    for signal in [Signal::KILL, Signal::TERM] {
        server.stop(signal);
        server.start_again();
    }
    // Enough journal for a checkpoint, which replaces the state of format 1.
    let manifest = std::fs::read(server.path("data/manifest")).unwrap();
    server.must("PUT", "/queues/%2F/churn", json!({"durable": true, "arguments": {"x-queue-type": "quorum"}}));
    while std::fs::read(server.path("data/manifest")).unwrap() == manifest {
        server.publish("churn", &"x".repeat(4 << 20), json!({}));
    }
    server.must("DELETE", "/queues/%2F/churn", Value::Null);
    server.stop(Signal::KILL);
    server.start_again();
    assert_whole(&server);
}

#[test]
fn format_2_opens_whole() {
    assert_whole(&open("format-2.tar.gz"));
}

#[test]
fn format_2_keeps_keys_holds_rules_streams_and_the_trace() {
    let server = open("format-2-features.tar.gz");
    let keys = eventually(|| Some(server.get("/queues/%2F/fair/keys")).filter(|page| page["complete"] == true));
    assert_eq!(server.bodies("events"), ["checkpoint", "journal"]);
    for stage in ["checkpoint", "journal"] {
        let key = keys["items"].as_array().unwrap().iter().find(|key| key["key"] == stage).unwrap();
        // The holds and the trace last until the end of 2036.
        assert_eq!(pick(key, ["messages_ready", "messages_retrying", "rate_limit"]), json!([1, 1, 5]));
        assert_eq!(key["retry_after"]["user"], "guest");
        let rule = &server.get(&format!("/scheduled/%2F/amq.direct/{stage}"))["rule"];
        assert_eq!(pick(rule, ["cron", "timezone"]), json!(["0 9 29 2 *", "Europe/Berlin"]));
        assert_eq!(column(&server.get(&format!("/trace/%2F/{stage}"))["items"], "event").last().unwrap(), "enqueued");
    }
    assert_whole(&server);
}

pub(crate) fn assert_whole(server: &Server) {
    let expected: Value = serde_json::from_slice(&std::fs::read(server.path("definitions.json")).unwrap()).unwrap();
    let definitions = server.get("/definitions");
    for list in [
        "users",
        "vhosts",
        "permissions",
        "topic_permissions",
        "parameters",
        "policies",
        "queues",
        "exchanges",
        "bindings",
    ] {
        assert_eq!(definitions[list], expected[list], "{list}");
    }
    assert_eq!(server.api_as("app:secret", "GET", "/whoami", Value::Null).0, 200);
    // Each kind of thing was stored once before a checkpoint, and once in the journal after it.
    assert_eq!(server.bodies("ranked"), ["checkpoint high", "journal high", "checkpoint low", "journal low"]);
    assert_eq!(server.bodies("dead"), ["checkpoint", "journal"]);
    assert_eq!(server.get("/queues/%2F/keeper")["messages_dlx"], 2);
    assert_eq!(server.get("/queues/%2F/held")["paused"], true);
    let retried = server.get("/queues/%2F/retried/messages")["items"].clone();
    assert_eq!(
        (column(&retried, "payload"), &retried[1]["delivery_count"]),
        (vec!["checkpoint".to_owned(), "journal".to_owned()], &json!(1))
    );
    // The delays and ids last ten years. After that, the messages are in their queues.
    let pending = server.get("/scheduled/%2F/amq.default")["items"].clone();
    assert_eq!([server.bodies("later"), column(&pending, "payload")].concat(), ["checkpoint", "journal"]);
    for id in column(&pending, "id") {
        server.must("DELETE", &format!("/scheduled/%2F/amq.default/{id}"), Value::Null);
        server.publish("held", "duplicate", json!({"x-deduplication-header": id}));
    }
    assert_eq!(server.bodies("held"), ["checkpoint", "journal"]);
}

#[test]
fn damage_is_reported_with_its_queue_and_the_other_queues_are_served() {
    let mut server = open("format-1.tar.gz");
    assert!(server.stop(Signal::TERM).success());
    let files = std::fs::read_dir(server.path("data")).unwrap().map(|entry| entry.unwrap().path());
    for segment in files.filter(|path| path.to_string_lossy().contains("segment-")) {
        let mut bytes = std::fs::read(&segment).unwrap();
        let Some(body) = memchr::memmem::find(&bytes, b"checkpoint high") else { continue };
        bytes[body] ^= 1;
        std::fs::write(segment, bytes).unwrap();
    }
    let (succeeded, report, _) = finish(weirmq().arg("check").arg("--data-dir").arg(server.path("data")), "");
    assert!(!succeeded && report.contains("messages of queue 'ranked' in vhost '/' are lost"), "{report}");
    server.start_again();
    assert_eq!(server.bodies("dead"), ["checkpoint", "journal"]);
}
