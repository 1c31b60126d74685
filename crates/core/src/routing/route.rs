//! Working out where a message goes, without changing anything.

use super::{Destination, Exchange};
use crate::access::Vhost;
use crate::deduplication::Deduplication;
use crate::error::{Failure, refuse};
use crate::ids::{ConnectionId, ExchangeId, Map, QueueId};
use crate::message::{Message, note, strings};
use crate::queue::{Queue, closes_cycle, died_in};
use crate::schedule::{self, Delays, SCHEDULE_ID, Ticket, Wishes};
use crate::storage::{Key, KeyEntry, Keys, TimerKey};
use crate::time::Timestamp;

/// Stands for the sequence number of a message that a transaction is about to schedule.
const REHEARSED: u64 = u64::MAX;

/// What routing looks at.
pub(crate) struct Network<'a> {
    pub(crate) vhost: &'a Vhost,
    pub(crate) exchanges: &'a Map<ExchangeId, Box<Exchange>>,
    pub(crate) queues: &'a Map<QueueId, Box<Queue>>,
    pub(crate) keys: &'a mut Keys,
    pub(crate) now: Timestamp,
}

/// Who is sending.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The only one who can be refused, and who can use schedule ids.
    Client,
    DeadLetter,
    /// The exchange itself, which has held the message until now.
    Release,
    /// Nobody: the question is only where the bindings lead.
    Probe,
}

/// What publishing a message will do.
#[derive(Default)]
pub(crate) struct Route {
    /// Each once.
    pub(crate) queues: Vec<QueueId>,
    pub(crate) extras: Option<Box<Extras>>,
}

/// What most messages have no need of.
#[derive(Default)]
pub(crate) struct Extras {
    /// What the queues take instead, because headers were spent.
    pub(crate) message: Option<Message>,
    pub(crate) holds: Vec<Hold>,
    /// Whether it is a request to cancel, and no message.
    pub(crate) is_cancellation: bool,
    /// The pending messages that it cancels or replaces.
    pub(crate) cancels: Vec<(ExchangeId, TimerKey, Key)>,
    /// The schedule ids that it has come too late for, while their messages may still wait to be released.
    pub(crate) too_late: Vec<Key>,
    /// Who remembers the message if it is accepted, under which key, and until when.
    pub(crate) ids: Vec<(Destination, Key, Timestamp)>,
    /// Who has seen it before.
    pub(crate) duplicates: Vec<Destination>,
    /// The channels for which it is a direct reply.
    pub(crate) requesters: Vec<(ConnectionId, u16)>,
    /// Whether a queue was left out by the rule against dead-letter cycles.
    pub(crate) is_cycle: bool,
}

/// An exchange keeps the message until it is due.
pub(crate) struct Hold {
    pub(crate) exchange: ExchangeId,
    pub(crate) due: Timestamp,
    pub(crate) message: Message,
    pub(crate) id: Option<Key>,
}

impl Route {
    fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// Whether anything takes the message, or has taken it before.
    #[inline]
    pub(crate) fn leads_somewhere(&self) -> bool {
        !self.queues.is_empty()
            || self.extras.as_ref().is_some_and(|extras| match extras.is_cancellation {
                true => !extras.cancels.is_empty(),
                false => !(extras.holds.is_empty() && extras.duplicates.is_empty() && extras.requesters.is_empty()),
            })
    }
}

#[inline]
fn is_plain(message: &Message) -> bool {
    !message.may_have_id() && !message.may_have_more_keys()
}

/// Finds routes. Its buffers only save allocations.
#[derive(Default)]
pub(crate) struct Router {
    pub(crate) route: Route,
    /// The exchanges after the first, in the order of their visits.
    visits: Vec<ExchangeId>,
    visited: foldhash::HashSet<ExchangeId>,
    found: Vec<Destination>,
    scratch: [Vec<usize>; 2],
    /// The keys as the routes rehearsed so far would leave them.
    rehearsed: Map<Key, Option<KeyEntry>>,
    /// The exchange from which `route` was found, if nothing but `last_key` and the definitions have decided it.
    last_exchange: Option<ExchangeId>,
    last_key: Vec<u8>,
}

impl Router {
    /// Whether [`route`](Self::route) is right for this message too. Publishers mostly send many the same way.
    #[inline]
    pub(crate) fn has_route(&self, first: ExchangeId, message: &Message) -> bool {
        self.last_exchange == Some(first) && is_plain(message) && self.last_key == message.routing_key()
    }

