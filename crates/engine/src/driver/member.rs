//! The driver of a cluster's member. The cluster takes the place of the journal's worker, and says what is committed.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use weirmq_core::{BadRecord, BatchIndex, Checkpoint, Now, Recovering, Timestamp, Uptime, Wake};
use weirmq_store::{Disk, Mark, Result};

use super::clock::ClusterClock;
use super::{Driver, Options, STALLED_AFTER, Status, Worker};
use crate::storage::Storage;

/// What the journal takes for a batch, at least, on most disks.
pub const PADDED_BATCH_BYTES: u64 = 4096;

/// What a member's driver has beyond that of a single node.
#[derive(Default)]
pub(super) struct Member {
    pub(super) clock: ClusterClock,
    /// Of the batches since the last cut.
    pub(super) log_bytes: u64,
}

/// How the member's own copy of the log fares.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogHealth {
    /// Whether it is time to prepare more files.
    pub wants_room: bool,
    /// Whether the disk has refused the last write.
    pub is_full: bool,
    /// How long the present write has taken so far.
    pub writing_for: Duration,
}

impl LogHealth {
    /// Whether a sync has been under way for seconds.
    pub fn is_stalled(&self) -> bool {
        self.writing_for >= STALLED_AFTER
    }
}

impl Driver {
    /// Puts all that a single node has stored into a checkpoint, so that a cluster's log can follow it.
    /// Returns whether there was anything.
    pub fn checkpoint_all(disk: Arc<dyn Disk>, options: Options, wall: Timestamp) -> Result<bool> {
        let (mut driver, storage, is_new) = Self::recover(disk, options, || Now { wall, uptime: Uptime(0) })?;
        if is_new {
            return Ok(false);
        }
        let (mut records, mut journal) = (Vec::new(), storage.journal());
        driver.broker.take_batch(&mut records);
        journal.append(&records)?;
        journal.sync()?;
        storage.checkpoint(driver.broker.begin_checkpoint(), journal.mark()).0.map(|()| true)
    }

    /// A follower, in the state of the last checkpoint. That was cut when the leader's clock said `at`.
    pub fn follow(storage: &Storage, options: &Options, at: Timestamp) -> Result<Self> {
        let mut recovering = Recovering::with_limits(options.broker.clone(), options.limits.clone());
        let usage = storage.restore(&mut recovering)?;
        let mut member = Member::default();
        member.clock.follow(at);
        Ok(Self { member: Some(member), ..Self::new(recovering.follow(), usage, options.checkpoint_after_bytes) })
    }

    /// Applies a committed batch, which the leader took at this time.
    pub fn replay(&mut self, records: &Bytes, at: Timestamp) -> Result<(), BadRecord> {
        if let Some(member) = &mut self.member {
            member.clock.follow(at);
        }
        self.advance(self.broker.hub().now());
        self.archive.note_batch(records.len());
        self.count_batch(records.len());
        self.broker.replay(records)
    }

    /// Stores a follower's state, and leaves the whole of its log behind.
    pub fn checkpoint_replayed(mut self, storage: &Storage) -> Result<()> {
        let mark = storage.journal().mark();
        storage.checkpoint(self.broker.begin_checkpoint(), mark).0
    }

    /// Makes a follower the leader, at the cluster's time. Returns whether no broker has led before.
    pub fn lead(&mut self, local: Timestamp, cluster: Timestamp) -> bool {
        self.set_time(local, cluster);
        self.advance(Now { wall: local, ..self.broker.hub().now() });
        self.broker.lead()
    }

    /// Tells a leader what the cluster's clock said when its own said `local`.
    pub fn set_time(&mut self, local: Timestamp, cluster: Timestamp) {
        let has_moved = self.member.as_mut().is_some_and(|member| member.clock.set(local, cluster));
        // Its sleep was reckoned by the old clock.
        if has_moved && self.is_asleep(Worker::Timer) {
            self.sleepers.set(Worker::Timer, Some(Wake::default()));
        }
    }

    /// Lets the leader serve for so long from now.
    pub fn set_lease(&mut self, left: Duration) {
        let now = self.broker.hub().now().uptime;
        self.broker.set_lease(if left.is_zero() { Uptime(0) } else { now + left });
    }

    /// Holds the open batch back until it has so many bytes, and sees to it that there is a `buffer` for the next.
    pub fn plan_batch(&mut self, least_bytes: usize, buffer: impl FnOnce() -> Vec<u8>) {
        self.journal.plan(least_bytes, buffer);
    }

    /// The leader's batches up to this one, which has so many bytes, are committed.
    pub fn committed(&mut self, index: BatchIndex, bytes: usize) {
        self.count_batch(bytes);
        self.broker.synced(index);
    }

    /// Has a cut written, now that all before it is committed. The cluster keeps its `note` with it.
    pub fn write_cut(&mut self, cut: Box<Checkpoint>, mark: Mark, note: Vec<u8>) {
        self.archive.cut_is_synced(cut, mark, Some(note));
    }

    /// Takes in how the log fares.
    pub fn note_log(&mut self, health: LogHealth) {
        if health.wants_room {
            self.allocation.want();
        }
        (self.resources.journal_is_full, self.resources.sync_is_stalled) = (health.is_full, health.is_stalled());
        self.resources.announce(&mut self.broker);
    }

    /// Ends the engine at once. Nothing more is confirmed or delivered, and its clients have to be told by others.
    pub fn retire(&mut self) {
        if !matches!(self.status, Status::Failed(_)) {
            self.status = Status::Retired;
        }
        self.broker.retire();
    }

    fn count_batch(&mut self, bytes: usize) {
        let Some(member) = &mut self.member else { return };
        member.log_bytes += PADDED_BATCH_BYTES.max(bytes as u64);
        if member.log_bytes >= self.checkpoint_after_bytes {
            self.archive.want_checkpoint();
        }
    }
}
