//! A queue's consumers, and whose turn it is.

mod line;

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use self::line::Line;
use crate::ids::ConsumerId;
use crate::invariants::{Checked, invariant};

struct Member {
    id: ConsumerId,
    priority: i64,
    is_in_line: bool,
    has_left: bool,
}

/// Most of many queues have none, and then this takes no room.
#[derive(Default)]
pub(super) struct Consumers(Option<Box<Group>>);

/// At least one consumer.
struct Group {
    /// By serial number, which is the order of arrival. The first has not left, nor have half of them.
    members: VecDeque<Member>,
    /// Those that have not left.
    by_priority: BTreeSet<(Reverse<i64>, u64)>,
    /// Those that had credit when last asked. One that has left stays until its turn, or until the next tidying.
    line: Line,
    is_exclusive: bool,
    /// The one that counts if the queue has a single active consumer.
    active: ConsumerId,
}

#[inline]
fn index_of(members: &VecDeque<Member>, serial: u64) -> Option<usize> {
    members.binary_search_by_key(&serial, |member| member.id.serial).ok()
}

impl Group {
    fn member(&self, serial: u64) -> Option<&Member> {
        self.members.get(index_of(&self.members, serial)?).filter(|member| !member.has_left)
    }

    #[inline]
    fn member_mut(&mut self, id: ConsumerId) -> Option<&mut Member> {
        self.members.get_mut(index_of(&self.members, id.serial)?).filter(|member| !member.has_left)
    }

    /// Forgets those that have left, once they are the majority. Returns how many entries it has looked at.
    fn tidy(&mut self) -> usize {
        while self.members.pop_front_if(|member| member.has_left).is_some() {}
        let entries = self.members.len().max(self.line.len());
        if entries <= 2 * self.by_priority.len() {
            return 0;
        }
        self.members.retain(|member| !member.has_left);
        self.members.shrink_to_fit();
        self.line.retain(|id| index_of(&self.members, id.serial).is_some());
        entries
    }
}

impl Consumers {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |group| group.by_priority.len())
    }

    pub(super) fn ids_after(&self, last: Option<ConsumerId>) -> impl Iterator<Item = ConsumerId> {
        let later = self.0.iter().flat_map(move |group| {
            let start = last.map_or(0, |last| group.members.partition_point(|member| member.id.serial <= last.serial));
            group.members.range(start..)
        });
        later.filter(|member| !member.has_left).map(|member| member.id)
    }

    pub(super) fn admits(&self, is_exclusive: bool) -> bool {
        self.0.as_ref().is_none_or(|group| !(is_exclusive || group.is_exclusive))
    }

    pub(super) fn add(&mut self, id: ConsumerId, priority: i64, is_exclusive: bool) {
        let group = self.0.get_or_insert_with(|| {
            let members = VecDeque::with_capacity(1);
            Box::new(Group { members, by_priority: BTreeSet::new(), line: Line::default(), is_exclusive, active: id })
        });
        group.members.push_back(Member { id, priority, is_in_line: false, has_left: false });
        group.by_priority.insert((Reverse(priority), id.serial));
    }

    /// Returns the steps that this has taken.
    pub(super) fn remove(&mut self, id: ConsumerId) -> u64 {
        let Some(group) = &mut self.0 else { return 0 };
        let Some(member) = group.member_mut(id) else { return 0 };
        member.has_left = true;
        let priority = member.priority;
        group.by_priority.remove(&(Reverse(priority), id.serial));
        let entries = group.tidy();
        match group.members.front() {
            Some(oldest) if group.active == id => group.active = oldest.id,
            Some(_) => {}
            None => self.0 = None,
        }
        2 + entries as u64 / 8
    }

    /// The consumer has credit.
    #[inline]
    pub(super) fn join_line(&mut self, id: ConsumerId) {
        if let Some(group) = &mut self.0
            && let Some(member) = group.member_mut(id).filter(|member| !member.is_in_line)
        {
            member.is_in_line = true;
            let priority = member.priority;
            group.line.push(priority, id);
        }
    }

    /// The first in line has no credit, or has left.
    #[inline]
    pub(super) fn drop_first(&mut self) {
        if let Some(group) = &mut self.0
            && let Some(member) = group.line.pop().and_then(|id| group.member_mut(id))
        {
            member.is_in_line = false;
        }
    }

    /// Who is offered the next message.
    #[inline]
    pub(super) fn first_in_line(&self) -> Option<ConsumerId> {
        self.0.as_ref()?.line.first()
    }

    /// Those who may be offered the next message, in turn.
    pub(super) fn line(&self) -> impl Iterator<Item = ConsumerId> {
        self.0.iter().flat_map(|group| group.line.iter())
    }

    /// Sends a consumer that has had a message behind its equals. Returns false if it is still in front.
    #[inline]
    pub(super) fn rotate(&mut self, id: ConsumerId) -> bool {
        self.0.as_mut().is_none_or(|group| group.line.rotate(id))
    }

    #[inline]
    pub(super) fn active(&self) -> Option<ConsumerId> {
        self.0.as_ref().map(|group| group.active)
    }

    /// Makes the consumer of the highest priority the active one, if nothing is out. Returns false while that waits.
    pub(super) fn promote(&mut self, nothing_is_out: bool) -> bool {
        let Some(group) = &mut self.0 else { return true };
        let best = group.by_priority.first().and_then(|(_, serial)| group.member(*serial));
        let Some((best, active)) = best.zip(group.member(group.active.serial)) else { return true };
        if best.priority > active.priority {
            if !nothing_is_out {
                return false;
            }
            group.active = best.id;
        }
        true
    }

    pub(super) fn check(&self) -> Checked {
        let Some(group) = &self.0 else { return Ok(()) };
        let present = || group.members.iter().filter(|member| !member.has_left);
        let in_line = self.line().filter(|id| group.member(id.serial).is_some()).count();
        let expected = present().filter(|member| member.is_in_line).count();
        invariant!(in_line == expected, "{in_line} consumers are in line, and {expected} should be");
        invariant!(group.by_priority.len() == present().count(), "a consumer has no priority");
        invariant!(group.member(group.active.serial).is_some(), "a queue with consumers has no active one");
        Ok(())
    }
}
