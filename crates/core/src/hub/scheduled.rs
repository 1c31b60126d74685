//! An operator's commands on scheduled messages.

use super::Hub;
use crate::access::{Actor, Right};
use crate::error::{Error, Failure, refuse};
use crate::ids::ExchangeId;
use crate::message::Message;
use crate::schedule::Ticket;
use crate::settings::Subject;
use crate::storage::{Key, TimerKey};
use crate::time::{MAX_DELAY_MS, Timestamp};

impl Hub {
    /// The exchange of this name, if the actor has `right` on it.
    pub fn find_exchange(&self, actor: Actor<'_>, right: Right, name: &str) -> Result<ExchangeId, Error> {
        let vhost = self.vhost(actor.vhost)?;
        vhost.authorize(actor, right, Subject::Exchange, name)?;
        vhost.exchange(name)
    }

    /// The exchange and the timer of the pending message with this id. One that is already due is a 404: too late.
    pub fn find_scheduled(
        &mut self,
        actor: Actor<'_>,
        right: Right,
        name: &str,
        id: &str,
    ) -> Result<(ExchangeId, TimerKey), Failure> {
        let exchange = &self.exchanges[&self.find_exchange(actor, right, name)?];
        let (key, now) = (Key::schedule(exchange.id, id.as_bytes()), self.context.now.wall);
        let entry = if id.len() <= 255 { self.keys.get(&key, now)? } else { None };
        let ticket = entry.and_then(Ticket::from_entry).filter(|ticket| exchange.schedule.is_pending(ticket.timer));
        let Some(ticket) = ticket else {
            if right == Right::Write && id.len() <= 255 && exchange.schedule.is_behind(now) {
                self.keys.erase(key, &mut self.context);
            }
            refuse!(NotFound, "no message with the id '{id}' is pending");
        };
        let (found, routing_key) = ((exchange.id, ticket.timer), ticket.routing_key.to_vec());
        self.authorize_key(actor, right, found.0, &routing_key)?;
        Ok(found)
    }

    /// Refuses an actor whose topic permission on the exchange does not cover the routing key.
    pub fn authorize_key(
        &self,
        actor: Actor<'_>,
        right: Right,
        id: ExchangeId,
        routing_key: &[u8],
    ) -> Result<(), Error> {
        let Some(exchange) = self.exchanges.get(&id).filter(|exchange| exchange.is_topic()) else { return Ok(()) };
        self.vhost(actor.vhost)?.authorize_topic(actor, right, &exchange.spec.name, routing_key)
    }

    /// Cancels the pending message with this id.
    pub fn cancel_scheduled(&mut self, actor: Actor<'_>, name: &str, id: &str) -> Result<(), Failure> {
        let (exchange, timer) = self.find_scheduled(actor, Right::Write, name, id)?;
        self.exchanges.get_mut(&exchange).expect("it has just been found").schedule.remove(timer, &mut self.context);
        Ok(())
    }

    /// Gives a message that has been read another due time. Returns false if its id has come to name another since.
    pub fn reschedule(
        &mut self,
        actor: Actor<'_>,
        name: &str,
        id: &str,
        (read, message): (TimerKey, &Message),
        due: Timestamp,
    ) -> Result<bool, Failure> {
        let (exchange, timer) = self.find_scheduled(actor, Right::Write, name, id)?;
        let now = self.context.now.wall;
        if due > now.after(MAX_DELAY_MS) {
            refuse!(PreconditionFailed, "the due time is beyond the limit of 10 years");
        } else if timer != read {
            return Ok(false);
        } else if self.context.is_swamped() {
            return Err(Failure::Stalled);
        }
        let schedule = &mut self.exchanges.get_mut(&exchange).expect("it has just been found").schedule;
        schedule.remove(timer, &mut self.context);
        let ticket = Ticket {
            timer: schedule.add(due.max(now), message.clone(), &mut self.context),
            routing_key: message.routing_key(),
        };
        self.keys.put(Key::schedule(exchange, id.as_bytes()), ticket.to_entry(), &mut self.context);
        Ok(true)
    }

    /// Cancels all the pending messages of an exchange.
    pub fn purge_scheduled(&mut self, actor: Actor<'_>, name: &str) -> Result<(), Error> {
        let exchange = self.find_exchange(actor, Right::Write, name)?;
        self.exchanges.get_mut(&exchange).expect("it has just been found").schedule.purge(&mut self.context);
        Ok(())
    }
}
