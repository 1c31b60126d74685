//! Whose turn it is in a fair queue, and fetching the messages for the turns that are near.

use std::time::Duration;

use super::{Fairness, KeyState, Lane, Name, Slot};
use crate::agenda::Task;
use crate::context::Context;
use crate::queue::holds::Holds;
use crate::time::Uptime;
use crate::wait::{Wait, Waiter};

/// A key's turn ends after so many of its messages have been passed over for their ordering keys.
const MAX_PASSED_OVER: u32 = 64;
/// The most messages that are read at once, and what each takes beside its body.
const MAX_FETCHED: u64 = 2048;
const FETCHED_BYTES: u64 = 128;
/// Keys that fall due within this time of one another are woken together.
const WAKE_TOGETHER: Duration = Duration::from_micros(250);

impl Fairness {
    /// The next message of the key whose turn it is.
    #[inline]
    pub(in crate::queue) fn next(
        &mut self,
        lane: &mut Lane,
        holds: Option<&Holds>,
        context: &mut Context,
    ) -> Result<Option<u64>, Wait> {
        self.require_known(lane, context)?;
        self.wake_keys(context)?;
        while let Some(&slot) = self.round.front().filter(|_| self.refused <= self.round.len()) {
            context.require_slice()?;
            let key_state = match self.first_of(slot, lane, context)? {
                None => KeyState::Idle,
                Some(sequence) => match self.obstacle(slot, holds, context) {
                    Some(key_state) => key_state,
                    None if let Some(batch) = lane.awaited_sync(sequence, context) => KeyState::Arriving(batch),
                    None => return Ok(Some(sequence)),
                },
            };
            context.steps += 1;
            self.round.pop_front();
            self.set_key_state(slot, key_state);
            if let KeyState::Sleeping(_) = key_state {
                self.plan_waking(context);
            }
        }
        self.await_arrivals(context).map(|()| None)
    }

    #[inline]
    fn obstacle(&mut self, slot: Slot, holds: Option<&Holds>, context: &Context) -> Option<KeyState> {
        let controls = match (holds, self.index.name(slot)) {
            (Some(holds), Some(Name::Own(key))) => holds.of_key(key),
            _ => None,
        };
        self.keys[slot.index()].obstacle(self.limits, controls, self.started, context.now)
    }

    /// Fails if only a sync keeps its consumers waiting. A length limit waits with them then, so that must not be said
    /// while some key's messages pile up for another reason.
    fn await_arrivals(&self, context: &mut Context) -> Result<(), Wait> {
        let Some((batch, _)) = self.arriving.first() else { return Ok(()) };
        match context.journal.require_synced(*batch) {
            Err(wait) if self.blocked > 0 || !self.sleeping.is_empty() => {
                context.wait(Waiter::Task(Task::Serve(self.queue)), wait);
                Ok(())
            }
            waited => waited,
        }
    }

    #[inline]
    fn first_of(&mut self, slot: Slot, lane: &Lane, context: &mut Context) -> Result<Option<u64>, Wait> {
        let returned = self.returned_of(slot).next();
        let line = &mut self.keys[slot.index()].line;
        while let Some(gone) = line.first().filter(|first| !lane.is_ready(*first)) {
            context.require_slice()?;
            context.steps += 1;
            let before = line.len();
            line.skip_to(lane.members().iter_from(gone + 1).next().unwrap_or(u64::MAX));
            self.stale = self.stale.saturating_sub(before - line.len());
        }
        Ok(returned.into_iter().chain(line.first()).min())
    }

    #[inline]
    pub(super) fn returned_of(&self, slot: Slot) -> impl Iterator<Item = u64> {
        let any = (!self.returned.is_empty()).then(|| self.returned.range((slot, 0)..=(slot, u64::MAX)));
        any.into_iter().flatten().map(|(_, sequence)| *sequence)
    }

    /// The message that [`next`](Self::next) has named is delivered. Its state has yet to change.
    #[inline]
    pub(in crate::queue) fn take_turn(&mut self, now: Uptime) {
        let Some(slot) = self.round.pop_front() else { return };
        self.passed_over = 0;
        self.compare_size(slot);
        let key = &mut self.keys[slot.index()];
        key.pace.spend(now);
        if key.ready > 1 {
            self.round.push_back(slot);
        } else {
            self.set_key_state(slot, KeyState::Idle);
        }
    }

