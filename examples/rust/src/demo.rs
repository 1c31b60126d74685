//! What the recipes share: a publisher, throwaway names, and a way to watch a queue.

use std::cell::RefCell;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc;
use weirmq_client::{Broker, Delivery, Message, Outcome, Publisher, Queue, Receipt, Route, Verdict, Worker};

use crate::Way;

const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) fn amqp_url() -> String {
    std::env::var("AMQP_URL").unwrap_or_else(|_| "amqp://guest:guest@127.0.0.1:5672/%2F".into())
}

/// One run of a recipe. Its names are unique to the run, and what they name is deleted afterwards.
pub(crate) struct Demo {
    pub(crate) broker: Broker,
    pub(crate) publisher: Publisher,
    suffix: u128,
    names: RefCell<Vec<String>>,
}

impl Demo {
    pub(crate) async fn run(way: &Way) -> Result<()> {
        let broker = Broker::new(&amqp_url())?;
        let publisher = Publisher::connect(&broker).await?;
        let demo = Self {
            broker,
            publisher,
            suffix: SystemTime::UNIX_EPOCH.elapsed()?.as_micros(),
            names: RefCell::default(),
        };
        let outcome = tokio::time::timeout(PATIENCE, way(&demo)).await.context("the recipe did not finish");

        let channel = demo.broker.connect().await?.create_channel().await?;
        for name in demo.names.take() {
            channel.queue_delete(format!("{name}.dead").into(), Default::default()).await?;
            channel.queue_delete(name.as_str().into(), Default::default()).await?;
            channel.exchange_delete(name.into(), Default::default()).await?;
        }
        outcome?
    }

    pub(crate) fn name(&self, stem: &str) -> String {
        let name = format!("{stem}.{:x}", self.suffix);
        self.names.borrow_mut().push(name.clone());
        name
    }

    pub(crate) async fn declare(&self, queue: Queue) -> Result<Queue> {
        self.broker.declare(&queue).await?;
        Ok(queue)
    }

    pub(crate) async fn send(&self, route: impl Into<Route>, message: Message) -> Result<()> {
        confirmed(self.publisher.send(route, message).await?).await
    }

    /// Waits for `count` messages, and returns those and any others that had arrived by then.
    pub(crate) async fn take(&self, queue: &str, count: usize) -> Result<Vec<Delivery>> {
        take_with(Worker::new(&self.broker, Queue::existing(queue)), count).await
    }
}

pub(crate) async fn take_with(worker: Worker, count: usize) -> Result<Vec<Delivery>> {
    let (sender, mut inbox) = mpsc::unbounded_channel();
    let handler = move |delivery| std::future::ready(sender.send(delivery).map_or(Verdict::Retry, |()| Verdict::Done));
    let worker = worker.start(handler).await?;
    let mut taken = Vec::new();
    while taken.len() < count {
        taken.extend(inbox.recv().await);
    }
    worker.shutdown().await;
    taken.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
    Ok(taken)
}

pub(crate) async fn confirmed(receipt: Receipt) -> Result<()> {
    let outcome = receipt.await;
    ensure!(outcome == Outcome::Confirmed, "a message was not stored: {outcome:?}");
    Ok(())
}

pub(crate) fn dead_letter_to(queue: Queue, target: &str) -> Queue {
    queue.argument("x-dead-letter-exchange", "").argument("x-dead-letter-routing-key", target)
}

/// A queue that holds each message for `ms`, then passes it to `target`.
pub(crate) fn wait_queue(name: String, ms: u32, target: &str) -> Queue {
    dead_letter_to(Queue::new(name).argument("x-message-ttl", ms), target)
}

pub(crate) fn texts(deliveries: &[Delivery]) -> Vec<String> {
    deliveries.iter().map(|delivery| String::from_utf8_lossy(delivery.body()).into_owned()).collect()
}

pub(crate) async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Runs the command line, and returns what it prints.
pub(crate) fn weirmq(arguments: &[&str]) -> Result<String> {
    let program = std::env::var("WEIRMQ_BIN").unwrap_or_else(|_| "weirmq".into());
    let output = Command::new(&program).args(arguments).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed");
    Ok(String::from_utf8(output.stdout)?)
}
