//! What a fair queue tells about its keys.

use std::sync::Arc;

use super::{FAIR_LANE, Fairness, KeyState, Lane, Name, Slot, Stage, State};
use crate::invariants::{Checked, invariant};
use crate::queue::{KeySource, Queue};
use crate::time::Timestamp;

/// So many members of a line are looked at for one that is still there.
const MAX_LOOKED_AT: usize = 16;

/// A key that has messages.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyStatus {
    /// Empty for the messages without one. `None` for a group of the keys beyond the limit.
    pub key: Option<Arc<[u8]>>,
    pub ready: u64,
    pub retrying: u64,
    pub unacknowledged: u64,
    /// When its next message arrived, to within 50 ms.
    pub oldest: Option<Timestamp>,
    /// Whether a limit, a pause or a hold kept it back at its last turn.
    pub is_held_back: bool,
}

impl Queue {
    /// Where its messages have their fairness key, if it is fair.
    #[doc(hidden)]
    pub fn fairness_source(&self) -> Option<&KeySource> {
        self.settings.fair_by.as_ref()
    }

    /// The rate limit of a key that has none of its own.
    #[doc(hidden)]
    pub fn key_rate_limit(&self) -> Option<u64> {
        self.settings.key_limits.rate_limit
    }

    /// How many messages a key without a limit of its own may have in flight.
    #[doc(hidden)]
    pub fn key_max_in_flight(&self) -> Option<u64> {
        self.settings.key_limits.max_in_flight
    }

    /// How many keys it tells apart now, and whether it has learnt those of all its messages.
    #[doc(hidden)]
    pub fn key_count(&self) -> (usize, bool) {
        let is_empty = self.backlog.lanes().is_empty();
        self.fairness
            .as_ref()
            .map_or((0, true), |fair| (fair.index.key_count(), is_empty || fair.stage == Stage::Current))
    }

    /// One item for each number from `first` on under which it may have a key. A key keeps its number while it has
    /// messages, so a long list can be read in pieces.
    #[doc(hidden)]
    pub fn keys_from(&self, first: usize) -> impl Iterator<Item = Option<KeyStatus>> {
        let end = self.fairness.as_ref().map_or(0, |fairness| fairness.keys.len());
        (first..end).map(|number| self.key_status(Slot(number as u32)))
    }

    /// The key of this name, if it has messages.
    #[doc(hidden)]
    pub fn key_named(&self, key: &[u8]) -> Option<KeyStatus> {
        self.key_status(self.fairness.as_ref()?.index.find(key)?)
    }

    /// The key with the most messages, as of when each last grew or had its turn.
    #[doc(hidden)]
    pub fn largest_key(&self) -> Option<KeyStatus> {
        self.key_status(self.fairness.as_ref()?.largest)
    }

    /// Whether keys have ready messages, and limits, pauses or holds keep all of them back.
    #[doc(hidden)]
    pub fn are_all_keys_held_back(&self) -> bool {
        self.fairness.as_ref().is_some_and(|fair| fair.round.is_empty() && fair.blocked + fair.sleeping.len() > 0)
    }

    fn key_status(&self, slot: Slot) -> Option<KeyStatus> {
        let (fairness, lane) = (self.fairness.as_ref()?, self.backlog.find_lane(FAIR_LANE)?);
        let is_counted = !matches!(fairness.stage, Stage::Starting | Stage::Clearing(_));
        let key = fairness.keys.get(slot.index()).filter(|key| is_counted && key.len() > 0)?;
        let name = if let Name::Own(name) = fairness.index.name(slot)? { Some(name.clone()) } else { None };
        let lined = key.line.iter().take(MAX_LOOKED_AT).find(|sequence| lane.is_ready(*sequence));
        let first = fairness.returned_of(slot).next().into_iter().chain(lined).min();
        Some(KeyStatus {
            key: name,
            ready: key.ready,
            retrying: key.retrying,
            unacknowledged: key.out,
            oldest: first.and_then(|first| fairness.index.arrival(first)),
            is_held_back: matches!(key.state, KeyState::Blocked | KeyState::Sleeping(_)),
        })
    }
}

impl Fairness {
    pub(in crate::queue) fn check(&self, lane: &Lane) -> Checked {
        if !self.is_active() || !self.stage.has_swept() {
            return Ok(());
        }
        let (queue, mut counts) = (self.queue, vec![[0; 3]; self.keys.len()]);
        let mut lined: Vec<_> = self.returned.iter().copied().collect();
        for (number, key) in self.keys.iter().enumerate() {
            let slot = Slot(number as u32);
            lined.extend(key.line.iter().filter(|sequence| lane.state_of(*sequence).is_some()).map(|at| (slot, at)));
            let turns = self.round.iter().filter(|other| **other == slot).count();
            invariant!(turns == usize::from(key.state == KeyState::InRound), "{slot:?} of {queue:?} has {turns} turns");
        }
        let mut ready = Vec::new();
        for sequence in lane.unsettled(0..if self.stage == Stage::Current { u64::MAX } else { self.known_below }) {
            let Some((slot, state)) = self.known_slot(sequence).zip(lane.state_of(sequence)) else {
                return Err(format!("message {sequence} of {queue:?} has no key"));
            };
            counts[slot.index()][[State::Ready, State::Retrying].iter().position(|s| *s == state).unwrap_or(2)] += 1;
            ready.extend(lane.is_ready(sequence).then_some((slot, sequence)));
            let key =
                lane.get(sequence).zip(self.source.as_ref()).map(|(at_hand, by)| by.fairness_key(at_hand.message));
            let is_named = match self.index.name(slot) {
                Some(Name::Own(name)) => key.is_none_or(|key| *key == **name),
                name => name.is_some(),
            };
            invariant!(is_named, "message {sequence} of {queue:?} is filed under another key");
        }
        let counted = self.keys.iter().map(|key| [key.ready, key.retrying, key.out]);
        invariant!(counted.eq(counts), "a key of {queue:?} has lost count of its messages");
        lined.sort_unstable();
        ready.sort_unstable();
        invariant!(lined == ready, "the lines of {queue:?} are not its ready messages");
        let is_forgotten = |(slot, _): &(Slot, u64)| self.keys[slot.index()].state == KeyState::Idle;
        invariant!(!ready.iter().any(is_forgotten), "a key of {queue:?} has a ready message, and waits for nothing");
        Ok(())
    }
}
