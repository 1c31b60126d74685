//! The messages of one priority in one queue, as sets of sequence numbers.
//!
//! A live message is in one of five states: ready, passed over for its key, retrying, dead, or, if it is in none of
//! those sets, out with a consumer.

mod delivery_mark;
mod exceptions;
mod outline;
mod run;
mod stored;
mod sync_gate;

use std::ops::Range;

use roaring::RoaringTreemap;

use self::delivery_mark::DeliveryMark;
pub use self::delivery_mark::MAX_DELIVERY_MARGIN;
use self::exceptions::{Exceptions, NO_EXCEPTIONS};
pub(super) use self::run::Run;
pub(crate) use self::stored::{LaneSnapshot, LaneState, PlainLane};
use self::sync_gate::SyncGate;
use super::backlog::{Fired, Leaving};
use super::expiry::{DeadlineBound, Summary, TimerKind};
use super::retry::MAX_ATTEMPTS;
use super::{Reason, State};
use crate::context::Context;
use crate::ids::{Position, SeriesId};
use crate::message::Message;
use crate::positions::Positions;
use crate::storage::record::Record;
use crate::storage::{BatchIndex, Entry, Item, MessageCache, Timeline, TimerKey};
use crate::time::Timestamp;
use crate::wait::Wait;

/// The next thing that time does to a lane.
#[derive(Clone, Copy)]
pub(super) enum Due {
    Head(Summary),
    Timer(TimerKey),
}

/// A message on its way into a lane.
pub(crate) struct Arrival {
    pub(crate) message: Message,
    pub(crate) at: Timestamp,
    /// Whether the journal has it, or gets it next.
    pub(crate) is_durable: bool,
    /// Whether another queue has just taken the same message.
    pub(crate) is_shared: bool,
    /// Whether a crash before the open batch is synced would make it arrive again.
    pub(crate) awaits_sync: bool,
}

impl Arrival {
    /// One that the journal tells of.
    pub(crate) fn replayed(message: Message, at: Timestamp, is_shared: bool) -> Self {
        Self { message, at, is_durable: true, is_shared, awaits_sync: false }
    }
}

/// A delivery that has come back.
#[derive(Clone, Copy)]
pub(crate) struct Return {
    pub(crate) attempts: u32,
    /// How often it has come back after a Retry-After, which the attempts leave out.
    pub(crate) deferrals: u32,
    /// Whether its channel was lost.
    pub(crate) is_lost: bool,
    pub(crate) retry_at: Option<Timestamp>,
}

pub(crate) struct Lane {
    series: SeriesId,
    /// Whether its queue is.
    durable: bool,
    /// A stream leaves no gaps between its sequence numbers, and heeds no message's own time to live.
    is_stream: bool,
    next: u64,
    /// What a replay of the journal would take for `next`.
    journaled_next: u64,
    live: Positions,
    ready: Positions,
    messages: MessageCache,
    deadlines: DeadlineBound,
    /// In a durable queue, the messages that a restart drops.
    transient: Positions,
    gate: SyncGate,
    mark: DeliveryMark,
    /// The waiting message that was first when last looked at.
    head: Option<Summary>,
    exceptions: Option<Box<Exceptions>>,
    /// Most lanes never have a timer.
    timeline: Option<Box<Timeline>>,
}

impl Lane {
    pub(super) fn new(series: SeriesId, durable: bool) -> Self {
        Self::with_messages(series, durable, 0, Positions::EMPTY)
    }

    pub(super) fn of_stream(self, is_stream: bool) -> Self {
        Self { is_stream, ..self }
    }

    #[inline]
    pub(crate) fn series(&self) -> SeriesId {
        self.series
    }

    #[inline]
    pub(super) fn priority(&self) -> u8 {
        self.series.lane()
    }

    #[inline]
    pub(super) fn position(&self, sequence: u64) -> Position {
        self.series.position(sequence)
    }

    #[inline]
    fn exceptions(&self) -> &Exceptions {
        self.exceptions.as_deref().unwrap_or(&NO_EXCEPTIONS)
    }

    fn exceptions_mut(&mut self) -> &mut Exceptions {
        self.exceptions.get_or_insert_default()
    }

    /// How many messages are in the queue and not out.
    #[inline]
    pub(super) fn waiting(&self) -> u64 {
        self.ready.len() + self.exceptions().passed.len() + self.exceptions().retrying.len()
    }

