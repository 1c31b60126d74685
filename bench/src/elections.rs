//! How often a cluster changes its leader under full load, without a fault.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::broker::binary;
use crate::cluster::Cluster;
use crate::scaled;

const LOAD: [&str; 9] =
    ["perf", "--json", "--size", "1024", "--persistent", "--confirm", "1000", "--queue-type", "quorum"];

pub(crate) fn under_load() {
    let (cluster, time) = (Cluster::start(), Duration::from_millis(scaled(600_000)));
    let first_term = view(&cluster)["term"].as_u64().unwrap();
    let (began, mut confirmed, mut broken_off) = (Instant::now(), 0, 0);
    // A change of leader ends the load, which then begins again.
    while let Some(left) = time.checked_sub(began.elapsed()).filter(|left| left.as_millis() > 0) {
        let mut load = Command::new(binary());
        load.args(LOAD).args([
            "--url",
            &cluster.nodes[cluster.settle()].url(),
            "--time",
            &format!("{}ms", left.as_millis()),
        ]);
        let output = load.output().unwrap();
        let summary: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        confirmed += summary["confirmed"]["messages"].as_u64().unwrap_or(0);
        if !output.status.success() {
            broken_off += 1;
            let errors = String::from_utf8_lossy(&output.stderr);
            println!("  after {:.0?}: {}", began.elapsed(), errors.lines().last().unwrap_or_default());
        }
    }
    let view = view(&cluster);
    let elections = view["elections"].as_array().unwrap().iter();
    let changes = elections.filter(|election| election["term"].as_u64() > Some(first_term)).count();
    println!(
        "  in {time:.0?} at {:.0}/s: {changes} changes of leader (it lists up to 20), {} new terms, and the load broke \
         off {broken_off} times",
        confirmed as f64 / time.as_secs_f64(),
        view["term"].as_u64().unwrap() - first_term,
    );
    println!("  the nodes' memory, in MB: {:?}", cluster.nodes.iter().map(|node| node.peak_mb()).collect::<Vec<_>>());
    assert!(confirmed > 0, "the load has never run");
}

/// The leader's.
fn view(cluster: &Cluster) -> Value {
    cluster.nodes[cluster.settle()].api("GET", "/cluster", Value::Null)
}
