//! A queue's lanes, with the sums over them. Every message that leaves is journaled here.

use roaring::RoaringTreemap;

use super::Reason;
use super::expiry::Outline;
use super::lane::{Lane, LaneState};
use crate::context::Context;
use crate::error::Stall;
use crate::ids::{Position, QueueId, StreamId};
use crate::message::Message;
use crate::storage::record::Record;
use crate::time::Timestamp;

/// A message that is being taken from its place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Leaving {
    pub(crate) position: Position,
    pub(crate) bytes: u32,
    /// Whether it is out with a consumer, as opposed to waiting.
    pub(crate) is_out: bool,
}

/// A sum of bodies.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Weight {
    pub(super) bytes: u64,
    /// Of those messages that survive a restart.
    pub(super) durable_bytes: u64,
}

impl Weight {
    #[inline]
    fn add(&mut self, bytes: u64, durable: bool) {
        self.bytes += bytes;
        self.durable_bytes += if durable { bytes } else { 0 };
    }

    /// It saturates because a salvage may have lost the record that added the bytes.
    #[inline]
    fn subtract(&mut self, bytes: u64, durable: bool) {
        self.bytes = self.bytes.saturating_sub(bytes);
        self.durable_bytes = self.durable_bytes.saturating_sub(if durable { bytes } else { 0 });
    }
}

pub(crate) struct Backlog {
    queue: QueueId,
    durable: bool,
    /// By priority, up to the highest that has been used.
    lanes: Vec<Lane>,
    pub(super) waiting: Weight,
    pub(super) out: Weight,
    pub(super) out_count: u64,
}

impl Backlog {
    pub(super) fn new(queue: QueueId, durable: bool) -> Self {
        Self { queue, durable, lanes: Vec::new(), waiting: Weight::default(), out: Weight::default(), out_count: 0 }
    }

    #[inline]
    pub(crate) fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    #[inline]
    pub(crate) fn lanes_mut(&mut self) -> &mut [Lane] {
        &mut self.lanes
    }

    #[inline]
    pub(crate) fn lane(&mut self, priority: u8) -> &mut Lane {
        if self.lanes.len() <= priority.into() {
            self.add_lanes(priority);
        }
        &mut self.lanes[usize::from(priority)]
    }

    #[cold]
    fn add_lanes(&mut self, highest: u8) {
        let lanes = (self.lanes.len() as u8..=highest).map(|priority| self.queue.stream(priority));
        self.lanes.reserve_exact(lanes.len());
        self.lanes.extend(lanes.map(|stream| Lane::new(stream, self.durable)));
    }

    /// The sum of `count` over the lanes.
    #[inline]
    pub(super) fn sum(&self, count: impl Fn(&Lane) -> u64) -> u64 {
        self.lanes.iter().map(count).sum()
    }

    /// Appends a message. If it is `durable`, the caller journals it next.
    #[inline]
    pub(crate) fn push(
        &mut self,
        priority: u8,
        message: Message,
        at: Timestamp,
        durable: bool,
        shared: bool,
        context: &mut Context,
    ) -> Position {
        self.waiting.add(message.body().len() as u64, durable);
        Position::new(priority, self.lane(priority).push(message, at, durable, shared, context))
    }

    #[inline]
    pub(super) fn hand_out(&mut self, position: Position, bytes: u32, context: &mut Context) {
        let lane = self.lane(position.lane());
        let durable = lane.is_durable(position.sequence());
        lane.hand_out(position.sequence(), context);
        self.waiting.subtract(bytes.into(), durable);
        self.out.add(bytes.into(), durable);
        self.out_count += 1;
    }

    /// Takes the message out of the sums, and returns whether the journal knows of it.
    #[inline]
    fn take(&mut self, Leaving { position, bytes, is_out }: Leaving) -> bool {
        let durable = self.lane(position.lane()).is_durable(position.sequence());
        self.out_count -= u64::from(is_out);
        if is_out { &mut self.out } else { &mut self.waiting }.subtract(bytes.into(), durable);
        durable
    }

    /// A message that was out counts as waiting again. Returns whether the journal knows of it.
    pub(super) fn take_back(&mut self, leaving: Leaving) -> bool {
        let durable = self.take(leaving);
        self.waiting.add(leaving.bytes.into(), durable);
        durable
    }

    #[inline]
    pub(super) fn remove(&mut self, leaving: Leaving, context: &mut Context) {
        let (sequence, bytes) = (leaving.position.sequence(), leaving.bytes.into());
        if self.take(leaving) {
            context.journal.removed(self.queue.stream(leaving.position.lane()), sequence, bytes);
        }
        self.lane(leaving.position.lane()).remove(sequence, bytes, context);
    }

