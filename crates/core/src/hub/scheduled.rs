//! An operator's commands on scheduled messages.

use weirmq_wire::{Properties, TableBuf};

use super::Hub;
use crate::access::{Actor, Right};
use crate::error::{CommandError, Error, refusal, refuse};
use crate::ids::{ExchangeId, RequestId};
use crate::message::{Message, Parts};
use crate::routing::{Extras, Needs, Route};
use crate::schedule::{self, IdState, MAX_ID_BYTES, Rule, SCHEDULE_ID, ScheduleEntry, ScheduleOutcome};
use crate::storage::{IdEntry, Key, KeyCache, Lookup, TimerKey};
use crate::time::{MAX_DELAY_MS, Timestamp};
use crate::trace::{self, Cause};
use crate::wait::{Traffic, Wait, Waiter};

/// A scheduled message, by the names that an operator knows.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct ScheduledName<'a> {
    /// The exchange that holds it.
    pub exchange: &'a str,
    /// Its `x-schedule-id`.
    pub id: &'a str,
}

/// A message that can still be cancelled.
pub(super) struct Pending {
    pub(super) exchange: ExchangeId,
    pub(super) timer: TimerKey,
    /// What is stored under its id.
    pub(super) entry: IdEntry,
}

impl Hub {
    /// The exchange and the timer of a pending message. One that is already due is a 404: too late.
    #[doc(hidden)]
    pub fn try_find_scheduled(
        &mut self,
        request: RequestId,
        actor: Actor<'_>,
        right: Right,
        name: ScheduledName<'_>,
    ) -> Result<(ExchangeId, TimerKey), CommandError> {
        self.try_find_pending(request, actor, right, name).map(|pending| (pending.exchange, pending.timer))
    }

    pub(super) fn try_find_pending(
        &mut self,
        request: RequestId,
        actor: Actor<'_>,
        right: Right,
        name: ScheduledName<'_>,
    ) -> Result<Pending, CommandError> {
        self.try_look_up(request, actor, right, name)?.map_err(|outcome| {
            let why = match outcome {
                ScheduleOutcome::Cancelled => ": it has been cancelled",
                ScheduleOutcome::Released => ": it has been released",
                ScheduleOutcome::Unknown => "",
            };
            refusal!(NotFound, "no message with the id '{}' is pending{why}", name.id).into()
        })
    }

    /// Why no message with this id is pending, if so.
    #[doc(hidden)]
    pub fn try_find_outcome(
        &mut self,
        request: RequestId,
        actor: Actor<'_>,
        right: Right,
        name: ScheduledName<'_>,
    ) -> Result<Option<ScheduleOutcome>, CommandError> {
        Ok(self.try_look_up(request, actor, right, name)?.err())
    }

    fn try_look_up(
        &mut self,
        request: RequestId,
        actor: Actor<'_>,
        right: Right,
        ScheduledName { exchange, id }: ScheduledName<'_>,
    ) -> Result<Result<Pending, ScheduleOutcome>, CommandError> {
        let exchange = self.topology.require(self.find_exchange(actor, right, exchange)?)?;
        let (key, waiter, now) =
            (Key::schedule(exchange.id(), id.as_bytes()), Waiter::Request(request), self.now().wall);
        let stored = match self.keys.get(waiter, &key, now) {
            _ if id.len() > MAX_ID_BYTES => return Ok(Err(ScheduleOutcome::Unknown)),
            Lookup::Known(stored) => stored,
            Lookup::Unreadable(reason) => return Err(KeyCache::unreadable(reason).into()),
            Lookup::Reading(lookup) => return Err(Wait::Keys(lookup).into()),
            Lookup::Unknown => {
                return Err(self.sender().request(waiter, Needs { keys: vec![key], lookup: None }).into());
            }
        };
        let schedule = exchange.schedule();
        let id_state = IdState::new(stored, |timer| schedule.is_pending(timer), schedule, now);
        if let Some((pending, entry)) = id_state.pending().zip(stored) {
            self.authorize_key(actor, right, exchange.id(), pending.routing_key)?;
            return Ok(Ok(Pending { exchange: exchange.id(), timer: pending.timer, entry: entry.clone() }));
        }
        let outcome = id_state.outcome.unwrap_or(ScheduleOutcome::Unknown);
        if let Some(entry) = id_state.too_late(now).filter(|_| right == Right::Write) {
            self.keys.put(key, entry, &mut self.context);
        }
        Ok(Err(outcome))
    }

    /// Cancels a pending message.
    #[doc(hidden)]
    pub fn try_cancel_scheduled(
        &mut self,
        request: RequestId,
        actor: Actor<'_>,
        name: ScheduledName<'_>,
    ) -> Result<(), CommandError> {
        let Pending { exchange, timer, entry } = self.try_find_pending(request, actor, Right::Write, name)?;
        let entry = ScheduleEntry::decode(&entry);
        let keys =
            vec![(Key::schedule(exchange, name.id.as_bytes()), ScheduleEntry::cancelled(self.now().wall, entry))];
        let extras = Extras { is_cancellation: true, cancels: vec![(exchange, timer)], keys, ..Extras::default() };
        // What a publisher would send to the same end, for the trace to name.
        let headers = TableBuf::new().with(SCHEDULE_ID, name.id);
        let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
        let (exchange, routing_key) = (name.exchange.as_bytes(), entry.map_or(&[][..], |entry| entry.routing_key));
        self.change_schedule(
            extras,
            &Parts { exchange, routing_key, properties, ..Parts::default() }.assemble(),
            actor,
        );
        Ok(())
    }

    fn change_schedule(&mut self, extras: Extras, message: &Message, actor: Actor<'_>) {
        let route = Route::with_extras(extras);
        self.sender().trace_route(&route, message, None, Some(actor.party()));
        self.sender().apply(route, message);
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
        let Pending { exchange, timer: old_timer, entry } =
            self.try_find_pending(request, actor, Right::Write, name)?;
        let now = self.now().wall;
        if due > now.after(MAX_DELAY_MS) {
            refuse!(PreconditionFailed, "the due time is beyond the limit of 10 years");
        } else if old_timer != read {
            return Ok(false);
        } else if Rule::of(message).is_some_and(|rule| !rule.reaches(due.max(now))) {
            refuse!(PreconditionFailed, "the due time is after the rule's x-schedule-until");
        }
        self.context.require_room(Traffic::Move)?;
        let timer = schedule::timer(due.max(now), self.topology.require(exchange)?.schedule().next_sequence());
        let entry = ScheduleEntry::pending(timer, message, ScheduleEntry::decode(&entry));
        let extras = Extras {
            cancels: vec![(exchange, old_timer)],
            holds: vec![(exchange, timer, message.clone())],
            keys: vec![(Key::schedule(exchange, name.id.as_bytes()), entry)],
            ..Extras::default()
        };
        self.change_schedule(extras, message, actor);
        Ok(true)
    }

    /// Cancels all the pending messages of an exchange.
    pub fn purge_scheduled(&mut self, actor: Actor<'_>, name: &str) -> Result<(), Error> {
        let id = self.find_exchange(actor, Right::Write, name)?;
        if let Some(exchange) = self.topology.get_mut(id) {
            trace::record_emptying(exchange.owner_in_trace(), Cause::Purged, &mut self.context);
            exchange.schedule_mut().purge(&mut self.context);
        }
        Ok(())
    }
}
