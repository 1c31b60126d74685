//! A queue: what enters it, what goes out next, and how a delivery ends.

mod backlog;
mod browse;
mod consumers;
mod dead_letter;
mod dead_letter_cursor;
mod dead_lettering;
mod dispatch;
mod expiry;
mod key_line;
mod lane;
mod ordering;
mod priority;
mod queues;
mod rate;
mod retry;
mod settings;
mod spec;
mod status;
mod upkeep;

use std::sync::Arc;

pub(crate) use backlog::Backlog;
pub use browse::{Browsed, Extent, Head, Page, Seen, State};
pub use dead_letter::Reason;
pub(crate) use dead_letter::{closes_cycle, died_in};
pub(crate) use dead_letter_cursor::GroupCounter;
pub(crate) use dead_lettering::DeadLetter;
pub(crate) use dispatch::{Delivery, ISOLATE_FOR, Recipient, Recipients, headers_with_delivery_count};
pub use lane::MAX_DELIVERY_MARGIN;
pub(crate) use lane::{Arrival, LaneSnapshot, LaneState, PlainLane, Return};
pub use ordering::MAX_BUSY_KEYS;
pub(crate) use queues::Queues;
pub use rate::RateInForce;
pub use retry::RequeueCause;
pub use spec::{Controls, Declaration, QueueSpec, QueueType};
pub use status::Depth;

use self::backlog::Leaving;
use self::consumers::Consumers;
use self::dead_letter_cursor::DeadLetterCursor;
use self::expiry::Summary;
use self::lane::Lane;
use self::ordering::{Claim, Ordering};
use self::priority::Turns;
use self::settings::{Overflow, Settings};
use crate::agenda::Task;
use crate::context::{Context, Notice};
use crate::counts::Counts;
use crate::ids::{ConnectionId, ConsumerId, Position, QueueId, SeriesId};
use crate::message::Message;
use crate::storage::BatchIndex;
use crate::time::Uptime;
use crate::wait::Wait;

/// A queue that exists.
pub struct Queue {
    id: QueueId,
    spec: QueueSpec,
    controls: Controls,
    /// Queues that are alike share them.
    settings: Arc<Settings>,
    backlog: Backlog,
    consumers: Consumers,
    has_had_consumer: bool,
    /// While it has dead messages.
    dead_letters: Option<Box<DeadLetterCursor>>,
    ordering: Option<Box<Ordering>>,
    /// Once a quorum queue has had a message of high priority.
    turns: Option<Box<Turns>>,
    pacer: Option<u64>,
    owner: Option<ConnectionId>,
    counts: Counts,
    /// How many messages of closed channels are yet to be put back. Nothing may overtake them.
    returning: u64,
    /// The sync that a consumer with credit waits for.
    awaited_sync: Option<BatchIndex>,
    /// Since when the next message has waited for a consumer that holds nothing.
    seeking_idle_since: Option<Uptime>,
    /// While dead letters wait for it to shrink: how many messages it had when last served, and their bytes.
    watched_size: Option<Box<(u64, u64)>>,
    /// Whether a new message has put it on the agenda.
    is_on_agenda: bool,
    /// Whether a [`Notice::Dispatch`] names it.
    needs_immediate_dispatch: bool,
    /// Whether it has a share of the memory budget for its next delivery, or waits for one.
    has_output_share: bool,
    last_used: Uptime,
    /// Few queues ever have any.
    trouble: Option<Box<Trouble>>,
}

#[derive(Default)]
struct Trouble {
    /// When the queue last logged a dropped dead letter.
    warned: Option<Uptime>,
    /// Why some of its messages cannot be read.
    fault: Option<String>,
}

/// How a delivery ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// It is acknowledged.
    Done,
    /// It is rejected, and dead-lettered if its queue says where to.
    Dead,
    /// It waits again, in its old place.
    Back(RequeueCause),
}

/// Whether a queue takes a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Accept,
    Refuse,
    /// It is refused, and dead-lettered.
    DeadLetter,
}

impl Queue {
    fn new(id: QueueId, spec: QueueSpec, settings: Arc<Settings>, now: Uptime) -> Self {
        Self {
            id,
            backlog: Backlog::new(id, spec.durable),
            spec,
            controls: Controls::default(),
            settings,
            consumers: Consumers::default(),
            has_had_consumer: false,
            dead_letters: None,
            ordering: None,
            turns: None,
            pacer: None,
            owner: None,
            counts: Counts::default(),
            returning: 0,
            awaited_sync: None,
            seeking_idle_since: None,
            watched_size: None,
            is_on_agenda: false,
            needs_immediate_dispatch: false,
            has_output_share: false,
            last_used: now,
            trouble: None,
        }
    }

