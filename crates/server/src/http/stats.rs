//! Counters with their rates, under RabbitMQ's names.

use serde_json::{Map, Value, json};
use weirmq_core::{Activity, Counts, VhostId};

use super::App;
use crate::forms::json::merged;
use crate::monitor::{Before, Counter, Reading};
use crate::walk;

/// So many readings are held at once.
const BATCH: usize = 128;

type Field<T = Counts> = (&'static str, fn(&T) -> u64);

const CHURN: &[Field<Activity>] = &[
    ("connection_created", |activity| activity.connections_opened),
    ("connection_closed", |activity| activity.connections_closed),
    ("channel_created", |activity| activity.channels_opened),
    ("channel_closed", |activity| activity.channels_closed),
    ("queue_declared", |activity| activity.queues_declared),
    ("queue_created", |activity| activity.queues_created),
    ("queue_deleted", |activity| activity.queues_deleted),
];

pub(super) const PUBLISHING: &[Field] = &[
    ("publish", |counts| counts.published),
    ("confirm", |counts| counts.confirmed),
    ("return_unroutable", |counts| counts.returned),
    ("drop_unroutable", |counts| counts.unroutable),
];

pub(super) const DELIVERING: &[Field] = &[
    ("deliver", |counts| counts.delivered),
    ("deliver_no_ack", |counts| counts.delivered_no_ack),
    ("get", |counts| counts.got),
    ("get_no_ack", |counts| counts.got_no_ack),
    ("get_empty", |counts| counts.got_empty),
    ("deliver_get", Counts::handed_out),
    ("redeliver", |counts| counts.redelivered),
    ("ack", |counts| counts.acked),
];

pub(super) const QUEUEING: &[Field] = &[
    ("publish", |counts| counts.published),
    ("duplicate", |counts| counts.duplicates),
    ("expire", |counts| counts.expired),
    ("dead_letter", |counts| counts.dead_lettered),
    ("drop_dead_letter", |counts| counts.dead_letters_dropped),
];

pub(super) const ROUTING: &[Field] = &[
    ("publish_in", |counts| counts.published),
    ("publish_out", |counts| counts.routed),
    ("duplicate", |counts| counts.duplicates),
    ("drop_unroutable", |counts| counts.unroutable),
];

/// Numbers with their rates, which add up over queues or exchanges.
#[derive(Default)]
pub(super) struct Sums(Vec<(&'static str, u64, f64)>);

impl Sums {
    fn add(&mut self, name: &'static str, count: u64, rate: f64) {
        match self.0.iter_mut().find(|(known, ..)| *known == name) {
            Some(sum) => *sum = (name, sum.1 + count, sum.2 + rate),
            None => self.0.push((name, count, rate)),
        }
    }

    pub(super) fn add_counts<T>(&mut self, fields: &[Field<T>], now: &T, before: Before<T>) -> &mut Self {
        fields.iter().for_each(|(name, count)| self.add(name, count(now), before.rate(count(now), count)));
        self
    }

    pub(super) fn add_depth(&mut self, now: &Reading, retrying: u64, before: Before<Reading>) -> &mut Self {
        let both = |reading: &Reading| reading.ready + reading.unacknowledged;
        self.add("messages", both(now) + retrying, before.rate(both(now), both));
        self.add("messages_ready", now.ready, before.rate(now.ready, |then| then.ready));
        self.add(
            "messages_unacknowledged",
            now.unacknowledged,
            before.rate(now.unacknowledged, |then| then.unacknowledged),
        );
        self
    }

    pub(super) fn render(&self) -> Value {
        let fields = self.0.iter().flat_map(|(name, count, rate)| {
            [
                ((*name).to_owned(), (*count).into()),
                (format!("{name}_details"), json!({"rate": (rate * 100.0).round() / 100.0})),
            ]
        });
        fields.collect::<Map<_, _>>().into()
    }
}

/// How many connections, channels and queues have come and gone.
pub(super) fn churn(app: &App) -> Value {
    let now = *app.engine.lock().hub().activity();
    Sums::default().add_counts(CHURN, &now, app.monitor.activity_before(app.engine.clock.now().uptime)).render()
}

impl Before<Reading> {
    pub(super) fn counts(self) -> Before<Counts> {
        Before { value: self.value.counts, seconds: self.seconds }
    }
}

/// The sums over some vhosts.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) depth: Sums,
    pub(super) message_stats: Sums,
    pub(super) queues: usize,
    pub(super) exchanges: usize,
    pub(super) consumers: usize,
    pub(super) scheduled: u64,
    /// The part of the ready messages that streams keep.
    pub(super) in_streams: u64,
}

impl Totals {
    pub(super) async fn gather(app: &App, vhosts: Vec<VhostId>) -> Self {
        let (mut totals, engine, monitor) = (Self::default(), &app.engine, &app.monitor);
        totals.depth.add_depth(&Reading::default(), 0, Before::default());
        for ids in vhosts.chunks(BATCH) {
            let retired = engine.gather(ids, |broker, id| {
                broker.hub().vhost(id).map(|vhost| (vhost.retired_queues, vhost.retired_exchanges))
            });
            let still = |counts| Before { value: counts, seconds: 1.0 };
            for (queues, exchanges) in retired.await {
                totals.message_stats.add_counts(DELIVERING, &queues, still(queues));
                totals.message_stats.add_counts(PUBLISHING, &exchanges, still(exchanges));
            }
            tokio::task::coop::consume_budget().await;
        }
        let mut walk = walk::queues(vhosts.clone());
        while let Some(queues) = walk.next_page(engine).await {
            totals.queues += queues.len();
            for ids in queues.chunks(BATCH) {
                let read = engine.gather(ids, |broker, id| {
                    let queue = broker.hub().queue(id)?;
                    Some((id, Reading::of(broker, queue), queue.depth().retrying, queue.is_stream()))
                });
                let (read, now) = (read.await, engine.clock.now().uptime);
                for (id, reading, retrying, is_stream) in read {
                    let before = monitor.queue_before(id, now);
                    totals.depth.add_depth(&reading, retrying, before);
                    totals.message_stats.add_counts(DELIVERING, &reading.counts, before.counts());
                    totals.consumers += reading.consumers;
                    totals.in_streams += if is_stream { reading.ready } else { 0 };
                }
                tokio::task::yield_now().await;
            }
        }
        let mut walk = walk::exchanges(vhosts);
        while let Some(exchanges) = walk.next_page(engine).await {
            totals.exchanges += exchanges.len();
            for ids in exchanges.chunks(BATCH) {
                let read = engine.gather(ids, |broker, id| {
                    broker.hub().exchange(id).map(|exchange| (id, *exchange.counts(), exchange.schedule().count()))
                });
                let (read, now) = (read.await, engine.clock.now().uptime);
                for (id, counts, scheduled) in read {
                    let before = monitor.counts_before(Counter::Exchange(id), now);
                    totals.message_stats.add_counts(PUBLISHING, &counts, before);
                    totals.scheduled += scheduled;
                }
                tokio::task::yield_now().await;
            }
        }
        totals
    }

    /// As a vhost shows them.
    pub(super) fn render(&self) -> Value {
        merged(self.depth.render(), json!({"message_stats": self.message_stats.render()}))
    }
}
