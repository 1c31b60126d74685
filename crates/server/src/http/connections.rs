//! `/api/connections` and `/api/channels`.

use foldhash::HashSet;
use serde_json::{Value, json};
use weirmq_core::{Broker, Channel, Connection, ConnectionId, Hub};

use super::error::{deleted, done};
use super::listing::Item;
use super::stats::{DELIVERING, PUBLISHING, Sums};
use super::{App, Call, Problem, Reply, Tag, consumers};
use crate::forms::json;
use crate::monitor::Counter;
use crate::walk;

/// A client can make its name as long as a frame.
const MAX_CLIENT_NAME_BYTES: usize = 255;

pub(crate) fn name(connection: &Connection) -> String {
    format!("{} -> {}", connection.peer().address, connection.peer().local)
}

/// What the client calls itself, cut to a length that can be shown.
pub(crate) fn client_name(connection: &Connection) -> Option<&str> {
    let name = connection.client().properties.as_table().get("connection_name")?.as_str()?;
    Some(&name[..name.floor_char_boundary(MAX_CLIENT_NAME_BYTES)])
}

/// How a channel or an exclusive queue names its connection.
pub(super) fn details(connection: &Connection) -> Value {
    let address = connection.peer().address;
    json!({"name": name(connection), "peer_host": address.ip(), "peer_port": address.port()})
}

pub(super) fn channel_name(connection: &Connection, channel: &Channel) -> String {
    format!("{} ({})", name(connection), channel.number())
}

pub(super) fn vhost_name<'a>(hub: &'a Hub, connection: &Connection) -> Option<&'a str> {
    Some(&hub.vhost(connection.vhost()?).ok()?.spec().name)
}

