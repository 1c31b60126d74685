//! `/api/overview`.

use serde_json::{Value, json};

use super::stats::{Totals, churn};
use super::{App, Call, Reply, Tag, connections};
use crate::forms::Listed;
use crate::forms::json::merged;
use crate::forms::parameters::GlobalKey;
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

pub(super) fn exchange_types() -> Value {
    EXCHANGE_TYPES
        .iter()
        .map(|name| json!({"name": name, "description": format!("{name} exchange"), "enabled": true}))
        .collect()
}

/// The HTTP listeners.
pub(super) fn contexts(app: &App) -> Value {
    let context = |address: &Address| {
        let (description, path) = match address.service {
            Service::Amqp => return None,
            Service::Http => ("WeirMQ Management", &*app.node.extras.path_prefix),
            Service::Metrics => ("WeirMQ Prometheus", ""),
        };
        Some(json!({
            "node": app.node.name(),
            "description": description,
            "path": if path.is_empty() { "/" } else { path },
            "ip": address.socket.ip(),
            "port": address.socket.port().to_string(),
        }))
    };
    app.node.addresses.iter().filter_map(context).collect()
}

pub(super) async fn overview(call: Call) -> Reply {
    let totals = Totals::gather(&call.app, call.vhosts().await?).await;
    let channels = connections::each(&call, false, |_, connection| [connection.channels().len()]).await?;
    let (cluster_name, tags, default_queue_type) = {
        let broker = call.app.engine.lock();
        let tags = GlobalKey("cluster_tags".to_owned()).define(broker.hub()).map(|mut found| found["value"].take());
        (
            broker.hub().cluster_name().to_owned(),
            tags.filter(Value::is_object),
            broker.hub().options().default_queue_type.name(),
        )
    };
    let overview = json!({
        "product_name": "WeirMQ",
        "product_version": VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        "erlang_version": "",
        "erlang_full_version": "",
        "cluster_name": cluster_name,
        "node": call.app.node.name(),
        "cluster_tags": tags.unwrap_or_else(|| json!({})),
        "node_tags": {},
        "churn_rates": churn(&call.app),
        "statistics_db_event_queue": 0,
        "is_op_policy_updating_enabled": true,
        "enable_queue_totals": false,
        "rates_mode": "basic",
        "disable_stats": false,
        "default_queue_type": default_queue_type,
        "exchange_types": exchange_types(),
        "messages_in_streams": totals.in_streams,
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
            "node": call.app.node.name(),
            "protocol": protocol(address),
            "ip_address": address.socket.ip(),
            "port": address.socket.port(),
            "tls": address.tls.is_some(),
        })
    };
    let listeners: Value = call.app.node.addresses.iter().filter(|_| call.has(Tag::Monitoring)).map(listener).collect();
    let contexts = if call.has(Tag::Monitoring) { contexts(&call.app) } else { json!([]) };
    call.show(Some(merged(overview, json!({"listeners": listeners, "contexts": contexts}))))
}