    /// Whether it can ever refuse a message.
    #[inline]
    pub(crate) fn may_refuse(&self) -> bool {
        self.settings.overflow != Overflow::DropHead && self.settings.is_limited()
    }

    /// Whether it takes `count` more messages with `bytes` of bodies.
    #[inline]
    pub(crate) fn admission(&self, count: u64, bytes: u64) -> Result<Admission, Wait> {
        if !self.may_refuse() || self.has_space_for(count, bytes)? {
            Ok(Admission::Accept)
        } else if self.settings.overflow == Overflow::RejectAndDeadLetter && self.settings.dead_lettering.is_some() {
            Ok(Admission::DeadLetter)
        } else {
            Ok(Admission::Refuse)
        }
    }

    /// Whether so many more messages fit within its limits. That is open while a consumer only waits for a sync.
    pub(crate) fn has_space_for(&self, count: u64, bytes: u64) -> Result<bool, Wait> {
        match self.is_overrun_by(count, bytes) {
            true if self.awaited_sync.is_some() => Err(Wait::Dispatch(self.id)),
            is_overrun => Ok(!is_overrun),
        }
    }

    /// The most messages with a body that still fit within its limits.
    pub(crate) fn vacancies(&self) -> u64 {
        let (count, bytes) = self.limited_size();
        let left = |limit: Option<u64>, used| limit.map_or(u64::MAX, |limit| limit.saturating_sub(used));
        left(self.settings.max_length, count).min(left(self.settings.max_bytes, bytes))
    }

    fn is_overrun_by(&self, count: u64, bytes: u64) -> bool {
        let (own_count, own_bytes) = self.limited_size();
        self.settings.is_exceeded_by(own_count + count, own_bytes + bytes)
    }

    /// What counts against its limits: messages, and their bytes.
    fn limited_size(&self) -> (u64, u64) {
        // Dead letters that are kept would otherwise let a limited queue grow without bound.
        let keeps = self.may_refuse() && self.dead_letters.as_ref().is_some_and(|cursor| cursor.is_blocked());
        let kept = if keeps { self.backlog.dead_count() } else { 0 };
        (self.backlog.waiting_count() + kept, self.backlog.waiting_bytes())
    }

    /// Appends a message. If a series comes back, the caller must journal the message for it before anything else.
    #[inline(always)]
    fn push(
        &mut self,
        message: &Message,
        is_shared: bool,
        awaits_sync: bool,
        context: &mut Context,
    ) -> (Position, Option<SeriesId>) {
        let is_durable = self.spec.durable && (message.is_persistent() || self.spec.kind == QueueType::Quorum);
        // A change of leader could erase the message until then.
        let awaits_sync = awaits_sync || (is_durable && context.is_replicated);
        let priority = self.choose_lane(message);
        let arrival = Arrival { message: message.clone(), at: context.now.wall, is_durable, is_shared, awaits_sync };
        let position = self.backlog.push(priority, arrival, context);
        context.steps += 1;
        if !self.is_on_agenda {
            self.is_on_agenda = true;
            context.agenda.soon(Task::Serve(self.id));
        }
        // A consumer's turn decides the fate of such a message, so that turn comes before the next one.
        let is_urgent = self.settings.is_limited() || self.settings.ttl_ms == Some(0) || message.ttl_ms() == Some(0);
        if is_urgent && !self.needs_immediate_dispatch {
            self.needs_immediate_dispatch = true;
            context.notices.push_back(Notice::Dispatch(self.id));
        }
        (position, is_durable.then(|| self.id.series(priority)))
    }

