//! The messages that an exchange holds back until they are due.

mod due_counts;
mod entry;
mod headers;
mod listing;
mod rule;
mod tick;

use std::ops::Range;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use self::due_counts::DueCounts;
pub use self::entry::ScheduleOutcome;
pub(crate) use self::entry::{IdState, ScheduleEntry};
pub use self::headers::SCHEDULE_ID;
pub(crate) use self::headers::{Delay, Delays, MAX_ID_BYTES, SCHEDULE_DUE, SCHEDULE_OUTCOME, ScheduleHeaders};
pub use self::listing::SchedulePage;
pub use self::rule::Rule;
pub(crate) use self::tick::{RULE_STEPS, tick_of};
use crate::agenda::Task;
use crate::context::Context;
use crate::ids::ExchangeId;
use crate::message::Message;
use crate::positions::Positions;
use crate::routing::Destination;
use crate::storage::record::Record;
use crate::storage::{Frozen, FrozenSeries, Timeline, Timer, TimerKey};
use crate::time::Timestamp;
use crate::wait::Wait;

/// So many purges are remembered, to tell the ids that they cancelled from those that were released.
const MAX_PURGES: usize = 16;

/// The pending messages of one exchange.
pub struct Schedule {
    exchange: ExchangeId,
    next: u64,
    /// A timer whose sequence number is not here has been cancelled, replaced or released.
    live: Positions,
    due_counts: DueCounts,
    timeline: Timeline,
    /// The latest last.
    purges: Box<[Purge]>,
    /// Whether the next checkpoint has it on its list.
    is_changed: bool,
    fault: Option<String>,
}

/// What a checkpoint keeps of a schedule.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct ScheduleState {
    next: u64,
    live: RoaringTreemap,
    due_counts: DueCounts,
    first_timer: Option<TimerKey>,
}

/// What one purge has cancelled: the timers from a key on, with sequence numbers below a bound.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Purge {
    from: TimerKey,
    below: u64,
}

pub(crate) fn timer(due: Timestamp, sequence: u64) -> TimerKey {
    TimerKey { due, sequence, note: 0 }
}

impl Schedule {
    pub(crate) fn restored(exchange: ExchangeId, state: ScheduleState) -> Self {
        let ScheduleState { next, live, due_counts, first_timer } = state;
        let timeline = Timeline::restored(first_timer);
        Self {
            exchange,
            next,
            live: live.into(),
            due_counts,
            timeline,
            purges: Box::default(),
            is_changed: false,
            fault: None,
        }
    }

    /// How many messages are pending.
    pub fn count(&self) -> u64 {
        self.live.len()
    }

    /// How many fall due in each stretch of time. A stretch is a minute, unless that makes too many.
    #[doc(hidden)]
    pub fn due_stretches(&self) -> impl Iterator<Item = (Range<Timestamp>, u64)> {
        self.due_counts.iter()
    }

    /// Why its messages cannot be read, if so.
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub(crate) fn is_pending(&self, timer: TimerKey) -> bool {
        self.live.contains(timer.sequence)
    }

    /// Whether a purge has cancelled this timer, if it was pending then.
    fn has_purged(&self, timer: TimerKey) -> bool {
        self.purges.iter().any(|purge| timer >= purge.from && timer.sequence < purge.below)
    }

    /// Whether a message may be due and not yet released.
    pub(crate) fn is_behind(&self, now: Timestamp) -> bool {
        self.timeline.first().is_some_and(|first| first.due <= now)
    }

    /// The sequence number of the next message.
    pub(crate) fn next_sequence(&self) -> u64 {
        self.next
    }

    /// Holds a message, whose timer has the [next sequence number](Self::next_sequence).
    pub(crate) fn add(&mut self, timer: TimerKey, message: Message, context: &mut Context) {
        context.journal.scheduled(self.exchange, timer, &message);
        context.steps += 4 + message.as_stored().len() as u64 / 1024;
        self.count_in(timer, context);
        let wake_at = self.timeline.add_new(timer, message, context);
        context.agenda.by(wake_at, Task::Release(self.exchange));
    }

    pub(crate) fn remove(&mut self, timer: TimerKey, context: &mut Context) {
        let TimerKey { due, sequence, .. } = timer;
        context.journal.write(&Record::Unscheduled { exchange: self.exchange, sequence, due });
        context.steps += 4;
        self.forget(timer, context);
    }

    pub(crate) fn purge(&mut self, context: &mut Context) {
        context.journal.write(&Record::SchedulePurged { exchange: self.exchange });
        if let Some(from) = self.timeline.first() {
            let earlier = &self.purges[self.purges.len().saturating_sub(MAX_PURGES - 1)..];
            self.purges = [earlier, &[Purge { from, below: self.next }]].concat().into();
            context.journal.write(&self.purges_record());
        }
        self.clear(context);
    }

