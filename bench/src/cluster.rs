//! A private cluster of three nodes.

use std::net::TcpListener;

use serde_json::Value;

use crate::broker::Process;
use crate::stalls::until;

pub(crate) const NODES: usize = 3;

pub(crate) struct Cluster {
    pub(crate) nodes: Vec<Process>,
    /// Those of each node's peer and AMQP listeners, which stay the same across restarts.
    addresses: Vec<String>,
    directory: tempfile::TempDir,
}

impl Cluster {
    pub(crate) fn start() -> Self {
        // Below the ephemeral range, so that no client takes a port while its node is down.
        let addresses = (fastrand::u16(21_000..25_000)..).map(|port| format!("127.0.0.1:{port}"));
        let addresses = addresses.filter(|address| TcpListener::bind(address).is_ok()).take(2 * NODES).collect();
        let mut cluster = Self { nodes: Vec::new(), addresses, directory: tempfile::tempdir().unwrap() };
        let peers: Vec<_> = (0..NODES).map(|node| format!("n{node}={}", cluster.addresses[node])).collect();
        let config = format!("cluster.peers = {}\ncluster.secret = {:032x}", peers.join(","), fastrand::u128(..));
        std::fs::write(cluster.directory.path().join("weirmq.conf"), config).unwrap();
        cluster.nodes = (0..NODES).map(|node| cluster.launch(node)).collect();
        cluster
    }

    pub(crate) fn launch(&self, node: usize) -> Process {
        let (name, config) = (format!("n{node}"), self.directory.path().join("weirmq.conf"));
        let flags = [
            "--config",
            config.to_str().unwrap(),
            "--node-name",
            &name,
            "--amqp-listen",
            &self.addresses[NODES + node],
        ];
        Process::start(&self.directory.path().join(&name), &flags)
    }

    /// Waits until all nodes vote and know the same leader, and returns that.
    pub(crate) fn settle(&self) -> usize {
        let leader_of = |node: &Process| {
            let answer = node.request(Some("guest:guest"), "GET", "/api/cluster", &Value::Null);
            let view: Value = serde_json::from_str(&answer).ok()?;
            let voters =
                view["nodes"].as_array()?.iter().filter(|row| row["running"] == true && row["role"] != "learner");
            view["leader"].as_str().filter(|_| voters.count() == NODES)?[1..].parse::<usize>().ok()
        };
        let mut leader = None;
        until(|| {
            leader = leader_of(&self.nodes[0]);
            leader.is_some() && self.nodes.iter().all(|node| leader_of(node) == leader)
        });
        leader.unwrap()
    }
}
