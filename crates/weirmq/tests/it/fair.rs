//! Fair queues, and their keys in the API.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::consuming::*;
use crate::harness::*;

const KEYS: &str = "/queues/%2F/q/keys";

fn with_fair_queue(more: Value, bodies: &str) -> Server {
    let server = Server::start();
    server.declare("q", fair(more));
    publish_tenants(&server, "q", bodies);
    server
}

/// The keys, once all are known.
fn keys(server: &Server) -> Value {
    eventually(|| Some(server.get(KEYS)).filter(|page| page["complete"] == true))["items"].take()
}

/// Each round has one message of each key that is left, in any order of the keys.
#[track_caller]
fn assert_rounds(bodies: &[String], rounds: &[&str]) {
    let mut bodies = bodies.iter().map(String::as_str);
    for round in rounds {
        let expected: BTreeSet<_> = round.split(' ').collect();
        assert_eq!(bodies.by_ref().take(expected.len()).collect::<BTreeSet<_>>(), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_are_served_in_turn_and_messages_without_one_share_a_turn() {
    let server = with_fair_queue(json!({}), "a1 a2 a3 a4 b1 b2 c1");
    for body in ["-1", "-2"] {
        server.publish("q", body, json!({}));
    }
    let bodies = Subscriber::start(&server, "q", 1).await.finish(9).await;
    assert_rounds(&bodies, &["a1 b1 c1 -1", "a2 b2 -2", "a3", "a4"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_behind_a_long_backlog_waits_one_turn_also_after_a_kill() {
    let mut server = Server::start();
    server.declare("q", json!({"x-fairness-key": "routing-key"}));
    server.must("POST", "/bindings/%2F/e/amq.fanout/q/q", json!({}));
    let channel = server.channel().await;
    fill(&channel, ("amq.fanout", "noisy"), 3000, 8).await;
    assert!(send(&channel, ("amq.fanout", "quiet"), b"quiet", persistent()).await.unwrap());
    server.crash();
    assert_eq!(each(&keys(&server), "messages_ready"), json!([3000, 1]));
    assert_rounds(&Subscriber::start(&server, "q", 1).await.finish(4).await, &["0 quiet", "1", "2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_policy_makes_a_queue_with_a_backlog_fair_and_limits_its_keys() {
    let server = Server::start();
    server.declare("q", json!({}));
    publish_tenants(&server, "q", "a1 a2 a3 b1");
    assert_eq!(server.get(KEYS), json!({"items": [], "next": null, "key_count": 0, "complete": true}));
    let definition = json!({"fairness-key": "header:t", "key-max-in-flight": 1, "key-rate-limit": 1000});
    server.must("PUT", "/policies/%2F/p", json!({"pattern": "^q$", "definition": definition}));
    eventually(|| (server.get(KEYS)["key_count"] == 2).then_some(()));
    assert_eq!(pick(&keys(&server)[0], ["key", "rate_limit", "max_in_flight"]), json!(["a", 1000, 1]));
    let mut consumer = Subscriber::start(&server, "q", 10).await;
    assert_rounds(&[body(&consumer.next().await), body(&consumer.next().await)], &["a1 b1"]);
    consumer.assert_quiet().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn fairness_combines_with_an_ordering_key_and_overrides_the_priorities_of_a_quorum_queue() {
    let server = Server::start();
    server.declare("q", fair(json!({"x-ordering-key": "header:device"})));
    for (body, device) in [("a1", "x"), ("a2", "x"), ("a3", "y"), ("b1", "z")] {
        server.publish("q", body, json!({"t": &body[..1], "device": device}));
    }
    let mut consumer = Subscriber::start(&server, "q", 10).await;
    let held = [consumer.next().await, consumer.next().await, consumer.next().await];
    assert_rounds(&held.each_ref().map(body), &["a1 a3 b1"]);
    consumer.assert_quiet().await;
    held.iter().find(|delivery| body(delivery) == "a1").unwrap().ack(Default::default()).await.unwrap();
    assert_eq!(consumer.finish(1).await, ["a2"]);

    server.declare("quorum", fair(json!({"x-queue-type": "quorum"})));
    for (body, priority) in [("a1", 0), ("a2", 9), ("a3", 9), ("b1", 0)] {
        post(&server, ("amq.default", "quorum"), body, json!({"priority": priority, "headers": {"t": &body[..1]}}));
    }
    assert_rounds(&Subscriber::start(&server, "quorum", 1).await.finish(4).await, &["a1 b1", "a2", "a3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_count_what_retries_and_forget_what_expires_or_overflows() {
    let server = with_fair_queue(json!({"x-max-length": 3, "x-delayed-retry-min": HOUR_MS}), "z1 a1 b1 b2");
    assert_eq!(each(&keys(&server), "key"), json!(["b", "a"]));
    let mut consumer = Subscriber::start(&server, "q", 10).await;
    for _ in 0..3 {
        let delivery = consumer.next().await;
        if body(&delivery) == "a1" {
            delivery.reject(weirmq_client::lapin::options::BasicRejectOptions { requeue: true }).await.unwrap();
        }
    }
    eventually(|| (each(&keys(&server), "messages_retrying") == json!([0, 1])).then_some(()));
    assert_eq!(each(&keys(&server), "messages_unacknowledged"), json!([2, 0]));

    server.declare("brief", fair(json!({"x-message-ttl": 200})));
    publish_tenants(&server, "brief", "a1 b1");
    eventually(|| (server.get("/queues/%2F/brief/keys")["items"] == json!([])).then_some(()));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_key_has_its_own_limits_under_those_of_the_queue() {
    let server = with_fair_queue(json!({"x-key-max-in-flight": 2, "x-max-in-flight": 3}), "a1 a2 a3 b1 b2 b3");
    let mut consumer = Subscriber::start(&server, "q", 100).await;
    for _ in 0..3 {
        consumer.next().await;
    }
    consumer.assert_quiet().await;
    let mut held: Vec<u64> = serde_json::from_value(each(&keys(&server), "messages_unacknowledged")).unwrap();
    held.sort_unstable();
    assert_eq!(held, [1, 2]);

    server.declare("paced", fair(json!({"x-key-rate-limit": 1, "x-rate-period": HOUR_MS})));
    publish_tenants(&server, "paced", "a1 a2 a3 b1 b2");
    let mut consumer = Subscriber::start(&server, "paced", 100).await;
    assert_rounds(&consumer.finish(2).await, &["a1 b1"]);
    consumer.assert_quiet().await;
    let diagnosis = await_cause(&server, "paced", "keys_limited");
    assert_eq!(diagnosis["evidence"]["largest_key"], json!({"key": "a", "messages_ready": 2}));
    assert!(diagnosis["summary"].as_str().unwrap().contains("the key \"a\""), "{diagnosis}");
    server.must("PUT", "/queues/%2F/paced/keys/b", json!({"rate-limit": 1000 * HOUR_MS}));
    assert_eq!(consumer.finish(1).await, ["b2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn overrides_take_effect_survive_a_kill_and_end() {
    let mut server = with_fair_queue(json!({"x-key-max-in-flight": 1}), "a1 b1 b2 b3");
    for (key, body) in
        [("a", json!({"paused": true})), ("b", json!({"max-in-flight": 2})), ("c", json!({"rate-limit": 5}))]
    {
        assert_eq!(server.api("PUT", &format!("{KEYS}/{key}"), body).0, 204);
    }
    server.crash();
    let listed = keys(&server);
    assert_eq!(each(&listed, "overrides"), json!([{"max-in-flight": 2}, {"paused": true}, {"rate-limit": 5}]));
    assert_eq!(each(&listed, "max_in_flight"), json!([2, 1, 1]));
    let mut consumer = Subscriber::start(&server, "q", 100).await;
    assert_eq!([body(&consumer.next().await), body(&consumer.next().await)], ["b1", "b2"]);
    consumer.assert_quiet().await;
    for key in ["a", "c"] {
        assert_eq!(server.api("DELETE", &format!("{KEYS}/{key}"), Value::Null).0, 204);
    }
    assert_eq!(body(&consumer.next().await), "a1");
    assert_eq!(each(&keys(&server), "key"), json!(["b", "a"]));
    server.must("PUT", &format!("{KEYS}/b"), json!({"rate-limit": 7}));
    assert_eq!(server.get(&format!("{KEYS}/b"))["overrides"], json!({"rate-limit": 7}));
}

#[test]
fn pages_of_keys_come_largest_first_and_have_each_key_once() {
    let server = Server::start();
    server.declare("q", json!({"x-fairness-key": "routing-key"}));
    let size = |number: usize| 1 + number % 3;
    let lines = (0..1500).flat_map(|number| vec![json!({"routing_key": format!("k{number}")}); size(number)]);
    server.import("q", &lines.collect::<Vec<_>>());
    server.must("PUT", &format!("{KEYS}/idle"), json!({"paused": true}));
    eventually(|| (server.get(KEYS)["key_count"] == 1500).then_some(()));
    let (mut listed, mut query) = (Vec::new(), String::new());
    loop {
        let page = server.get(&format!("{KEYS}?limit=500{query}"));
        listed.extend(page["items"].as_array().unwrap().iter().map(|item| pick(item, ["key", "messages_ready"])));
        let Some(next) = page["next"].as_str() else { break };
        query = format!("&cursor={next}");
    }
    let mut expected: Vec<_> = (0..1500).map(|number| (format!("k{number}"), size(number))).collect();
    expected.push(("idle".to_owned(), 0));
    expected.sort_by_key(|(key, size)| (std::cmp::Reverse(*size), key.clone()));
    assert_eq!(json!(listed), json!(expected));
    assert!(keys(&server)[0]["oldest_message_age_ms"].is_u64());
    let queue = server.get("/queues/%2F/q");
    assert_eq!(json!([queue["key_count"], queue["largest_key"]["messages_ready"]]), json!([1500, 3]));
    assert_eq!(refusal(server.api("GET", &format!("{KEYS}?cursor=x"), Value::Null)), "400 bad_cursor");
}

#[test]
fn keys_beyond_the_limit_share_turns_and_are_listed_as_groups() {
    let server = Server::start();
    server.declare("q", json!({"x-fairness-key": "routing-key"}));
    let line = |key| format!(r#"{{"routing_key":"{key}","properties":{{}},"payload":"","payload_encoding":"string"}}"#);
    for first in (0..210_000).step_by(10_000) {
        let (lines, login) = ((first..first + 10_000).map(line).collect::<Vec<_>>().join("\n"), basic("guest:guest"));
        assert_eq!(
            server.request("POST", "/api/queues/%2F/q/import", &[("authorization", &login)], lines.as_bytes()).0,
            200
        );
    }
    let first =
        eventually(|| Some(server.get(&format!("{KEYS}?limit=200"))).filter(|page| page["key_count"] == 200_256));
    let second = server.get(&format!("{KEYS}?limit=200&cursor={}", first["next"].as_str().unwrap()));
    let items = [&first, &second].into_iter().flat_map(|page| page["items"].as_array().unwrap());
    let groups: Vec<_> = items.filter(|item| item["key"].is_null()).collect();
    assert_eq!(groups.len(), 256);
}

#[test]
fn browsing_exports_replays_and_discards_filter_by_key() {
    let server = with_fair_queue(json!({}), "a1 b1 a2 c1 b2");
    server.publish("q", "none", json!({}));
    server.declare("other", json!({}));
    let found = server.get("/queues/%2F/q/messages?key=a")["items"].take();
    assert_eq!([each(&found, "payload"), each(&found, "fairness_key")], [json!(["a1", "a2"]), json!(["a", "a"])]);
    assert_eq!(column(&server.get("/messages/%2F?key=")["items"], "payload"), ["none"]);
    assert_eq!(server.get("/queues/%2F/q/deaths?key=b")["items"][0]["count"], 2);
    assert_eq!(server.get("/queues/%2F/q/export?key=c")["payload"], "c1");
    assert_eq!(job(&server, "q/replay", json!({"key": "a", "to": "other"}))["moved"], 2);
    assert_eq!(job(&server, "q/discard", json!({"key": "b"}))["moved"], 2);
    assert_eq!([server.bodies("q"), server.bodies("other")], [["c1", "none"], ["a1", "a2"]]);
    assert_eq!(each(&keys(&server), "key"), json!(["", "c"]));
    assert_eq!(refusal(server.api("POST", "/queues/%2F/other/discard", json!({"key": "a"}))), "400 not_fair");
    assert_eq!(refusal(server.api("PUT", "/queues/%2F/other/keys/a", json!({"paused": true}))), "400 not_fair");
}

#[test]
fn any_text_can_be_a_key() {
    let server = Server::start();
    server.declare("q", fair(json!({})));
    for key in AWKWARD.into_iter().chain(["", ".."]) {
        server.publish("q", key, json!({"t": key}));
        let (in_path, in_query) = (format!("{KEYS}/{}", encoded(key)), format!("{KEYS}?key={}", encoded(key)));
        server.must("PUT", if key.is_empty() { &in_query } else { &in_path }, json!({"paused": true}));
        assert_eq!(pick(&server.get(&in_query), ["key", "messages_ready", "paused"]), json!([key, 1, true]));
        let found = server.get(&format!("/queues/%2F/q/messages?key={}", encoded(key)));
        assert_eq!(column(&found["items"], "payload"), [key]);
    }
    server.publish("q", "", json!({"t": AWKWARD[3]}));
    let diagnosis = server.get("/queues/%2F/q/diagnosis");
    assert_eq!(diagnosis["evidence"]["largest_key"]["key"], AWKWARD[3]);
    assert!(!diagnosis["summary"].as_str().unwrap().contains(char::is_control), "{diagnosis}");

    let long = "k".repeat(255);
    for tail in ["1", "2", "3"] {
        server.publish("q", tail, json!({"t": format!("{long}{tail}")}));
    }
    assert_eq!(pick(&keys(&server)[0], ["key", "messages_ready"]), json!([long, 3]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_value_is_refused_by_name() {
    let server = with_fair_queue(json!({}), "a1");
    for (arguments, named) in [
        (json!({"x-fairness-key": "tenant"}), "x-fairness-key"),
        (fair(json!({"x-max-priority": 5})), "x-max-priority"),
        (fair(json!({"x-key-rate-limit": 0})), "x-key-rate-limit"),
        (fair(json!({"x-key-max-in-flight": "many"})), "x-key-max-in-flight"),
        (json!({"x-key-rate-limit": 1}), "x-fairness-key"),
    ] {
        assert_406(declare_over_amqp(&server, "bad", arguments).await, named);
    }
    let with_priorities = json!({"arguments": fair(json!({"x-max-priority": 5}))});
    assert_eq!(refusal(server.api("PUT", "/queues/%2F/bad", with_priorities)), "400 fairness_key_with_priorities");
    for (name, value, code) in [
        ("rate-limit", json!(0), "must_be_positive"),
        ("max-in-flight", json!("3"), "must_be_positive"),
        ("paused", json!(1), "must_be_boolean"),
        ("rate_limit", json!(1), "not_overridable"),
    ] {
        let (status, answer) = server.api("PUT", &format!("{KEYS}/a"), json!({name: value}));
        assert_eq!(json!([status, answer["code"], answer["params"]["name"]]), json!([400, code, name]));
    }
    assert_eq!(server.api("DELETE", KEYS, Value::Null).0, 400);
    assert_eq!(server.api("GET", "/queues/%2F/missing/keys", Value::Null).0, 404);
    assert_eq!(keys(&server)[0]["overrides"], json!({}));
}

#[test]
fn reading_keys_takes_read_and_overriding_them_takes_configure() {
    let server = with_fair_queue(json!({}), "a1");
    server.add_user("reader", "management", "%2F", ["^$", "^$", ".*"]);
    server.add_user("owner", "management", "%2F", [".*", "^$", "^$"]);
    let statuses = |login| {
        [("GET", "", Value::Null), ("GET", "/a", Value::Null), ("PUT", "/a", json!({})), ("DELETE", "/a", Value::Null)]
            .map(|(method, key, body)| server.api_as(login, method, &format!("{KEYS}{key}"), body).0)
    };
    assert_eq!([statuses("reader:secret"), statuses("owner:secret")], [[200, 200, 401, 401], [401, 401, 204, 204]]);
}
