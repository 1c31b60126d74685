//! `/metrics`, under the names of RabbitMQ's plugin where the meaning is the same.

use std::fmt::{self, Write};
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelValue, LabelValueEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use weirmq_core::{Counts, Depth, Lateness};

use super::{App, NODE, Problem, Tag, VERSION, Visitor, login};
use crate::server::Service;

/// A queue or an exchange. Each has its own share of these fields.
#[derive(Default)]
struct Object {
    labels: Vec<(&'static str, Escaped)>,
    counts: Counts,
    depth: Depth,
    consumers: u64,
    age_ms: u64,
    scheduled: u64,
}

type Measure<T> = (&'static str, &'static str, fn(&T) -> u64);

const QUEUE_GAUGES: &[Measure<Object>] = &[
    ("rabbitmq_queue_messages", "Messages in a queue", |queue| {
        queue.depth.ready + queue.depth.retrying + queue.depth.unacknowledged
    }),
    ("rabbitmq_queue_messages_ready", "Messages ready for consumers", |queue| queue.depth.ready),
    ("rabbitmq_queue_messages_unacked", "Messages out with consumers", |queue| queue.depth.unacknowledged),
    ("rabbitmq_queue_messages_bytes", "Bytes of all bodies", |queue| {
        queue.depth.waiting_bytes + queue.depth.unacknowledged_bytes
    }),
    ("rabbitmq_queue_messages_ready_bytes", "Bytes of waiting bodies", |queue| queue.depth.waiting_bytes),
    ("rabbitmq_queue_messages_unacked_bytes", "Bytes of bodies out with consumers", |queue| {
        queue.depth.unacknowledged_bytes
    }),
    ("rabbitmq_queue_consumers", "Consumers of a queue", |queue| queue.consumers),
    ("weirmq_queue_messages_retrying", "Messages waiting out a retry delay", |queue| queue.depth.retrying),
    ("weirmq_queue_dead_letters_pending", "Dead letters yet to reach their target", |queue| {
        queue.depth.dead_letters_pending
    }),
];

const QUEUE_COUNTERS: &[Measure<Counts>] = &[
    ("rabbitmq_queue_messages_published", "Messages taken by a queue", |counts| counts.published),
    ("rabbitmq_queue_messages_delivered_ack", "Deliveries that need an acknowledgement", |counts| counts.delivered),
    ("rabbitmq_queue_messages_delivered", "Deliveries that need none", |counts| counts.delivered_no_ack),
    ("rabbitmq_queue_messages_redelivered", "Redeliveries", |counts| counts.redelivered),
    ("rabbitmq_queue_messages_acked", "Acknowledgements", |counts| counts.acked),
];

/// Over all exchanges.
const PUBLISH_COUNTERS: &[Measure<Counts>] = &[
    ("rabbitmq_global_messages_received", "Messages from publishers", |counts| counts.published),
    ("rabbitmq_global_messages_confirmed", "Messages confirmed to publishers", |counts| counts.confirmed),
    ("rabbitmq_global_messages_routed", "Copies routed to queues", |counts| counts.routed),
    ("rabbitmq_global_messages_unroutable_dropped", "Unroutable messages that were dropped", |counts| {
        counts.unroutable
    }),
    ("rabbitmq_global_messages_unroutable_returned", "Unroutable messages that were returned", |counts| {
        counts.returned
    }),
];

/// Over all queues.
const DELIVERY_COUNTERS: &[Measure<Counts>] = &[
    ("rabbitmq_global_messages_delivered", "Messages delivered or fetched", Counts::handed_out),
    ("rabbitmq_global_messages_delivered_consume_manual_ack", "Deliveries that need an acknowledgement", |counts| {
        counts.delivered
    }),
    ("rabbitmq_global_messages_delivered_consume_auto_ack", "Deliveries that need none", |counts| {
        counts.delivered_no_ack
    }),
    ("rabbitmq_global_messages_delivered_get_manual_ack", "Gets that need an acknowledgement", |counts| counts.got),
    ("rabbitmq_global_messages_delivered_get_auto_ack", "Gets that need none", |counts| counts.got_no_ack),
    ("rabbitmq_global_messages_get_empty", "Gets that found nothing", |counts| counts.got_empty),
    ("rabbitmq_global_messages_redelivered", "Redeliveries", |counts| counts.redelivered),
    ("rabbitmq_global_messages_acknowledged", "Acknowledgements", |counts| counts.acked),
    ("rabbitmq_global_messages_dead_lettered_expired", "Messages that expired", |counts| counts.expired),
    ("rabbitmq_global_messages_dead_lettered_rejected", "Messages that consumers rejected", |counts| counts.rejected),
    ("rabbitmq_global_messages_dead_lettered_maxlen", "Messages that a length limit pushed out", |counts| {
        counts.overflowed
    }),
    ("rabbitmq_global_messages_dead_lettered_delivery_limit", "Messages that ran out of attempts", |counts| {
        counts.exhausted
    }),
];

/// A label's value. The encoder leaves escaping to its caller.
#[derive(Clone)]
struct Escaped(String);

impl EncodeLabelValue for Escaped {
    fn encode(&self, encoder: &mut LabelValueEncoder<'_>) -> fmt::Result {
        encoder.write_str(&self.0.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
    }
}

/// The broker at one moment.
struct Scrape {
    is_per_object: bool,
    queues: Vec<Object>,
    exchanges: Vec<Object>,
    /// Over all queues and over all exchanges, the deleted ones included.
    totals: [Counts; 2],
    gauges: Vec<(&'static str, &'static str, u64)>,
    cluster_name: String,
    lateness: Lateness,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Scrape {
    async fn take(app: &App, is_per_object: bool) -> Self {
        let (mut totals, mut queues, mut exchanges) = ([Counts::default(); 2], Vec::new(), Vec::new());
        let (connections, cluster_name, lateness) = {
            let broker = app.engine.lock();
            for vhost in broker.hub().vhosts() {
                totals[0] += &vhost.retired_queues;
                totals[1] += &vhost.retired_exchanges;
                queues.extend(vhost.unordered_queue_ids());
                exchanges.extend(vhost.exchange_ids());
            }
            (broker.connection_ids(), broker.hub().cluster_name().to_owned(), *broker.hub().lateness())
        };
        let labels = |hub: &weirmq_core::Hub, vhost, subject, name: &str| match hub.vhost(vhost) {
            Ok(vhost) if is_per_object => {
                vec![("vhost", Escaped(vhost.spec().name.clone())), (subject, Escaped(name.to_owned()))]
            }
            _ => Vec::new(),
        };
        let queues = app.engine.gather(&queues, |broker, id| {
            let (hub, queue) = (broker.hub(), broker.hub().queue(id)?);
            let (labels, age_ms) = (
                labels(hub, queue.spec().vhost, "queue", &queue.spec().name),
                queue.oldest().map_or(0, |oldest| hub.now().wall.0.saturating_sub(oldest.0)),
            );
            Some(Object {
                labels,
                counts: *queue.counts(),
                depth: queue.depth(),
                consumers: queue.consumer_count() as u64,
                age_ms,
                scheduled: 0,
            })
        });
        let exchanges = app.engine.gather(&exchanges, |broker, id| {
            let exchange = broker.hub().exchange(id)?;
            let labels = labels(broker.hub(), exchange.spec().vhost, "exchange", &exchange.spec().name);
            Some(Object {
                labels,
                counts: *exchange.counts(),
                scheduled: exchange.schedule().count(),
                ..Object::default()
            })
        });
        let (queues, exchanges) = (queues.await, exchanges.await);
        totals
            .iter_mut()
            .zip([&queues, &exchanges])
            .for_each(|(total, objects)| objects.iter().for_each(|object| *total += &object.counts));
        let channels = app
            .engine
            .gather(&connections, |broker, id| {
                broker.connection(id).filter(|it| it.vhost().is_some()).map(|it| it.channels().len() as u64)
            })
            .await;
        let (resources, usage) = (*app.engine.resources.lock(), *app.engine.usage.lock());
        let gauges = vec![
            ("rabbitmq_connections", "Open connections", channels.len() as u64),
            ("rabbitmq_channels", "Open channels", channels.iter().sum()),
            ("rabbitmq_consumers", "Consumers", queues.iter().map(|queue| queue.consumers).sum()),
            ("rabbitmq_queues", "Queues", queues.len() as u64),
            ("rabbitmq_process_resident_memory_bytes", "Memory in use", resources.memory_bytes),
            ("rabbitmq_resident_memory_limit_bytes", "The memory high watermark", resources.memory_limit_bytes),
            ("rabbitmq_disk_space_available_bytes", "Free space for the data directory", resources.disk_free_bytes),
            ("rabbitmq_disk_space_available_limit_bytes", "The limit on free space", resources.disk_limit_bytes),
            ("rabbitmq_alarms_memory_used_watermark", "1 during a memory alarm", resources.has_memory_alarm().into()),
            ("rabbitmq_alarms_free_disk_space_watermark", "1 during a disk alarm", resources.has_disk_alarm().into()),
            ("rabbitmq_process_max_fds", "The limit on open files", app.server.admission.file_limit),
            ("weirmq_data_bytes", "The size of the data directory", usage.total_bytes()),
            ("weirmq_uptime_seconds", "The time since the start", app.engine.clock.now().uptime.0 / 1_000_000_000),
        ];
        Self { is_per_object, queues, exchanges, totals, gauges, cluster_name, lateness }
    }

    /// One series for each object, or `total` alone.
    fn family(
        &self,
        out: &mut DescriptorEncoder<'_>,
        (name, help, kind): (&str, &str, MetricType),
        objects: &[Object],
        total: f64,
        value: impl Fn(&Object) -> f64,
    ) -> fmt::Result {
        let mut metric = out.encode_descriptor(name, help, None, kind)?;
        let put = |metric: &mut prometheus_client::encoding::MetricEncoder<'_>, value: f64| match kind {
            MetricType::Counter => metric.encode_counter::<NoLabelSet, _, u64>(&(value as u64), None),
            _ if value.fract() == 0.0 => metric.encode_gauge(&(value as i64)),
            _ => metric.encode_gauge(&value),
        };
        match self.is_per_object && !objects.is_empty() {
            true => {
                objects.iter().try_for_each(|object| put(&mut metric.encode_family(&object.labels)?, value(object)))
            }
            false => put(&mut metric, total),
        }
    }
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        use MetricType::{Counter, Gauge, Histogram};
        let ([delivering, publishing], queues) = (&self.totals, &self.queues);
        let identity = [("rabbitmq_node", NODE), ("rabbitmq_cluster", &self.cluster_name), ("weirmq_version", VERSION)];
        let mut metric = out.encode_descriptor("rabbitmq_identity_info", "The broker's names", None, Gauge)?;
        metric.encode_family(&identity.map(|(name, value)| (name, Escaped(value.to_owned()))))?.encode_gauge(&1i64)?;
        for (name, help, value) in &self.gauges {
            self.family(&mut out, (name, help, Gauge), &[], *value as f64, |_| 0.0)?;
        }
        for (name, help, value) in QUEUE_GAUGES {
            self.family(
                &mut out,
                (name, help, Gauge),
                queues,
                queues.iter().map(value).sum::<u64>() as f64,
                |queue| value(queue) as f64,
            )?;
        }
        for (name, help, count) in QUEUE_COUNTERS {
            self.family(&mut out, (name, help, Counter), queues, count(delivering) as f64, |queue| {
                count(&queue.counts) as f64
            })?;
        }
        for (measures, counts) in [(PUBLISH_COUNTERS, publishing), (DELIVERY_COUNTERS, delivering)] {
            measures.iter().try_for_each(|(name, help, count)| {
                self.family(&mut out, (name, help, Counter), &[], count(counts) as f64, |_| 0.0)
            })?;
        }
        let age = |queue: &Object| queue.age_ms as f64 / 1000.0;
        let about =
            ("weirmq_queue_oldest_message_age_seconds", "How long the oldest waiting message has waited", Gauge);
        self.family(&mut out, about, queues, queues.iter().map(age).fold(0.0, f64::max), age)?;
        let scheduled = |exchange: &Object| exchange.scheduled as f64;
        self.family(
            &mut out,
            ("weirmq_scheduled_messages", "Pending scheduled messages", Gauge),
            &self.exchanges,
            self.exchanges.iter().map(scheduled).sum(),
            scheduled,
        )?;

