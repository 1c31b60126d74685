//! Health checks. One that fails is a 503 with its reason.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use weirmq_cluster::MemberRow;

use super::error::ok;
use super::overview::protocol;
use super::{App, Call, Problem, Reply, cluster, nodes, quorum};
use crate::forms::json::merged;
use crate::node::Node;

const UNIT_DAYS: [(&str, u64); 4] = [("days", 1), ("weeks", 7), ("months", 30), ("years", 365)];
/// For this long after the start, a member that has not answered is not taken to be down.
const FIRST_ANSWERS_TIME: Duration = Duration::from_secs(10);

fn verdict(is_healthy: bool, reason: &str, details: Value) -> Reply {
    let failure =
        || (StatusCode::SERVICE_UNAVAILABLE, Json(merged(json!({"status": "failed", "reason": reason}), details)));
    if is_healthy { ok(json!({"status": "ok"})) } else { Ok(failure().into_response()) }
}

/// For a container's health check, which has no login. The broker listens only once it has recovered.
/// Other alarms do not fail it, since consumers can end those and a restart would not.
pub(super) async fn alive(State(app): State<Arc<App>>) -> Reply {
    verdict(!app.engine.resources().is_disk_stalled(), "the disk has stalled", json!({}))
}

/// For a readiness probe. Once it passes, a rolling upgrade may stop the next node.
pub(super) async fn has_caught_up(State(app): State<Arc<App>>) -> Reply {
    let (overview, name) = (cluster::overview(&app.node), app.node.name());
    if let Some(reason) = quorum::unready_reason(&overview, name) {
        return verdict(false, reason, json!({}));
    }
    // A node that has moved is not reached until the others' DNS has caught up. That counts only at its start, or one
    // node that reaches nobody would take all the others out of service.
    let may_yet_answer = |row: &MemberRow| !row.is_running && app.node.started.elapsed() < FIRST_ANSWERS_TIME;
    let is_reached =
        !overview.members.iter().any(|row| may_yet_answer(row) || row.unreached.iter().any(|other| other == name));
    if !app.has_been_reached.fetch_or(is_reached, Ordering::Relaxed) && !is_reached {
        return verdict(false, "not all the other nodes reach this one yet", json!({}));
    }
    alive(State(app)).await
}

pub(super) async fn aliveness(call: Call) -> Reply {
    call.vhost()?;
    alive(State(call.app.clone())).await
}

/// RabbitMQ's old check of a node, which reports a failure with status 200.
pub(super) async fn node(call: Call) -> Reply {
    let name = call.given("node").unwrap_or(call.app.node.name());
    let node = nodes::describe_all(&call.app).await.into_iter().find(|node| node["name"] == name);
    match node.ok_or_else(Problem::missing)? {
        node if node["running"] != true => ok(json!({"status": "failed", "reason": "nodedown"})),
        node if alarms(&node).is_empty() => passes(),
        _ => ok(json!({"status": "failed", "reason": "There are alarms in effect on the node"})),
    }
}

/// Those of a node's description.
fn alarms(node: &Value) -> Vec<Value> {
    let raised =
        [("memory", "mem_alarm"), ("disk", "disk_free_alarm")].into_iter().filter(|(_, flag)| node[flag] == true);
    raised.map(|(resource, _)| json!({"node": node["name"], "resource": resource})).collect()
}

pub(super) async fn is_below_connection_limit(State(app): State<Arc<App>>) -> Reply {
    let (open, limit) = (app.node.admission.amqp_connections(), app.node.admission.amqp_limit);
    verdict(open < limit, "node connection limit is reached", json!({"connections": open, "limit": limit}))
}

fn passes() -> Reply {
    ok(json!({"status": "ok"}))
}

/// One node leads every queue, vhost and definition, or none does.
pub(super) async fn has_leader(State(app): State<Arc<App>>) -> Reply {
    verdict(cluster::overview(&app.node).leader.is_some(), "the cluster has no leader", json!({}))
}

pub(super) async fn leaders(call: Call) -> Reply {
    has_leader(State(call.app.clone())).await
}

pub(super) async fn is_ready(app: State<Arc<App>>) -> Reply {
    let led = has_leader(app.clone()).await?;
    if led.status().is_success() { is_below_connection_limit(app).await } else { Ok(led) }
}

