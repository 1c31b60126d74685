//! Who waits for what. A wait has a reason, and only those who wait for that reason are woken.

use std::collections::BTreeSet;
use std::ops::{Bound, RangeInclusive};

use crate::agenda::Task;
use crate::ids::{ConnectionId, QueueId, RequestId, SeriesId, VhostId};
use crate::storage::BatchIndex;

/// Why something cannot go on yet.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    /// Others have to get their turn first.
    Slice,
    /// This batch has to be on disk.
    Sync(BatchIndex),
    /// The disk has to catch up far enough for this kind of traffic.
    Room(Traffic),
    /// An alarm has to end.
    Alarm,
    /// The memory budget has to grant a share.
    Memory,
    /// The client has to read what it has been sent.
    Output,
    /// Messages or timers of this series have to be read.
    Read(SeriesId),
    /// The lookup with this number has to bring ids from the disk.
    Keys(u64),
    /// What closed channels held has to be back in this queue.
    Requeue(QueueId),
    /// This queue is full only because its consumers wait for a sync, and has to deliver again.
    Dispatch(QueueId),
    /// This queue has to shrink.
    Space(QueueId),
    /// The definitions of this vhost have to change.
    Definitions(VhostId),
    /// The sweep with this number has to end.
    Sweep(u64),
    /// The closed channels of this connection have to leave their queues.
    CleanUp(ConnectionId),
}

/// What adds to the journal and to memory, from the first kind that has to wait for the disk to the last.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    /// Replays and imports.
    Bulk,
    /// Clients' publishes.
    Publish,
    /// Dead letters and releases. They have the most room, so that publishers make no timer late.
    Move,
}

/// Something that can wait, and can hold what it has waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Waiter {
    /// The next command of a connection.
    Command(ConnectionId),
    /// The confirms and other answers of a connection.
    Replies(ConnectionId),
    Request(RequestId),
    Task(Task),
}

const FIRST_WAITER: Waiter = Waiter::Command(ConnectionId(0));

#[derive(Default)]
pub(crate) struct Waiters {
    by_reason: BTreeSet<(Wait, Waiter)>,
    by_waiter: BTreeSet<(Waiter, Wait)>,
}

impl Waiters {
    pub(crate) fn add(&mut self, waiter: Waiter, wait: Wait) {
        if self.by_reason.insert((wait, waiter)) {
            self.by_waiter.insert((waiter, wait));
        }
    }

    /// Takes out one of those who wait for a reason within `reasons`.
    #[inline]
    pub(crate) fn pop(&mut self, reasons: &RangeInclusive<Wait>) -> Option<Waiter> {
        let &(wait, waiter) = self.by_reason.range((*reasons.start(), FIRST_WAITER)..).next()?;
        (wait <= *reasons.end()).then(|| {
            self.remove(waiter, wait);
            waiter
        })
    }

    /// The same for the first of them after `last`, who is returned with the reason.
    pub(crate) fn pop_after(
        &mut self,
        reasons: &RangeInclusive<Wait>,
        last: Option<(Wait, Waiter)>,
    ) -> Option<(Wait, Waiter)> {
        let start = last.map_or(Bound::Included((*reasons.start(), FIRST_WAITER)), Bound::Excluded);
        let &(wait, waiter) =
            self.by_reason.range((start, Bound::Unbounded)).next().filter(|(wait, _)| wait <= reasons.end())?;
        self.remove(waiter, wait);
        Some((wait, waiter))
    }

    /// The waiter has gone.
    pub(crate) fn forget(&mut self, waiter: Waiter) {
        while let Some(wait) = self.first_reason_of(waiter) {
            self.remove(waiter, wait);
        }
    }

    pub(crate) fn first_reason_of(&self, waiter: Waiter) -> Option<Wait> {
        self.reasons_of(waiter).next()
    }

    pub(crate) fn reasons_of(&self, waiter: Waiter) -> impl Iterator<Item = Wait> {
        let from_first = self.by_waiter.range((waiter, Wait::Slice)..);
        from_first.take_while(move |(found, _)| *found == waiter).map(|(_, wait)| *wait)
    }

    fn remove(&mut self, waiter: Waiter, wait: Wait) {
        self.by_reason.remove(&(wait, waiter));
        self.by_waiter.remove(&(waiter, wait));
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Wait, Waiter)> {
        self.by_reason.iter().copied()
    }
}
