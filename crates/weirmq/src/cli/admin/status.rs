//! `weirmq status`: the broker at a glance, and an exit status for health checks.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::Session;
use super::cluster::members;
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

const ATTENTION_IF_ANY: &[Column] = &[
    ("Largest key", "/evidence/largest_key/key", Key),
    ("Of that key", "/evidence/largest_key/messages_ready", Number),
    ("Held until", "/evidence/retry_after/until", TimeMs),
    ("Paused until", "/evidence/paused_until", TimeMs),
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
    let alarm = fails(session, "alarms")?;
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
        session.rows_with(attention, ATTENTION, ATTENTION_IF_ANY)?;
    }
    let complaints: Vec<_> = [
        alarm.then(|| describe_alarm(&nodes, cluster.as_ref())),
        match &cluster {
            Some(cluster) => troubles(cluster, "the cluster is degraded: "),
            None => lacks_a_node(session, &overview)?.then(|| "the cluster is degraded: a node is missing".to_owned()),
        },
    ]
    .into_iter()
    .flatten()
    .collect();
    ensure!(complaints.is_empty(), complaints.join("; "));
    Ok(())
}

/// In a cluster, only the leader's alarm blocks anybody.
fn describe_alarm(nodes: &[Value], cluster: Option<&Value>) -> String {
    let is_follower = |node: &&Value| cluster.is_some_and(|cluster| cluster["leader"] != node["name"]);
    let (followers, serving): (Vec<_>, Vec<_>) = nodes.iter().partition(is_follower);
    let short_of = |nodes: &[&Value]| {
        let has = |field| nodes.iter().any(|node| node[field] == true);
        match (has("mem_alarm"), has("disk_free_alarm")) {
            (true, true) => Some("memory and disk"),
            (true, false) => Some("memory"),
            (false, true) => Some("disk"),
            (false, false) => None,
        }
    };
    let describe = |node: &Value| Some(format!("{} is short of {}", cell(&node["name"], Text), short_of(&[node])?));
    let of_followers: Vec<_> = followers.into_iter().filter_map(describe).collect();
    match short_of(&serving) {
        None if !of_followers.is_empty() => of_followers.join("; "),
        resource => format!("the broker is short of {}, and blocks publishers", resource.unwrap_or("memory or disk")),
    }
}

/// `None` for a single node, for RabbitMQ, and for a user without the monitoring tag.
fn find_cluster(session: &Session) -> Result<Option<Value>> {
    match session.api.find(&Route::new(["cluster"])) {
        Err(error) if Refusal::has(&error, 401) => Ok(None),
        found => Ok(found?.filter(|cluster| cluster["nodes"][0]["address"].is_string())),
    }
}

/// All that a user without that tag may learn of a cluster.
fn lacks_a_node(session: &Session, overview: &Value) -> Result<bool> {
    Ok(overview["product_name"] == "WeirMQ" && fails(session, "reached-target-cluster-size")?)
}

fn fails(session: &Session, check: &str) -> Result<bool> {
    match session.api.find(&Route::new(["health", "checks", check])) {
        Err(error) if Refusal::has(&error, 503) => Ok(true),
        answer => answer.map(|_| false),
    }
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
