//! What operators are told of a cluster.

use super::*;
use crate::harness::{finish, now_ms, weirmq};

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

/// The status of each check that an operator or a probe may ask, and of `weirmq status` its last words.
fn verdicts(node: &Server) -> ([u16; 4], String) {
    let check = |name| node.api("GET", &format!("/health/checks/{name}"), Value::Null).0;
    let statuses = [
        node.request("GET", "/health/ready", &[], b"").0,
        check("quorum-queues-without-elected-leaders/all-vhosts"),
        check("reached-target-cluster-size"),
        check("node-is-quorum-critical"),
    ];
    let (has_succeeded, _, errors) = node.run("status", "");
    assert_eq!(has_succeeded, errors.is_empty(), "{errors}");
    (statuses, errors.split_once("the cluster ").map_or(errors.trim(), |(_, words)| words.trim()).to_owned())
}

#[track_caller]
fn await_verdicts(node: &Server, (state, spare_nodes): (&str, u64), statuses: [u16; 4], words: &str) {
    eventually(|| {
        let (view, metrics) = (view_of(node), node.request("GET", "/metrics", &[], b"").2);
        let is_measured = metrics.contains(&format!("\nweirmq_cluster_spare_nodes {spare_nodes}\n"));
        let is_described = view["state"] == state && view["spare_nodes"] == spare_nodes;
        let verdicts = (is_measured && is_described).then(|| verdicts(node));
        eprintln!("{} with {} to spare: {verdicts:?}", view["state"], view["spare_nodes"]);
        (verdicts == Some((statuses, words.to_owned()))).then_some(())
    });
}

#[test]
fn the_api_the_checks_the_metrics_and_the_command_agree_as_nodes_are_lost_and_return() {
    let mut cluster = Cluster::start();
    must_with_retries(&cluster.nodes[0], "PUT", "/users/viewer", json!({"password": "secret", "tags": "management"}));
    await_verdicts(&cluster.nodes[0], ("ok", 1), [200; 4], "");

    cluster.nodes[1].stop(Signal::KILL);
    await_verdicts(&cluster.nodes[0], ("degraded", 0), [200, 200, 503, 503], "is degraded: n1 is down");
    let url = format!("http://viewer:secret@{}", cluster.nodes[0].address("http"));
    let as_viewer = || finish(weirmq().args(["status", "--url", &url]), "");
    eventually(|| as_viewer().2.contains("a node is missing").then_some(()));

    cluster.nodes[2].stop(Signal::KILL);
    let words = "has no leader, and serves nobody; n1 is down; n2 is down";
    await_verdicts(&cluster.nodes[0], ("no_leader", 0), [503; 4], words);

    for node in [1, 2] {
        cluster.nodes[node].start_again();
    }
    await_verdicts(&cluster.nodes[2], ("ok", 1), [200; 4], "");
}

/// The configuration, as if the name of n2 still resolved to an old address.
fn with_wrong_address_for_n2(config: &str) -> String {
    let address = config.split("n2=").nth(1).unwrap().lines().next().unwrap();
    config.replace(address, &format!("127.0.0.1:{}", free_port()))
}

#[test]
fn a_node_is_not_ready_until_all_the_others_reach_it() {
    let Cluster { mut nodes } = Cluster::start();
    let restart_with = |node: &mut Server, config: &str| {
        node.stop(Signal::TERM);
        node.start_again_with(config);
    };
    let config = nodes[1].config();
    restart_with(&mut nodes[1], &with_wrong_address_for_n2(&config));
    nodes[2].crash();
    await_verdicts(&nodes[2], ("degraded", 0), [503, 200, 200, 503], "is degraded: n1 cannot reach n2");
    eventually(|| nodes[2].request("GET", "/health/ready", &[], b"").2.contains("reach this one").then_some(()));

    restart_with(&mut nodes[1], &config);
    await_verdicts(&nodes[2], ("ok", 1), [200; 4], "");
}

#[test]
fn a_node_that_starts_before_one_that_cannot_reach_it_does_not_stay_ready() {
    let Cluster { mut nodes } = Cluster::start();
    let config = nodes[1].config();
    nodes[1].stop(Signal::TERM);
    nodes[2].crash();
    // It has caught up, and has yet to hear from n1.
    eventually(|| nodes[2].request("GET", "/health/ready", &[], b"").2.contains("reach this one").then_some(()));
    nodes[1].start_again_with(&with_wrong_address_for_n2(&config));
    await_verdicts(&nodes[2], ("degraded", 0), [503, 200, 200, 503], "is degraded: n1 cannot reach n2");
}

#[test]
fn a_followers_alarm_is_not_said_to_block_publishers() {
    let [first, second, third] = configs("");
    let full = format!("{third}disk_free_limit.absolute = 900000GB");
    let cluster = Cluster::whole([first, second, full].map(|config| Server::with_config(&config)));
    eventually(|| cluster.nodes[0].run("status", "").2.ends_with(" n2 is short of disk\n").then_some(()));
}
