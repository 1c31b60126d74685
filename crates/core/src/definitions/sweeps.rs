//! What changes of definitions have left to do. The sweeps take turns, so a small one does not wait for a large one.

use std::collections::{BTreeSet, VecDeque};

use crate::access::Vhost;
use crate::agenda::Task;
use crate::context::Context;
use crate::ids::{ConnectionId, ConsumerId, VhostId};
use crate::queue::Queue;
use crate::routing::{Destination, Exchange};
use crate::wait::Wait;

/// A part of a sweep. Lists are worked off from their ends.
pub(super) enum SweepItem {
    /// Have the vhost's queues and exchanges after this one follow the policies.
    Configure(VhostId, Option<Destination>),
    /// Apply the present rules to the connections after this one.
    Review(ConnectionId),
    /// Delete the members of a deleted vhost after this one, and then its rules.
    EmptyVhost(Box<Vhost>, Option<Destination>),
    /// Cancel the consumers of a deleted queue.
    Cancel(Vec<ConsumerId>),
    /// Remove the bindings to something that has been deleted, which a checkpoint may hold if it `was_lasting`.
    UnbindFrom { destination: Destination, was_lasting: bool },
    /// Take the keys of a deleted queue out of the next checkpoint.
    ForgetKeys(Box<Queue>),
    /// Remove the bindings of a deleted exchange.
    RemoveBindings(Box<Exchange>),
}

/// What a change of rules concerns. However many such changes come during a sweep, one more sweep covers them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Policies(VhostId),
    Connections,
}

#[derive(Default)]
pub(super) struct Sweep {
    /// The last one comes next.
    pub(super) items: Vec<SweepItem>,
    pub(super) scope: Option<Scope>,
    /// Whether it has to go through its scope, again or for the first time, once its items are done.
    pub(super) has_pass_left: bool,
}

#[derive(Default)]
pub(crate) struct Sweeps {
    /// Each with its number.
    line: VecDeque<(u64, Sweep)>,
    numbers: BTreeSet<u64>,
    last_number: u64,
    /// How many changes have left work behind.
    deferred: u64,
}

impl Sweeps {
    /// Leaves the rest of a sweep for later slices.
    pub(super) fn defer(&mut self, sweep: Sweep, context: &mut Context) {
        self.last_number += 1;
        self.deferred += 1;
        self.numbers.insert(self.last_number);
        self.put_back(self.last_number, sweep, context);
    }

    /// Has a sweep that is going through this scope do so again. Returns false if there is none.
    pub(super) fn repeat(&mut self, scope: Scope) -> bool {
        let Some((_, sweep)) = self.line.iter_mut().find(|(_, sweep)| sweep.scope == Some(scope)) else { return false };
        sweep.has_pass_left = true;
        self.deferred += 1;
        true
    }

    /// The sweep whose turn it is, which has to be put back or ended.
    pub(super) fn take_next(&mut self) -> Option<(u64, Sweep)> {
        self.line.pop_front()
    }

    pub(super) fn put_back(&mut self, number: u64, sweep: Sweep, context: &mut Context) {
        self.line.push_back((number, sweep));
        context.agenda.soon(Task::Sweep);
    }

    pub(super) fn end(&mut self, number: u64, context: &mut Context) {
        self.numbers.remove(&number);
        context.wake(Wait::Sweep(number));
        if !self.line.is_empty() {
            context.agenda.soon(Task::Sweep);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.numbers.is_empty()
    }

    /// It rises whenever a change leaves work for later.
    pub(crate) fn deferred(&self) -> u64 {
        self.deferred
    }

    /// The number of the newest sweep.
    pub(crate) fn last_number(&self) -> u64 {
        self.last_number
    }

    /// Fails while a sweep up to this number goes on.
    pub(crate) fn require_ended(&self, last: u64) -> Result<(), Wait> {
        self.numbers.first().filter(|first| **first <= last).map_or(Ok(()), |first| Err(Wait::Sweep(*first)))
    }
}