    pub(super) fn doom(&mut self, leaving: Leaving, reason: Reason, context: &mut Context) {
        let (stream, sequence) = (self.queue.stream(leaving.position.lane()), leaving.position.sequence());
        if self.take(leaving) {
            context.journal.write(&Record::Doomed { stream, sequence, reason, bytes: leaving.bytes.into() });
        }
        self.lane(stream.lane()).doom(sequence, reason);
    }

    /// Removes a doomed message of this size, which the sums no longer include.
    pub(super) fn bury(&mut self, position: Position, bytes: u64, context: &mut Context) {
        let lane = self.lane(position.lane());
        if lane.is_durable(position.sequence()) {
            context.journal.removed(lane.stream(), position.sequence(), 0);
        }
        lane.remove(position.sequence(), bytes, context);
    }

    pub(super) fn purge(&mut self, context: &mut Context) {
        let mut durable_bytes = std::mem::take(&mut self.waiting).durable_bytes;
        for lane in self.lanes.iter_mut().filter(|lane| lane.waiting() > 0) {
            lane.purge(std::mem::take(&mut durable_bytes), context);
        }
    }

    /// The message that a length limit drops next: the oldest of the lowest priority.
    pub(super) fn least(&mut self, context: &mut Context) -> Result<Option<Leaving>, Stall> {
        let Some(lane) = self.lanes.iter_mut().find(|lane| lane.waiting() > 0) else { return Ok(None) };
        let head = lane.head(context)?;
        Ok(head.map(|Outline { sequence, bytes, .. }| Leaving {
            position: lane.position(sequence),
            bytes,
            is_out: false,
        }))
    }

    /// Fires the earliest timer or deadline that has come, over all lanes. The inner value is a message that expired.
    #[inline]
    pub(super) fn fire(
        &mut self,
        ttl_ms: Option<u64>,
        context: &mut Context,
    ) -> Result<Option<Option<Leaving>>, Stall> {
        // Every lane is asked, even after one has stalled, so that their reads run together.
        let mut earliest = Ok(None);
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            match (lane.due(ttl_ms, context), earliest) {
                (Err(Stall), _) => earliest = Err(Stall),
                (Ok(Some((at, due))), Ok(known)) if known.is_none_or(|(known_at, _, _)| at < known_at) => {
                    earliest = Ok(Some((at, due, index)));
                }
                _ => {}
            }
        }
        let Some((at, due, index)) = earliest? else { return Ok(None) };
        context.lateness.record(at, context.now.wall);
        let lane = &mut self.lanes[index];
        let expired = lane.fire(due, context);
        Ok(Some(expired.map(|(sequence, bytes)| Leaving { position: lane.position(sequence), bytes, is_out: false })))
    }

    /// The first doomed message from `start` on, lane by lane.
    pub(super) fn doomed_from(&self, start: Position) -> Option<Position> {
        self.lanes.iter().enumerate().skip(start.lane().into()).find_map(|(index, lane)| {
            let from = if index == start.lane().into() { start.sequence() } else { 0 };
            lane.doomed().iter_from(from).next().map(|sequence| lane.position(sequence))
        })
    }

    /// The sum of the bodies that a restart finds in the queue.
    pub(crate) fn durable_bytes(&self) -> u64 {
        self.waiting.durable_bytes + self.out.durable_bytes
    }
}

/// Replay. Nothing is out then, every message is durable, and nothing is journaled.
impl Backlog {
    pub(crate) fn restore_lane(&mut self, stream: StreamId, state: LaneState) {
        *self.lane(stream.lane()) = Lane::restored(stream, true, state);
    }

    pub(crate) fn restore_bytes(&mut self, bytes: u64) {
        self.waiting = Weight { bytes, durable_bytes: bytes };
    }

    pub(crate) fn replay_removal(
        &mut self,
        stream: StreamId,
        first: u64,
        count: u64,
        bytes: u64,
        context: &mut Context,
    ) {
        self.waiting.subtract(bytes, true);
        let lane = self.lane(stream.lane());
        (first..first.saturating_add(count)).for_each(|sequence| lane.remove(sequence, bytes / count, context));
    }

    pub(crate) fn replay_purge(
        &mut self,
        stream: StreamId,
        sequences: &RoaringTreemap,
        bytes: u64,
        context: &mut Context,
    ) {
        self.waiting.subtract(bytes, true);
        self.lane(stream.lane()).remove_all(sequences, context);
    }

    pub(crate) fn replay_doom(&mut self, stream: StreamId, sequence: u64, reason: Reason, bytes: u64) {
        self.waiting.subtract(bytes, true);
        let lane = self.lane(stream.lane());
        if lane.is_live(sequence) {
            lane.doom(sequence, reason);
        }
    }
}