        let drops = [
            ("unroutable", publishing.unroutable),
            ("duplicate", publishing.duplicates + delivering.duplicates),
            ("queue_full", delivering.refused),
            ("dead_letter_unroutable", delivering.dead_letters_dropped),
            ("no_dead_letter_exchange", delivering.discarded),
        ];
        let mut metric = out.encode_descriptor(
            "weirmq_messages_dropped",
            "Messages that no consumer will get, by reason",
            None,
            Counter,
        )?;
        drops.iter().try_for_each(|(reason, count)| {
            metric.encode_family(&[("reason", *reason)])?.encode_counter::<NoLabelSet, _, u64>(count, None)
        })?;

        let Lateness { counts, total_ms } = self.lateness;
        let bounds = Lateness::BOUNDS_MS.map(|bound_ms| bound_ms as f64 / 1000.0).into_iter().chain([f64::MAX]);
        let mut metric =
            out.encode_descriptor("weirmq_timer_lateness_seconds", "How late timers have fired", None, Histogram)?;
        metric.encode_histogram::<NoLabelSet>(
            total_ms as f64 / 1000.0,
            counts.iter().sum(),
            &bounds.zip(counts).collect::<Vec<_>>(),
            None,
        )
    }
}

async fn respond(app: &App, is_per_object: bool) -> Response {
    let mut registry = Registry::default();
    registry.register(
        "weirmq_sync_seconds",
        "The time to write and sync a batch of the journal",
        app.engine.sync_seconds.clone(),
    );
    registry.register_collector(Box::new(Scrape::take(app, is_per_object).await));
    let encode = move || {
        let mut body = String::new();
        text::encode(&mut body, &registry).map(|()| body).map_err(Problem::unavailable)
    };
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], app.in_turn(encode).await)
        .into_response()
}

/// Totals name no queue, so they need no login.
pub(super) async fn totals(State(app): State<Arc<App>>) -> Response {
    respond(&app, false).await
}

/// As in RabbitMQ, a listener that exists for Prometheus asks for no login.
pub(super) async fn per_object(
    State(app): State<Arc<App>>,
    Extension(visitor): Extension<Visitor>,
    parts: Parts,
) -> Result<Response, Response> {
    if visitor.service != Service::Metrics && !Tag::Monitoring.is_held_by(&login::identify(&app, &parts).await?.1) {
        return Err(Problem::denied("Not monitor user").into_response());
    }
    Ok(respond(&app, true).await)
}
