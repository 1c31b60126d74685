//! A lane's dealings with the disk: checkpoints, reads, and recovery.

use std::borrow::Cow;
use std::ops::Range;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::{DeadlineBound, DeliveryMark, Exceptions, Lane, Return, Summary, SyncGate};
use crate::context::Context;
use crate::ids::SeriesId;
use crate::invariants::{Checked, invariant};
use crate::positions::{Numbers, Positions};
use crate::storage::record::Record;
use crate::storage::{Frozen, FrozenSeries, Item, MessageCache, Timeline, Timer, TimerKey};

/// Left free at each start, for the positions of messages that the journal never heard of.
const RESTART_GAP: u64 = 1 << 24;

/// What a checkpoint keeps of a lane. Its messages are those that survive a restart, and none is out.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LaneState {
    next: u64,
    live: RoaringTreemap,
    retrying: RoaringTreemap,
    dead: RoaringTreemap,
    reasons: Numbers,
    attempts: Numbers,
    suspect: RoaringTreemap,
    deadlines: DeadlineBound,
    head: Option<Summary>,
    first_timer: Option<TimerKey>,
}

/// The same for a lane without timers whose durable messages are all ready, and stand in a few stretches.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PlainLane<'a> {
    next: u64,
    live: Cow<'a, [Range<u64>]>,
    deadlines: DeadlineBound,
    head: Option<Summary>,
    delivery_mark: u64,
}

/// Any other durable lane as it was when a checkpoint was cut. Its records are made outside the lock.
pub(crate) struct LaneSnapshot {
    series: SeriesId,
    next: u64,
    live: Positions,
    transient: Positions,
    exceptions: Option<Box<Exceptions>>,
    deadlines: DeadlineBound,
    head: Option<Summary>,
    first_timer: Option<TimerKey>,
    delivery_mark: u64,
}

impl LaneSnapshot {
    /// Appends the records that a restart needs.
    pub(crate) fn append_to(self, records: &mut Vec<u8>) {
        let Self { series, next, mut live, transient, exceptions, deadlines, head, first_timer, .. } = self;
        let (transient, mut exceptions) = (transient.to_set(), exceptions.map_or_else(Exceptions::default, |own| *own));
        if !transient.is_empty() {
            live.subtract(&transient);
            exceptions.subtract(&transient);
        }
        let Exceptions { retrying, dead, reasons, attempts, deferrals, suspect, .. } = exceptions;
        let [live, retrying, dead, suspect] = [live, retrying, dead, suspect].map(RoaringTreemap::from);
        let state = LaneState { next, live, retrying, dead, reasons, attempts, suspect, deadlines, head, first_timer };
        Record::Lane { series, state: Box::new(state) }.append_to(records);
        Record::DeliveryMark { series, below: self.delivery_mark }.append_to(records);
        if !deferrals.is_empty() {
            Record::Deferrals { series, deferrals }.append_to(records);
        }
        if !transient.is_empty() {
            Record::Transient { series }.append_to(records);
        }
    }
}

impl Lane {
    /// With these messages, all ready and on disk.
    pub(super) fn with_messages(series: SeriesId, durable: bool, next: u64, live: Positions) -> Self {
        Self {
            series,
            durable,
            is_stream: false,
            next,
            journaled_next: next,
            ready: live.clone(),
            live,
            messages: MessageCache::restored(next),
            deadlines: DeadlineBound::default(),
            transient: Positions::default(),
            gate: SyncGate::default(),
            mark: DeliveryMark::default(),
            head: None,
            exceptions: None,
            timeline: None,
        }
    }

    pub(in crate::queue) fn restored_plain(series: SeriesId, state: PlainLane<'_>) -> Self {
        let PlainLane { next, live, deadlines, head, delivery_mark } = state;
        let mark = DeliveryMark::restored(delivery_mark);
        Self { deadlines, head, mark, ..Self::with_messages(series, true, next, Positions::from_runs(&live)) }
    }

