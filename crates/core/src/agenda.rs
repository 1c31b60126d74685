//! What the broker has to do next, and when. One entry per queue or exchange, never one per message.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, VecDeque};

use crate::ids::{ConnectionId, ExchangeId, Map, QueueId};
use crate::time::{Now, Timestamp, Uptime};

/// Something to look at again. Running a task needlessly is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Task {
    /// Expire, dead-letter and deliver.
    Serve(QueueId),
    /// Route the scheduled messages that are due.
    Release(ExchangeId),
    /// Let the next queue that waits for this rate allowance deliver.
    Pace(u64),
    /// Delete the queue if its `x-expires` has run out.
    DeleteUnused(QueueId),
    /// Close the channel if it has held a delivery for too long.
    TimeOut(ConnectionId, u16),
    /// Put back what closed channels held.
    Requeue,
}

#[derive(Default)]
pub(crate) struct Agenda {
    soon: VecDeque<Task>,
    listed: foldhash::HashSet<Task>,
    /// Tasks that wait for the disk to catch up.
    postponed: BTreeSet<Task>,
    deadlines: Timetable<Timestamp>,
    waits: Timetable<Uptime>,
}

impl Agenda {
    /// Lists the task to run as soon as its turn comes.
    #[inline]
    pub(crate) fn soon(&mut self, task: Task) {
        if self.soon.back() != Some(&task) && self.listed.insert(task) {
            self.soon.push_back(task);
        }
    }

    /// Makes sure that the task runs no later than `deadline`.
    pub(crate) fn by(&mut self, deadline: Timestamp, task: Task) {
        self.deadlines.add(deadline, task);
    }

    /// Makes sure that the task runs no later than `moment`.
    pub(crate) fn by_uptime(&mut self, moment: Uptime, task: Task) {
        self.waits.add(moment, task);
    }

    /// Lists the task to run after the next [`resume`](Self::resume).
    pub(crate) fn postpone(&mut self, task: Task) {
        self.postponed.insert(task);
    }

    pub(crate) fn resume(&mut self) {
        while let Some(task) = self.postponed.pop_first() {
            self.soon(task);
        }
    }

    pub(crate) fn forget(&mut self, task: Task) {
        self.deadlines.remove(task);
        self.waits.remove(task);
    }

    /// Lists the tasks whose time has come, earliest first.
    pub(crate) fn advance(&mut self, now: Now) {
        while let Some(task) = self.deadlines.pop(now.wall).or_else(|| self.waits.pop(now.uptime)) {
            self.soon(task);
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Task> {
        self.soon.pop_front().inspect(|task| _ = self.listed.remove(task))
    }

    pub(crate) fn next(&self) -> Wake {
        Wake { now: !self.soon.is_empty(), wall: self.deadlines.first(), uptime: self.waits.first() }
    }
}

/// When [`Broker::work`](crate::Broker::work) has something to do: at the earliest of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wake {
    /// Work is left over.
    pub now: bool,
    /// The next deadline.
    pub wall: Option<Timestamp>,
    /// The end of the next wait.
    pub uptime: Option<Uptime>,
}

impl Wake {
    /// Whether that time has come.
    #[doc(hidden)]
    #[inline]
    pub fn has_come(self, now: Now) -> bool {
        self.now || self.wall.is_some_and(|wall| wall <= now.wall) || self.uptime.is_some_and(|at| at <= now.uptime)
    }

    /// Whether it comes before `other`, on either clock.
    #[doc(hidden)]
    #[inline]
    pub fn is_before(self, other: Self) -> bool {
        fn is_before<T: Ord>(moment: Option<T>, other: Option<T>) -> bool {
            moment.is_some_and(|moment| other.is_none_or(|other| moment < other))
        }
        !other.now && (self.now || is_before(self.wall, other.wall) || is_before(self.uptime, other.uptime))
    }
}

/// Each task at most once, under its earliest time.
#[derive(Default)]
struct Timetable<T> {
    order: BTreeSet<(T, Task)>,
    times: Map<Task, T>,
}

impl<T: Copy + Ord> Timetable<T> {
    fn add(&mut self, time: T, task: Task) {
        match self.times.entry(task) {
            Entry::Occupied(known) if *known.get() <= time => return,
            Entry::Occupied(mut known) => _ = self.order.remove(&(known.insert(time), task)),
            Entry::Vacant(slot) => _ = slot.insert(time),
        }
        self.order.insert((time, task));
    }

    fn remove(&mut self, task: Task) {
        if let Some(time) = self.times.remove(&task) {
            self.order.remove(&(time, task));
        }
    }

    fn first(&self) -> Option<T> {
        self.order.first().map(|(time, _)| *time)
    }

    fn pop(&mut self, now: T) -> Option<Task> {
        let &(_, task) = self.order.first().filter(|(time, _)| *time <= now)?;
        self.remove(task);
        Some(task)
    }
}
