//! Which dead message of a queue leaves next, and which have to be kept because their target is full or missing.
//!
//! Kept letters are grouped by routing key, and each group waits behind its first. A copy of that one without its body
//! tells whether the way is open again, so a retry that fails reads nothing.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use super::backlog::Backlog;
use crate::ids::Position;
use crate::message::Message;
use crate::positions::{PositionSet, Positions};

/// So many dead letters leave in the order of their deaths. Expiry waits for room; any others go in queue order.
const MAX_RECENT: usize = 1024;
/// The letters with further routing keys share one group.
const MAX_GROUPS: usize = 1024;
/// While all queues together have so many groups, each may have only a few.
const MAX_GROUPS_OF_ALL: usize = 32 << 10;
const FEW_GROUPS: usize = 32;
/// A letter with longer properties is read again for each retry.
const MAX_PROBE_BYTES: usize = 4096;

/// A routing key, or `None` for those that share a group.
type GroupKey = Option<Box<[u8]>>;

/// Counts the groups of all queues, each of which holds a copy of it.
#[derive(Clone, Default)]
pub(crate) struct GroupCounter(Arc<()>);

struct Group {
    _counted: GroupCounter,
    letters: PositionSet,
    /// The first of them without its body, and the size of that.
    probe: Option<(Message, u64)>,
}

