//! `/api/overview` and `/api/nodes`.

use serde_json::{Value, json};

use super::error::ok;
use super::stats::Totals;
use super::{Call, NODE, Reply, Tag, connections};
use crate::forms::json::merged;
use crate::forms::{RABBITMQ_VERSION, VERSION};
use crate::listener::{Address, Service};

const EXCHANGE_TYPES: [&str; 7] =
    ["direct", "fanout", "headers", "topic", "x-consistent-hash", "x-delayed-message", "x-message-deduplication"];

/// As RabbitMQ names it.
pub(super) fn protocol(address: &Address) -> &'static str {
    let [plain, secure] = match address.service {
        Service::Amqp => ["amqp", "amqp/ssl"],
        Service::Http => ["http", "https"],
        Service::Metrics => ["http/prometheus", "https/prometheus"],
    };
    if address.tls.is_some() { secure } else { plain }
}

fn exchange_types() -> Value {
    EXCHANGE_TYPES
        .iter()
        .map(|name| json!({"name": name, "description": format!("{name} exchange"), "enabled": true}))
        .collect()
}

pub(super) async fn overview(call: Call) -> Reply {
    let totals = Totals::gather(&call.app, call.vhosts().await?).await;
    let channels = connections::each(&call, false, |_, connection| [connection.channels().len()]).await?;
    let (cluster_name, default_queue_type) = {
        let broker = call.app.engine.lock();
        (broker.hub().cluster_name().to_owned(), broker.hub().options().default_queue_type.name())
    };
    let overview = json!({
        "product_name": "WeirMQ",
        "product_version": VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "erlang_version": "",
        "erlang_full_version": "",
        "cluster_name": cluster_name,
        "node": NODE,
        "rates_mode": "basic",
        "disable_stats": false,
        "default_queue_type": default_queue_type,
        "exchange_types": exchange_types(),
        "messages_scheduled": totals.scheduled,
        "message_stats": totals.message_stats.render(),
        "queue_totals": totals.depth.render(),
        "object_totals": {
            "connections": channels.len(),
            "channels": channels.iter().sum::<usize>(),
            "consumers": totals.consumers,
            "queues": totals.queues,
            "exchanges": totals.exchanges,
        },
    });
    let listener = |address: &Address| {
        json!({
            "node": NODE,
            "protocol": protocol(address),
            "ip_address": address.socket.ip(),
            "port": address.socket.port(),
            "tls": address.tls.is_some(),
        })
    };
    let listeners: Value = call.app.node.addresses.iter().filter(|_| call.has(Tag::Monitoring)).map(listener).collect();
    call.show(Some(merged(overview, json!({"listeners": listeners, "contexts": []}))))
}

pub(super) async fn nodes(call: Call) -> Reply {
    call.require(Tag::Monitoring)?;
    let (node, engine) = (&call.app.node, &call.app.engine);
    let (resources, usage) = (engine.resources(), engine.usage());
    let measured = resources.measured;
    let node = json!({
        "name": NODE,
        "type": "disc",
        "running": true,
        "being_drained": false,
        "partitions": [],
        "os_pid": std::process::id().to_string(),
        "uptime": engine.clock.now().uptime.0 / 1_000_000,
        "processors": std::thread::available_parallelism().ok(),
        "mem_used": measured.memory_bytes,
        "mem_limit": measured.memory_limit_bytes,
        "mem_alarm": resources.has_memory_alarm(),
        "disk_free": measured.disk_free_bytes,
        "disk_free_limit": measured.disk_limit_bytes,
        "disk_free_alarm": resources.has_disk_alarm(),
        "disk_used": usage.total_bytes(),
        "db_dir": node.config.data_dir.to_string_lossy(),
        "fd_total": node.admission.file_limit,
        "sockets_used": node.admission.amqp_connections(),
        "sockets_total": node.admission.amqp_limit,
        "rabbitmq_version": RABBITMQ_VERSION,
        "exchange_types": exchange_types(),
        "enabled_plugins": [],
        "applications": [],
    });
    match call.given("node") {
        Some(name) => call.show(Some(node).filter(|_| name == NODE)),
        None => call.list_few([node]).await,
    }
}

pub(super) async fn version(_: Call) -> Reply {
    ok(RABBITMQ_VERSION)
}
