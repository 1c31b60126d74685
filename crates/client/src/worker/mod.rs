//! The worker that users configure. `supervisor` keeps it connected, and `consumer` runs each of its consumers.

mod acks;
mod consumer;
mod handler;
mod lanes;
mod prefetch;
mod retry_after;
mod subscription;
mod supervisor;

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use self::handler::{AnyIdStore, Handler};
pub use self::retry_after::RetryScope;
use crate::{Broker, Delivery, Error, IdStore, Queue, Result};

/// A handler's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The message is finished, and is acknowledged.
    Done,
    /// Try again after a wait. After [`Worker::max_attempts`] the message is dead-lettered.
    Retry,
    /// Give up, and dead-letter the message.
    DeadLetter,
    /// Try again after this long, at most 10 years, and count no attempt: the answer to a partner's `Retry-After`.
    ///
    /// The message waits in the broker. It waits in the worker, and takes up one of the prefetch, if the worker alone
    /// keeps its [`key`](Worker::key) in order. So it does on another broker than WeirMQ, where nothing else waits.
    RetryAfter(Duration, RetryScope),
}

/// How many unacknowledged messages the broker sends to each consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prefetch {
    /// This many, from 1.
    Fixed(u16),
    /// Enough to keep the handlers busy for a round trip, from the measured round trip and handler time.
    Auto,
}

type KeyFunction = Box<dyn Fn(&Delivery) -> u64 + Send + Sync>;

/// A queue and the options for consuming it. One of the `start` methods sets it going.
#[must_use = "a worker does nothing until it is started"]
pub struct Worker {
    broker: Broker,
    queue: Queue,
    consumers: u16,
    concurrency: u16,
    prefetch: Option<Prefetch>,
    timeout: Option<Duration>,
    max_attempts: u32,
    first_retry_delay: Duration,
    longest_retry_delay: Duration,
    batch_size: u16,
    batch_wait: Duration,
    key: Option<KeyFunction>,
    finished_ids: Option<Box<dyn AnyIdStore>>,
}

impl Worker {
    /// A worker with one consumer that handles one message at a time.
    pub fn new(broker: &Broker, queue: impl Into<Queue>) -> Self {
        Self {
            broker: broker.clone(),
            queue: queue.into(),
            consumers: 1,
            concurrency: 1,
            prefetch: None,
            timeout: None,
            max_attempts: 10,
            first_retry_delay: Duration::from_millis(100),
            longest_retry_delay: Duration::from_secs(30),
            batch_size: 1,
            batch_wait: Duration::ZERO,
            key: None,
            finished_ids: None,
        }
    }

    /// The number of consumers, each on a channel of its own.
    pub fn consumers(self, consumers: u16) -> Self {
        Self { consumers, ..self }
    }

    /// How many calls of the handler each consumer runs at once.
    pub fn concurrency(self, concurrency: u16) -> Self {
        Self { concurrency, ..self }
    }

    /// The prefetch of each consumer. The default is four times what its handlers hold at once.
    pub fn prefetch(self, prefetch: Prefetch) -> Self {
        Self { prefetch: Some(prefetch), ..self }
    }

    /// Drops a handler's future after this long, which counts as a retry. There is no limit by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Dead-letters a message once this many attempts have ended in a retry, a panic or a time-out.
    /// The default is 10.
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// The wait before a retry, which doubles from `first` up to `longest`: by default 100 ms and 30 s.
    /// The message waits in the worker, and takes up one of the prefetch. If the queue has the argument
    /// `x-delayed-retry-min`, it waits in the broker instead, by the queue's settings.
    pub fn retry_delay(self, first: Duration, longest: Duration) -> Self {
        Self { first_retry_delay: first, longest_retry_delay: longest, ..self }
    }

    /// Runs messages with equal keys one at a time and in order, and others side by side.
    ///
    /// With more than one consumer, here or in other processes, the queue needs `x-ordering-key` for
    /// the same key, and so WeirMQ. Without it the worker consumes exclusively, and a second one is refused.
    pub fn key<K: Hash>(self, key: impl Fn(&Delivery) -> K + Send + Sync + 'static) -> Self {
        // Two keys with one hash only take turns.
        let hasher = RandomState::new();
        Self { key: Some(Box::new(move |delivery| hasher.hash_one(key(delivery)))), ..self }
    }

