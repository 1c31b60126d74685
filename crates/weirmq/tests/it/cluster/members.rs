//! Who belongs to a cluster, and who is refused.

use super::traffic::{Traffic, assert_all_arrived};
use super::*;
use crate::harness::finish;

#[test]
fn a_single_nodes_data_seeds_the_cluster_and_is_then_no_longer_a_single_nodes() {
    let [first, second, third] = configs("");
    let seed = Server::in_directory(directory_with_data(), &third);
    let mut cluster = Cluster::whole([Server::with_config(&first), Server::with_config(&second), seed]);
    cluster.nodes[2].stop(Signal::KILL);
    publish(&cluster.nodes[0], "q", "from before", json!({}));
    assert_eq!(bodies(&cluster.nodes[0], "q"), ["from before"]);

    let (has_started, _, errors) = cluster.nodes[2].run("serve --data-dir data --amqp-listen 0 --http-listen 0", "");
    assert!(!has_started && errors.contains("it is a cluster member's; give --node-name"), "{errors}");
}

#[test]
fn data_of_format_1_seeds_a_cluster_whole() {
    let [first, second, third] = configs("");
    let seed = Server::in_directory(crate::format::unpack("format-1.tar.gz"), &second);
    let mut cluster = Cluster::whole([Server::with_config(&first), seed, Server::with_config(&third)]);
    for node in &mut cluster.nodes {
        node.stop(Signal::TERM);
    }
    std::fs::copy(cluster.nodes[1].path("definitions.json"), cluster.nodes[2].path("definitions.json")).unwrap();
    // As a single node, since no change of leader may interrupt the check.
    let copy = &mut cluster.nodes[2];
    assert!(copy.run("cluster recover --data-dir data --yes", "").0);
    copy.start_again_with("");
    crate::format::assert_whole(copy);
}

#[test]
fn a_members_data_of_format_2_opens_whole() {
    let peers = format!("n0=127.0.0.1:{}", free_port());
    let config = format!("cluster.node_name = n0\ncluster.peers = {peers}\ncluster.secret = {SECRET}");
    crate::format::assert_whole(&Server::in_directory(crate::format::unpack("format-2-member.tar.gz"), &config));
}

#[test]
fn two_nodes_with_data_form_nothing_and_keep_it() {
    let [first, second, _] = configs("");
    let mut nodes = [first, second].map(|config| Server::in_directory(directory_with_data(), &config));
    eventually(|| nodes.iter().all(|node| node.log().contains("n0 and n1 each hold data")).then_some(()));
    assert!(!nodes[0].stop(Signal::KILL).success());
    nodes[0].start_again_with("");
    assert_eq!(nodes[0].bodies("q"), ["from before"]);
}

#[test]
fn each_node_in_turn_loses_its_disk_and_replaces_its_old_self() {
    let mut cluster = Cluster::start();
    declare_deduplicating(&cluster.nodes[0], "q");
    let traffic = Traffic::start(&cluster.nodes);
    let id_of = |cluster: &Cluster, node: usize| view_of(&cluster.nodes[others(node)[0]])["nodes"][node]["id"].clone();
    for (node, text) in ["a", "b", "c"].into_iter().enumerate() {
        publish(&cluster.nodes[node], "q", text, json!({}));
        let old_id = id_of(&cluster, node);
        wipe(&mut cluster.nodes[node]);
        cluster.nodes[node].start_again();
        traffic.flows_through(&cluster.nodes);
        eventually(|| {
            let row = &view_of(&cluster.nodes[others(node)[0]])["nodes"][node];
            (row["id"] != old_id && row["running"] == true && row["role"] != "learner").then_some(())
        });
    }
    assert_all_arrived(&cluster.nodes[0], traffic.end());
    assert_eq!(bodies(&cluster.nodes[0], "q"), ["a", "b", "c"]);
}

#[test]
fn a_node_with_another_secret_is_refused_and_logged_on_both_sides() {
    let [first, second, _] = configs("");
    let nodes = [first, second.replace(SECRET, "another-secret-altogether")].map(|config| Server::with_config(&config));
    let has_logged = |node: &Server, event: &str| {
        node.log().lines().any(|line| line.contains(event) && line.contains("different cluster secrets"))
    };
    eventually(|| {
        nodes.iter().all(|node| has_logged(node, "cannot reach") && has_logged(node, "refusing")).then_some(())
    });
}

#[test]
fn a_node_of_another_cluster_is_refused_and_logged() {
    let (mut cluster, mut other) = (Cluster::start(), Cluster::start());
    for nodes in [&mut cluster.nodes, &mut other.nodes] {
        nodes[2].stop(Signal::KILL);
    }
    std::fs::remove_dir_all(cluster.nodes[2].path("data")).unwrap();
    std::fs::rename(other.nodes[2].path("data"), cluster.nodes[2].path("data")).unwrap();
    cluster.nodes[2].start_again();
    eventually(|| cluster.nodes[0].log().contains("cannot reach n2: the two nodes belong to different").then_some(()));
    assert_eq!(view_of(&cluster.nodes[0])["nodes"][2]["running"], false);
}

#[test]
fn settings_that_make_no_member_are_refused_with_the_cure() {
    let peers = "--cluster-peers=a=localhost:1,b=[::1]:2";
    for (flags, cure) in [
        (&["--node-name=a"][..], "needs cluster.peers (--cluster-peers)"),
        (&[peers], "needs cluster.node_name (--node-name)"),
        (&[peers, "--node-name=c"], "must list this node too"),
        (&[peers, "--node-name=a"], "needs WEIRMQ_CLUSTER_SECRET"),
        (&[peers, "--node-name=a", "--set=cluster.secret_file=missing"], "cannot read missing"),
        (&["--cluster-peers=a=localhost:1,a=localhost:2"], "without a name or an address twice"),
        (&["--cluster-peers=a=localhost"], "a host and a port"),
    ] {
        let (is_taken, _, errors) = finish(crate::harness::weirmq().arg("config").args(flags), "");
        assert!(!is_taken && errors.contains(cure), "{flags:?}: {errors}");
    }
}

#[test]
fn a_secret_in_a_file_reads_as_it_does_in_a_variable() {
    let [first, second, third] = configs("");
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("secret"), format!("\u{feff}{SECRET}\r\n\r\n")).unwrap();
    let with_file = third.replace(&format!("cluster.secret = {SECRET}"), "cluster.secret_file = secret");
    let nodes =
        [Server::with_config(&first), Server::with_config(&second), Server::in_directory(directory, &with_file)];
    let cluster = Cluster::whole(nodes);
    assert!(cluster.nodes.iter().all(|node| !node.log().contains(SECRET)));
}