    /// Finds the next message to deliver, unless a pause or the cap on unacknowledged messages holds everything back.
    #[inline(always)]
    fn offer(&mut self, context: &mut Context) -> Result<Option<Delivery>, Wait> {
        if self.controls.paused || self.settings.max_in_flight.is_some_and(|max| self.backlog.out_count() >= max) {
            return Ok(None);
        }
        let has_waited = self.awaited_sync.is_some_and(|batch| batch <= context.journal.synced());
        loop {
            let count = self.backlog.lanes().len();
            let open = if count > 1 { self.open_lanes(context) } else { 0..count };
            let Some((sequence, lane)) = first_visible(&mut self.backlog.lanes_mut()[open], has_waited, context)?
            else {
                return Ok(None);
            };
            context.require_slice()?;
            context.steps += 1;
            if let Some(ordering) = &mut self.ordering {
                ordering.catch_up(lane, context)?;
            }
            let entry = lane.need(sequence, context)?;
            let (summary, footprint) = (Summary::without_timestamp(sequence, entry), entry.message.footprint());
            let (position, attempts) = (lane.position(sequence), lane.attempts(sequence));
            if summary.deadline(self.settings.ttl_ms) <= context.now.wall {
                // With a time to live of zero, a message may go to a consumer in the first instant that it can.
                let is_new = summary.enqueued == context.now.wall || (has_waited && lane.is_arriving(sequence));
                if !is_new || attempts > 0 {
                    self.kill(Leaving { position, bytes: summary.bytes, is_out: false }, Reason::Expired, context);
                    continue;
                }
            }
            match self.ordering.as_mut().map_or(Claim::Granted, |ordering| ordering.claim(sequence, lane, context)) {
                Claim::Granted => {}
                Claim::PassedOver => continue,
                Claim::TooManyKeys => return Ok(None),
            }
            let redelivered = attempts > 0 || lane.was_delivered_before_restart(sequence);
            let is_isolated =
                attempts > 0 && self.settings.delivery_limit == Some(attempts.into()) && lane.is_suspect(sequence);
            return Ok(Some(Delivery {
                position,
                bytes: summary.bytes,
                footprint,
                redelivered,
                delivery_count: (redelivered && self.settings.counts_deliveries).then_some(attempts),
                is_isolated,
                timeout: self.settings.consumer_timeout,
            }));
        }
    }

    /// The message that has just been offered. It is at hand, or else the next offer reads it.
    #[inline(always)]
    fn offered_message(&mut self, Delivery { position, .. }: &Delivery) -> Result<&Message, Wait> {
        self.backlog.lane(position.lane()).get(position.sequence()).map(|entry| entry.message).ok_or(Wait::Slice)
    }

    /// Counts the offered message as out, or as done.
    #[inline(always)]
    fn hand_out(&mut self, offer: &Delivery, settles_at_once: bool, context: &mut Context) {
        let Delivery { position, bytes, redelivered, .. } = *offer;
        self.counts.redelivered += u64::from(redelivered);
        if let Some(turns) = &mut self.turns {
            turns.count_delivery();
        }
        if settles_at_once {
            self.remove(Leaving { position, bytes, is_out: false }, context);
        } else {
            self.backlog.hand_out(position, bytes, context);
        }
    }

    /// Ends the delivery of a message that is out.
    #[inline]
    pub(crate) fn settle(&mut self, position: Position, bytes: u32, settlement: Settlement, context: &mut Context) {
        let leaving = Leaving { position, bytes, is_out: true };
        context.steps += 1;
        match settlement {
            Settlement::Done => {
                self.counts.acked += 1;
                self.remove(leaving, context);
            }
            Settlement::Dead => self.kill(leaving, Reason::Rejected, context),
            Settlement::Back(cause) => self.requeue(leaving, cause, context),
        }
        if settlement != Settlement::Done
            || self.ordering.is_some()
            || self.settings.max_in_flight.is_some()
            || self.settings.single_active
            || self.seeking_idle_since.is_some()
        {
            context.agenda.soon(Task::Serve(self.id));
        }
    }

    /// Whether it journals each return.
    pub(crate) fn counts_deliveries(&self) -> bool {
        self.settings.counts_deliveries
    }

    fn requeue(&mut self, leaving: Leaving, cause: RequeueCause, context: &mut Context) {
        let (lane, sequence) = (self.backlog.lane(leaving.position.lane()), leaving.position.sequence());
        let attempts = (lane.attempts(sequence) + 1).min(retry::MAX_ATTEMPTS);
        if self.settings.delivery_limit.is_some_and(|limit| u64::from(attempts) > limit) {
            return self.kill(leaving, Reason::DeliveryLimit, context);
        } else if lane.is_overdue(sequence) {
            return self.kill(leaving, Reason::Expired, context);
        }
        let wait_ms = self.settings.retry.and_then(|retry| retry.wait_ms(attempts, cause, &mut context.random));
        let retry_at = wait_ms.map(|wait_ms| context.now.wall.after(wait_ms));
        let how = Return { attempts, is_lost: cause == RequeueCause::Lost, retry_at };
        self.backlog.put_back(leaving, how, self.settings.counts_deliveries, context);
        self.counts.requeued += 1;
        context.steps += 1;
    }