fn connection(app: &App, hub: &Hub, connection: &Connection) -> Value {
    let (peer, client, (received, sent)) = (connection.peer(), connection.client(), connection.traffic());
    let mut shown = json!({
        "name": name(connection),
        "vhost": vhost_name(hub, connection),
        "user": client.user,
        "user_who_performed_action": client.user,
        "node": app.node.name(),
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
    let (publishes, settlements) = channel.uncommitted().unwrap_or_default();
    let mut stats = Sums::default();
    stats.add_counts(PUBLISHING, channel.counts(), before).add_counts(DELIVERING, channel.counts(), before);
    json!({
        "name": channel_name(connection, channel),
        "number": channel.number(),
        "vhost": vhost_name(hub, connection),
        "user": connection.client().user,
        "user_who_performed_action": connection.client().user,
        "node": app.node.name(),
        "state": if channel.is_closing() { "closing" } else { "running" },
        "connection_details": details(connection),
        "confirm": channel.confirms(),
        "transactional": channel.uncommitted().is_some(),
        "consumer_count": channel.consumer_count(),
        "prefetch_count": channel.prefetch().0,
        "global_prefetch_count": channel.prefetch().1,
        "messages_unacknowledged": channel.unacknowledged(),
        "messages_unconfirmed": channel.unconfirmed(),
        "messages_uncommitted": publishes,
        "acks_uncommitted": settlements,
        "message_stats": stats.render(),
    })
}

impl Item for ConnectionId {
    type Row = Value;

    fn row(&self, app: &App, broker: &Broker) -> Option<Value> {
        Some(connection(app, broker.hub(), broker.connection(*self)?))
    }

    fn names(&self, _: &App, broker: &Broker) -> Option<(String, String)> {
        let connection = broker.connection(*self)?;
        Some((vhost_name(broker.hub(), connection)?.to_owned(), name(connection)))
    }
}

#[derive(Clone, Copy)]
pub(super) struct ChannelId(ConnectionId, u16);

impl ChannelId {
    pub(super) fn all_of(_: &Hub, connection: &Connection) -> Vec<Self> {
        connection.channels().map(|channel| Self(connection.id(), channel.number())).collect()
    }

    pub(super) fn find(self, broker: &Broker) -> Option<(&Connection, &Channel)> {
        let connection = broker.connection(self.0)?;
        Some((connection, connection.channel(self.1)?))
    }
}

impl Item for ChannelId {
    type Row = Value;

    fn row(&self, app: &App, broker: &Broker) -> Option<Value> {
        self.find(broker).map(|(connection, found)| channel(app, broker.hub(), connection, found))
    }

    fn names(&self, _: &App, broker: &Broker) -> Option<(String, String)> {
        let (connection, channel) = self.find(broker)?;
        Some((vhost_name(broker.hub(), connection)?.to_owned(), channel_name(connection, channel)))
    }
}

/// Looks at each open connection that the path covers. Unless `of_everyone`, only a monitor sees those of other users.
pub(super) async fn each<I: IntoIterator<Item: Send>>(
    call: &Call,
    of_everyone: bool,
    look: impl Fn(&Hub, &Connection) -> I + Sync,
) -> Result<Vec<I::Item>, Problem> {
    let vhosts: HashSet<_> = call.vhosts().await?.into_iter().collect();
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
    let (mut walk, mut found) = (walk::connections(), Vec::new());
    while let Some(ids) = walk.next_page(&call.app.engine).await {
        found.extend(call.app.engine.gather(&ids, &look).await);
    }
    Ok(found)
}

pub(super) async fn list(call: Call) -> Reply {
    let wanted = call.query.get("search").map(|text| text.trim().to_lowercase());
    let if_wanted = |hub: &Hub, found: &Connection| {
        let has_text = |wanted: &String| {
            let texts = [Some(&*name(found)), client_name(found), Some(&found.client().user), vhost_name(hub, found)]
                .map(|text| text.map(str::to_lowercase));
            texts.into_iter().flatten().any(|text| text.contains(wanted))
        };
        wanted.as_ref().is_none_or(has_text).then(|| found.id())
    };
    let count = each(&call, false, |hub, found| if_wanted(hub, found).map(drop)).await?.len();
    call.list_counted(count, 0, each(&call, false, &if_wanted)).await
}

pub(super) async fn get(call: Call) -> Reply {
    call.show(each(&call, false, |hub, found| [connection(&call.app, hub, found)]).await?.pop())
}

/// The connection that the path names, or all those of its user, if they may be closed.
pub(super) async fn to_close(call: &Call) -> Result<Vec<ConnectionId>, Problem> {
    let found = each(call, false, |_, connection| [(connection.id(), connection.client().user == call.name)]).await?;
    if call.given("user").is_some_and(|user| user != call.name) || found.iter().any(|(_, is_own)| !is_own) {
        call.require(Tag::Administrator)?;
    }
    Ok(found.into_iter().map(|(id, _)| id).collect())
}

pub(super) async fn close(call: Call) -> Reply {
    let found = to_close(&call).await?;
    let reason =
        call.headers.get("x-reason").and_then(|reason| reason.to_str().ok()).unwrap_or("Closed via management plugin");
    for id in &found {
        call.app.engine.lock().close_connection(*id, reason);
        tokio::task::coop::consume_budget().await;
    }
    if call.given("user").is_some() { done() } else { deleted(!found.is_empty()) }
}

pub(super) async fn channels(call: Call) -> Reply {
    let count = each(&call, false, |_, connection| [connection.channels().len()]).await?.into_iter().sum();
    call.list_counted(count, 0, each(&call, false, ChannelId::all_of)).await
}

pub(super) async fn get_channel(call: Call) -> Reply {
    let wanted = call.path("channel");
    let number = wanted.rsplit_once('(').and_then(|(_, number)| number.strip_suffix(')')?.parse().ok());
    let found = each(&call, false, |hub, connection| {
        let found = connection.channel(number?).filter(|found| channel_name(connection, found) == wanted)?;
        Some((ChannelId(connection.id(), found.number()), channel(&call.app, hub, connection, found)))
    });
    let (id, object) = found.await?.pop().ok_or_else(Problem::missing)?;
    let object = json::merged(object, json!({"publishes": [], "deliveries": []}));
    call.show_with_list(object, consumers::DETAILS, consumers::of_channels(vec![id])).await
}
