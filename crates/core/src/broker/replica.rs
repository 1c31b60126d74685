//! The broker as one of a cluster's copies: it replays the leader's batches until it leads, and then needs a lease.

use bytes::Bytes;

use super::{Broker, Recovering};
use crate::storage::{BadRecord, checkpoint};
use crate::time::Uptime;
use crate::wait::Traffic;

impl Recovering {
    /// Ends the recovery with a broker that serves nobody, and goes on [replaying](Broker::replay).
    #[doc(hidden)]
    pub fn follow(self) -> Broker {
        let Self { mut hub, mut recovery, .. } = self;
        hub.context.is_replicated = true;
        recovery.follow();
        Broker { recovery: Some(Box::new(recovery)), lease_ends: Uptime(0), ..Broker::new(hub) }
    }
}

#[doc(hidden)]
impl Broker {
    /// Whether it has yet to [lead](Self::lead).
    pub fn is_following(&self) -> bool {
        self.recovery.is_some()
    }

    /// Whether the checkpoints are close enough behind for another batch.
    pub fn has_room_to_replay(&self) -> bool {
        self.hub.context.has_room(Traffic::Move)
    }

    /// Applies the leader's next committed batch. A broker that leads has made its batches itself, and ignores this.
    pub fn replay(&mut self, batch: &Bytes) -> Result<(), BadRecord> {
        self.recovery.as_mut().map_or(Ok(()), |recovery| recovery.replay_followed(&mut self.hub, batch))
    }

    /// Brings a follower's queues up to date with the last batches, whose messages it has not copied yet.
    pub fn finish_replay(&mut self) {
        if let Some(recovery) = &mut self.recovery {
            recovery.apply_deferred(&mut self.hub);
        }
    }

    /// Starts as after a recovery. Returns whether no broker has led before.
    pub fn lead(&mut self) -> bool {
        let is_first = self.hub.ids.is_unused();
        if let Some(recovery) = self.recovery.take() {
            recovery.finish(&mut self.hub);
        }
        is_first
    }

    /// Until when no other broker can be leading. Without a cluster, that is for ever.
    #[inline]
    pub fn lease_ends(&self) -> Uptime {
        self.lease_ends
    }

    /// Without a lease it does no work, and gives out nothing to send.
    #[inline]
    pub fn has_lease(&self) -> bool {
        self.hub.context.now.uptime < self.lease_ends
    }

    /// Renews the lease, or gives it up.
    pub fn set_lease(&mut self, ends: Uptime) {
        let had_lease = self.has_lease();
        self.lease_ends = ends;
        if self.has_lease() && !had_lease {
            self.hub.context.woken.extend(self.connections.keys().copied());
        }
    }

    /// Does nothing more, and wakes every connection to find that out.
    pub fn retire(&mut self) {
        (self.stopped, self.lease_ends) = (true, Uptime(0));
        self.hub.context.woken.extend(self.connections.keys().copied());
    }

    /// Journals what the next checkpoint would otherwise be alone in knowing. Call it before taking the cut's batch.
    pub fn prepare_checkpoint(&mut self) {
        if self.hub.context.is_replicated {
            checkpoint::journal_positions(&mut self.hub);
        }
    }
}
