//! A queue: what it is made of, what enters it, and who consumes from it.

mod backlog;
mod browse;
mod consumers;
mod dead_letter;
mod dead_letter_cursor;
mod dead_lettering;
mod dispatch;
mod expiry;
mod fairness;
mod holds;
mod key_line;
mod key_source;
mod lane;
mod offer;
mod ordering;
mod priority;
mod queues;
mod rate;
mod retry;
mod runs;
mod settings;
mod settlement;
mod spec;
mod status;
mod stream;
mod trace_events;
mod upkeep;

use std::sync::Arc;

pub(crate) use backlog::Backlog;
pub use browse::{Browsed, Extent, Head, Page, Seen, State};
pub use dead_letter::Reason;
pub(crate) use dead_letter::{closes_cycle, died_in};
pub(crate) use dead_letter_cursor::GroupCounter;
pub(crate) use dead_lettering::DeadLetter;
pub(crate) use dispatch::{Delivery, Getter, ISOLATE_FOR, Recipient, Recipients, Stamp};
pub(crate) use fairness::IndexPart;
pub use fairness::KeyStatus;
pub use holds::{Hold, KeyControls, MAX_CONTROLLED_KEYS, QueueHolds};
pub(crate) use holds::{HoldScope, RetryAfter};
pub use key_source::{KeySource, MAX_KEY_BYTES};
pub use lane::MAX_DELIVERY_MARGIN;
pub(crate) use lane::{Arrival, Lane, LaneSnapshot, LaneState, PlainLane, Return};
pub use ordering::MAX_BUSY_KEYS;
pub(crate) use queues::Queues;
pub use rate::RateInForce;
pub use retry::RequeueCause;
pub(crate) use runs::Pushed;
pub use spec::{Controls, Declaration, QueueSpec, QueueType};
pub(crate) use spec::{STREAM, names_stream};
pub use status::Depth;
pub use stream::TimeSearch;
pub(crate) use stream::{Filter, Milestones, Retention, Start};

use self::backlog::Leaving;
use self::consumers::Consumers;
use self::dead_letter_cursor::DeadLetterCursor;
use self::fairness::{FAIR_LANE, Fairness};
use self::holds::Holds;
use self::ordering::Ordering;
use self::priority::PriorityTurns;
use self::settings::{Overflow, Settings};
use self::stream::Readers;
use crate::agenda::Task;
use crate::context::{Context, Notice};
use crate::counts::Counts;
use crate::ids::{ConnectionId, ConsumerId, Position, QueueId, SeriesId};
use crate::message::Message;
use crate::storage::{BatchIndex, Entry};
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
    /// While it is fair, or has yet to forget that it was.
    fairness: Option<Box<Fairness>>,
    holds: Option<Box<Holds>>,
    /// Only a stream has them.
    readers: Option<Box<Readers>>,
    /// Once a quorum queue has had a message of high priority.
    turns: Option<Box<PriorityTurns>>,
    pacer: Option<u64>,
    owner: Option<ConnectionId>,
    counts: Counts,
    /// How many messages of closed channels are yet to be put back. Nothing may overtake them.
    returning: u64,
    /// The sync that a consumer with credit waits for.
    awaited_sync: Option<BatchIndex>,
    /// Whether a new message has put it on the agenda.
    is_on_agenda: bool,
    /// Whether a [`Notice::Dispatch`] names it.
    needs_immediate_dispatch: bool,
    /// Whether it has a share of the memory budget for its next delivery, or waits for one.
    has_output_share: bool,
    /// Whether it has delivered a message that its trace follows, so that the ends of deliveries are worth recording.
    has_traced_delivery: bool,
    last_used: Uptime,
    /// Few queues ever have any.
    rare: Option<Box<RareState>>,
}

#[derive(Default)]
struct RareState {
    /// When the queue last logged a dropped dead letter.
    warned: Option<Uptime>,
    /// Why some of its messages cannot be read.
    fault: Option<String>,
    /// Since when the next message has waited for a consumer that holds nothing.
    seeking_idle_since: Option<Uptime>,
    /// While dead letters wait for it to shrink: how many messages it had when last served, and their bytes.
    watched_size: Option<(u64, u64)>,
}

