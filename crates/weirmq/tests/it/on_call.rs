//! Browsing, replaying, exporting, and scheduled messages over HTTP.

use serde_json::{Value, json};
use weirmq_client::lapin::types::{AMQPValue, DecimalValue};

use crate::harness::*;

/// A fanout feeds `a` and `b`, whose three messages each have been rejected into `dead`.
fn with_dead_letters() -> Server {
    let server = Server::start();
    server.declare("dead", json!({}));
    for queue in ["a", "b"] {
        server.declare(
            queue,
            json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-message-deduplication": true}),
        );
        server.must("POST", &format!("/bindings/%2F/e/amq.fanout/q/{queue}"), json!({}));
    }
    for number in 0..3 {
        let properties = json!({"delivery_mode": 2, "headers": {"x-deduplication-header": number}});
        let message = json!({
            "routing_key": "key",
            "payload": format!("m{number}"),
            "payload_encoding": "string",
            "properties": properties,
        });
        server.must("POST", "/exchanges/%2F/amq.fanout/publish", message);
    }
    for queue in ["a", "b"] {
        server.reject(queue, 3);
    }
    server
}

#[tokio::test(flavor = "multi_thread")]
async fn browsing_pages_through_disk_and_memory_and_changes_nothing() {
    let server = Server::start();
    server.declare("q", json!({}));
    let channel = server.channel().await;
    fill(&channel, ("", "q"), 1200, 30_000).await;
    let (mut numbers, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let page = server.get(&format!("/queues/%2F/q/messages?limit=500&truncate=4{from}"));
        numbers.extend(column(&page["items"], "payload").iter().map(|text| text.trim().parse::<usize>().unwrap()));
        cursor = page["next"].as_str().map(|next| format!("&cursor={next}"));
    }
    assert_eq!(numbers, (0..1200).collect::<Vec<_>>());
    assert_eq!(server.get("/queues/%2F/q/messages?contains=1199&truncate=4")["items"][0]["payload"], "1199");
    assert!(!take(&channel, "q").await.unwrap().redelivered);
}

#[test]
fn filters_and_the_summary_tell_dead_letters_apart() {
    let server = with_dead_letters();
    let found = |query: &str| column(&server.get(&format!("/queues/%2F/dead/messages?{query}"))["items"], "payload");
    assert_eq!(found("origin=b&reason=rejected&header=x-deduplication-header%3D1"), ["m1"]);
    assert!(found("until=1").is_empty() && found("routing_key=key").is_empty() && found("state=retrying").is_empty());
    assert_eq!(server.api("GET", "/queues/%2F/dead/messages?orign=a", Value::Null).0, 400);
    let groups = &server.get("/queues/%2F/dead/deaths")["items"];
    assert_eq!((column(groups, "origin"), &groups[0]["count"]), (vec!["a".to_owned(), "b".to_owned()], &json!(3)));
}

#[test]
fn a_replay_goes_to_the_origin_alone_and_survives_a_kill() {
    let mut server = with_dead_letters();
    assert_eq!(job(&server, "dead/replay", json!({"origin": "a", "dry_run": true}))["moved"], 3);
    assert_eq!(server.count("dead"), 6);
    assert_eq!(job(&server, "dead/replay", json!({"origin": "a", "limit": 2}))["targets"], json!({"a": 2}));
    server.crash();
    assert_eq!(
        (server.bodies("a"), server.count("b"), server.count("dead")),
        (vec!["m0".to_owned(), "m1".to_owned()], 0, 4)
    );
    let replayed = &server.get("/queues/%2F/a/messages")["items"][0];
    let headers = &replayed["properties"]["headers"];
    assert_eq!(
        (&replayed["routing_key"], &headers["x-replay-count"], &headers["x-death"][0]["count"]),
        (&json!("key"), &json!(1), &json!(1))
    );
}

#[test]
fn what_has_no_single_target_with_room_stays_and_is_counted() {
    let server = with_dead_letters();
    server.must("PUT", "/policies/%2F/small", json!({"pattern": "^b$", "definition": {"max-length": 1}}));
    server.publish("dead", "never died", json!({}));
    server.publish("dead", "ambiguous", json!({"x-original-exchange": "amq.fanout", "x-original-routingKey": ""}));
    server.publish(
        "dead",
        "parked",
        json!({
            "x-original-exchange": "",
            "x-original-routingKey": "a",
            "x-death": [{"queue": "b", "reason": "expired"}],
        }),
    );
    let report = job(&server, "dead/replay", json!({}));
    assert_eq!(report["skipped_by"], json!({"no_target": 1, "several_targets": 1, "target_full": 2}));
    assert_eq!(server.bodies("a"), ["m0", "m1", "m2", "parked"]);
    assert_eq!(job(&server, "dead/replay", json!({"to": "a", "contains": "ambiguous"}))["moved"], 1);
}

