//! The metrics of objects: read a slice of the broker's lock at a time, and written as the client reads.

use foldhash::HashSet;
use weirmq_core::{Broker, ConnectionId, Counts, Depth, ExchangeId, QueueId, VhostId};

use super::encode::{Metric, labels};
use super::measures::{SECTIONS, Shape};
use super::scope::Scope;
use crate::http::connections::{self, ChannelId};
use crate::http::writer::Writer;
use crate::http::{App, Problem};
use crate::monitor::Reading;
use crate::walk;

/// So many objects are held at once.
const BATCH: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    Queue,
    Exchange,
    Channel,
    Connection,
    Vhost,
}

#[derive(Clone, Copy)]
enum Id {
    Queue(QueueId),
    Exchange(ExchangeId),
    Channel(ChannelId),
    Connection(ConnectionId),
    Vhost(VhostId),
}

/// One object, or the sum of many. Each subject has its own share of these fields.
#[derive(Default)]
pub(super) struct Object {
    /// How many it stands for.
    pub(super) objects: u64,
    pub(super) counts: Counts,
    pub(super) depth: Depth,
    pub(super) consumers: u64,
    pub(super) capacity: f64,
    pub(super) persistent: u64,
    pub(super) in_streams: u64,
    pub(super) memory_bytes: u64,
    pub(super) age_ms: u64,
    pub(super) head_timestamp: Option<u64>,
    pub(super) scheduled: u64,
    pub(super) bindings: u64,
    pub(super) publishers: u64,
    pub(super) unconfirmed: u64,
    pub(super) uncommitted_publishes: u64,
    pub(super) uncommitted_acks: u64,
    pub(super) consumer_prefetch: u64,
    pub(super) channel_prefetch: u64,
    pub(super) channels: u64,
    pub(super) received_bytes: u64,
    pub(super) sent_bytes: u64,
}

impl Object {
    fn read(app: &App, broker: &Broker, id: Id) -> Option<Self> {
        let (hub, one) = (broker.hub(), Self { objects: 1, ..Self::default() });
        match id {
            Id::Queue(id) => hub.queue(id).map(|queue| Self {
                counts: *queue.counts(),
                depth: queue.depth(),
                consumers: queue.consumer_count() as u64,
                capacity: app.monitor.consumer_capacity(id, &Reading::of(broker, queue)),
                persistent: queue.persistent_count(),
                in_streams: if queue.is_stream() { queue.depth().ready } else { 0 },
                memory_bytes: queue.memory_bytes() as u64,
                // A stream's messages wait for nobody.
                age_ms: queue
                    .oldest()
                    .filter(|_| !queue.is_stream())
                    .map_or(0, |oldest| hub.now().wall.0.saturating_sub(oldest.0)),
                head_timestamp: queue.head_timestamp(),
                ..one
            }),
            Id::Exchange(id) => hub.exchange(id).map(|exchange| Self {
                counts: *exchange.counts(),
                scheduled: exchange.schedule().count(),
                bindings: exchange.bindings().len() as u64,
                ..one
            }),
            Id::Channel(id) => id.find(broker).map(|(_, channel)| {
                let (publishes, acks) = channel.uncommitted().unwrap_or_default();
                Self {
                    counts: *channel.counts(),
                    depth: Depth { unacknowledged: channel.unacknowledged(), ..Depth::default() },
                    consumers: channel.consumer_count() as u64,
                    publishers: (channel.counts().published > 0).into(),
                    unconfirmed: channel.unconfirmed(),
                    uncommitted_publishes: publishes as u64,
                    uncommitted_acks: acks as u64,
                    consumer_prefetch: channel.prefetch().0.into(),
                    channel_prefetch: channel.prefetch().1.into(),
                    ..one
                }
            }),
            Id::Connection(id) => broker.connection(id).map(|connection| {
                let (received_bytes, sent_bytes) = connection.traffic();
                Self { channels: connection.channels().len() as u64, received_bytes, sent_bytes, ..one }
            }),
            Id::Vhost(id) => hub.vhost(id).ok().map(|_| one),
        }
    }

