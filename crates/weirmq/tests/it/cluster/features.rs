//! Fairness, holds, rules, streams and the trace across a change of leader.

use super::*;
use crate::consuming::{Subscriber, body, each, fair, header, pick, stream};
use crate::harness::HOUR_MS;

fn declare(node: &Server, queue: &str, mut arguments: Value) {
    arguments["x-message-deduplication"] = true.into();
    must_with_retries(node, "PUT", &format!("/queues/%2F/{queue}"), json!({"durable": true, "arguments": arguments}));
}

fn get(node: &Server, path: &str) -> Value {
    must_with_retries(node, "GET", path, Value::Null)
}

/// Kills the leader, and returns the next.
fn replace_leader(cluster: &mut Cluster) -> usize {
    let old = cluster.await_whole();
    cluster.nodes[old].stop(Signal::KILL);
    cluster.await_successor(others(old)[0], old);
    cluster.nodes[old].start_again();
    cluster.await_whole()
}

#[tokio::test(flavor = "multi_thread")]
async fn turns_overrides_holds_and_rules_outlive_their_leader() {
    let mut cluster = Cluster::start();
    let node = &cluster.nodes[cluster.await_whole()];
    declare(node, "q", fair(json!({})));
    declare(node, "resting", json!({}));
    publish(node, "q", "h1", json!({"t": "h"}));
    let mut consumer = Subscriber::start(node, "q", 1).await;
    let held = consumer.next().await;
    consumer.retry_after(&held, "key", HOUR_MS).await;
    consumer.channel.close(200, "".into()).await.unwrap();
    must_with_retries(node, "PUT", "/queues/%2F/q/keys/p", json!({"paused": true}));
    must_with_retries(node, "PUT", "/queues/%2F/resting/pause", json!({"duration_ms": HOUR_MS}));
    for text in ["h2", "p1", "a1", "a2", "a3", "b1"] {
        publish(node, "q", text, json!({"t": &text[..1]}));
    }
    publish(node, "resting", "tick", json!({"x-schedule-id": "r", "x-schedule-every": HOUR_MS}));
    let state = |node: &Server| {
        json!([
            get(node, "/queues/%2F/q/keys/h")["retry_after"],
            get(node, "/queues/%2F/q/keys/p")["overrides"],
            get(node, "/queues/%2F/resting")["paused_until"],
            get(node, "/scheduled/%2F/amq.default/r")["rule"],
        ])
    };
    let before = state(node);
    assert!(before.as_array().unwrap().iter().all(|part| !part.is_null()), "{before}");

    let leader = replace_leader(&mut cluster);
    let follower = &cluster.nodes[others(leader)[0]];
    assert_eq!(state(follower), before);
    let mut consumer = Subscriber::start(follower, "q", 1).await;
    let mut served = consumer.finish(4).await;
    served[..2].sort();
    assert_eq!(served, ["a1", "b1", "a2", "a3"]);
    consumer.assert_quiet().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn offsets_stay_dense_and_the_trace_goes_on_under_the_next_leaders() {
    let mut cluster = Cluster::start();
    declare(&cluster.nodes[0], "log", stream(json!({})));
    must_with_retries(&cluster.nodes[0], "PUT", "/vhosts/%2F/trace", json!({"keep_ms": HOUR_MS}));
    for round in 0..2 {
        let follower = &cluster.nodes[others(cluster.await_whole())[0]];
        publish(follower, "log", &(2 * round).to_string(), json!({}));
        // The search journals the events, and the next confirm covers them.
        get(follower, "/trace/%2F/0");
        publish(follower, "log", &(2 * round + 1).to_string(), json!({}));
        replace_leader(&mut cluster);
    }
    let node = &cluster.nodes[0];
    publish(node, "log", "0", json!({}));
    let story = get(node, "/trace/%2F/0");
    assert_eq!(each(&story["items"], "event"), json!(["enqueued", "duplicate"]));
    assert!(story["gaps"][0]["from"].is_u64() && story["now"][0]["state"] == "stored", "{story}");
    assert_eq!(pick(&get(node, "/queues/%2F/log"), ["first_offset", "next_offset"]), json!([0, 4]));
    let mut reader = Subscriber::from(node, "log", json!("first")).await;
    for offset in 0..4 {
        let delivery = reader.ack_next().await;
        assert_eq!((body(&delivery), header(&delivery, "x-stream-offset")), (offset.to_string(), json!(offset)));
    }
}
