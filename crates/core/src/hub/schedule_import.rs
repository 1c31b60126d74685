//! Taking in the scheduled messages of another broker, with their ids and due times.

use super::Hub;
use crate::access::{Actor, Right};
use crate::error::{CommandError, refuse};
use crate::ids::RequestId;
use crate::message::Message;
use crate::routing::{Extras, Needs, Route};
use crate::schedule::{self, IdState, Rule, ScheduleEntry, ScheduleHeaders};
use crate::session::authorize_claims;
use crate::storage::{Key, KeyCache, Lookup};
use crate::time::{MAX_DELAY_MS, Timestamp};
use crate::trace::Cause;
use crate::wait::{Traffic, Waiter};

impl Hub {
    /// Has an exchange hold messages until they are due, all or none. One whose id is pending there already is passed
    /// over, so an import can be repeated. Returns how many it has taken.
    #[doc(hidden)]
    pub fn try_import_scheduled(
        &mut self,
        request: RequestId,
        actor: Actor<'_>,
        name: &str,
        messages: &[(Timestamp, Message)],
    ) -> Result<usize, CommandError> {
        let exchange = self.find_exchange(actor, Right::Write, name)?;
        let (waiter, now) = (Waiter::Request(request), self.now().wall);
        if self.topology.require(exchange)?.spec().internal && !self.is_administrator(actor) {
            refuse!(AccessRefused, "only an administrator may schedule messages on the internal exchange '{name}'");
        }
        let (mut keys, mut needs) = (Vec::with_capacity(messages.len()), Needs::default());
        for (due, message) in messages {
            authorize_claims(actor, message, self)?;
            self.authorize_key(actor, Right::Write, exchange, message.routing_key())?;
            if *due > now.after(MAX_DELAY_MS) {
                refuse!(PreconditionFailed, "the due time {} is beyond the limit of 10 years", due.0);
            }
            let asked = ScheduleHeaders::of(message.headers());
            let key = asked.id()?.map(|id| Key::schedule(exchange, id.as_bytes()));
            match key.as_ref().map(|key| self.keys.get(waiter, key, now)) {
                None | Some(Lookup::Known(_)) => {}
                Some(Lookup::Unreadable(reason)) => return Err(KeyCache::unreadable(reason).into()),
                Some(Lookup::Reading(lookup)) => needs.lookup = needs.lookup.max(Some(lookup)),
                Some(Lookup::Unknown) => needs.keys.extend(key.clone()),
            }
            keys.push((key, asked.rule()?));
        }
        if !needs.is_empty() {
            return Err(self.sender().request(waiter, needs).into());
        }
        self.context.require_room(Traffic::Bulk)?;
        let mut taken = 0;
        for ((due, message), (key, rule)) in messages.iter().zip(keys) {
            let schedule = self.topology.require(exchange)?.schedule();
            let known = key.as_ref().map(|key| self.keys.get(waiter, key, now));
            let stored = if let Some(Lookup::Known(stored)) = known { stored } else { None };
            let id_state = IdState::new(stored, |timer| schedule.is_pending(timer), schedule, now);
            if id_state.pending().is_some() {
                continue;
            }
            let held = rule.map_or_else(|| message.clone(), |rule| rule.mark(message));
            // A rule that is overdue keeps its time, since its later ticks follow from that.
            let due = if Rule::of(&held).is_some() {
                (*due).max(Timestamp(now.0.saturating_sub(MAX_DELAY_MS)))
            } else {
                now.max(*due)
            };
            let timer = schedule::timer(due, schedule.next_sequence());
            let keys = Vec::from_iter(key.map(|key| (key, ScheduleEntry::pending(timer, &held, id_state.entry))));
            let route = Route::with_extras(Extras { holds: vec![(exchange, timer, held)], keys, ..Extras::default() });
            self.sender().trace_route(&route, message, Some(Cause::Imported), Some(actor.party()));
            self.sender().apply(route, message);
            taken += 1;
        }
        Ok(taken)
    }

    pub(crate) fn is_administrator(&self, actor: Actor<'_>) -> bool {
        actor.user.is_none_or(|name| self.users().get(name).is_some_and(|user| user.has_tag("administrator")))
    }
}