#[test]
fn a_replay_of_messages_that_fail_again_does_not_loop() {
    let server = with_dead_letters();
    server.must("PUT", "/policies/%2F/fail", json!({"pattern": "^(a|b)$", "definition": {"message-ttl": 0}}));
    assert_eq!(job(&server, "dead/replay", json!({"rate": 200}))["moved"], 6);
    assert_eq!(server.count("dead"), 6);
}

#[test]
fn a_discard_takes_the_positions_given_and_a_job_can_be_cancelled() {
    let server = with_dead_letters();
    let items = &server.get("/queues/%2F/dead/messages")["items"];
    assert_eq!(server.api("POST", "/queues/%2F/dead/discard", json!({"orign": "a"})).0, 400);
    job(&server, "dead/discard", json!({"positions": [items[4]["position"], items[0]["position"], 1u64 << 50]}));
    assert_eq!(server.bodies("dead"), ["m1", "m2", "m0", "m2"]);
    let path = format!(
        "/jobs/{}",
        server.must("POST", "/queues/%2F/dead/discard", json!({"rate": 0.001}))["id"].as_str().unwrap()
    );
    eventually(|| (server.get(&path)["moved"] == 1).then_some(()));
    server.must("DELETE", &path, Value::Null);
    assert_eq!((&server.get(&path)["state"], server.count("dead")), (&json!("cancelled"), 3));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_export_imports_with_every_type_and_a_binary_body() {
    let server = Server::start();
    ["from", "to"].iter().for_each(|queue| server.declare(queue, json!({})));
    let headers = table([
        ("i8", AMQPValue::ShortShortInt(-1)),
        ("u32", AMQPValue::LongUInt(7)),
        ("f32", AMQPValue::Float(0.1)),
        ("infinite", AMQPValue::Double(f64::INFINITY)),
        ("decimal", AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 199 })),
        ("bytes", AMQPValue::ByteArray(vec![0, 255].into())),
        ("broken", AMQPValue::LongString(vec![255, 254].into())),
        (
            "nested",
            AMQPValue::FieldArray(
                vec![AMQPValue::FieldTable(table([("when", AMQPValue::Timestamp(9))])), text(""), AMQPValue::Void]
                    .into(),
            ),
        ),
    ]);
    let (channel, properties) =
        (server.channel().await, persistent().with_headers(headers).with_timestamp(5).with_app_id("app".into()));
    send(&channel, ("", "from"), &[0, 159, 146], properties.clone()).await.unwrap();
    let (succeeded, lines, errors) = server.run("queues export from", "");
    assert!(succeeded, "{errors}");
    assert!(!server.run("queues import to", &format!("{lines}{{}}\n")).0 && server.count("to") == 0);
    assert!(server.run("queues import to", &format!("\u{feff}{}\r\n\r\n", lines.trim())).0);
    let delivery = take(&channel, "to").await.unwrap();
    assert_eq!((delivery.data, delivery.properties), (vec![0, 159, 146], properties));
}

#[test]
fn scheduled_messages_are_listed_by_due_time_and_steered_by_id() {
    let mut server = Server::start();
    server.declare("q", json!({}));
    for (id, hours) in [("c", 30), ("a", 1), ("b", 2), ("d", 40)] {
        server.publish("q", id, json!({"x-opt-delivery-delay": hours * 3_600_000, "x-schedule-id": id}));
    }
    let route = "/scheduled/%2F/amq.default";
    let first = server.get(&format!("{route}?limit=3"));
    let rest = server.get(&format!("{route}?cursor={}", first["next"].as_str().unwrap()));
    assert_eq!([column(&first["items"], "id"), column(&rest["items"], "id")].concat(), ["a", "b", "c", "d"]);
    assert_eq!(server.get("/exchanges/%2F/amq.default/due")["later"], 2);
    server.must("DELETE", &format!("{route}/a"), Value::Null);
    server.must("PUT", &format!("{route}/d"), json!({"delay_ms": 600_000}));
    server.must("POST", &format!("{route}/b/release"), Value::Null);
    server.crash();
    assert_eq!(
        (column(&server.get(route)["items"], "id"), server.bodies("q")),
        (vec!["d".to_owned(), "c".to_owned()], vec!["b".to_owned()])
    );
    assert_eq!(server.api("DELETE", &format!("{route}/b"), Value::Null).0, 404);
    assert_eq!(server.get(&format!("{route}/c"))["payload"], "c");
    server.must("DELETE", route, Value::Null);
    assert_eq!(server.get("/scheduled"), json!([]));
}
