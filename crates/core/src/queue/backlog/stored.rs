//! A backlog in a checkpoint, and in the replay of the journal.

use roaring::RoaringTreemap;

use super::{Backlog, BodyBytes};
use crate::context::Context;
use crate::ids::{Position, SeriesId};
use crate::queue::Reason;
use crate::queue::lane::{Lane, LaneState, PlainLane};
use crate::queue::stream::Milestones;
use crate::routing::Destination;
use crate::storage::record::Record;
use crate::storage::{Changes, Frozen};

/// Checkpoints.
impl Backlog {
    /// Whether the checkpoint that is being cut has yet to collect it.
    pub(in crate::queue) fn awaits_cut(&self, changes: &Changes) -> bool {
        self.listed_in.is_some_and(|list| list != changes.open_number())
    }

    /// If the cut awaits it, gives that what a restart needs of each lane, and sets what is fresh aside.
    pub(crate) fn add_to_cut(&mut self, context: &mut Context) {
        let awaits_cut = self.awaits_cut(&context.changes);
        let Some(cut) = context.changes.cut.as_deref_mut().filter(|_| awaits_cut) else { return };
        self.listed_in = None;
        context.steps += 3 * self.lanes.len() as u64;
        cut.series.extend(self.lanes.iter_mut().map(|lane| lane.freeze(&mut cut.records, &mut cut.snapshots)));
        if let bytes @ 1.. = self.durable_bytes() {
            Record::QueueBytes { queue: self.queue, bytes }.append_to(&mut cut.records);
        }
        if let Some(milestones) = self.milestones.clone() {
            Record::Milestones { stream: self.queue, milestones }.append_to(&mut cut.records);
        }
        cut.end_owner(Destination::Queue(self.queue));
    }

    /// The checkpoint is on disk. Returns whether timers have gone there.
    pub(crate) fn checkpoint_written(&mut self, frozen: &mut Frozen, context: &mut Context) -> bool {
        self.lanes.iter_mut().fold(false, |had_timers, lane| lane.checkpoint_written(frozen, context) | had_timers)
    }

    pub(crate) fn thaw(&mut self, context: &mut Context) {
        self.note_change(context);
        for lane in &mut self.lanes {
            lane.thaw(context);
        }
    }

    /// Lets go of everything, because the queue is being deleted.
    pub(in crate::queue) fn abandon(&mut self, context: &mut Context) {
        self.add_to_cut(context);
        if !self.lanes.is_empty() {
            context.changes.drop_contents(Destination::Queue(self.queue), self.lanes.iter().map(Lane::series));
        }
        for lane in &mut self.lanes {
            lane.abandon(context);
        }
    }
}

/// Replay. Nothing is out then, every message is durable, and nothing is journaled.
impl Backlog {
    pub(crate) fn restore_lane(&mut self, series: SeriesId, state: LaneState) {
        *self.lane(series.lane()) = Lane::restored(series, state).of_stream(self.milestones.is_some());
    }

    pub(crate) fn restore_plain_lane(&mut self, series: SeriesId, state: PlainLane<'_>) {
        *self.lane(series.lane()) = Lane::restored_plain(series, state).of_stream(self.milestones.is_some());
    }

    pub(crate) fn restore_milestones(&mut self, milestones: Box<Milestones>) {
        self.milestones = Some(milestones);
    }

    pub(crate) fn restore_bytes(&mut self, bytes: u64) {
        self.waiting = BodyBytes { all: bytes, durable: bytes };
    }

    pub(crate) fn replay_removal(&mut self, first: Position, count: u64, bytes: u64, context: &mut Context) {
        self.waiting.subtract(bytes, true);
        let lane = self.lane(first.lane());
        for sequence in first.sequence()..first.sequence().saturating_add(count).min(lane.next()) {
            lane.remove(sequence, bytes / count, context);
        }
    }

    pub(crate) fn replay_purge(&mut self, priority: u8, sequences: &RoaringTreemap, bytes: u64, context: &mut Context) {
        self.waiting.subtract(bytes, true);
        self.lane(priority).remove_all(sequences, context);
    }

    pub(crate) fn replay_death(&mut self, position: Position, reason: Reason, bytes: u64) {
        self.waiting.subtract(bytes, true);
        let lane = self.lane(position.lane());
        if lane.members().contains(position.sequence()) {
            lane.mark_dead(position.sequence(), reason);
        }
    }
}
