//! A queue's lanes, with the sums over them. Every message that leaves is journaled here.

mod stored;

use roaring::RoaringTreemap;

use super::Reason;
use super::lane::{Arrival, Lane, Return, Run};
use super::stream::{Milestones, Span};
use crate::context::Context;
use crate::ids::{Position, QueueId};
use crate::invariants::{Checked, invariant};
use crate::routing::Destination;
use crate::storage::ListNumber;
use crate::storage::record::Record;
use crate::time::Timestamp;
use crate::wait::Wait;

/// A message that is being taken from its place.
#[derive(Clone, Copy, Debug)]
pub(super) struct Leaving {
    pub(super) position: Position,
    pub(super) bytes: u32,
    /// Whether it is out with a consumer, as opposed to waiting.
    pub(super) is_out: bool,
}

/// What time has done to a queue.
pub(super) enum Fired {
    /// Nothing is due.
    Nothing,
    /// A timer no longer applied.
    Timer,
    /// A retry wait has ended.
    Ready(Position),
    Expired(Leaving),
    /// What is due is the expiry of a message that has yet to be offered.
    Spared,
}

/// A sum of bodies.
#[derive(Clone, Copy, Debug, Default)]
struct BodyBytes {
    all: u64,
    /// Of those messages that survive a restart.
    durable: u64,
}

impl BodyBytes {
    #[inline]
    fn add(&mut self, bytes: u64, is_durable: bool) {
        self.all += bytes;
        self.durable += if is_durable { bytes } else { 0 };
    }

    /// It saturates because a salvage may have lost the record that added the bytes.
    #[inline]
    fn subtract(&mut self, bytes: u64, is_durable: bool) {
        self.all = self.all.saturating_sub(bytes);
        self.durable = self.durable.saturating_sub(if is_durable { bytes } else { 0 });
    }
}

pub(crate) struct Backlog {
    queue: QueueId,
    durable: bool,
    /// The checkpoint that has it on its list: the next, or the one that is being cut and has yet to collect it.
    listed_in: Option<ListNumber>,
    /// One for each priority that has been used, the lowest first.
    lanes: Vec<Lane>,
    waiting: BodyBytes,
    out: BodyBytes,
    out_count: u64,
    /// Only a stream has them.
    milestones: Option<Box<Milestones>>,
}

impl Backlog {
    pub(super) fn new(queue: QueueId, durable: bool, is_stream: bool) -> Self {
        Self {
            queue,
            durable,
            listed_in: None,
            lanes: Vec::new(),
            waiting: BodyBytes::default(),
            out: BodyBytes::default(),
            out_count: 0,
            milestones: is_stream.then(Box::default),
        }
    }

    #[inline]
    pub(crate) fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    #[inline]
    pub(crate) fn lanes_mut(&mut self) -> &mut [Lane] {
        &mut self.lanes
    }

    pub(crate) fn find_lane(&self, priority: u8) -> Option<&Lane> {
        self.lanes.get(self.lanes.binary_search_by_key(&priority, Lane::priority).ok()?)
    }

    /// The lane of this priority, which is made if it is missing.
    #[inline]
    pub(crate) fn lane(&mut self, priority: u8) -> &mut Lane {
        let index = match self.lanes.first() {
            Some(first) if first.priority() == priority => 0,
            _ => self.find_or_add_lane(priority),
        };
        &mut self.lanes[index]
    }

    #[inline(never)]
    fn find_or_add_lane(&mut self, priority: u8) -> usize {
        self.lanes.binary_search_by_key(&priority, Lane::priority).unwrap_or_else(|index| {
            self.lanes.reserve_exact(1);
            let lane = Lane::new(self.queue.series(priority), self.durable);
            self.lanes.insert(index, lane.of_stream(self.milestones.is_some()));
            index
        })
    }

    /// The sum of `count` over the lanes.
    #[inline]
    pub(super) fn sum(&self, count: impl Fn(&Lane) -> u64) -> u64 {
        self.lanes.iter().map(count).sum()
    }

    #[inline]
    pub(super) fn waiting_count(&self) -> u64 {
        self.sum(Lane::waiting)
    }

    #[inline]
    pub(super) fn dead_count(&self) -> u64 {
        self.sum(|lane| lane.dead().len())
    }

    #[inline]
    pub(super) fn out_count(&self) -> u64 {
        self.out_count
    }

    #[inline]
    pub(super) fn waiting_bytes(&self) -> u64 {
        self.waiting.all
    }

    pub(super) fn out_bytes(&self) -> u64 {
        self.out.all
    }

