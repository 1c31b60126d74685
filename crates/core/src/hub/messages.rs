//! Publishing, importing and fetching messages.

use super::Hub;
use crate::access::{Actor, Right};
use crate::error::{CommandError, Error, refuse};
use crate::ids::{ExchangeId, Position, QueueId, RequestId, VhostId};
use crate::jobs::{Skip, origin_of};
use crate::message::{Message, is_same_name};
use crate::queue::{Admission, Getter, Pushed, Settlement};
use crate::routing::{Origin, Outcome, Route, Sending};
use crate::schedule::ScheduleOutcome;
use crate::settings::Subject;
use crate::trace::{Cause, Party};
use crate::wait::{Traffic, Waiter};

/// What a publisher wants to be told.
#[derive(Clone, Copy, Default)]
pub(crate) struct Asked {
    pub(crate) mandatory: bool,
    pub(crate) confirm: bool,
}

/// What became of a client's message.
#[derive(Clone, Copy)]
pub(crate) struct Sent {
    pub(crate) outcome: Outcome,
    /// If it was a cancellation that found nothing, why.
    pub(crate) missed: Option<ScheduleOutcome>,
}

impl<'a> Actor<'a> {
    /// Who it is in a trace, if it has no channel.
    pub(crate) fn party(self) -> Party<'a> {
        Party { user: self.user.unwrap_or_default(), ..Party::default() }
    }
}

/// The exchange that a channel last published to, and that its user may publish to.
#[derive(Default)]
pub(crate) struct Target {
    name: Vec<u8>,
    /// With the version of the definitions at which that was found out.
    id: Option<(ExchangeId, u64)>,
    limits_topics: bool,
}

/// A message taken from a queue without a consumer.
#[derive(Clone, Debug)]
pub struct Fetched {
    /// The message.
    pub message: Message,
    /// Its place, by which it is settled.
    pub position: Position,
    /// Whether it may have been delivered before.
    pub redelivered: bool,
    /// How many are ready after it.
    pub remaining: u64,
}

impl Hub {
    /// Publishes a message to the exchange that it names.
    #[doc(hidden)]
    pub fn try_publish(
        &mut self,
        request: RequestId,
        actor: Actor<'_>,
        message: &Message,
    ) -> Result<Outcome, CommandError> {
        let exchange = self.admit(actor, message, &mut Target::default())?;
        self.context.require_room(Traffic::Publish)?;
        Ok(self
            .publish_admitted(Waiter::Request(request), exchange, message, Asked::default(), || actor.party())?
            .outcome)
    }

    /// Refuses a message that the actor may not publish, and otherwise names its exchange.
    #[inline(always)]
    pub(crate) fn admit(&self, actor: Actor<'_>, message: &Message, last: &mut Target) -> Result<ExchangeId, Error> {
        let id = match last.id {
            Some((id, version)) if version == self.router.version() && is_same_name(&last.name, message.exchange()) => {
                id
            }
            _ => self.find_target(actor, message.exchange(), last)?,
        };
        if last.limits_topics {
            self.authorize_key(actor, Right::Write, id, message.routing_key())?;
        }
        if message.has_checked_properties() {
            self.access.check_properties(actor, message)?;
        }
        Ok(id)
    }

    #[cold]
    fn find_target(&self, actor: Actor<'_>, name: &[u8], target: &mut Target) -> Result<ExchangeId, Error> {
        let (vhost, text) = (self.vhost(actor.vhost)?, String::from_utf8_lossy(name));
        let exchange = self.topology.require(self.find_exchange(actor, Right::Write, &text)?)?;
        if exchange.spec().internal {
            refuse!(AccessRefused, "cannot publish to internal {}", vhost.named(Subject::Exchange, &text));
        }
        name.clone_into(&mut target.name);
        target.id = Some((exchange.id(), self.router.version()));
        let is_limited = |user| vhost.permissions().topic_pattern(user, Right::Write, &text).is_some();
        target.limits_topics = exchange.is_topic() && actor.user.is_some_and(is_limited);
        Ok(exchange.id())
    }

