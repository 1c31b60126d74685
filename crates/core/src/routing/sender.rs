//! The one path that every message takes into its queues: plan a route, then apply it.

use super::{Destination, Extras, Needs, Network, Origin, Plan, Route, Router, Sending, Topology, Uncommitted};
use crate::access::Access;
use crate::context::{Context, Notice};
use crate::error::CommandError;
use crate::ids::{ExchangeId, QueueId, RequestId};
use crate::message::Message;
use crate::queue::Queues;
use crate::storage::KeyCache;
use crate::wait::{Wait, Waiter};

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

/// All that sending may touch.
pub(crate) struct Sender<'a> {
    pub(crate) access: &'a Access,
    pub(crate) topology: &'a mut Topology,
    pub(crate) queues: &'a mut Queues,
    pub(crate) keys: &'a mut KeyCache,
    pub(crate) router: &'a mut Router,
    pub(crate) context: &'a mut Context,
}

impl Sender<'_> {
    /// The route, or else the wait for all that it needs from the disk.
    #[inline(always)]
    pub(crate) fn route(&mut self, waiter: Waiter, sending: Sending<'_>) -> Result<Route, CommandError> {
        match self.router.known_route(sending.exchange, sending.message) {
            Some(route) => Ok(route),
            None => self.find_route(waiter, sending),
        }
    }

    /// The same, for a caller who knows that the router does not remember it.
    #[inline(never)]
    pub(crate) fn find_route(&mut self, waiter: Waiter, sending: Sending<'_>) -> Result<Route, CommandError> {
        match self.plan(waiter, sending, None)? {
            Plan::Route(route) => Ok(route),
            Plan::Needs(needs) => Err(self.request(waiter, needs).into()),
        }
    }

    /// Plans a route as if the `uncommitted` ones had been applied.
    #[inline(never)]
    pub(crate) fn plan(
        &mut self,
        waiter: Waiter,
        sending: Sending<'_>,
        uncommitted: Option<&Uncommitted>,
    ) -> Result<Plan, CommandError> {
        let Self { access, topology, queues, keys, router, context } = self;
        let (now, cost_limit) = (context.now.wall, context.limits.routing_cost);
        let network = Network { access, topology, queues, keys, waiter, uncommitted, now, cost_limit };
        router.plan(&network, sending, &mut context.steps)
    }

    /// The queues that the bindings lead to, whatever they have seen or have room for.
    pub(crate) fn probe(&mut self, exchange: ExchangeId, message: &Message) -> Vec<QueueId> {
        // A probe looks up no id, so it is nobody's in particular.
        let nobody = Waiter::Request(RequestId(0));
        match self.plan(nobody, Sending::new(exchange, message, Origin::Probe), None) {
            Ok(Plan::Route(route)) => route.queues.into_vec(),
            _ => Vec::new(),
        }
    }

    /// Asks the disk for ids. They are kept for the waiter until it [releases](KeyCache::release) them.
    pub(crate) fn request(&mut self, waiter: Waiter, needs: Needs) -> Wait {
        self.context.steps += needs.keys.len() as u64;
        let asked = self.keys.request(waiter, needs.keys, &mut self.context.reads);
        Wait::Keys(asked.or(needs.lookup).unwrap_or_default())
    }

    /// Does what the route says.
    #[inline(always)]
    pub(crate) fn apply(&mut self, route: Route, message: &Message) -> Outcome {
        let (routed, refused) = (route.leads_somewhere(), !route.full().is_empty());
        let journaled = match route.extras {
            None => self.queues.enqueue(message, &route.queues, &[], route.awaits_sync, self.context),
            Some(extras) => self.apply_with_extras(&route.queues, *extras, route.awaits_sync, message),
        };
        Outcome { routed, refused, journaled }
    }

    /// Returns whether the publisher's answer rests on the journal.
    #[inline(never)]
    fn apply_with_extras(&mut self, queues: &[QueueId], extras: Extras, awaits_sync: bool, message: &Message) -> bool {
        let taken = extras.message.as_ref().unwrap_or(message);
        let is_journaled = self.queues.enqueue(taken, queues, &extras.full, awaits_sync, self.context);
        let rests_on_journal = is_journaled || extras.rest_on_journal();
        for (id, timer) in extras.cancels {
            if let Some(exchange) = self.topology.get_mut(id) {
                exchange.schedule_mut().remove(timer, self.context);
            }
        }
        for (id, timer, held) in extras.holds {
            if let Some(exchange) = self.topology.get_mut(id) {
                exchange.schedule_mut().add(timer, held, self.context);
            }
        }
        for (key, entry) in extras.keys {
            self.keys.put(key, entry, self.context);
        }
        for place in extras.duplicates {
            self.count_duplicate(place);
        }
        for (connection, channel) in extras.requesters {
            self.context.notices.push_back(Notice::Reply(connection, channel, taken.clone()));
        }
        rests_on_journal
    }

    fn count_duplicate(&mut self, place: Destination) {
        match place {
            Destination::Queue(id) if let Some(queue) = self.queues.get_mut(id) => queue.count_duplicate(),
            Destination::Exchange(id) if let Some(exchange) = self.topology.get_mut(id) => {
                exchange.counts_mut().duplicates += 1;
            }
            _ => {}
        }
    }
}
