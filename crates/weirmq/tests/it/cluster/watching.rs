//! What operators are told of a cluster.

use std::time::SystemTime;

use rustix::process::Signal;

use super::*;

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// Waits until all nodes list the same elections, of which the newest is the present leader's.
#[track_caller]
fn agreed_elections(cluster: &Cluster) -> Vec<Value> {
    eventually(|| {
        let [first, second, third] = cluster.nodes.each_ref().map(view_of);
        let (elections, newest) = (&first["elections"], &first["elections"][0]);
        let is_present = newest["leader"] == first["leader"] && newest["term"] == first["term"];
        let is_agreed = *elections == second["elections"] && *elections == third["elections"];
        elections.as_array().filter(|_| is_present && is_agreed).cloned()
    })
}

#[test]
fn a_node_that_comes_back_knows_the_elections_before_and_since() {
    let mut cluster = Cluster::start();
    let (before, leader, killed_at) = (agreed_elections(&cluster), cluster.await_whole(), now_ms());
    cluster.nodes[leader].stop(Signal::KILL);
    cluster.await_successor(others(leader)[0], leader);
    cluster.nodes[leader].start_again();
    let after = agreed_elections(&cluster);
    assert!(after.len() > before.len() && after.ends_with(&before), "{before:?} {after:?}");
    assert!((killed_at..=now_ms()).contains(&after[0]["at"].as_u64().unwrap()), "{after:?}");
}
