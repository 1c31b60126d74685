//! One queue in a migration: whether its messages move now, and what has become of them.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::pool::{Mover, Pool};
use super::side::Side;
use super::waits::delay_of;
use super::{Migration, in_words};
use crate::shovel::amqp::CONSUMER_LINGERS;
use crate::shovel::closed::Closed;
use crate::shovel::link::Counts;
use crate::shovel::queue::Queue;
use crate::shovel::source::Source;
use crate::shovel::stream::{CopyTarget, Extent, StreamCopy};

/// For how long one queue may move before the others are looked at again.
const TURN: Duration = Duration::from_secs(2);
/// Longer, since each turn begins by finding its place.
const STREAM_TURN: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// Stuck messages that had to be given back are left alone for this long, since each try may cost an attempt.
const STUCK_RETRY_DELAY: Duration = Duration::from_secs(600);
const MAX_WAIT: Duration = Duration::from_secs(u32::MAX as u64);

#[derive(Clone, PartialEq)]
pub(super) enum State {
    Empty,
    Moving,
    WithConsumers,
    /// By then the last of its messages has left all wait queues, if no more come.
    RunningOut(Instant),
    /// The same, judged by the first message's own time to live.
    FirstExpiring(Instant),
    /// The reason goes away by itself.
    Delayed(String),
    Stuck(String),
    Excluded,
}

impl State {
    /// What a queue is left to, given who consumes from it on each side. Nothing means that it moves.
    pub(super) fn reason_to_leave(
        migration: &Migration<'_>,
        queue: &Queue,
        is_consumed: [bool; 2],
        runs_out_at: Option<Instant>,
    ) -> Option<Self> {
        match (queue.reason_to_skip(), is_consumed) {
            _ if migration.options.excludes(&queue.name) => Some(Self::Excluded),
            (Some(reason), _) => Some(Self::Stuck(reason.to_owned())),
            (None, _) if queue.is_stream() => None,
            (None, [_, true]) => None,
            (None, [true, false]) => Some(Self::WithConsumers),
            _ => runs_out_at.filter(|_| !migration.options.moves_waiting(&queue.name)).map(Self::RunningOut),
        }
    }

    /// Whether time or the clients will change it.
    pub(super) fn is_pending(&self) -> bool {
        !matches!(self, Self::Empty | Self::Stuck(_) | Self::Excluded)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty | Self::Moving => f.write_str("not moved yet"),
            Self::WithConsumers => f.write_str("left to its consumers, until it has one at the target"),
            Self::RunningOut(end) => write!(f, "a wait queue, which runs out within {}", in_words(*end)),
            Self::FirstExpiring(end) => write!(f, "a wait queue, whose first message leaves within {}", in_words(*end)),
            Self::Delayed(reason) | Self::Stuck(reason) => f.write_str(reason),
            Self::Excluded => f.write_str("left out by --exclude"),
        }
    }
}

/// When the messages that a wait queue has at `since` are through it, and through those that come `after`.
pub(super) fn runs_out_at(queue: &Queue, since: Instant, after: Duration) -> Option<Instant> {
    Some(since + delay_of(queue)?.saturating_add(after).min(MAX_WAIT))
}

pub(super) struct Tracked {
    pub(super) queue: Queue,
    /// Nothing, if the target was not seen to have it.
    pub(super) at_target: Option<Queue>,
    /// The longest that its dead letters wait in further queues.
    pub(super) wait_after: Duration,
    pub(super) state: State,
    /// Shared with its mover, so that it is right even if a turn is cut off.
    moved: Rc<Cell<u64>>,
    moved_at: Option<Instant>,
    /// At the last visit.
    pub(super) waiting: u64,
    /// Stuck messages that it has taken. The source counts them as ready only a while after they are given back.
    pub(super) held: u64,
    /// Until the target's definitions have been looked at.
    pub(super) is_newly_stuck: bool,
    pub(super) next_visit: Instant,
    seen_at: Instant,
    grew_at: Instant,
    /// If so, it is a work queue with a time to live, and no wait queue.
    has_had_consumers: bool,
    /// Kept for as long as it holds stuck messages.
    mover: Option<Mover>,
    /// For a stream that has had a turn.
    pub(super) copy: Option<StreamCopy>,
}

