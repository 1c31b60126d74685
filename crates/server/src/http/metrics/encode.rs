//! Writing the metrics of the broker as a whole.

use std::borrow::Cow;
use std::fmt::{self, Write};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelValue, LabelValueEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use weirmq_core::Lateness;

use super::measures::{DELIVERY_COUNTERS, PUBLISH_COUNTERS};
use super::scrape::Scrape;
use crate::forms::VERSION;
use crate::http::NODE;

/// A label's value. The encoder leaves escaping to its caller.
#[derive(Clone)]
struct Escaped(String);

impl EncodeLabelValue for Escaped {
    fn encode(&self, encoder: &mut LabelValueEncoder<'_>) -> fmt::Result {
        encoder.write_str(&escape(&self.0))
    }
}

pub(super) fn escape(label: &str) -> Cow<'_, str> {
    if label.contains(['\\', '"', '\n']) {
        label.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").into()
    } else {
        label.into()
    }
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        use MetricType::{Counter, Gauge, Histogram};
        let [delivering, publishing] = &self.totals;
        let identity = [("rabbitmq_node", NODE), ("rabbitmq_cluster", &self.cluster_name), ("weirmq_version", VERSION)];
        let mut metric = out.encode_descriptor("rabbitmq_identity_info", "The broker's names", None, Gauge)?;
        metric.encode_family(&identity.map(|(name, value)| (name, Escaped(value.to_owned()))))?.encode_gauge(&1i64)?;
        for (name, help, value) in &self.gauges {
            let value = i64::try_from(*value).unwrap_or(i64::MAX);
            out.encode_descriptor(name, help, None, Gauge)?.encode_gauge(&value)?;
        }
        for (measures, counts) in [(PUBLISH_COUNTERS, publishing), (DELIVERY_COUNTERS, delivering)] {
            for (name, help, count) in measures {
                let mut metric = out.encode_descriptor(name, help, None, Counter)?;
                metric.encode_counter::<NoLabelSet, _, u64>(&count(counts), None)?;
            }
        }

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
