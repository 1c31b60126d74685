//! `/api/queues`: listing, declaring, deleting, purging, pausing, and settings.

use std::ops::Range;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{Actor, Broker, Conditions, Depth, Hub, QueueId, QueueSpec, QueueType, Right};

use super::cluster::Roster;
use super::error::{deleted, done, stored};
use super::listing::{Item, Row};
use super::policies::AppliedPolicies;
use super::stats::{DELIVERING, QUEUEING, Sums};
use super::{App, Call, Problem, Reply, Tag, connections, consumers};
use crate::forms::holds::{self, LargestKey, RetryAfter};
use crate::forms::json::merged;
use crate::forms::queues::{Body, define};
use crate::monitor::{Before, Reading};
use crate::walk;

/// What is copied of a queue under the lock.
pub(super) struct Snapshot {
    roster: Arc<Roster>,
    vhost: String,
    spec: QueueSpec,
    policies: AppliedPolicies,
    reading: Reading,
    before: Before<Reading>,
    depth: Depth,
    kept: u64,
    age_ms: Option<u64>,
    head_timestamp: Option<u64>,
    persistent: u64,
    memory_bytes: usize,
    consumer_capacity: f64,
    delivery_limit: Option<u64>,
    /// The connection that it is exclusive to.
    owner: Option<Value>,
    paused: bool,
    paused_until: Option<u64>,
    retry_after: Option<Box<RetryAfter>>,
    /// Of a fair queue: how many keys it has, and the largest.
    keys: Option<Box<(usize, Option<LargestKey>)>>,
    /// Of a stream.
    offsets: Option<Range<u64>>,
    fault: Option<String>,
    /// Those of the exclusive and of the single active consumer.
    tags: [Option<Box<str>>; 2],
}

fn snapshot(app: &App, broker: &Broker, id: QueueId) -> Option<Snapshot> {
    let (hub, queue) = (broker.hub(), broker.hub().queue(id)?);
    let (vhost, reading) = (hub.vhost(queue.spec().vhost).ok()?, Reading::of(broker, queue));
    let active = queue.active_consumer().and_then(|id| broker.consumer(id)).map(|(_, _, consumer, _)| consumer);
    Some(Snapshot {
        roster: app.roster(),
        vhost: vhost.spec().name.clone(),
        spec: queue.spec().clone(),
        policies: AppliedPolicies::new(&vhost.queue_policy_settings(queue.spec())),
        reading,
        before: app.monitor.queue_before(id, hub.now().uptime),
        depth: queue.depth(),
        kept: queue.kept_count(),
        age_ms: reading.oldest.map(|oldest| hub.now().wall.0.saturating_sub(oldest.0)),
        head_timestamp: queue.head_timestamp(),
        persistent: queue.persistent_count(),
        memory_bytes: queue.memory_bytes(),
        consumer_capacity: app.monitor.consumer_capacity(id, &reading),
        delivery_limit: queue.delivery_limit().filter(|_| !queue.is_stream()),
        owner: queue.owner().and_then(|id| broker.connection(id)).map(connections::details),
        paused: queue.controls().paused,
        paused_until: holds::paused_until(queue),
        retry_after: RetryAfter::of(hub, queue).map(Box::new),
        keys: holds::key_count(queue).map(|count| Box::new((count, LargestKey::of(queue)))),
        offsets: queue.is_stream().then(|| queue.offsets()),
        fault: queue.fault().map(str::to_owned),
        tags: [active.filter(|consumer| consumer.exclusive), active.filter(|_| queue.has_single_active_consumer())]
            .map(|consumer| Some(consumer?.tag.clone())),
    })
}

impl Item for QueueId {
    type Row = Snapshot;

    fn row(&self, app: &App, broker: &Broker) -> Option<Snapshot> {
        snapshot(app, broker, *self)
    }

    fn names(&self, _: &App, broker: &Broker) -> Option<(String, String)> {
        let spec = broker.hub().queue(*self)?.spec();
        Some((broker.hub().vhost(spec.vhost).ok()?.spec().name.clone(), spec.name.clone()))
    }
}

impl Row for Snapshot {
    fn heap_bytes(&self) -> usize {
        self.spec.arguments.as_table().as_bytes().len() + self.policies.heap_bytes()
    }

    fn vhost_and_name(&self) -> (&str, &str) {
        (&self.vhost, &self.spec.name)
    }