/// What to try next.
pub(super) enum Candidate<'a> {
    /// The message at this position. It is read with those of the set, or else with the other dead ones.
    Letter(Position, Option<&'a Positions>),
    /// Whether this letter could leave, with a body of this size.
    Probe(&'a Message, u64),
}

#[derive(Default)]
pub(super) struct DeadLetterCursor {
    /// Those that have not been tried: first the earlier ones, then the recent ones in the order of their deaths.
    earlier: PositionSet,
    recent: VecDeque<Position>,
    kept: BTreeMap<GroupKey, Group>,
    /// The group that a retry has come to.
    retrying: Option<GroupKey>,
    /// Whether something has changed since that retry began.
    retries_again: bool,
    lacks_exchange: bool,
}

impl DeadLetterCursor {
    /// Starts afresh with all the dead messages of a queue.
    pub(super) fn new(backlog: &Backlog) -> Self {
        let mut earlier = PositionSet::default();
        for lane in backlog.lanes() {
            earlier.add_lane(lane.priority(), lane.dead().clone());
        }
        Self { earlier, ..Self::default() }
    }

    pub(super) fn len(&self) -> u64 {
        let kept: u64 = self.kept.values().map(|group| group.letters.len()).sum();
        self.earlier.len() + self.recent.len() as u64 + kept
    }

    pub(super) fn kept_count(&self) -> u64 {
        let untried = if self.lacks_exchange { 0 } else { self.earlier.len() + self.recent.len() as u64 };
        self.len() - untried
    }

    pub(super) fn kept_routing_key(&self) -> Option<&[u8]> {
        self.kept.keys().find_map(Option::as_deref)
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.recent.len() < MAX_RECENT
    }

    /// Whether letters stay because they cannot leave.
    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        self.lacks_exchange || !self.kept.is_empty()
    }

    pub(super) fn push(&mut self, position: Position) {
        if !self.has_room() {
            self.forget_order();
        }
        self.recent.push_back(position);
    }

    fn forget_order(&mut self) {
        for position in self.recent.drain(..) {
            self.earlier.insert(position);
        }
    }

    /// Without its exchange no letter can leave, so none needs to be read.
    pub(super) fn set_lacks_exchange(&mut self, lacks_exchange: bool) {
        self.lacks_exchange = lacks_exchange;
        if lacks_exchange && !self.has_room() {
            self.forget_order();
        }
    }

    /// A target may have changed, so each group is tried again.
    pub(super) fn retry(&mut self) {
        self.retries_again = self.retrying.is_some();
        if self.retrying.is_none() {
            self.retrying = self.kept.keys().next().cloned();
        }
    }

    pub(super) fn next(&self) -> Option<Candidate<'_>> {
        let letters = match self.retrying.as_ref().and_then(|key| self.kept.get(key)) {
            Some(Group { probe: Some((probe, body_bytes)), .. }) => return Some(Candidate::Probe(probe, *body_bytes)),
            Some(group) => &group.letters,
            None => &self.earlier,
        };
        match letters.first() {
            Some((position, alike)) => Some(Candidate::Letter(position, Some(alike))),
            None => Some(Candidate::Letter(*self.recent.front()?, None)),
        }
    }

    /// Keeps the letter that [`next`](Self::next) has named, if others with its routing key are kept before it.
    pub(super) fn keep_behind_others(&mut self, position: Position, routing_key: &[u8]) -> bool {
        if self.kept.is_empty() || self.retrying.is_some() {
            return false;
        }
        let Some(group) = self.kept.get_mut(&Some(routing_key.into())) else { return false };
        group.letters.insert(position);
        self.remove(position);
        true
    }

    /// The probe could leave, so the letters of its group are tried.
    pub(super) fn probe_has_passed(&mut self) {
        if let Some(group) = self.retrying.as_ref().and_then(|key| self.kept.get_mut(key)) {
            group.probe = None;
        }
    }

    pub(super) fn probe_has_failed(&mut self) {
        self.next_group();
    }

    /// The letter that [`next`](Self::next) has named cannot leave.
    pub(super) fn keep(&mut self, position: Position, letter: &Message, groups: &GroupCounter) {
        let body_bytes = letter.body().len();
        let probe = || {
            let is_short = letter.as_stored().len() - body_bytes <= MAX_PROBE_BYTES;
            is_short.then(|| (letter.without_body(), body_bytes as u64))
        };
        if let Some(group) = self.retrying.as_ref().and_then(|key| self.kept.get_mut(key)) {
            group.probe = probe();
            return self.next_group();
        }
        self.remove(position);
        let most = if Arc::strong_count(&groups.0) <= MAX_GROUPS_OF_ALL { MAX_GROUPS } else { FEW_GROUPS };
        let key = (self.kept.len() < most).then(|| letter.routing_key().into());
        let new = || Group { _counted: groups.clone(), letters: PositionSet::default(), probe: probe() };
        let group = self.kept.entry(key).or_insert_with(new);
        group.letters.insert(position);
    }

    /// The letter that [`next`](Self::next) has named is gone.
    pub(super) fn remove(&mut self, position: Position) {
        let Some(key) = &self.retrying else {
            if self.recent.pop_front_if(|first| *first == position).is_none() {
                self.earlier.remove(position);
            }
            return;
        };
        if let Some(group) = self.kept.get_mut(key) {
            group.letters.remove(position);
            if group.letters.is_empty() {
                self.kept.remove(key);
                self.next_group();
            }
        }
    }

    /// Any one letter is gone. Returns the steps that it took to find it.
    pub(super) fn withdraw(&mut self, position: Position) -> u64 {
        let steps = (self.recent.len() / 64 + self.kept.len() / 8) as u64;
        self.earlier.remove(position);
        self.recent.retain(|other| *other != position);
        let Some((key, group)) = self.kept.iter_mut().find(|(_, group)| group.letters.contains(position)) else {
            return steps;
        };
        if group.letters.first().is_some_and(|(first, _)| first == position) {
            group.probe = None;
        }
        group.letters.remove(position);
        if group.letters.is_empty() {
            let key = key.clone();
            self.kept.remove(&key);
            if self.retrying == Some(key) {
                self.next_group();
            }
        }
        steps
    }

    fn next_group(&mut self) {
        let Some(key) = self.retrying.take() else { return };
        self.retrying = self.kept.range((Bound::Excluded(key), Bound::Unbounded)).next().map(|(key, _)| key.clone());
        if self.retrying.is_none() && self.retries_again {
            self.retry();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Parts;

    #[test]
    fn the_groups_of_all_queues_are_bounded_and_count_only_while_they_last() {
        let groups = GroupCounter::default();
        let keep_many = || {
            let mut cursor = DeadLetterCursor::default();
            for number in 0..2 * MAX_GROUPS as u64 {
                let letter = Parts { routing_key: &number.to_le_bytes(), ..Parts::default() }.assemble();
                cursor.keep(Position::new(0, number), &letter, &groups);
            }
            assert_eq!(cursor.len(), 2 * MAX_GROUPS as u64);
            cursor
        };
        let cursors: Vec<_> = (0..MAX_GROUPS_OF_ALL / MAX_GROUPS).map(|_| keep_many()).collect();
        assert_eq!(keep_many().kept.len(), FEW_GROUPS + 1);
        drop(cursors);
        assert_eq!(keep_many().kept.len(), MAX_GROUPS + 1);
    }
}
