//! The sum of what an act would destroy, and the worst of it by name.

use std::cmp::Reverse;

use serde::Serialize;
use serde_json::{Value, json};
use weirmq_core::{Broker, ConnectionId, ExchangeId, Hub, Queue, QueueId, VhostId};

use crate::forms::json::merged;
use crate::http::conditions::fingerprint;
use crate::http::connections;

const MAX_LISTED: usize = 100;
/// A confirmed act may take one message more for so many that were announced, or a busy queue could never be purged.
const TOLERATED_ONE_IN: u64 = 10;

/// Why a queue or an exchange is affected.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Why {
    Named,
    InVhost,
    Exclusive,
    AutoDelete,
    /// It stays, and loses messages.
    Emptied,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Messages {
    messages_ready: u64,
    messages_retrying: u64,
    messages_unacknowledged: u64,
    messages_kept: u64,
    /// At most so many are dropped or dead-lettered by new limits.
    messages_displaced: u64,
}

impl Messages {
    fn of(queue: &Queue) -> Self {
        let depth = queue.depth();
        Self {
            messages_ready: depth.ready,
            messages_retrying: depth.retrying,
            messages_unacknowledged: depth.unacknowledged,
            // Those that have yet to be tried, as just after a restart, would be lost as well.
            messages_kept: depth.dead_letters_pending,
            messages_displaced: 0,
        }
    }

    fn alive(self) -> u64 {
        self.messages_ready + self.messages_retrying + self.messages_unacknowledged + self.messages_displaced
    }
}

#[derive(Default, Serialize)]
pub(super) struct Totals {
    queues: u64,
    exchanges: u64,
    pub(super) bindings: u64,
    connections: u64,
    pub(super) consumers: u64,
    pub(super) policies: u64,
    pub(super) permissions: u64,
    #[serde(flatten)]
    destroyed: Messages,
    messages_scheduled: u64,
    pub(super) messages_requeued: u64,
}

/// The rows with the most messages.
#[derive(Default)]
struct LargestRows(Vec<(Reverse<u64>, Value)>);

impl LargestRows {
    fn offer(&mut self, messages: u64, row: impl FnOnce() -> Value) {
        let place = self.0.partition_point(|(other, _)| *other <= Reverse(messages));
        if place < MAX_LISTED {
            self.0.truncate(MAX_LISTED - 1);
            self.0.insert(place, (Reverse(messages), row()));
        }
    }

    fn into_rows(self) -> Value {
        self.0.into_iter().map(|(_, row)| row).collect()
    }
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) totals: Totals,
    queues: LargestRows,
    exchanges: LargestRows,
    connections: LargestRows,
    /// The ids of what is affected. Those within a vhost are left out, since its own stands for them.
    identities: Vec<u64>,
}

fn vhost_name(hub: &Hub, id: VhostId) -> Option<&str> {
    Some(&hub.vhost(id).ok()?.spec().name)
}

impl Tally {
    pub(super) fn note_identity(&mut self, id: u64) {
        self.identities.push(id);
    }

    /// The queue is deleted.
    pub(super) fn add_queue(&mut self, hub: &Hub, id: QueueId, why: Why) {
        let Some(queue) = hub.queue(id) else { return };
        let (messages, totals) = (Messages::of(queue), &mut self.totals);
        totals.queues += 1;
        totals.consumers += queue.consumer_count() as u64;
        totals.messages_requeued = totals.messages_requeued.saturating_sub(messages.messages_unacknowledged);
        self.add_messages(hub, queue, why, messages);
    }

    pub(super) fn purge(&mut self, hub: &Hub, id: QueueId) {
        let Some(queue) = hub.queue(id).filter(|queue| !queue.is_stream()) else { return };
        let waiting = Messages { messages_unacknowledged: 0, messages_kept: 0, ..Messages::of(queue) };
        self.add_messages(hub, queue, Why::Emptied, waiting);
    }

