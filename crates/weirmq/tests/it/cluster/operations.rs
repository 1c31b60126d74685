//! What an operator does to a cluster, each under traffic.

use super::traffic::{Traffic, assert_all_arrived};
use super::*;

/// Repeats a command that a change of leader interrupts, or that comes before every node has heard of the last.
#[track_caller]
fn command(node: &Server, words: &str) -> String {
    eventually(|| {
        let (has_succeeded, output, errors) = node.run(words, "");
        eprintln!("{words}: {output}{errors}");
        has_succeeded.then_some(output)
    })
}

#[track_caller]
fn await_refusal(node: &Server, words: &str, reason: &str) {
    eventually(|| {
        let (has_succeeded, output, errors) = node.run(words, "");
        assert!(!has_succeeded, "{words}: {output}");
        eprintln!("{words}: {errors}");
        errors.contains(reason).then_some(())
    });
}

/// Waits until the node shows these names and roles, in which a leader counts as a follower.
#[track_caller]
fn await_roles(node: &Server, expected: &str) {
    let show = |row: &Value| format!("{}:{}", row["name"].as_str().unwrap(), row["role"].as_str().unwrap());
    eventually(|| {
        let roles = Vec::from_iter(view_of(node)["nodes"].as_array()?.iter().map(show)).join(" ");
        (roles.replace("leader", "follower") == expected).then_some(())
    });
}

/// An empty node that knows the others from the settings of one of them. Also returns its address.
fn start_newcomer(member: &Server, name: &str) -> (Server, String) {
    let (config, address) = (member.config(), format!("127.0.0.1:{}", free_port()));
    let peers = config.lines().find(|line| line.starts_with("cluster.peers")).unwrap();
    let config = format!("cluster.node_name = {name}\n{peers},{name}={address}\ncluster.secret = {SECRET}\n");
    (Server::with_config(&config), address)
}

#[test]
fn a_single_node_grows_to_three() {
    let [first, second, third] = configs("");
    let mut nodes = [Server::with_config(&first), Server::with_config(&second), Server::start()];
    let traffic = Traffic::start(&nodes[2..]);
    assert!(nodes[2].stop(Signal::TERM).success());
    nodes[2].start_again_with(&third);
    traffic.flows_through(&nodes);
    await_roles(&nodes[0], "n0:follower n1:follower n2:follower");
    nodes[2].stop(Signal::KILL);
    traffic.flows_through(&nodes[..2]);
    assert_all_arrived(&nodes[0], traffic.end());
}

#[test]
fn three_nodes_grow_to_five_and_then_lose_two() {
    let mut nodes = Vec::from(Cluster::start().nodes);
    let traffic = Traffic::start(&nodes);
    for name in ["n3", "n4"] {
        let (newcomer, address) = start_newcomer(&nodes[0], name);
        await_refusal(&newcomer, "cluster status", "");
        assert!(command(&nodes[1], &format!("cluster add {name} {address}")).contains("has caught up, and votes"));
        nodes.push(newcomer);
    }
    await_roles(&nodes[2], "n0:follower n1:follower n2:follower n3:follower n4:follower");
    assert!(command(&nodes[4], "cluster transfer n0").contains("n0 leads the cluster"));
    traffic.flows_through(&nodes);
    drop(nodes.drain(..2));
    traffic.flows_through(&nodes[1..]);
    assert_all_arrived(&nodes[2], traffic.end());
}

