//! When checkpoints are cut and written, and when the store is compacted.

use std::mem;
use std::time::Duration;

use weirmq_core::{Broker, Checkpoint, Uptime};
use weirmq_store::Mark;

use super::load::{self, Load};
use crate::bridge;
use crate::job::Job;

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Garbage that stays for this long is worth a checkpoint of its own.
const RECLAIM_AFTER: Duration = Duration::from_secs(10);
/// A step of compaction that has failed, or waits for room, is tried again after this.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(10);

/// How far the next checkpoint has come.
#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    /// The first batch from this moment on brings a cut.
    Wanted(Uptime),
    /// It is cut, and waits for its batch to be synced.
    Syncing,
    /// With the note that a cluster keeps with it.
    Ready(Box<Checkpoint>, Mark, Option<Vec<u8>>),
    Writing,
}

#[derive(Default)]
pub(super) struct ArchiveSchedule {
    checkpoint: Stage,
    /// How many have been cut, and the numbers of the last that has ended and of the last that was written.
    cuts: u64,
    last_ended: u64,
    last_written: u64,
    compact_at: Uptime,
    garbage_since: Option<Uptime>,
    load: Load,
}

impl ArchiveSchedule {
    /// Asks for a checkpoint, unless one is on its way.
    #[inline]
    pub(super) fn want_checkpoint(&mut self) {
        if matches!(self.checkpoint, Stage::Idle) {
            self.checkpoint = Stage::Wanted(Uptime(0));
        }
    }

    /// Asks for one if garbage has lain for a while, or at once if the disk `is_short`. Much garbage does not wait
    /// either, so a drain gives back its files, and their pages in the cache, as it goes.
    pub(super) fn reclaim(&mut self, broker: &Broker, is_short: bool) {
        let now = broker.hub().now().uptime;
        self.garbage_since = broker.has_garbage().then(|| self.garbage_since.unwrap_or(now));
        let is_urgent = is_short || broker.has_much_garbage();
        if self.garbage_since.is_some_and(|since| is_urgent || now.since(since) >= RECLAIM_AFTER) {
            self.want_checkpoint();
        }
    }

    /// When a batch has to be taken for the sake of a cut.
    #[inline]
    pub(super) fn cut_at(&self) -> Option<Uptime> {
        if let Stage::Wanted(moment) = self.checkpoint { Some(moment) } else { None }
    }

    pub(super) fn is_cut_due(&self, broker: &Broker) -> bool {
        self.cut_at().is_some_and(|moment| moment <= broker.hub().now().uptime)
    }

    /// Cuts a checkpoint at the batch that has just been taken.
    pub(super) fn cut(&mut self, broker: &mut Broker) -> Box<Checkpoint> {
        (self.checkpoint, self.garbage_since) = (Stage::Syncing, None);
        self.cuts += 1;
        Box::new(broker.begin_checkpoint_in_slices())
    }

    pub(super) fn cut_is_synced(&mut self, cut: Box<Checkpoint>, mark: Mark, note: Option<Vec<u8>>) {
        self.checkpoint = Stage::Ready(cut, mark, note);
    }

    #[inline]
    pub(super) fn due(&self) -> Uptime {
        if matches!(self.checkpoint, Stage::Ready(..)) { Uptime(0) } else { self.compact_at }
    }

    /// Does a slice of what the last checkpoint and the next need of the broker. Returns whether a job may begin.
    pub(super) fn prepare(&mut self, broker: &mut Broker) -> bool {
        match &mut self.checkpoint {
            Stage::Ready(cut, ..) => broker.complete_checkpoint(cut),
            _ => broker.release_stored(),
        }
    }

    /// A checkpoint if one is ready, and otherwise a step of compaction.
    pub(super) fn begin(&mut self, broker: &Broker) -> Job {
        match mem::replace(&mut self.checkpoint, Stage::Writing) {
            Stage::Ready(mut cut, mark, note) => {
                if let Some(note) = note {
                    bridge::attach_note(&mut cut, note);
                }
                Job::Checkpoint(cut, mark)
            }
            unready => {
                self.checkpoint = unready;
                let now = broker.hub().now();
                Job::Compact(self.load.holds_back_step(now.uptime, broker.journaled_records()).then_some(now.wall))
            }
        }
    }

    pub(super) fn checkpoint_ended(&mut self, is_written: bool, now: Uptime) {
        self.checkpoint = if is_written { Stage::Idle } else { Stage::Wanted(now + RETRY_AFTER) };
        self.compact_at = now;
        self.last_ended = self.cuts;
        if is_written {
            self.last_written = self.cuts;
        }
    }

    pub(super) fn note_batch(&mut self, bytes: usize) {
        self.load.note_batch(bytes);
    }

    pub(super) fn next_cut(&self) -> u64 {
        self.cuts + 1
    }

    /// Whether this cut or a later one has been written, once it has ended.
    pub(super) fn outcome(&self, cut: u64) -> Option<bool> {
        (self.last_ended >= cut).then_some(self.last_written >= cut)
    }

    pub(super) fn compaction_ended(&mut self, has_more: bool, now: Uptime) {
        let pause = if self.load.is_busy() { load::WINDOW } else { LOOK_AGAIN_AFTER };
        self.compact_at = if has_more { now } else { now + pause };
    }

    pub(super) fn is_checkpointing(&self) -> bool {
        !matches!(self.checkpoint, Stage::Idle)
    }
}
