//! A queue's consumers, and whose turn it is.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::ids::{ConsumerId, after};
use crate::invariants::{Checked, invariant};

struct Member {
    id: ConsumerId,
    priority: i64,
    is_in_line: bool,
}

#[derive(Default)]
pub(super) struct Consumers {
    /// By serial number, which is the order of arrival.
    members: BTreeMap<u64, Member>,
    by_priority: BTreeSet<(Reverse<i64>, u64)>,
    /// Those that had credit when last asked, highest priority first. One that has left stays until its turn.
    line: VecDeque<(i64, ConsumerId)>,
    is_exclusive: bool,
    /// The one that counts if the queue has a single active consumer.
    active: Option<ConsumerId>,
}

impl Consumers {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = ConsumerId> {
        self.ids_after(None)
    }

    pub(super) fn ids_after(&self, last: Option<ConsumerId>) -> impl Iterator<Item = ConsumerId> {
        self.members.range(after(last.map(|id| id.serial))).map(|(_, member)| member.id)
    }

    pub(super) fn admits(&self, is_exclusive: bool) -> bool {
        self.members.is_empty() || !(is_exclusive || self.is_exclusive)
    }

    pub(super) fn add(&mut self, id: ConsumerId, priority: i64, is_exclusive: bool) {
        self.members.insert(id.serial, Member { id, priority, is_in_line: false });
        self.by_priority.insert((Reverse(priority), id.serial));
        self.is_exclusive = is_exclusive;
        self.active.get_or_insert(id);
    }

    pub(super) fn remove(&mut self, id: ConsumerId) {
        let Some(member) = self.members.remove(&id.serial) else { return };
        self.by_priority.remove(&(Reverse(member.priority), id.serial));
        if self.active == Some(id) {
            self.active = self.members.values().next().map(|member| member.id);
        }
        if self.members.is_empty() {
            *self = Self::default();
        } else if self.line.len() > 2 * self.members.len() {
            self.line.retain(|(_, id)| self.members.contains_key(&id.serial));
        }
    }

    /// The consumer has credit.
    #[inline]
    pub(super) fn join_line(&mut self, id: ConsumerId) {
        if let Some(member) = self.members.get_mut(&id.serial).filter(|member| !member.is_in_line) {
            member.is_in_line = true;
            let priority = member.priority;
            self.insert_in_line(priority, id);
        }
    }

    #[inline]
    fn insert_in_line(&mut self, priority: i64, id: ConsumerId) {
        if self.line.back().is_none_or(|(last, _)| *last >= priority) {
            self.line.push_back((priority, id));
        } else {
            self.line.insert(self.line.partition_point(|(other, _)| *other >= priority), (priority, id));
        }
    }

    /// The first in line has no credit, or has left.
    #[inline]
    pub(super) fn drop_first(&mut self) {
        if let Some(member) = self.line.pop_front().and_then(|(_, id)| self.members.get_mut(&id.serial)) {
            member.is_in_line = false;
        }
    }

    /// Those who may be offered the next message, in turn.
    #[inline]
    pub(super) fn line(&self) -> impl Iterator<Item = ConsumerId> {
        self.line.iter().map(|(_, id)| *id)
    }

    /// Sends a consumer that has had a message behind its equals. Returns false if it is still in front.
    #[inline]
    pub(super) fn rotate(&mut self, id: ConsumerId) -> bool {
        if self.line.len() > 1
            && let Some((priority, _)) = self.line.pop_front_if(|(_, first)| *first == id)
        {
            self.insert_in_line(priority, id);
        }
        self.line.front().is_none_or(|(_, first)| *first != id)
    }

    #[inline]
    pub(super) fn active(&self) -> Option<ConsumerId> {
        self.active
    }

    /// Makes the consumer of the highest priority the active one, if nothing is out. Returns false while that waits.
    pub(super) fn promote(&mut self, nothing_is_out: bool) -> bool {
        let member = |serial: u64| self.members.get(&serial);
        let best = self.by_priority.first().and_then(|(_, serial)| member(*serial));
        let Some((best, active)) = best.zip(self.active.and_then(|id| member(id.serial))) else { return true };
        if best.priority > active.priority {
            if !nothing_is_out {
                return false;
            }
            self.active = Some(best.id);
        }
        true
    }

    pub(super) fn check(&self) -> Checked {
        let in_line = self.line().filter(|id| self.members.contains_key(&id.serial)).count();
        let expected = self.members.values().filter(|member| member.is_in_line).count();
        invariant!(in_line == expected, "{in_line} consumers are in line, and {expected} should be");
        invariant!(self.by_priority.len() == self.members.len(), "a consumer has no priority");
        invariant!(self.active.is_some() != self.members.is_empty(), "a queue with consumers has no active one");
        Ok(())
    }
}
