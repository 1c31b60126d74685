//! The messages of one priority in one queue, as sets of sequence numbers.
//!
//! A live message is in one of five states: ready, passed over for its key, retrying, doomed, or, if it is in none of
//! those sets, out with a consumer.

mod stored;

use roaring::RoaringTreemap;

pub(crate) use self::stored::LaneState;
use super::expiry::{Alarm, Horizon, Outline};
use super::{Reason, State};
use crate::context::Context;
use crate::error::Stall;
use crate::ids::{Position, StreamId};
use crate::message::Message;
use crate::positions::{Numbers, Positions};
use crate::storage::record::Record;
use crate::storage::{Entry, Item, Shelf, Timeline};
use crate::time::Timestamp;

/// The next thing that time does to a lane.
#[derive(Clone, Copy)]
pub(super) enum Due {
    Head(Outline),
    Timer(crate::storage::TimerKey),
}

pub(crate) struct Lane {
    stream: StreamId,
    /// Whether its queue is.
    durable: bool,
    next: u64,
    /// What a replay of the journal would take for `next`.
    journaled_next: u64,
    live: Positions,
    ready: Positions,
    shelf: Shelf,
    horizon: Horizon,
    /// In a durable queue, the messages that a restart drops.
    transient: Positions,
    /// Nothing from here on has ever been delivered.
    delivered_below: u64,
    /// Everything below may have been, before the last restart.
    redelivered_below: u64,
    /// The waiting message that was first when last looked at.
    head: Option<Outline>,
    passed: Positions,
    retrying: Positions,
    /// No longer in the queue, and yet to be dead-lettered.
    doomed: Positions,
    reasons: Numbers,
    /// How often each message has come back.
    attempts: Numbers,
    /// Its last attempt ended with a lost channel.
    suspect: Positions,
    /// Its timer fired while it was out.
    overdue: Positions,
    timeline: Timeline,
}

impl Lane {
    pub(super) fn new(stream: StreamId, durable: bool) -> Self {
        Self::restored(stream, durable, LaneState::default())
    }

    #[inline]
    pub(super) fn position(&self, sequence: u64) -> Position {
        self.stream.position(sequence)
    }

    /// How many messages are in the queue and not out.
    #[inline]
    pub(super) fn waiting(&self) -> u64 {
        self.ready.len() + self.passed.len() + self.retrying.len()
    }

    pub(super) fn retrying(&self) -> u64 {
        self.retrying.len()
    }

    pub(super) fn passed(&self) -> u64 {
        self.passed.len()
    }

    #[inline]
    pub(super) fn doomed(&self) -> &Positions {
        &self.doomed
    }

    #[inline]
    pub(super) fn first_ready(&self) -> Option<u64> {
        self.ready.first()
    }

    #[inline]
    pub(super) fn attempts(&self, sequence: u64) -> u32 {
        self.attempts.get(sequence)
    }

    #[inline]
    pub(super) fn was_delivered_before_restart(&self, sequence: u64) -> bool {
        sequence < self.redelivered_below
    }

    pub(super) fn is_suspect(&self, sequence: u64) -> bool {
        self.suspect.contains(sequence)
    }

    pub(super) fn is_overdue(&self, sequence: u64) -> bool {
        self.overdue.contains(sequence)
    }

    pub(super) fn reason(&self, sequence: u64) -> Reason {
        Reason::ALL[self.reasons.get(sequence) as usize % Reason::ALL.len()]
    }

    /// Whether the journal knows of the message.
    #[inline]
    pub(super) fn is_durable(&self, sequence: u64) -> bool {
        self.durable && !self.transient.contains(sequence)
    }

    pub(super) fn is_waiting(&self, sequence: u64) -> bool {
        self.ready.contains(sequence) || self.passed.contains(sequence) || self.retrying.contains(sequence)
    }

    pub(super) fn next(&self) -> u64 {
        self.next
    }

    pub(super) fn state_of(&self, sequence: u64) -> Option<State> {
        match self.live.contains(sequence) && !self.doomed.contains(sequence) {
            true if self.retrying.contains(sequence) => Some(State::Retrying),
            true if self.is_waiting(sequence) => Some(State::Ready),
            true => Some(State::Unacknowledged),
            false => None,
        }
    }

    pub(super) fn states_from(&self, start: u64) -> impl Iterator<Item = (u64, State)> {
        self.live.iter_from(start).filter_map(|sequence| Some((sequence, self.state_of(sequence)?)))
    }