    /// The sum of the bodies that a restart finds in the queue.
    pub(crate) fn durable_bytes(&self) -> u64 {
        self.waiting.durable + self.out.durable
    }

    /// Lists the queue for the next checkpoint. It has to come before the change.
    #[inline]
    pub(crate) fn note_change(&mut self, context: &mut Context) {
        if self.listed_in != Some(context.changes.open_number()) {
            self.list(context);
        }
    }

    #[inline(never)]
    fn list(&mut self, context: &mut Context) {
        self.add_to_cut(context);
        self.listed_in = Some(context.changes.open_number());
        context.changes.list_contents(Destination::Queue(self.queue));
    }

    /// Appends a message.
    #[inline(always)]
    pub(crate) fn push(&mut self, priority: u8, arrival: Arrival, context: &mut Context) -> Position {
        self.note_change(context);
        let (at, bytes) = (arrival.at, arrival.message.body().len() as u64);
        self.waiting.add(bytes, arrival.is_durable);
        let sequence = self.lane(priority).push(arrival, context);
        if self.milestones.is_some() {
            self.note_in_stream(sequence, at, bytes, context);
        }
        Position::new(priority, sequence)
    }

    #[inline(never)]
    fn note_in_stream(&mut self, sequence: u64, at: Timestamp, bytes: u64, context: &Context) {
        if let Some((span, milestones)) = self.span().zip(self.milestones.as_mut()) {
            milestones.note(sequence, at, bytes, span, min_stretch_bytes(context));
        }
    }

    fn span(&self) -> Option<Span> {
        Some(Span { first: self.lanes.first()?.members().first()?, bytes: self.waiting.all })
    }

    /// Drops the start of a stream without reading it, as far as that is known to have `expired` or to be too much.
    pub(super) fn drop_excess(
        &mut self,
        expired: impl Fn(Timestamp) -> bool,
        max_bytes: Option<u64>,
        context: &mut Context,
    ) {
        let Some((span, milestones)) = self.span().zip(self.milestones.as_ref()) else { return };
        let Some((end, bytes)) = milestones.excess(span, expired, max_bytes, min_stretch_bytes(context)) else {
            return;
        };
        self.note_change(context);
        let (series, mut sequences) = (self.queue.series(0), RoaringTreemap::new());
        sequences.insert_range(span.first..end);
        self.replay_purge(series.lane(), &sequences, bytes, context);
        context.steps += 64;
        context.journal.write(&Record::Purged { series, sequences, bytes });
    }

    /// Fails unless a recovery would know that the message may have been delivered.
    #[inline(always)]
    pub(super) fn prepare_delivery(&mut self, position: Position, context: &mut Context) -> Result<(), Wait> {
        self.note_change(context);
        self.lane(position.lane()).prepare_delivery(position.sequence(), context)
    }

    #[inline(always)]
    pub(super) fn hand_out(&mut self, position: Position, bytes: u32, context: &mut Context) {
        let lane = self.lane(position.lane());
        let is_durable = lane.is_durable(position.sequence());
        lane.hand_out(position.sequence(), context);
        self.waiting.subtract(bytes.into(), is_durable);
        self.out.add(bytes.into(), is_durable);
        self.out_count += 1;
    }

    /// The first messages of a [run](Lane::run), with so many bytes, have been delivered.
    pub(super) fn hand_out_run(&mut self, run: &Run, bytes: u64, settles_at_once: bool, context: &mut Context) {
        self.note_change(context);
        self.waiting.subtract(bytes, run.is_durable);
        let lane = self.lane(run.series.lane());
        lane.hand_out_run(run);
        if settles_at_once {
            lane.remove_run(run, context);
            if run.is_durable {
                context.journal.removed(run.series, run.sequences.clone(), bytes);
            }
        } else {
            self.out.add(bytes, run.is_durable);
            self.out_count += run.sequences.end - run.sequences.start;
        }
    }

    /// Takes the message out of the sums, and returns whether the journal knows of it.
    #[inline(always)]
    fn take(&mut self, Leaving { position, bytes, is_out }: Leaving, context: &mut Context) -> bool {
        self.note_change(context);
        let is_durable = self.lane(position.lane()).is_durable(position.sequence());
        if is_out {
            self.out_count -= 1;
            self.out.subtract(bytes.into(), is_durable);
        } else {
            self.waiting.subtract(bytes.into(), is_durable);
        }
        is_durable
    }

