//! A channel's open transaction. A commit takes effect whole, in one batch of the journal, or not at all.

use super::{Deliveries, Link};
use crate::error::{Error, Failure, refuse};
use crate::hub::{Asked, Hub, Outcome};
use crate::ids::ExchangeId;
use crate::message::Message;
use crate::options::{MAX_TRANSACTION_BYTES, MAX_TRANSACTION_STEPS};
use crate::queue::Settlement;

#[derive(Default)]
pub(super) struct Transaction {
    /// Each with whether it is mandatory.
    publishes: Vec<(ExchangeId, Message, bool)>,
    settlements: Vec<(u64, Settlement)>,
    bytes: usize,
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
        exchange: ExchangeId,
        message: &Message,
        mandatory: bool,
        link: &mut Link,
        hub: &Hub,
    ) -> Result<(), Error> {
        self.check_steps()?;
        let (bytes, limit) =
            (message.body().len(), MAX_TRANSACTION_BYTES.max(hub.options().max_message_bytes as usize));
        if link.transaction_bytes + bytes > limit {
            refuse!(PreconditionFailed, "the open transactions of this connection are over the limit of {limit} bytes");
        }
        self.bytes += message.footprint();
        link.transaction_bytes += message.footprint();
        self.publishes.push((exchange, message.clone(), mandatory));
        Ok(())
    }

    /// Claims the open tag `last`, or with `multiple` all up to it.
    pub(super) fn settle(
        &mut self,
        last: u64,
        multiple: bool,
        settlement: Settlement,
        deliveries: &mut Deliveries,
    ) -> Result<(), Error> {
        let open =
            || deliveries.unacked.open_tags().take_while(|tag| *tag <= last).take(MAX_TRANSACTION_STEPS + 1).collect();
        for tag in if multiple { open() } else { vec![last] } {
            self.check_steps()?;
            deliveries.unacked.set_claimed(tag, true);
            self.settlements.push((tag, settlement));
        }
        Ok(())
    }

    pub(super) fn roll_back(&mut self, deliveries: &mut Deliveries, link: &mut Link) {
        let Self { settlements, bytes, .. } = std::mem::take(self);
        link.transaction_bytes -= bytes;
        settlements.into_iter().for_each(|(tag, _)| deliveries.unacked.set_claimed(tag, false));
    }

    /// Shows `published` each message, whether it is mandatory, and what became of it.
    pub(super) fn commit(
        &mut self,
        deliveries: &mut Deliveries,
        link: &mut Link,
        hub: &mut Hub,
        mut published: impl FnMut(&Message, bool, Outcome, &mut Link, &mut Hub),
    ) -> Result<(), Failure> {
        hub.rehearse(self.publishes.iter().map(|(exchange, message, _)| (*exchange, message)))?;
        let Self { publishes, settlements, bytes } = std::mem::take(self);
        link.transaction_bytes -= bytes;
        for (exchange, message, mandatory) in publishes {
            let outcome = hub
                .publish_admitted(exchange, &message, Asked { mandatory, confirm: false })
                .expect("it has been rehearsed");
            published(&message, mandatory, outcome, link, hub);
        }
        settlements.into_iter().for_each(|(tag, settlement)| deliveries.settle(tag, settlement, hub));
        Ok(())
    }
}