    fn render(&self) -> Value {
        let Self { spec, reading, depth, .. } = self;
        let (before, mut stats) = (self.before.counts(), Sums::default());
        stats.add_counts(QUEUEING, &reading.counts, before).add_counts(DELIVERING, &reading.counts, before);
        let mut own = json!({
            "type": spec.type_name(),
            "exclusive": spec.exclusive,
            "node": self.roster.own,
            "paused": self.paused,
            "paused_until": self.paused_until,
            "retry_after": self.retry_after,
            "state": if self.fault.is_some() { "crashed" } else { "running" },
            "fault": self.fault,
            "consumers": reading.consumers,
            "consumer_capacity": self.consumer_capacity,
            "consumer_utilisation": self.consumer_capacity,
            "head_message_timestamp": self.head_timestamp,
            "memory": self.memory_bytes,
            "internal": false,
            "messages_persistent": self.persistent,
            "exclusive_consumer_tag": self.tags[0],
            "single_active_consumer_tag": self.tags[1],
            "messages_retrying": depth.retrying,
            "messages_kept": self.kept,
            "messages_dlx": depth.dead_letters_pending,
            "message_bytes": depth.waiting_bytes + depth.unacknowledged_bytes,
            "message_bytes_ready": depth.waiting_bytes,
            "message_bytes_unacknowledged": depth.unacknowledged_bytes,
            "message_bytes_persistent": depth.durable_bytes,
            "oldest_message_age_ms": self.age_ms,
            "message_stats": stats.render(),
        });
        if spec.kind == QueueType::Quorum {
            let Roster { own: leader, members, online } = &*self.roster;
            own = merged(own, json!({"leader": leader, "members": members, "online": online}));
            own = match &self.offsets {
                Some(offsets) => merged(own, json!({"first_offset": offsets.start, "next_offset": offsets.end})),
                None => merged(own, json!({"delivery_limit": "unlimited"})),
            };
        }
        if let Some((count, largest)) = self.keys.as_deref() {
            own = merged(own, json!({"key_count": count, "largest_key": largest}));
        }
        if let Some(limit) = self.delivery_limit {
            own["delivery_limit"] = limit.into();
        }
        if let Some(owner) = &self.owner {
            own["owner_pid_details"] = owner.clone();
        }
        let parts =
            [own, Sums::default().add_depth(reading, depth.retrying, self.before).render(), self.policies.render()];
        parts.into_iter().fold(define(&self.vhost, spec), merged)
    }
}

pub(super) async fn list(call: Call) -> Reply {
    call.list(walk::queues(call.vhosts().await?)).await
}

pub(super) async fn get(call: Call) -> Reply {
    let id = call.queue()?;
    let found = call.app.engine.gather(&[id], |broker, id| snapshot(&call.app, broker, id)).await.pop();
    let object = merged(found.ok_or_else(Problem::missing)?.render(), json!({"incoming": [], "deliveries": []}));
    call.show_with_list(object, consumers::DETAILS, consumers::of_queue(id)).await
}

pub(super) async fn put(call: Call) -> Reply {
    let (actor, name) = (call.actor()?, call.path("queue"));
    let body = call.json_with_table("arguments", |body: &mut Body| &mut body.arguments).await?;
    let put = |hub: &mut Hub| {
        let vhost = hub.vhost(actor.vhost)?;
        call.check_conditions(|| Some(define("", hub.queue(vhost.queue(name).ok()?)?.spec())))?;
        stored(hub.declare_queue(actor, body.declaration(name))?.1)
    };
    call.apply(put).await?
}

pub(super) async fn delete(call: Call) -> Reply {
    // As in RabbitMQ, an operator can delete an exclusive queue.
    let actor = call.actor_ignoring_exclusivity()?;
    let conditions = Conditions { if_unused: call.flag("if-unused"), if_empty: call.flag("if-empty") };
    deleted(call.change(|hub| hub.delete_queue(actor, call.path("queue"), conditions)).await?.is_some())
}

pub(super) async fn purge(call: Call) -> Reply {
    let actor = call.actor()?;
    call.change(|hub| hub.purge_queue(actor, call.path("queue"))).await.and(done())
}

/// On one node, the queues are in balance already.
pub(super) async fn rebalance(call: Call) -> Reply {
    call.require(Tag::Administrator).and(done())
}

pub(super) async fn pause(call: Call) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Pause {
        duration_ms: Option<u64>,
    }
    let actor = operator(&call).await?;
    let duration_ms = call.json::<Option<Pause>>().await?.and_then(|pause| pause.duration_ms);
    call.change(|hub| hub.pause_queue(actor, call.path("queue"), duration_ms)).await.and(done())
}

pub(super) async fn resume(call: Call) -> Reply {
    let actor = operator(&call).await?;
    call.allow_no_fields().await?;
    call.change(|hub| hub.resume_queue(actor, call.path("queue"))).await.and(done())
}

/// The user, if they may pause the path's queue.
async fn operator(call: &Call) -> Result<Actor<'_>, Problem> {
    let actor = call.actor_ignoring_exclusivity()?;
    call.ask(|hub| hub.find_queue(actor, Some(Right::Configure), call.path("queue"))).await?;
    call.allow_parameters(&[])?;
    Ok(actor)
}
