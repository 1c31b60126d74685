//! Streams, for their readers and in the API.

use std::time::Duration;

use serde_json::{Value, json};
use weirmq_client::lapin::BasicProperties;
use weirmq_client::lapin::types::AMQPValue;

use crate::consuming::*;
use crate::harness::*;

const LOG: &str = "/queues/%2F/log";

/// Its messages are the numbers from zero on.
async fn with_stream(more: Value, count: usize) -> Server {
    let server = Server::start();
    server.declare("log", stream(more));
    fill(&server.channel().await, ("", "log"), count, 10).await;
    server
}

fn offsets(server: &Server) -> Value {
    pick(&server.get(LOG), ["first_offset", "next_offset"])
}

fn browse(server: &Server, query: &str) -> Value {
    each(&server.get(&format!("{LOG}/messages?{query}"))["items"], "offset")
}

#[tokio::test(flavor = "multi_thread")]
async fn each_reader_begins_where_it_asks_and_takes_nothing_away() {
    let server = with_stream(json!({}), 5).await;
    let mut next = Subscriber::from(&server, "log", json!("next")).await;
    for (start, first) in [(json!("first"), 0), (json!(3), 3), (json!("last"), 4), (json!("1h"), 0)] {
        let mut reader = Subscriber::from(&server, "log", start).await;
        let delivery = reader.ack_next().await;
        assert_eq!((body(&delivery), header(&delivery, "x-stream-offset")), (first.to_string(), json!(first)));
    }
    let later_s = now_ms() / 1000 + 1;
    tokio::time::sleep(Duration::from_millis(1050)).await;
    server.publish("log", "red", json!({"x-stream-filter-value": "red"}));
    server.publish("log", "blue", json!({"x-stream-filter-value": "blue"}));
    assert_eq!(next.finish(2).await, ["red", "blue"]);
    let by_time = table([("x-stream-offset", AMQPValue::Timestamp(later_s))]);
    assert_eq!(Subscriber::on(server.channel().await, "log", 9, by_time).await.unwrap().finish(1).await, ["red"]);
    let filter = json!({"x-stream-offset": "first", "x-stream-filter": ["blue"]});
    assert_eq!(Subscriber::with_arguments(&server, "log", 9, filter).await.unwrap().finish(1).await, ["blue"]);
    let shown = pick(&server.get(LOG), ["type", "messages", "messages_unacknowledged", "delivery_limit"]);
    assert_eq!(shown, json!(["stream", 7, 0, null]));
}