    #[inline]
    fn remove(&mut self, leaving: Leaving, context: &mut Context) {
        self.backlog.remove(leaving, context);
        self.free_key(leaving.position, context);
    }

    /// The message leaves the counts now, and is dead-lettered once it is at hand.
    fn kill(&mut self, leaving: Leaving, reason: Reason, context: &mut Context) {
        match reason {
            Reason::Expired => self.counts.expired += 1,
            Reason::Rejected => self.counts.rejected += 1,
            Reason::MaxLength => self.counts.overflowed += 1,
            Reason::DeliveryLimit => self.counts.exhausted += 1,
        }
        if self.settings.dead_lettering.is_none() {
            self.counts.discarded += 1;
            return self.remove(leaving, context);
        }
        self.backlog.mark_dead(leaving, reason, context);
        self.dead_letters.get_or_insert_default().push(leaving.position);
        self.free_key(leaving.position, context);
    }

    #[inline(always)]
    fn free_key(&mut self, position: Position, context: &mut Context) {
        if let Some(ordering) = &mut self.ordering
            && ordering.lane() == position.lane()
        {
            ordering.free(position.sequence(), self.backlog.lane(position.lane()), context);
        }
    }

    /// Whether it takes one more consumer, who may want to be the only one.
    pub(crate) fn admits_consumer(&self, is_exclusive: bool) -> bool {
        self.consumers.admits(is_exclusive) && !(is_exclusive && self.settings.single_active)
    }

    pub(crate) fn note_first_consumer(&mut self) {
        self.has_had_consumer = true;
    }

    pub(crate) fn add_consumer(&mut self, id: ConsumerId, priority: i64, is_exclusive: bool, context: &mut Context) {
        self.consumers.add(id, priority, is_exclusive);
        self.add_credit(id, context);
    }

    /// A consumer that had no credit can take a message again.
    #[inline]
    pub(crate) fn add_credit(&mut self, id: ConsumerId, context: &mut Context) {
        self.consumers.join_line(id);
        context.agenda.soon(Task::Serve(self.id));
    }

    /// The same, and the caller sees to it that the queue is served.
    pub(crate) fn join_line(&mut self, id: ConsumerId) {
        self.consumers.join_line(id);
    }

    /// Returns whether the queue is to be deleted, because that was its last consumer.
    pub(crate) fn remove_consumer(&mut self, id: ConsumerId, context: &mut Context) -> bool {
        context.steps += self.consumers.remove(id);
        context.agenda.soon(Task::Serve(self.id));
        if self.consumers.len() > 0 {
            return false;
        }
        self.touch(context);
        self.spec.auto_delete
    }

    /// A channel has closed with so many of its messages. It delivers nothing until they [are back](Self::take_back).
    pub(crate) fn expect_back(&mut self, count: u64) {
        self.returning += count;
    }

    pub(crate) fn take_back(&mut self, position: Position, bytes: u32, context: &mut Context) {
        self.returning -= 1;
        self.settle(position, bytes, Settlement::Back(RequeueCause::Lost), context);
        if self.returning == 0 {
            context.wake(Wait::Requeue(self.id));
        }
    }

    /// It has left out a message that it had seen before.
    pub(crate) fn count_duplicate(&mut self) {
        self.counts.duplicates += 1;
    }

    /// Its lanes, for checkpoints and recovery.
    pub(crate) fn backlog_mut(&mut self) -> &mut Backlog {
        &mut self.backlog
    }
}

/// The first ready message of the highest priority. One that waits for its sync is passed over only if consumers
/// `have_waited` for a sync already, so that a steady flow of such messages cannot starve the lower priorities.
#[inline]
fn first_visible<'a>(
    lanes: &'a mut [Lane],
    have_waited: bool,
    context: &mut Context,
) -> Result<Option<(u64, &'a mut Lane)>, Wait> {
    let mut awaited = None;
    for lane in lanes.iter_mut().rev() {
        let Some(sequence) = lane.first_ready() else { continue };
        let Some(batch) = lane.awaited_sync(sequence, context) else { return Ok(Some((sequence, lane))) };
        awaited.get_or_insert(batch);
        if !have_waited {
            break;
        }
    }
    awaited.map_or(Ok(()), |batch| context.journal.require_synced(batch)).map(|()| None)
}