    /// A message that was out waits again. `is_counted` says whether its queue keeps the attempts across a restart.
    pub(super) fn put_back(&mut self, leaving: Leaving, how: Return, is_counted: bool, context: &mut Context) {
        let (series, sequence) = (self.queue.series(leaving.position.lane()), leaving.position.sequence());
        let is_durable = self.take(leaving, context);
        self.waiting.add(leaving.bytes.into(), is_durable);
        let (lane, Return { attempts, deferrals, is_lost, retry_at }) = (self.lane(series.lane()), how);
        let is_deferred = deferrals != lane.deferrals(sequence);
        lane.put_back(sequence, how, context);
        if let Some(retry_at) = retry_at.filter(|_| is_durable && is_deferred) {
            context.journal.write(&Record::Deferred { series, sequence, attempts, deferrals, retry_at });
        } else if is_durable && is_counted {
            context.journal.write(&Record::Returned { series, sequence, attempts, lost: is_lost, retry_at });
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, leaving: Leaving, context: &mut Context) {
        let (sequence, bytes) = (leaving.position.sequence(), leaving.bytes.into());
        if self.take(leaving, context) {
            context.journal.removed(self.queue.series(leaving.position.lane()), sequence..sequence + 1, bytes);
        }
        self.lane(leaving.position.lane()).remove(sequence, bytes, context);
    }

    pub(super) fn mark_dead(&mut self, leaving: Leaving, reason: Reason, context: &mut Context) {
        let (series, sequence) = (self.queue.series(leaving.position.lane()), leaving.position.sequence());
        if self.take(leaving, context) {
            context.journal.write(&Record::Died { series, sequence, reason, bytes: leaving.bytes.into() });
        }
        self.lane(series.lane()).mark_dead(sequence, reason);
    }

    /// Removes a dead message of this size, which the sums no longer include.
    pub(super) fn remove_dead(&mut self, position: Position, bytes: u64, context: &mut Context) {
        self.note_change(context);
        let (lane, sequence) = (self.lane(position.lane()), position.sequence());
        if lane.is_durable(sequence) {
            context.journal.removed(lane.series(), sequence..sequence + 1, 0);
        }
        lane.remove(sequence, bytes, context);
    }

    pub(super) fn purge(&mut self, context: &mut Context) {
        self.note_change(context);
        let mut durable_bytes = std::mem::take(&mut self.waiting).durable;
        for lane in self.lanes.iter_mut().filter(|lane| lane.waiting() > 0) {
            lane.purge(std::mem::take(&mut durable_bytes), context);
        }
    }

    /// The message that a length limit drops next: the oldest of the lowest priority.
    pub(super) fn next_to_drop(&mut self, context: &mut Context) -> Result<Option<Leaving>, Wait> {
        let Some(lane) = self.lanes.iter_mut().find(|lane| lane.waiting() > 0) else { return Ok(None) };
        let Some(head) = lane.head(context)? else { return Ok(None) };
        Ok(Some(Leaving { position: lane.position(head.sequence), bytes: head.bytes, is_out: false }))
    }

    /// Fires the earliest timer or deadline that has come, over all lanes.
    #[inline]
    pub(super) fn fire(
        &mut self,
        ttl_ms: Option<u64>,
        spares_arriving: bool,
        context: &mut Context,
    ) -> Result<Fired, Wait> {
        // Every lane is asked, even after one has to wait, so that their reads run together.
        let (mut earliest, mut wait) = (None, None);
        context.steps += self.lanes.len() as u64 / 8;
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            match lane.due(ttl_ms, context) {
                Err(reason) => wait = Some(reason),
                Ok(Some((at, due))) if earliest.as_ref().is_none_or(|(known_at, _, _)| at < *known_at) => {
                    earliest = Some((at, due, index));
                }
                Ok(_) => {}
            }
        }
        if let Some(wait) = wait {
            return Err(wait);
        }
        let Some((at, due, index)) = earliest else { return Ok(Fired::Nothing) };
        if spares_arriving && self.lanes[index].expires_arriving(due) {
            return Ok(Fired::Spared);
        }
        self.note_change(context);
        context.lateness.record(at, context.now.wall);
        Ok(self.lanes[index].fire(due, context))
    }

    pub(super) fn check(&self) -> Checked {
        self.lanes.iter().try_for_each(Lane::check)?;
        let (queue, out) = (self.queue, self.sum(Lane::out));
        invariant!(out == self.out_count, "{queue:?} has {out} messages out, and counts {}", self.out_count);
        invariant!(out > 0 || self.out.all == 0, "{queue:?} has bytes out without a message");
        invariant!(self.waiting_count() > 0 || self.waiting.all == 0, "{queue:?} has bytes waiting without a message");
        Ok(())
    }
}

/// Less of a stream than this is dropped a message at a time.
fn min_stretch_bytes(context: &Context) -> u64 {
    context.options.fresh_budget_bytes as u64 / 16
}
