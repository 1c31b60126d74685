//! The metrics that are read off a queue or its counts: name, help, and how.

use weirmq_core::Counts;

use super::objects::Object;

type Measure<T> = (&'static str, &'static str, fn(&T) -> u64);

pub(super) const QUEUE_GAUGES: &[Measure<Object>] = &[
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

/// Read in milliseconds.
pub(super) const OLDEST_AGE: Measure<Object> =
    ("weirmq_queue_oldest_message_age_seconds", "How long the oldest waiting message has waited", |queue| queue.age_ms);

pub(super) const SCHEDULED: Measure<Object> =
    ("weirmq_scheduled_messages", "Pending scheduled messages", |exchange| exchange.scheduled);

pub(super) const QUEUE_COUNTERS: &[Measure<Counts>] = &[
    ("rabbitmq_queue_messages_published", "Messages taken by a queue", |counts| counts.published),
    ("rabbitmq_queue_messages_delivered_ack", "Deliveries that need an acknowledgement", |counts| counts.delivered),
    ("rabbitmq_queue_messages_delivered", "Deliveries that need none", |counts| counts.delivered_no_ack),
    ("rabbitmq_queue_messages_redelivered", "Redeliveries", |counts| counts.redelivered),
    ("rabbitmq_queue_messages_acked", "Acknowledgements", |counts| counts.acked),
];

/// Over all exchanges.
pub(super) const PUBLISH_COUNTERS: &[Measure<Counts>] = &[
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
pub(super) const DELIVERY_COUNTERS: &[Measure<Counts>] = &[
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
