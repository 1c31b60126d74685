//! The shovel's loop: take a batch, publish it, and remove from the source what the target confirmed.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use weirmq_client::{Message, Outcome, Publisher};

use super::progress::Progress;

/// How many messages that the target will not take are passed over, before the shovel takes no more.
const MAX_STUCK: usize = 10_000;
const STUCK_RETRY_INTERVAL: Duration = Duration::from_secs(2);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a batch that is under way may take to finish after a signal.
const GRACE: Duration = Duration::from_secs(3);

/// A message that is still at its source.
pub(super) struct Item<Claim> {
    /// What the source needs to remove it.
    pub(super) claim: Claim,
    pub(super) routing_key: String,
    pub(super) message: Message,
}

/// One connection to a source. After an error it is dropped, and all that was not removed is offered again.
pub(super) trait Source: Sized {
    type Address: Display;
    type Claim;

    async fn open(address: &Self::Address, batch: u16) -> Result<Self>;
    /// Up to a batch of messages, passing over the stuck ones. It waits only briefly for the first.
    async fn take(&mut self) -> Result<Vec<Item<Self::Claim>>>;
    /// Removes `moved` from the source, and keeps `stuck` there. Together they are the last batch.
    async fn settle(&mut self, moved: Vec<Item<Self::Claim>>, stuck: Vec<Item<Self::Claim>>) -> Result<()>;
    fn stuck(&self) -> usize;
    fn offer_stuck_again(&mut self);
    /// Whether nothing but stuck messages is left.
    async fn is_drained(&mut self) -> Result<bool>;
    async fn close(self) -> Result<()>;
    /// Whether a new connection could do better.
    fn is_worth_reconnecting(error: &anyhow::Error) -> bool;
}

pub(super) struct Destination {
    pub(super) exchange: String,
    /// Without one, each message keeps its own.
    pub(super) routing_key: Option<String>,
}

pub(super) struct Pump {
    pub(super) publisher: Publisher,
    pub(super) progress: Progress,
    pub(super) batch: u16,
    pub(super) until_empty: bool,
    pub(super) stop: watch::Receiver<bool>,
}

impl Pump {
    pub(super) fn is_stopping(&self) -> bool {
        *self.stop.borrow()
    }

    /// Returns how many stuck messages it left at the source.
    pub(super) async fn run<S: Source>(&mut self, address: &S::Address, destination: &Destination) -> Result<u64> {
        let mut stop = self.stop.clone();
        let overdue = async {
            drop(stop.wait_for(|stop| *stop).await);
            sleep(GRACE).await;
        };
        tokio::select! {
            left = self.run_with_reconnects::<S>(address, destination) => left,
            () = overdue => Ok(0),
        }
    }

    async fn run_with_reconnects<S: Source>(&mut self, address: &S::Address, destination: &Destination) -> Result<u64> {
        let mut source = S::open(address, self.batch).await.with_context(|| format!("cannot read {address}"))?;
        loop {
            let mut error = match self.move_messages(source, destination).await {
                Ok(left) => return Ok(left),
                Err(error) if S::is_worth_reconnecting(&error) => error,
                Err(error) => return Err(error.context(format!("cannot take from {address}"))),
            };
            source = loop {
                self.progress.report(format!("reconnecting to {address}: {error:#}"));
                sleep(RECONNECT_INTERVAL).await;
                match S::open(address, self.batch).await {
                    Ok(source) => break source,
                    Err(next) => error = next,
                }
            };
        }
    }

    async fn move_messages<S: Source>(&mut self, mut source: S, destination: &Destination) -> Result<u64> {
        let mut next_retry = Instant::now() + STUCK_RETRY_INTERVAL;
        let mut caught_up = true;
        while !self.is_stopping() {
            if source.stuck() >= MAX_STUCK {
                self.progress
                    .report(format!("taking no more until the target accepts some of {MAX_STUCK} stuck messages"));
                if self.until_empty {
                    break;
                }
                sleep(STUCK_RETRY_INTERVAL).await;
                source.offer_stuck_again();
            } else if self.until_empty {
                if caught_up && source.is_drained().await? {
                    break;
                }
            } else if caught_up && Instant::now() >= next_retry {
                source.offer_stuck_again();
                next_retry = Instant::now() + STUCK_RETRY_INTERVAL;
            }
            let batch = source.take().await?;
            caught_up = batch.len() < self.batch.into();
            if !batch.is_empty() {
                self.forward(&mut source, batch, destination).await?;
            }
        }
        let left = source.stuck() as u64;
        source.close().await?;
        Ok(left)
    }

    async fn forward<S: Source>(&mut self, source: &mut S, batch: Vec<Item<S::Claim>>, to: &Destination) -> Result<()> {
        let mut receipts = Vec::with_capacity(batch.len());
        for item in &batch {
            let routing_key = to.routing_key.as_ref().unwrap_or(&item.routing_key).as_str();
            receipts.push(self.publisher.send((to.exchange.as_str(), routing_key), item.message.clone()).await);
        }
        let (mut moved, mut stuck) = (Vec::with_capacity(batch.len()), Vec::new());
        for (item, receipt) in batch.into_iter().zip(receipts) {
            let outcome = match receipt {
                Ok(receipt) => receipt.await,
                Err(error) => Outcome::Refused(error.to_string()),
            };
            let routing_key = to.routing_key.as_ref().unwrap_or(&item.routing_key);
            let fault = match outcome {
                Outcome::Confirmed => {
                    moved.push(item);
                    continue;
                }
                Outcome::Returned if to.exchange.is_empty() => format!("the target has no queue '{routing_key}'"),
                Outcome::Returned => format!("exchange '{}' has no route for '{routing_key}'", to.exchange),
                Outcome::Refused(reason) => format!("the target refused it: {reason}"),
            };
            self.progress.report(format!("a message stays at the source, because {fault}"));
            stuck.push(item);
        }
        let moved_count = moved.len() as u64;
        let settled = source.settle(moved, stuck).await;
        self.progress.advance(moved_count, source.stuck() as u64);
        settled
    }
}
