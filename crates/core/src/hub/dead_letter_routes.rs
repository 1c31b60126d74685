//! Where the dead letters of a queue would go, as the router itself finds.

use std::ops::Bound;

use weirmq_wire::TableBuf;

use super::Hub;
use crate::access::Vhost;
use crate::ids::{ExchangeId, QueueId};
use crate::message::Parts;
use crate::routing::{Binding, Destination, Exchange};

/// Past so many keys or exchanges, a route is given the benefit of the doubt.
const MAX_TRIED: usize = 32;

/// Why dead letters do not arrive.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouteProblem {
    /// There is no exchange of that name.
    MissingExchange,
    /// The exchange is the default one, and no queue has the key for its name.
    MissingQueue,
    /// No binding leads from the exchange to any queue.
    Unbound,
    /// The routing key matches none of those that do.
    NoMatch,
    /// They lead only back, which is not open to a message that has expired or overflowed.
    Cycle,
    /// A queue that they lead to has no room for the kept letters.
    TargetFull,
}

/// A queue's dead-letter settings in force, and what comes of them.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterRoute {
    /// The exchange's name.
    pub exchange: String,
    /// Unless each letter keeps its own.
    pub routing_key: Option<String>,
    /// Whether a letter that cannot leave is kept.
    pub at_least_once: bool,
    /// What is in the way.
    pub problem: Option<RouteProblem>,
    /// The queues that letters are known to reach.
    pub targets: Vec<QueueId>,
    /// Whether that holds whatever a message's key and headers are.
    pub is_certain: bool,
}

/// What lies behind an exchange, whatever the message.
#[derive(Default)]
struct Reach {
    has_queue: bool,
    /// Whether headers have a say in where a message goes, or there was too much to look at.
    is_open: bool,
    is_keyed: bool,
}

impl Hub {
    /// Judges the route of a queue that has a dead-letter exchange. `own_key` is that of one of its messages.
    #[doc(hidden)]
    pub fn dead_letter_route(&mut self, id: QueueId, own_key: Option<&[u8]>) -> Option<DeadLetterRoute> {
        let queue = self.queue(id)?;
        let (name, at_least_once) = queue.dead_letter_exchange()?;
        let mut route = DeadLetterRoute {
            exchange: name.to_owned(),
            routing_key: queue.dead_letter_routing_key().map(str::to_owned),
            at_least_once,
            problem: Some(RouteProblem::MissingExchange),
            targets: Vec::new(),
            is_certain: true,
        };
        let vhost = self.vhost(queue.spec().vhost).ok()?;
        let Some(exchange) = vhost.exchange_named(name.as_bytes()) else { return Some(route) };
        let (reach, is_unattended) = (self.reach(vhost, exchange), queue.dead_letters_unattended());
        let keys = match route.routing_key.as_ref().map(String::as_bytes).or(own_key) {
            Some(key) => Some(vec![key.to_vec()]),
            None if reach.is_keyed => self.incoming_keys(id),
            None => Some(vec![Vec::new()]),
        };
        for routing_key in keys.iter().flatten() {
            route.targets.extend(self.sender().probe(exchange, &Parts { routing_key, ..Parts::default() }.assemble()));
        }
        route.targets.sort_unstable();
        route.targets.dedup();
        route.problem = match route.targets[..] {
            _ if !reach.has_queue => Some(RouteProblem::Unbound),
            _ if keys.is_none() || reach.is_open => None,
            [] if route.exchange.is_empty() => Some(RouteProblem::MissingQueue),
            [] => Some(RouteProblem::NoMatch),
            [only] if only == id && is_unattended => Some(RouteProblem::Cycle),
            _ => None,
        };
        route.is_certain = !reach.has_queue || !(reach.is_open || (reach.is_keyed && route.routing_key.is_none()));
        Some(route)
    }

    /// The same for the letters that a queue keeps, which are known to have a problem.
    #[doc(hidden)]
    pub fn kept_letters_route(&mut self, id: QueueId) -> Option<DeadLetterRoute> {
        let key = self.queue(id)?.kept_routing_key().map(<[u8]>::to_vec);
        let mut route = self.dead_letter_route(id, key.as_deref())?;
        let may_be_full = route.targets.iter().filter_map(|id| self.queue(*id)).any(|target| target.may_refuse());
        route.problem.get_or_insert(if may_be_full { RouteProblem::TargetFull } else { RouteProblem::NoMatch });
        Some(route)
    }

    /// Every routing key that leads to the queue, if they can be listed.
    fn incoming_keys(&self, id: QueueId) -> Option<Vec<Vec<u8>>> {
        let (queue, mut keys) = (Destination::Queue(id), vec![self.queue(id)?.spec().name.as_bytes().to_vec()]);
        for source in self.sources(queue) {
            keys.extend(source.bindings_to(queue).take(MAX_TRIED).map(|binding| binding.key.as_bytes().to_vec()));
            if source.spec().routing_kind() != "direct" || keys.len() > MAX_TRIED {
                return None;
            }
        }
        Some(keys)
    }

    fn reach(&self, vhost: &Vhost, first: ExchangeId) -> Reach {
        let (mut reach, mut found, mut visited) = (Reach::default(), vec![first], 0);
        while let Some(exchange) = found.get(visited).map(|id| self.exchange(*id)) {
            visited += 1;
            let Some(exchange) = exchange else { continue };
            let (kind, first_binding) = (exchange.spec().routing_kind(), exchange.bindings().first());
            reach.has_queue |= exchange.spec().name.is_empty()
                || first_binding.is_some_and(|binding| matches!(binding.destination, Destination::Queue(_)));
            reach.is_open |= kind == "headers" && first_binding.is_some();
            reach.is_keyed |= matches!(kind, "direct" | "topic");
            let alternate = exchange.alternate().and_then(|name| vhost.exchange_named(name.as_bytes()));
            for (count, next) in bound_exchanges(exchange).chain(alternate).enumerate() {
                if count.max(found.len()) > MAX_TRIED {
                    return Reach { has_queue: true, is_open: true, is_keyed: true };
                } else if !found.contains(&next) {
                    found.push(next);
                }
            }
        }
        reach
    }
}

/// Bindings to exchanges sort after those to queues.
fn bound_exchanges(source: &Exchange) -> impl Iterator<Item = ExchangeId> {
    let first =
        Binding { destination: Destination::Exchange(ExchangeId(0)), key: String::new(), arguments: TableBuf::new() };
    source.bindings().range((Bound::Included(first), Bound::Unbounded)).filter_map(|binding| {
        match binding.destination {
            Destination::Exchange(id) => Some(id),
            Destination::Queue(_) => None,
        }
    })
}
