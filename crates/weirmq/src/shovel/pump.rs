//! The shovel's loop: ask what the target can take, take that, and remove from the source what the target confirmed.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::address::Address;
use super::amqp::AmqpSource;
use super::closed::Closed;
use super::destination::Destination;
use super::progress::Progress;
use super::queue::QueueProperties;
use super::source::{BATCH_BYTES, Demand, Source};
use super::target::{Fault, Target};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const STUCK_RETRY_INTERVAL: Duration = Duration::from_secs(2);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);
/// Stuck messages are given back after this time, before a consumer time-out does it less gently.
const MAX_HOLD: Duration = Duration::from_secs(600);
/// For how long consumers may keep the target full, or the source from delivering, before a drain gives up.
const RIVAL_TIMEOUT: Duration = Duration::from_secs(5);
/// The first batch is one message, and each next one this many times larger, so that a refusal meets few.
const GROWTH: u16 = 8;
/// Larger messages are fetched, since a consumer's prefetch counts only their number.
const MAX_FLOWING_BYTES: usize = 128 << 10;
const FULL: &str = "the target's queue is full";

/// What a drain has left at the source.
#[derive(Default)]
pub(crate) struct Left {
    pub(crate) messages: u64,
    /// Why they cannot be moved. Nothing, if they only have not been yet.
    pub(crate) obstacle: Option<String>,
    /// Whether the obstacle goes away by itself.
    pub(crate) is_passing: bool,
}

enum Step {
    Sent {
        is_whole_batch: bool,
    },
    Empty,
    /// Nothing was taken, because it would have been stuck.
    Blocked {
        reason: String,
        may_clear: bool,
    },
}

pub(crate) struct Pump<S> {
    pub(crate) source: S,
    pub(crate) target: Target,
    progress: Progress,
    batch: u16,
    /// Counts the messages that it moves.
    pub(crate) tally: Rc<Cell<u64>>,
    pace: Pace,
    /// When the oldest stuck message was taken, and why the last is stuck.
    stuck: Option<(Instant, String)>,
}

/// How far the target is trusted to take what is sent.
#[derive(Default)]
struct Pace {
    /// The size of the last batch that was asked for.
    window: u16,
    /// The average size of its messages.
    message_bytes: usize,
    has_no_limit: bool,
    is_full: bool,
    may_flow: bool,
}

impl Pump<AmqpSource> {
    /// Connects to two vhosts, between which it can be [aimed](Self::select_queue) at one queue after another.
    pub(crate) async fn between(
        from: Address,
        to: Address,
        batch: u16,
        spacing: Duration,
        progress: &Progress,
    ) -> Result<Self> {
        let nowhere = Destination::moving_into("", QueueProperties::default());
        let mut target = Target::new(to, nowhere, spacing, progress.clone());
        target.connect().await?;
        let mut source = AmqpSource::new(from.clone(), "", batch, progress.clone());
        source.connect().await.map_err(|error| error.context(format!("cannot connect to the source {from}")))?;
        Ok(Self::new(source, target, batch, progress.clone()))
    }

    /// Turns to the queue of this name on both sides. Nothing of another queue may be held.
    pub(crate) fn select_queue(&mut self, queue: &str, at_source: QueueProperties, at_target: QueueProperties) {
        self.source.select_queue(queue, at_source);
        self.target.select_queue(queue, at_target);
        self.pace = Pace::default();
    }
}

impl<S: Source> Pump<S> {
    pub(super) fn new(source: S, target: Target, batch: u16, progress: Progress) -> Self {
        Self { source, target, progress, batch, tally: Rc::default(), pace: Pace::default(), stuck: None }
    }