    pub(super) fn retrying(&self) -> u64 {
        self.exceptions().retrying.len()
    }

    pub(super) fn passed(&self) -> u64 {
        self.exceptions().passed.len()
    }

    pub(super) fn out(&self) -> u64 {
        self.live.len() - self.waiting() - self.exceptions().dead.len()
    }

    /// Whether a message waits or is out.
    pub(super) fn has_unsettled(&self) -> bool {
        self.live.len() > self.dead().len()
    }

    pub(super) fn has_timers(&self) -> bool {
        self.timeline.as_ref().is_some_and(|timeline| !timeline.is_empty())
    }

    #[inline]
    pub(super) fn dead(&self) -> &Positions {
        &self.exceptions().dead
    }

    #[inline]
    pub(super) fn first_ready(&self) -> Option<u64> {
        self.ready.first()
    }

    #[inline]
    pub(super) fn attempts(&self, sequence: u64) -> u32 {
        self.exceptions().attempts.get(sequence)
    }

    pub(crate) fn deferrals(&self, sequence: u64) -> u32 {
        self.exceptions().deferrals.get(sequence)
    }

    /// How often the message has come back in any way. It tells the timer of one wait from that of the wait before.
    #[inline]
    pub(super) fn returns(&self, sequence: u64) -> u32 {
        let Some(exceptions) = &self.exceptions else { return 0 };
        exceptions.attempts.get(sequence).saturating_add(exceptions.deferrals.get(sequence)).min(MAX_ATTEMPTS)
    }

    #[inline]
    pub(super) fn was_delivered_before_restart(&self, sequence: u64) -> bool {
        self.mark.is_flagged(sequence)
    }

    pub(super) fn is_suspect(&self, sequence: u64) -> bool {
        self.exceptions().suspect.contains(sequence)
    }

    pub(super) fn is_overdue(&self, sequence: u64) -> bool {
        self.exceptions().overdue.contains(sequence)
    }

    pub(super) fn reason(&self, sequence: u64) -> Reason {
        Reason::ALL.get(self.exceptions().reasons.get(sequence) as usize).copied().unwrap_or(Reason::Expired)
    }

    /// Whether the journal knows of the message.
    #[inline]
    pub(super) fn is_durable(&self, sequence: u64) -> bool {
        self.durable && !self.transient.contains(sequence)
    }

    pub(super) fn is_waiting(&self, sequence: u64) -> bool {
        self.ready.contains(sequence)
            || self.exceptions().passed.contains(sequence)
            || self.exceptions().retrying.contains(sequence)
    }

    /// Whether it waits, and has neither a retry delay nor a busy key to wait for.
    #[inline]
    pub(super) fn is_ready(&self, sequence: u64) -> bool {
        self.ready.contains(sequence)
    }

    /// The messages within these bounds that wait or are out.
    pub(super) fn unsettled(&self, bounds: Range<u64>) -> impl Iterator<Item = u64> {
        let within = self.live.iter_from(bounds.start).take_while(move |sequence| *sequence < bounds.end);
        within.filter(|sequence| !self.dead().contains(*sequence))
    }

    pub(crate) fn next(&self) -> u64 {
        self.next
    }

    pub(super) fn state_of(&self, sequence: u64) -> Option<State> {
        if !self.live.contains(sequence) || self.exceptions().dead.contains(sequence) {
            None
        } else if self.exceptions().retrying.contains(sequence) {
            Some(State::Retrying)
        } else if self.is_waiting(sequence) {
            Some(State::Ready)
        } else {
            Some(State::Unacknowledged)
        }
    }

    /// Why the message has died, if it is dead.
    pub(super) fn death_of(&self, sequence: u64) -> Option<Reason> {
        self.dead().contains(sequence).then(|| self.reason(sequence))
    }

    /// Its messages, in any state.
    pub(super) fn members(&self) -> &Positions {
        &self.live
    }

    /// Whether its first waiting message has a time to live of its own.
    pub(super) fn is_head_expiring(&self) -> bool {
        self.head.is_some_and(|head| head.deadline(None) < Timestamp::NEVER)
    }

    /// The messages that are out or retrying.
    pub(super) fn under_way(&self) -> RoaringTreemap {
        self.live.to_set() - self.ready.to_set() - self.exceptions().passed.to_set() - self.exceptions().dead.to_set()
    }