#[test]
fn a_removed_leader_hands_over_stays_out_and_can_be_added_again() {
    let mut cluster = Cluster::start();
    let traffic = Traffic::start(&cluster.nodes);
    command(&cluster.nodes[1], "cluster transfer n0");
    await_refusal(&cluster.nodes[1], "cluster remove n0", "pass --yes");
    eventually(|| {
        cluster.nodes[1].run("cluster remove n0 --yes", "");
        (view_of(&cluster.nodes[1])["nodes"].as_array()?.len() == 2).then_some(())
    });
    traffic.flows_through(&cluster.nodes[1..]);
    // It learns of its removal from the next report that it asks for.
    let warnings = |node: &Server| node.log().matches("this node is no member").count();
    let earlier = eventually(|| Some(warnings(&cluster.nodes[0])).filter(|count| *count > 0));
    await_refusal(&cluster.nodes[0], "cluster status", "n0, which has answered, is no member");
    assert_eq!(cluster.nodes[0].api("GET", "/health/checks/ready-to-serve-clients", Value::Null).0, 503);

    // Though it is still among everybody's peers.
    wipe(&mut cluster.nodes[0]);
    cluster.nodes[0].start_again();
    eventually(|| (warnings(&cluster.nodes[0]) > earlier).then_some(()));
    await_roles(&cluster.nodes[1], "n1:follower n2:follower");
    command(&cluster.nodes[2], "cluster add n0");
    command(&cluster.nodes[2], "cluster transfer n0");
    traffic.flows_through(&cluster.nodes[..1]);
    assert_all_arrived(&cluster.nodes[0], traffic.end());
}

#[test]
fn a_step_that_would_lose_the_majority_is_refused() {
    let mut cluster = Cluster::start();
    cluster.nodes[2].stop(Signal::KILL);
    let node = &cluster.nodes[0];
    let sees_it_down = |node: &Server| view_of(node)["nodes"][2]["running"] == false;
    eventually(|| cluster.nodes[..2].iter().all(sees_it_down).then_some(()));
    for words in ["cluster remove n0 --yes", "cluster remove n1 --yes", "cluster add n1 --standby"] {
        await_refusal(node, words, "the cluster would lose its majority; not running: n2");
    }
    await_refusal(node, "cluster transfer n2", "n2 cannot lead now");
    await_refusal(node, "cluster transfer n9", "no member named \"n9\"");
    await_refusal(node, "cluster add n9", "give its address too");
    await_refusal(node, "cluster add n9 nowhere", "a host and a port");
    await_refusal(node, "cluster add n2 127.0.0.1:1", "the leader's cluster.peers has n2 at");
    must_with_retries(node, "PUT", "/users/watcher", json!({"password": "secret", "tags": "monitoring"}));
    eventually(|| (node.api_as("watcher:secret", "DELETE", "/cluster/nodes/n2", Value::Null).0 == 401).then_some(()));
    await_roles(node, "n0:follower n1:follower n2:follower");

    command(node, "cluster remove n2 --yes");
    await_roles(node, "n0:follower n1:follower");
    await_refusal(&Server::start(), "cluster transfer", "this is a single node");
}

#[test]
fn a_standby_never_votes_and_becomes_a_single_node_when_its_cluster_is_lost() {
    let mut cluster = Cluster::start();
    publish_timer(&cluster.nodes[0]);
    let traffic = Traffic::start(&cluster.nodes);
    let (mut standby, address) = start_newcomer(&cluster.nodes[0], "n3");
    assert!(command(&cluster.nodes[0], &format!("cluster add n3 {address} --standby")).contains("is a standby"));
    wipe(&mut standby);
    standby.start_again();
    command(&cluster.nodes[0], "cluster add n3 --standby");
    traffic.flows_through(std::slice::from_ref(&standby));
    await_refusal(&cluster.nodes[0], "cluster transfer n3", "n3 cannot lead now");
    await_refusal(&standby, "cluster recover --data-dir data --yes", "is locked");
    let confirmed = traffic.end();
    await_roles(&standby, "n0:follower n1:follower n2:follower n3:learner");
    let is_in_step = |view: Value| view["nodes"][3]["lag_bytes"] == 0 && view["leader"] == view["node"];
    eventually(|| cluster.nodes.iter().any(|node| is_in_step(view_of(node))).then_some(()));
    cluster.nodes.iter_mut().for_each(wipe);
    // Their peers are all there, and all empty.
    cluster.nodes.iter_mut().for_each(Server::start_again);
    let entries = |event| cluster.nodes.iter().map(|node| node.log().matches(event).count()).sum::<usize>();
    eventually(|| (entries("joining a cluster") == 5).then_some(()));
    assert_eq!(entries("forming a cluster"), 1);
    drop(cluster);
    standby.stop(Signal::KILL);

    await_refusal(&standby, "cluster recover --data-dir data", "The other members (n0, n1, n2) must never start");
    command(&standby, "cluster recover --data-dir data --yes");
    await_refusal(&standby, "cluster recover --data-dir data --yes", "is no cluster member's");
    command(&standby, "check --data-dir data");
    standby.start_again_with("");
    assert_all_arrived(&standby, confirmed);
    assert_has_timer(&standby);
}