    /// Moves messages as they come, until it is told to stop.
    pub(super) async fn follow(&mut self, is_stopping: impl Fn() -> bool) -> Result<()> {
        let mut next_retry = Instant::now() + STUCK_RETRY_INTERVAL;
        while !is_stopping() {
            match self.step().await? {
                Step::Sent { is_whole_batch: true } => continue,
                Step::Sent { .. } => {}
                Step::Empty => self.rest().await,
                Step::Blocked { reason, may_clear } => {
                    self.progress.report(format!("messages stay at the source, because {reason}"));
                    sleep(if may_clear { POLL_INTERVAL } else { RECONNECT_INTERVAL }).await;
                }
            }
            if Instant::now() >= next_retry {
                self.retry_stuck().await?;
                next_retry = Instant::now() + STUCK_RETRY_INTERVAL;
            }
        }
        self.wind_down().await
    }

    /// Moves messages until no more can be moved, or it is told to stop. Stuck messages stay held.
    pub(crate) async fn drain(&mut self, is_stopping: impl Fn() -> bool) -> Result<Left> {
        let mut sent_at = Instant::now();
        loop {
            let step = if is_stopping() { Step::Empty } else { self.step().await? };
            if matches!(step, Step::Sent { .. }) {
                sent_at = Instant::now();
                continue;
            }
            let is_crowded = sent_at.elapsed() >= RIVAL_TIMEOUT;
            // A consumer is not ended for a mere pause, since an auto-delete queue would go with all that it has.
            let is_consuming = self.source.has_more_on_its_way() && matches!(step, Step::Empty) && !is_stopping();
            let is_dry = is_consuming && self.source.backlog().await?.ready == 0;
            if is_consuming && !is_dry && !is_crowded {
                continue;
            }
            self.wind_down().await?;
            let (backlog, stuck) = match self.source.backlog().await {
                Err(error) if is_dry && Closed::is_missing_queue(&error) => return Ok(Left::default()),
                backlog => (backlog?, self.source.stuck() as u64),
            };
            let (obstacle, is_passing) = match step {
                _ if backlog.ready == 0 && stuck == 0 && backlog.delayed > 0 => {
                    (Some("they wait for a retry, or to be dead-lettered".to_owned()), true)
                }
                _ if backlog.ready == 0 => (self.why_stuck(), false),
                _ if backlog.is_paused => (Some("the queue is paused: run weirmq queues resume".to_owned()), false),
                _ if is_stopping() => (None, true),
                Step::Blocked { reason, may_clear } if !may_clear || is_crowded => (Some(reason), may_clear),
                Step::Empty if is_crowded && stuck > 0 => (self.why_stuck(), false),
                Step::Empty if (is_crowded && backlog.consumers > 0) || sent_at.elapsed() >= S::STALL_TIMEOUT => {
                    (Some("the queue does not deliver them, as when another consumer is active".to_owned()), true)
                }
                _ => {
                    self.rest().await;
                    continue;
                }
            };
            return Ok(Left { messages: backlog.ready + backlog.delayed + stuck, obstacle, is_passing });
        }
    }

    fn why_stuck(&self) -> Option<String> {
        self.stuck.as_ref().filter(|_| self.source.stuck() > 0).map(|(_, reason)| reason.clone())
    }

    /// A consumer waits for the next message by itself.
    async fn rest(&mut self) {
        if !self.source.has_more_on_its_way() {
            sleep(POLL_INTERVAL).await;
        }
        (self.pace.may_flow, self.pace.message_bytes) = (true, self.pace.message_bytes / 2);
    }

    /// Has the stuck messages sent again.
    pub(crate) async fn retry_stuck(&mut self) -> Result<()> {
        self.pace.is_full = false;
        if self.source.stuck() == 0 {
            self.stuck = None;
        } else if self.stuck.as_ref().is_some_and(|(since, _)| since.elapsed() >= MAX_HOLD) {
            self.wind_down().await?;
            self.source.give_back().await?;
            self.stuck = None;
        }
        self.source.offer_stuck_again();
        Ok(())
    }

    /// Asks for no more, and moves what is on its way, so that none of it has to be given back.
    async fn wind_down(&mut self) -> Result<()> {
        while self.source.has_more_on_its_way() {
            self.forward(Demand::AtMost(0)).await?;
        }
        Ok(())
    }

