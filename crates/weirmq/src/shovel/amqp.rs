//! A queue on any AMQP broker as a source. A message is removed by acknowledging it.
//!
//! A stuck message is held unacknowledged and never requeued, because each requeue counts
//! towards a delivery limit, at which the source would drop it.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{FutureExt, StreamExt, future::try_join_all};
use weirmq_client::lapin::message::Delivery;
use weirmq_client::lapin::options::{BasicAckOptions, QueueDeclareOptions};
use weirmq_client::lapin::types::{FieldTable, ShortString};
use weirmq_client::lapin::{self, Channel, Connection, Consumer};
use weirmq_client::{Broker, Message};

use super::pump::{Item, Source};

const IDLE_WAIT: Duration = Duration::from_millis(200);

pub(super) struct AmqpQueue {
    pub(super) broker: Broker,
    pub(super) name: String,
}

impl fmt::Display for AmqpQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue '{}' at {}", self.name.escape_debug(), self.broker)
    }
}

pub(super) struct AmqpSource {
    connection: Connection,
    channel: Channel,
    queue: ShortString,
    batch: usize,
    consumer: Option<Consumer>,
    /// Received and not yet offered, in the order of their tags.
    waiting: VecDeque<Item<u64>>,
    stuck: Vec<Item<u64>>,
    /// How much of the current consumer's prefetch stuck messages may have used up.
    stuck_since_subscribing: usize,
}

/// The number of ready messages. A missing queue is an error, and closes the channel.
pub(super) async fn ready_messages(channel: &Channel, queue: &str) -> Result<u32> {
    let passive = QueueDeclareOptions::default().passive();
    Ok(channel.queue_declare(ShortString::try_new(queue)?, passive, FieldTable::default()).await?.message_count())
}

pub(super) fn reply_code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref().map(lapin::Error::kind)? {
        lapin::ErrorKind::ProtocolError(reply) => Some(reply.get_id()),
        _ => None,
    }
}

impl AmqpSource {
    fn receive(&mut self, delivery: Delivery) {
        let message = Message::verbatim(delivery.data, delivery.properties);
        self.waiting.push_back(Item {
            claim: delivery.delivery_tag,
            routing_key: delivery.routing_key.into(),
            message,
        });
    }

    async fn subscribe(&self) -> Result<Consumer> {
        Ok(self.channel.basic_consume(self.queue.clone(), "".into(), Default::default(), FieldTable::default()).await?)
    }

    /// Ends the consumer, and collects what was on its way.
    async fn unsubscribe(&mut self) -> Result<()> {
        self.stuck_since_subscribing = 0;
        if let Some(mut consumer) = self.consumer.take() {
            self.channel.basic_cancel(consumer.tag(), Default::default()).await?;
            while let Some(delivery) = consumer.next().await {
                self.receive(delivery?);
            }
        }
        Ok(())
    }
}

impl Source for AmqpSource {
    type Address = AmqpQueue;
    type Claim = u64;

    async fn open(address: &AmqpQueue, batch: u16) -> Result<Self> {
        let connection = address.broker.connect().await?;
        let channel = connection.create_channel().await?;
        ready_messages(&channel, &address.name).await?;
        // The next batch arrives while this one waits for its confirms.
        channel.basic_qos(2 * batch, Default::default()).await?;
        Ok(Self {
            connection,
            channel,
            queue: ShortString::try_new(&address.name)?,
            batch: batch.into(),
            consumer: None,
            waiting: VecDeque::new(),
            stuck: Vec::new(),
            stuck_since_subscribing: 0,
        })
    }

    async fn take(&mut self) -> Result<Vec<Item<u64>>> {
        if self.waiting.is_empty() {
            let mut consumer = match self.consumer.take() {
                Some(consumer) => consumer,
                None => self.subscribe().await?,
            };
            let mut next = tokio::time::timeout(IDLE_WAIT, consumer.next()).await.ok();
            while let Some(delivery) = next {
                self.receive(delivery.context("the broker cancelled the consumer")??);
                next = consumer.next().now_or_never();
            }
            self.consumer = Some(consumer);
        }
        Ok(self.waiting.drain(..self.batch.min(self.waiting.len())).collect())
    }

    async fn settle(&mut self, moved: Vec<Item<u64>>, stuck: Vec<Item<u64>>) -> Result<()> {
        self.stuck_since_subscribing += stuck.len();
        self.stuck.extend(stuck);
        let multiple = self.stuck.is_empty();
        let acked = if multiple { &moved[moved.len().saturating_sub(1)..] } else { &moved[..] };
        try_join_all(acked.iter().map(|item| self.channel.basic_ack(item.claim, BasicAckOptions { multiple }))).await?;
        // A new consumer has a new prefetch.
        if self.stuck_since_subscribing >= self.batch {
            self.unsubscribe().await?;
        }
        Ok(())
    }

    fn stuck(&self) -> usize {
        self.stuck.len()
    }

    fn offer_stuck_again(&mut self) {
        self.stuck.drain(..).rev().for_each(|item| self.waiting.push_front(item));
    }

    async fn is_drained(&mut self) -> Result<bool> {
        if !self.waiting.is_empty() || ready_messages(&self.channel, self.queue.as_str()).await? > 0 {
            return Ok(false);
        }
        // The count leaves out what is on its way here.
        self.unsubscribe().await?;
        Ok(self.waiting.is_empty())
    }

    async fn close(self) -> Result<()> {
        self.channel.close(200, "OK".into()).await?;
        Ok(self.connection.close(200, "OK".into()).await?)
    }

    fn is_worth_reconnecting(error: &anyhow::Error) -> bool {
        const ACCESS_REFUSED: u16 = 403;
        reply_code(error) != Some(ACCESS_REFUSED)
    }
}
