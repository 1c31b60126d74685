//! Working out where one message goes, without changing anything.
//!
//! An id that is not in memory is taken to be new, so that one pass learns of every id that the route may need.

mod scheduling;

use super::{Destination, Exchange, Needs, Plan, Route, Topology, Uncommitted};
use crate::access::{Access, Vhost};
use crate::deduplication::{Deduplication, own_ttl_ms};
use crate::error::{CommandError, Error, refuse};
use crate::ids::{ExchangeId, QueueId};
use crate::message::{Message, note, strings};
use crate::queue::{Admission, Queue, Queues, closes_cycle, died_in};
use crate::schedule::{Delays, ScheduleHeaders};
use crate::storage::{IdEntry, Key, KeyCache, Lookup};
use crate::time::Timestamp;
use crate::wait::Waiter;

/// Beyond so many destinations, the repeats that `CC` keys find are dropped as they come.
const MAX_REPEATS: usize = 4096;

/// What routing looks at.
pub(crate) struct Network<'a> {
    pub(crate) access: &'a Access,
    pub(crate) topology: &'a Topology,
    pub(crate) queues: &'a Queues,
    pub(crate) keys: &'a KeyCache,
    /// For whom ids have been read.
    pub(crate) waiter: Waiter,
    /// In a transaction, the routes before this one.
    pub(crate) uncommitted: Option<&'a Uncommitted>,
    pub(crate) now: Timestamp,
    /// The most that routing a client's message may cost.
    pub(crate) cost_limit: u64,
}

/// Who is sending.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The only one who can be refused, and who can use schedule ids.
    Client,
    DeadLetter,
    /// The exchange itself, which has held the message until now.
    Release,
    /// Another broker, by `x-move`, straight into this queue.
    Move(QueueId),
    /// Nobody: the question is only where the bindings lead.
    Probe,
}

/// A message at its first exchange.
#[derive(Clone, Copy)]
pub(crate) struct Sending<'a> {
    pub(crate) exchange: ExchangeId,
    pub(crate) message: &'a Message,
    pub(crate) origin: Origin,
    /// What it takes of a queue's limit.
    pub(crate) body_bytes: u64,
}

impl<'a> Sending<'a> {
    #[inline]
    pub(crate) fn new(exchange: ExchangeId, message: &'a Message, origin: Origin) -> Self {
        Self { exchange, message, origin, body_bytes: message.body().len() as u64 }
    }
}

/// Buffers that only save allocations.
#[derive(Default)]
pub(super) struct Scratch {
    /// The exchanges after the first, in the order of their visits.
    visits: Vec<ExchangeId>,
    visited: foldhash::HashSet<ExchangeId>,
    found: Vec<Destination>,
    /// The queues that the bindings lead to.
    reached: Vec<QueueId>,
    topic_nodes: [Vec<usize>; 2],
    /// The ids that exchanges remember if the message is accepted.
    exchange_ids: Vec<(Key, IdEntry)>,
    /// Whether the last plan came to a queue that may refuse messages.
    pub(super) has_met_limit: bool,
}

