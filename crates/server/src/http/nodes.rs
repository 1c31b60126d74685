//! `/api/nodes`: each node, and what its memory is used for.

use serde_json::{Map, Value, json};

use super::error::ok;
use super::overview::{contexts, exchange_types};
use super::stats::churn;
use super::{App, Call, Problem, Reply, Tag, cluster};
use crate::forms::RABBITMQ_VERSION;
use crate::forms::json::merged;

/// The plugins whose work is built in. Tools look here before they use one.
const PLUGINS: [&str; 5] = [
    "rabbitmq_consistent_hash_exchange",
    "rabbitmq_delayed_message_exchange",
    "rabbitmq_management",
    "rabbitmq_message_deduplication",
    "rabbitmq_prometheus",
];
/// The parts of RabbitMQ that WeirMQ does not have. Clients fail to decode a breakdown without them.
const ABSENT_PARTS: &str = "connection_readers connection_writers connection_channels queue_procs quorum_queue_procs \
    quorum_queue_dlx_procs stream_queue_procs stream_queue_replica_reader_procs stream_queue_coordinator_procs plugins \
    metadata_store other_proc metrics mgmt_db quorum_ets mnesia metadata_store_ets other_ets msg_index code atom \
    allocated_unused reserved_unallocated";

/// How many files and sockets the process has open, where the system tells.
pub(super) async fn open_files(app: &App) -> Option<usize> {
    // The directory that is being read is one of them.
    app.run_blocking(|| Some(std::fs::read_dir("/dev/fd").ok()?.count().saturating_sub(1))).await
}

/// This node, with the parts of its memory in bytes and in percent.
pub(super) async fn describe(app: &App) -> Value {
    let (node, engine) = (&app.node, &app.engine);
    let (resources, usage) = (engine.resources(), engine.usage());
    let (measured, mechanisms) = (resources.measured, engine.lock().hub().options().mechanisms.clone());
    let mechanism = |name| json!({"name": name, "description": format!("SASL {name}"), "enabled": true});
    let used = json!({
        "mem_used": measured.memory_bytes,
        "mem_limit": measured.memory_limit_bytes,
        "mem_alarm": resources.has_memory_alarm(),
        "mem_calculation_strategy": "rss",
        "disk_free": measured.disk_free_bytes,
        "disk_free_limit": measured.disk_limit_bytes,
        "disk_free_alarm": resources.has_disk_alarm(),
        "disk_used": usage.total_bytes(),
        "fd_used": open_files(app).await,
        "fd_total": node.admission.file_limit,
        "sockets_used": node.admission.amqp_connections(),
        "sockets_total": node.admission.amqp_limit,
        // Checks divide one by the other, to see how near the broker is to taking no more clients.
        "proc_used": node.admission.amqp_connections(),
        "proc_total": node.admission.amqp_limit,
        "run_queue": 0,
    });
    let described = json!({
        "name": node.name(),
        "type": "disc",
        "running": true,
        "being_drained": false,
        "partitions": [],
        "cluster_links": [],
        "os_pid": std::process::id().to_string(),
        "uptime": node.started.elapsed().as_millis() as u64,
        "processors": std::thread::available_parallelism().map_or(1, usize::from),
        "db_dir": node.config.data_dir.to_string_lossy(),
        "rates_mode": "basic",
        "rabbitmq_version": RABBITMQ_VERSION,
        "exchange_types": exchange_types(),
        "auth_mechanisms": mechanisms.into_iter().map(mechanism).collect::<Value>(),
        "contexts": contexts(app),
        "enabled_plugins": PLUGINS,
        "applications": [],
        "memory": in_bytes(app),
        "memory_percent": in_percent(app),
    });
    [used, churn(app)].into_iter().fold(described, merged)
}

/// Every node: this one as it is, each other as it has last described itself, and of one that is down only the name.
pub(super) async fn describe_all(app: &App) -> Vec<Value> {
    let mut all = Vec::new();
    for row in cluster::overview(&app.node).members {
        let told = row.description.and_then(|description| serde_json::from_str(&description).ok());
        all.push(match told {
            _ if row.name == app.node.name() => describe(app).await,
            Some(described @ Value::Object(_)) => described,
            _ => json!({"name": row.name, "type": "disc", "running": row.is_running, "being_drained": false}),
        });
    }
    all
}

/// The node that the path names.
async fn named(call: &Call) -> Result<Value, Problem> {
    call.require(Tag::Monitoring)?;
    describe_all(&call.app)
        .await
        .into_iter()
        .find(|node| node["name"] == call.path("node"))
        .ok_or_else(Problem::missing)
}

fn as_asked(call: &Call, mut node: Value) -> Value {
    if let Some(fields) = node.as_object_mut() {
        fields.retain(|name, _| name != "memory_percent" && (name != "memory" || call.flag("memory")));
    }
    node
}

pub(super) async fn list(call: Call) -> Reply {
    call.require(Tag::Monitoring)?;
    let all: Vec<_> = describe_all(&call.app).await.into_iter().map(|node| as_asked(&call, node)).collect();
    call.list_few(all).await
}

pub(super) async fn get(call: Call) -> Reply {
    call.show(Some(as_asked(&call, named(&call).await?)))
}

/// The resident bytes, and each part of them as `show` puts it, given the part and the whole.
fn breakdown(app: &App, show: fn(u64, u64) -> u64) -> (u64, Value) {
    let (waiting, in_transit) = app.engine.lock().hub().message_bytes();
    let total = app.engine.resources().measured.memory_bytes;
    // The total is measured only now and then, and the parts must not exceed it meanwhile.
    let waiting = total.min(waiting as u64);
    let in_transit = (total - waiting).min(in_transit as u64);
    let parts = [("binary", waiting), ("connection_other", in_transit), ("other_system", total - waiting - in_transit)];
    let parts = parts.into_iter().chain(ABSENT_PARTS.split(' ').map(|name| (name, 0)));
    (total, parts.map(|(name, bytes)| (name.to_owned(), show(bytes, total).into())).collect::<Map<_, _>>().into())
}

fn in_bytes(app: &App) -> Value {
    let (total, parts) = breakdown(app, |bytes, _| bytes);
    merged(parts, json!({"strategy": "rss", "total": {"erlang": total, "rss": total, "allocated": total}}))
}

fn in_percent(app: &App) -> Value {
    let (_, parts) = breakdown(app, |bytes, total| (100 * bytes).div_ceil(total.max(1)));
    merged(parts, json!({"total": 100}))
}

async fn show_memory(call: &Call, field: &str) -> Reply {
    ok(json!({"memory": named(call).await?.get(field).unwrap_or(&"not_available".into())}))
}

pub(super) async fn memory(call: Call) -> Reply {
    show_memory(&call, "memory").await
}

pub(super) async fn memory_in_percent(call: Call) -> Reply {
    show_memory(&call, "memory_percent").await
}
