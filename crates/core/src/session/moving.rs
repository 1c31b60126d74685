//! The `x-move` extension, by which a message from another broker enters one queue exactly as it was.
//!
//! A passive `queue.declare` with `x-move` set to `in` turns a channel's later publishes into moves. With
//! `relay` the queue's deduplication and a message's delay apply too, and with `relay-overflow` so does `drop-head`.
//! With `out`, it tells how much a queue holds that an ordinary declaration does not count. `docs/migrating.md` has
//! the contract.

use weirmq_wire::{Method, Value};

use super::Link;
use super::publisher::{ChannelParts, Mode, Publisher};
use crate::access::{Actor, Right};
use crate::error::{CommandError, Error, refuse};
use crate::hub::Hub;
use crate::ids::QueueId;
use crate::message::{Message, Parts};
use crate::queue::Queue;
use crate::routing::{Origin, Route, Sending};
use crate::schedule::ScheduleHeaders;
use crate::settings::Subject;
use crate::storage::BatchIndex;
use crate::trace::Cause;
use crate::wait::Traffic;

/// The argument of the declaration.
pub(super) const MOVE: &str = "x-move";

/// The queue that a channel moves its messages into.
#[derive(Clone, Copy)]
pub(super) struct MoveTarget {
    queue: QueueId,
    is_relay: bool,
    /// Whether a full queue drops its first message for a new one, as it does for a publisher.
    may_displace: bool,
}

impl MoveTarget {
    /// Only an exchange can delay a message. So one that a relay is to delay is addressed to the queue by way of the
    /// default exchange, and is then an ordinary publish. Returns whether this is one.
    #[cold]
    #[inline(never)]
    pub(super) fn diverts(self, message: &mut Message, hub: &Hub) -> bool {
        let is_scheduling = self.is_relay && ScheduleHeaders::of(message.headers()).delays_or_cancels();
        let Some(queue) = hub.queue(self.queue).filter(|_| is_scheduling) else { return false };
        *message = Parts { exchange: b"", routing_key: queue.spec().name.as_bytes(), ..message.parts() }.assemble();
        true
    }

    fn displaces_in(self, queue: &Queue) -> bool {
        self.may_displace && !queue.may_refuse()
    }

    /// Nothing, if the message does not fit.
    fn route(self, link: &Link, message: &Message, hub: &mut Hub) -> Result<Option<Route>, CommandError> {
        let queue = hub.queues.require(self.queue)?;
        let has_space = queue.has_space_for(1, message.body().len() as u64)? || self.displaces_in(queue);
        if queue.deduplication().is_some() {
            let sending = Sending::new(hub.vhost(link.vhost)?.exchange("")?, message, Origin::Move(self.queue));
            let route = hub.sender().find_route(link.waiter(), sending)?;
            let is_duplicate = route.queue_count() == 0;
            if (is_duplicate && self.is_relay) || (!is_duplicate && has_space) {
                return Ok(Some(route));
            }
        }
        Ok(has_space.then(|| Route::to_queue(self.queue, false)))
    }
}

impl Publisher {
    /// Carries out such a declaration, and returns its answer.
    pub(super) fn declare_move<'a>(
        &mut self,
        name: &'a str,
        direction: Value<'_>,
        link: &Link,
        hub: &Hub,
    ) -> Result<Method<'a>, CommandError> {
        let (actor, vhost) = (link.actor(), hub.vhost(link.vhost)?);
        let (queue, count) = match direction.as_str() {
            Some(word @ ("in" | "relay" | "relay-overflow")) => {
                if !matches!(self.mode, Mode::Confirm(_)) {
                    refuse!(PreconditionFailed, "a move needs confirms: send confirm.select first");
                }
                vhost.authorize(actor, Right::Write, Subject::Exchange, "")?;
                let queue = hub.queues.require(vhost.queue(name)?)?;
                // So the mover takes nothing from its source during an alarm.
                hub.context.require_room(Traffic::Publish)?;
                let move_target =
                    MoveTarget { queue: queue.id(), is_relay: word != "in", may_displace: word == "relay-overflow" };
                self.moves_into = Some(move_target);
                (queue, if move_target.displaces_in(queue) { u64::MAX } else { queue.vacancies() })
            }
            Some("out") => {
                let queue = hub.queues.require(hub.find_queue(actor, Some(Right::Read), name)?)?;
                let depth = queue.depth();
                if queue.controls().paused && depth.ready > 0 {
                    refuse!(PreconditionFailed, "{} is paused", vhost.named(Subject::Queue, name));
                }
                (queue, depth.ready + depth.retrying + depth.dead_letters_pending)
            }
            _ => refuse!(PreconditionFailed, "{MOVE} must be in, relay, relay-overflow or out, got {direction}"),
        };
        let [message_count, consumer_count] =
            [count, queue.consumer_count() as u64].map(|count| count.try_into().unwrap_or(u32::MAX));
        Ok(Method::QueueDeclareOk { queue: name, message_count, consumer_count })
    }

    /// `basic.publish` on a channel that moves messages into a queue.
    #[cold]
    #[inline(never)]
    pub(super) fn move_in(
        &mut self,
        move_target: MoveTarget,
        message: &Message,
        sides: ChannelParts<'_>,
        hub: &mut Hub,
    ) -> Result<(), CommandError> {
        let actor = sides.link.actor();
        hub.vhost(actor.vhost)?.authorize(actor, Right::Write, Subject::Exchange, "")?;
        authorize_claims(actor, message, hub)?;
        let route = move_target.route(sides.link, message, hub)?;
        let (is_accepted, mut after) = (route.is_some(), BatchIndex::default());
        if let Some(route) = route {
            hub.context.memory.add_published(message.footprint());
            hub.sender().trace_route(&route, message, Some(Cause::Imported), Some(sides.link.party(sides.channel)));
            if hub.sender().apply(route, message).journaled {
                after = hub.await_sync();
            }
        }
        sides.deliveries.counts.published += 1;
        self.confirm(after, is_accepted, sides, hub);
        Ok(())
    }
}

/// Consumers trust a message's exchange, key and user, so it may claim only what the actor could have published.
pub(crate) fn authorize_claims(actor: Actor<'_>, message: &Message, hub: &Hub) -> Result<(), Error> {
    let (vhost, exchange) = (hub.vhost(actor.vhost)?, String::from_utf8_lossy(message.exchange()));
    vhost.authorize(actor, Right::Write, Subject::Exchange, &exchange)?;
    vhost.authorize_topic(actor, Right::Write, &exchange, message.routing_key())?;
    if !message.has_checked_properties() {
        return Ok(());
    }
    // An administrator could give themselves the tag `impersonator` anyway.
    hub.access.check_properties(Actor { user: actor.user.filter(|_| !hub.is_administrator(actor)), ..actor }, message)
}
