//! Each cause of a backlog, staged with real clients.

use std::time::Duration;

use futures_util::StreamExt;
use serde_json::{Value, json};
use weirmq_client::lapin::options::{BasicGetOptions, BasicNackOptions};

use crate::consuming::await_cause;
use crate::harness::*;
use crate::proxy::Proxy;

#[derive(Clone, Copy)]
enum Behaviour {
    AckAfter(u64),
    Hold,
    PutBack,
}

async fn consume(url: &str, queue: &str, prefetch: u16, behaviour: Behaviour) {
    let connection = Box::leak(Box::new(weirmq_client::Broker::new(url).unwrap().connect().await.unwrap()));
    let channel = connection.create_channel().await.unwrap();
    channel.basic_qos(prefetch, Default::default()).await.unwrap();
    let mut consumer =
        channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default()).await.unwrap();
    tokio::spawn(async move {
        let _channel = channel;
        while let Some(Ok(delivery)) = consumer.next().await {
            let _ = match behaviour {
                Behaviour::Hold => continue,
                Behaviour::AckAfter(0) => delivery.ack(Default::default()).await,
                Behaviour::AckAfter(ms) => {
                    tokio::time::sleep(Duration::from_millis(ms)).await;
                    delivery.ack(Default::default()).await
                }
                Behaviour::PutBack => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    delivery.nack(BasicNackOptions { requeue: true, multiple: false }).await
                }
            };
        }
    });
}

/// Publishes about 25 messages a second for as long as the test lasts.
async fn feed(server: &Server, queue: &'static str) {
    let channel = server.channel().await;
    tokio::spawn(async move {
        let mut ticks = tokio::time::interval(Duration::from_millis(40));
        while send(&channel, ("", queue), b"", persistent().with_headers(table([("key", text("hot"))]))).await.is_ok() {
            ticks.tick().await;
        }
    });
}

fn diagnosis(server: &Server, queue: &str) -> Value {
    server.get(&format!("/queues/%2F/{queue}/diagnosis"))
}