pub(super) async fn has_target_size(State(app): State<Arc<App>>) -> Reply {
    let overview = cluster::overview(&app.node);
    let missing = quorum::missing(&overview);
    verdict(missing.is_empty(), "the cluster has not reached its size", json!({"missing": missing}))
}

/// Fails if the others could not go on without this node.
fn is_dispensable(node: &Node) -> Reply {
    let overview = cluster::overview(node);
    if overview.members.len() == 1 {
        return ok(json!({"status": "ok", "reason": "single node cluster"}));
    }
    let reason = "There are quorum queues that would lose their quorum if the target node is shut down";
    // One group holds everything. RabbitMQ lists its metadata store in this form.
    let group = json!({
        "name": "weirmq",
        "readable_name": "all queues and definitions",
        "type": "process",
        "virtual_host": "(not applicable)",
    });
    verdict(!quorum::is_critical(&overview, node.name()), reason, json!({"queues": [group]}))
}

pub(super) async fn check(call: Call) -> Reply {
    let node = &call.app.node;
    let (argument, unit) = (call.path("argument"), call.path("unit"));
    match call.path("check") {
        "alarms" => {
            let raised: Vec<_> = nodes::describe_all(&call.app).await.iter().flat_map(alarms).collect();
            verdict(raised.is_empty(), "There are alarms in effect in the cluster", json!({"alarms": raised}))
        }
        "local-alarms" => {
            let raised = alarms(&nodes::describe(&call.app).await);
            verdict(raised.is_empty(), "There are alarms in effect on the node", json!({"alarms": raised}))
        }
        "virtual-hosts" | "metadata-store" => has_leader(State(call.app.clone())).await,
        "node-is-quorum-critical" => is_dispensable(node),
        "port-listener" => {
            let port: u16 = argument.parse().map_err(|_| Problem::bad("Invalid port"))?;
            let ports: Vec<_> = node.addresses.iter().map(|address| address.socket.port()).collect();
            if ports.contains(&port) {
                return ok(json!({"status": "ok", "port": port}));
            }
            verdict(false, "No active listener", json!({"missing": port, "ports": ports}))
        }
        "protocol-listener" => {
            let protocols: Vec<_> = node.addresses.iter().map(protocol).collect();
            let canonical = |name: &str| match name.to_lowercase().as_str() {
                "amqp091" | "amqp0-9-1" => "amqp".to_owned(),
                "amqps" => "amqp/ssl".to_owned(),
                "prometheus" => "http/prometheus".to_owned(),
                other => other.to_owned(),
            };
            let missing: Vec<_> =
                argument.split(',').map(canonical).filter(|name| !protocols.contains(&name.as_str())).collect();
            if missing.is_empty() {
                return ok(json!({"status": "ok", "protocols": protocols}));
            }
            verdict(false, "No active listener", json!({"missing": missing, "protocols": protocols}))
        }
        "certificate-expiration" => certificates(node, argument, unit),
        _ => Err(Problem::missing()),
    }
}

/// Fails if a listener's certificate expires within `count` of `unit`.
fn certificates(node: &Node, count: &str, unit: &str) -> Reply {
    let unit = UNIT_DAYS.into_iter().find(|(name, _)| *name == unit);
    let (Some((_, days)), Ok(count)) = (unit, count.parse::<u16>()) else {
        return Err(Problem::bad("give a number, then days, weeks, months or years"));
    };
    let horizon = SystemTime::now() + Duration::from_secs(86_400 * days * u64::from(count));
    let expiring = node.addresses.iter().filter_map(|address| {
        let (file, expires) = address.tls.as_ref()?.expiry();
        let expires_on = humantime::format_rfc3339_seconds(expires.filter(|expires| *expires < horizon)?).to_string();
        Some(json!({
            "node": node.name(),
            "protocol": protocol(address),
            "port": address.socket.port(),
            "certfile": file.to_string_lossy(),
            "certfile_expires_on": [expires_on],
        }))
    });
    let expired: Vec<_> = expiring.collect();
    verdict(expired.is_empty(), "Certificates expiring", json!({"expired": expired}))
}
