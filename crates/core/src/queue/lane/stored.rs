//! A lane's dealings with the disk: checkpoints, reads, and recovery.

use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::{Horizon, Lane, Outline};
use crate::context::Context;
use crate::ids::StreamId;
use crate::positions::{Numbers, Positions};
use crate::storage::{Item, Shelf, StreamCut, Timeline, Timer, TimerKey};
use crate::time::Timestamp;

/// Left free at each start, for the positions of messages that the journal never heard of.
const RESTART_GAP: u64 = 1 << 24;

/// What a checkpoint keeps of a lane. Its messages are those that survive a restart, and none is out.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct LaneState {
    next: u64,
    live: RoaringTreemap,
    retrying: RoaringTreemap,
    doomed: RoaringTreemap,
    reasons: Numbers,
    attempts: Numbers,
    suspect: RoaringTreemap,
    horizon: Horizon,
    head: Option<Outline>,
    first_timer: Option<TimerKey>,
}

impl Lane {
    pub(in crate::queue) fn restored(stream: StreamId, durable: bool, state: LaneState) -> Self {
        let LaneState { next, live, retrying, doomed, reasons, attempts, suspect, horizon, head, first_timer } = state;
        let (transient, passed, overdue) = Default::default();
        Self {
            stream,
            durable,
            next,
            journaled_next: next,
            ready: (&live - &retrying - &doomed).into(),
            live: live.into(),
            shelf: Shelf::restored(next),
            horizon,
            transient,
            delivered_below: 0,
            redelivered_below: 0,
            head,
            passed,
            retrying: retrying.into(),
            doomed: doomed.into(),
            reasons,
            attempts,
            suspect: suspect.into(),
            overdue,
            timeline: Timeline::restored(first_timer),
        }
    }

    pub(crate) fn stream(&self) -> StreamId {
        self.stream
    }

    /// What a restart needs, unless the queue does not survive one.
    pub(crate) fn state(&self) -> Option<LaneState> {
        let transient = self.durable.then(|| self.transient.to_set())?;
        let lasting = |set: &Positions| set.to_set() - &transient;
        let [mut reasons, mut attempts] = [self.reasons.clone(), self.attempts.clone()];
        reasons.subtract(&transient);
        attempts.subtract(&transient);
        Some(LaneState {
            next: self.next,
            live: lasting(&self.live),
            retrying: lasting(&self.retrying),
            doomed: lasting(&self.doomed),
            reasons,
            attempts,
            suspect: lasting(&self.suspect),
            horizon: self.horizon,
            head: self.head,
            first_timer: self.timeline.first(),
        })
    }

    /// Sets what is fresh aside for a checkpoint.
    pub(crate) fn freeze(&mut self) -> Option<StreamCut> {
        [&mut self.live, &mut self.ready, &mut self.passed, &mut self.transient]
            .into_iter()
            .for_each(Positions::shrink);
        (!self.live.is_empty()).then(|| StreamCut {
            id: self.stream,
            live: self.live.to_set(),
            timers_from: self.timeline.stored_from(),
            items: self.shelf.freeze(),
            timers: self.timeline.freeze(),
        })
    }

    /// The checkpoint is on disk. Returns what was frozen.
    pub(crate) fn commit(&mut self) -> impl Iterator<Item = Arc<dyn Send + Sync>> + use<> {
        self.shelf.commit().into_iter().chain(self.timeline.commit())
    }

    /// The checkpoint failed.
    pub(crate) fn thaw(&mut self, context: &mut Context) {
        self.shelf.thaw(&self.live, &mut context.memory);
        self.timeline.thaw(&mut context.memory);
    }

    pub(crate) fn evict(&mut self, context: &mut Context) {
        self.shelf.evict(&mut context.memory);
    }

    /// Lets go of everything, because the queue is being deleted.
    pub(crate) fn abandon(&mut self, context: &mut Context) {
        self.remove_all(&self.live.to_set(), context);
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
        let asked = ranges.iter().cloned().flatten().take_while(|sequence| *sequence < end);
        let missing = asked.filter(|sequence| found.next_if_eq(sequence).is_none() && self.live.contains(*sequence));
        let missing = missing.take(4096).collect();
        self.shelf.loaded(self.stream, items, &self.live, &mut context.memory);
        missing
    }

    pub(in crate::queue) fn give_up_reads(&mut self) {
        self.shelf.give_up_read();
        self.timeline.give_up_read();
    }

    pub(crate) fn timers_loaded(&mut self, epoch: u64, timers: Vec<Timer>, next: Option<TimerKey>, now: Timestamp) {
        self.timeline.loaded(epoch, timers, next, now);
    }

    pub(crate) fn skip_to(&mut self, next: u64) {
        self.next = self.next.max(next);
        self.journaled_next = self.next;
    }

    /// Replays a return, in which the message was not known to be out.
    pub(crate) fn replay_return(
        &mut self,
        sequence: u64,
        attempts: u32,
        lost: bool,
        retry_at: Option<Timestamp>,
        context: &mut Context,
    ) {
        if self.is_waiting(sequence) {
            self.stop_waiting(sequence);
            self.put_back(sequence, attempts, lost, retry_at, context);
        }
    }

    pub(in crate::queue) fn is_live(&self, sequence: u64) -> bool {
        self.live.contains(sequence)
    }

    pub(crate) fn undelivered_from(&self) -> u64 {
        self.delivered_below.max(self.redelivered_below)
    }

    /// The broker starts. Unless a clean stop says otherwise, any message may have been delivered.
    pub(crate) fn restart(&mut self, undelivered_from: Option<u64>) {
        self.redelivered_below = undelivered_from.unwrap_or(self.next);
        self.skip_to(self.next + RESTART_GAP);
    }
}
