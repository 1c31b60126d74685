//! How a delivery ends, and how a message leaves its queue.

use super::holds::{HoldScope, RetryAfter};
use super::retry::MAX_ATTEMPTS;
use super::{FAIR_LANE, Leaving, Queue, Reason, RequeueCause, Return, Settlement, State};
use crate::agenda::Task;
use crate::context::{Context, Notice};
use crate::ids::Position;

impl Queue {
    /// Ends the delivery of a message that is out. In a stream none is, and its reader only gets credit.
    #[inline]
    pub(crate) fn settle(&mut self, position: Position, bytes: u32, settlement: Settlement, context: &mut Context) {
        let leaving = Leaving { position, bytes, is_out: true };
        context.steps += 1;
        self.counts.acked += u64::from(settlement == Settlement::Done);
        if self.is_stream() {
            return;
        }
        let asked = self.holds.as_mut().and_then(|holds| holds.take_asked(position));
        match settlement {
            Settlement::Done => {
                if self.has_traced_delivery {
                    self.trace_acknowledgement(position, context);
                }
                self.remove(leaving, context);
            }
            Settlement::Dead => self.kill(leaving, Reason::Rejected, context),
            Settlement::Back(cause) => self.requeue(leaving, cause, asked, context),
        }
        if settlement != Settlement::Done
            || self.ordering.is_some()
            || self.fairness.is_some()
            || self.settings.max_in_flight.is_some()
            || self.settings.single_active
            || self.rare.as_ref().is_some_and(|rare| rare.seeking_idle_since.is_some())
        {
            context.agenda.soon(Task::Serve(self.id));
        }
    }

    /// Whether it journals each return.
    pub(crate) fn counts_deliveries(&self) -> bool {
        self.settings.counts_deliveries
    }

    fn requeue(
        &mut self,
        leaving: Leaving,
        cause: RequeueCause,
        asked: Option<Box<RetryAfter>>,
        context: &mut Context,
    ) {
        let (position, now) = (leaving.position, context.now.wall);
        let (lane, sequence) = (self.backlog.lane(position.lane()), position.sequence());
        let attempts = (lane.attempts(sequence) + u32::from(asked.is_none())).min(MAX_ATTEMPTS);
        let deferrals = lane.deferrals(sequence).saturating_add(asked.is_some().into());
        if asked.is_none() && self.settings.delivery_limit.is_some_and(|limit| u64::from(attempts) > limit) {
            return self.kill(leaving, Reason::DeliveryLimit, context);
        } else if lane.is_overdue(sequence) {
            return self.kill(leaving, Reason::Expired, context);
        }
        let wait_ms = match &asked {
            Some(asked) => Some(asked.wait_ms),
            None => self.settings.retry.and_then(|retry| retry.wait_ms(attempts, cause, &mut context.random)),
        };
        let (is_lost, retry_at) = (cause == RequeueCause::Lost && asked.is_none(), wait_ms.map(|ms| now.after(ms)));
        let how = Return { attempts, deferrals, is_lost, retry_at };
        if self.has_traced_delivery {
            self.trace_return(position, how, Some(cause).filter(|_| asked.is_none()), context);
        }
        self.backlog.put_back(leaving, how, self.settings.counts_deliveries, context);
        let state = if retry_at.is_some() { State::Retrying } else { State::Ready };
        self.note_in_key(position, State::Unacknowledged, Some(state), context);
        self.counts.requeued += 1;
        context.steps += 1;
        // Otherwise the hold would end a moment before the message's own wait, and others would overtake it.
        if let Some(asked) = asked.filter(|asked| asked.scope != HoldScope::Message) {
            context.steps += 16;
            context.notices.push_back(Notice::Hold(self.id, Box::new((asked.scope.clone(), asked.hold(now)))));
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, leaving: Leaving, context: &mut Context) {
        if self.fairness.is_some() {
            self.note_leaving(leaving.position, context);
        }
        self.backlog.remove(leaving, context);
        self.free_key(leaving.position, context);
    }

    /// The message leaves the counts now, and is dead-lettered once it is at hand.
    pub(super) fn kill(&mut self, leaving: Leaving, reason: Reason, context: &mut Context) {
        match reason {
            Reason::Expired => self.counts.expired += 1,
            Reason::Rejected => self.counts.rejected += 1,
            Reason::MaxLength => self.counts.overflowed += 1,
            Reason::DeliveryLimit => self.counts.exhausted += 1,
        }
        if self.settings.dead_lettering.is_none() {
            self.counts.discarded += 1;
            if self.settings.is_traced {
                self.trace_drop(leaving.position, reason, context);
            }
            return self.remove(leaving, context);
        }
        if self.fairness.is_some() {
            self.note_leaving(leaving.position, context);
        }
        self.backlog.mark_dead(leaving, reason, context);
        self.dead_letters.get_or_insert_default().push(leaving.position);
        self.free_key(leaving.position, context);
    }

    /// It has to come before the message leaves its lane.
    #[inline(never)]
    fn note_leaving(&mut self, position: Position, context: &mut Context) {
        if let Some(state) = self.state_of(position) {
            self.note_in_key(position, state, None, context);
        }
    }

    /// Tells the message's fairness key that its state changes.
    #[inline]
    pub(super) fn note_in_key(&mut self, position: Position, from: State, to: Option<State>, context: &mut Context) {
        if let Some(fairness) = self.fairness.as_mut().filter(|_| position.lane() == FAIR_LANE) {
            fairness.changed(position.sequence(), from, to, self.backlog.lane(FAIR_LANE), context);
        }
    }

    /// Gives the message's ordering key to the next in line.
    #[inline(always)]
    pub(super) fn free_key(&mut self, position: Position, context: &mut Context) {
        if let Some(ordering) = &mut self.ordering
            && ordering.lane() == position.lane()
            && let Some(recalled) = ordering.free(position.sequence(), self.backlog.lane(position.lane()), context)
            && let Some(fairness) = self.fairness.as_mut().filter(|_| position.lane() == FAIR_LANE)
        {
            fairness.recalled(recalled);
        }
    }
}
