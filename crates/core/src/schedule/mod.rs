//! The messages that an exchange holds back until they are due.

mod dues;
mod headers;
mod listing;

use std::sync::Arc;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use self::dues::Dues;
pub use self::headers::SCHEDULE_ID;
pub(crate) use self::headers::{Delays, SCHEDULE_CANCEL, Wishes};
pub use self::listing::Listing;
use crate::agenda::Task;
use crate::context::Context;
use crate::error::Stall;
use crate::ids::ExchangeId;
use crate::message::Message;
use crate::positions::Positions;
use crate::storage::record::Record;
use crate::storage::{KeyEntry, StreamCut, Timeline, TimerKey};
use crate::time::Timestamp;

/// The pending messages of one exchange.
pub struct Schedule {
    exchange: ExchangeId,
    next: u64,
    /// A timer whose sequence number is not here has been cancelled, replaced or released.
    live: Positions,
    dues: Dues,
    pub(crate) timeline: Timeline,
    pub(crate) fault: Option<String>,
}

/// What a checkpoint keeps of a schedule.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct ScheduleState {
    next: u64,
    live: RoaringTreemap,
    dues: Dues,
    first_timer: Option<TimerKey>,
}

/// What the key index holds under a schedule id: the message's timer, and the routing key that the id belongs to.
pub(crate) struct Ticket<'a> {
    pub(crate) timer: TimerKey,
    pub(crate) routing_key: &'a [u8],
}

impl<'a> Ticket<'a> {
    /// The entry expires when the message is due, which is what makes a later cancellation too late.
    pub(crate) fn to_entry(&self) -> KeyEntry {
        KeyEntry { value: [&self.timer.sequence.to_le_bytes(), self.routing_key].concat(), expires: self.timer.due }
    }

    pub(crate) fn from_entry(entry: &'a KeyEntry) -> Option<Self> {
        let (sequence, routing_key) = entry.value.split_first_chunk()?;
        Some(Self { timer: timer(entry.expires, u64::from_le_bytes(*sequence)), routing_key })
    }
}

pub(crate) fn timer(due: Timestamp, sequence: u64) -> TimerKey {
    TimerKey { due, sequence, note: 0 }
}

impl Schedule {
    pub(crate) fn restored(exchange: ExchangeId, state: ScheduleState) -> Self {
        let ScheduleState { next, live, dues, first_timer } = state;
        Self { exchange, next, live: live.into(), dues, timeline: Timeline::restored(first_timer), fault: None }
    }

    /// How many messages are pending.
    pub fn count(&self) -> u64 {
        self.live.len()
    }

    /// How many fall due in each stretch of time, by its start. A stretch is a minute, unless that makes too many.
    pub fn due_counts(&self) -> impl Iterator<Item = (Timestamp, u64)> {
        self.dues.iter()
    }

    /// Why its messages cannot be read, if so.
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    pub(crate) fn is_pending(&self, timer: TimerKey) -> bool {
        self.live.contains(timer.sequence)
    }

    /// Whether a message may be due and not yet released.
    pub(crate) fn is_behind(&self, now: Timestamp) -> bool {
        self.timeline.first().is_some_and(|first| first.due <= now)
    }

    pub(crate) fn add(&mut self, due: Timestamp, message: Message, context: &mut Context) -> TimerKey {
        let (exchange, sequence) = (self.exchange, self.next);
        context.journal.write(&Record::Scheduled { exchange, sequence, due, message: message.as_stored() });
        context.agenda.by(due, Task::Release(exchange));
        context.steps += 4;
        self.insert(timer(due, sequence), message, context);
        timer(due, sequence)
    }

    pub(crate) fn remove(&mut self, timer: TimerKey, context: &mut Context) {
        let TimerKey { due, sequence, .. } = timer;
        context.journal.write(&Record::Unscheduled { exchange: self.exchange, sequence, due });
        context.steps += 4;
        self.forget(timer, context);
    }

    pub(crate) fn purge(&mut self, context: &mut Context) {
        context.journal.write(&Record::SchedulePurged { exchange: self.exchange });
        self.clear(context);
    }

    /// [`add`](Self::add) without a record.
    pub(crate) fn insert(&mut self, timer: TimerKey, message: Message, context: &mut Context) {
        self.next = timer.sequence + 1;
        self.live.insert(timer.sequence);
        self.dues.add(timer.due);
        self.timeline.add(timer, Some(message), &mut context.memory);
    }

    /// [`remove`](Self::remove) without a record.
    pub(crate) fn forget(&mut self, timer: TimerKey, context: &mut Context) {
        if self.live.remove(timer.sequence) {
            self.dues.remove(timer.due);
        }
        self.timeline.remove(timer, &mut context.memory);
        if self.live.is_empty() {
            self.clear(context);
        }
    }

    /// [`purge`](Self::purge) without a record.
    pub(crate) fn clear(&mut self, context: &mut Context) {
        (self.live, self.dues) = Default::default();
        self.timeline.clear(&mut context.memory);
        if self.fault.take().is_some() {
            self.timeline.give_up_read();
        }
    }

    /// The earliest message if it is due. Otherwise the exchange is put on the agenda for when it will be.
    pub(crate) fn due(&mut self, context: &mut Context) -> Result<Option<(TimerKey, Message)>, Stall> {
        while let Some(timer) = self.timeline.due(self.exchange.stream(), context)? {
            match self.timeline.message(timer).filter(|_| self.is_pending(timer)) {
                Some(message) => return Ok(Some((timer, message.clone()))),
                None if context.slice_is_over() => return Err(Stall),
                None => self.timeline.remove(timer, &mut context.memory),
            }
            context.steps += 1;
        }
        match self.timeline.wake_at() {
            Some(moment) => context.agenda.by(moment, Task::Release(self.exchange)),
            // Only a salvage leaves messages that have no timer.
            None if self.timeline.is_empty() && !self.live.is_empty() => self.purge(context),
            None => {}
        }
        Ok(None)
    }

    /// What a restart needs, unless the exchange has never held anything.
    pub(crate) fn state(&self) -> Option<ScheduleState> {
        let (next, first_timer) = (self.next, self.timeline.first());
        (next > 0).then(|| ScheduleState { next, live: self.live.to_set(), dues: self.dues.clone(), first_timer })
    }

    /// Sets what is fresh aside for a checkpoint.
    pub(crate) fn freeze(&mut self) -> Option<StreamCut> {
        self.live.shrink();
        (!self.live.is_empty()).then(|| StreamCut {
            id: self.exchange.stream(),
            live: self.live.to_set(),
            timers_from: self.timeline.stored_from(),
            items: Box::new(std::iter::empty()),
            timers: self.timeline.freeze(),
        })
    }

    /// The checkpoint is on disk. Returns what was frozen.
    pub(crate) fn commit(&mut self, context: &mut Context) -> Option<Arc<dyn Send + Sync>> {
        self.timeline.commit().inspect(|_| context.agenda.soon(Task::Release(self.exchange)))
    }
}
