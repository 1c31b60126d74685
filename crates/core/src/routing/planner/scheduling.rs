//! What a message's headers ask of an exchange's schedule: to hold it, to repeat it, to replace or cancel another.

use super::{Origin, Planner};
use crate::error::{Error, refuse};
use crate::message::Message;
use crate::routing::Exchange;
use crate::schedule::{self, Delay, Delays, IdState, RULE_STEPS, Rule, SCHEDULE_ID, ScheduleEntry, ScheduleHeaders};
use crate::storage::{Key, TimerKey};
use crate::time::{MAX_DELAY_MS, Timestamp};

/// A schedule id, and what it has stood for until this message.
struct Name<'a> {
    key: Key,
    id_state: IdState<'a>,
}

impl<'a> Planner<'a> {
    /// Cancels the pending message with this id, or notes why there is none.
    pub(super) fn cancel(&mut self, exchange: &'a Exchange, id: &str) -> Result<(), Error> {
        let (Name { key, id_state }, now) = (self.name(exchange, id)?, self.network.now);
        // This plan is given up for one that knows the id.
        if !self.needs.is_empty() {
            return Ok(());
        }
        let extras = self.route.extras_mut();
        (extras.is_cancellation, extras.missed) = (true, id_state.outcome);
        let entry = match id_state.pending() {
            Some(pending) => {
                extras.cancels.push((exchange.id(), pending.timer));
                Some(ScheduleEntry::cancelled(now, Some(pending)))
            }
            None => id_state.too_late(now),
        };
        extras.keys.extend(entry.map(|entry| (key, entry)));
        Ok(())
    }

    /// Returns whether the exchange holds the message.
    pub(super) fn schedule(
        &mut self,
        exchange: &'a Exchange,
        message: &Message,
        asked: &ScheduleHeaders<'_>,
        heeded: Delays,
    ) -> Result<bool, Error> {
        let (now, is_from_client) = (self.network.now, self.sending.origin == Origin::Client);
        let delay = asked.delay(heeded, now).or_else(|error| if is_from_client { Err(error) } else { Ok(None) })?;
        let rule = if heeded.options { asked.rule()? } else { None };
        let may_be_named = heeded.options || (is_from_client && delay.is_some());
        let name = match if may_be_named { asked.id()? } else { None } {
            Some(id) => self.replace(exchange, id, asked.is_tick() && rule.is_none())?,
            None => None,
        };
        if rule.is_some() || delay.is_some() {
            *self.steps += 2 + self.sending.body_bytes / 1024;
        }
        match (rule, delay) {
            // This plan is given up for one that knows the ids, so a copy of the message would be wasted.
            (None, Some(delay)) if delay.due > now && !self.needs.is_empty() => {}
            (Some(rule), _) => {
                let due = self.first_tick(&rule, delay, name.as_ref()).ok_or_else(|| asked.never_fires())?;
                let spent = delay.map(|delay| delay.spend(message));
                self.hold(exchange, due, rule.mark(spent.as_ref().unwrap_or(message)), name);
            }
            (None, Some(delay)) if delay.due > now => self.hold(exchange, delay.due, delay.spend(message), name),
            (None, _) => {
                self.pass(message, delay, name);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The same rule again keeps its due time.
    fn first_tick(&mut self, rule: &Rule, delay: Option<Delay>, name: Option<&Name<'_>>) -> Option<Timestamp> {
        *self.steps += RULE_STEPS;
        let (now, pending) = (self.network.now, name.and_then(|name| name.id_state.pending()));
        let same = pending.filter(|pending| pending.fingerprint() == Some(rule.fingerprint()));
        let kept = same.map(|same| same.timer.due).filter(|due| rule.reaches(*due));
        kept.or_else(|| rule.first(delay.map(|delay| delay.due), now)).filter(|due| *due <= now.after(MAX_DELAY_MS))
    }

    fn hold(&mut self, exchange: &Exchange, due: Timestamp, held: Message, name: Option<Name<'_>>) {
        let planned = self.network.uncommitted.and_then(|uncommitted| uncommitted.next_sequence(exchange.id()));
        let timer = schedule::timer(due, planned.unwrap_or(exchange.schedule().next_sequence()));
        let extras = self.route.extras_mut();
        extras.keys.extend(name.map(|name| (name.key, ScheduleEntry::pending(timer, &held, name.id_state.entry))));
        extras.holds.push((exchange.id(), timer, held));
    }

    /// The message goes on at once, so its id counts as released.
    fn pass(&mut self, message: &Message, delay: Option<Delay>, name: Option<Name<'_>>) {
        let now = self.network.now;
        if let Some(delay) = delay {
            self.route.extras_mut().message = Some(delay.spend(message));
        }
        let Some(Name { key, id_state }) = name else { return };
        let is_known = delay.is_some() || id_state.entry.is_some();
        let entry = if is_known { Some(ScheduleEntry::released(now, id_state.entry)) } else { id_state.too_late(now) };
        if let Some(entry) = entry {
            self.route.extras_mut().keys.push((key, entry));
        }
    }

    /// Cancels the pending message with this id, if there is one. A tick that a consumer publishes again leaves its
    /// rule alone, and has no name.
    fn replace(&mut self, exchange: &'a Exchange, id: &str, is_tick: bool) -> Result<Option<Name<'a>>, Error> {
        let name = self.name(exchange, id)?;
        let Some(pending) = name.id_state.pending() else { return Ok(Some(name)) };
        if is_tick && pending.fingerprint().is_some() {
            return Ok(None);
        } else if pending.routing_key != self.sending.message.routing_key() {
            let theirs = String::from_utf8_lossy(pending.routing_key);
            refuse!(
                PreconditionFailed,
                "{SCHEDULE_ID} '{id}' is pending with another routing key, '{theirs}'; cancel that message or use \
                 another id"
            );
        }
        self.route.extras_mut().cancels.push((exchange.id(), pending.timer));
        Ok(Some(name))
    }

    fn name(&mut self, exchange: &'a Exchange, id: &str) -> Result<Name<'a>, Error> {
        let key = Key::schedule(exchange.id(), id.as_bytes());
        let stored = self.look_up(&key)?;
        let is_held = |timer| self.is_held(exchange, timer);
        Ok(Name { id_state: IdState::new(stored, is_held, exchange.schedule(), self.network.now), key })
    }

    fn is_held(&self, exchange: &Exchange, timer: TimerKey) -> bool {
        let schedule = exchange.schedule();
        let Some(uncommitted) = self.network.uncommitted else { return schedule.is_pending(timer) };
        let planned = schedule.next_sequence()..uncommitted.next_sequence(exchange.id()).unwrap_or(0);
        (schedule.is_pending(timer) || planned.contains(&timer.sequence))
            && !uncommitted.has_cancelled(exchange.id(), timer.sequence)
    }
}