    /// Makes the route lead to this queue alone.
    pub(crate) fn lead_to(&mut self, queue: QueueId) {
        self.forget();
        self.route.queues.clear();
        self.route.queues.push(queue);
    }

    /// The definitions have changed.
    pub(crate) fn forget(&mut self) {
        self.last_exchange = None;
    }

    /// Leaves the way from the exchange `first` in [`route`](Self::route).
    pub(crate) fn find(
        &mut self,
        network: &mut Network<'_>,
        first: &Exchange,
        message: &Message,
        origin: Origin,
    ) -> Result<(), Failure> {
        self.route.queues.clear();
        (self.route.extras, self.last_exchange) = (None, None);
        if !self.visits.is_empty() {
            self.visits.clear();
            self.visited.clear();
        }
        let (mut exchange, mut visits) = (first, 0);
        loop {
            let may_stop =
                message.may_have_id() && origin != Origin::Probe && (visits > 0 || origin != Origin::Release);
            if !(may_stop && self.stops(network, exchange, visits == 0, message, origin)?) {
                self.follow(network, exchange, first.id, message);
            }
            let Some(next) = self.visits.get(visits) else { break };
            (exchange, visits) = (&network.exchanges[next], visits + 1);
        }
        if self.route.queues.len() > 1 {
            self.route.queues.sort_unstable();
            self.route.queues.dedup();
        }
        // Direct replies go to no queue, and their addresses come and go without a change of definitions.
        if is_plain(message) && visits == 0 && !first.matcher.hashes() && !self.route.queues.is_empty() {
            self.last_exchange = Some(first.id);
            message.routing_key().clone_into(&mut self.last_key);
        }
        if message.may_have_id() && origin != Origin::Probe { self.sift(network, message, origin) } else { Ok(()) }
    }

    /// Adds what the exchange's bindings lead to, or else its alternate.
    #[inline]
    fn follow(&mut self, network: &Network<'_>, exchange: &Exchange, first: ExchangeId, message: &Message) {
        self.found.clear();
        self.match_key(network.vhost, exchange, message, message.routing_key());
        if message.may_have_more_keys() && exchange.matcher.uses_every_key() {
            for key in strings(message.headers().get("CC")).chain(strings(message.notes().get(note::BCC))) {
                self.match_key(network.vhost, exchange, message, key);
            }
        }
        if self.found.is_empty() {
            let alternate = exchange.alternate.as_ref().and_then(|name| network.vhost.exchanges.get(name.as_bytes()));
            self.found.extend(alternate.copied().map(Destination::Exchange));
        }
        for destination in &self.found {
            match *destination {
                Destination::Queue(queue) => self.route.queues.push(queue),
                Destination::Exchange(next) if next != first && self.visited.insert(next) => self.visits.push(next),
                Destination::Exchange(_) => {}
            }
        }
    }

    #[inline]
    fn match_key(&mut self, vhost: &Vhost, exchange: &Exchange, message: &Message, key: &[u8]) {
        if !exchange.spec.name.is_empty() {
            exchange.matcher.matches(message, key, &mut self.scratch, &mut self.found);
        } else if let Some(queue) = vhost.queues.get(key) {
            self.found.push(Destination::Queue(*queue));
        } else if let Some(requester) =
            vhost.requesters.get(key).filter(|requester| !self.route.extras().requesters.contains(requester))
        {
            self.route.extras().requesters.push(*requester);
        }
    }

    /// Whether the message goes no further than this exchange: as a cancellation, a duplicate, or until it is due.
    fn stops(
        &mut self,
        network: &mut Network<'_>,
        exchange: &Exchange,
        is_first: bool,
        message: &Message,
        origin: Origin,
    ) -> Result<bool, Failure> {
        // An exchange before this one may have spent some headers.
        let spent = self.route.extras.as_ref().and_then(|extras| extras.message.clone());
        let current = spent.as_ref().unwrap_or(message);
        let (wishes, from_client) = (Wishes::of(current.headers()), origin == Origin::Client);
        let heeded = Delays { options: is_first && from_client, x_delay: exchange.delays };
        if heeded.options
            && let Some(id) = wishes.cancelled_id()?
        {
            self.route.extras().is_cancellation = true;
            return self.displace(network, exchange, id, None).map(|_| true);
        }
        if let Some(deduplication) = exchange.deduplication
            && !strings(message.notes().get(note::CAME_BY)).any(|name| name == exchange.spec.name.as_bytes())
            && self.is_duplicate(network, deduplication, Destination::Exchange(exchange.id), message, origin)?
        {
            return Ok(true);
        }
        let delay =
            wishes.delay(heeded, network.now).or_else(|error| if from_client { Err(error) } else { Ok(None) })?;
        let may_be_named = from_client && (is_first || delay.is_some());
        let id = match if may_be_named { wishes.id()? } else { None } {
            Some(id) => Some(self.displace(network, exchange, id, Some(message.routing_key()))?),
            None => None,
        };
        let Some((due, message)) = delay.map(|delay| (delay.due, delay.spend(current))) else { return Ok(false) };
        if due > network.now {
            self.route.extras().holds.push(Hold { exchange: exchange.id, due, message, id });
        } else {
            self.route.extras().message = Some(message);
        }
        Ok(due > network.now)
    }

