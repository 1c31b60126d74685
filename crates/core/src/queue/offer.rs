//! Which message of a queue goes out next.

use std::ops::Range;

use super::dispatch::Stamp;
use super::expiry::Summary;
use super::ordering::Claim;
use super::{Delivery, FAIR_LANE, Lane, Leaving, Queue, Reason, State};
use crate::context::Context;
use crate::ids::Position;
use crate::message::Message;
use crate::wait::Wait;

impl Queue {
    /// Whether a pause, a Retry-After or the cap on unacknowledged messages holds everything back.
    #[inline(always)]
    fn is_held_back(&self, context: &Context) -> bool {
        self.controls.paused
            || self.settings.max_in_flight.is_some_and(|max| self.backlog.out_count() >= max)
            || self.holds.as_ref().is_some_and(|holds| holds.holds_queue(context.now.wall))
    }

    /// Finds the next message to deliver.
    #[inline(always)]
    pub(super) fn offer(&mut self, context: &mut Context) -> Result<Option<Delivery>, Wait> {
        if self.is_held_back(context) {
            return Ok(None);
        }
        let has_waited = self.awaited_sync.is_some_and(|batch| batch <= context.journal.synced());
        loop {
            let count = self.backlog.lanes().len();
            let open = if count > 1 { self.open_lanes(context) } else { 0..count };
            let next = if self.settings.fair_by.is_none() {
                first_visible(&mut self.backlog.lanes_mut()[open], has_waited, context)?
            } else {
                let position = self.next_in_turn(open, has_waited, context)?;
                position.map(|position| (position.sequence(), self.backlog.lane(position.lane())))
            };
            let Some((sequence, lane)) = next else { return Ok(None) };
            context.require_slice()?;
            context.steps += 1;
            if let Some(ordering) = &mut self.ordering {
                ordering.catch_up(lane, context)?;
            }
            let entry = lane.need(sequence, context)?;
            let (summary, footprint) = (Summary::without_timestamp(sequence, entry), entry.message.footprint());
            let (position, has_come_back) = (lane.position(sequence), lane.returns(sequence) > 0);
            if summary.deadline(self.settings.ttl_ms) <= context.now.wall {
                // With a time to live of zero, a message may go to a consumer in the first instant that it can.
                let is_new = summary.enqueued == context.now.wall || (has_waited && lane.is_arriving(sequence));
                if !is_new || has_come_back {
                    self.kill(Leaving { position, bytes: summary.bytes, is_out: false }, Reason::Expired, context);
                    continue;
                }
            }
            if let Some(ordering) = &mut self.ordering {
                let fairness = self.fairness.as_mut().filter(|fair| fair.is_active() && position.lane() == FAIR_LANE);
                match (ordering.claim(sequence, lane, context), fairness) {
                    (Claim::Granted, _) => {}
                    (Claim::PassedOver, None) => continue,
                    (Claim::TooManyKeys, None) => return Ok(None),
                    (Claim::PassedOver, Some(fairness)) => {
                        fairness.pass_over(sequence);
                        continue;
                    }
                    (Claim::TooManyKeys, Some(fairness)) => {
                        fairness.refuse();
                        continue;
                    }
                }
            }
            let attempts = if has_come_back { lane.attempts(sequence) } else { 0 };
            let redelivered = has_come_back || lane.was_delivered_before_restart(sequence);
            let is_isolated =
                attempts > 0 && self.settings.delivery_limit == Some(attempts.into()) && lane.is_suspect(sequence);
            return Ok(Some(Delivery {
                position,
                bytes: summary.bytes,
                footprint,
                redelivered,
                stamp: (redelivered && self.settings.counts_deliveries).then_some(Stamp::DeliveryCount(attempts)),
                is_isolated,
                timeout: self.settings.consumer_timeout,
            }));
        }
    }

    /// The next message of a fair queue. A quorum queue that has become fair first gives out the high messages it had.
    #[inline(never)]
    fn next_in_turn(
        &mut self,
        open: Range<usize>,
        has_waited: bool,
        context: &mut Context,
    ) -> Result<Option<Position>, Wait> {
        let (body_bytes, lanes) = (self.backlog.waiting_bytes(), &mut self.backlog.lanes_mut()[open]);
        let (fair, others) = lanes.split_at_mut(lanes.partition_point(|lane| lane.priority() == FAIR_LANE));
        if let Some((sequence, lane)) = first_visible(others, has_waited, context)? {
            return Ok(Some(lane.position(sequence)));
        }
        let Some((lane, fairness)) = fair.first_mut().zip(self.fairness.as_mut()) else { return Ok(None) };
        let Some(sequence) = fairness.next(lane, self.holds.as_deref(), context)? else { return Ok(None) };
        // This comes first, since its reads may push the next message out of memory.
        if let Some(ordering) = &mut self.ordering {
            ordering.catch_up(lane, context)?;
        }
        if lane.get(sequence).is_none() {
            fairness.fetch(sequence, body_bytes / lane.waiting().max(1), lane, context);
            return Err(Wait::Read(lane.series()));
        }
        Ok(Some(lane.position(sequence)))
    }

    /// The message that has just been offered. It is at hand, or else the next offer reads it.
    #[inline(always)]
    pub(super) fn offered_message(&mut self, Delivery { position, .. }: &Delivery) -> Result<&Message, Wait> {
        self.backlog.lane(position.lane()).get(position.sequence()).map(|entry| entry.message).ok_or(Wait::Slice)
    }

    /// Counts the offered message as out, or as done.
    #[inline(always)]
    pub(super) fn hand_out(&mut self, offer: &Delivery, settles_at_once: bool, context: &mut Context) {
        let Delivery { position, bytes, redelivered, .. } = *offer;
        self.counts.redelivered += u64::from(redelivered);
        if let Some(turns) = &mut self.turns {
            turns.count_delivery();
        }
        if self.fairness.is_some() {
            self.end_turn(position, settles_at_once, context);
        }
        if settles_at_once {
            self.remove(Leaving { position, bytes, is_out: false }, context);
        } else {
            self.backlog.hand_out(position, bytes, context);
        }
    }

    #[inline(never)]
    fn end_turn(&mut self, position: Position, settles_at_once: bool, context: &mut Context) {
        if let Some(fairness) = self.fairness.as_mut().filter(|fair| fair.is_active() && position.lane() == FAIR_LANE) {
            fairness.take_turn(context.now.uptime);
        }
        if !settles_at_once {
            self.note_in_key(position, State::Ready, Some(State::Unacknowledged), context);
        }
    }
}

/// The first ready message of the highest priority. One that waits for its sync is passed over only if consumers
/// `have_waited` for a sync already, so that a steady flow of such messages cannot starve the lower priorities.
#[inline(always)]
fn first_visible<'a>(
    lanes: &'a mut [Lane],
    have_waited: bool,
    context: &mut Context,
) -> Result<Option<(u64, &'a mut Lane)>, Wait> {
    let mut awaited = None;
    for lane in lanes.iter_mut().rev() {
        let Some(sequence) = lane.first_ready() else { continue };
        let Some(batch) = lane.awaited_sync(sequence, context) else { return Ok(Some((sequence, lane))) };
        awaited.get_or_insert(batch);
        if !have_waited {
            break;
        }
    }
    awaited.map_or(Ok(()), |batch| context.journal.require_synced(batch)).map(|()| None)
}
