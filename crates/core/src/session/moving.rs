//! The `x-move` extension, by which a message from another broker enters one queue exactly as it was.
//!
//! A passive `queue.declare` with `x-move` set to `in` turns a channel's later publishes into moves. With `out`, it
//! tells how much a queue holds that an ordinary declaration does not count. `docs/migrating.md` has the contract.

use weirmq_wire::{Method, Value};

use super::Link;
use super::publisher::{Mode, Publisher, Sides};
use crate::access::{Actor, Right};
use crate::error::{CommandError, Error, refuse};
use crate::hub::Hub;
use crate::ids::QueueId;
use crate::message::Message;
use crate::routing::Route;
use crate::settings::Subject;
use crate::storage::BatchIndex;
use crate::wait::Traffic;

/// The argument of the declaration.
pub(super) const MOVE: &str = "x-move";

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
            Some("in") => {
                if !matches!(self.mode, Mode::Confirm(_)) {
                    refuse!(PreconditionFailed, "a move needs confirms: send confirm.select first");
                }
                vhost.authorize(actor, Right::Write, Subject::Exchange, "")?;
                let queue = hub.queues.require(vhost.queue(name)?)?;
                // So the mover takes nothing from its source during an alarm.
                hub.context.require_room(Traffic::Publish)?;
                self.moves_into = Some(queue.id());
                (queue, queue.vacancies())
            }
            Some("out") => {
                let queue = hub.queues.require(hub.find_queue(actor, Some(Right::Read), name)?)?;
                let depth = queue.depth();
                if queue.controls().paused && depth.ready > 0 {
                    refuse!(PreconditionFailed, "{} is paused", vhost.named(Subject::Queue, name));
                }
                (queue, depth.ready + depth.retrying + depth.dead_letters_pending)
            }
            _ => refuse!(PreconditionFailed, "{MOVE} must be \"in\" or \"out\", got {direction}"),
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
        id: QueueId,
        message: &Message,
        sides: Sides<'_>,
        hub: &mut Hub,
    ) -> Result<(), CommandError> {
        let actor = sides.link.actor();
        hub.vhost(actor.vhost)?.authorize(actor, Right::Write, Subject::Exchange, "")?;
        authorize_claims(actor, message, hub)?;
        // Whatever the queue's overflow says: a move must not displace what is there.
        let has_space = hub.queues.require(id)?.has_space_for(1, message.body().len() as u64)?;
        let mut after = BatchIndex::default();
        if has_space {
            hub.context.memory.add_published(message.footprint());
            if hub.sender().apply(Route::to_queue(id, false), message).journaled {
                after = hub.await_sync();
            }
        }
        sides.deliveries.counts.published += 1;
        if let Mode::Confirm(tag) = &mut self.mode {
            *tag += 1;
            hub.context.activity.confirms_asked += 1;
            sides.replies.confirm(after, *tag, has_space);
            sides.deliveries.counts.confirmed += 1;
        }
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
