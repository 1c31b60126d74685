//! The publisher that users hold. The work is done by one task, in `sender`.

mod sender;
mod wait_queues;
mod window;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::Instant;

use self::window::{Answer, Due, Envelope, Pending};
use crate::broker::Product;
use crate::field::short;
use crate::{Broker, Error, Message, Result, Route};

pub(crate) const MAX_DELAY: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// What became of a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a returned or refused message was not stored"]
pub enum Outcome {
    /// The broker has taken responsibility for it.
    Confirmed,
    /// No queue is bound to its route.
    Returned,
    /// The broker turned it down for this reason, such as a full queue or a missing exchange.
    Refused(String),
}

/// What became of a cancellation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cancellation {
    /// The message will never be delivered.
    Cancelled,
    /// Nothing was pending under that id.
    TooLate,
    /// Nothing is pending now. The connection broke while an earlier try was under way, and the
    /// broker cannot tell whether that try was in time.
    Unknown,
}

/// What has become of a scheduled message that was to be cancelled. The broker remembers for at least an hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CancelOutcome {
    /// It was pending, and is now cancelled.
    Cancelled,
    /// An earlier cancellation was in time. That may be this one, resent after a lost connection.
    AlreadyCancelled,
    /// It is too late: the message has been routed.
    Released,
    /// The id was never used on this exchange, or too long ago.
    Unknown,
}

impl CancelOutcome {
    /// Whether the message is known to be cancelled, by this call or an earlier one.
    pub fn is_cancelled(self) -> bool {
        matches!(self, Self::Cancelled | Self::AlreadyCancelled)
    }
}

/// The state of a publisher's connection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Messages are flowing.
    Connected,
    /// The broker has stopped taking messages for this reason, such as a disk alarm.
    Blocked(String),
    /// The connection is lost for this reason, and the publisher is trying again.
    Reconnecting(String),
}

/// Settings for [`Publisher::connect_with`].
#[derive(Clone, Debug)]
pub struct PublisherOptions {
    window: u32,
    spacing: Duration,
}

impl Default for PublisherOptions {
    fn default() -> Self {
        Self { window: 1000, spacing: Duration::ZERO }
    }
}

impl PublisherOptions {
    /// How many messages may be unconfirmed before `send` waits. The default is 1,000.
    #[must_use]
    pub fn window(mut self, messages: u32) -> Self {
        self.window = messages;
        self
    }

    /// Sends one message per `interval`, resends included. Idle time earns no burst.
    #[must_use]
    pub fn spacing(mut self, interval: Duration) -> Self {
        self.spacing = interval;
        self
    }
}

/// Resolves to a message's [`Outcome`]. The message is sent whether or not this is awaited.
#[derive(Debug)]
#[must_use = "await the receipt to learn whether the message was stored"]
pub struct Receipt(oneshot::Receiver<Answer>);

impl Future for Receipt {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        let lost = |_| Outcome::Refused("the publisher stopped before the broker answered".into());
        Pin::new(&mut self.0).poll(context).map(|answer| answer.map_or_else(lost, |answer| answer.outcome))
    }
}

/// Publishes in order with pipelined confirms. After a lost connection it resends what was
/// unconfirmed, under the same ids. Clones share one connection.
#[derive(Clone, Debug)]
pub struct Publisher {
    inbox: mpsc::UnboundedSender<Pending>,
    room: Arc<Semaphore>,
    window: u32,
    status: watch::Receiver<Status>,
    product: watch::Receiver<Product>,
}

impl Publisher {
    /// Connects. A failure of this first connection is an error; later ones are retried without end.
    pub async fn connect(broker: &Broker) -> Result<Self> {
        Self::connect_with(broker, PublisherOptions::default()).await
    }

    /// Connects with other settings.
    pub async fn connect_with(broker: &Broker, options: PublisherOptions) -> Result<Self> {
        if options.window == 0 || options.spacing > MAX_DELAY {
            return Err(Error::Invalid("the window must be at least 1, and the spacing at most 10 years".into()));
        }
        let link = broker.link(0).await?;
        let (inbox, messages) = mpsc::unbounded_channel();
        let (status_sender, status) = watch::channel(Status::Connected);
        let (product_sender, product) = watch::channel(link.product.clone());
        let sender =
            sender::Sender::new(broker.clone(), &link, messages, options.spacing, status_sender, product_sender);
        tokio::spawn(sender.run(link));
        let room = Arc::new(Semaphore::new(options.window as usize));
        Ok(Self { inbox, room, window: options.window, status, product })
    }

