//! Collecting the figures, a slice of the broker's lock at a time.

use std::fmt;

use weirmq_core::{Counts, Destination, Lateness};

use super::objects::{BATCH, Group, Object};
use crate::http::App;
use crate::walk;

/// The broker at one moment.
pub(super) struct Scrape {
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
    /// Also returns the queues and the exchanges.
    pub(super) async fn take(app: &App) -> (Self, [Group; 2]) {
        let (mut queues, mut exchanges) = (Group::default(), Group::default());
        let (cluster_name, lateness) = {
            let broker = app.engine.lock();
            (broker.hub().cluster_name().to_owned(), *broker.hub().lateness())
        };
        let (vhosts, connections) =
            (walk::vhost_ids(&app.engine).await, walk::connections().collect(&app.engine).await);
        for id in &vhosts {
            if let Ok(vhost) = app.engine.lock().hub().vhost(*id) {
                queues.sum.counts += &vhost.retired_queues;
                exchanges.sum.counts += &vhost.retired_exchanges;
            }
            tokio::task::coop::consume_budget().await;
        }
        walk::queues(vhosts.clone()).for_each(&app.engine, |id| queues.ids.push(Destination::Queue(id))).await;
        walk::exchanges(vhosts).for_each(&app.engine, |id| exchanges.ids.push(Destination::Exchange(id))).await;
        for Group { ids, sum } in [&mut queues, &mut exchanges] {
            for ids in ids.chunks(BATCH) {
                for object in app.engine.gather(ids, |broker, id| Object::read(broker.hub(), id)).await {
                    sum.add(&object);
                }
                tokio::task::yield_now().await;
            }
        }
        let channels = app
            .engine
            .gather(&connections, |broker, id| {
                broker.connection(id).filter(|it| it.vhost().is_some()).map(|it| it.channels().len() as u64)
            })
            .await;
        let (resources, usage) = (app.engine.resources(), app.engine.usage());
        let measured = resources.measured;
        let gauges = vec![
            ("rabbitmq_connections", "Open connections", channels.len() as u64),
            ("rabbitmq_channels", "Open channels", channels.iter().sum()),
            ("rabbitmq_consumers", "Consumers", queues.sum.consumers),
            ("rabbitmq_queues", "Queues", queues.ids.len() as u64),
            ("rabbitmq_process_resident_memory_bytes", "Memory in use", measured.memory_bytes),
            ("rabbitmq_resident_memory_limit_bytes", "The memory high watermark", measured.memory_limit_bytes),
            ("rabbitmq_disk_space_available_bytes", "Free space for the data directory", measured.disk_free_bytes),
            ("rabbitmq_disk_space_available_limit_bytes", "The limit on free space", measured.disk_limit_bytes),
            ("rabbitmq_alarms_memory_used_watermark", "1 during a memory alarm", resources.has_memory_alarm().into()),
            ("rabbitmq_alarms_free_disk_space_watermark", "1 during a disk alarm", resources.has_disk_alarm().into()),
            ("rabbitmq_process_max_fds", "The limit on open files", app.node.admission.file_limit),
            ("weirmq_data_bytes", "The size of the data directory", usage.total_bytes()),
            ("weirmq_uptime_seconds", "The time since the start", app.engine.clock.now().uptime.0 / 1_000_000_000),
        ];
        let totals = [queues.sum.counts, exchanges.sum.counts];
        (Self { totals, gauges, cluster_name, lateness }, [queues, exchanges])
    }
}
