//! `weirmq status`: the broker at a glance, and an exit status for health checks.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::Session;
use super::table::{Column, Kind::*, cell};
use crate::cli::api::{Refusal, Route};
use crate::cli::output;

pub(super) const EXAMPLES: &str =
    "The exit status is 1 during an alarm, and while a cluster has no leader or a node in trouble.

Examples:
  weirmq status
  weirmq status --url https://mq.example.com:15671 --user ops --json";

const FIELDS: &[Column] = &[
    ("Broker", "/overview/product_name", Text),
    ("Version", "/overview/product_version", Text),
    ("Name", "/overview/cluster_name", Text),
    ("Leader", "/cluster/leader", Text),
    ("Spare nodes", "/cluster/spare_nodes", Number),
    ("Up for", "/node/uptime", DurationMs),
    ("Memory", "/node/mem_used", Bytes),
    ("Free disk", "/node/disk_free", Bytes),
    ("Alarm", "/alarm", Text),
    ("Connections", "/overview/object_totals/connections", Number),
    ("Consumers", "/overview/object_totals/consumers", Number),
    ("Queues", "/overview/object_totals/queues", Number),
    ("Ready", "/overview/queue_totals/messages_ready", Number),
    ("Unacknowledged", "/overview/queue_totals/messages_unacknowledged", Number),
    ("Scheduled", "/overview/messages_scheduled", Number),
    ("Published/s", "/overview/message_stats/publish_details/rate", Number),
    ("Delivered/s", "/overview/message_stats/deliver_get_details/rate", Number),
];

const MEMBERS: &[Column] = &[
    ("Node", "/name", Text),
    ("Role", "/role", Text),
    ("State", "/state", Text),
    ("Lag", "/lag_bytes", Bytes),
    ("Skew ms", "/clock_skew_ms", Number),
];

const ATTENTION: &[Column] = &[
    ("Vhost", "/vhost", Text),
    ("Needs attention", "/name", Text),
    ("Ready", "/evidence/messages_ready", Number),
    ("Why", "/summary", Text),
];

pub(super) fn run(session: &Session) -> Result<()> {
    let api = &session.api;
    // First, since nothing else is answered without a leader.
    let cluster = find_cluster(session)?;
    if let Some(cluster) = cluster.as_ref().filter(|cluster| cluster["leader"].is_null()) {
        match session.json {
            true => output::json(&json!({"cluster": cluster}))?,
            false => session.rows(members(cluster).to_vec(), MEMBERS)?,
        }
        bail!("the cluster has no leader, and serves nobody{}", troubles(cluster, "; ").unwrap_or_default());
    }
    let overview = api.get(&Route::new(["overview"]))?;
    // Only a user with the monitoring tag may see the nodes.
    let nodes = match api.list(&Route::new(["nodes"])) {
        Err(error) if Refusal::has(&error, 401) => Vec::new(),
        nodes => nodes?,
    };
    let alarm = match api.get(&Route::new(["health", "checks", "alarms"])) {
        Err(error) if Refusal::has(&error, 503) => true,
        answer => answer.map(|_| false)?,
    };
    // RabbitMQ has no such route.
    let attention = api.find(&session.all("attention").with("limit", Some(10)))?;
    let attention = attention.and_then(|page| page["items"].as_array().cloned()).unwrap_or_default();

    let node = nodes.iter().find(|node| node["name"] == overview["node"]).or(nodes.first());
    let status = json!({
        "overview": overview,
        "node": node,
        "nodes": nodes,
        "cluster": cluster,
        "alarm": alarm,
        "attention": attention,
    });
    session.record(&status, FIELDS)?;
    if let Some(cluster) = cluster.as_ref().filter(|_| !session.json) {
        output::line("")?;
        session.rows(members(cluster).to_vec(), MEMBERS)?;
    }
    if !session.json && !attention.is_empty() {
        output::line("")?;
        session.rows(attention, ATTENTION)?;
    }
    let short_of = |field| nodes.iter().any(|node| node[field] == true);
    let resource = match (short_of("mem_alarm"), short_of("disk_free_alarm")) {
        (true, true) => "memory and disk",
        (true, false) => "memory",
        (false, true) => "disk",
        (false, false) => "memory or disk",
    };
    ensure!(!alarm, "the broker is short of {resource}, and blocks publishers");
    match &cluster {
        Some(cluster) => troubles(cluster, "the cluster is degraded: ").map_or(Ok(()), |troubles| bail!(troubles)),
        None => check_size(session, &overview),
    }
}

/// `None` for a single node, for RabbitMQ, and for a user without the monitoring tag.
fn find_cluster(session: &Session) -> Result<Option<Value>> {
    match session.api.find(&Route::new(["cluster"])) {
        Err(error) if Refusal::has(&error, 401) => Ok(None),
        found => Ok(found?.filter(|cluster| cluster["nodes"][0]["address"].is_string())),
    }
}

/// All that such a user may learn of a cluster.
fn check_size(session: &Session, overview: &Value) -> Result<()> {
    let is_short = overview["product_name"] == "WeirMQ"
        && match session.api.find(&Route::new(["health", "checks", "reached-target-cluster-size"])) {
            Err(error) if Refusal::has(&error, 503) => true,
            answer => answer.map(|_| false)?,
        };
    ensure!(!is_short, "the cluster is degraded: a node is missing");
    Ok(())
}

fn members(cluster: &Value) -> &[Value] {
    cluster["nodes"].as_array().map_or(&[], Vec::as_slice)
}

/// What is wrong with each node, after `opening`. `None` if nothing is.
fn troubles(cluster: &Value, opening: &str) -> Option<String> {
    let describe = |node: &Value| {
        let trouble = match node["state"].as_str()? {
            "ok" => return None,
            "joining" => "has not joined yet".to_owned(),
            "behind" => format!("is {} behind", cell(&node["lag_bytes"], Bytes)),
            "cut_off" => format!("cannot reach {}", cell(&node["cannot_reach"], Text)),
            _ => format!("is {}", cell(&node["state"], Text)),
        };
        Some(format!("{} {trouble}", cell(&node["name"], Text)))
    };
    let all: Vec<_> = members(cluster).iter().filter_map(describe).collect();
    (!all.is_empty()).then(|| format!("{opening}{}", all.join("; ")))
}