    /// Of the ages, a sum has the greatest.
    fn add(&mut self, other: &Self) {
        self.objects += other.objects;
        self.counts += &other.counts;
        self.depth.ready += other.depth.ready;
        self.depth.retrying += other.depth.retrying;
        self.depth.unacknowledged += other.depth.unacknowledged;
        self.depth.dead_letters_pending += other.depth.dead_letters_pending;
        self.depth.waiting_bytes += other.depth.waiting_bytes;
        self.depth.unacknowledged_bytes += other.depth.unacknowledged_bytes;
        self.depth.durable_bytes += other.depth.durable_bytes;
        self.consumers += other.consumers;
        self.capacity += other.capacity;
        self.persistent += other.persistent;
        self.in_streams += other.in_streams;
        self.memory_bytes += other.memory_bytes;
        self.age_ms = self.age_ms.max(other.age_ms);
        self.scheduled += other.scheduled;
        self.publishers += other.publishers;
        self.unconfirmed += other.unconfirmed;
        self.uncommitted_publishes += other.uncommitted_publishes;
        self.uncommitted_acks += other.uncommitted_acks;
        self.consumer_prefetch += other.consumer_prefetch;
        self.channel_prefetch += other.channel_prefetch;
        self.channels += other.channels;
    }
}

impl Id {
    fn labels(self, broker: &Broker, shape: Shape) -> Option<String> {
        let hub = broker.hub();
        let vhost = |id| Some(("vhost", &*hub.vhost(id).ok()?.spec().name));
        let named = |all: &[(&str, &str)]| labels(if shape == Shape::Typed { all } else { &all[..2] });
        Some(match self {
            Self::Queue(id) => {
                let spec = hub.queue(id)?.spec();
                let kind = format!("rabbit_{}_queue", spec.type_name());
                named(&[vhost(spec.vhost)?, ("queue", &spec.name), ("queue_type", &kind), ("membership", "leader")])
            }
            Self::Exchange(id) => {
                let spec = hub.exchange(id)?.spec();
                named(&[vhost(spec.vhost)?, ("exchange", &spec.name), ("type", &spec.kind)])
            }
            Self::Channel(id) => {
                let (connection, channel) = id.find(broker)?;
                labels(&[vhost(connection.vhost()?)?, ("channel", &connections::channel_name(connection, channel))])
            }
            // RabbitMQ too gives a connection this label.
            Self::Connection(id) => labels(&[("channel", &connections::name(broker.connection(id)?))]),
            Self::Vhost(id) => labels(&[vhost(id)?]),
        })
    }
}

/// All objects of one subject.
#[derive(Default)]
struct Group {
    /// Those that get a series each.
    ids: Vec<Id>,
    /// Its counts include the deleted ones.
    sum: Object,
}

pub(super) struct Groups([Group; 5]);

impl Groups {
    pub(super) fn sum(&self, subject: Subject) -> &Object {
        &self.0[subject as usize].sum
    }

