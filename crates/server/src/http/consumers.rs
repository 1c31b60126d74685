//! `/api/consumers`, and the consumers of one queue or channel.

use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::{Value, json};
use weirmq_core::{Broker, Channel, Connection, ConnectionId, Consumer, Hub, QueueId};

use super::connections::{self, ChannelId};
use super::listing::Row;
use super::{Call, NODE, Reply};
use crate::forms::json;

/// The field of a queue or a channel that lists its consumers.
pub(super) const DETAILS: &str = "consumer_details";
/// A guess at what a consumer's copy holds.
const HELD_BYTES: usize = 64;

/// What is copied of a consumer under the lock. Neighbours in a list share what they have in common.
#[derive(Clone)]
pub(super) struct Snapshot {
    consumer: Consumer,
    is_active: bool,
    channel: u16,
    client: Arc<Client>,
    source: Arc<Source>,
}

struct Client {
    id: ConnectionId,
    name: String,
    address: SocketAddr,
    user: String,
    vhost: Option<String>,
}

/// The consumer's queue.
#[derive(Default)]
struct Source {
    name: Option<String>,
    has_single_active_consumer: bool,
    timeout_ms: Option<u64>,
}

impl Client {
    fn new(hub: &Hub, connection: &Connection) -> Arc<Self> {
        Arc::new(Self {
            id: connection.id(),
            name: connections::name(connection),
            address: connection.peer().address,
            user: connection.client().user.clone(),
            vhost: connections::vhost_name(hub, connection).map(str::to_owned),
        })
    }
}

impl Source {
    fn new(hub: &Hub, id: QueueId) -> Arc<Self> {
        let source = hub.queue(id).map(|queue| Self {
            name: Some(queue.spec().name.clone()),
            has_single_active_consumer: queue.has_single_active_consumer(),
            timeout_ms: queue.consumer_timeout().map(|timeout| timeout.as_millis() as u64),
        });
        Arc::new(source.unwrap_or_default())
    }
}

fn copy<'a>(
    hub: &Hub,
    consumers: impl Iterator<Item = (&'a Connection, &'a Channel, &'a Consumer, bool)>,
) -> Vec<Snapshot> {
    let mut copies: Vec<Snapshot> = Vec::new();
    for (connection, channel, consumer, is_active) in consumers {
        let client = copies.last().filter(|last| last.client.id == connection.id()).map(|last| last.client.clone());
        let source = copies.last().filter(|last| last.consumer.queue == consumer.queue).map(|last| last.source.clone());
        copies.push(Snapshot {
            consumer: consumer.clone(),
            is_active,
            channel: channel.number(),
            client: client.unwrap_or_else(|| Client::new(hub, connection)),
            source: source.unwrap_or_else(|| Source::new(hub, consumer.queue)),
        });
    }
    copies
}

pub(super) fn of_queue(broker: &Broker, id: QueueId) -> Vec<Snapshot> {
    broker.hub().queue(id).map(|queue| copy(broker.hub(), broker.consumers_of(queue))).unwrap_or_default()
}

pub(super) fn of_channel(broker: &Broker, id: ChannelId) -> Vec<Snapshot> {
    let Some((connection, channel)) = id.find(broker) else { return Vec::new() };
    let consumers = channel.consumers(broker.hub());
    copy(broker.hub(), consumers.map(|(consumer, is_active)| (connection, channel, consumer, is_active)))
}

impl Row for Snapshot {
    /// A consumer has neither field, so they stay in the order of their channels.
    fn vhost_and_name(&self) -> (&str, &str) {
        ("", "")
    }

    fn heap_bytes(&self) -> usize {
        HELD_BYTES + self.consumer.tag.len() + self.consumer.arguments.as_table().as_bytes().len()
    }

    fn render(&self) -> Value {
        let Self { consumer, is_active, channel, client, source } = self;
        let status = match source.has_single_active_consumer {
            true if *is_active => "single_active",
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
            "consumer_timeout": source.timeout_ms,
            "queue": {"name": source.name, "vhost": client.vhost},
            "channel_details": {
                "name": format!("{} ({channel})", client.name),
                "number": channel,
                "connection_name": client.name,
                "node": NODE,
                "user": client.user,
                "peer_host": client.address.ip(),
                "peer_port": client.address.port(),
            },
        })
    }
}

pub(super) async fn list(call: Call) -> Reply {
    let engine = &call.app.engine;
    let count = {
        let _share = call.app.share_for_ids(0).await;
        let queues = call.in_each_vhost(weirmq_core::Vhost::unordered_queue_ids)?;
        engine.gather(&queues, |broker, id| Some(broker.hub().queue(id)?.consumer_count())).await.into_iter().sum()
    };
    let collect = async {
        let mut all = Vec::with_capacity(count);
        for id in connections::each(&call, true, ChannelId::all_of).await? {
            let copies = of_channel(&engine.lock(), id);
            all.extend(copies);
            tokio::task::coop::consume_budget().await;
        }
        Ok(all)
    };
    call.list_counted(count, count * HELD_BYTES, collect).await
}
