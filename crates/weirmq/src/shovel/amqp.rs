//! A queue on any AMQP broker as a source. A message is removed by acknowledging it.
//!
//! Each return counts towards a delivery limit, at which the source drops the message. So no more is taken than is
//! asked for, and a stuck message is held unacknowledged for as long as possible.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::timeout;
use weirmq_wire::{Method, ReplyCode, Table, TableBuf};

use super::address::Address;
use super::closed::Closed;
use super::destination::Destination;
use super::link::{Counts, DATA_CHANNEL, Event, Link, QUERY_CHANNEL};
use super::progress::Progress;
use super::queue::{QueueProperties, ReturnLimit};
use super::source::{BATCH_BYTES, BATCH_GAP, Backlog, Demand, IDLE_WAIT, Item, MAX_STUCK, Source};
use super::target::Target;

/// A quorum queue counts a cancelled consumer until its last acknowledgements have been replicated.
pub(crate) const CONSUMER_LINGERS: Duration = Duration::from_secs(3);
const MAX_STUCK_BYTES: usize = 256 << 20;
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(20);
const CONSUMER_TAG: &str = "weirmq-shovel";

pub(crate) struct Claim {
    tag: u64,
    /// How often the source has counted its return.
    returns: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Consumer {
    None,
    Active,
    Ending,
}

pub(crate) struct AmqpSource {
    address: Address,
    progress: Progress,
    queue: String,
    traits: QueueProperties,
    batch: u16,
    link: Option<Link>,
    consumer: Consumer,
    /// A quorum queue with a single active consumer refuses `basic.get`.
    can_fetch: bool,
    unanswered_fetches: usize,
    /// Received and not yet offered, in the order of their tags.
    waiting: VecDeque<Item<Claim>>,
    stuck: Vec<Item<Claim>>,
}

impl fmt::Display for AmqpSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue '{}' at {}", self.queue.escape_debug(), self.address)
    }
}

impl AmqpSource {
    pub(super) fn new(address: Address, queue: &str, batch: u16, progress: Progress) -> Self {
        Self {
            address,
            progress,
            queue: queue.to_owned(),
            traits: QueueProperties::default(),
            batch,
            link: None,
            consumer: Consumer::None,
            can_fetch: true,
            unanswered_fetches: 0,
            waiting: VecDeque::new(),
            stuck: Vec::new(),
        }
    }

    /// Turns to another queue, on the same connection. Nothing of the last may be held.
    pub(super) fn select_queue(&mut self, queue: &str, traits: QueueProperties) {
        self.can_fetch |= self.queue != queue;
        (self.queue, self.traits) = (queue.to_owned(), traits);
    }

    pub(crate) fn link(&mut self) -> Result<&mut Link> {
        self.link.as_mut().context("the connection is gone")
    }

    /// The time to live of the first message, if it has one. It is then given back, so that its timer runs on, unless
    /// the source would drop it for that.
    pub(crate) async fn peek_expiration(&mut self) -> Result<Option<Duration>> {
        let Some(first) = self.take(Demand::AtMost(1)).await?.pop() else { return Ok(None) };
        let may_return = match self.traits.return_limit {
            ReturnLimit::Times(limit) => first.claim.returns < limit / 2,
            ReturnLimit::None | ReturnLimit::Unknown => true,
        };
        let Some(ttl_ms) = first.message.expiration_ms().filter(|_| may_return && self.can_fetch) else {
            self.waiting.push_front(first);
            return Ok(None);
        };
        self.link()?
            .send(DATA_CHANNEL, Method::BasicNack { delivery_tag: first.claim.tag, multiple: false, requeue: true });
        self.link()?.flush();
        Ok(Some(Duration::from_millis(ttl_ms)))
    }