    #[inline(always)]
    pub(crate) fn publish_admitted<'a>(
        &mut self,
        waiter: Waiter,
        exchange: ExchangeId,
        message: &Message,
        asked: Asked,
        by: impl FnOnce() -> Party<'a>,
    ) -> Result<Sent, CommandError> {
        match self.router.known_route(exchange, message) {
            Some(route) => Ok(self.publish_routed(exchange, route, message, asked, by)),
            None => self.route_and_publish(waiter, exchange, message, asked, by),
        }
    }

    #[inline(never)]
    fn route_and_publish<'a>(
        &mut self,
        waiter: Waiter,
        exchange: ExchangeId,
        message: &Message,
        asked: Asked,
        by: impl FnOnce() -> Party<'a>,
    ) -> Result<Sent, CommandError> {
        let route = self.sender().find_route(waiter, Sending::new(exchange, message, Origin::Client))?;
        if route.is_direct_reply() || (asked.mandatory && !route.leads_somewhere()) {
            self.context.reserve_output(waiter, message.footprint())?;
        }
        Ok(self.publish_routed(exchange, route, message, asked, by))
    }

    /// Applies the route of a client's message, and counts it at its exchange.
    #[inline(always)]
    pub(crate) fn publish_routed<'a>(
        &mut self,
        id: ExchangeId,
        route: Route,
        message: &Message,
        asked: Asked,
        by: impl FnOnce() -> Party<'a>,
    ) -> Sent {
        if let Some(exchange) = self.topology.get_mut(id) {
            let counts = exchange.counts_mut();
            counts.published += 1;
            counts.confirmed += u64::from(asked.confirm);
            counts.routed += route.queue_count();
            if !route.leads_somewhere() && !route.is_cancellation() {
                counts.returned += u64::from(asked.mandatory);
                counts.unroutable += u64::from(!asked.mandatory);
            }
        }
        self.context.note_published(message);
        if self.context.tracer.is_on() {
            self.sender().watch_publish(id, &route, message, by());
        }
        Sent { missed: route.missed(), outcome: self.sender().apply(route, message) }
    }

    /// Publishes as many of the messages as can go the way of the `last`, which was sent to that target just now.
    #[inline(always)]
    pub(crate) fn publish_run(
        &mut self,
        target: &Target,
        last: &Message,
        messages: impl Iterator<Item = Message>,
        confirm: bool,
    ) -> Option<Pushed> {
        let (id, _) = target.id.filter(|_| !self.context.tracer.is_on())?;
        let [queue] = self.router.known_route(id, last)?.queues[..] else { return None };
        let counts = self.topology.get_mut(id)?.counts_mut();
        let pushed = self.queues.get_mut(queue)?.push_run(last, messages, &mut self.context);
        counts.published += pushed.count;
        counts.routed += pushed.count;
        counts.confirmed += if confirm { pushed.count } else { 0 };
        Some(pushed).filter(|pushed| pushed.count > 0)
    }

    /// Appends messages to a queue, all or none. They are not routed, delayed or dropped as duplicates.
    #[doc(hidden)]
    pub fn try_import(&mut self, actor: Actor<'_>, name: &str, messages: &[Message]) -> Result<(), CommandError> {
        let vhost = self.vhost(actor.vhost)?;
        vhost.authorize(actor, Right::Write, Subject::Exchange, "")?;
        let (id, bytes) = (vhost.queue(name)?, messages.iter().map(|message| message.body().len() as u64).sum());
        messages.iter().try_for_each(|message| self.access.check_properties(actor, message))?;
        if self.queues.require(id)?.admission(messages.len() as u64, bytes)? != Admission::Accept {
            let named = vhost.named(Subject::Queue, name);
            refuse!(PreconditionFailed, "{named} has no room for {} more messages", messages.len());
        }
        self.context.require_room(Traffic::Bulk)?;
        for message in messages {
            let route = Route::to_queue(id, false);
            self.sender().trace_route(&route, message, Some(Cause::Imported), Some(actor.party()));
            self.sender().apply(route, message);
        }
        Ok(())
    }

    /// Takes the next message, as `basic.get` does. Unless `no_ack` is set, it has to be [settled](Self::settle).
    /// The memory for it is the caller's to [reserve](Self::try_reserve).
    #[doc(hidden)]
    pub fn try_fetch(&mut self, id: QueueId, no_ack: bool) -> Result<Option<Fetched>, CommandError> {
        self.try_fetch_as(None, id, no_ack)
    }

    /// The same, with a user for the trace to name.
    #[doc(hidden)]
    pub fn try_fetch_as(
        &mut self,
        user: Option<&str>,
        id: QueueId,
        no_ack: bool,
    ) -> Result<Option<Fetched>, CommandError> {
        let party = Party { user: user.unwrap_or_default(), ..Party::default() };
        let getter = Getter { waiter: None, settles_at_once: no_ack, party };
        let Some((message, delivery)) = self.queues.get_message(id, getter, &mut self.context)? else {
            return Ok(None);
        };
        Ok(Some(Fetched {
            message: delivery.show(message),
            position: delivery.position,
            redelivered: delivery.redelivered,
            remaining: self.queues.require(id)?.depth().ready,
        }))
    }

    /// Ends the delivery of a fetched message.
    pub fn settle(&mut self, id: QueueId, fetched: &Fetched, settlement: Settlement) {
        if let Some(queue) = self.queues.get_mut(id) {
            queue.settle(fetched.position, fetched.message.body().len() as u32, settlement, &mut self.context);
        }
    }

    /// The one queue that a parked message came from.
    pub fn origin_of(&mut self, vhost: VhostId, message: &Message) -> Result<QueueId, Skip> {
        origin_of(&mut self.sender(), vhost, message)
    }
}
