//! What the broker has to do next, and when. One entry per queue or exchange, never one per message.
//!
//! Tasks take turns. So that a crowd of them does not keep a neighbour waiting, its slices are short, and the first few
//! tasks that come from outside in each hold of the lock go ahead of it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, VecDeque};

use crate::context::SLICE_STEPS;
use crate::ids::{ConnectionId, ExchangeId, JobId, Map, QueueId, VhostId};
use crate::time::{Now, Timestamp, Uptime};

const IDLE_CAPACITY: usize = 4096;
/// So many tasks that are due are a crowd.
const CROWD: usize = 16;
const MAX_AHEAD: u8 = 4;
const MIN_SLICE_STEPS: u64 = 128;
/// So many deadlines are taken up at once.
const MAX_ADVANCED: usize = 256;

/// Something to look at again. Running a task needlessly is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Task {
    /// Expire, dead-letter and deliver.
    Serve(QueueId),
    /// See whether the dead letters that the queue has kept can leave now.
    RetryDeadLetters(QueueId),
    /// Route the scheduled messages that are due.
    Release(ExchangeId),
    /// Let the next queue that waits for this rate allowance deliver.
    Pace(u64),
    /// End the queue's holds and its pause, if their time has come.
    EndHolds(QueueId),
    /// Close the block that the vhost's events are gathering in.
    SealTrace(VhostId),
    /// Append the closed blocks to their streams.
    StoreTrace(VhostId),
    /// Delete the queue if its `x-expires` has run out.
    DeleteUnused(QueueId),
    /// Close the channel if it has held a delivery for too long, or its user may no longer read from its queues.
    Review(ConnectionId, u16),
    /// Let this consumer of the channel share its fate with other messages again.
    EndIsolation(ConnectionId, u16, u32),
    /// Call back more of the consumers that wait for the channel's prefetch, or with channel zero for the socket.
    CallBack(ConnectionId, u16),
    /// Give the connection a turn, in which it says whether its output has been sent.
    Wake(ConnectionId),
    /// Take back what the connection's closed channels had.
    CleanUp(ConnectionId),
    /// Carry changes of definitions to everything that they concern.
    Sweep,
    /// Go on with a replay or a discard.
    Job(JobId),
    /// Close the connections that hold memory without progress while others wait for it.
    CheckMemory,
    /// Wake more of the very many tasks for which something has happened.
    WakeMore,
}

#[derive(Default)]
pub(crate) struct Agenda {
    soon: VecDeque<Task>,
    listed: foldhash::HashSet<Task>,
    /// How many more tasks may go ahead of a crowd in this hold of the lock.
    places_ahead: u8,
    /// Whether a task is running. What it lists waits its turn.
    is_working: bool,
    deadlines: Timetable<Timestamp>,
    waits: Timetable<Uptime>,
}

impl Agenda {
    /// Lists the task to run as soon as its turn comes.
    #[inline]
    pub(crate) fn soon(&mut self, task: Task) {
        if self.soon.back() != Some(&task) && self.listed.insert(task) {
            if self.soon.len() >= CROWD && self.places_ahead > 0 && !self.is_working {
                self.places_ahead -= 1;
                self.soon.push_front(task);
            } else {
                self.soon.push_back(task);
            }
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

    pub(crate) fn forget(&mut self, task: Task) {
        self.deadlines.remove(task);
        self.waits.remove(task);
    }

    /// Begins a hold of the lock, and lists the first of the tasks whose time has come, earliest first.
    pub(crate) fn advance(&mut self, now: Now) {
        // Those of a crowd that falls due only now keep their order.
        self.places_ahead = if self.soon.len() >= CROWD { MAX_AHEAD } else { 0 };
        for _ in 0..MAX_ADVANCED {
            let Some(task) = self.deadlines.pop(now.wall).or_else(|| self.waits.pop(now.uptime)) else { break };
            self.soon(task);
        }
        self.places_ahead = MAX_AHEAD;
    }

    /// How long the turn of the task that has just been taken may be.
    #[inline]
    pub(crate) fn slice_steps(&self) -> u64 {
        match self.soon.len() {
            ..=CROWD => SLICE_STEPS,
            waiting => (SLICE_STEPS * CROWD as u64 / waiting as u64).max(MIN_SLICE_STEPS),
        }
    }

    /// No task runs any more.
    #[inline]
    pub(crate) fn pause(&mut self) {
        self.is_working = false;
    }

    /// The next task to run. [Pause](Self::pause) after the last.
    pub(crate) fn pop(&mut self) -> Option<Task> {
        let task = self.soon.pop_front()?;
        self.is_working = true;
        self.listed.remove(&task);
        // A sweep over many queues must not leave its buffers behind.
        if self.soon.is_empty() && self.soon.capacity() > IDLE_CAPACITY {
            self.soon.shrink_to(IDLE_CAPACITY);
            self.listed.shrink_to(IDLE_CAPACITY);
        }
        Some(task)
    }

    #[inline]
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
            Entry::Occupied(mut known) => {
                let later = known.insert(time);
                self.order.remove(&(later, task));
            }
            Entry::Vacant(slot) => {
                slot.insert(time);
            }
        }
        self.order.insert((time, task));
    }

    fn remove(&mut self, task: Task) {
        if let Some(time) = self.times.remove(&task) {
            self.order.remove(&(time, task));
        }
        if self.times.is_empty() && self.times.capacity() > IDLE_CAPACITY {
            self.times = Map::default();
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
