//! Retry-After: asking the broker to let a delivery wait, and with it perhaps its key or its queue.

use std::time::Duration;

use lapin::options::{BasicPublishOptions, ExchangeDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, ExchangeKind};

use crate::broker::Link;
use crate::field::whole_ms;
use crate::publisher::MAX_DELAY;
use crate::{Queue, Result};

const EXCHANGE: &str = "amq.retry-after";

/// What waits after a [`Verdict::RetryAfter`](crate::Verdict::RetryAfter). Messages that the broker has sent already
/// still reach the handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RetryScope {
    /// This message alone.
    Message,
    /// Every message of its fairness key. Unless the worker's [`Queue`] has a
    /// [`fairness_key`](Queue::fairness_key), this message alone.
    Key,
    /// The whole queue, and the other queues of its rate group.
    Queue,
}

/// A request that the broker will accept.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) wait: Duration,
    pub(super) scope: RetryScope,
}

impl Request {
    /// A refusal would close the channel, and the message would be back at once.
    pub(super) fn new(wait: Duration, mut scope: RetryScope, queue: &Queue) -> Self {
        if scope == RetryScope::Key && !queue.has("x-fairness-key") {
            tracing::warn!(queue = ?queue.name(), "the queue has no fairness key, so only the message waits");
            scope = RetryScope::Message;
        }
        Self { wait: wait.min(MAX_DELAY), scope }
    }

    /// Returns once the request is on the wire.
    pub(super) async fn publish(self, channel: &Channel, tag: u64) -> lapin::Result<()> {
        let scope = match self.scope {
            RetryScope::Message => "message",
            RetryScope::Key => "key",
            RetryScope::Queue => "queue",
        };
        let mut headers = FieldTable::default();
        headers.insert("x-delivery-tag".into(), AMQPValue::LongLongInt(tag as i64));
        headers.insert("x-retry-after".into(), AMQPValue::LongLongInt(whole_ms(self.wait)));
        let properties = BasicProperties::default().with_headers(headers);
        channel.basic_publish(EXCHANGE.into(), scope.into(), BasicPublishOptions::default(), &[], properties).await?;
        Ok(())
    }
}

/// Whether the broker takes such requests for this queue. An older WeirMQ has no such exchange.
pub(super) async fn is_offered(link: &Link, queue: &Queue) -> Result<bool> {
    if !link.product.is_weirmq() || queue.is_stream() {
        return Ok(false);
    }
    let channel = link.connection.create_channel().await?;
    let passive = ExchangeDeclareOptions { passive: true, ..Default::default() };
    match channel.exchange_declare(EXCHANGE.into(), ExchangeKind::Direct, passive, FieldTable::default()).await {
        Err(error) if error.is_amqp_soft_error() => return Ok(false),
        declared => declared?,
    }
    channel.close(200, "OK".into()).await?;
    Ok(true)
}