    /// Appends a message.
    #[inline(always)]
    pub(super) fn push(&mut self, arrival: Arrival, context: &mut Context) -> u64 {
        let Arrival { message, at, is_durable, is_shared, awaits_sync } = arrival;
        let sequence = self.next;
        self.next += 1;
        if is_durable {
            if self.journaled_next != sequence {
                context.journal.write(&Record::Skipped { series: self.series, next: sequence });
            }
            self.journaled_next = self.next;
            self.mark.note_enqueued(context.journal.open_batch(), sequence);
        } else if self.durable {
            self.transient.insert(sequence);
        }
        if awaits_sync {
            self.gate.close(context.journal.open_batch(), sequence);
        }
        let deadline = message.ttl_ms().filter(|_| !self.is_stream).map_or(Timestamp::NEVER, |ttl_ms| at.after(ttl_ms));
        if self.deadlines.admit(sequence, deadline, || self.live.first()) {
            self.add_timer(TimerKind::Expiry { bytes: message.body().len() as u32 }.key(deadline, sequence), context);
        }
        self.live.insert(sequence);
        self.ready.insert(sequence);
        self.messages.push(Item { sequence, enqueued: at, message }, is_shared, &mut context.memory);
        sequence
    }

    fn add_timer(&mut self, key: TimerKey, context: &mut Context) {
        self.timeline.get_or_insert_default().add(key, None, &mut context.memory);
        context.steps += 1;
    }

