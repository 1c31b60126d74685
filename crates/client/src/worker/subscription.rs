//! The deliveries of one channel in the order of their tags, across changes of prefetch.
//!
//! A prefetch applies only to consumers that start after it is set, and RabbitMQ's quorum queues have no
//! channel-wide one. So a change starts a new AMQP consumer and then cancels the old one.

use std::collections::BTreeMap;
use std::io;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::SelectAll;
use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::{BasicCancelOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Consumer};
use tokio::time::{Duration, Instant, sleep};

use super::Worker;
use super::prefetch::{self, Tuner};
use crate::Result;
use crate::field::short;

const FIRST_REVIEW: Duration = Duration::from_millis(25);
const SLOWEST_REVIEW: Duration = Duration::from_secs(2);

/// The result of a command that ran beside the deliveries.
enum Step {
    Probed(Duration),
    Resubscribed(Consumer),
    Cancelled,
}

pub(super) struct Subscription {
    channel: Channel,
    queue: ShortString,
    consumer_tag: ShortString,
    streams: SelectAll<Consumer>,
    /// Deliveries that overtook a lower tag while two consumers overlapped.
    early: BTreeMap<u64, Delivery>,
    next_tag: u64,
    prefetch: u16,
    tuner: Option<Tuner>,
    review_interval: Duration,
    step: Option<BoxFuture<'static, lapin::Result<Step>>>,
    resubscribing: bool,
    /// Whether it must hold the queue until its channel closes, so that no successor overtakes it.
    sole: bool,
    finishing: bool,
}

impl Subscription {
    pub(super) async fn open(channel: Channel, options: &Worker) -> Result<Self> {
        let queue = short("a queue name", options.queue.name())?;
        let (prefetch, tuner) = prefetch::plan(options);
        let single_active = options.queue.has("x-single-active-consumer");
        // The broker then also refuses a reconnect until it has requeued what the lost connection held.
        let exclusive = options.orders_alone() && !single_active;
        let consumer = subscribe(&channel, queue.clone(), prefetch, exclusive).await?;
        let mut subscription = Self {
            channel,
            queue,
            consumer_tag: consumer.tag(),
            streams: SelectAll::from_iter([consumer]),
            early: BTreeMap::new(),
            next_tag: 1,
            prefetch,
            tuner,
            review_interval: FIRST_REVIEW,
            step: None,
            resubscribing: false,
            sole: exclusive || single_active,
            finishing: false,
        };
        subscription.plan_step();
        Ok(subscription)
    }

    /// The next delivery, or nothing once `finish` has taken effect. Safe to cancel.
    pub(super) async fn next(&mut self) -> Result<Option<Delivery>> {
        loop {
            if self.finishing && self.sole {
                return Ok(None);
            }
            if let Some(delivery) = self.early.remove(&self.next_tag) {
                self.next_tag += 1;
                return Ok(Some(delivery));
            }
            if self.streams.is_empty() && !self.resubscribing {
                let cancelled = || io::Error::other("the broker cancelled the consumer").into();
                return if self.finishing { Ok(None) } else { Err(cancelled()) };
            }
            tokio::select! {
                biased;
                Some(step) = OptionFuture::from(self.step.as_mut()) => {
                    self.step = None;
                    self.advance(step?);
                }
                delivery = self.streams.next(), if !self.streams.is_empty() => {
                    if let Some(delivery) = delivery.transpose()? {
                        self.early.insert(delivery.delivery_tag, delivery);
                    }
                }
            }
        }
    }

    pub(super) fn note_handler_time(&mut self, took: Duration) {
        if let Some(tuner) = &mut self.tuner {
            tuner.note_handler_time(took);
        }
    }

    /// Asks for no more deliveries.
    pub(super) fn finish(&mut self) {
        self.finishing = true;
        if !self.resubscribing && !self.sole {
            self.plan_step();
        }
    }

    fn advance(&mut self, step: Step) {
        match step {
            Step::Cancelled => return,
            Step::Resubscribed(consumer) => {
                self.resubscribing = false;
                self.consumer_tag = consumer.tag();
                self.streams.push(consumer);
            }
            Step::Probed(round_trip) => {
                if let Some(prefetch) = self.tuner.as_mut().and_then(|tuner| tuner.review(round_trip)) {
                    return self.resubscribe(prefetch);
                }
            }
        }
        self.plan_step();
    }

    fn plan_step(&mut self) {
        let channel = self.channel.clone();
        if self.finishing {
            let tag = self.consumer_tag.clone();
            let cancel = async move { channel.basic_cancel(tag, BasicCancelOptions::default()).await };
            self.step = Some(cancel.map(|cancelled| cancelled.map(|()| Step::Cancelled)).boxed());
        } else if self.tuner.is_some() {
            let (wait, prefetch) = (self.review_interval, self.prefetch);
            self.review_interval = (wait * 2).min(SLOWEST_REVIEW);
            self.step = Some(Box::pin(async move {
                sleep(wait).await;
                let sent = Instant::now();
                channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
                Ok(Step::Probed(sent.elapsed()))
            }));
        }
    }

    fn resubscribe(&mut self, prefetch: u16) {
        tracing::debug!(queue = ?self.queue, prefetch, "changing the prefetch");
        (self.prefetch, self.resubscribing) = (prefetch, true);
        let (channel, queue, old) = (self.channel.clone(), self.queue.clone(), self.consumer_tag.clone());
        self.step = Some(Box::pin(async move {
            let consumer = subscribe(&channel, queue, prefetch, false).await?;
            channel.basic_cancel(old, BasicCancelOptions::default()).await?;
            Ok(Step::Resubscribed(consumer))
        }));
    }
}

async fn subscribe(channel: &Channel, queue: ShortString, prefetch: u16, exclusive: bool) -> lapin::Result<Consumer> {
    channel.basic_qos(prefetch, BasicQosOptions::default()).await?;
    let options = BasicConsumeOptions { exclusive, ..Default::default() };
    channel.basic_consume(queue, "".into(), options, FieldTable::default()).await
}
