//! `/api/connections`, `/api/channels` and `/api/consumers`.

use serde_json::{Value, json};
use weirmq_core::{Broker, Channel, Connection, Consumer, Hub};

use super::error::{deleted, done};
use super::stats::{DELIVERING, PUBLISHING, Sums};
use super::{App, Call, NODE, Problem, Reply, Tag};
use crate::forms::json::{self, merged};
use crate::monitor::Counter;

fn name(connection: &Connection) -> String {
    format!("{} -> {}", connection.peer().address, connection.peer().local)
}

fn channel_name(connection: &Connection, channel: &Channel) -> String {
    format!("{} ({})", name(connection), channel.number())
}

fn vhost_name<'a>(hub: &'a Hub, connection: &Connection) -> Option<&'a str> {
    Some(&hub.vhost(connection.vhost()?).ok()?.spec().name)
}

fn connection(hub: &Hub, connection: &Connection) -> Value {
    let (peer, client, (received, sent)) = (connection.peer(), connection.client(), connection.traffic());
    let mut shown = json!({
        "name": name(connection),
        "vhost": vhost_name(hub, connection),
        "user": client.user,
        "node": NODE,
        "type": "network",
        "protocol": "AMQP 0-9-1",
        "state": if connection.is_blocked() { "blocked" } else { "running" },
        "host": peer.local.ip(),
        "port": peer.local.port(),
        "peer_host": peer.address.ip(),
        "peer_port": peer.address.port(),
        "auth_mechanism": client.mechanism,
        "channel_max": client.channel_max,
        "frame_max": client.frame_max,
        "timeout": client.heartbeat_s,
        "channels": connection.channels().len(),
        "client_properties": json::table(&client.properties),
        "connected_at": connection.since().0,
        "recv_oct": received,
        "send_oct": sent,
        "ssl": !peer.tls.is_empty(),
        "ssl_protocol": null,
        "ssl_cipher": null,
        "peer_cert_subject": null,
        "peer_cert_issuer": null,
    });
    peer.tls.iter().for_each(|(field, value)| shown[field] = value.as_str().into());
    if let Some(given) = shown["client_properties"].get("connection_name").cloned() {
        shown["user_provided_name"] = given;
    }
    shown
}

fn channel(app: &App, hub: &Hub, connection: &Connection, channel: &Channel) -> Value {
    let before = app.monitor.counts_before(Counter::Channel(connection.id(), channel.number()), hub.now().uptime);
    let (address, (publishes, settlements)) = (connection.peer().address, channel.uncommitted().unwrap_or_default());
    let mut stats = Sums::default();
    stats.add_counts(PUBLISHING, channel.counts(), before).add_counts(DELIVERING, channel.counts(), before);
    json!({
        "name": channel_name(connection, channel),
        "number": channel.number(),
        "vhost": vhost_name(hub, connection),
        "user": connection.client().user,
        "node": NODE,
        "state": if channel.is_closing() { "closing" } else { "running" },
        "connection_details": {"name": name(connection), "peer_host": address.ip(), "peer_port": address.port()},
        "confirm": channel.confirms(),
        "transactional": channel.uncommitted().is_some(),
        "consumer_count": channel.consumers(hub).count(),
        "prefetch_count": channel.prefetch().0,
        "global_prefetch_count": channel.prefetch().1,
        "messages_unacknowledged": channel.unacknowledged(),
        "messages_unconfirmed": channel.unconfirmed(),
        "messages_uncommitted": publishes,
        "acks_uncommitted": settlements,
        "message_stats": stats.render(),
    })
}