impl Tracked {
    pub(super) fn new(queue: Queue) -> Self {
        Self {
            queue,
            at_target: None,
            wait_after: Duration::ZERO,
            state: State::Moving,
            moved: Rc::default(),
            moved_at: None,
            waiting: 0,
            held: 0,
            is_newly_stuck: false,
            next_visit: Instant::now(),
            seen_at: Instant::now(),
            grew_at: Instant::now(),
            has_had_consumers: false,
            mover: None,
            copy: None,
        }
    }

    pub(super) fn moved(&self) -> u64 {
        self.moved.get() + self.copy.as_ref().map_or(0, StreamCopy::copied)
    }

    /// Moves its messages for a turn, if they are to move.
    pub(super) async fn visit(&mut self, migration: &Migration<'_>, vhost: &str, pool: &Pool) {
        if let Some(state) = State::reason_to_leave(migration, &self.queue, [false, true], None) {
            self.state = state;
            return;
        }
        let before = std::mem::discriminant(&self.state);
        let turn = match self.queue.is_stream() {
            true => self.copy_stream(migration, vhost, pool).await,
            false => self.take_turn(migration, vhost, pool).await,
        };
        self.state = match turn {
            Ok(state) => state,
            Err(error) if Closed::is_missing_queue(&error) => State::Empty,
            Err(error) if Closed::is_refusal(&error) || migration.options.once => State::Stuck(format!("{error:#}")),
            Err(error) => State::Delayed(format!("{error:#}")),
        };
        if matches!(self.state, State::Stuck(_) | State::Delayed(_)) {
            self.next_visit = self.next_visit.max(Instant::now() + RETRY_INTERVAL);
        }
        let is_news = before != std::mem::discriminant(&self.state);
        self.is_newly_stuck |= is_news && matches!(self.state, State::Stuck(_));
        let is_about_to_be_made = self.is_newly_stuck && self.at_target.is_none();
        if is_news && !is_about_to_be_made && !matches!(self.state, State::Empty | State::Moving) {
            migration.progress.report(format!("queue '{}' in vhost '{vhost}': {}", self.queue.name, self.state));
        }
    }

    async fn copy_stream(&mut self, migration: &Migration<'_>, vhost: &str, pool: &Pool) -> Result<State> {
        if self.queue.paused {
            self.waiting = self.queue.messages_ready;
            return Ok(State::Stuck("the stream is paused: run weirmq queues resume".to_owned()));
        }
        let Migration { to, options, progress, stop, .. } = migration;
        let copy = self.copy.get_or_insert_with(|| {
            let (address, progress) = (to.amqp.in_vhost(vhost), progress.clone());
            let copy_target = CopyTarget { address, batch: options.batch, spacing: Duration::ZERO, progress };
            StreamCopy::new(&self.queue.name, &self.queue.name, copy_target)
        });
        let (mut mover, end) = (pool.take(migration, vhost).await?, Instant::now() + STREAM_TURN);
        let is_stopping = || stop.is_asked() || Instant::now() >= end;
        let left = copy.run(mover.pump.source.link()?, Extent::Present, is_stopping).await?;
        pool.put_back(mover).await;
        self.waiting = left.messages;
        Ok(match left.obstacle {
            Some(reason) if left.is_passing => State::Delayed(reason),
            Some(reason) => State::Stuck(reason),
            None if left.messages > 0 => State::Moving,
            None => {
                // Looking at one of RabbitMQ's takes a while, for which the queues' next round waits.
                self.next_visit = Instant::now() + RETRY_INTERVAL;
                State::Empty
            }
        })
    }

    async fn take_turn(&mut self, migration: &Migration<'_>, vhost: &str, pool: &Pool) -> Result<State> {
        let (is_resumed, mut mover) = match self.mover.take() {
            Some(mover) => (true, mover),
            None => (false, pool.take(migration, vhost).await?),
        };
        let before = self.moved();
        (self.held, mover.pump.tally) = (0, self.moved.clone());
        let outcome = async {
            if is_resumed {
                mover.pump.retry_stuck().await?;
            } else if let Some(state) = self.look(migration, &mut mover).await? {
                return Ok(state);
            }
            let end = Instant::now() + TURN;
            let left = mover.pump.drain(|| migration.stop.is_asked() || Instant::now() >= end).await?;
            self.waiting = left.messages;
            anyhow::Ok(match left.obstacle {
                Some(reason) if left.is_passing => State::Delayed(reason),
                Some(reason) => State::Stuck(reason),
                None if left.messages > 0 && self.moved() == before && !migration.stop.is_asked() => {
                    State::Delayed("the source gives none, or the target has no room".to_owned())
                }
                None if left.messages > 0 => State::Moving,
                None => State::Empty,
            })
        };
        let state = outcome.await?;
        if self.moved() > before {
            self.moved_at = Some(Instant::now());
        }
        self.held = mover.pump.source.stuck() as u64;
        if self.held == 0 {
            pool.put_back(mover).await;
        } else if pool.is_crowded() {
            self.next_visit = Instant::now() + STUCK_RETRY_DELAY;
            mover.pump.close().await?;
        } else {
            self.mover = Some(mover);
        }
        Ok(state)
    }