    pub(super) fn change_settings(&mut self, hub: &Hub, id: QueueId, messages_kept: u64, messages_displaced: u64) {
        let Some(queue) = hub.queue(id) else { return };
        let lost = Messages { messages_kept, messages_displaced, ..Messages::default() };
        self.add_messages(hub, queue, Why::Emptied, lost);
    }

    fn add_messages(&mut self, hub: &Hub, queue: &Queue, why: Why, messages: Messages) {
        let sum = &mut self.totals.destroyed;
        sum.messages_ready += messages.messages_ready;
        sum.messages_retrying += messages.messages_retrying;
        sum.messages_unacknowledged += messages.messages_unacknowledged;
        sum.messages_kept += messages.messages_kept;
        sum.messages_displaced += messages.messages_displaced;
        self.identities.extend((why != Why::InVhost).then_some(queue.id().0));
        self.queues.offer(messages.alive() + messages.messages_kept, || {
            let (vhost, name) = (vhost_name(hub, queue.spec().vhost), &queue.spec().name);
            merged(
                json!({"vhost": vhost, "name": name, "why": why, "consumers": queue.consumer_count()}),
                json!(messages),
            )
        });
    }

    /// The exchange loses its scheduled messages and, unless it is only emptied, its life and its bindings.
    pub(super) fn add_exchange(&mut self, hub: &Hub, id: ExchangeId, why: Why) {
        let Some(exchange) = hub.exchange(id) else { return };
        let (spec, scheduled) = (exchange.spec(), exchange.schedule().count());
        self.totals.messages_scheduled += scheduled;
        if why != Why::Emptied {
            self.totals.exchanges += 1;
            self.totals.bindings += exchange.bindings().len() as u64;
        }
        self.identities.extend((why != Why::InVhost).then_some(id.0));
        self.exchanges.offer(scheduled, || {
            let vhost = vhost_name(hub, spec.vhost);
            json!({"vhost": vhost, "name": spec.name, "why": why, "messages_scheduled": scheduled})
        });
    }

    pub(super) fn add_connection(&mut self, broker: &Broker, id: ConnectionId) {
        let Some(connection) = broker.connection(id) else { return };
        self.totals.connections += 1;
        self.connections.offer(connection.channels().map(|channel| channel.unacknowledged()).sum(), || {
            json!({
                "vhost": connections::vhost_name(broker.hub(), connection),
                "name": connections::name(connection),
                "client_name": connections::client_name(connection),
                "user": connection.client().user,
            })
        });
    }

    /// A name for the things that are affected, and how many queues, exchanges and messages of each kind are destroyed.
    fn summary(&mut self) -> (String, [u64; 5]) {
        self.identities.sort_unstable();
        let bytes: Vec<u8> = self.identities.iter().flat_map(|id| id.to_le_bytes()).collect();
        let Totals { queues, exchanges, destroyed, messages_scheduled, .. } = self.totals;
        (fingerprint(&bytes), [queues, exchanges, destroyed.alive(), destroyed.messages_kept, messages_scheduled])
    }

    /// Whether it affects the same things as the tally that gave this token, and destroys hardly more.
    pub(super) fn stays_within(mut self, token: &str) -> bool {
        let ((things, counts), mut given) = (self.summary(), token.split('.'));
        let allowed = |announced: u64| announced.saturating_add(announced / TOLERATED_ONE_IN);
        given.next() == Some(&things)
            && counts
                .into_iter()
                .all(|count| given.next().and_then(|text| text.parse().ok()).map(allowed) >= Some(count))
    }

    pub(super) fn render(mut self) -> Value {
        let (things, counts) = self.summary();
        json!({
            "token": counts.iter().fold(things, |token, count| format!("{token}.{count}")),
            "totals": self.totals,
            "queues": self.queues.into_rows(),
            "exchanges": self.exchanges.into_rows(),
            "connections": self.connections.into_rows(),
        })
    }
}