    /// That message has been set aside for its ordering key instead.
    pub(in crate::queue) fn pass_over(&mut self, sequence: u64) {
        let Some(&slot) = self.round.front() else { return };
        self.take_out_of_line(sequence, slot);
        self.passed_over += 1;
        if self.passed_over >= MAX_PASSED_OVER {
            self.passed_over = 0;
            self.round.rotate_left(1);
        }
    }

    /// That message cannot go, as too many ordering keys are busy. Another key may have one that holds its own.
    pub(in crate::queue) fn refuse(&mut self) {
        self.refused += 1;
        self.round.rotate_left(1.min(self.round.len()));
    }

    /// The controls of this key have changed.
    pub(in crate::queue) fn review_key(&mut self, key: &[u8]) {
        if let Some(slot) = self.index.find(key).filter(|slot| slot.index() < self.keys.len()) {
            self.review(slot);
        }
    }

    fn review(&mut self, slot: Slot) {
        if matches!(self.keys[slot.index()].state, KeyState::Blocked | KeyState::Sleeping(_)) {
            self.enter_round(slot);
        }
    }

    #[inline]
    pub(super) fn enter_round(&mut self, slot: Slot) {
        self.set_key_state(slot, KeyState::InRound);
        self.round.push_back(slot);
        self.refused = 0;
    }

    /// The caller sees to the round.
    #[inline]
    pub(super) fn set_key_state(&mut self, slot: Slot, key_state: KeyState) {
        let key = &mut self.keys[slot.index()];
        match std::mem::replace(&mut key.state, key_state) {
            KeyState::Idle | KeyState::InRound => {}
            KeyState::Blocked => self.blocked -= 1,
            KeyState::Sleeping(until) => _ = self.sleeping.remove(&(until, slot)),
            KeyState::Arriving(batch) => _ = self.arriving.remove(&(batch, slot)),
        }
        match key_state {
            KeyState::Idle => key.pace.rest(),
            KeyState::InRound => {}
            KeyState::Blocked => self.blocked += 1,
            KeyState::Sleeping(until) => _ = self.sleeping.insert((until, slot)),
            KeyState::Arriving(batch) => _ = self.arriving.insert((batch, slot)),
        }
    }

    /// Puts the keys whose waits are over at the end of the round.
    #[inline]
    pub(super) fn wake_keys(&mut self, context: &mut Context) -> Result<(), Wait> {
        let (now, synced) = (context.now.uptime, context.journal.synced());
        loop {
            if let Some(&(_, slot)) = self.sleeping.first().filter(|(until, _)| *until <= now) {
                self.enter_round(slot);
            } else if let Some(&(_, slot)) = self.arriving.first().filter(|(batch, _)| *batch <= synced) {
                self.enter_round(slot);
            } else if let Some(&cooled) = self.cooling.first().filter(|(until, _)| *until <= now) {
                self.cooling.remove(&cooled);
                self.vacate_if_unused(cooled.1, context);
            } else if let Some(next) = self.reviewing.take().filter(|next| *next < self.keys.len()) {
                self.reviewing = Some(next + 1);
                self.review(Slot(next as u32));
            } else {
                return Ok(());
            }
            context.steps += 1;
            context.require_slice()?;
        }
    }

    pub(super) fn plan_waking(&self, context: &mut Context) {
        if let Some((first, _)) = self.sleeping.first().into_iter().chain(self.cooling.first()).min() {
            context.agenda.by_uptime((context.now.uptime + WAKE_TOGETHER).max(*first), Task::Serve(self.queue));
        }
    }

    /// Has a message read, with those that the next turns will want. `usual_bytes` is the size of a body.
    pub(in crate::queue) fn fetch(&self, sequence: u64, usual_bytes: u64, lane: &mut Lane, context: &mut Context) {
        if lane.is_fetching(sequence) {
            return;
        }
        let max_bytes = context.memory.read_share_bytes(1);
        let count = (max_bytes as u64 / (usual_bytes + FETCHED_BYTES)).clamp(1, MAX_FETCHED) as usize;
        // What is read for a key that has to wait would only take up room.
        let depth = (count / (self.round.len() + self.sleeping.len() + self.blocked).max(1)).max(1);
        let mut wanted = vec![sequence];
        for slot in self.round.iter().take(count) {
            wanted.extend(self.returned_of(*slot).chain(self.keys[slot.index()].line.iter()).take(depth));
        }
        context.steps += wanted.len() as u64 / 2;
        lane.fetch_scattered(sequence, wanted, max_bytes, context);
    }
}
