//! Putting a message in one queue of a broker that lacks `x-move`, by way of an exchange of the queue's own.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use weirmq_wire::{Method, Table};

use super::link::{Link, QUERY_CHANNEL};
use super::message::Message;

const MAX_NAME_BYTES: usize = 255;

/// Whether the default exchange takes the message to this queue alone, with its key.
pub(super) fn goes_direct(message: &Message, queue: &str) -> bool {
    message.routing_key == queue.as_bytes() && message.header("CC").is_none()
}

pub(super) fn own_exchange(queue: &str) -> String {
    let name = format!("weirmq.moved.{queue}");
    if name.len() <= MAX_NAME_BYTES {
        return name;
    }
    let mut hasher = DefaultHasher::new();
    queue.hash(&mut hasher);
    format!("weirmq.moved.{:016x}", hasher.finish())
}

/// A fanout to one queue keeps any routing key, and makes no copies for `CC`. It stays as long as the queue, because
/// consumers such as Celery publish a retry to the exchange that the message came by.
pub(super) async fn make_own_exchange(link: &mut Link, queue: &str) -> Result<()> {
    let (exchange, arguments, no_wait) = (&own_exchange(queue), Table::default(), false);
    let (kind, passive, durable, auto_delete, internal) = ("fanout", false, true, true, false);
    link.call(
        QUERY_CHANNEL,
        Method::ExchangeDeclare { exchange, kind, passive, durable, auto_delete, internal, no_wait, arguments },
    )
    .await?;
    link.call(QUERY_CHANNEL, Method::QueueBind { queue, exchange, routing_key: "", no_wait, arguments }).await.map(drop)
}