pub(super) fn consumer(
    hub: &Hub,
    connection: &Connection,
    channel: &Channel,
    (consumer, is_active): (&Consumer, bool),
) -> Value {
    let (address, queue) = (connection.peer().address, hub.queue(consumer.queue));
    let status = match queue.is_some_and(|queue| queue.has_single_active_consumer()) {
        true if is_active => "single_active",
        true => "waiting",
        false => "up",
    };
    json!({
        "consumer_tag": consumer.tag,
        "ack_required": !consumer.no_ack,
        "exclusive": consumer.exclusive,
        "prefetch_count": consumer.prefetch,
        "active": is_active,
        "activity_status": status,
        "arguments": json::table(&consumer.arguments),
        "messages_unacknowledged": consumer.unacked,
        "consumer_timeout": queue.and_then(|queue| Some(queue.consumer_timeout()?.as_millis() as u64)),
        "queue": {"name": queue.map(|queue| &queue.spec().name), "vhost": vhost_name(hub, connection)},
        "channel_details": {
            "name": channel_name(connection, channel),
            "number": channel.number(),
            "connection_name": name(connection),
            "node": NODE,
            "user": connection.client().user,
            "peer_host": address.ip(),
            "peer_port": address.port(),
        },
    })
}

/// Looks at each open connection that the path covers. Unless `of_everyone`, only a monitor sees those of other users.
pub(super) async fn each<I: IntoIterator<Item: Send>>(
    call: &Call,
    of_everyone: bool,
    look: impl Fn(&Hub, &Connection) -> I + Sync,
) -> Result<Vec<I::Item>, Problem> {
    let (vhosts, ids) = (call.in_each_vhost(|vhost| [vhost.id()])?, call.app.engine.lock().connection_ids());
    let is_covered = |connection: &&Connection| {
        let user = &connection.client().user;
        connection.vhost().is_some_and(|vhost| vhosts.contains(&vhost))
            && (of_everyone || call.has(Tag::Monitoring) || *user == call.name)
            && call.given("user").is_none_or(|given| given == user)
            && call.given("connection").is_none_or(|given| given == name(connection))
    };
    let look = |broker: &mut Broker, id| {
        broker.connection(id).filter(is_covered).map(|connection| look(broker.hub(), connection)).into_iter().flatten()
    };
    Ok(call.app.engine.gather(&ids, look).await)
}

pub(super) async fn list(call: Call) -> Reply {
    call.list(each(&call, false, |hub, found| [connection(hub, found)]).await?).await
}

pub(super) async fn get(call: Call) -> Reply {
    call.show(each(&call, false, |hub, found| [connection(hub, found)]).await?.pop())
}

/// Closes one connection, or all those of a user.
pub(super) async fn close(call: Call) -> Reply {
    let found = each(&call, false, |_, connection| [(connection.id(), connection.client().user == call.name)]).await?;
    if call.given("user").is_some_and(|user| user != call.name) || found.iter().any(|(_, is_own)| !is_own) {
        call.require(Tag::Administrator)?;
    }
    let reason =
        call.headers.get("x-reason").and_then(|reason| reason.to_str().ok()).unwrap_or("Closed via management plugin");
    found.iter().for_each(|(id, _)| call.app.engine.lock().close_connection(*id, reason));
    if call.given("user").is_some() { done() } else { deleted(!found.is_empty()) }
}

pub(super) async fn channels(call: Call) -> Reply {
    let channels = |hub: &Hub, connection: &Connection| -> Vec<Value> {
        connection.channels().map(|found| channel(&call.app, hub, connection, found)).collect()
    };
    call.list(each(&call, false, channels).await?).await
}

pub(super) async fn get_channel(call: Call) -> Reply {
    let found = each(&call, false, |hub, connection| {
        let found = connection.channels().find(|found| channel_name(connection, found) == call.path("channel"))?;
        let consumers: Value = found.consumers(hub).map(|one| consumer(hub, connection, found, one)).collect();
        Some(merged(channel(&call.app, hub, connection, found), json!({"consumer_details": consumers})))
    });
    call.show(found.await?.pop())
}

pub(super) async fn consumers(call: Call) -> Reply {
    let consumers = |hub: &Hub, connection: &Connection| -> Vec<Value> {
        connection
            .channels()
            .flat_map(|channel| channel.consumers(hub).map(|one| consumer(hub, connection, channel, one)))
            .collect()
    };
    call.list(each(&call, true, consumers).await?).await
}
