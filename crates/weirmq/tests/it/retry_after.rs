//! Retry-After, and pauses that end by themselves.

use serde_json::{Value, json};

use crate::consuming::*;
use crate::harness::*;

fn queue(server: &Server) -> Value {
    server.get("/queues/%2F/q")
}

fn await_retrying(server: &Server, count: u64) {
    eventually(|| (queue(server)["messages_retrying"] == count).then_some(()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_waits_as_long_as_was_asked_and_spends_no_attempt() {
    let server = Server::start();
    server.declare("q", json!({"x-queue-type": "quorum", "x-delivery-limit": 1}));
    server.publish("q", "m", json!({}));
    let mut consumer = Subscriber::start(&server, "q", 1).await;
    let mut delivery = consumer.next().await;
    for _ in 0..3 {
        let asked_at = now_ms();
        consumer.retry_after(&delivery, "message", 300).await;
        delivery = consumer.next().await;
        assert!(now_ms() >= asked_at + 295 && delivery.redelivered);
        assert_eq!(header(&delivery, "x-delivery-count").as_u64().unwrap_or(0), 0);
    }
    consumer.retry_after(&delivery, "message", HOUR_MS).await;
    server.publish("q", "next", json!({}));
    assert_eq!(consumer.finish(1).await, ["next"]);
    assert_eq!(pick(&queue(&server), ["messages_retrying", "retry_after"]), json!([1, null]));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_scope_key_holds_one_tenant_across_a_kill_until_an_operator_ends_it() {
    let mut server = Server::start();
    server.declare("q", fair(json!({})));
    publish_tenants(&server, "q", "a1 a2 a3");
    let mut consumer = Subscriber::start(&server, "q", 1).await;
    let first = consumer.next().await;
    consumer.retry_after(&first, "key", HOUR_MS).await;
    await_retrying(&server, 1);
    // A confirm comes after all that was journaled before it.
    publish_tenants(&server, "q", "a4");
    server.crash();
    let mut consumer = Subscriber::start(&server, "q", 10).await;
    publish_tenants(&server, "q", "b1");
    assert_eq!(consumer.finish(1).await, ["b1"]);
    consumer.assert_quiet().await;

    server.must("PUT", "/queues/%2F/q/keys/a", json!({"max-in-flight": 9}));
    let key = server.get("/queues/%2F/q/keys/a");
    assert!(key["retry_after"]["user"] == "guest" && key["held_back"] == true, "{key}");
    let evidence = await_cause(&server, "q", "retry_after")["evidence"].take();
    assert_eq!(pick(&evidence["retry_after"], ["key", "until"]), json!(["a", key["retry_after"]["until"]]));
    server.must("DELETE", "/queues/%2F/q/keys/a", Value::Null);
    assert_eq!(consumer.finish(3).await, ["a2", "a3", "a4"]);
    assert_eq!(queue(&server)["messages_retrying"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_scope_queue_holds_its_rate_group_and_the_diagnosis_says_who_asked() {
    let mut server = Server::start();
    // Holding the delivery is the only right that it takes.
    server.add_user("worker", "", "%2F", ["^$", "^$", "^q$"]);
    for name in ["q", "sibling"] {
        server.declare(name, json!({"x-rate-limit": 1000, "x-rate-group": "partner"}));
        publish_tenants(&server, name, "m1 m2 m3");
    }
    let connection = server.connect_as("worker:secret", "%2F").await.unwrap();
    let mut consumer = Subscriber::on(confirming(&connection).await, "q", 2, Default::default()).await.unwrap();
    let (first, second, asked_at) = (consumer.next().await, consumer.next().await, now_ms());
    consumer.retry_after(&first, "queue", HOUR_MS).await;
    consumer.retry_after(&second, "queue", 1).await;
    consumer.assert_quiet().await;
    server.crash();

    let hold = server.get("/queues/%2F/sibling")["retry_after"].take();
    assert_eq!(pick(&hold, ["user", "queue"]), json!(["worker", "q"]));
    assert!((asked_at..=now_ms()).contains(&(hold["until"].as_u64().unwrap() - HOUR_MS)), "the latest end wins");
    let mut sibling = Subscriber::start(&server, "sibling", 1).await;
    sibling.assert_quiet().await;
    for name in ["q", "sibling"] {
        let summary = await_cause(&server, name, "retry_after")["summary"].take();
        let parts = ["\"worker\"", hold["peer"].as_str().unwrap(), "until 20"];
        assert!(parts.iter().all(|part| summary.as_str().unwrap().contains(part)), "{summary}");
    }
    server.must("PUT", "/queues/%2F/q/resume", Value::Null);
    assert_eq!(sibling.finish(3).await, ["m1", "m2", "m3"]);
    assert_eq!(queue(&server)["retry_after"], Value::Null);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_ends_by_itself_and_the_pace_resumes_without_a_burst() {
    let server = Server::start();
    server.declare("q", json!({"x-rate-limit": 10}));
    publish_tenants(&server, "q", "m1 m2 m3 m4 m5 m6 m7 m8 m9");
    let mut consumer = Subscriber::start(&server, "q", 1).await;
    let (first, asked_at) = (consumer.next().await, now_ms());
    consumer.retry_after(&first, "queue", 1000).await;
    consumer.finish(9).await;
    assert!(now_ms() >= asked_at + 1000 + 7 * 100);
    assert_eq!(queue(&server)["retry_after"], Value::Null);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_request_is_a_406_that_names_what_is_wrong() {
    let server = Server::start();
    server.declare("q", json!({}));
    for (scope, headers, named) in [
        ("message", json!({"x-delivery-tag": 77, "x-retry-after": 1}), "77"),
        ("message", json!({"x-retry-after": 1}), "x-delivery-tag"),
        ("message", json!({"x-delivery-tag": 1}), "x-retry-after"),
        ("message", json!({"x-delivery-tag": 1, "x-retry-after": -1}), "x-retry-after"),
        ("message", json!({"x-delivery-tag": 1, "x-retry-after": "soon"}), "x-retry-after"),
        ("tenant", json!({"x-delivery-tag": 1, "x-retry-after": 1}), "tenant"),
        ("key", json!({"x-delivery-tag": 1, "x-retry-after": 1}), "x-fairness-key"),
    ] {
        server.publish("q", "m", json!({}));
        let mut consumer = Subscriber::start(&server, "q", 1).await;
        consumer.next().await;
        assert_406(send(&consumer.channel, ("amq.retry-after", scope), b"", with_headers(headers)).await, named);
    }
    assert_eq!(queue(&server)["messages_retrying"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_with_a_duration_ends_by_itself_and_survives_a_kill() {
    let mut server = Server::start();
    server.declare("q", json!({}));
    server.publish("q", "m", json!({}));
    let pause = |server: &Server, body| server.api("PUT", "/queues/%2F/q/pause", body);
    for bad in [json!(0), json!(-1), json!("30s"), json!(u64::MAX)] {
        let (status, answer) = pause(&server, json!({"duration_ms": bad}));
        assert!(status == 400 && answer["reason"].as_str().unwrap().contains("duration_ms"), "{answer}");
    }
    assert_eq!(pause(&server, json!({"duration_ms": HOUR_MS})).0, 204);
    let end = queue(&server)["paused_until"].as_u64().unwrap();
    server.crash();
    assert_eq!(pick(&queue(&server), ["paused", "paused_until"]), json!([true, end]));
    let diagnosis = await_cause(&server, "q", "paused");
    assert!(diagnosis["evidence"]["paused_until"] == end && diagnosis["summary"].as_str().unwrap().contains("until"));
    pause(&server, Value::Null);
    assert_eq!(pick(&queue(&server), ["paused", "paused_until"]), json!([true, null]));

    let (mut consumer, paused_at) = (Subscriber::start(&server, "q", 1).await, now_ms());
    pause(&server, json!({"duration_ms": 400}));
    assert_eq!(consumer.finish(1).await, ["m"]);
    assert!(now_ms() >= paused_at + 395);
    assert_eq!(pick(&queue(&server), ["paused", "paused_until"]), json!([false, null]));
}
