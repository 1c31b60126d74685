//! Learning the keys of the messages that a queue already holds: from the index as far as that goes, and then by
//! reading them. That is needed after a start, a purge, and a change of settings.

use std::time::Duration;

use super::{Fairness, IDLE_SLOTS, Key, KeySource, KeyState, Lane, MESSAGE_COST_BYTES, Slot, State};
use crate::agenda::Task;
use crate::context::Context;
use crate::wait::Wait;

/// For so long, a queue delivers nothing rather than favour the keys that it has met first.
const MAX_LEARNING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Starting,
    /// The keys from this slot on still count their old messages.
    Clearing(usize),
    /// The index says what the keys are.
    Counting,
    /// The pages from this number on may be without messages.
    SweepingPages(u64),
    /// And so may the slots from this one on.
    SweepingSlots(usize),
    /// The messages themselves say what the keys are.
    Reading,
    /// Every message is known.
    Current,
}

impl Stage {
    /// Whether a slot without counted messages has none.
    #[inline]
    pub(super) fn has_swept(self) -> bool {
        matches!(self, Self::Reading | Self::Current)
    }
}

impl Fairness {
    /// Takes its keys from this source from now on, and counts all messages again.
    pub(in crate::queue) fn restart(&mut self, source: Option<KeySource>, context: &mut Context) {
        self.fingerprint = source.as_ref().map_or(0, KeySource::fingerprint);
        self.source = source;
        self.start_afresh(context);
    }

    pub(super) fn start_afresh(&mut self, context: &mut Context) {
        (self.stage, self.known_below) = (Stage::Starting, 0);
        context.agenda.soon(Task::Serve(self.queue));
    }

    /// Whether it has nothing left to do, since its queue is no longer fair.
    pub(in crate::queue) fn is_finished(&self) -> bool {
        !self.is_active() && self.stage == Stage::Current
    }

    /// Does what needs no consumer. The queue holds `body_bytes`.
    pub(in crate::queue) fn maintain(&mut self, lane: &mut Lane, body_bytes: u64, context: &mut Context) {
        // A read that it waits for puts the queue on the agenda, and so does the end of the slice.
        _ = self.catch_up(lane, context);
        if !self.stage.has_swept() || self.wake_keys(context).is_err() {
            return;
        }
        self.plan_waking(context);
        // A restart reads the messages whose keys are not stored.
        let unstored_bytes = self.unstored_bytes.min(body_bytes + MESSAGE_COST_BYTES * lane.members().len());
        if lane.persistent() > 0 && unstored_bytes >= context.options.fresh_budget_bytes as u64 {
            while self.index.store_next(lane, context) {
                if context.slice_is_over() {
                    return;
                }
            }
            self.unstored_bytes = 0;
        }
        if self.index.key_count() == 0 && self.keys.len() > IDLE_SLOTS {
            (self.keys, self.round, self.cooling) = Default::default();
            self.index.shrink();
        }
    }

    /// Fails until it knows enough to deliver.
    #[inline]
    pub(super) fn require_known(&mut self, lane: &mut Lane, context: &mut Context) -> Result<(), Wait> {
        if self.stage == Stage::Current {
            return Ok(());
        }
        let caught_up = self.catch_up(lane, context);
        let knows_enough = self.stage == Stage::Reading && self.known_below >= self.out_below;
        if knows_enough && context.now.uptime >= self.learns_until { Ok(()) } else { caught_up }
    }

    fn catch_up(&mut self, lane: &mut Lane, context: &mut Context) -> Result<(), Wait> {
        while self.stage != Stage::Current {
            context.require_slice()?;
            context.steps += 1;
            self.stage = match self.stage {
                Stage::Starting => self.begin(lane, context),
                Stage::Clearing(next) => self.clear(next),
                Stage::Counting => self.count_page(lane, context),
                Stage::SweepingPages(next) => {
                    self.index.sweep_page(next, context).map_or(Stage::SweepingSlots(0), Stage::SweepingPages)
                }
                Stage::SweepingSlots(next) => self.sweep_slot(next, context),
                Stage::Reading | Stage::Current => self.read(lane, context)?,
            };
        }
        Ok(())
    }

    fn begin(&mut self, lane: &Lane, context: &mut Context) -> Stage {
        context.steps += (self.returned.len() + self.index.slot_count()) as u64 / 16;
        self.learns_until = context.now.uptime + MAX_LEARNING_TIME;
        // A key's cap has to know of all that are out.
        self.out_below = if lane.out() > 0 { lane.under_way().max().map_or(0, |last| last + 1) } else { 0 };
        (self.stale, self.refused) = (0, 0);
        self.returned.clear();
        self.round.clear();
        self.index.begin_counting();
        self.keys.resize_with(self.index.slot_count().max(self.keys.len()), Key::default);
        Stage::Clearing(0)
    }

    fn clear(&mut self, next: usize) -> Stage {
        if next >= self.keys.len() {
            return Stage::Counting;
        }
        self.set_key_state(Slot(next as u32), KeyState::Idle);
        let key = &mut self.keys[next];
        *key = Key { pace: std::mem::take(&mut key.pace), ..Key::default() };
        Stage::Clearing(next + 1)
    }

    fn count_page(&mut self, lane: &Lane, context: &mut Context) -> Stage {
        let first = lane.members().iter_from(self.known_below).next().filter(|_| self.is_active());
        let Some(first) = first else { return Stage::SweepingPages(0) };
        let mut found = Vec::new();
        let (end, is_unknown) = self.index.count_page(first, self.fingerprint, lane, |at, slot| found.push((at, slot)));
        context.steps += 16 + found.len() as u64 / 2;
        for (sequence, slot) in found {
            self.count_in_state(sequence, slot, lane);
        }
        self.known_below = end;
        if !is_unknown {
            return Stage::Counting;
        }
        self.index.end_counting(end, lane);
        Stage::SweepingPages(0)
    }

    #[inline]
    fn count_in_state(&mut self, sequence: u64, slot: Slot, lane: &Lane) {
        if lane.is_ready(sequence) {
            self.count(sequence, slot, State::Ready, true);
        } else if let Some(state) = lane.state_of(sequence) {
            self.count(sequence, slot, state, false);
        }
    }

    fn sweep_slot(&mut self, next: usize, context: &mut Context) -> Stage {
        let (slot, Some(key)) = (Slot(next as u32), self.keys.get_mut(next)) else { return Stage::Reading };
        let opens_at = key.pace.opens_at();
        if key.len() > 0 {
            return Stage::SweepingSlots(next + 1);
        }
        if opens_at > context.now.uptime && self.is_active() {
            self.cooling.insert((opens_at, slot));
        } else {
            self.keys[next].pace = Default::default();
            self.index.vacate(slot, context);
        }
        Stage::SweepingSlots(next + 1)
    }

    fn read(&mut self, lane: &mut Lane, context: &mut Context) -> Result<Stage, Wait> {
        let next = lane.members().iter_from(self.known_below).next().filter(|_| self.is_active());
        let Some(sequence) = next else { return Ok(Stage::Current) };
        if !lane.dead().contains(sequence) {
            let entry = lane.need_among(sequence, None, context)?;
            if let Some(slot) = self.learn(sequence, entry, context) {
                self.count_in_state(sequence, slot, lane);
            }
            lane.release(sequence, context);
        }
        self.known_below = sequence + 1;
        Ok(Stage::Reading)
    }
}
