//! The metrics that are read off a queue, an exchange, a channel, a connection or a vhost.

use self::Shape::{Each, Summed, Typed};
use super::encode::Kind::{self, Counter, Gauge};
use super::objects::Object;
use super::objects::Subject::{self, Channel, Connection, Exchange, Queue, Vhost};

/// Name, help, and how to read it. An object without a value gets no series.
pub(super) type Measure = (&'static str, &'static str, fn(&Object) -> Option<f64>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// A series for each object, or one for their sum.
    Summed,
    /// A sum would mean nothing, or would be a counter that falls.
    Each,
    /// The same, with the object's type among the labels.
    Typed,
}

pub(super) struct Section {
    pub(super) subject: Subject,
    pub(super) kind: Kind,
    pub(super) shape: Shape,
    /// The names by which `/metrics/detailed` is asked for it.
    pub(super) families: &'static [&'static str],
    pub(super) measures: &'static [Measure],
}

const QUEUE_FAMILIES: &[&str] = &["queue_coarse_metrics", "queue_consumer_count", "queue_metrics"];
const CONSUMER_FAMILIES: &[&str] = &["queue_consumer_count", "queue_metrics"];

fn count(number: u64) -> Option<f64> {
    Some(number as f64)
}

#[rustfmt::skip]
pub(super) const SECTIONS: &[Section] = &[
    Section { subject: Queue, kind: Gauge, shape: Summed, families: &["queue_coarse_metrics"], measures: &[
        ("rabbitmq_queue_messages", "Messages in a queue",
            |it| count(it.depth.ready + it.depth.retrying + it.depth.unacknowledged)),
        ("rabbitmq_queue_messages_ready", "Messages ready for consumers", |it| count(it.depth.ready)),
        ("rabbitmq_queue_messages_unacked", "Messages out with consumers", |it| count(it.depth.unacknowledged)),
    ] },
    Section { subject: Queue, kind: Gauge, shape: Summed, families: CONSUMER_FAMILIES, measures: &[
        ("rabbitmq_queue_consumers", "Consumers of a queue", |it| count(it.consumers)),
    ] },
    Section { subject: Queue, kind: Gauge, shape: Summed, families: &["queue_metrics"], measures: &[
        ("rabbitmq_queue_messages_bytes", "Bytes of all bodies",
            |it| count(it.depth.waiting_bytes + it.depth.unacknowledged_bytes)),
        ("rabbitmq_queue_messages_ready_bytes", "Bytes of waiting bodies", |it| count(it.depth.waiting_bytes)),
        ("rabbitmq_queue_messages_unacked_bytes", "Bytes of bodies out with consumers",
            |it| count(it.depth.unacknowledged_bytes)),
        ("rabbitmq_queue_messages_persistent", "Messages that survive a restart", |it| count(it.persistent)),
        ("rabbitmq_queue_messages_persistent_bytes", "Bytes of their bodies", |it| count(it.depth.durable_bytes)),
        ("rabbitmq_queue_process_memory_bytes", "The memory that a queue takes", |it| count(it.memory_bytes)),
        ("rabbitmq_queue_consumer_utilisation", "The share of the time with a free consumer", |it| Some(it.capacity)),
        ("weirmq_queue_messages_retrying", "Messages waiting out a retry delay", |it| count(it.depth.retrying)),
        ("weirmq_stream_messages", "The ready messages that streams keep", |it| count(it.in_streams)),
        ("weirmq_queue_dead_letters_pending", "Dead letters yet to reach their target",
            |it| count(it.depth.dead_letters_pending)),
        ("weirmq_queue_oldest_message_age_seconds", "How long the oldest waiting message has waited",
            |it| Some(it.age_ms as f64 / 1000.0)),
    ] },
    Section { subject: Queue, kind: Gauge, shape: Each, families: &["queue_metrics"], measures: &[
        ("rabbitmq_queue_consumer_capacity", "The share of the time with a free consumer", |it| Some(it.capacity)),
        ("rabbitmq_queue_head_message_timestamp", "The timestamp of the first message", |it| count(it.head_timestamp?)),
    ] },
    Section { subject: Queue, kind: Gauge, shape: Typed, families: QUEUE_FAMILIES, measures: &[
        ("rabbitmq_queue_info", "The type of a queue", |it| count(it.objects)),
    ] },
    Section { subject: Queue, kind: Counter, shape: Summed, families: &["queue_exchange_metrics"], measures: &[
        ("rabbitmq_queue_messages_published", "Messages taken by a queue", |it| count(it.counts.published)),
    ] },
    Section { subject: Queue, kind: Counter, shape: Summed, families: &["queue_delivery_metrics"], measures: &[
        ("rabbitmq_queue_messages_delivered_ack", "Deliveries that need an ack", |it| count(it.counts.delivered)),
        ("rabbitmq_queue_messages_delivered", "Deliveries that need none", |it| count(it.counts.delivered_no_ack)),
        ("rabbitmq_queue_messages_redelivered", "Redeliveries", |it| count(it.counts.redelivered)),
        ("rabbitmq_queue_messages_acked", "Acknowledgements", |it| count(it.counts.acked)),
        ("rabbitmq_queue_get_ack", "Gets that need an ack", |it| count(it.counts.got)),
        ("rabbitmq_queue_get", "Gets that need none", |it| count(it.counts.got_no_ack)),
        ("rabbitmq_queue_get_empty", "Gets that found nothing", |it| count(it.counts.got_empty)),
    ] },
    Section { subject: Exchange, kind: Counter, shape: Summed, families: &["exchange_metrics"], measures: &[
        ("rabbitmq_exchange_messages_published", "Messages from publishers", |it| count(it.counts.published)),
        ("rabbitmq_exchange_messages_confirmed", "Those with a confirm", |it| count(it.counts.confirmed)),
        ("rabbitmq_exchange_messages_unroutable_returned", "Unroutable and returned", |it| count(it.counts.returned)),
        ("rabbitmq_exchange_messages_unroutable_dropped", "Unroutable and dropped", |it| count(it.counts.unroutable)),
    ] },
    Section { subject: Exchange, kind: Gauge, shape: Summed, families: &["exchange_metrics"], measures: &[
        ("weirmq_scheduled_messages", "Pending scheduled messages", |it| count(it.scheduled)),
    ] },
    Section { subject: Exchange, kind: Gauge, shape: Typed, families: &["exchange_bindings"], measures: &[
        ("rabbitmq_cluster_exchange_bindings", "The bindings of an exchange", |it| count(it.bindings)),
    ] },
    Section { subject: Exchange, kind: Gauge, shape: Typed, families: &["exchange_names"], measures: &[
        ("rabbitmq_cluster_exchange_name", "1 for each exchange", |it| count(it.objects)),
    ] },
    Section { subject: Vhost, kind: Gauge, shape: Each, families: &["vhost_status"], measures: &[
        ("rabbitmq_cluster_vhost_status", "1 for each vhost, since none can stop", |it| count(it.objects)),
    ] },
    Section { subject: Channel, kind: Gauge, shape: Summed, families: &["channel_metrics"], measures: &[
        ("rabbitmq_channel_consumers", "Consumers of a channel", |it| count(it.consumers)),
        ("rabbitmq_channel_messages_unacked", "Deliveries that a channel holds", |it| count(it.depth.unacknowledged)),
        ("rabbitmq_channel_messages_unconfirmed", "Publishes that wait for their confirm", |it| count(it.unconfirmed)),
        ("rabbitmq_channel_messages_uncommitted", "Publishes in an open transaction",
            |it| count(it.uncommitted_publishes)),
        ("rabbitmq_channel_acks_uncommitted", "Acks in an open transaction", |it| count(it.uncommitted_acks)),
        ("rabbitmq_consumer_prefetch", "The prefetch of each new consumer", |it| count(it.consumer_prefetch)),
        ("rabbitmq_channel_prefetch", "The prefetch of a whole channel", |it| count(it.channel_prefetch)),
    ] },
    Section { subject: Channel, kind: Counter, shape: Summed, families: &["channel_exchange_metrics"], measures: &[
        ("rabbitmq_channel_messages_published", "Messages from publishers", |it| count(it.counts.published)),
        ("rabbitmq_channel_messages_confirmed", "Those with a confirm", |it| count(it.counts.confirmed)),
        ("rabbitmq_channel_messages_unroutable_returned", "Unroutable and returned", |it| count(it.counts.returned)),
        ("rabbitmq_channel_messages_unroutable_dropped", "Unroutable and dropped", |it| count(it.counts.unroutable)),
    ] },
    Section { subject: Channel, kind: Counter, shape: Summed, families: &["channel_queue_metrics"], measures: &[
        ("rabbitmq_channel_messages_delivered_ack", "Deliveries that need an ack", |it| count(it.counts.delivered)),
        ("rabbitmq_channel_messages_delivered", "Deliveries that need none", |it| count(it.counts.delivered_no_ack)),
        ("rabbitmq_channel_messages_redelivered", "Redeliveries", |it| count(it.counts.redelivered)),
        ("rabbitmq_channel_messages_acked", "Acknowledgements", |it| count(it.counts.acked)),
        ("rabbitmq_channel_get_ack", "Gets that need an ack", |it| count(it.counts.got)),
        ("rabbitmq_channel_get", "Gets that need none", |it| count(it.counts.got_no_ack)),
        ("rabbitmq_channel_get_empty", "Gets that found nothing", |it| count(it.counts.got_empty)),
    ] },
    Section { subject: Connection, kind: Gauge, shape: Summed, families: &["connection_metrics"], measures: &[
        ("rabbitmq_connection_channels", "Channels of a connection", |it| count(it.channels)),
    ] },
    Section { subject: Connection, kind: Counter, shape: Each, families: &["connection_coarse_metrics"], measures: &[
        ("rabbitmq_connection_incoming_bytes", "Bytes received", |it| count(it.received_bytes)),
        ("rabbitmq_connection_outgoing_bytes", "Bytes sent", |it| count(it.sent_bytes)),
    ] },
];