#[tokio::test(flavor = "multi_thread")]
async fn offsets_stay_dense_across_kills_whatever_the_delivery_mode() {
    let mut server = with_stream(json!({}), 0).await;
    for round in 0..3 {
        let channel = server.channel().await;
        for number in round * 20..round * 20 + 20 {
            assert!(
                send(&channel, ("", "log"), number.to_string().as_bytes(), BasicProperties::default()).await.unwrap()
            );
        }
        server.crash();
    }
    let mut reader = Subscriber::from(&server, "log", json!("first")).await;
    for offset in 0..60 {
        let delivery = reader.ack_next().await;
        assert_eq!((body(&delivery), header(&delivery, "x-stream-offset")), (offset.to_string(), json!(offset)));
    }
    assert_eq!(offsets(&server), json!([0, 60]));
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_follows_arguments_and_policies_whose_impact_is_announced() {
    let mut server = with_stream(json!({"x-max-length-bytes": 50}), 20).await;
    eventually(|| (offsets(&server) == json!([15, 20])).then_some(()));
    assert_eq!(Subscriber::from(&server, "log", json!("first")).await.finish(1).await, ["15"]);

    let policy = |age: &str| json!({"pattern": "log", "apply-to": "streams", "definition": {"max-age": age}});
    let displaced =
        |age| server.must("POST", "/impact/policies/%2F/p", policy(age))["totals"]["messages_displaced"].take();
    eventually(|| (displaced("1s") == 5).then_some(()));
    assert_eq!(displaced("7D"), 0);
    let for_quorum =
        json!({"pattern": "log", "apply-to": "quorum_queues", "priority": 9, "definition": {"expires": 1}});
    server.must("PUT", "/policies/%2F/other", for_quorum);
    server.must("PUT", "/policies/%2F/p", policy("1s"));
    assert_eq!(pick(&server.get(LOG), ["policy", "effective_policy_definition"]), json!(["p", {"max-age": "1s"}]));
    eventually(|| (offsets(&server) == json!([20, 20])).then_some(()));
    server.must("DELETE", "/policies/%2F/p", Value::Null);
    server.crash();
    server.publish("log", "after", json!({}));
    assert_eq!(browse(&server, ""), json!([20]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_takes_part_in_a_fanout_and_collects_dead_letters() {
    let server = with_stream(json!({}), 0).await;
    server.declare("q", json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "log"}));
    for queue in ["q", "log"] {
        server.must("POST", &format!("/bindings/%2F/e/amq.fanout/q/{queue}"), json!({}));
    }
    post(&server, ("amq.fanout", ""), "m", json!({}));
    server.reject("q", 1);
    eventually(|| (offsets(&server) == json!([0, 2])).then_some(()));
    assert_eq!(each(&server.get(&format!("{LOG}/messages"))["items"], "origin"), json!([null, "q"]));
    assert_eq!(job(&server, "log/replay", json!({"origin": "q"}))["targets"], json!({"q": 1}));
    assert_eq!([server.count("q"), server.count("log")], [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn browsing_exports_and_replays_take_a_range_of_offsets_or_times_without_a_scan() {
    let mut server = with_stream(json!({}), 2000).await;
    let since = now_ms() + 1;
    tokio::time::sleep(Duration::from_millis(20)).await;
    publish_tenants(&server, "log", "y1 y2 y3");
    let until = now_ms() + 1;
    tokio::time::sleep(Duration::from_millis(20)).await;
    publish_tenants(&server, "log", "t1 t2");
    server.declare("again", json!({}));
    server.crash();

    let page = server.get(&format!("{LOG}/messages?since={since}&until={until}"));
    assert_eq!(json!([each(&page["items"], "offset"), page["scanned"]]), json!([[2000, 2001, 2002], 3]));
    assert_eq!(server.get(&format!("/messages/%2F?since={until}"))["scanned"], 2);
    let first = server.get(&format!("{LOG}/messages?from_offset=1500&to_offset=1502&limit=2"));
    assert_eq!(each(&first["items"], "offset"), json!([1500, 1501]));
    let rest = format!("from_offset=1500&to_offset=1502&cursor={}", first["next"].as_str().unwrap());
    assert_eq!(browse(&server, &rest), json!([1502]));
    assert_eq!(browse(&server, "to_offset=1"), json!([0, 1]));
    for nothing in ["from_offset=9&to_offset=8".to_owned(), format!("from_offset={}", u64::MAX), "until=0".to_owned()] {
        assert_eq!(browse(&server, &nothing), json!([]), "{nothing}");
    }
    assert_eq!(
        pick(&server.get(&format!("{LOG}/export?from_offset=2004")), ["offset", "payload"]),
        json!([2004, "t2"])
    );

    let by_time = job(&server, "log/replay", json!({"since": since, "until": until, "to": "again"}));
    assert_eq!(pick(&by_time, ["state", "total", "moved"]), json!(["done", 3, 3]));
    let preview =
        job(&server, "log/replay", json!({"from_offset": 2003, "to_offset": 2003, "to": "again", "dry_run": true}));
    assert_eq!(job(&server, "log/replay", json!({"preview": preview["id"]}))["moved"], 1);
    assert_eq!(server.bodies("again"), ["y1", "y2", "y3", "t1"]);
    assert_eq!(offsets(&server), json!([0, 2005]));
    assert_eq!(refusal(server.api("GET", "/queues/%2F/again/messages?from_offset=1", Value::Null)), "400 not_a_stream");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_would_remove_a_message_and_a_bad_value_are_refused_with_the_reason() {
    let server = with_stream(json!({}), 3).await;
    let get = json!({"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"});
    for (method, action, body) in
        [("POST", "get", get), ("DELETE", "contents", Value::Null), ("POST", "discard", json!({}))]
    {
        assert_eq!(refusal(server.api(method, &format!("{LOG}/{action}"), body)), "400 stream_keeps_messages");
    }
    let impact = server.get(&format!("/impact{LOG}/contents"));
    assert_eq!(
        json!([impact["refusal"]["code"], impact["totals"]["messages_ready"]]),
        json!(["stream_keeps_messages", 0])
    );
    assert_eq!(server.count("log"), 3);
    for (name, value) in [("x-max-age", json!("soon")), ("x-max-length-bytes", json!(-1)), ("x-message-ttl", json!(1))]
    {
        assert_406(declare_over_amqp(&server, "bad", stream(json!({name: value}))).await, name);
    }
    for name in ["x-stream-offset", "x-stream-filter"] {
        assert_406(Subscriber::with_arguments(&server, "log", 1, json!({name: true})).await, name);
    }
    let (status, answer) = server.api("PUT", "/policies/%2F/p", json!({"pattern": "", "definition": {"max-age": 7}}));
    assert_eq!(json!([status, answer["params"]["name"]]), json!([400, "max-age"]));

    server.add_user("writer", "management", "%2F", [".*", ".*", "^$"]);
    for (method, action) in [("GET", "messages"), ("GET", "export"), ("POST", "replay")] {
        assert_eq!(server.api_as("writer:secret", method, &format!("{LOG}/{action}"), Value::Null).0, 401);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_stream_is_no_backlog_but_a_reader_that_has_stopped_or_is_slow_is_reported() {
    let server = with_stream(json!({}), 300).await;
    let mut at_end = Subscriber::from(&server, "log", json!("last")).await;
    at_end.next().await;
    eventually(|| (server.get(LOG)["oldest_message_age_ms"].as_u64() > Some(1500)).then_some(()));
    assert_eq!(server.get("/attention")["total"], 0);
    assert_eq!(server.get("/overview")["messages_in_streams"], 300);
    let metrics = server.fetch("/metrics/per-object").2;
    assert!(metrics.contains(r#"queue_type="rabbit_stream_queue""#));
    let metric = |name| metrics.lines().find_map(|line| line.strip_prefix(name)?.rsplit(' ').next()?.parse().ok());
    let names = ["weirmq_queue_oldest_message_age_seconds", "weirmq_stream_messages"];
    assert_eq!(names.map(metric), [Some(0.0), Some(300.0)]);

    let mut stopped = Subscriber::with_arguments(&server, "log", 2, json!({"x-stream-offset": 10})).await.unwrap();
    let held = [stopped.next().await, stopped.next().await];
    let readers = server.get(LOG)["consumer_details"].take();
    assert_eq!([each(&readers, "offset"), each(&readers, "lag")], [json!([300, 12]), json!([0, 288])]);
    let evidence = await_cause(&server, "log", "consumers_stuck")["evidence"].take();
    assert_eq!(json!([evidence["stuck_consumer_count"], evidence["stream"]["largest_lag"]]), json!([1, 288]));
    let last_depth = |path: &str| server.get(path)["messages_ready"].as_array().unwrap().last().cloned().unwrap();
    assert_eq!([last_depth(&format!("{LOG}/history")), last_depth("/history")], [300.0, 0.0]);

    for delivery in held {
        delivery.ack(Default::default()).await.unwrap();
    }
    stopped.finish(3).await;
    assert_eq!(await_cause(&server, "log", "readers_behind")["evidence"]["stream"]["slowest_reader"], "tag");
    stopped.finish(285).await;
    assert_eq!(await_cause(&server, "log", "healthy")["drain_ms"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn definitions_carry_streams_and_their_policies() {
    let (first, second) = (with_stream(json!({"x-max-age": "7D"}), 0).await, Server::start());
    let definition = json!({"max-age": "1h", "stream-max-segment-size-bytes": 1_000_000});
    first.must("PUT", "/policies/%2F/p", json!({"pattern": "log", "apply-to": "streams", "definition": definition}));
    first.must("POST", "/bindings/%2F/e/amq.topic/q/log", json!({"routing_key": "#"}));
    let exported = first.get("/definitions/%2F");
    assert_eq!(exported["queues"][0]["arguments"], json!({"x-max-age": "7D", "x-queue-type": "stream"}));
    for _ in 0..2 {
        assert_eq!(second.api("POST", "/definitions/%2F", exported.clone()).0, 204);
    }
    assert_eq!(second.get("/definitions/%2F"), exported);
    let settings = second.get(&format!("{LOG}/settings"))["items"].take();
    let value = |key| settings.as_array().unwrap().iter().find(|item| item["key"] == key).map(|item| &item["value"]);
    assert_eq!([value("max-age"), value("delivery-limit")], [Some(&json!("1h")), None]);
}