// The allocator's next size is 640 bytes.
const _: () = assert!(size_of::<Queue>() <= 512);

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
            backlog: Backlog::new(id, spec.durable, spec.is_stream()),
            readers: spec.is_stream().then(Box::default),
            spec,
            controls: Controls::default(),
            settings,
            consumers: Consumers::default(),
            has_had_consumer: false,
            dead_letters: None,
            ordering: None,
            fairness: None,
            holds: None,
            turns: None,
            pacer: None,
            owner: None,
            counts: Counts::default(),
            returning: 0,
            awaited_sync: None,
            is_on_agenda: false,
            needs_immediate_dispatch: false,
            has_output_share: false,
            has_traced_delivery: false,
            last_used: now,
            rare: None,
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

    /// Until its sync, a change of leader could erase a message, and a crash could give a stream's offset to another.
    #[inline(always)]
    fn delivers_after_sync(&self, context: &Context) -> bool {
        context.is_replicated || self.is_stream()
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
        let is_durable = self.keeps_durably(message);
        let awaits_sync = awaits_sync || (is_durable && self.delivers_after_sync(context));
        let priority = self.choose_lane(message);
        let arrival = Arrival { message: message.clone(), at: context.now.wall, is_durable, is_shared, awaits_sync };
        let position = self.backlog.push(priority, arrival, context);
        context.steps += 1;
        if let Some(fairness) = &mut self.fairness {
            fairness.arrived(position.sequence(), Entry { enqueued: context.now.wall, message }, context);
        }
        if !self.is_on_agenda {
            self.is_on_agenda = true;
            context.agenda.soon(Task::Serve(self.id));
        }
        if self.is_decided_by_dispatch(message) && !self.needs_immediate_dispatch && !self.is_stream() {
            self.needs_immediate_dispatch = true;
            context.notices.push_back(Notice::Dispatch(self.id));
        }
        (position, is_durable.then(|| self.id.series(priority)))
    }

    #[inline(always)]
    fn keeps_durably(&self, message: &Message) -> bool {
        self.spec.durable && (message.is_persistent() || self.spec.kind == QueueType::Quorum)
    }

    /// Whether a consumer's turn decides the fate of a new message, so that this turn has to come before the next one.
    #[inline(always)]
    fn is_decided_by_dispatch(&self, message: &Message) -> bool {
        self.settings.is_limited() || self.settings.ttl_ms == Some(0) || message.ttl_ms() == Some(0)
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
        self.join_line(id);
        context.agenda.soon(Task::Serve(self.id));
    }

    /// The same, and the caller sees to it that the queue is served.
    #[inline]
    pub(crate) fn join_line(&mut self, id: ConsumerId) {
        match &mut self.readers {
            Some(readers) => readers.join_line(id),
            None => self.consumers.join_line(id),
        }
    }

    /// Returns whether the queue is to be deleted, because that was its last consumer.
    pub(crate) fn remove_consumer(&mut self, id: ConsumerId, context: &mut Context) -> bool {
        context.steps += self.consumers.remove(id);
        if let Some(readers) = &mut self.readers {
            readers.remove(id);
        }
        context.agenda.soon(Task::Serve(self.id));
        if self.consumers.len() > 0 {
            return false;
        }
        self.touch(context);
        self.spec.auto_delete
    }

    /// A channel has closed with so many of its messages. It delivers nothing until they [are back](Self::take_back).
    pub(crate) fn expect_back(&mut self, count: u64) {
        if !self.is_stream() {
            self.returning += count;
        }
    }

    pub(crate) fn take_back(&mut self, position: Position, bytes: u32, context: &mut Context) {
        if self.is_stream() {
            return;
        }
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

    pub(crate) fn replay_index(&mut self, part: &IndexPart, context: &mut Context) {
        self.fairness.get_or_insert_with(|| Box::new(Fairness::new(self.id))).replay(part, context);
    }

    /// Its lanes, for checkpoints and recovery.
    pub(crate) fn backlog_mut(&mut self) -> &mut Backlog {
        &mut self.backlog
    }
}
