//! One consumer on one channel: it takes deliveries, runs handlers, and settles what they answer.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_util::FutureExt;
use lapin::Connection;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::acks::Settler;
use super::handler::{self, Finished};
use super::lanes::{Item, Lanes};
use super::retry_after::Request;
use super::subscription::Subscription;
use super::{Job, RetryScope, Verdict};
use crate::{Delivery, Result};

/// What the consumers of a connection are to do. It only ever rises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    Work,
    /// Handle what has been delivered, then end.
    Finish,
    /// The broker will deliver everything again: let running handlers return, then end.
    Abandon,
}

pub(super) struct Consumer {
    job: Arc<Job>,
    subscription: Subscription,
    settler: Settler,
    lanes: Lanes<Delivery>,
    /// Messages that wait for a retry and keep their key busy, by due time and tag.
    retries: BTreeMap<(Instant, u64), Item<Delivery>>,
    running: JoinSet<Finished>,
    /// When an incomplete batch is to run anyway.
    batch_due: Option<Instant>,
    id_hasher: RandomState,
    /// Whether the broker can let a delivery wait.
    has_retry_after: bool,
}

impl Consumer {
    pub(super) async fn open(job: Arc<Job>, connection: &Connection, has_retry_after: bool) -> Result<Self> {
        let channel = connection.create_channel().await?;
        Ok(Self {
            subscription: Subscription::open(channel.clone(), &job.options).await?,
            settler: Settler::new(channel),
            job,
            lanes: Lanes::default(),
            retries: BTreeMap::new(),
            running: JoinSet::new(),
            batch_due: None,
            id_hasher: RandomState::new(),
            has_retry_after,
        })
    }

    /// Returns the failure, if this consumer met one.
    pub(super) async fn run(mut self, orders: watch::Sender<Order>) -> Option<String> {
        let failure = self.work(orders.subscribe()).await.err();
        if failure.is_some() {
            orders.send_replace(Order::Abandon);
        }
        while let Some(Ok(finished)) = self.running.join_next().await {
            self.settle(finished);
            self.settler.flush();
        }
        // The broker may drop a channel's last acks if the connection closes first.
        self.settler.close().await;
        failure.map(|error| error.to_string())
    }

    async fn work(&mut self, mut orders: watch::Receiver<Order>) -> Result<()> {
        let (mut order, mut receiving) = (Order::Work, true);
        orders.mark_changed();
        while order != Order::Abandon {
            self.dispatch(!receiving);
            if !receiving && self.running.is_empty() {
                break;
            }
            let next_retry = self.retries.keys().next().map(|&(due, _)| due).filter(|_| order == Order::Work);
            let alarm = next_retry.into_iter().chain(self.batch_due.filter(|_| self.has_free_slot())).min();
            tokio::select! {
                biased;
                _ = orders.changed() => {
                    order = *orders.borrow_and_update();
                    if order == Order::Finish {
                        self.subscription.finish();
                    }
                }
                Some(finished) = self.running.join_next() => self.settle(finished.map_err(std::io::Error::from)?),
                delivery = self.subscription.next(), if receiving => receiving = self.admit(delivery?),
                error = self.settler.failure() => return Err(error.into()),
                () = async { sleep_until(alarm.unwrap_or_else(Instant::now)).await }, if alarm.is_some() => {}
            }
            // Whatever else is ready joins this turn, so that its acks merge.
            while let Some(finished) = self.running.try_join_next() {
                self.settle(finished.map_err(std::io::Error::from)?);
            }
            self.settler.flush();
            while receiving && let Some(delivery) = self.subscription.next().now_or_never() {
                receiving = self.admit(delivery?);
            }
            if order == Order::Work {
                self.release_retries();
            }
        }
        Ok(())
    }

    /// Returns whether more may come.
    fn admit(&mut self, delivery: Option<lapin::message::Delivery>) -> bool {
        let Some(delivery) = delivery.map(Delivery::new) else { return false };
        self.settler.open(delivery.tag());
        let options = &self.job.options;
        let key = match &options.key {
            Some(key) => catch_unwind(AssertUnwindSafe(|| Some(key(&delivery)))),
            // Two copies must take turns, or both would find their id unknown.
            None => Ok(options.finished_ids.as_ref().and(delivery.id()).map(|id| self.id_hasher.hash_one(id))),
        };
        match key {
            Ok(key) => self.lanes.push(Item { key, message: delivery }),
            Err(_) => self.give_up(&delivery, "the key function panicked"),
        }
        true
    }

    fn has_free_slot(&self) -> bool {
        self.running.len() < self.job.options.concurrency.into()
    }

    fn dispatch(&mut self, last_call: bool) {
        let size = usize::from(self.job.options.batch_size);
        while self.lanes.ready() > 0 {
            if size > 1 {
                let now = Instant::now();
                let due = *self.batch_due.get_or_insert(now + self.job.options.batch_wait);
                if self.lanes.ready() < size && now < due && !last_call {
                    return;
                }
            }
            if !self.has_free_slot() {
                return;
            }
            self.batch_due = None;
            self.running.spawn(handler::run(self.job.clone(), self.lanes.take(size)));
        }
    }

    fn release_retries(&mut self) {
        while let Some(first) = self.retries.first_entry()
            && first.key().0 <= Instant::now()
        {
            self.lanes.resume(first.remove());
        }
    }

    fn settle(&mut self, finished: Finished) {
        self.subscription.note_handler_time(finished.took);
        for (mut item, verdict) in finished.verdicts {
            let (options, tag, attempt) = (&self.job.options, item.message.tag(), item.message.attempt());
            match verdict {
                Some(Verdict::Done) => self.settler.ack(tag),
                Some(Verdict::DeadLetter) => self.settler.reject(tag, false),
                Some(Verdict::Retry) if attempt >= options.max_attempts => {
                    self.give_up(&item.message, "its attempts are used up");
                }
                Some(Verdict::Retry) if options.retries_in_broker() => self.settler.reject(tag, true),
                Some(Verdict::Retry) => {
                    item.message.count_attempt();
                    self.retries.insert((Instant::now() + options.delay_after(attempt), tag), item);
                    continue;
                }
                Some(Verdict::RetryAfter(wait, scope)) => {
                    let request = Request::new(wait, scope, &options.queue);
                    // Handing it back would let the rest of its key overtake it, unless the broker knows the key.
                    if !self.has_retry_after || options.orders_alone() {
                        if self.has_retry_after && request.scope != RetryScope::Message && !wait.is_zero() {
                            self.settler.hold_others(tag, request);
                        }
                        self.retries.insert((Instant::now() + request.wait, tag), item);
                        continue;
                    }
                    self.settler.return_for_later(tag, request);
                }
                None => {
                    self.retries.insert((Instant::now() + handler::STORE_RETRY_DELAY, tag), item);
                    continue;
                }
            }
            self.lanes.release(item.key);
        }
    }

    fn give_up(&mut self, delivery: &Delivery, reason: &str) {
        tracing::warn!(queue = ?self.job.options.queue.name(), id = ?delivery.id(), reason, "dead-lettering a message");
        self.settler.reject(delivery.tag(), false);
    }
}
