//! `/api/consumers`, and the consumers of one queue or channel.

use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::{Value, json};
use weirmq_core::{Broker, Consumer, ConsumerId, QueueId};

use super::cluster::Roster;
use super::connections::{self, ChannelId};
use super::listing::{Item, Row};
use super::{App, Call, Reply};
use crate::forms::json;
use crate::monitor::lag_of;
use crate::walk::{Walk, keys};

/// The field of a queue or a channel that lists its consumers.
pub(super) const DETAILS: &str = "consumer_details";

/// What is copied of a consumer under the lock.
pub(super) struct Snapshot {
    roster: Arc<Roster>,
    consumer: Consumer,
    is_active: bool,
    held_ms: Option<u64>,
    channel: u16,
    client: Client,
    source: Source,
    place: Option<Place>,
}

struct Client {
    name: String,
    given_name: Option<String>,
    address: SocketAddr,
    user: String,
    vhost: String,
}

/// The consumer's queue.
struct Source {
    name: String,
    has_single_active_consumer: bool,
    timeout_ms: Option<u64>,
}

/// Where a reader is in its stream. Neither is known while its start is being searched for.
struct Place {
    offset: Option<u64>,
    lag: Option<u64>,
}

pub(super) fn of_queue(id: QueueId) -> Walk<QueueId, ConsumerId> {
    Walk::new(vec![id], |broker, id, last| keys(broker.hub().queue(*id)?.consumer_ids_after(last.copied())))
}

pub(super) fn of_channels(ids: Vec<ChannelId>) -> Walk<ChannelId, ConsumerId> {
    Walk::new(ids, |broker, id, last| keys(id.find(broker)?.1.consumer_ids_after(last.copied())))
}

impl Item for ConsumerId {
    type Row = Snapshot;

    fn row(&self, app: &App, broker: &Broker) -> Option<Snapshot> {
        let (connection, channel, consumer, is_active) = broker.consumer(*self)?;
        let queue = broker.hub().queue(consumer.queue)?;
        Some(Snapshot {
            roster: app.roster(),
            consumer: consumer.clone(),
            is_active,
            held_ms: consumer.held_for(broker.hub().now().uptime).map(|held| held.as_millis() as u64),
            channel: channel.number(),
            client: Client {
                name: connections::name(connection),
                given_name: connections::client_name(connection).map(str::to_owned),
                address: connection.peer().address,
                user: connection.client().user.clone(),
                vhost: connections::vhost_name(broker.hub(), connection)?.to_owned(),
            },
            source: Source {
                name: queue.spec().name.clone(),
                has_single_active_consumer: queue.has_single_active_consumer(),
                timeout_ms: queue.consumer_timeout().map(|timeout| timeout.as_millis() as u64),
            },
            place: queue.is_stream().then(|| Place { offset: queue.reader_offset(*self), lag: lag_of(queue, *self) }),
        })
    }

    fn names(&self, _: &App, broker: &Broker) -> Option<(String, String)> {
        broker.consumer(*self).map(|_| Default::default())
    }
}

impl Row for Snapshot {
    /// A consumer has neither field, so they stay in the order of their channels.
    fn vhost_and_name(&self) -> (&str, &str) {
        ("", "")
    }

    fn heap_bytes(&self) -> usize {
        self.client.given_name.as_ref().map_or(0, String::len)
            + self.consumer.tag.len()
            + self.consumer.arguments.as_table().as_bytes().len()
    }

    fn render(&self) -> Value {
        let Self { consumer, is_active, held_ms, channel, client, source, place, roster } = self;
        let status = match source.has_single_active_consumer {
            true if *is_active => "single_active",
            true => "waiting",
            false => "up",
        };
        let mut shown = json!({
            "consumer_tag": consumer.tag,
            "ack_required": !consumer.no_ack,
            "exclusive": consumer.exclusive,
            "prefetch_count": consumer.prefetch,
            "active": is_active,
            "activity_status": status,
            "arguments": json::table(&consumer.arguments),
            "messages_unacknowledged": consumer.unacked,
            "held_ms": held_ms,
            // Clients decode this as a number.
            "consumer_timeout": source.timeout_ms,
            "queue": {"name": source.name, "vhost": client.vhost},
            "channel_details": {
                "name": format!("{} ({channel})", client.name),
                "number": channel,
                "connection_name": client.name,
                "client_name": client.given_name,
                "node": roster.own,
                "user": client.user,
                "peer_host": client.address.ip(),
                "peer_port": client.address.port(),
            },
        });
        if let Some(Place { offset, lag }) = place {
            shown = json::merged(shown, json!({"offset": offset, "lag": lag}));
        }
        shown
    }
}

pub(super) async fn list(call: Call) -> Reply {
    call.list(of_channels(connections::each(&call, true, ChannelId::all_of).await?)).await
}