    /// Acknowledges, without handling it, a message whose [`Delivery::id`] has been finished before.
    pub fn skip_duplicates(self, store: impl IdStore) -> Self {
        Self { finished_ids: Some(Box::new(store)), ..self }
    }

    /// Declares the queue and starts consuming. A failure now is an error; later ones are retried without end.
    pub async fn start<F>(self, handler: impl Fn(Delivery) -> F + Send + Sync + 'static) -> Result<Running>
    where
        F: Future<Output = Verdict> + Send + 'static,
    {
        self.start_batches(1, Duration::ZERO, move |mut batch| handler(batch.remove(0)).map(|verdict| vec![verdict]))
            .await
    }

    /// Like [`start`](Self::start), for JSON bodies. One that does not parse is dead-lettered, and the reason logged.
    pub async fn start_json<T, F>(self, handler: impl Fn(T, Delivery) -> F + Send + Sync + 'static) -> Result<Running>
    where
        T: DeserializeOwned,
        F: Future<Output = Verdict> + Send + 'static,
    {
        let queue = self.queue.name().to_owned();
        self.start(move |delivery| match delivery.json() {
            Ok(value) => handler(value, delivery).left_future(),
            Err(error) => {
                tracing::warn!(?queue, id = ?delivery.id(), reason = ?error.to_string(), "dead-lettering a message");
                std::future::ready(Verdict::DeadLetter).right_future()
            }
        })
        .await
    }

    /// Like [`start`](Self::start), for up to `size` messages at a time, or what arrived within `wait` of the first.
    /// The handler answers one verdict for each, in order. A batch holds at most one message of a key.
    pub async fn start_batches<F>(
        self,
        size: u16,
        wait: Duration,
        handler: impl Fn(Vec<Delivery>) -> F + Send + Sync + 'static,
    ) -> Result<Running>
    where
        F: Future<Output = Vec<Verdict>> + Send + 'static,
    {
        let options = Self { batch_size: size, batch_wait: wait, ..self };
        options.check()?;
        let handler: Handler = Box::new(move |batch| handler(batch).boxed());
        let (stop, stopped) = oneshot::channel();
        let task = supervisor::start(Arc::new(Job { options, handler }), stopped).await?;
        Ok(Running { stop, task })
    }

    fn check(&self) -> Result<()> {
        const DAY: Duration = Duration::from_secs(24 * 3600);
        let faults = [
            (self.consumers == 0, "the number of consumers must be at least 1"),
            (self.concurrency == 0, "the concurrency must be at least 1"),
            (self.batch_size == 0, "the batch size must be at least 1"),
            (self.max_attempts == 0, "the number of attempts must be at least 1"),
            (self.prefetch == Some(Prefetch::Fixed(0)), "the prefetch must be at least 1"),
            (self.batch_wait > DAY, "the wait for a batch must be at most a day"),
            (self.longest_retry_delay > DAY, "the retry delay must be at most a day"),
        ];
        faults.iter().find(|(found, _)| *found).map_or(Ok(()), |(_, fault)| Err(Error::Invalid((*fault).into())))
    }

    /// Whether key order rests on this worker being the queue's only consumer.
    fn orders_alone(&self) -> bool {
        self.key.is_some() && !self.queue.has("x-ordering-key")
    }

    /// Handing a message back would let the rest of its key overtake it, unless the broker knows the key.
    fn retries_in_broker(&self) -> bool {
        self.queue.has("x-delayed-retry-min") && !self.orders_alone()
    }

    fn delay_after(&self, attempt: u32) -> Duration {
        let doubled = self.first_retry_delay.saturating_mul(2u32.saturating_pow(attempt.saturating_sub(1)));
        doubled.min(self.longest_retry_delay)
    }
}

/// What all consumers of a worker share.
struct Job {
    options: Worker,
    handler: Handler,
}

/// A started worker. Dropping it begins the same shutdown, without waiting for it.
#[derive(Debug)]
#[must_use = "the worker shuts down when this is dropped"]
pub struct Running {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Running {
    /// Takes no more messages, finishes and acknowledges those in hand, and disconnects.
    /// A message that is waiting for a retry goes back to the queue, with the rest of its key.
    pub async fn shutdown(self) {
        drop(self.stop);
        if let Err(error) = self.task.await {
            tracing::error!(%error, "the worker did not shut down cleanly");
        }
    }
}
