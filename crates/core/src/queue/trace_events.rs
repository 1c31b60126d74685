//! What a queue tells its vhost's trace and firehose.

use super::{Delivery, Queue, Reason, RequeueCause, Return};
use crate::context::Context;
use crate::ids::Position;
use crate::message::Message;
use crate::trace::{self, Cause, Event, EventKind, Owner, Party, firehose};

impl Queue {
    pub(crate) fn is_traced(&self) -> bool {
        self.settings.is_traced
    }

    fn owner_in_trace(&self) -> Owner<'_> {
        Owner::queue(self.spec.vhost, self.id, &self.spec.name)
    }

    /// Records an event of a message that has an id, or of whichever message is at the event's position.
    pub(crate) fn trace(
        &self,
        event: Event,
        message: Option<&Message>,
        by: Option<Party<'_>>,
        context: &mut Context,
    ) -> bool {
        self.settings.is_traced && trace::record(self.owner_in_trace(), event, message, by, context)
    }

    /// All its waiting messages go, and with the queue those that are out.
    pub(crate) fn trace_emptying(&self, cause: Cause, context: &mut Context) {
        if self.settings.is_traced {
            trace::record_emptying(self.owner_in_trace(), cause, context);
        }
    }

    /// A message that is at hand goes to a consumer.
    #[cold]
    #[inline(never)]
    pub(super) fn watch_delivery(
        &mut self,
        delivery: &Delivery,
        to: Party<'_>,
        is_settled: bool,
        context: &mut Context,
    ) {
        let (position, Some(lane)) = (delivery.position, self.backlog.find_lane(delivery.position.lane())) else {
            return;
        };
        let Some(message) = lane.get(position.sequence()).map(|entry| entry.message) else { return };
        if self.settings.has_firehose {
            firehose::copy_delivery(self.owner_in_trace(), message, to, delivery.redelivered, context);
        }
        let event =
            Event { attempt: lane.attempts(position.sequence()) + 1, ..Event::at(EventKind::Delivered, position) };
        if self.trace(event, Some(message), Some(to), context) {
            if is_settled {
                self.trace(Event::at(EventKind::Acknowledged, position).because(Cause::AutoAck), None, None, context);
            }
            self.has_traced_delivery = true;
        }
    }

    #[inline(never)]
    pub(super) fn trace_acknowledgement(&self, position: Position, context: &mut Context) {
        self.trace(Event::at(EventKind::Acknowledged, position), None, None, context);
    }

    pub(super) fn trace_return(
        &self,
        position: Position,
        how: Return,
        cause: Option<RequeueCause>,
        context: &mut Context,
    ) {
        let cause = match cause {
            Some(RequeueCause::Nacked) => Cause::Nacked,
            Some(RequeueCause::Rejected) => Cause::Rejected,
            Some(RequeueCause::Lost) => Cause::ChannelClosed,
            None => Cause::RetryAfter,
        };
        let attempt = how.attempts + u32::from(cause == Cause::RetryAfter);
        let event = Event { attempt, due: how.retry_at, ..Event::at(EventKind::Returned, position).because(cause) };
        self.trace(event, None, None, context);
    }

    /// A message dies in a queue without a dead-letter exchange.
    pub(super) fn trace_drop(&self, position: Position, reason: Reason, context: &mut Context) {
        let entry = self.backlog.find_lane(position.lane()).and_then(|lane| lane.get(position.sequence()));
        let event = Event::at(EventKind::Dropped, position).because(reason.into());
        self.trace(event, entry.map(|entry| entry.message), None, context);
    }

    /// A dead letter leaves, for some queue or for none.
    pub(crate) fn trace_dead_letter(&self, position: Position, letter: &Message, arrives: bool, context: &mut Context) {
        let Some(lane) = self.backlog.find_lane(position.lane()).filter(|_| self.settings.is_traced) else { return };
        let event = Event::at(EventKind::DeadLettered, position).because(lane.reason(position.sequence()).into());
        self.trace(event, Some(letter), None, context);
        if !arrives {
            self.trace(Event::at(EventKind::Dropped, position).because(Cause::NoRoute), Some(letter), None, context);
        }
    }
}
