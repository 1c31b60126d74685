//! Backing up a cluster, and restoring into one.

use super::*;
use crate::backup::{Load, add_bulk, begin_slow_backup, restore};

/// A busy machine can change the leader at any time.
fn back_up(node: &Server, directory: &std::path::Path) {
    eventually(|| node.run(&format!("backup {}", directory.display()), "").0.then_some(()));
}

#[test]
fn a_backup_through_a_follower_outlasts_the_leader_and_seeds_a_new_cluster() {
    let mut cluster = Cluster::start();
    must_with_retries(&cluster.nodes[0], "POST", "/definitions/%2F", Load::definitions());
    let leader = cluster.await_whole();
    let [follower, _] = others(leader);
    let (load, backup) = (Load::start(cluster.nodes[follower].broker()), cluster.nodes[0].path("backup"));
    let confirmed = load.progress();
    back_up(&cluster.nodes[follower], &backup);
    Load::assert_held(&Server::in_directory(restore(&backup), ""), confirmed);

    // More than the sockets on the way can hold.
    add_bulk(&cluster.nodes[follower].broker(), 30);
    let confirmed = load.progress();
    let command = begin_slow_backup(cluster.nodes[follower].url("http"), &backup, "10MB");
    cluster.nodes[leader].stop(Signal::KILL);
    let output = command.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let old_id = view_of(&cluster.nodes[follower])["id"].clone();
    drop(load);
    let seed = restore(&backup);
    drop(cluster);

    let [first, second, third] = configs("");
    let restored =
        Cluster::whole([Server::with_config(&first), Server::in_directory(seed, &second), Server::with_config(&third)]);
    assert_ne!(view_of(&restored.nodes[0])["id"], old_id);
    restored.nodes[1].signal(Signal::KILL);
    Load::assert_held(&restored.nodes[0], confirmed);
    assert!(
        must_with_retries(&restored.nodes[2], "GET", "/queues/%2F/bulk", Value::Null)["messages"].as_u64() >= Some(30)
    );
}