pub(super) struct Planner<'a> {
    network: &'a Network<'a>,
    sending: Sending<'a>,
    scratch: &'a mut Scratch,
    steps: &'a mut u64,
    /// What `steps` must not pass.
    last_step: u64,
    /// The keys in `CC` and `BCC`, each once.
    further_keys: Vec<&'a [u8]>,
    route: Route,
    needs: Needs,
    /// Whether an exchange has chosen by more than its bindings and the routing key.
    has_hashed: bool,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        network: &'a Network<'a>,
        sending: Sending<'a>,
        scratch: &'a mut Scratch,
        steps: &'a mut u64,
    ) -> Self {
        scratch.reached.clear();
        scratch.exchange_ids.clear();
        // Until every queue has been asked.
        scratch.has_met_limit = true;
        if !scratch.visits.is_empty() {
            scratch.visits.clear();
            scratch.visited.clear();
        }
        // Nobody could be told of a move that is refused.
        let last_step =
            if sending.origin == Origin::Client { steps.saturating_add(network.cost_limit) } else { u64::MAX };
        Self {
            network,
            sending,
            scratch,
            steps,
            last_step,
            further_keys: Vec::new(),
            route: Route::default(),
            needs: Needs::default(),
            has_hashed: false,
        }
    }

    /// A message enters all of its queues in one step, so everybody waits for as long as that takes.
    #[inline]
    fn check_cost(&self, queue_count: usize) -> Result<(), Error> {
        if *self.steps + queue_count as u64 > self.last_step {
            refuse!(
                PreconditionFailed,
                "routing this message costs more than the limit of {}, where each queue that it reaches and each step \
                 of matching costs 1; bind less to its exchange, or raise routing_cost_limit",
                self.network.cost_limit
            );
        }
        Ok(())
    }

    /// The bindings are known to lead to these queues.
    pub(super) fn lead_to(&mut self, queues: &[QueueId]) {
        self.scratch.reached.extend_from_slice(queues);
    }

    /// The queues that were reached, if the next plain message with this key would reach the same.
    pub(super) fn lasting_queues(&self) -> Option<&[QueueId]> {
        // Direct replies go to no queue, and their addresses come and go without a change of definitions.
        let is_lasting = !self.has_hashed && self.route.extras.is_none() && !self.scratch.reached.is_empty();
        is_lasting.then_some(&self.scratch.reached)
    }

    /// Goes from exchange to exchange.
    pub(super) fn follow_bindings(&mut self) -> Result<(), Error> {
        let Sending { message, origin, .. } = self.sending;
        let first = self.network.topology.require(self.sending.exchange)?;
        let vhost = self.network.access.vhost(first.spec().vhost)?;
        let may_stop = message.may_have_id() && origin != Origin::Probe;
        if message.may_have_more_keys() {
            self.further_keys =
                strings(message.headers().get("CC")).chain(strings(message.notes().get(note::BCC))).collect();
            self.further_keys.sort_unstable();
            self.further_keys.dedup();
        }
        if !(may_stop && origin != Origin::Release && self.stops(first, true)?) {
            self.follow(vhost, first);
        }
        let mut visits = 0;
        while let Some(&id) = self.scratch.visits.get(visits) {
            visits += 1;
            *self.steps += 2;
            self.check_cost(0)?;
            if let Some(exchange) = self.network.topology.get(id)
                && !(may_stop && self.stops(exchange, false)?)
            {
                self.follow(vhost, exchange);
            }
        }
        if self.scratch.reached.len() > 1 {
            self.scratch.reached.sort_unstable();
            self.scratch.reached.dedup();
        }
        Ok(())
    }

    /// Adds what the exchange's bindings lead to, or else its alternate.
    #[inline]
    fn follow(&mut self, vhost: &Vhost, exchange: &Exchange) {
        let message = self.sending.message;
        self.has_hashed |= exchange.matcher().hashes();
        self.scratch.found.clear();
        self.match_key(vhost, exchange, message.routing_key());
        if !self.further_keys.is_empty() && exchange.matcher().uses_every_key() {
            self.match_further_keys(vhost, exchange);
        }
        let Scratch { visits, visited, found, reached, .. } = &mut *self.scratch;
        let Network { topology, queues, .. } = self.network;
        let exists = |destination: &Destination| match *destination {
            Destination::Queue(id) => queues.get(id).is_some(),
            Destination::Exchange(id) => topology.get(id).is_some(),
        };
        if let Some(alternate) = exchange.alternate().filter(|_| !found.iter().any(exists)) {
            found.extend(vhost.exchange_named(alternate.as_bytes()).map(Destination::Exchange));
        }
        for destination in found {
            match *destination {
                Destination::Queue(queue) => reached.push(queue),
                Destination::Exchange(next) if next != self.sending.exchange && visited.insert(next) => {
                    visits.push(next)
                }
                Destination::Exchange(_) => {}
            }
        }
    }

    fn match_further_keys(&mut self, vhost: &Vhost, exchange: &Exchange) {
        let (mut distinct, mut index) = (self.scratch.found.len(), 0);
        while let Some(&key) = self.further_keys.get(index).filter(|_| *self.steps <= self.last_step) {
            index += 1;
            *self.steps += 1;
            self.match_key(vhost, exchange, key);
            if self.scratch.found.len() > 2 * distinct + MAX_REPEATS {
                self.scratch.found.sort_unstable();
                self.scratch.found.dedup();
                distinct = self.scratch.found.len();
            }
        }
    }

    #[inline]
    fn match_key(&mut self, vhost: &Vhost, exchange: &Exchange, key: &[u8]) {
        let Scratch { found, topic_nodes, .. } = &mut *self.scratch;
        if !exchange.spec().name.is_empty() {
            let found_before = found.len();
            let most_steps = self.last_step.saturating_sub(*self.steps);
            *self.steps += exchange.matcher().matches(self.sending.message, key, most_steps, topic_nodes, found);
            *self.steps += (found.len() - found_before) as u64 / 16;
        } else if let Some(queue) = vhost.queue_named(key) {
            found.push(Destination::Queue(queue));
        } else if let Some(requester) = vhost.requester_named(key) {
            let requesters = &mut self.route.extras_mut().requesters;
            if !requesters.contains(&requester) {
                requesters.push(requester);
            }
        }
    }

    /// Whether the message goes no further than this exchange: as a cancellation, a duplicate, or until it is due.
    fn stops(&mut self, exchange: &'a Exchange, is_first: bool) -> Result<bool, Error> {
        let message = self.sending.message;
        // An exchange before this one may have spent some headers.
        let spent = self.route.extras.as_ref().and_then(|extras| extras.message.clone());
        let current = spent.as_ref().unwrap_or(message);
        *self.steps += search_steps(current);
        let (asked, is_from_client) = (ScheduleHeaders::of(current.headers()), self.sending.origin == Origin::Client);
        let heeded = Delays { options: is_first && is_from_client, x_delay: exchange.honours_x_delay() };
        if heeded.options
            && let Some(id) = asked.cancelled_id()?
        {
            self.cancel(exchange, id)?;
            return Ok(true);
        }
        if let Some(deduplication) = exchange.deduplication()
            && !strings(message.notes().get(note::CAME_BY)).any(|name| name == exchange.spec().name.as_bytes())
        {
            match self.check_duplicate(deduplication, Destination::Exchange(exchange.id()))? {
                DuplicateCheck::Duplicate => return Ok(true),
                DuplicateCheck::New(key, entry) => self.scratch.exchange_ids.push((key, entry)),
                DuplicateCheck::NoId => {}
            }
        }
        self.schedule(exchange, current, &asked, heeded)
    }

    /// The entry under a key. One that is not in memory is noted as needed, and counts as absent.
    fn look_up(&mut self, key: &Key) -> Result<Option<&'a IdEntry>, Error> {
        let Network { keys, waiter, uncommitted, now, .. } = *self.network;
        *self.steps += 2 + key.len() as u64 / 256;
        if let Some(entry) = uncommitted.and_then(|uncommitted| uncommitted.key(key)) {
            return Ok(Some(entry).filter(|entry| entry.expires > now));
        }
        match keys.get(waiter, key, now) {
            Lookup::Known(entry) => return Ok(entry),
            Lookup::Reading(lookup) => self.needs.lookup = self.needs.lookup.max(Some(lookup)),
            Lookup::Unknown => self.needs.keys.push(key.clone()),
            Lookup::Unreadable(reason) => return Err(KeyCache::unreadable(reason)),
        }
        Ok(None)
    }

    /// Whether a queue or an exchange has seen the message. The broker's own moves are never refused for their ids.
    fn check_duplicate(&mut self, deduplication: Deduplication, place: Destination) -> Result<DuplicateCheck, Error> {
        *self.steps += 2 * search_steps(self.sending.message);
        let seen = deduplication.key(place.number(), self.sending.message).and_then(|key| match key {
            Some(key) => Ok(Some((self.look_up(&key)?.is_some(), key))),
            None => Ok(None),
        });
        match seen {
            Ok(Some((true, _))) => {
                self.route.extras_mut().duplicates.push(place);
                Ok(DuplicateCheck::Duplicate)
            }
            // This plan is given up for one that knows the ids, and need not remember any.
            Ok(Some((false, _))) if !self.needs.is_empty() => Ok(DuplicateCheck::NoId),
            Ok(Some((false, key))) => {
                let own_ttl_ms = match own_ttl_ms(self.sending.message) {
                    Err(_) if self.sending.origin != Origin::Client => None,
                    given => given?,
                };
                let expires = self.network.now.after(own_ttl_ms.unwrap_or(deduplication.ttl_ms));
                Ok(DuplicateCheck::New(key, IdEntry::new(&[], expires)))
            }
            Err(error) if self.sending.origin == Origin::Client => Err(error),
            Ok(None) | Err(_) => Ok(DuplicateCheck::NoId),
        }
    }

    /// Asks each queue that was reached whether it takes the message, given how following the bindings has ended.
    pub(super) fn finish(mut self, followed: Result<(), Error>) -> Result<Plan, CommandError> {
        let admitted = followed.map_err(CommandError::from).and_then(|()| self.admit_to_queues());
        // A refusal may rest on an id that was only taken to be new.
        if !self.needs.is_empty() {
            return Ok(Plan::Needs(self.needs));
        }
        admitted?;
        if !self.scratch.exchange_ids.is_empty() && self.route.leads_somewhere() && self.route.full().is_empty() {
            self.route.extras_mut().keys.append(&mut self.scratch.exchange_ids);
            self.route.awaits_sync = true;
        }
        Ok(Plan::Route(self.route))
    }

    fn admit_to_queues(&mut self) -> Result<(), CommandError> {
        let (mut index, mut has_met_limit) = (0, false);
        self.check_cost(self.scratch.reached.len())?;
        self.route.queues.reserve_exact(self.scratch.reached.len());
        while let Some(&id) = self.scratch.reached.get(index) {
            index += 1;
            let Some(queue) = self.network.queues.get(id) else { continue };
            has_met_limit |= queue.may_refuse();
            if self.sending.origin == Origin::Probe || !(queue.may_refuse() || self.sending.message.may_have_id()) {
                self.route.queues.push(id);
            } else {
                self.admit_to(queue)?;
                self.check_cost(0)?;
            }
        }
        self.scratch.has_met_limit = has_met_limit;
        Ok(())
    }

    /// Leaves out a queue that has seen the message, or to which it would come back in a cycle.
    fn admit_to(&mut self, queue: &Queue) -> Result<(), CommandError> {
        let (Sending { message, origin, body_bytes, .. }, id, name) = (self.sending, queue.id(), &queue.spec().name);
        if origin == Origin::DeadLetter && closes_cycle(message, name) {
            self.route.extras_mut().is_cycle = true;
            return Ok(());
        }
        let check_duplicate = match queue.deduplication().filter(|_| died_in(message.notes()).get(name).is_none()) {
            Some(deduplication) => self.check_duplicate(deduplication, Destination::Queue(id))?,
            None => DuplicateCheck::NoId,
        };
        if let DuplicateCheck::Duplicate = check_duplicate {
            return Ok(());
        }
        let (count, bytes) = self.network.uncommitted.map_or((0, 0), |uncommitted| uncommitted.load(id));
        match queue.admission(count + 1, bytes + body_bytes)? {
            Admission::Accept => {
                self.route.queues.push(id);
                if let DuplicateCheck::New(key, entry) = check_duplicate {
                    self.route.extras_mut().keys.push((key, entry));
                    self.route.awaits_sync = true;
                }
            }
            refusal => self.route.extras_mut().full.push((id, refusal)),
        }
        Ok(())
    }
}

/// What one pass through its headers takes.
pub(super) fn search_steps(message: &Message) -> u64 {
    message.encoded_properties().len() as u64 / 128
}

/// What a message's id says of it.
enum DuplicateCheck {
    NoId,
    Duplicate,
    /// With what to remember if it is accepted.
    New(Key, IdEntry),
}