#[tokio::test(flavor = "multi_thread")]
async fn each_staged_trouble_gets_its_own_cause() {
    let server = Server::start();
    let (near, far) =
        (server.url("amqp"), &*Proxy::start(server.address("amqp"), Duration::from_millis(100), None).await.url);
    let wait_queue = |target: &str| {
        json!({
            "x-message-ttl": 600_000,
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": target,
        })
    };
    let stages = [
        ("healthy", "healthy", json!({}), Some((near, 50, Behaviour::AckAfter(0)))),
        ("waiting", "healthy", wait_queue("healthy"), None),
        ("waiting_in_vain", "no_consumers", wait_queue("missing"), None),
        ("abandoned", "no_consumers", json!({}), None),
        ("stuck", "consumers_stuck", json!({}), Some((near, 5, Behaviour::Hold))),
        ("slow", "consumers_slow", json!({}), Some((near, 5, Behaviour::AckAfter(200)))),
        ("distant", "prefetch_too_low", json!({}), Some((far, 1, Behaviour::AckAfter(0)))),
        ("looping", "redelivery_loop", json!({}), Some((near, 1, Behaviour::PutBack))),
        ("paced", "rate_limited", json!({"x-rate-limit": 3}), Some((near, 50, Behaviour::AckAfter(0)))),
        ("capped", "in_flight_limited", json!({"x-max-in-flight": 1}), Some((near, 50, Behaviour::AckAfter(200)))),
        ("ordered", "hot_key", json!({"x-ordering-key": "header:key"}), Some((near, 50, Behaviour::AckAfter(200)))),
        ("paused", "paused", json!({}), Some((near, 50, Behaviour::AckAfter(0)))),
    ];
    for (queue, _, arguments, consumer) in &stages {
        server.declare(queue, arguments.clone());
        if let Some((url, prefetch, behaviour)) = consumer {
            consume(url, queue, *prefetch, *behaviour).await;
        }
    }
    server.must("PUT", "/queues/%2F/paused/pause", Value::Null);
    for (queue, ..) in &stages {
        feed(&server, queue).await;
    }
    // One whole window has to pass before it is judged.
    tokio::time::sleep(Duration::from_secs(10)).await;
    let causes = || {
        server.get("/attention")["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| (item["name"].clone(), item["cause"].clone()))
            .collect::<Vec<_>>()
    };
    let expected: Vec<_> =
        stages.iter().map(|(queue, cause, ..)| (queue, cause)).filter(|(_, cause)| **cause != "healthy").collect();
    eventually(|| {
        Some(causes()).filter(|causes| {
            causes.len() == expected.len()
                && expected.iter().all(|(queue, cause)| causes.contains(&(json!(queue), json!(cause))))
        })
    });
    assert!(diagnosis(&server, "slow")["suggested_consumers"].as_u64() >= Some(1));
    assert!(diagnosis(&server, "distant")["suggested_prefetch"].as_u64() > Some(1));
    assert_eq!(diagnosis(&server, "ordered")["evidence"]["hot_key"], "hot");
    let history = server.get("/queues/%2F/abandoned/history");
    assert!(history["messages_ready"].as_array().unwrap().last().unwrap().as_f64() > Some(0.0), "{history}");
}

#[tokio::test(flavor = "multi_thread")]
async fn added_consumers_that_share_a_slow_back_end_are_not_advised_again() {
    let server = Server::start();
    server.declare("q", json!({}));
    fill(&server.channel().await, ("", "q"), 5000, 1).await;
    feed(&server, "q").await;
    let back_end = std::sync::Arc::new(tokio::sync::Mutex::new(()));
    let start = async |consumers| {
        let back_end = back_end.clone();
        let handle = move |_| {
            let back_end = back_end.clone();
            async move {
                let _turn = back_end.lock().await;
                tokio::time::sleep(Duration::from_millis(100)).await;
                weirmq_client::Verdict::Done
            }
        };
        weirmq_client::Worker::new(&server.broker(), weirmq_client::Queue::existing("q"))
            .consumers(consumers)
            .start(handle)
            .await
            .unwrap()
    };
    let _first = start(1).await;
    tokio::time::sleep(Duration::from_secs(5)).await;
    let _more = start(4).await;
    let found =
        eventually(|| Some(diagnosis(&server, "q")).filter(|found| !found["evidence"]["scaling_helped"].is_null()));
    assert_eq!(
        (&found["cause"], &found["evidence"]["scaling_helped"], &found["suggested_consumers"]),
        (&json!("consumers_slow"), &json!(false), &Value::Null)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_without_a_consumer_is_called_what_it_is_also_after_a_restart() {
    let mut server = Server::start();
    let broad = json!({"message-ttl": 3_600_000, "dead-letter-exchange": "amq.topic"});
    server.must("PUT", "/policies/%2F/broad", json!({"pattern": "^(died|waits|lost)$", "definition": broad}));
    for queue in ["died", "waits", "lost", "peeked", "parking"] {
        server.declare(queue, json!({}));
    }
    for key in ["died", "waits", "some.other"] {
        server.must("POST", "/bindings/%2F/e/amq.topic/q/parking", json!({"routing_key": key}));
    }
    server.must("POST", "/bindings/%2F/e/amq.fanout/q/lost", json!({}));
    server.declare("retrying", json!({"x-delayed-retry-type": "all", "x-delayed-retry-min": 3_600_000}));
    let channel = server.channel().await;
    for queue in ["died", "waits", "lost", "peeked", "retrying"] {
        fill(&channel, ("", queue), 100, 1).await;
    }
    server.reject("died", 5);
    take(&channel, "peeked").await.unwrap();
    let mut consumer =
        channel.basic_consume("died".into(), "".into(), Default::default(), Default::default()).await.unwrap();
    consumer.next().await.unwrap().unwrap();
    channel.close(200, "".into()).await.unwrap();
    server.must(
        "POST",
        "/queues/%2F/retrying/get",
        json!({"count": 100, "ackmode": "ack_requeue_true", "encoding": "auto"}),
    );
    server.keep_dead_letters("keeps", 25);
    for _ in 0..3 {
        let kept = await_cause(&server, "keeps", "dead_letters_kept");
        assert_eq!(kept["evidence"]["dead_letter_route"]["problem"], "missing_exchange");
        let items = server.get("/attention")["items"].take();
        let mut found = Vec::from_iter(column(&items, "name").into_iter().zip(column(&items, "cause")));
        found.sort();
        let expected = json!([
            ["died", "no_consumers"],
            ["keeps", "dead_letters_kept"],
            ["lost", "no_consumers"],
            ["parking", "dead_letters_parked"],
            ["peeked", "no_consumers"],
            ["retrying", "no_consumers"],
        ]);
        assert_eq!(json!(found), expected);
        assert_eq!(diagnosis(&server, "waits")["evidence"]["wait_queue"], true);
        server.stop(rustix::process::Signal::TERM);
        server.start_again();
    }
    let listed = server.get("/queues?columns=messages_retrying,messages_kept");
    assert_eq!(json!([listed[1]["messages_kept"], listed[5]["messages_retrying"]]), json!([25, 100]));
}

#[test]
fn kept_dead_letters_say_whether_their_target_is_full_or_does_not_match() {
    let server = Server::start();
    server.keep_dead_letters("q", 3);
    server.declare("dead", json!({"x-max-length": 1, "x-overflow": "reject-publish"}));
    server.must("PUT", "/exchanges/%2F/gone", json!({"type": "direct"}));
    for (key, problem, kept) in [("other", "no_match", 3), ("q", "target_full", 2)] {
        server.must("POST", "/bindings/%2F/e/gone/q/dead", json!({"routing_key": key}));
        eventually(|| {
            let evidence = &await_cause(&server, "q", "dead_letters_kept")["evidence"];
            (evidence["dead_letter_route"]["problem"] == problem && evidence["messages_kept"] == kept).then_some(())
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_that_hangs_is_named_and_one_with_long_jobs_or_that_polls_is_healthy() {
    let server = Server::start();
    let channel = server.channel().await;
    for (queue, count) in [("mixed", 50), ("long", 10), ("polled", 100)] {
        server.declare(queue, json!({}));
        fill(&channel, ("", queue), count, 1).await;
    }
    let connection = server.connect_named("guest:guest", "billing").await;
    let hanging = connection.create_channel().await.unwrap();
    hanging.basic_qos(50, Default::default()).await.unwrap();
    let _held = hanging.basic_consume("mixed".into(), "hung".into(), Default::default(), Default::default()).await;
    consume(server.url("amqp"), "mixed", 50, Behaviour::AckAfter(0)).await;
    feed(&server, "mixed").await;
    consume(server.url("amqp"), "long", 1, Behaviour::AckAfter(12_000)).await;
    tokio::spawn(async move {
        while channel.basic_get("polled".into(), BasicGetOptions { no_ack: true }).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    });
    assert!(await_cause(&server, "polled", "healthy")["evidence"]["messages_ready"].as_u64() > Some(0));

    let stuck = await_cause(&server, "mixed", "consumers_stuck");
    let named = &stuck["evidence"]["stuck_consumers"];
    assert_eq!(
        (column(named, "client_name"), &named[0]["messages_unacknowledged"]),
        (vec!["billing".to_owned()], &json!(50))
    );
    assert!(stuck["summary"].as_str().unwrap().contains(r#""hung" of "billing""#), "{stuck}");
    assert!(server.get("/queues/%2F/mixed")["consumer_details"][0]["held_ms"].as_u64() >= Some(10_000));

    // From the end of its first job to the end of its second.
    eventually(|| diagnosis(&server, "long")["evidence"]["usual_hold_ms"].as_u64());
    eventually(|| {
        let found = diagnosis(&server, "long");
        assert_eq!(found["cause"], "healthy", "{found}");
        (found["evidence"]["messages_ready"].as_u64().unwrap() <= 7).then_some(())
    });
}
