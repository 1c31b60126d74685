//! Collecting the figures, a slice of the broker's lock at a time.

use std::fmt;

use weirmq_core::{Counts, Depth, Lateness};

use super::encode::Escaped;
use crate::http::App;

/// A queue or an exchange. Each has its own share of these fields.
#[derive(Default)]
pub(super) struct Object {
    pub(super) labels: Vec<(&'static str, Escaped)>,
    pub(super) counts: Counts,
    pub(super) depth: Depth,
    pub(super) consumers: u64,
    pub(super) age_ms: u64,
    pub(super) scheduled: u64,
}

/// The broker at one moment.
pub(super) struct Scrape {
    pub(super) is_per_object: bool,
    pub(super) queues: Vec<Object>,
    pub(super) exchanges: Vec<Object>,
    /// Over all queues and over all exchanges, the deleted ones included.
    pub(super) totals: [Counts; 2],
    pub(super) gauges: Vec<(&'static str, &'static str, u64)>,
    pub(super) cluster_name: String,
    pub(super) lateness: Lateness,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Scrape {
    pub(super) async fn take(app: &App, is_per_object: bool) -> Self {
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
            ("rabbitmq_process_max_fds", "The limit on open files", app.node.admission.file_limit),
            ("weirmq_data_bytes", "The size of the data directory", usage.total_bytes()),
            ("weirmq_uptime_seconds", "The time since the start", app.engine.clock.now().uptime.0 / 1_000_000_000),
        ];
        Self { is_per_object, queues, exchanges, totals, gauges, cluster_name, lateness }
    }
}
