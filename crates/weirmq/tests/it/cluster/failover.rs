//! What survives the loss of a leader.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use weirmq_client::lapin::options::BasicGetOptions;

use super::*;
use crate::harness::{confirming, persistent, send};

#[test]
fn messages_timers_ids_pauses_and_users_outlive_three_leaders() {
    let mut cluster = Cluster::start();
    let first = &cluster.nodes[0];
    declare_deduplicating(first, "q");
    must_with_retries(first, "PUT", "/queues/%2F/q/pause", Value::Null);
    must_with_retries(first, "PUT", "/users/ops", json!({"password": "secret", "tags": "administrator"}));
    publish(first, "q", "later", json!({"x-opt-delivery-delay": 3_600_000, "x-schedule-id": "kept"}));
    publish(first, "q", "never", json!({"x-opt-delivery-delay": 3_600_000, "x-schedule-id": "cancelled"}));
    eventually(|| (first.api("DELETE", "/scheduled/%2F/amq.default/cancelled", Value::Null).0 != 503).then_some(()));

    for round in ["a", "b", "c"] {
        let leader = cluster.await_whole();
        let [follower, _] = others(leader);
        publish(&cluster.nodes[follower], "q", round, json!({}));
        cluster.nodes[leader].stop(Signal::KILL);
        cluster.await_successor(follower, leader);
        publish(&cluster.nodes[follower], "q", round, json!({}));
        cluster.nodes[leader].start_again();
    }
    let leader = &cluster.nodes[cluster.await_whole()];
    assert_eq!(must_with_retries(leader, "GET", "/queues/%2F/q", Value::Null)["paused"], true);
    eventually(|| (leader.api_as("ops:secret", "GET", "/whoami", Value::Null).0 == 200).then_some(()));
    let scheduled = must_with_retries(leader, "GET", "/scheduled/%2F/amq.default", Value::Null);
    assert_eq!(crate::harness::column(&scheduled["items"], "id"), ["kept"]);
    assert_eq!(bodies(leader, "q"), ["a", "b", "c"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn all_that_is_confirmed_while_leaders_are_killed_arrives() {
    let mut cluster = Cluster::start();
    must_with_retries(&cluster.nodes[0], "PUT", "/queues/%2F/q", json!({"durable": true}));
    let (mut confirmed, mut numbers) = (BTreeSet::new(), 0..);
    for _ in 0..2 {
        let leader = cluster.await_whole();
        let [follower, _] = others(leader);
        let connection = cluster.nodes[follower].broker().connect().await.unwrap();
        let channel = confirming(&connection).await;
        let sends = numbers.by_ref().map(|number: u32| {
            let channel = &channel;
            // Some span several entries of the log.
            let body = format!("{number}{}", " ".repeat(if number % 50 == 7 { 600_000 } else { 0 }));
            async move { send(channel, ("", "q"), body.as_bytes(), persistent()).await.map(|is_ack| (number, is_ack)) }
        });
        let (mut confirms, kill_at) = (futures_util::stream::iter(sends).buffered(50), confirmed.len() + 200);
        while let Some(Ok((number, is_ack))) = confirms.next().await {
            assert!(is_ack && confirmed.insert(number));
            if confirmed.len() == kill_at {
                cluster.nodes[leader].signal(Signal::KILL);
            }
        }
        cluster.nodes[leader].crash();
    }
    let leader = &cluster.nodes[cluster.await_whole()];
    let stored: Vec<u32> = leader.all_bodies("q").iter().map(|body| body.trim().parse().unwrap()).collect();
    assert!(stored.is_sorted_by(|a, b| a < b), "a message is stored twice, or out of order");
    assert!(confirmed.len() >= 200 && confirmed.is_subset(&stored.into_iter().collect()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_leader_that_wakes_delivers_nothing_and_its_successor_flags_the_repeat() {
    let cluster = Cluster::start();
    declare_deduplicating(&cluster.nodes[0], "q");
    publish(&cluster.nodes[0], "q", "held", json!({}));
    let leader = cluster.await_whole();
    let channel = cluster.nodes[leader].channel().await;
    let mut consumer =
        channel.basic_consume("q".into(), "".into(), Default::default(), Default::default()).await.unwrap();
    assert_eq!(consumer.next().await.unwrap().unwrap().data, b"held");
    publish(
        &cluster.nodes[leader],
        "q",
        "due meanwhile",
        json!({"x-opt-delivery-delay": 3000, "x-schedule-id": "timer"}),
    );

    cluster.nodes[leader].signal(Signal::STOP);
    let successor = &cluster.nodes[cluster.await_successor(others(leader)[0], leader)];
    eventually(|| (bodies(successor, "q") == ["held", "due meanwhile"]).then_some(()));
    cluster.nodes[leader].signal(Signal::CONT);
    let ending = tokio::time::timeout(Duration::from_secs(60), consumer.next()).await.unwrap();
    assert!(matches!(&ending, Some(Err(error)) if error.to_string().contains("leader has changed")), "{ending:?}");

    let channel = cluster.nodes[cluster.await_whole()].channel().await;
    let repeat = channel.basic_get("q".into(), BasicGetOptions { no_ack: true }).await.unwrap().unwrap().delivery;
    assert_eq!((&repeat.data[..], repeat.redelivered), (&b"held"[..], true));
    assert_eq!(bodies(&cluster.nodes[leader], "q"), ["due meanwhile"]);
}

#[test]
fn a_leader_that_is_told_to_stop_hands_over_and_exits_cleanly() {
    let mut cluster = Cluster::start();
    declare_deduplicating(&cluster.nodes[0], "q");
    publish(&cluster.nodes[0], "q", "kept", json!({}));
    let leader = cluster.await_whole();
    assert!(cluster.nodes[leader].stop(Signal::TERM).success());
    let successor = cluster.await_successor(others(leader)[0], leader);
    assert_eq!(bodies(&cluster.nodes[successor], "q"), ["kept"]);
    let (is_intact, _, errors) = cluster.nodes[leader].run("check --data-dir data", "");
    assert!(is_intact, "{errors}");
}
