//! `--all-queues`: empties each queue of a vhost into the target's queue of the same name, and copies each stream.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};

use super::amqp::{AmqpSource, CONSUMER_LINGERS};
use super::closed::Closed;
use super::inventory::ManagementApi;
use super::progress::{Progress, messages};
use super::pump::{Left, Pump};
use super::queue::Queue;
use super::source::Source;
use super::stop::Stop;
use super::stream::{CopyTarget, Extent, Obstacle, StreamCopy};

pub(super) struct Vhost<'a> {
    pub(super) name: &'a str,
    pub(super) inventory: ManagementApi,
    pub(super) copy_target: CopyTarget,
    pub(super) progress: &'a Progress,
    pub(super) stop: &'a Stop,
}

impl Vhost<'_> {
    /// Names what it has left in the vhost, and returns how many messages those are.
    pub(super) async fn drain(&self, pump: &mut Pump<AmqpSource>) -> Result<u64> {
        let (mut lefts, mut skipped) = (BTreeMap::<String, Left>::new(), HashSet::new());
        let (mut holding, mut quiet_passes) = (Vec::new(), 0);
        let mut streams = HashMap::new();
        // A message can expire or fall due into a queue that has just been found empty, even while nothing moves.
        while quiet_passes < 2 && !self.stop.is_asked() {
            let (before_pass, queues) = (self.progress.moved(), self.list().await?);
            holding = self.inventory.holding_exchanges(self.name).await?;
            for queue in queues.iter().take_while(|_| !self.stop.is_asked()) {
                if let Some(reason) = queue.reason_to_skip() {
                    if skipped.insert(queue.name.clone()) {
                        self.progress.say(&format!("skipping queue '{}': {reason}", queue.name));
                    }
                } else if queue.is_stream() {
                    let new = || StreamCopy::new(&queue.name, &queue.name, self.copy_target.clone());
                    let copy = streams.entry(queue.name.clone()).or_insert_with(new);
                    lefts.insert(queue.name.clone(), self.copy_stream(pump, queue, copy).await?);
                } else if lefts.get(&queue.name).is_none_or(|left| left.messages == 0 || left.is_passing) {
                    // Where a message is stuck, another try would only spend its attempts.
                    lefts.insert(queue.name.clone(), self.drain_queue(pump, queue).await?);
                }
            }
            quiet_passes = if self.progress.moved() == before_pass { quiet_passes + 1 } else { 0 };
        }
        let mut total = 0;
        let mut name = |count, place: String, reason: &str| {
            if count > 0 {
                self.progress.say(&format!("{place} keeps {}: {reason}", messages(count)));
                total += count;
            }
        };
        let gone_at = Instant::now() + CONSUMER_LINGERS;
        for mut queue in self.list().await? {
            let (place, left) = (format!("queue '{}'", queue.name), lefts.remove(&queue.name).unwrap_or_default());
            if let Some(reason) = queue.reason_to_skip() {
                queue.recount(pump.source.link()?).await?;
                name(queue.messages_ready + queue.messages_unacknowledged, place, reason);
                continue;
            }
            match left.messages {
                // Only RabbitMQ's API tells of these.
                0 => name(queue.messages_dlx, place.clone(), "they wait to be dead-lettered"),
                count => name(count, place.clone(), left.obstacle.as_deref().unwrap_or("the shovel stopped")),
            }
            // RabbitMQ's count may still be of what the shovel held, so it is believed only beside a consumer.
            if queue.messages_unacknowledged > 0 && self.has_consumers(pump, &queue, gone_at).await? {
                name(queue.messages_unacknowledged, place, "its consumers hold them");
            }
        }
        for exchange in holding {
            name(exchange.scheduled(), format!("exchange '{}'", exchange.name()), "they are scheduled for later");
        }
        Ok(total)
    }

    async fn list(&self) -> Result<Vec<Queue>> {
        self.inventory.queues(self.name).await.context("cannot list the source's queues (see --from-api)")
    }

    /// The shovel's own have gone by `gone_at`.
    async fn has_consumers(&self, pump: &mut Pump<AmqpSource>, queue: &Queue, gone_at: Instant) -> Result<bool> {
        pump.select_queue(&queue.name, queue.traits(), queue.traits());
        loop {
            let consumers = match pump.source.backlog().await {
                Err(error) if Closed::is_missing_queue(&error) => 0,
                backlog => backlog?.consumers,
            };
            if consumers == 0 || Instant::now() >= gone_at {
                return Ok(consumers > 0);
            }
            sleep(CONSUMER_LINGERS / 20).await;
        }
    }

    async fn copy_stream(&self, pump: &mut Pump<AmqpSource>, queue: &Queue, copy: &mut StreamCopy) -> Result<Left> {
        pump.select_queue(&queue.name, queue.traits(), queue.traits());
        let before = copy.copied();
        let left = loop {
            match copy.run(pump.source.link()?, Extent::Present, || self.stop.is_asked()).await {
                Ok(left) => break left,
                Err(error) if Closed::is_missing_queue(&error) => break Left::default(),
                Err(error) if error.is::<Obstacle>() => {
                    pump.source.connect().await?;
                    let obstacle = Some(format!("{error:#}"));
                    break Left { messages: queue.messages_ready.max(1), obstacle, is_passing: false };
                }
                Err(error) => pump.recover(error, true).await?,
            }
        };
        if let copied @ 1.. = copy.copied() - before {
            self.progress.say(&format!("stream '{}': copied {}", queue.name, messages(copied)));
        }
        Ok(left)
    }

    async fn drain_queue(&self, pump: &mut Pump<AmqpSource>, queue: &Queue) -> Result<Left> {
        // The target's queue is taken to be a copy of the source's.
        pump.select_queue(&queue.name, queue.traits(), queue.traits());
        let before = self.progress.moved();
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
        if let moved @ 1.. = self.progress.moved() - before {
            self.progress.say(&format!("queue '{}': moved {}", queue.name, messages(moved)));
        }
        Ok(left)
    }
}