    pub(in crate::queue) fn restored(series: SeriesId, state: LaneState) -> Self {
        let LaneState { next, live, retrying, dead, reasons, attempts, suspect, deadlines, head, first_timer } = state;
        let ready = (&live - &retrying - &dead).into();
        let exceptions = Exceptions {
            retrying: retrying.into(),
            dead: dead.into(),
            reasons,
            attempts,
            suspect: suspect.into(),
            ..Exceptions::default()
        };
        Self {
            ready,
            deadlines,
            head,
            exceptions: exceptions.must_be_stored().then(|| Box::new(exceptions)),
            timeline: first_timer.map(|first| Box::new(Timeline::restored(Some(first)))),
            ..Self::with_messages(series, true, next, live.into())
        }
    }

    /// Notes what a restart needs as a record or else as a snapshot, and sets what is fresh aside for a checkpoint.
    pub(in crate::queue) fn freeze(
        &mut self,
        records: &mut Vec<u8>,
        snapshots: &mut Vec<LaneSnapshot>,
    ) -> FrozenSeries {
        for set in [&mut self.live, &mut self.ready, &mut self.transient] {
            set.shrink();
        }
        self.exceptions.take_if(|_| self.live.is_empty());
        if let Some(exceptions) = &mut self.exceptions {
            exceptions.passed.shrink();
        }
        let stored = self.exceptions.as_deref().filter(|exceptions| exceptions.must_be_stored());
        let first_timer = self.timeline.as_ref().and_then(|timeline| timeline.first());
        let Self { series, durable, next, deadlines, head, .. } = *self;
        let delivery_mark = self.mark.journaled_below();
        let is_all_transient = !self.transient.is_empty() && self.transient.len() == self.live.len();
        let runs =
            if self.transient.is_empty() { self.live.few_runs() } else { is_all_transient.then(Default::default) };
        match runs {
            _ if !durable => Record::Transient { series }.append_to(records),
            Some(runs) if stored.is_none() && first_timer.is_none() => {
                let state = PlainLane { next, live: Cow::Borrowed(&runs), deadlines, head, delivery_mark };
                Record::PlainLane { series, state: Box::new(state) }.append_to(records);
                if is_all_transient {
                    Record::Transient { series }.append_to(records);
                }
            }
            _ => snapshots.push(LaneSnapshot {
                series,
                next,
                live: self.live.clone(),
                transient: self.transient.clone(),
                exceptions: stored.map(|exceptions| Box::new(exceptions.stored_part())),
                deadlines,
                head,
                first_timer,
                delivery_mark,
            }),
        }
        let mut frozen = FrozenSeries::gone(self.series);
        if !self.live.is_empty() {
            frozen.live = self.live.clone();
            frozen.items = self.messages.freeze();
            if let Some(timeline) = &mut self.timeline {
                frozen.freeze_timers(timeline);
            }
        }
        frozen
    }

    /// The checkpoint is on disk. Returns whether timers have gone there, which must be read before they are due.
    pub(in crate::queue) fn checkpoint_written(&mut self, frozen: &mut Frozen, context: &mut Context) -> bool {
        frozen.extend(self.messages.checkpoint_written());
        let timers = self.timeline.as_mut().and_then(|timeline| timeline.checkpoint_written(&mut context.memory));
        let had_timers = timers.is_some();
        frozen.extend(timers);
        had_timers
    }

    /// The checkpoint has failed.
    pub(in crate::queue) fn thaw(&mut self, context: &mut Context) {
        self.messages.thaw(&self.live, &mut context.memory);
        if let Some(timeline) = &mut self.timeline {
            timeline.thaw(&mut context.memory);
        }
    }

    pub(in crate::queue) fn evict(&mut self, context: &mut Context) {
        self.messages.evict(&mut context.memory);
    }

    /// Lets go of everything, because the queue is being deleted.
    pub(in crate::queue) fn abandon(&mut self, context: &mut Context) {
        self.messages.retain(&Positions::default(), &mut context.memory);
        if let Some(timeline) = &mut self.timeline {
            timeline.clear(&mut context.memory);
        }
    }

    /// Takes in the answer to a read of `ranges`. Returns the messages that it shows to be missing, as after a salvage.
    pub(in crate::queue) fn items_loaded(
        &mut self,
        ranges: &[Range<u64>],
        items: Vec<Item>,
        context: &mut Context,
    ) -> Vec<u64> {
        let end = items.last().map_or(u64::MAX, |item| item.sequence);
        let mut found = items.iter().map(|item| item.sequence).peekable();
        let asked = ranges.iter().cloned().flatten().take_while(|sequence| *sequence < end).take(items.len() + 4096);
        let missing = asked.filter(|sequence| found.next_if_eq(sequence).is_none() && self.live.contains(*sequence));
        let missing = missing.collect();
        let start = ranges.first().map_or(0, |range| range.start);
        self.messages.loaded(self.series, start, items, &self.live, &mut context.memory);
        missing
    }

