//! `--all-queues`: empties each queue of a vhost into the target's queue of the same name.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::amqp::AmqpSource;
use super::inventory::{Inventory, Queue};
use super::link::Closed;
use super::progress::{Progress, messages};
use super::pump::{Left, Pump};
use super::source::Source;
use super::stop::Stop;

pub(super) struct Vhost<'a> {
    pub(super) name: &'a str,
    pub(super) inventory: Inventory,
    pub(super) progress: &'a Progress,
    pub(super) stop: &'a Stop,
}

impl Vhost<'_> {
    /// Names what it has left in the vhost, and returns how many messages those are.
    pub(super) async fn drain(&self, pump: &mut Pump<AmqpSource>) -> Result<u64> {
        let mut queues = self.list().await?;
        queues.retain(|queue| {
            let reason = queue.reason_to_skip();
            reason.inspect(|reason| self.progress.say(&format!("skipping queue '{}': {reason}", queue.name))).is_none()
        });
        // A message can expire into a queue that has been emptied already, so passes go on until one moves nothing.
        let mut lefts = BTreeMap::<&str, Left>::new();
        loop {
            let before_pass = self.progress.moved();
            for queue in queues.iter().take_while(|_| !self.stop.is_asked()) {
                // Another try would only spend its messages' attempts.
                if lefts.get(queue.name.as_str()).is_none_or(|left| left.messages == 0 || left.is_passing) {
                    lefts.insert(&queue.name, self.drain_queue(pump, queue).await?);
                }
            }
            if self.progress.moved() == before_pass {
                break;
            }
        }
        let mut total = 0;
        let mut name = |count, place: String, reason: &str| {
            if count > 0 {
                self.progress.say(&format!("{place} keeps {}: {reason}", messages(count)));
                total += count;
            }
        };
        for (queue, left) in lefts {
            name(left.messages, format!("queue '{queue}'"), left.obstacle.as_deref().unwrap_or("the shovel stopped"));
        }
        for queue in self.list().await?.iter().filter(|queue| queue.reason_to_skip().is_none()) {
            // RabbitMQ's count may still be of what the shovel held, so it is believed only beside a consumer.
            if queue.messages_unacknowledged > 0 && self.has_consumers(pump, queue).await? {
                name(queue.messages_unacknowledged, format!("queue '{}'", queue.name), "its consumers hold them");
            }
        }
        for exchange in self.inventory.holding_exchanges(self.name).await? {
            name(exchange.scheduled(), format!("exchange '{}'", exchange.name()), "they are scheduled for later");
        }
        Ok(total)
    }

    async fn list(&self) -> Result<Vec<Queue>> {
        self.inventory.queues(self.name).await.context("cannot list the source's queues (see --from-api)")
    }

    async fn has_consumers(&self, pump: &mut Pump<AmqpSource>, queue: &Queue) -> Result<bool> {
        pump.aim(&queue.name, queue.traits(), queue.traits());
        match pump.source.backlog().await {
            Err(error) if Closed::is_missing_queue(&error) => Ok(false),
            backlog => Ok(backlog?.consumers > 0),
        }
    }

    async fn drain_queue(&self, pump: &mut Pump<AmqpSource>, queue: &Queue) -> Result<Left> {
        // The target's queue is taken to be a copy of the source's.
        pump.aim(&queue.name, queue.traits(), queue.traits());
        let left = loop {
            let drained = async {
                let backlog = pump.source.backlog().await?;
                if backlog.ready + backlog.delayed == 0 {
                    return Ok(Left::default());
                }
                let left = pump.drain(|| self.stop.is_asked()).await?;
                pump.source.give_back().await.map(|()| left)
            };
            match drained.await {
                Ok(left) => break left,
                Err(error) if Closed::is_missing_queue(&error) => {
                    pump.source.connect().await?;
                    break Left::default();
                }
                Err(error) => pump.recover(error, true).await?,
            }
        };
        if let moved @ 1.. = pump.take_moved() {
            self.progress.say(&format!("queue '{}': moved {}", queue.name, messages(moved)));
        }
        Ok(left)
    }
}
