//! An operator's commands on scheduled messages.

use super::Hub;
use crate::access::{Actor, Right};
use crate::error::{CommandError, Error, refuse};
use crate::ids::{ExchangeId, RequestId};
use crate::message::Message;
use crate::routing::{Extras, Needs, Route};
use crate::schedule::{self, ScheduleEntry};
use crate::storage::{Key, KeyCache, KeyEntry, Lookup, TimerKey};
use crate::time::{MAX_DELAY_MS, Timestamp};
use crate::wait::{Traffic, Wait, Waiter};

const MAX_ID_BYTES: usize = 255;

/// A scheduled message, by the names that an operator knows.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct ScheduledName<'a> {
    /// The exchange that holds it.
    pub exchange: &'a str,
    /// Its `x-schedule-id`.
    pub id: &'a str,
}

impl Hub {
    /// The exchange and the timer of a pending message. One that is already due is a 404: too late.
    #[doc(hidden)]
    pub fn try_find_scheduled(
        &mut self,
        request: RequestId,
        actor: Actor<'_>,
        right: Right,
        ScheduledName { exchange, id }: ScheduledName<'_>,
    ) -> Result<(ExchangeId, TimerKey), CommandError> {
        let exchange = self.topology.require(self.find_exchange(actor, right, exchange)?)?;
        let (key, waiter, now) =
            (Key::schedule(exchange.id(), id.as_bytes()), Waiter::Request(request), self.now().wall);
        let entry = match self.keys.get(waiter, &key, now) {
            _ if id.len() > MAX_ID_BYTES => refuse!(NotFound, "no message with the id '{id}' is pending"),
            Lookup::Known(entry) => entry.and_then(ScheduleEntry::from_entry),
            Lookup::Unreadable(reason) => return Err(KeyCache::unreadable(reason).into()),
            Lookup::Reading(lookup) => return Err(Wait::Keys(lookup).into()),
            Lookup::Unknown => {
                return Err(self.sender().request(waiter, Needs { keys: vec![key], lookup: None }).into());
            }
        };
        let Some(entry) = entry.filter(|entry| exchange.schedule().is_pending(entry.timer)) else {
            if right == Right::Write && exchange.schedule().is_behind(now) {
                self.keys.put(key, KeyEntry::erased(now), &mut self.context);
            }
            refuse!(NotFound, "no message with the id '{id}' is pending");
        };
        self.authorize_key(actor, right, exchange.id(), entry.routing_key)?;
        Ok((exchange.id(), entry.timer))
    }

    /// Cancels a pending message.
    #[doc(hidden)]
    pub fn try_cancel_scheduled(
        &mut self,
        request: RequestId,
        actor: Actor<'_>,
        name: ScheduledName<'_>,
    ) -> Result<(), CommandError> {
        let (id, timer) = self.try_find_scheduled(request, actor, Right::Write, name)?;
        if let Some(exchange) = self.topology.get_mut(id) {
            exchange.schedule_mut().remove(timer, &mut self.context);
        }
        Ok(())
    }

    /// Gives a message that has been read another due time. Returns false if its id has come to name another since.
    #[doc(hidden)]
    pub fn try_reschedule(
        &mut self,
        request: RequestId,
        actor: Actor<'_>,
        name: ScheduledName<'_>,
        (read, message): (TimerKey, &Message),
        due: Timestamp,
    ) -> Result<bool, CommandError> {
        let (exchange, old_timer) = self.try_find_scheduled(request, actor, Right::Write, name)?;
        let now = self.now().wall;
        if due > now.after(MAX_DELAY_MS) {
            refuse!(PreconditionFailed, "the due time is beyond the limit of 10 years");
        } else if old_timer != read {
            return Ok(false);
        }
        self.context.require_room(Traffic::Move)?;
        let timer = schedule::timer(due.max(now), self.topology.require(exchange)?.schedule().next_sequence());
        let entry = ScheduleEntry { timer, routing_key: message.routing_key() }.to_entry();
        let extras = Extras {
            cancels: vec![(exchange, old_timer)],
            holds: vec![(exchange, timer, message.clone())],
            keys: vec![(Key::schedule(exchange, name.id.as_bytes()), entry)],
            ..Extras::default()
        };
        self.sender().apply(Route { extras: Some(Box::new(extras)), ..Route::default() }, message);
        Ok(true)
    }

    /// Cancels all the pending messages of an exchange.
    pub fn purge_scheduled(&mut self, actor: Actor<'_>, name: &str) -> Result<(), Error> {
        let id = self.find_exchange(actor, Right::Write, name)?;
        if let Some(exchange) = self.topology.get_mut(id) {
            exchange.schedule_mut().purge(&mut self.context);
        }
        Ok(())
    }
}