    /// Whether its first waiting message has a time to live of its own.
    pub(super) fn is_head_expiring(&self) -> bool {
        self.head.is_some_and(|head| head.deadline(None) < Timestamp::NEVER)
    }

    /// The messages that are out or retrying.
    pub(super) fn under_way(&self) -> RoaringTreemap {
        self.live.to_set() - self.ready.to_set() - self.passed.to_set() - self.doomed.to_set()
    }

    /// Appends a message. If it is `durable`, the caller journals it next.
    #[inline]
    pub(super) fn push(
        &mut self,
        message: Message,
        at: Timestamp,
        durable: bool,
        shared: bool,
        context: &mut Context,
    ) -> u64 {
        let sequence = self.next;
        self.next += 1;
        if durable {
            if self.journaled_next != sequence {
                context.journal.write(&Record::Skipped { stream: self.stream, next: sequence });
            }
            self.journaled_next = self.next;
        } else if self.durable {
            self.transient.insert(sequence);
        }
        let deadline = message.ttl_ms().map_or(Timestamp::NEVER, |ttl_ms| at.after(ttl_ms));
        if self.horizon.admit(sequence, deadline, || self.live.first()) {
            let alarm = Alarm::Expiry { bytes: message.body().len() as u32 };
            self.timeline.add(alarm.key(deadline, sequence), None, &mut context.memory);
        }
        self.live.insert(sequence);
        self.ready.insert(sequence);
        self.shelf.push(Item { sequence, enqueued: at, message }, shared, &mut context.memory);
        sequence
    }

