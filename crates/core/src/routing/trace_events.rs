//! What a route tells its vhost's trace and firehose, just before it is applied.

use weirmq_wire::{ArrayBuf, Value};

use super::{Destination, Exchange, Extras, Route, Sender};
use crate::ids::{ExchangeId, Position};
use crate::message::Message;
use crate::storage::TimerKey;
use crate::trace::{self, Cause, Event, EventKind, Owner, Party, firehose};

impl TimerKey {
    /// The place of a scheduled message in its exchange.
    pub(crate) fn position(self) -> Position {
        Position::new(0, self.sequence)
    }
}

impl Exchange {
    pub(crate) fn owner_in_trace(&self) -> Owner<'_> {
        Owner::exchange(self.spec().vhost, self.id(), &self.spec().name)
    }
}

impl Sender<'_> {
    /// A client's message.
    #[cold]
    #[inline(never)]
    pub(crate) fn watch_publish(&mut self, exchange: ExchangeId, route: &Route, message: &Message, by: Party<'_>) {
        self.trace_route(route, message, None, Some(by));
        self.trace_if_unroutable(exchange, route, message, Some(by));
        let vhost = self.topology.get(exchange).map(|exchange| exchange.spec().vhost);
        if let Some(vhost) = vhost.filter(|vhost| self.context.tracer.has_firehose(*vhost)) {
            let reached = route.queues.iter().chain(route.full().iter().map(|(id, _)| id));
            let names = reached.filter_map(|id| Some(Value::from(self.queues.get(*id)?.spec().name.as_str())));
            firehose::copy_publish(vhost, message, by, &names.collect::<ArrayBuf>(), self.context);
        }
    }

    pub(crate) fn trace_if_unroutable(
        &mut self,
        id: ExchangeId,
        route: &Route,
        message: &Message,
        by: Option<Party<'_>>,
    ) {
        if !route.leads_somewhere() && !route.is_cancellation() {
            self.trace_at(id, Event::new(EventKind::Unroutable), message, by);
        }
    }

    pub(crate) fn trace_at(&mut self, id: ExchangeId, event: Event, message: &Message, by: Option<Party<'_>>) {
        if let Some(exchange) = self.topology.get(id).filter(|_| self.context.tracer.is_on()) {
            trace::record(exchange.owner_in_trace(), event, Some(message), by, self.context);
        }
    }

    /// All that the route will do. `cause` says how the message comes to its queues, where no other event does.
    pub(crate) fn trace_route(
        &mut self,
        route: &Route,
        message: &Message,
        cause: Option<Cause>,
        by: Option<Party<'_>>,
    ) {
        if !self.context.tracer.is_on() {
            return;
        }
        if let Some(extras) = &route.extras {
            self.trace_schedules(extras, message, cause, by);
            self.trace_refusals(extras, message, by);
        }
        for queue in route.queues.iter().filter_map(|id| self.queues.get(*id)).filter(|queue| queue.is_traced()) {
            let event = Event { cause, ..Event::at(EventKind::Enqueued, queue.position_for(message)) };
            if !queue.trace(event, Some(message), by, self.context) {
                return;
            }
        }
    }

    fn trace_schedules(&mut self, extras: &Extras, message: &Message, cause: Option<Cause>, by: Option<Party<'_>>) {
        for (id, timer) in extras.cancels.iter().filter(|(id, _)| extras.holds.iter().all(|(held, ..)| held != id)) {
            let cause = (!extras.is_cancellation).then_some(Cause::Replaced);
            self.trace_at(*id, Event { cause, ..Event::at(EventKind::Cancelled, timer.position()) }, message, by);
        }
        for (id, timer, held) in &extras.holds {
            let event = match extras.cancels.iter().find(|(cancelled, _)| cancelled == id) {
                Some((_, old)) => {
                    Event { next_position: Some(timer.position()), ..Event::at(EventKind::Rescheduled, old.position()) }
                }
                None => Event::at(EventKind::Scheduled, timer.position()),
            };
            self.trace_at(*id, Event { cause, due: Some(timer.due), ..event }, held, by);
        }
    }

    fn trace_refusals(&mut self, extras: &Extras, message: &Message, by: Option<Party<'_>>) {
        let duplicates = extras.duplicates.iter().map(|place| (*place, Event::new(EventKind::Duplicate)));
        let refusal = Event::new(EventKind::Refused).because(Cause::MaxLength);
        for (place, event) in duplicates.chain(extras.full.iter().map(|(id, _)| (Destination::Queue(*id), refusal))) {
            match place {
                Destination::Exchange(id) => self.trace_at(id, event, message, by),
                Destination::Queue(id) if let Some(queue) = self.queues.get(id) => {
                    queue.trace(event, Some(message), by, self.context);
                }
                Destination::Queue(_) => {}
            }
        }
    }
}
