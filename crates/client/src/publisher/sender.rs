//! The task behind a publisher: it sends, collects confirms, and reconnects.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::{Channel, Confirmation, ErrorKind, Event};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::wait_queues::WaitQueues;
use super::window::{Due, Envelope, Pending, Window};
use super::{Outcome, Status};
use crate::broker::{Link, Product, in_call_order};
use crate::error::refusal;
use crate::reconnect::Reconnector;
use crate::{Broker, Error, Result};

/// Timers fire up to this late, and a paced publisher may make that up.
const TIMER_SLACK: Duration = Duration::from_millis(5);

type Confirm = (u64, lapin::Result<Confirmation>);
type Confirms = FuturesUnordered<BoxFuture<'static, Confirm>>;

pub(super) struct Sender {
    broker: Broker,
    inbox: mpsc::UnboundedReceiver<Pending>,
    window: Window,
    spacing: Duration,
    next_turn: Instant,
    reconnector: Reconnector,
    status: watch::Sender<Status>,
    product: watch::Sender<Product>,
}

impl Sender {
    pub(super) fn new(
        broker: Broker,
        link: &Link,
        inbox: mpsc::UnboundedReceiver<Pending>,
        spacing: Duration,
        status: watch::Sender<Status>,
        product: watch::Sender<Product>,
    ) -> Self {
        let (window, next_turn, reconnector) = (Window::default(), Instant::now(), Reconnector::after(link));
        Self { broker, inbox, window, spacing, next_turn, reconnector, status, product }
    }

    /// Runs until every `Publisher` is dropped and every message has its outcome.
    pub(super) async fn run(mut self, mut link: Link) {
        let mut wait_queues = WaitQueues::default();
        while let Err(error) = self.publish_on_one_channel(&link, &mut wait_queues).await {
            self.window.rewind();
            if link.connection.status().connected() && matches!(&error, Error::Amqp(e) if e.is_amqp_soft_error()) {
                continue;
            }
            drop(link);
            let Some(fresh) = self.reconnect(error).await else { return };
            (link, wait_queues) = (fresh, WaitQueues::default());
        }
        link.close().await;
    }

    async fn reconnect(&mut self, mut error: Error) -> Option<Link> {
        while !self.is_finished() {
            tracing::warn!(broker = %self.broker, %error, "the publisher is reconnecting");
            self.status.send_replace(Status::Reconnecting(error.to_string()));
            match self.reconnector.try_round(&self.broker).await {
                Ok(link) => {
                    self.product.send_replace(link.product.clone());
                    self.status.send_replace(Status::Connected);
                    return Some(link);
                }
                Err(next) => error = next,
            }
        }
        None
    }

    fn is_finished(&self) -> bool {
        self.window.is_empty() && self.inbox.is_closed() && self.inbox.is_empty()
    }

    async fn publish_on_one_channel(&mut self, link: &Link, wait_queues: &mut WaitQueues) -> Result<()> {
        let mut events = link.connection.events_listener();
        let channel = link.connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        let mut confirms = Confirms::new();
        let mut inbox_open = true;
        while inbox_open || !self.window.is_empty() {
            while self.window.can_send()
                && self.take_turn()
                && let Some((number, envelope, due)) = self.window.take_next()
            {
                match address(link, wait_queues, envelope, due).await {
                    Ok(envelope) => confirms.push(publish(&channel, number, envelope)),
                    Err(Error::Amqp(error)) => {
                        let reason = refusal(&error).ok_or(error)?;
                        self.window.resolve(number, Outcome::Refused(reason));
                    }
                    Err(error) => self.window.resolve(number, Outcome::Refused(error.to_string())),
                }
            }
            tokio::select! {
                biased;
                Some(first) = confirms.next() => self.collect(first, &mut confirms)?,
                Some(event) = events.next() => match event {
                    Event::ConnectionBlocked(reason) => drop(self.status.send_replace(Status::Blocked(reason))),
                    Event::ConnectionUnblocked => drop(self.status.send_replace(Status::Connected)),
                    // With messages under way, their confirms fail and say more.
                    Event::Error(error) if confirms.is_empty() && !link.connection.status().connected() => {
                        return Err(error.into());
                    }
                    _ => {}
                },
                pending = self.inbox.recv(), if inbox_open => match pending {
                    Some(pending) => self.window.push(pending),
                    None => inbox_open = false,
                },
                () = sleep_until(self.next_turn), if self.window.can_send() => {}
            }
        }
        Ok(())
    }

    fn take_turn(&mut self) -> bool {
        if self.spacing.is_zero() {
            return true;
        }
        let now = Instant::now();
        if now < self.next_turn {
            return false;
        }
        let was_idle = now - self.next_turn > TIMER_SLACK;
        self.next_turn = if was_idle { now } else { self.next_turn } + self.spacing;
        true
    }

    /// Takes every confirm that is ready before resolving any, because one may carry another's return.
    fn collect(&mut self, first: Confirm, confirms: &mut Confirms) -> Result<()> {
        let rest = std::iter::from_fn(|| confirms.next().now_or_never().flatten());
        let ready: Vec<Confirm> = std::iter::once(first).chain(rest).collect();
        for (_, confirmation) in &ready {
            if let Ok(Confirmation::Ack(Some(returned)) | Confirmation::Nack(Some(returned))) = confirmation {
                self.window.note_return(returned);
            }
        }
        let mut failure: Option<lapin::Error> = None;
        for (number, confirmation) in ready {
            match confirmation {
                Ok(Confirmation::Ack(_)) => self.window.confirm(number),
                Ok(_) => self.window.resolve(number, Outcome::Refused("a queue is full or unavailable (nack)".into())),
                Err(error) if matches!(error.kind(), ErrorKind::SerialisationError(_)) => {
                    self.window.resolve(number, Outcome::Refused(error.to_string()));
                }
                Err(error) => {
                    failure = failure.filter(lapin::Error::is_amqp_error).or(Some(error));
                }
            }
        }
        let Some(error) = failure else {
            self.reconnector.note_success();
            return Ok(());
        };
        if let Some(reason) = refusal(&error) {
            self.window.blame(reason);
        }
        Err(error.into())
    }
}

/// Makes a message wait in the way that this broker offers.
async fn address(link: &Link, wait_queues: &mut WaitQueues, envelope: Envelope, due: Option<Due>) -> Result<Envelope> {
    envelope.check_supported(due, &link.product)?;
    match due {
        None => Ok(envelope),
        Some(due) if link.product.is_weirmq() => envelope.scheduled(due),
        Some(due) => wait_queues.divert(&link.connection, envelope, due).await,
    }
}

fn publish(channel: &Channel, number: u64, envelope: Envelope) -> BoxFuture<'static, Confirm> {
    let channel = channel.clone();
    let Envelope { exchange, routing_key, properties, body } = envelope;
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    let confirmed =
        async move { channel.basic_publish(exchange, routing_key, options, &body, properties).await?.await };
    in_call_order(confirmed.map(move |confirmation| (number, confirmation)))
}
