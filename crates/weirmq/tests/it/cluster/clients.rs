//! What clients see at a follower, and at a node without a leader.

use std::io::{Read, Write};
use std::net::TcpStream;

use futures_util::StreamExt;
use weirmq_wire::{Method, PROTOCOL_HEADER};

use super::*;
use crate::harness::{GUEST, PATIENCE, column, login_frames};

#[tokio::test(flavor = "multi_thread")]
async fn a_followers_client_is_closed_with_320_when_the_leader_dies() {
    let mut cluster = Cluster::start();
    declare_deduplicating(&cluster.nodes[0], "q");
    let leader = cluster.await_whole();
    let channel = cluster.nodes[others(leader)[0]].channel().await;
    let mut consumer =
        channel.basic_consume("q".into(), "".into(), Default::default(), Default::default()).await.unwrap();
    cluster.nodes[leader].stop(Signal::KILL);
    let error = consumer.next().await.unwrap().unwrap_err().to_string();
    assert!(error.contains("CONNECTION_FORCED - the cluster's leader has changed"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_the_clients_of_a_frozen_follower_hold_goes_back() {
    let cluster = Cluster::start();
    declare_deduplicating(&cluster.nodes[0], "q");
    publish(&cluster.nodes[0], "q", "held", json!({}));
    let leader = cluster.await_whole();
    let follower = &cluster.nodes[others(leader)[0]];
    let channel = follower.channel().await;
    assert!(channel.basic_get("q".into(), Default::default()).await.unwrap().is_some());
    follower.signal(Signal::STOP);
    eventually(|| {
        (must_with_retries(&cluster.nodes[leader], "GET", "/queues/%2F/q", Value::Null)["messages_ready"] == 1)
            .then_some(())
    });
}

/// All that a node answers to a guest who comes through a proxy from this address, and then says no more.
fn greeting_of(node: &Server, client: &str) -> String {
    let mut bytes = [format!("PROXY TCP4 {client} 127.0.0.1 40000 5672\r\n").as_bytes(), &PROTOCOL_HEADER[..]].concat();
    bytes.extend(login_frames(GUEST, "missing", 0));
    Method::ConnectionCloseOk.write_frame(&mut bytes, 0);
    let (mut stream, mut answer) = (TcpStream::connect(node.address("amqp")).unwrap(), Vec::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(&bytes).unwrap();
    stream.read_to_end(&mut answer).unwrap();
    String::from_utf8_lossy(&answer).into_owned()
}

#[test]
fn a_follower_never_makes_guest_look_local() {
    let cluster = Cluster::with_config("proxy_protocol = true");
    let follower = &cluster.nodes[others(cluster.await_whole())[0]];
    // Only a client that has logged in hears of the vhost.
    eventually(|| greeting_of(follower, "127.0.0.1").contains("missing").then_some(()));
    let greeting = greeting_of(follower, "192.0.2.7");
    assert!(greeting.contains("WeirMQ") && !greeting.contains("missing"), "{greeting}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_starts_alone_describes_the_cluster_and_tells_clients_why_it_serves_nobody() {
    let mut cluster = Cluster::start();
    for node in &mut cluster.nodes {
        node.stop(Signal::TERM);
    }
    cluster.nodes[1].start_again();
    let node = &cluster.nodes[1];
    let view = eventually(|| Some(view_of(node)).filter(|view| view["nodes"].is_array()));
    assert_eq!(view["leader"], Value::Null);
    let nodes = node.get("/nodes");
    assert_eq!(column(&nodes, "name"), ["n0", "n1", "n2"]);
    assert_eq!([0, 1, 2].map(|row| nodes[row]["running"] == true), [false, true, false]);
    assert_eq!(node.request("GET", "/health", &[], b"").0, 200);
    assert!(node.request("GET", "/metrics", &[], b"").2.contains("weirmq_cluster_has_leader 0"));
    assert_eq!(node.api("GET", "/health/checks/ready-to-serve-clients", Value::Null).0, 503);

    let url = node.url("amqp").to_owned();
    let connecting =
        tokio::spawn(async move { weirmq_client::lapin::Connection::connect(&url, Default::default()).await });
    let reason = "the cluster has no leader; n1 reaches 1 of its 3 nodes";
    let (status, answer) = node.api("PUT", "/queues/%2F/q", json!({}));
    assert!(status == 503 && answer["reason"].as_str().unwrap().starts_with(reason), "{answer}");
    let error = connecting.await.unwrap().unwrap_err().to_string();
    assert!(error.contains(reason), "{error}");
}

#[test]
fn only_the_leaders_metrics_count_the_queues() {
    let cluster = Cluster::start();
    declare_deduplicating(&cluster.nodes[0], "q");
    let counts_it = |node: &Server| node.request("GET", "/metrics", &[], b"").2.contains("\nrabbitmq_queues 1\n");
    eventually(|| {
        let leader = cluster.await_whole();
        (cluster.nodes.each_ref().map(counts_it) == [0, 1, 2].map(|node| node == leader)).then_some(())
    });
}
