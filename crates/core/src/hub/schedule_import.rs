//! Taking in the scheduled messages of another broker, with their ids and due times.

use super::Hub;
use crate::access::{Actor, Right};
use crate::error::{CommandError, refuse};
use crate::ids::RequestId;
use crate::message::Message;
use crate::routing::{Extras, Needs, Route};
use crate::schedule::{self, ScheduleEntry, ScheduleHeaders};
use crate::session::authorize_claims;
use crate::storage::{Key, KeyCache, Lookup};
use crate::time::{MAX_DELAY_MS, Timestamp};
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
            let key = ScheduleHeaders::of(message.headers()).id()?.map(|id| Key::schedule(exchange, id.as_bytes()));
            match key.as_ref().map(|key| self.keys.get(waiter, key, now)) {
                None | Some(Lookup::Known(_)) => {}
                Some(Lookup::Unreadable(reason)) => return Err(KeyCache::unreadable(reason).into()),
                Some(Lookup::Reading(lookup)) => needs.lookup = needs.lookup.max(Some(lookup)),
                Some(Lookup::Unknown) => needs.keys.extend(key.clone()),
            }
            keys.push(key);
        }
        if !needs.is_empty() {
            return Err(self.sender().request(waiter, needs).into());
        }
        self.context.require_room(Traffic::Bulk)?;
        let mut taken = 0;
        for ((due, message), key) in messages.iter().zip(keys) {
            let schedule = self.topology.require(exchange)?.schedule();
            if let Some(Lookup::Known(Some(entry))) = key.as_ref().map(|key| self.keys.get(waiter, key, now))
                && ScheduleEntry::from_entry(entry).is_some_and(|entry| schedule.is_pending(entry.timer))
            {
                continue;
            }
            let timer = schedule::timer(now.max(*due), schedule.next_sequence());
            let entry = ScheduleEntry { timer, routing_key: message.routing_key() }.to_entry();
            let (holds, keys) = (vec![(exchange, timer, message.clone())], Vec::from_iter(key.map(|key| (key, entry))));
            let extras = Some(Box::new(Extras { holds, keys, ..Extras::default() }));
            self.sender().apply(Route { extras, ..Route::default() }, message);
            taken += 1;
        }
        Ok(taken)
    }

    pub(crate) fn is_administrator(&self, actor: Actor<'_>) -> bool {
        actor.user.is_none_or(|name| self.users().get(name).is_some_and(|user| user.has_tag("administrator")))
    }
}
