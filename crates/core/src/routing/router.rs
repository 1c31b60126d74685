//! The way into routing. It remembers the last plain route, since publishers mostly send many messages the same way.

use smallvec::SmallVec;

use super::planner::{Planner, Scratch};
use super::{Network, Origin, Plan, Route, Sending};
use crate::error::CommandError;
use crate::ids::{ExchangeId, QueueId};
use crate::message::{Message, is_same_name};

#[derive(Default)]
pub(crate) struct Router {
    scratch: Scratch,
    /// The exchange from which `last_key` leads to `last_queues`, until the definitions change.
    last_exchange: Option<ExchangeId>,
    last_key: Vec<u8>,
    last_queues: Vec<QueueId>,
    /// Whether one of them may refuse a message.
    may_refuse: bool,
    version: u64,
}

/// Whether nothing but its routing key can decide where the message goes.
#[inline]
fn is_plain(message: &Message) -> bool {
    !message.may_have_id() && !message.may_have_more_keys()
}

impl Router {
    #[inline(always)]
    fn knows(&self, exchange: ExchangeId, message: &Message) -> bool {
        self.last_exchange == Some(exchange) && is_plain(message) && is_same_name(&self.last_key, message.routing_key())
    }

    /// The route, if it takes no planning.
    #[inline(always)]
    pub(crate) fn known_route(&self, exchange: ExchangeId, message: &Message) -> Option<Route> {
        match self.last_queues[..] {
            _ if self.may_refuse || !self.knows(exchange, message) => None,
            [only] => Some(Route::to_queue(only, false)),
            _ => Some(Route { queues: SmallVec::from_slice(&self.last_queues), extras: None, awaits_sync: false }),
        }
    }

    /// The definitions have changed.
    pub(crate) fn forget(&mut self) {
        self.last_exchange = None;
        self.version += 1;
    }

    /// Changes with the definitions, for others who remember what they have looked up.
    #[inline]
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// Works out what sending a message will do, and adds the `steps` that this takes.
    pub(crate) fn plan(
        &mut self,
        network: &Network<'_>,
        sending: Sending<'_>,
        steps: &mut u64,
    ) -> Result<Plan, CommandError> {
        let Sending { exchange, message, .. } = sending;
        let is_known = self.knows(exchange, message);
        let mut planner = Planner::new(network, sending, &mut self.scratch, steps);
        if let Origin::Move(queue) = sending.origin {
            planner.lead_to(&[queue]);
            return planner.finish(Ok(()));
        }
        if is_known {
            planner.lead_to(&self.last_queues);
            return planner.finish(Ok(()));
        }
        let followed = planner.follow_bindings();
        if followed.is_ok()
            && is_plain(message)
            && let Some(queues) = planner.lasting_queues()
        {
            self.last_exchange = Some(exchange);
            message.routing_key().clone_into(&mut self.last_key);
            queues.clone_into(&mut self.last_queues);
            let planned = planner.finish(followed);
            self.may_refuse = self.scratch.has_met_limit;
            // A move is not held to the limit on cost, so a client's message has to be asked all the same.
            self.may_refuse |= self.last_queues.len() as u64 > network.cost_limit;
            return planned;
        }
        planner.finish(followed)
    }
}
