//! Three real processes.

mod backup;
mod clients;
mod failover;
mod features;
mod members;
mod operations;
mod sessions;
mod several_urls;
mod traffic;
mod watching;

use std::net::TcpListener;
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Server, eventually};

const SECRET: &str = "a-secret-for-these-tests-alone";

/// Below the ephemeral range, so that no client takes a port while its node is down.
fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let first = 10_000 + (std::process::id() % 100) as u16 * 100;
    let candidates = std::iter::repeat_with(|| first + TAKEN.fetch_add(1, Ordering::Relaxed));
    candidates.take(1000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// The settings of three nodes, `n0` to `n2`, each with these further lines.
fn configs(more: &str) -> [String; 3] {
    let peers = [0, 1, 2].map(|node| format!("n{node}=127.0.0.1:{}", free_port())).join(",");
    [0, 1, 2]
        .map(|node| format!("cluster.node_name = n{node}\ncluster.peers = {peers}\ncluster.secret = {SECRET}\n{more}"))
}

struct Cluster {
    nodes: [Server; 3],
}

impl Cluster {
    fn start() -> Self {
        Self::with_config("")
    }

    fn with_config(more: &str) -> Self {
        Self::whole(configs(more).map(|config| Server::with_config(&config)))
    }

    fn whole(nodes: [Server; 3]) -> Self {
        let cluster = Self { nodes };
        cluster.await_whole();
        cluster
    }

    /// Waits until every node sees a leader, and two followers that lack nothing. Returns the leader.
    #[track_caller]
    fn await_whole(&self) -> usize {
        let is_whole = |view: &Value| {
            let is_member = |row: &Value| row["running"] == true && row["role"] != "learner" && row["lag_bytes"] == 0;
            view["nodes"].as_array().is_some_and(|rows| rows.iter().all(is_member))
        };
        eventually(|| {
            let views = self.nodes.each_ref().map(view_of);
            let agree = views.iter().all(|view| is_whole(view) && view["leader"] == views[0]["leader"]);
            leader_in(&views[0]).filter(|_| agree)
        })
    }

    /// Waits until this node knows of a leader other than `old`.
    #[track_caller]
    fn await_successor(&self, node: usize, old: usize) -> usize {
        eventually(|| leader_in(&view_of(&self.nodes[node])).filter(|leader| *leader != old))
    }
}

fn view_of(node: &Server) -> Value {
    node.api("GET", "/cluster", Value::Null).1
}

fn leader_in(view: &Value) -> Option<usize> {
    view["leader"].as_str()?.strip_prefix('n')?.parse().ok()
}

/// The two others.
fn others(node: usize) -> [usize; 2] {
    [(node + 1) % 3, (node + 2) % 3]
}

/// Repeats a request that a change of leader interrupts, as a busy machine can cause at any time.
#[track_caller]
fn must_with_retries(node: &Server, method: &str, path: &str, body: Value) -> Value {
    let (status, answer) =
        eventually(|| Some(node.api(method, path, body.clone())).filter(|(status, _)| *status != 503));
    assert!(status < 300, "{method} {path}: {status} {answer}");
    answer
}

/// A queue that takes each message id once, so that publishing can be repeated.
#[track_caller]
fn declare_deduplicating(node: &Server, queue: &str) {
    let arguments = json!({"x-message-deduplication": true, "x-cache-ttl": 3_600_000});
    must_with_retries(node, "PUT", &format!("/queues/%2F/{queue}"), json!({"durable": true, "arguments": arguments}));
}

/// With its text for an id.
#[track_caller]
fn publish(node: &Server, queue: &str, text: &str, mut headers: Value) {
    headers["x-deduplication-header"] = text.into();
    let properties = json!({"delivery_mode": 2, "headers": headers});
    let message =
        json!({"routing_key": queue, "payload": text, "payload_encoding": "string", "properties": properties});
    must_with_retries(node, "POST", "/exchanges/%2F/amq.default/publish", message);
}

#[track_caller]
fn bodies(node: &Server, queue: &str) -> Vec<String> {
    let page = must_with_retries(node, "GET", &format!("/queues/%2F/{queue}/messages?limit=1000"), Value::Null);
    crate::harness::column(&page["items"], "payload")
}

/// Stops a single node that has a message in `q`, and hands over its directory.
fn directory_with_data() -> TempDir {
    let mut single = Server::start();
    declare_deduplicating(&single, "q");
    publish(&single, "q", "from before", json!({}));
    single.stop(Signal::KILL);
    std::mem::replace(&mut single.directory, tempfile::tempdir().unwrap())
}

/// Kills a node, and deletes its data.
fn wipe(node: &mut Server) {
    node.stop(Signal::KILL);
    std::fs::remove_dir_all(node.path("data")).unwrap();
}