    fn purges_record(&self) -> Record<'static> {
        Record::Purges { exchange: self.exchange, purges: self.purges.to_vec() }
    }

    pub(crate) fn restore_purges(&mut self, purges: Vec<Purge>) {
        self.purges = purges.into();
    }

    /// [`add`](Self::add) without a record.
    pub(crate) fn insert(&mut self, timer: TimerKey, message: Message, context: &mut Context) {
        self.count_in(timer, context);
        self.timeline.add(timer, Some(message), &mut context.memory);
    }

    fn count_in(&mut self, timer: TimerKey, context: &mut Context) {
        self.note_change(context);
        self.next = timer.sequence.saturating_add(1);
        self.live.insert(timer.sequence);
        self.due_counts.add(timer.due);
    }

    /// [`remove`](Self::remove) without a record.
    pub(crate) fn forget(&mut self, timer: TimerKey, context: &mut Context) {
        self.note_change(context);
        if self.live.remove(timer.sequence) {
            self.due_counts.remove(timer.due);
        }
        self.timeline.remove(timer, &mut context.memory);
        if self.live.is_empty() {
            self.clear(context);
        }
    }

    /// [`purge`](Self::purge) without a record.
    pub(crate) fn clear(&mut self, context: &mut Context) {
        self.note_change(context);
        self.live = Positions::default();
        self.due_counts = DueCounts::default();
        self.timeline.clear(&mut context.memory);
        if self.fault.take().is_some() {
            self.timeline.give_up_read();
        }
    }

    /// The earliest message if it is due. Otherwise the exchange is put on the agenda for when it will be.
    pub(crate) fn due(&mut self, context: &mut Context) -> Result<Option<(TimerKey, Message)>, Wait> {
        let series = self.exchange.series();
        while let Some(timer) = self.timeline.due(series, true, context).inspect_err(|wait| {
            if *wait == Wait::Read(series) {
                context.hurry_schedule_read(series);
            }
        })? {
            match self.timeline.message(timer).filter(|_| self.is_pending(timer)) {
                Some(message) => return Ok(Some((timer, message.clone()))),
                None if context.slice_is_over() => return Err(Wait::Slice),
                None => self.timeline.remove(timer, &mut context.memory),
            }
            context.steps += 1;
        }
        match self.timeline.wake_at().into_iter().chain(self.timeline.first().map(|first| first.due)).min() {
            Some(moment) => context.agenda.by(moment, Task::Release(self.exchange)),
            // Only a salvage leaves messages that have no timer.
            None if self.timeline.is_empty() && !self.live.is_empty() => self.purge(context),
            None => {}
        }
        Ok(None)
    }

    /// Takes in the answer to a read that began in `epoch`.
    pub(crate) fn timers_loaded(
        &mut self,
        epoch: u64,
        timers: Vec<Timer>,
        next: Option<TimerKey>,
        context: &mut Context,
    ) {
        self.timeline.loaded(epoch, timers, next, context);
    }

    /// Some of its messages cannot be read.
    pub(crate) fn set_fault(&mut self, reason: String) {
        self.fault = Some(reason);
    }

    /// What its messages add to the account as fresh.
    pub(crate) fn fresh_bytes(&self) -> usize {
        self.timeline.fresh_bytes()
    }

    pub(crate) fn is_reading(&self) -> bool {
        self.timeline.is_reading()
    }
}

/// Checkpoints.
impl Schedule {
    /// Lists the exchange for the next checkpoint.
    pub(crate) fn note_change(&mut self, context: &mut Context) {
        if !self.is_changed {
            self.is_changed = true;
            context.changes.list_contents(Destination::Exchange(self.exchange));
        }
    }

    /// Appends the record that a restart needs, and sets what is fresh aside.
    pub(crate) fn freeze(&mut self, records: &mut Vec<u8>) -> FrozenSeries {
        self.is_changed = false;
        self.live.shrink();
        let (live, first_timer) = (self.live.to_set(), self.timeline.first());
        let state = ScheduleState { next: self.next, live, due_counts: self.due_counts.clone(), first_timer };
        Record::Schedule { exchange: self.exchange, state: Box::new(state) }.append_to(records);
        if !self.purges.is_empty() {
            self.purges_record().append_to(records);
        }
        let mut cut = FrozenSeries::gone(self.exchange.series());
        if !self.live.is_empty() {
            cut.live = self.live.clone();
            cut.freeze_timers(&mut self.timeline);
        }
        cut
    }

    /// The checkpoint is on disk.
    pub(crate) fn checkpoint_written(&mut self, frozen: &mut Frozen, context: &mut Context) {
        if let Some(timers) = self.timeline.checkpoint_written(&mut context.memory) {
            frozen.push(timers);
            context.agenda.soon(Task::Release(self.exchange));
        }
    }

    /// The checkpoint has failed.
    pub(crate) fn thaw(&mut self, context: &mut Context) {
        self.note_change(context);
        self.timeline.thaw(&mut context.memory);
    }

    /// Lets go of everything, because the exchange is being deleted.
    pub(crate) fn abandon(&mut self, context: &mut Context) {
        self.timeline.clear(&mut context.memory);
        context.changes.drop_contents(Destination::Exchange(self.exchange), [self.exchange.series()]);
    }
}
