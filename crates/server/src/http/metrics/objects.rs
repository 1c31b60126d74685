//! The metrics of queues and exchanges: read a slice of the broker's lock at a time, and written as the client reads.

use std::fmt::Write;

use weirmq_core::{Counts, Depth, Destination, Hub};

use super::encode::escape;
use super::measures::{OLDEST_AGE, QUEUE_COUNTERS, QUEUE_GAUGES, SCHEDULED};
use crate::engine::Engine;
use crate::http::Problem;
use crate::http::writer::Writer;

/// So many objects are held at once.
pub(super) const BATCH: usize = 128;

/// A queue or an exchange, or the sum of many. Each has its own share of these fields.
#[derive(Default)]
pub(super) struct Object {
    pub(super) counts: Counts,
    pub(super) depth: Depth,
    pub(super) consumers: u64,
    pub(super) age_ms: u64,
    pub(super) scheduled: u64,
}

impl Object {
    pub(super) fn read(hub: &Hub, id: Destination) -> Option<Self> {
        match id {
            Destination::Queue(id) => hub.queue(id).map(|queue| Self {
                counts: *queue.counts(),
                depth: queue.depth(),
                consumers: queue.consumer_count() as u64,
                age_ms: queue.oldest().map_or(0, |oldest| hub.now().wall.0.saturating_sub(oldest.0)),
                scheduled: 0,
            }),
            Destination::Exchange(id) => hub.exchange(id).map(|exchange| Self {
                counts: *exchange.counts(),
                scheduled: exchange.schedule().count(),
                ..Self::default()
            }),
        }
    }

    /// Of the ages, a sum has the greatest.
    pub(super) fn add(&mut self, other: &Self) {
        self.counts += &other.counts;
        self.depth.ready += other.depth.ready;
        self.depth.retrying += other.depth.retrying;
        self.depth.unacknowledged += other.depth.unacknowledged;
        self.depth.dead_letters_pending += other.depth.dead_letters_pending;
        self.depth.waiting_bytes += other.depth.waiting_bytes;
        self.depth.unacknowledged_bytes += other.depth.unacknowledged_bytes;
        self.consumers += other.consumers;
        self.age_ms = self.age_ms.max(other.age_ms);
        self.scheduled += other.scheduled;
    }
}

/// All queues, or all exchanges.
#[derive(Default)]
pub(super) struct Group {
    /// Those that get a series each. If there is none, the sum gets one.
    pub(super) ids: Vec<Destination>,
    /// Its counts include the deleted ones.
    pub(super) sum: Object,
}

fn labels(hub: &Hub, id: Destination) -> Option<String> {
    let (vhost, subject) = match id {
        Destination::Queue(id) => (hub.queue(id)?.spec().vhost, "queue"),
        Destination::Exchange(id) => (hub.exchange(id)?.spec().vhost, "exchange"),
    };
    let (vhost, name) = (escape(&hub.vhost(vhost).ok()?.spec().name), escape(hub.name_of(id)?));
    Some(["{vhost=\"", &vhost, "\",", subject, "=\"", &name, "\"}"].concat())
}

impl Group {
    /// A family's series have to stand together, so each family goes through the objects again.
    async fn write_family(
        &self,
        engine: &Engine,
        out: &mut Writer,
        (name, help, kind): (&str, &str, &str),
        value: impl Fn(&Object) -> f64 + Sync,
    ) -> Result<(), Problem> {
        let suffix = if kind == "counter" { "_total" } else { "" };
        out.text(&format!("# HELP {name} {help}\n# TYPE {name} {kind}\n"));
        if self.ids.is_empty() {
            out.text(&format!("{name}{suffix} {}\n", value(&self.sum)));
        }
        for ids in self.ids.chunks(BATCH) {
            let series = engine
                .gather(ids, |broker, id| Some((labels(broker.hub(), id)?, value(&Object::read(broker.hub(), id)?))));
            let mut lines = String::new();
            for (labels, value) in series.await {
                writeln!(lines, "{name}{suffix}{labels} {value}").map_err(Problem::unavailable)?;
            }
            out.text(&lines);
            out.pass_on().await?;
        }
        Ok(())
    }
}

pub(super) async fn write(engine: &Engine, out: &mut Writer, queues: &Group, exchanges: &Group) -> Result<(), Problem> {
    for (name, help, value) in QUEUE_GAUGES {
        queues.write_family(engine, out, (name, help, "gauge"), |queue| value(queue) as f64).await?;
    }
    for (name, help, count) in QUEUE_COUNTERS {
        queues.write_family(engine, out, (name, help, "counter"), |queue| count(&queue.counts) as f64).await?;
    }
    let (name, help, age_ms) = OLDEST_AGE;
    queues.write_family(engine, out, (name, help, "gauge"), |queue| age_ms(queue) as f64 / 1000.0).await?;
    let (name, help, scheduled) = SCHEDULED;
    exchanges.write_family(engine, out, (name, help, "gauge"), |exchange| scheduled(exchange) as f64).await
}