    pub(super) async fn gather(app: &App, scope: &Scope) -> Self {
        let (mut groups, engine) = (Self(Default::default()), &*app.engine);
        let vhosts = match scope {
            // Each queue is counted once in a sum over the nodes, as in RabbitMQ.
            _ if !app.node.leads() => Vec::new(),
            Scope::Detailed { vhosts, .. } if !vhosts.is_empty() => {
                let names: Vec<_> = vhosts.iter().collect();
                engine.gather(&names, |broker, name| broker.hub().vhost_named(name).map(|vhost| vhost.id())).await
            }
            _ => walk::vhost_ids(engine).await,
        };
        for ids in vhosts.chunks(BATCH) {
            let retired = engine.gather(ids, |broker, id| {
                broker.hub().vhost(id).map(|vhost| (vhost.retired_queues, vhost.retired_exchanges))
            });
            for (queues, exchanges) in retired.await {
                groups.0[Subject::Queue as usize].sum.counts += &queues;
                groups.0[Subject::Exchange as usize].sum.counts += &exchanges;
            }
            groups.note(app, scope, Subject::Vhost, ids.iter().copied().map(Id::Vhost).collect()).await;
        }
        let (mut queues, mut exchanges) = (walk::queues(vhosts.clone()), walk::exchanges(vhosts.clone()));
        while let Some(ids) = queues.next_page(engine).await {
            groups.note(app, scope, Subject::Queue, ids.into_iter().map(Id::Queue).collect()).await;
        }
        while let Some(ids) = exchanges.next_page(engine).await {
            groups.note(app, scope, Subject::Exchange, ids.into_iter().map(Id::Exchange).collect()).await;
        }
        groups.note_clients(app, scope, &vhosts.into_iter().collect()).await;

        // The counts of closed channels live on in the exchanges and queues that they have used.
        let Counts { published, confirmed, returned, unroutable, .. } = groups.sum(Subject::Exchange).counts;
        let counts = Counts { published, confirmed, returned, unroutable, ..groups.sum(Subject::Queue).counts };
        groups.0[Subject::Channel as usize].sum.counts = counts;
        groups
    }

    async fn note_clients(&mut self, app: &App, scope: &Scope, vhosts: &HashSet<VhostId>) {
        let open = |broker: &mut Broker, id| {
            let connection = broker.connection(id).filter(|it| it.vhost().is_some_and(|id| vhosts.contains(&id)))?;
            Some((id, ChannelId::all_of(broker.hub(), connection)))
        };
        let mut connections = walk::connections();
        while let Some(ids) = connections.next_page(&app.engine).await {
            let (ids, channels): (Vec<_>, Vec<_>) = app.engine.gather(&ids, open).await.into_iter().unzip();
            self.note(app, scope, Subject::Connection, ids.into_iter().map(Id::Connection).collect()).await;
            self.note(app, scope, Subject::Channel, channels.into_iter().flatten().map(Id::Channel).collect()).await;
        }
    }

    /// Adds some objects to their sum, and keeps their ids, as far as the scope needs either.
    async fn note(&mut self, app: &App, scope: &Scope, subject: Subject, ids: Vec<Id>) {
        let group = &mut self.0[subject as usize];
        if !scope.is_detailed() {
            for ids in ids.chunks(BATCH) {
                for object in app.engine.gather(ids, |broker, id| Object::read(app, broker, id)).await {
                    group.sum.add(&object);
                }
                tokio::task::yield_now().await;
            }
        }
        if scope.names_objects() {
            group.ids.extend(ids);
        }
    }

    /// A metric's series have to stand together, so each goes through the objects again.
    pub(super) async fn write(&self, app: &App, out: &mut Writer, scope: &Scope) -> Result<(), Problem> {
        for section in SECTIONS.iter().filter(|section| section.shape == Shape::Summed || scope.names_objects()) {
            let Group { ids, sum } = &self.0[section.subject as usize];
            for (name, help, value) in section.measures {
                let Some(name) = scope.name(name, section.families) else { continue };
                let metric = Metric::begin(out, &name, help, section.kind);
                let is_summed = ids.is_empty() && section.shape == Shape::Summed && !scope.is_detailed();
                if let Some(value) = value(sum).filter(|_| is_summed) {
                    metric.series(out, "", value);
                }
                let read = |broker: &mut Broker, id: Id| {
                    let value = value(&Object::read(app, broker, id)?)?;
                    Some((id.labels(broker, section.shape)?, value))
                };
                for ids in ids.chunks(BATCH) {
                    for (labels, value) in app.engine.gather(ids, read).await {
                        metric.series(out, &labels, value);
                    }
                    out.flush_if_full().await?;
                    tokio::task::coop::consume_budget().await;
                }
            }
        }
        Ok(())
    }
}
