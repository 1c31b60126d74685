//! Publishing: find the route, which may stall or refuse, and only then take it.

use super::{Hub, Notice};
use crate::access::{Actor, Right};
use crate::error::{Error, Failure, Stall, refusal, refuse};
use crate::ids::{ExchangeId, Map, Position, QueueId};
use crate::message::{Message, parse_expiration};
use crate::queue::Room;
use crate::routing::{Destination, Extras, Network, Origin};
use crate::schedule::Ticket;
use crate::settings::Subject;
use crate::storage::KeyEntry;
use crate::time::MAX_DELAY_MS;

/// What became of a published message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Whether it had somewhere to go. For a cancellation, whether something was pending.
    pub routed: bool,
    /// Whether a full queue refused it.
    pub refused: bool,
    /// Whether the answer rests on the journal, and so has to wait for the sync.
    pub journaled: bool,
}

/// What a publisher wants to be told. Here it only decides what is counted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Asked {
    pub(crate) mandatory: bool,
    pub(crate) confirm: bool,
}

/// The exchange that a channel last published to, and that its user may publish to.
#[derive(Default)]
pub(crate) struct Target {
    name: Vec<u8>,
    /// With the hub's epoch at which that was found out.
    id: Option<(ExchangeId, u64)>,
    limits_topics: bool,
}

impl Hub {
    /// Publishes a message to the exchange that it names.
    pub fn publish(&mut self, actor: Actor<'_>, message: &Message) -> Result<Outcome, Failure> {
        let exchange = self.admit(actor, message, &mut Target::default())?;
        if self.alarm.is_some() || self.context.holds_publishers() {
            return Err(Failure::Stalled);
        }
        self.publish_admitted(exchange, message, Asked::default())
    }

    /// Refuses a message that the actor may not publish, and otherwise names its exchange.
    #[inline]
    pub(crate) fn admit(&self, actor: Actor<'_>, message: &Message, last: &mut Target) -> Result<ExchangeId, Error> {
        let id = match last.id {
            Some((id, epoch)) if epoch == self.epoch && last.name == message.exchange() => id,
            _ => self.aim(actor, message.exchange(), last)?,
        };
        if last.limits_topics {
            self.vhost(actor.vhost)?.authorize_topic(
                actor,
                Right::Write,
                &self.exchanges[&id].spec.name,
                message.routing_key(),
            )?;
        }
        if message.has_checked_properties() {
            self.check_properties(actor, message)?;
        }
        Ok(id)
    }

    #[cold]
    fn aim(&self, actor: Actor<'_>, name: &[u8], target: &mut Target) -> Result<ExchangeId, Error> {
        let (vhost, text) = (self.vhost(actor.vhost)?, String::from_utf8_lossy(name));
        vhost.authorize(actor, Right::Write, Subject::Exchange, &text)?;
        let exchange = &self.exchanges[&vhost.exchange(&text)?];
        if exchange.spec.internal {
            refuse!(AccessRefused, "cannot publish to internal {}", vhost.named(Subject::Exchange, &text));
        }
        name.clone_into(&mut target.name);
        target.id = Some((exchange.id, self.epoch));
        let limited = |user| vhost.permissions.topic_pattern(user, Right::Write, &text).is_some();
        target.limits_topics = exchange.is_topic() && actor.user.is_some_and(limited);
        Ok(exchange.id)
    }

