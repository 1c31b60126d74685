//! Writing a scrape as families of series.

use std::fmt::{self, Write};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelValue, LabelValueEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use weirmq_core::Lateness;

use super::measures::{DELIVERY_COUNTERS, PUBLISH_COUNTERS, QUEUE_COUNTERS, QUEUE_GAUGES};
use super::scrape::{Object, Scrape};
use crate::forms::VERSION;
use crate::http::NODE;

/// A label's value. The encoder leaves escaping to its caller.
#[derive(Clone)]
pub(super) struct Escaped(pub(super) String);

impl EncodeLabelValue for Escaped {
    fn encode(&self, encoder: &mut LabelValueEncoder<'_>) -> fmt::Result {
        encoder.write_str(&self.0.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
    }
}

impl Scrape {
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