#[test]
fn a_recovered_survivor_founds_a_new_cluster_that_its_old_peers_join_only_empty() {
    let mut cluster = Cluster::start();
    publish_timer(&cluster.nodes[0]);
    let traffic = Traffic::start(&cluster.nodes);
    // With n2 gone, nothing is confirmed that n0 lacks.
    cluster.nodes[2].stop(Signal::KILL);
    traffic.flows_through(&cluster.nodes[..2]);
    wipe(&mut cluster.nodes[1]);
    cluster.nodes[0].stop(Signal::KILL);
    let confirmed = traffic.end();
    command(&cluster.nodes[0], "cluster recover --data-dir data --yes");

    let old_data = cluster.nodes[2].path("old");
    std::fs::rename(cluster.nodes[2].path("data"), &old_data).unwrap();
    cluster.nodes.iter_mut().for_each(Server::start_again);
    cluster.await_whole();
    wipe(&mut cluster.nodes[2]);
    std::fs::rename(old_data, cluster.nodes[2].path("data")).unwrap();
    cluster.nodes[2].start_again();
    eventually(|| cluster.nodes[0].log().contains("cannot reach n2: the two nodes belong to different").then_some(()));
    assert_all_arrived(&cluster.nodes[1], confirmed);
    assert_has_timer(&cluster.nodes[1]);
}

#[test]
fn nodes_are_upgraded_one_at_a_time_and_the_new_level_waits_for_the_last() {
    const OLD: &str = "cluster.feature_level = 1\n";
    let mut cluster = Cluster::with_config(OLD);
    let traffic = Traffic::start(&cluster.nodes);
    let old_config = cluster.nodes[0].config();
    for node in 0..3 {
        await_refusal(&cluster.nodes[node], "cluster add n3 127.0.0.1:1", "needs feature level 2");
        assert_eq!(view_of(&cluster.nodes[node])["feature_level"], 1);
        assert!(cluster.nodes[node].stop(Signal::TERM).success());
        let config = cluster.nodes[node].config().replace(OLD, "");
        cluster.nodes[node].start_again_with(&config);
        traffic.flows_through(&cluster.nodes[node..=node]);
        eventually(|| (view_of(&cluster.nodes[node])["nodes"][node]["role"] != "learner").then_some(()));
    }
    eventually(|| cluster.nodes.iter().all(|node| view_of(node)["feature_level"] == 2).then_some(()));
    traffic.flows_through(&cluster.nodes);

    cluster.nodes[0].stop(Signal::TERM);
    std::fs::write(cluster.nodes[0].path("weirmq.conf"), old_config).unwrap();
    let serve = "serve --config weirmq.conf --data-dir data --amqp-listen 127.0.0.1:0 --http-listen 127.0.0.1:0";
    await_refusal(&cluster.nodes[0], serve, "the cluster is at feature level 2, and this node supports 1");
    traffic.flows_through(&cluster.nodes[1..]);
    assert_all_arrived(&cluster.nodes[1], traffic.end());
}

fn publish_timer(node: &Server) {
    declare_deduplicating(node, "q");
    publish(node, "q", "later", json!({"x-opt-delivery-delay": 3_600_000, "x-schedule-id": "timer"}));
}

#[track_caller]
fn assert_has_timer(node: &Server) {
    let scheduled = must_with_retries(node, "GET", "/scheduled/%2F/amq.default", Value::Null);
    assert_eq!(crate::harness::column(&scheduled["items"], "id"), ["timer"]);
}