    pub(super) fn check_properties(&self, actor: Actor<'_>, message: &Message) -> Result<(), Error> {
        let properties = message.properties();
        if let Some((claimed, user)) = properties.user_id.zip(actor.user)
            && claimed.0 != user.as_bytes()
            && !self.users.get(user).is_some_and(|user| user.has_tag("impersonator"))
        {
            let claimed = String::from_utf8_lossy(claimed.0);
            refuse!(PreconditionFailed, "user_id property set to '{claimed}' but authenticated user was '{user}'");
        }
        match properties.expiration.filter(|text| parse_expiration(text.0).is_none_or(|ttl_ms| ttl_ms > MAX_DELAY_MS)) {
            Some(text) => refuse!(
                PreconditionFailed,
                "invalid expiration '{}': it must be whole milliseconds, up to 10 years",
                String::from_utf8_lossy(text.0)
            ),
            None => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn publish_admitted(
        &mut self,
        id: ExchangeId,
        message: &Message,
        asked: Asked,
    ) -> Result<Outcome, Failure> {
        self.find_route(id, message, Origin::Client)?;
        let is_cancellation = self.router.route.extras.as_ref().is_some_and(|extras| extras.is_cancellation);
        let outcome = self.take_route(message);
        self.context.memory.add_published(message.footprint());
        let counts = &mut self.exchanges.get_mut(&id).expect("a route was found from it").counts;
        counts.published += 1;
        counts.confirmed += u64::from(asked.confirm);
        counts.routed += self.router.route.queues.len() as u64;
        if !outcome.routed && !is_cancellation {
            *if asked.mandatory { &mut counts.returned } else { &mut counts.unroutable } += 1;
        }
        Ok(outcome)
    }

    /// Asks the disk for the ids that publishing this message will need.
    pub(crate) fn prepare(&mut self, actor: Actor<'_>, message: &Message, last: &mut Target) {
        if message.may_have_id()
            && let Ok(id) = self.admit(actor, message, last)
        {
            let _ = self.find_route(id, message, Origin::Client);
        }
    }

    /// Whether publishers that stall on an id do well to [prepare](Self::prepare) their further messages.
    pub(crate) fn is_gathering_keys(&self) -> bool {
        self.keys.is_gathering()
    }

    /// Succeeds only if all of these messages can now be published, one after another, with none refused.
    pub(crate) fn rehearse<'a>(
        &mut self,
        messages: impl Iterator<Item = (ExchangeId, &'a Message)>,
    ) -> Result<(), Failure> {
        let (mut loads, mut result) = (Map::<QueueId, (u64, u64)>::default(), Ok(()));
        for (id, message) in messages {
            match self.find_route(id, message, Origin::Client) {
                // The others are tried too, so that one read brings all their ids.
                Err(Failure::Stalled) => result = Err(Stall.into()),
                Err(refusal) => {
                    result = result.and(Err(refusal));
                    break;
                }
                Ok(()) => {
                    for queue in &self.router.route.queues {
                        let (count, bytes) = loads.entry(*queue).or_default();
                        (*count, *bytes) = (*count + 1, *bytes + message.body().len() as u64);
                    }
                    self.router.rehearse();
                }
            }
        }
        self.router.end_rehearsal();
        result?;
        if loads.iter().any(|(queue, (count, bytes))| self.queues[queue].room_for(*count, *bytes) != Room::Yes) {
            refuse!(PreconditionFailed, "partial tx completion");
        }
        Ok(())
    }

    #[inline]
    pub(super) fn find_route(&mut self, id: ExchangeId, message: &Message, origin: Origin) -> Result<(), Failure> {
        if self.router.has_route(id, message) { Ok(()) } else { self.search_route(id, message, origin) }
    }

    #[inline(never)]
    fn search_route(&mut self, id: ExchangeId, message: &Message, origin: Origin) -> Result<(), Failure> {
        let first = self.exchanges.get(&id).ok_or_else(|| refusal!(NotFound, "the exchange has been deleted"))?;
        let (vhost, now) = (&self.vhosts[&first.spec.vhost], self.context.now.wall);
        let mut network =
            Network { vhost, exchanges: &self.exchanges, queues: &self.queues, keys: &mut self.keys, now };
        self.router.find(&mut network, first, message, origin)
    }

    /// Does what the route that was last found says.
    #[inline]
    pub(super) fn take_route(&mut self, message: &Message) -> Outcome {
        let mut outcome = Outcome { routed: self.router.route.leads_somewhere(), ..Outcome::default() };
        match self.router.route.extras.take() {
            None => self.enqueue(message, &mut outcome, |_| {}),
            Some(extras) => self.take_with_extras(*extras, message, &mut outcome),
        }
        outcome
    }

    /// Puts the message into the queues of the route, and journals it once for all of them.
    #[inline]
    pub(super) fn enqueue(&mut self, message: &Message, outcome: &mut Outcome, mut on_full: impl FnMut(QueueId)) {
        let (context, bytes) = (&mut self.context, message.body().len());
        let mut turned_away: Vec<(QueueId, Position)> = Vec::new();
        let mut shared = false;
        self.streams.clear();
        context.steps += 1 + bytes as u64 / 1024;
        for id in &self.router.route.queues {
            let queue = self.queues.get_mut(id).expect("a route leads to queues that exist");
            let room = queue.room_for(1, bytes as u64);
            if room == Room::Yes {
                queue.counts.published += 1;
            } else {
                queue.counts.refused += 1;
                outcome.refused = true;
                on_full(*id);
            }
            if room != Room::No {
                let (position, stream) = queue.push(message.clone(), shared, context);
                self.streams.extend(stream);
                shared = true;
                if room == Room::AsDeadLetter {
                    turned_away.push((*id, position));
                } else if queue.is_impatient(message) {
                    self.notices.push_back(Notice::Urgent(*id));
                }
            }
        }
        if !self.streams.is_empty() {
            context.journal.enqueued(context.now.wall, &self.streams, message);
            outcome.journaled = true;
        }
        for (id, position) in turned_away {
            self.queues.get_mut(&id).expect("it has just taken the message").turn_away(position, bytes as u32, context);
        }
    }

    #[inline(never)]
    fn take_with_extras(&mut self, extras: Extras, message: &Message, outcome: &mut Outcome) {
        let Extras { holds, is_cancellation, cancels, too_late, mut ids, duplicates, requesters, .. } = extras;
        let message = extras.message.as_ref().unwrap_or(message);
        self.enqueue(message, outcome, |full| ids.retain(|(place, ..)| *place != Destination::Queue(full)));
        let context = &mut self.context;
        // The answer to a duplicate or a cancellation rests on earlier records, which may not be synced yet.
        outcome.journaled |=
            is_cancellation || holds.len() + cancels.len() + too_late.len() + ids.len() + duplicates.len() > 0;
        too_late.into_iter().for_each(|key| self.keys.erase(key, context));
        for (id, timer, _) in cancels {
            self.exchanges.get_mut(&id).expect("it is on the route").schedule.remove(timer, context);
        }
        for hold in holds {
            let exchange = self.exchanges.get_mut(&hold.exchange).expect("it is on the route");
            let timer = exchange.schedule.add(hold.due, hold.message, context);
            if let Some(key) = hold.id {
                self.keys.put(key, Ticket { timer, routing_key: message.routing_key() }.to_entry(), context);
            }
        }
        for (place, key, expires) in ids {
            if matches!(place, Destination::Queue(_)) || (outcome.routed && !outcome.refused) {
                self.keys.put(key, KeyEntry { value: Vec::new(), expires }, context);
            }
        }
        for place in duplicates {
            let counts = match place {
                Destination::Queue(id) => self.queues.get_mut(&id).map(|queue| &mut queue.counts),
                Destination::Exchange(id) => self.exchanges.get_mut(&id).map(|exchange| &mut exchange.counts),
            };
            counts.into_iter().for_each(|counts| counts.duplicates += 1);
        }
        let replies =
            requesters.into_iter().map(|(connection, channel)| Notice::Reply(connection, channel, message.clone()));
        self.notices.extend(replies);
    }
}