    pub(in crate::queue) fn give_up_reads(&mut self) {
        self.messages.give_up_reads();
        if let Some(timeline) = &mut self.timeline {
            timeline.give_up_read();
        }
    }

    pub(crate) fn timers_loaded(
        &mut self,
        epoch: u64,
        timers: Vec<Timer>,
        next: Option<TimerKey>,
        context: &mut Context,
    ) {
        if let Some(timeline) = &mut self.timeline {
            timeline.loaded(epoch, timers, next, context);
        }
    }

    pub(crate) fn is_reading(&self) -> bool {
        self.messages.is_reading() || self.timeline.as_ref().is_some_and(|timeline| timeline.is_reading())
    }

    pub(crate) fn skip_to(&mut self, next: u64) {
        self.next = self.next.max(next);
        self.journaled_next = self.next;
    }

    /// Replays a return, in which the message was not known to be out.
    pub(crate) fn replay_return(&mut self, sequence: u64, how: Return, context: &mut Context) {
        if self.is_waiting(sequence) {
            self.stop_waiting(sequence);
            self.put_back(sequence, how, context);
        }
    }

    pub(crate) fn restore_deferrals(&mut self, deferrals: Numbers) {
        self.exceptions_mut().deferrals = deferrals;
    }

    pub(crate) fn replay_mark(&mut self, below: u64) {
        self.mark = DeliveryMark::restored(below);
    }

    /// Replays a start in format 1, which had no marks: unless a clean stop said otherwise, anything may have gone out.
    pub(crate) fn replay_unmarked_start(&mut self, undelivered_from: Option<u64>) {
        self.replay_mark(undelivered_from.unwrap_or(self.next));
    }

    pub(crate) fn replay_start(&mut self) {
        self.skip_to(self.next.saturating_add(self.restart_gap()));
    }

    /// The journal hears of every message of a stream.
    fn restart_gap(&self) -> u64 {
        if self.is_stream { 0 } else { RESTART_GAP }
    }

    /// The broker starts. A checkpoint may pass this start without the lane, so its next message journals the gap.
    pub(in crate::queue) fn start(&mut self) {
        self.next = self.next.max(self.mark.journaled_below()).saturating_add(self.restart_gap());
        self.replay_mark(self.mark.journaled_below());
    }

    /// Journals how far transient messages and starts have moved its end.
    pub(crate) fn journal_end(&mut self, context: &mut Context) {
        if self.durable && self.journaled_next != self.next {
            context.journal.write(&Record::Skipped { series: self.series, next: self.next });
            self.journaled_next = self.next;
        }
    }

    /// The broker stops, and delivers nothing more.
    pub(in crate::queue) fn stop(&mut self, context: &mut Context) {
        self.mark.stop(self.series, context);
    }

    /// What its messages add to the account as fresh, and as cold.
    pub(in crate::queue) fn held_bytes(&self) -> (usize, usize) {
        let (fresh_bytes, cold_bytes) = self.messages.held_bytes();
        (fresh_bytes + self.timeline.as_ref().map_or(0, |timeline| timeline.fresh_bytes()), cold_bytes)
    }

    pub(in crate::queue) fn check(&self) -> Checked {
        let (series, live) = (self.series, self.live.to_set());
        let Exceptions { passed, retrying, dead, .. } = self.exceptions();
        let states = [&self.ready, passed, retrying, dead];
        let in_any = states.iter().fold(RoaringTreemap::new(), |all, state| all | state.to_set());
        let sum: u64 = states.iter().map(|state| state.len()).sum();
        invariant!(in_any.len() == sum, "a message of {series:?} is in two states");
        invariant!(in_any.is_subset(&live), "a message of {series:?} has a state and is gone");
        invariant!(self.transient.to_set().is_subset(&live), "a transient message of {series:?} is gone");
        invariant!(live.max().is_none_or(|last| last < self.next), "a message of {series:?} is past its end");
        Ok(())
    }
}