    async fn ask_for(&mut self, demand: Demand) -> Result<()> {
        let (count, consumes) = match demand {
            // Such a queue drops all that is under way when the shovel is killed or loses its connection.
            _ if self.traits.return_limit == ReturnLimit::Times(0) && self.can_fetch => {
                (u16::from(demand != Demand::AtMost(0)), false)
            }
            // The last consumer to leave an auto-delete queue deletes it.
            Demand::Flow if self.traits.is_auto_delete => (self.batch, false),
            // The next batch arrives while this one waits for its confirms.
            Demand::Flow => (2 * self.batch, true),
            Demand::AtMost(count) => (count, !self.can_fetch),
        };
        let (queue, link) = (self.queue.as_str(), self.link.as_mut().context("the connection is gone")?);
        match self.consumer {
            Consumer::Active if demand != Demand::Flow => {
                link.send(DATA_CHANNEL, Method::BasicCancel { consumer_tag: CONSUMER_TAG, no_wait: false });
                self.consumer = Consumer::Ending;
            }
            Consumer::None if count > 0 && self.unanswered_fetches == 0 && self.waiting.is_empty() => {
                if consumes {
                    link.call(
                        DATA_CHANNEL,
                        Method::BasicQos { prefetch_size: 0, prefetch_count: count, global: false },
                    )
                    .await?;
                    link.call(DATA_CHANNEL, consume(queue)).await?;
                    self.consumer = Consumer::Active;
                } else {
                    link.open(DATA_CHANNEL).await?;
                    (0..count).for_each(|_| link.send(DATA_CHANNEL, Method::BasicGet { queue, no_ack: false }));
                    self.unanswered_fetches = count.into();
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Reads until a batch is whole, or nothing more is on its way.
    async fn receive(&mut self) -> Result<()> {
        let mut bytes: usize = self.waiting.iter().map(|item| item.message.bytes()).sum();
        while self.waiting.len() < self.batch.into() && bytes < BATCH_BYTES {
            let patience = match self.consumer {
                Consumer::None if self.unanswered_fetches == 0 => break,
                Consumer::Active if self.waiting.is_empty() => IDLE_WAIT,
                Consumer::Active => BATCH_GAP,
                Consumer::None | Consumer::Ending => Duration::MAX,
            };
            let Ok(event) = timeout(patience, self.link()?.next()).await else {
                if self.waiting.is_empty() && self.link()?.is_receiving() {
                    continue;
                }
                break;
            };
            match event? {
                Event::Delivery { tag, redelivered, is_fetched, message } => {
                    self.unanswered_fetches = self.unanswered_fetches.saturating_sub(is_fetched.into());
                    // A message that was moved here may carry the count of another queue.
                    let count = redelivered.then(|| message.header("x-delivery-count")?.as_integer()).flatten();
                    let claim = Claim { tag, returns: count.map_or(0, |count| count.max(1).unsigned_abs()) };
                    bytes += message.bytes();
                    self.waiting.push_back(Item { claim, message });
                }
                Event::NothingToFetch => self.unanswered_fetches = self.unanswered_fetches.saturating_sub(1),
                Event::CancelConfirmed => self.consumer = Consumer::None,
                Event::CancelledByBroker => bail!("the broker cancelled the consumer"),
                _ => bail!("the broker sent something other than a delivery"),
            }
        }
        Ok(())
    }

    /// Puts fresh copies at the end of the queue in place of messages whose returns are adding up, so that no number
    /// of runs can take them to their limit. Returns the others.
    async fn renew(&mut self, held: Vec<Item<Claim>>) -> Result<Vec<Item<Claim>>> {
        let drops_at_once = self.traits.return_limit == ReturnLimit::Times(0);
        let (returned, mut rest): (Vec<_>, Vec<_>) =
            held.into_iter().partition(|item| drops_at_once || item.claim.returns > 0);
        if returned.is_empty() || self.traits.return_limit == ReturnLimit::None {
            return Ok(rest.into_iter().chain(returned).collect());
        }
        let destination = Destination::moving_into(&self.queue, self.traits);
        let mut own_queue = Target::new(self.address.clone(), destination, Duration::ZERO, self.progress.clone());
        let messages: Vec<_> = returned.iter().map(|item| &item.message).collect();
        let results = timeout(RENEWAL_TIMEOUT, own_queue.send(&messages, false)).await.unwrap_or_default();
        own_queue.close().await;
        let mut results = results.into_iter();
        for item in returned {
            match results.next() {
                Some(Ok(())) => {
                    self.link()?.send(DATA_CHANNEL, Method::BasicAck { delivery_tag: item.claim.tag, multiple: false });
                    self.progress.report(format!(
                        "what could not be moved went to the end of {self}, so that it stays within its delivery limit"
                    ));
                }
                _ => rest.push(item),
            }
        }
        Ok(rest)
    }
}

fn consume(queue: &str) -> Method<'_> {
    let (no_local, no_ack, exclusive, no_wait, arguments) = (false, false, false, false, Table::default());
    Method::BasicConsume { queue, consumer_tag: CONSUMER_TAG, no_local, no_ack, exclusive, no_wait, arguments }
}

impl Source for AmqpSource {
    type Claim = Claim;
    /// Longer than the pause of any but the slowest rate limit.
    const STALL_TIMEOUT: Duration = Duration::from_secs(120);

    async fn connect(&mut self) -> Result<()> {
        (self.link, self.consumer, self.unanswered_fetches) = (None, Consumer::None, 0);
        self.waiting.clear();
        self.stuck.clear();
        self.link = Some(self.address.connect(&self.progress).await?);
        Ok(())
    }

    async fn take(&mut self, demand: Demand) -> Result<Vec<Item<Claim>>> {
        self.ask_for(demand).await?;
        match self.receive().await {
            Err(error) if self.unanswered_fetches > 0 && error.to_string().contains("basic.get") => {
                if error.to_string().contains("by stream queues") {
                    self.progress.say(&format!("{self} is a stream: only new messages are taken; see --from-stream"));
                }
                self.can_fetch = false;
                self.connect().await?;
            }
            received => received?,
        }
        let mut bytes = 0;
        let fits = |item: &&Item<Claim>| {
            let before = bytes;
            bytes += item.message.bytes();
            before < BATCH_BYTES
        };
        let count = self.waiting.iter().take(self.batch.into()).take_while(fits).count();
        Ok(self.waiting.drain(..count).collect())
    }

    fn has_more_on_its_way(&self) -> bool {
        !self.waiting.is_empty() || self.consumer != Consumer::None || self.unanswered_fetches > 0
    }

    async fn settle(&mut self, moved: Vec<Item<Claim>>, stuck: Vec<Item<Claim>>) -> Result<()> {
        if !stuck.is_empty() {
            // Before the acknowledgements, which would bring more.
            self.ask_for(Demand::AtMost(0)).await?;
        }
        self.stuck.extend(stuck);
        let (multiple, link) = (self.stuck.is_empty(), self.link()?);
        let acked = if multiple { &moved[moved.len().saturating_sub(1)..] } else { &moved[..] };
        acked
            .iter()
            .for_each(|item| link.send(DATA_CHANNEL, Method::BasicAck { delivery_tag: item.claim.tag, multiple }));
        link.flush();
        Ok(())
    }

    fn stuck(&self) -> usize {
        self.stuck.len()
    }

    fn holds_too_much(&self) -> bool {
        self.stuck.len() >= MAX_STUCK
            || self.stuck.iter().map(|item| item.message.bytes()).sum::<usize>() >= MAX_STUCK_BYTES
    }

    fn may_drop_returns(&self) -> bool {
        self.traits.return_limit != ReturnLimit::None
    }

    fn offer_stuck_again(&mut self) {
        self.stuck.drain(..).rev().for_each(|item| self.waiting.push_front(item));
    }

    async fn backlog(&mut self) -> Result<Backlog> {
        let (queue, link) = (self.queue.as_str(), self.link.as_mut().context("the connection is gone")?);
        let Counts { messages: ready, consumers } = link.inspect(QUERY_CHANNEL, queue, Table::default()).await?;
        let mut backlog = Backlog { ready: ready.into(), delayed: 0, is_paused: false, consumers };
        if link.has_move_extension() {
            match link.inspect(QUERY_CHANNEL, queue, TableBuf::new().with("x-move", "out").as_table()).await {
                // What the second count has beyond the first may just have been published, so ask that again.
                Ok(all) if all.messages > ready => {
                    backlog.ready = link.inspect(QUERY_CHANNEL, queue, Table::default()).await?.messages.into();
                    backlog.delayed = u64::from(all.messages).saturating_sub(backlog.ready);
                }
                Ok(_) => {}
                // A consumer time-out has the same code, and closes the channel whose tags are held.
                Err(error) if Closed::is_of_channel(&error) && error.to_string().ends_with("is paused") => {
                    backlog.is_paused = true;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(backlog)
    }

    async fn give_back(&mut self) -> Result<()> {
        let held = self.stuck.drain(..).chain(self.waiting.drain(..)).collect();
        for item in self.renew(held).await? {
            self.link()?
                .send(DATA_CHANNEL, Method::BasicNack { delivery_tag: item.claim.tag, multiple: false, requeue: true });
        }
        self.link()?.flush();
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        self.link.take().context("the connection is gone")?.close().await
    }

    fn is_worth_reconnecting(error: &anyhow::Error) -> bool {
        !Closed::with(error, ReplyCode::AccessRefused) && !Closed::with(error, ReplyCode::ResourceLocked)
    }
}