    /// Sends a message as soon as the window has room. Await the receipt for the outcome.
    pub async fn send(&self, route: impl Into<Route>, message: Message) -> Result<Receipt> {
        self.submit(route.into(), message, None).await
    }

    /// Sends a message that is routed after `delay`, which is at most 10 years.
    pub async fn send_after(&self, delay: Duration, route: impl Into<Route>, message: Message) -> Result<Receipt> {
        check_delay(delay)?;
        self.submit(route.into(), message, Some(Due::After(Instant::now() + delay))).await
    }

    /// Sends a message that is routed at `time`. A time in the past means now.
    pub async fn send_at(&self, time: SystemTime, route: impl Into<Route>, message: Message) -> Result<Receipt> {
        let due = Due::At(time);
        check_delay(due.remaining())?;
        self.submit(route.into(), message, Some(due)).await
    }

    /// Cancels the message that was scheduled on `route` with this [`Message::schedule_id`], or ends its repeats.
    /// WeirMQ only. [`cancel_with_outcome`](Self::cancel_with_outcome) also says why nothing was pending.
    pub async fn cancel(&self, route: impl Into<Route>, schedule_id: &str) -> Result<Cancellation> {
        let (outcome, is_resent) = self.send_cancellation(route.into(), schedule_id).await?;
        Ok(match outcome {
            CancelOutcome::Cancelled => Cancellation::Cancelled,
            // The earlier try was in time, and only its confirm was lost.
            CancelOutcome::AlreadyCancelled if is_resent => Cancellation::Cancelled,
            CancelOutcome::Unknown if is_resent => Cancellation::Unknown,
            _ => Cancellation::TooLate,
        })
    }

    /// Like [`cancel`](Self::cancel), with what has become of the message. It is safe to repeat, from any process.
    pub async fn cancel_with_outcome(&self, route: impl Into<Route>, schedule_id: &str) -> Result<CancelOutcome> {
        Ok(self.send_cancellation(route.into(), schedule_id).await?.0)
    }

    /// Also returns whether it was sent more than once.
    async fn send_cancellation(&self, route: Route, schedule_id: &str) -> Result<(CancelOutcome, bool)> {
        let message = Message::new([]).header("x-schedule-cancel", schedule_id);
        let answer = self.submit(route, message, None).await?.0.await.map_err(|_| Error::Closed)?;
        match answer.outcome {
            Outcome::Confirmed => Ok((CancelOutcome::Cancelled, answer.resent)),
            Outcome::Returned => Ok((answer.missed.unwrap_or(CancelOutcome::Unknown), answer.resent)),
            Outcome::Refused(reason) => Err(Error::Refused(reason)),
        }
    }

    /// The connection's state, to read or to wait on.
    pub fn status(&self) -> watch::Receiver<Status> {
        self.status.clone()
    }

    /// Waits until every message has its outcome, then refuses further sends, by clones too.
    pub async fn close(self) {
        let whole_window = self.room.acquire_many(self.window).await;
        self.room.close();
        drop(whole_window);
    }

    async fn submit(&self, route: Route, message: Message, due: Option<Due>) -> Result<Receipt> {
        let exchange = short("an exchange name", &route.exchange)?;
        let routing_key = short("a routing key", &route.routing_key)?;
        let (body, properties) = message.seal()?;
        let envelope = Envelope { exchange, routing_key, properties, body: Arc::new(body) };
        envelope.check_supported(due, &self.product.borrow())?;

        let place = self.room.clone().acquire_owned().await.map_err(|_| Error::Closed)?;
        let (reply, receipt) = oneshot::channel();
        self.inbox.send(Pending::new(envelope, due, reply, place)).map_err(|_| Error::Closed)?;
        Ok(Receipt(receipt))
    }
}

fn check_delay(delay: Duration) -> Result<()> {
    if delay > MAX_DELAY {
        return Err(Error::Invalid(format!("a delay must be at most 10 years, got {} s", delay.as_secs())));
    }
    Ok(())
}