    /// Aims the mover at the queue, and finds any reason not to move its messages now.
    async fn look(&mut self, migration: &Migration<'_>, mover: &mut Mover) -> Result<Option<State>> {
        let (pump, traits) = (&mut mover.pump, self.queue.traits());
        pump.select_queue(&self.queue.name, traits, self.at_target.as_ref().map_or(traits, Queue::traits));
        let backlog = pump.source.backlog().await?;
        if backlog.ready > self.waiting {
            self.grew_at = Instant::now();
        }
        self.waiting = backlog.ready + backlog.delayed;
        let may_be_own = self.moved_at.is_some_and(|moved_at| moved_at.elapsed() < CONSUMER_LINGERS);
        self.has_had_consumers |= backlog.consumers > 0 && !may_be_own;
        if self.waiting == 0 {
            return Ok(Some(State::Empty));
        }
        let theirs = pump.target.counts().await;
        let is_consumed = [backlog.consumers > 0, theirs.as_ref().is_ok_and(|counts| counts.consumers > 0)];
        let end = runs_out_at(&self.queue, self.grew_at, self.wait_after).filter(|_| !self.has_had_consumers);
        if let Some(state) = State::reason_to_leave(migration, &self.queue, is_consumed, end) {
            return Ok(Some(if state == State::WithConsumers && may_be_own { State::Moving } else { state }));
        }
        match theirs {
            Err(refusal) => return Ok(Some(State::Stuck(refusal))),
            Ok(counts) if let Some(state) = self.risk_of_displacing(&migration.to, counts) => return Ok(Some(state)),
            Ok(_) => {}
        }
        let may_be_wait_queue = self.queue.text("dead-letter-exchange").is_some()
            && !(is_consumed[1] || self.has_had_consumers || migration.options.moves_waiting(&self.queue.name));
        Ok(match self.state {
            _ if !may_be_wait_queue || backlog.is_paused => None,
            State::FirstExpiring(end) if Instant::now() < end => Some(State::FirstExpiring(end)),
            // The first message is looked at only if it could then be moved.
            _ if !pump.target.check().await.is_ok_and(|capacity| capacity.messages != Some(0)) => None,
            _ => {
                pump.source.peek_expiration().await?.map(|ttl| State::FirstExpiring(Instant::now() + ttl.min(MAX_WAIT)))
            }
        })
    }

    /// RabbitMQ does not say when a queue is at its `max-length-bytes`, and drops its first messages in silence. So
    /// nothing moves until its statistics show room for all.
    fn risk_of_displacing(&self, target: &Side, counts: Counts) -> Option<State> {
        let theirs = self.at_target.as_ref().filter(|_| !target.is_weirmq())?;
        let (limit_bytes, count) = (theirs.displacing_limit_bytes()?, u64::from(counts.messages));
        let unlisted = count.saturating_sub(theirs.messages_ready);
        let own_average = match self.queue.message_bytes_ready.checked_div(self.queue.messages_ready) {
            Some(bytes) if unlisted == 0 || self.seen_at.elapsed() >= target.lag() => bytes,
            // One side's list has yet to show its messages.
            _ => return Some(State::Moving),
        };
        let listed_bytes = if count == 0 { 0 } else { theirs.message_bytes_ready };
        let coming_bytes = self.queue.message_bytes_ready.max(self.waiting * own_average);
        (listed_bytes + unlisted * own_average + coming_bytes > limit_bytes).then(|| {
            let reason = "they would take the target's queue past its max-length-bytes".to_owned();
            if counts.consumers > 0 && count > 0 { State::Delayed(reason) } else { State::Stuck(reason) }
        })
    }

    /// Gives back what it holds.
    pub(super) async fn release(&mut self) -> Result<()> {
        let Some(mover) = self.mover.take() else { return Ok(()) };
        mover.pump.close().await
    }
}