    #[inline]
    pub(super) fn get(&self, sequence: u64) -> Option<Entry<'_>> {
        self.messages.get(sequence)
    }

    /// The message if it is at hand. Otherwise it is read, with those after it that are in the same state.
    #[inline(always)]
    pub(super) fn need(&mut self, sequence: u64, context: &mut Context) -> Result<Entry<'_>, Wait> {
        let alike = || {
            let Exceptions { dead, passed, retrying, .. } = self.exceptions.as_deref().unwrap_or(&NO_EXCEPTIONS);
            [&self.ready, dead, passed, retrying]
                .into_iter()
                .find(|state| state.contains(sequence))
                .unwrap_or(&self.live)
        };
        self.messages.need(self.series, alike, sequence, context)
    }

    /// The same, reading the members of `wanted`, or else every message.
    pub(super) fn need_among(
        &mut self,
        sequence: u64,
        wanted: Option<&Positions>,
        context: &mut Context,
    ) -> Result<Entry<'_>, Wait> {
        self.messages.need(self.series, || wanted.unwrap_or(&self.live), sequence, context)
    }

    /// Has so many bytes of messages read, from this one on.
    pub(super) fn fetch_from(&mut self, sequence: u64, max_bytes: usize, context: &mut Context) {
        self.messages.fetch_from(self.series, &self.live, (sequence, max_bytes), context);
    }

    /// Has this message read, with the others that are `wanted`.
    pub(super) fn fetch_scattered(
        &mut self,
        sequence: u64,
        mut wanted: Vec<u64>,
        max_bytes: usize,
        context: &mut Context,
    ) {
        wanted.retain(|other| self.ready.contains(*other));
        self.messages.fetch_scattered(self.series, wanted, (sequence, max_bytes), context);
    }

    pub(super) fn is_fetching(&self, sequence: u64) -> bool {
        self.messages.is_fetching(sequence)
    }

    /// The message will not be needed soon.
    pub(super) fn release(&mut self, sequence: u64, context: &mut Context) {
        self.messages.release(sequence, &mut context.memory);
    }

    #[inline]
    pub(super) fn read_ahead(&mut self, context: &mut Context) {
        self.messages.read_ahead(self.series, &self.ready, context);
    }

    /// The batch that has to be synced before consumers may see the message.
    #[inline]
    pub(super) fn awaited_sync(&self, sequence: u64, context: &Context) -> Option<BatchIndex> {
        self.gate.awaited(sequence, context.journal.synced())
    }

    /// The first batch that some message waits for, and the first such message.
    pub(super) fn first_unsynced(&self, context: &Context) -> Option<(BatchIndex, u64)> {
        self.gate.first_unsynced(context.journal.synced())
    }

    /// Whether the message has had no chance to be delivered, because it waited for its sync.
    #[inline]
    pub(super) fn is_arriving(&self, sequence: u64) -> bool {
        self.gate.is_arriving(sequence)
    }

    /// What is synced has had its chance.
    #[inline]
    pub(super) fn open_gate(&mut self, context: &Context) {
        self.gate.open(context.journal.synced());
    }

    /// Fails unless a recovery would know that the message may have been delivered.
    #[inline]
    pub(super) fn prepare_delivery(&mut self, sequence: u64, context: &mut Context) -> Result<(), Wait> {
        if !self.is_durable(sequence) {
            return Ok(());
        }
        if self.mark.is_near(sequence) {
            self.mark.raise(self.series, sequence, self.next, context);
        }
        self.mark.require_covered(sequence, context)?;
        self.mark.note_delivered(sequence);
        Ok(())
    }

    /// A ready message goes to a consumer.
    #[inline]
    pub(super) fn hand_out(&mut self, sequence: u64, context: &mut Context) {
        self.ready.remove(sequence);
        self.messages.release(sequence, &mut context.memory);
    }

    /// A message that was out waits again.
    pub(super) fn put_back(&mut self, sequence: u64, how: Return, context: &mut Context) {
        let exceptions = self.exceptions_mut();
        exceptions.attempts.set(sequence, how.attempts);
        exceptions.deferrals.set(sequence, how.deferrals);
        if how.is_lost {
            exceptions.suspect.insert(sequence);
        } else {
            exceptions.suspect.remove(sequence);
        }
        match how.retry_at {
            Some(due) => {
                exceptions.retrying.insert(sequence);
                self.add_timer(TimerKind::Retry { returns: self.returns(sequence) }.key(due, sequence), context);
            }
            None => self.ready.insert(sequence),
        }
    }

    pub(super) fn pass_over(&mut self, sequence: u64) {
        self.ready.remove(sequence);
        self.exceptions_mut().passed.insert(sequence);
    }

    /// Makes the message ready if it was passed over. Returns false if it has left the queue.
    pub(super) fn recall(&mut self, sequence: u64) -> bool {
        if self.exceptions_mut().passed.remove(sequence) {
            self.ready.insert(sequence);
        }
        self.live.contains(sequence) && !self.exceptions().dead.contains(sequence)
    }

    pub(super) fn recall_all(&mut self) {
        if !self.exceptions().passed.is_empty() {
            self.ready = (self.ready.to_set() | std::mem::take(&mut self.exceptions_mut().passed).to_set()).into();
        }
    }

    #[inline(always)]
    fn stop_waiting(&mut self, sequence: u64) {
        if !self.ready.remove(sequence)
            && let Some(exceptions) = &mut self.exceptions
        {
            exceptions.stop_waiting(sequence);
        }
    }

    pub(super) fn mark_dead(&mut self, sequence: u64, reason: Reason) {
        self.stop_waiting(sequence);
        self.exceptions_mut().dead.insert(sequence);
        self.exceptions_mut().reasons.set(sequence, reason as u32);
    }

    /// The message is gone, whatever its state was.
    #[inline(always)]
    pub(super) fn remove(&mut self, sequence: u64, bytes: u64, context: &mut Context) {
        self.live.remove(sequence);
        self.ready.remove(sequence);
        self.messages.remove(sequence, bytes, &mut context.memory);
        self.transient.remove(sequence);
        if let Some(exceptions) = &mut self.exceptions {
            exceptions.remove(sequence);
        }
        self.drop_timers_if_empty(context);
    }

    #[inline]
    fn drop_timers_if_empty(&mut self, context: &mut Context) {
        if let Some(timeline) = &mut self.timeline
            && self.live.is_empty()
            && !timeline.is_empty()
        {
            timeline.clear(&mut context.memory);
        }
    }

    /// The same for many.
    pub(super) fn remove_all(&mut self, sequences: &RoaringTreemap, context: &mut Context) {
        for set in [&mut self.live, &mut self.ready, &mut self.transient] {
            set.subtract(sequences);
        }
        if let Some(exceptions) = &mut self.exceptions {
            exceptions.subtract(sequences);
        }
        self.messages.retain(&self.live, &mut context.memory);
        self.drop_timers_if_empty(context);
    }

    /// Removes every waiting message. The record that says so takes `durable_bytes` off the queue.
    pub(super) fn purge(&mut self, durable_bytes: u64, context: &mut Context) {
        let sequences = self.ready.to_set() | self.exceptions().passed.to_set() | self.exceptions().retrying.to_set();
        self.remove_all(&sequences, context);
        if self.durable {
            context.journal.write(&Record::Purged { series: self.series, sequences, bytes: durable_bytes });
        }
    }

    /// The first waiting message.
    #[inline]
    pub(super) fn head(&mut self, context: &mut Context) -> Result<Option<Summary>, Wait> {
        let firsts = [self.ready.first(), self.exceptions().passed.first(), self.exceptions().retrying.first()];
        match firsts.into_iter().flatten().min() {
            None => self.head = None,
            Some(first) if self.head.is_some_and(|head| head.sequence == first) => {}
            Some(first) => self.head = Some(Summary::new(first, self.need(first, context)?)),
        }
        Ok(self.head)
    }

    /// When the head entered the queue, or the last head that is known while the present one is being read.
    pub(super) fn oldest(&self) -> Option<Timestamp> {
        self.head.filter(|_| self.waiting() > 0).map(|head| head.enqueued)
    }

    /// The `timestamp` property of its first message. Unless that is at hand, that of its first waiting one.
    pub(super) fn head_timestamp(&self) -> Option<u64> {
        let first = self.live.first().filter(|first| !self.dead().contains(*first));
        match first.and_then(|first| self.get(first)) {
            Some(entry) => entry.message.timestamp(),
            None => self.head.filter(|_| self.waiting() > 0)?.timestamp(),
        }
    }

    /// How many of its messages survive a restart.
    pub(super) fn persistent(&self) -> u64 {
        if self.durable { self.live.len() - self.transient.len() } else { 0 }
    }

    /// The earlier of the head's deadline and the first timer, if that has come.
    #[inline]
    pub(super) fn due(&mut self, ttl_ms: Option<u64>, context: &mut Context) -> Result<Option<(Timestamp, Due)>, Wait> {
        let timer = self.timeline.as_mut().map_or(Ok(None), |timeline| timeline.due(self.series, false, context));
        let head = self.head(context)?.map(|head| (head.deadline(ttl_ms), Due::Head(head)));
        let timer = timer?.map(|key| (key.due, Due::Timer(key)));
        Ok(timer.into_iter().chain(head).filter(|(at, _)| *at <= context.now.wall).min_by_key(|(at, _)| *at))
    }

    /// Whether it is the expiry of a message that [is arriving](Self::is_arriving).
    pub(super) fn expires_arriving(&self, due: Due) -> bool {
        match due {
            Due::Head(head) => self.is_arriving(head.sequence),
            Due::Timer(key) => matches!(TimerKind::of(key), TimerKind::Expiry { .. }) && self.is_arriving(key.sequence),
        }
    }

    /// Acts on what is due, unless that is an expiry.
    pub(super) fn fire(&mut self, due: Due, context: &mut Context) -> Fired {
        let series = self.series;
        let expired =
            |sequence, bytes| Fired::Expired(Leaving { position: series.position(sequence), bytes, is_out: false });
        let key = match due {
            Due::Head(head) => return expired(head.sequence, head.bytes),
            Due::Timer(key) => key,
        };
        if let Some(timeline) = &mut self.timeline {
            timeline.remove(key, &mut context.memory);
        }
        match TimerKind::of(key) {
            TimerKind::Expiry { bytes } if self.is_waiting(key.sequence) => return expired(key.sequence, bytes),
            TimerKind::Expiry { .. } if self.live.contains(key.sequence) => {
                self.exceptions_mut().overdue.insert(key.sequence)
            }
            TimerKind::Retry { returns }
                if returns == self.returns(key.sequence) && self.exceptions_mut().retrying.remove(key.sequence) =>
            {
                self.ready.insert(key.sequence);
                return Fired::Ready(series.position(key.sequence));
            }
            _ => {}
        }
        Fired::Timer
    }

    /// When [`due`](Self::due), which has just found nothing, has to be asked again.
    #[inline]
    pub(super) fn wake_at(&self, ttl_ms: Option<u64>) -> Timestamp {
        let head = self.head.map_or(Timestamp::NEVER, |head| head.deadline(ttl_ms));
        self.timeline.as_ref().and_then(|timeline| timeline.wake_at()).map_or(head, |timer| timer.min(head))
    }
}
