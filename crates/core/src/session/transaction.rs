//! A channel's open transaction. It takes effect whole, in one batch of the journal, or not at all.

use super::{Deliveries, Link};
use crate::context::Context;
use crate::error::{CommandError, Error, refuse};
use crate::hub::Hub;
use crate::ids::ExchangeId;
use crate::message::Message;
use crate::options::{ID_COST, MAX_TRANSACTION_BYTES, MAX_TRANSACTION_STEPS};
use crate::queue::Settlement;
use crate::routing::{Needs, Origin, Plan, Route, Sending, Uncommitted};
use crate::wait::Waiter;

pub(super) struct Publish {
    pub(super) exchange: ExchangeId,
    pub(super) message: Message,
    pub(super) mandatory: bool,
}

#[derive(Default)]
pub(super) struct Transaction {
    publishes: Vec<Publish>,
    settlements: Vec<(u64, Settlement)>,
    bytes: usize,
}

/// A transaction that nothing can stop any more.
pub(super) struct Planned {
    pub(super) publishes: Vec<Publish>,
    /// One for each of them.
    pub(super) routes: Vec<Route>,
    pub(super) settlements: Vec<(u64, Settlement)>,
}

impl Transaction {
    pub(super) fn publish_count(&self) -> usize {
        self.publishes.len()
    }

    pub(super) fn settlement_count(&self) -> usize {
        self.settlements.len()
    }

    fn check_steps(&self) -> Result<(), Error> {
        if self.publishes.len() + self.settlements.len() >= MAX_TRANSACTION_STEPS {
            refuse!(
                PreconditionFailed,
                "a transaction is over the limit of {MAX_TRANSACTION_STEPS} publishes and acknowledgements"
            );
        }
        Ok(())
    }

    pub(super) fn publish(
        &mut self,
        publish: Publish,
        link: &mut Link,
        context: &mut Context,
    ) -> Result<(), CommandError> {
        self.check_steps()?;
        let total = link.transaction_bytes + publish.message.body().len();
        let limit = MAX_TRANSACTION_BYTES.max(context.options.max_message_bytes as usize);
        if total > limit {
            refuse!(PreconditionFailed, "the open transactions of this connection are over the limit of {limit} bytes");
        } else if total > context.limits.max_share_bytes {
            refuse!(
                PreconditionFailed,
                "the open transactions of this connection are over the limit of {} bytes, which is a fifth of \
                 vm_memory_high_watermark",
                context.limits.max_share_bytes
            );
        }
        let bytes = publish.message.footprint() + size_of::<Publish>() + size_of::<Route>();
        link.reserve_for_transaction(bytes, context)?;
        self.bytes += bytes;
        link.transaction_bytes += bytes;
        self.publishes.push(publish);
        context.steps += 1;
        Ok(())
    }

    /// Claims the open tag `last`, or with `multiple` all up to it.
    pub(super) fn settle(
        &mut self,
        last: u64,
        multiple: bool,
        settlement: Settlement,
        deliveries: &mut Deliveries,
        context: &mut Context,
    ) -> Result<(), Error> {
        let open =
            || deliveries.unacked.open_tags().take_while(|tag| *tag <= last).take(MAX_TRANSACTION_STEPS + 1).collect();
        // Finding them passes over those that are claimed already.
        context.steps += if multiple { self.settlements.len() as u64 / 1024 } else { 0 };
        for tag in if multiple { open() } else { vec![last] } {
            self.check_steps()?;
            deliveries.unacked.set_claimed(tag, true);
            self.settlements.push((tag, settlement));
            context.steps += 1;
        }
        Ok(())
    }

    pub(super) fn roll_back(&mut self, deliveries: &mut Deliveries, link: &mut Link) {
        let Self { settlements, bytes, .. } = std::mem::take(self);
        link.transaction_bytes -= bytes;
        for (tag, _) in settlements {
            deliveries.unacked.set_claimed(tag, false);
        }
    }

    /// Ends it, if all of it can take effect now.
    pub(super) fn plan(&mut self, link: &mut Link, hub: &mut Hub) -> Result<Planned, CommandError> {
        let routes = self.routes(link.waiter(), hub)?;
        let goes_back = |(publish, route): &(&Publish, &Route)| {
            route.is_direct_reply() || (publish.mandatory && !route.leads_somewhere())
        };
        let sent = self.publishes.iter().zip(&routes).filter(goes_back).map(|(publish, _)| publish.message.footprint());
        hub.context.reserve_output(link.waiter(), sent.sum())?;
        let Self { publishes, settlements, bytes } = std::mem::take(self);
        link.transaction_bytes -= bytes;
        Ok(Planned { publishes, routes, settlements })
    }

    /// The route of each message, as if those before it had been published.
    fn routes(&self, waiter: Waiter, hub: &mut Hub) -> Result<Vec<Route>, CommandError> {
        let (mut routes, mut needs, mut uncommitted) = (Vec::new(), Needs::default(), Uncommitted::default());
        let (mut cost, steps_before) = (self.settlements.len() as u64, hub.context.steps);
        for Publish { exchange, message, .. } in &self.publishes {
            let sending = Sending::new(*exchange, message, Origin::Client);
            match hub.sender().plan(waiter, sending, Some(&uncommitted)) {
                Ok(Plan::Route(route)) if needs.is_empty() => {
                    if !route.full().is_empty() {
                        refuse!(PreconditionFailed, "partial tx completion");
                    }
                    cost += route.cost();
                    uncommitted.add(&route, sending.body_bytes, &hub.queues);
                    routes.push(route);
                }
                Err(error) if needs.is_empty() => return Err(error),
                // The others are planned only so that one round of reads brings all their ids.
                Ok(Plan::Route(route)) => cost += route.cost(),
                Ok(Plan::Needs(more)) => {
                    cost += ID_COST * more.keys.len() as u64;
                    needs.add(more);
                }
                Err(_) => break,
            }
            check_cost(cost.max((hub.context.steps - steps_before) / 2), &hub.context)?;
        }
        check_cost(cost, &hub.context)?;
        if needs.is_empty() { Ok(routes) } else { Err(hub.sender().request(waiter, needs).into()) }
    }
}

/// A transaction cannot be sliced, so everybody waits for as long as it takes.
fn check_cost(cost: u64, context: &Context) -> Result<(), Error> {
    let limit = context.limits.transaction_cost;
    if cost > limit {
        refuse!(
            PreconditionFailed,
            "a transaction costs more than the limit of {limit}, where each copy of a message in a queue and each \
             acknowledgement costs 1, and each id {ID_COST}; commit sooner, or raise transaction_cost_limit"
        );
    }
    Ok(())
}