    pub(crate) async fn close(mut self) -> Result<()> {
        self.source.give_back().await?;
        self.source.close().await?;
        self.target.close().await;
        Ok(())
    }

    /// Connects to the source again after `error`, unless that would not help.
    pub(super) async fn recover(&mut self, mut error: anyhow::Error, is_draining: bool) -> Result<()> {
        (self.pace, self.stuck) = (Pace::default(), None);
        if !S::is_worth_reconnecting(&error) || (is_draining && Closed::is_refusal(&error)) {
            return Err(error.context(format!("cannot take from {}", self.source)));
        }
        loop {
            self.progress.report(format!("reconnecting to {}: {error:#}", self.source));
            sleep(RECONNECT_INTERVAL).await;
            match self.source.connect().await {
                Ok(()) => return Ok(()),
                Err(next) => error = next,
            }
        }
    }

    async fn step(&mut self) -> Result<Step> {
        let (mut room, mut reason, mut may_clear) = (u32::MAX, FULL.to_owned(), false);
        if self.source.holds_too_much() {
            (room, reason) = (0, format!("too many are stuck: {}", self.why_stuck().unwrap_or_default()));
        } else if self.pace.is_full {
            room = 0;
        } else if !self.pace.has_no_limit {
            match self.target.check().await {
                Ok(capacity) => {
                    (room, may_clear) = (capacity.messages.unwrap_or(u32::MAX), capacity.consumers > 0);
                    self.pace.has_no_limit = capacity.messages.is_none();
                }
                Err(refusal) => (room, reason) = (0, refusal),
            }
        }
        // What has been asked for has to be moved before a stop, and the source keeps it in memory meanwhile.
        let fitting = (BATCH_BYTES / self.pace.message_bytes.max(1)).clamp(1, self.batch.into()) as u16;
        let window = self.pace.window.saturating_mul(GROWTH).clamp(1, fitting);
        // A consumer has up to two batches on their way when it is cancelled.
        let is_roomy = room >= 4 * u32::from(self.batch) && self.pace.message_bytes <= MAX_FLOWING_BYTES;
        let demand = match is_roomy && self.pace.may_flow {
            true => Demand::Flow,
            false => Demand::AtMost(u32::from(window).min(room) as u16),
        };
        let stuck_before = self.source.stuck();
        Ok(match self.forward(demand).await? {
            0 if room == 0 => Step::Blocked { reason, may_clear },
            0 => Step::Empty,
            count => {
                self.pace.window = window.min(count.try_into().unwrap_or(u16::MAX)).max(self.pace.window);
                self.pace.may_flow |= self.pace.window >= fitting && self.source.stuck() == stuck_before;
                Step::Sent { is_whole_batch: count >= window.into() }
            }
        })
    }

    /// Returns how many messages it has taken.
    async fn forward(&mut self, demand: Demand) -> Result<usize> {
        let batch = self.source.take(demand).await?;
        if batch.is_empty() {
            return Ok(0);
        }
        let messages: Vec<_> = batch.iter().map(|item| &item.message).collect();
        self.pace.message_bytes = messages.iter().map(|message| message.bytes()).sum::<usize>() / messages.len();
        let results = self.target.send(&messages, self.source.may_drop_returns()).await;
        let (count, mut moved, mut stuck) = (batch.len(), Vec::new(), Vec::new());
        for (item, result) in batch.into_iter().zip(results) {
            let Err(fault) = result else {
                moved.push(item);
                continue;
            };
            let reason = if let Fault::Refused(reason) = &fault { reason } else { FULL };
            self.progress.report(format!("a message stays at the source, because {reason}"));
            self.stuck = Some((self.stuck.take().map_or_else(Instant::now, |(since, _)| since), reason.to_owned()));
            self.pace.is_full |= matches!(fault, Fault::Full);
            (self.pace.has_no_limit, self.pace.may_flow) = (false, false);
            stuck.push(item);
        }
        self.tally.update(|count| count + moved.len() as u64);
        self.progress.advance(moved.len() as u64);
        self.source.settle(moved, stuck).await.map(|()| count)
    }
}
