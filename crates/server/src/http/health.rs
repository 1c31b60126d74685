//! Health checks. One that fails is a 503 with its reason.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::error::ok;
use super::overview::protocol;
use super::{App, Call, NODE, Problem, Reply};
use crate::forms::json::merged;
use crate::listener::Address;

const UNIT_DAYS: [(&str, u64); 4] = [("days", 1), ("weeks", 7), ("months", 30), ("years", 365)];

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

pub(super) async fn aliveness(call: Call) -> Reply {
    call.vhost()?;
    alive(State(call.app.clone())).await
}

/// RabbitMQ's old check of a node, which reports a failure with status 200.
pub(super) async fn node(call: Call) -> Reply {
    call.require_this_node()?;
    let resources = call.app.engine.resources();
    match resources.has_memory_alarm() || resources.has_disk_alarm() {
        true => ok(json!({"status": "failed", "reason": "There are alarms in effect on the node"})),
        false => ok(json!({"status": "ok"})),
    }
}

pub(super) async fn has_room(State(app): State<Arc<App>>) -> Reply {
    let (open, limit) = (app.node.admission.amqp_connections(), app.node.admission.amqp_limit);
    verdict(open < limit, "node connection limit is reached", json!({"connections": open, "limit": limit}))
}

/// One node that answers has reached its cluster's size, and is in service.
pub(super) async fn passes() -> Reply {
    ok(json!({"status": "ok"}))
}

/// The one node leads every queue.
pub(super) async fn leaders(_: Call) -> Reply {
    passes().await
}

pub(super) async fn check(call: Call) -> Reply {
    let (node, resources) = (&call.app.node, call.app.engine.resources());
    let (argument, unit) = (call.path("argument"), call.path("unit"));
    match call.path("check") {
        "alarms" | "local-alarms" => {
            let raised = [("memory", resources.has_memory_alarm()), ("disk", resources.has_disk_alarm())]
                .into_iter()
                .filter(|(_, is_raised)| *is_raised);
            let alarms: Vec<_> = raised.map(|(resource, _)| json!({"node": NODE, "resource": resource})).collect();
            let reason = if call.path("check") == "alarms" {
                "There are alarms in effect in the cluster"
            } else {
                "There are alarms in effect on the node"
            };
            verdict(alarms.is_empty(), reason, json!({"alarms": alarms}))
        }
        "virtual-hosts" | "metadata-store" => passes().await,
        "node-is-quorum-critical" => ok(json!({"status": "ok", "reason": "single node cluster"})),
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
        "certificate-expiration" => certificates(&node.addresses, argument, unit),
        _ => Err(Problem::missing()),
    }
}

/// Fails if a listener's certificate expires within `count` of `unit`.
fn certificates(addresses: &[Address], count: &str, unit: &str) -> Reply {
    let unit = UNIT_DAYS.into_iter().find(|(name, _)| *name == unit);
    let (Some((_, days)), Ok(count)) = (unit, count.parse::<u16>()) else {
        return Err(Problem::bad("give a number, then days, weeks, months or years"));
    };
    let horizon = SystemTime::now() + Duration::from_secs(86_400 * days * u64::from(count));
    let expiring = addresses.iter().filter_map(|address| {
        let (file, expires) = address.tls.as_ref()?.expiry();
        let expires_on = humantime::format_rfc3339_seconds(expires.filter(|expires| *expires < horizon)?).to_string();
        Some(json!({
            "node": NODE,
            "protocol": protocol(address),
            "port": address.socket.port(),
            "certfile": file.to_string_lossy(),
            "certfile_expires_on": [expires_on],
        }))
    });
    let expired: Vec<_> = expiring.collect();
    verdict(expired.is_empty(), "Certificates expiring", json!({"expired": expired}))
}
