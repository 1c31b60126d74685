//! The admin commands, and the load tool.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::*;

#[track_caller]
fn printed(server: &Server, words: &str, input: &str) -> String {
    let (succeeded, output, errors) = server.run(words, input);
    assert!(succeeded, "weirmq {words}: {errors}");
    output
}

#[test]
fn an_operator_can_set_up_use_and_take_down_a_topology() {
    let server = Server::start();
    for (words, input, shown) in [
        ("vhosts add shop", "", ""),
        ("users add ops --tags monitoring", "secret\n", ""),
        ("permissions set ops --vhost shop", "", ""),
        ("permissions list --vhost shop", "", "ops"),
        ("exchanges declare events --type topic", "", ""),
        ("queues declare orders --arg x-message-ttl=12h", "", ""),
        ("bindings add events orders --routing-key order.*", "", ""),
        ("policies set paced ^orders$ rate-limit=10", "", ""),
        ("queues settings orders", "", "43200000"),
        ("publish --exchange events order.paid seven --header tenant=acme", "", ""),
        ("publish orders eight --delay 30m --id order-8", "", ""),
        ("scheduled list --exchange amq.default", "", "order-8"),
        ("scheduled reschedule order-8 --delay 2h", "", ""),
        ("scheduled release order-8", "", ""),
        ("queues browse orders --header tenant=acme", "", "seven"),
        ("tail orders --since 1h --count 2", "", "eight"),
        ("queues pause orders", "", ""),
        ("queues diagnose orders", "", "paused"),
        ("status", "", "orders"),
        ("queues deaths orders", "", "2"),
        ("queues discard orders --contains seven --yes", "", ""),
        ("jobs", "", "discard"),
        ("bindings", "", "order.*"),
        ("exchanges", "", "events"),
        ("connections", "", ""),
        ("definitions export all.json", "", ""),
        ("queues delete orders --yes", "", ""),
        ("definitions import all.json", "", ""),
        ("queues", "", "orders"),
        ("completions bash", "", "shovel"),
    ] {
        let output = printed(&server, words, input);
        assert!(output.contains(shown), "weirmq {words}:\n{output}");
    }
    assert_eq!(server.api_as("ops:secret", "GET", "/whoami", Value::Null).0, 200);
}

#[test]
fn destroying_data_needs_a_yes_and_a_failure_says_why() {
    let server = Server::start();
    server.declare("q", json!({}));
    server.publish("q", "", json!({}));
    for (words, cause) in [
        ("queues purge q", "--yes"),
        ("queues show missing", "missing"),
        ("queues declare bad --arg x-rate-limit=fast", "x-rate-limit"),
    ] {
        let (succeeded, _, errors) = server.run(words, "");
        assert!(!succeeded && errors.contains(cause), "{errors}");
    }
    assert_eq!(server.count("q"), 1);
}

#[test]
fn names_cannot_steer_the_terminal_and_json_keeps_them() {
    let server = Server::start();
    server.declare("a%1B%5B2Jb", json!({}));
    assert!(!printed(&server, "queues", "").contains('\u{1b}'));
    assert_eq!(
        serde_json::from_str::<Value>(&printed(&server, "queues --json", "")).unwrap()[0]["name"],
        "a\u{1b}[2Jb"
    );
}

#[test]
fn a_closed_pipe_is_no_panic() {
    let server = Server::start();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = weirmq()
        .args(["exchanges", "--url", server.url("http")])
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn perf_receives_what_it_sends_and_cleans_up() {
    let server = Server::start();
    for options in ["--auto-ack", "--persistent --confirm 50 --publishers 2 --consumers 2", "--delay 50ms --rate 1000"]
    {
        let report: Value = serde_json::from_str(&printed(
            &server,
            &format!("perf --url {} --count 300 --json {options}", server.url("amqp")),
            "",
        ))
        .unwrap();
        assert_eq!(
            (&report["published"]["messages"], &report["consumed"]["messages"]),
            (&json!(300), &json!(300)),
            "{report}"
        );
    }
    assert_eq!(server.get("/queues"), json!([]));
}