    #[inline]
    pub(super) fn get(&self, sequence: u64) -> Option<Entry<'_>> {
        self.shelf.get(sequence)
    }

    /// The message if it is at hand. Otherwise it is read, with those after it that are in the same state.
    #[inline]
    pub(super) fn need(&mut self, sequence: u64, context: &mut Context) -> Result<Entry<'_>, Stall> {
        let states = [&self.ready, &self.doomed, &self.passed, &self.retrying];
        let alike = || states.into_iter().find(|state| state.contains(sequence)).unwrap_or(&self.live);
        self.shelf.need(self.stream, alike, sequence, context)
    }

    pub(super) fn need_among(
        &mut self,
        sequence: u64,
        wanted: &Positions,
        context: &mut Context,
    ) -> Result<Entry<'_>, Stall> {
        self.shelf.need(self.stream, || wanted, sequence, context)
    }

    /// The message will not be needed soon.
    pub(super) fn release(&mut self, sequence: u64, context: &mut Context) {
        self.shelf.release(sequence, &mut context.memory);
    }

    #[inline]
    pub(super) fn read_ahead(&mut self, context: &mut Context) {
        self.shelf.read_ahead(self.stream, &self.ready, context);
    }

    /// A ready message goes to a consumer.
    #[inline]
    pub(super) fn hand_out(&mut self, sequence: u64, context: &mut Context) {
        self.ready.remove(sequence);
        self.delivered_below = self.delivered_below.max(sequence + 1);
        self.shelf.release(sequence, &mut context.memory);
    }

    /// A message that was out waits again, until `retry_at` if there is one.
    pub(super) fn put_back(
        &mut self,
        sequence: u64,
        attempts: u32,
        lost: bool,
        retry_at: Option<Timestamp>,
        context: &mut Context,
    ) {
        self.attempts.set(sequence, attempts);
        if lost {
            self.suspect.insert(sequence)
        } else {
            _ = self.suspect.remove(sequence)
        }
        match retry_at {
            Some(due) => {
                self.retrying.insert(sequence);
                self.timeline.add(Alarm::Retry { attempts }.key(due, sequence), None, &mut context.memory);
            }
            None => self.ready.insert(sequence),
        }
    }

    pub(super) fn pass_over(&mut self, sequence: u64) {
        self.ready.remove(sequence);
        self.passed.insert(sequence);
    }

    /// Makes the message ready if it was passed over. Returns false if it has left the queue.
    pub(super) fn recall(&mut self, sequence: u64) -> bool {
        if self.passed.remove(sequence) {
            self.ready.insert(sequence);
        }
        self.live.contains(sequence) && !self.doomed.contains(sequence)
    }

    pub(super) fn recall_all(&mut self) {
        if !self.passed.is_empty() {
            self.ready = (self.ready.to_set() | std::mem::take(&mut self.passed).to_set()).into();
        }
    }

    #[inline(always)]
    fn stop_waiting(&mut self, sequence: u64) {
        let _ = self.ready.remove(sequence) || self.passed.remove(sequence) || self.retrying.remove(sequence);
    }

    pub(super) fn doom(&mut self, sequence: u64, reason: Reason) {
        self.stop_waiting(sequence);
        self.doomed.insert(sequence);
        self.reasons.set(sequence, reason as u32);
    }

    /// The message is gone, whatever its state was.
    #[inline]
    pub(super) fn remove(&mut self, sequence: u64, bytes: u64, context: &mut Context) {
        self.live.remove(sequence);
        self.stop_waiting(sequence);
        self.shelf.remove(sequence, bytes, &mut context.memory);
        self.transient.remove(sequence);
        self.suspect.remove(sequence);
        self.overdue.remove(sequence);
        self.attempts.clear(sequence);
        if self.doomed.remove(sequence) {
            self.reasons.clear(sequence);
        }
        if self.live.is_empty() && !self.timeline.is_empty() {
            self.timeline.clear(&mut context.memory);
        }
    }

    /// The same for many.
    pub(super) fn remove_all(&mut self, sequences: &RoaringTreemap, context: &mut Context) {
        let Self { live, ready, passed, retrying, doomed, transient, suspect, overdue, .. } = self;
        for set in [live, ready, passed, retrying, doomed, transient, suspect, overdue] {
            set.subtract(sequences);
        }
        self.attempts.subtract(sequences);
        self.reasons.subtract(sequences);
        self.shelf.retain(&self.live, &mut context.memory);
        if self.live.is_empty() {
            self.timeline.clear(&mut context.memory);
        }
    }

    /// Removes every waiting message. The record that says so takes `durable_bytes` off the queue.
    pub(super) fn purge(&mut self, durable_bytes: u64, context: &mut Context) {
        let sequences = self.ready.to_set() | self.passed.to_set() | self.retrying.to_set();
        self.remove_all(&sequences, context);
        if self.durable {
            context.journal.write(&Record::Purged { stream: self.stream, sequences, bytes: durable_bytes });
        }
    }

    /// The first waiting message.
    #[inline]
    pub(super) fn head(&mut self, context: &mut Context) -> Result<Option<Outline>, Stall> {
        let firsts = [self.ready.first(), self.passed.first(), self.retrying.first()];
        match firsts.into_iter().flatten().min() {
            None => self.head = None,
            Some(first) if self.head.is_some_and(|head| head.sequence == first) => {}
            Some(first) => self.head = Some(Outline::new(first, self.need(first, context)?)),
        }
        Ok(self.head)
    }

    /// When the head entered the queue, or the last head that is known while the present one is being read.
    pub(super) fn oldest(&self) -> Option<Timestamp> {
        self.head.filter(|_| self.waiting() > 0).map(|head| head.enqueued)
    }

    /// The earlier of the head's deadline and the first timer, if that has come.
    #[inline]
    pub(super) fn due(
        &mut self,
        ttl_ms: Option<u64>,
        context: &mut Context,
    ) -> Result<Option<(Timestamp, Due)>, Stall> {
        let timer = self.timeline.due(self.stream, context);
        let head = self.head(context)?.map(|head| (head.deadline(ttl_ms), Due::Head(head)));
        let timer = timer?.map(|key| (key.due, Due::Timer(key)));
        Ok(timer.into_iter().chain(head).filter(|(at, _)| *at <= context.now.wall).min_by_key(|(at, _)| *at))
    }

    /// Acts on what is due. If that is an expiry, returns the message's sequence number and size.
    pub(super) fn fire(&mut self, due: Due, context: &mut Context) -> Option<(u64, u32)> {
        let key = match due {
            Due::Head(head) => return Some((head.sequence, head.bytes)),
            Due::Timer(key) => key,
        };
        self.timeline.remove(key, &mut context.memory);
        match Alarm::of(key) {
            Alarm::Expiry { bytes } if self.is_waiting(key.sequence) => return Some((key.sequence, bytes)),
            Alarm::Expiry { .. } if self.live.contains(key.sequence) => self.overdue.insert(key.sequence),
            Alarm::Retry { attempts }
                if attempts == self.attempts(key.sequence) && self.retrying.remove(key.sequence) =>
            {
                self.ready.insert(key.sequence);
            }
            _ => {}
        }
        None
    }

    /// When [`due`](Self::due), which has just found nothing, has to be asked again.
    #[inline]
    pub(super) fn wake_at(&self, ttl_ms: Option<u64>) -> Timestamp {
        let head = self.head.map_or(Timestamp::NEVER, |head| head.deadline(ttl_ms));
        self.timeline.wake_at().map_or(head, |timer| timer.min(head))
    }
}