    /// Cancels the pending message with this id, if there is one. A replacement must have its `routing_key`.
    fn displace(
        &mut self,
        network: &mut Network<'_>,
        exchange: &Exchange,
        id: &str,
        routing_key: Option<&[u8]>,
    ) -> Result<Key, Failure> {
        let key = Key::schedule(exchange.id, id.as_bytes());
        let entry = match self.rehearsed.get(&key) {
            Some(entry) => entry.as_ref(),
            None => network.keys.get(&key, network.now)?,
        };
        let is_pending =
            |ticket: &Ticket<'_>| ticket.timer.sequence == REHEARSED || exchange.schedule.is_pending(ticket.timer);
        if let Some(ticket) = entry.and_then(Ticket::from_entry).filter(is_pending) {
            if routing_key.is_some_and(|routing_key| routing_key != ticket.routing_key) {
                let theirs = String::from_utf8_lossy(ticket.routing_key);
                refuse!(
                    PreconditionFailed,
                    "{SCHEDULE_ID} '{id}' is pending with another routing key, '{theirs}'; cancel \
                     that message or use another id"
                );
            }
            self.route.extras().cancels.push((exchange.id, ticket.timer, key.clone()));
        } else if exchange.schedule.is_behind(network.now) {
            self.route.extras().too_late.push(key.clone());
        }
        Ok(key)
    }

    /// Leaves out the queues that have seen the message, and those to which it would come back in a cycle.
    fn sift(&mut self, network: &mut Network<'_>, message: &Message, origin: Origin) -> Result<(), Failure> {
        let mut kept = 0;
        for index in 0..self.route.queues.len() {
            let queue = &network.queues[&self.route.queues[index]];
            if origin == Origin::DeadLetter && closes_cycle(message, &queue.spec.name) {
                self.route.extras().is_cycle = true;
                continue;
            }
            if let Some(deduplication) = queue.settings.deduplication
                && died_in(message.notes()).get(&queue.spec.name).is_none()
                && self.is_duplicate(network, deduplication, Destination::Queue(queue.id), message, origin)?
            {
                continue;
            }
            self.route.queues[kept] = queue.id;
            kept += 1;
        }
        self.route.queues.truncate(kept);
        Ok(())
    }

    fn is_duplicate(
        &mut self,
        network: &mut Network<'_>,
        deduplication: Deduplication,
        place: Destination,
        message: &Message,
        origin: Origin,
    ) -> Result<bool, Failure> {
        let mut look_up = || {
            let Some(key) = deduplication.key(place.number(), message)? else { return Ok(false) };
            let seen = self.rehearsed.contains_key(&key) || network.keys.get(&key, network.now)?.is_some();
            match seen {
                true => self.route.extras().duplicates.push(place),
                false => self.route.extras().ids.push((place, key, network.now.after(deduplication.ttl_ms))),
            }
            Ok(seen)
        };
        match look_up() {
            Err(Failure::Refused(_)) if origin != Origin::Client => Ok(false),
            result => result,
        }
    }

    /// Lets the routes found from now on see the ids that the last one would write, as the steps of a transaction do.
    pub(crate) fn rehearse(&mut self) {
        let Some(extras) = self.route.extras.take() else { return };
        self.rehearsed.extend(extras.ids.into_iter().map(|(_, key, _)| (key, None)));
        self.rehearsed.extend(extras.cancels.into_iter().map(|(_, _, key)| (key, None)));
        for Hold { due, message, id, .. } in extras.holds {
            let ticket = Ticket { timer: schedule::timer(due, REHEARSED), routing_key: message.routing_key() };
            self.rehearsed.extend(id.map(|key| (key, Some(ticket.to_entry()))));
        }
    }

    pub(crate) fn end_rehearsal(&mut self) {
        self.rehearsed = Map::default();
    }
}
