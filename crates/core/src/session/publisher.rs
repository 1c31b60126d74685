//! The publishing side of a channel: confirms, returns, and waiting out an alarm.

use weirmq_wire::{Method, ReplyCode, Short, write_body, write_content_header};

use super::replies::Replies;
use super::transaction::Transaction;
use super::{Deliveries, Link, REPLY_TO};
use crate::error::{Error, Failure, Stall, refuse};
use crate::hub::{Asked, Hub, Outcome, Target};
use crate::message::Message;
use crate::schedule::SCHEDULE_CANCEL;
use crate::storage::BatchIndex;

#[derive(Default)]
pub(super) enum Mode {
    #[default]
    Plain,
    /// With the tag of the last publish.
    Confirm(u64),
    Transaction(Box<Transaction>),
}

#[derive(Default)]
pub(super) struct Publisher {
    pub(super) mode: Mode,
    pub(super) target: Target,
}

impl Publisher {
    pub(super) fn select_confirms(&mut self) -> Result<(), Error> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Confirm(0),
            Mode::Confirm(_) => {}
            Mode::Transaction(_) => refuse!(PreconditionFailed, "cannot switch from tx to confirm mode"),
        }
        Ok(())
    }

    pub(super) fn select_transactions(&mut self) -> Result<(), Error> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Transaction(Box::default()),
            Mode::Confirm(_) => refuse!(PreconditionFailed, "cannot switch from confirm to tx mode"),
            Mode::Transaction(_) => {}
        }
        Ok(())
    }

    pub(super) fn transaction(&mut self) -> Result<&mut Transaction, Error> {
        match &mut self.mode {
            Mode::Transaction(transaction) => Ok(transaction),
            _ => refuse!(PreconditionFailed, "channel is not transactional"),
        }
    }

    /// `basic.publish`.
    #[inline]
    pub(super) fn publish(
        &mut self,
        (channel, message, mandatory): (u16, &mut Message, bool),
        (deliveries, replies): (&mut Deliveries, &mut Replies),
        link: &mut Link,
        hub: &mut Hub,
    ) -> Result<(), Failure> {
        wait_for_room(link, hub)?;
        let exchange = hub.admit(link.actor(), message, &mut self.target)?;
        if message.reply_to() == Some(REPLY_TO.as_bytes()) {
            let mut parts = message.parts();
            parts.properties.reply_to = Some(Short(deliveries.reply_name()?.as_bytes()));
            *message = parts.assemble();
        }
        if let Mode::Transaction(transaction) = &mut self.mode {
            transaction.publish(exchange, message, mandatory, link, hub)?;
            deliveries.counts.published += 1;
            return Ok(());
        }
        let outcome = hub.publish_admitted(
            exchange,
            message,
            Asked { mandatory, confirm: matches!(self.mode, Mode::Confirm(_)) },
        )?;
        deliveries.counts.published += 1;
        if !outcome.routed {
            *if mandatory { &mut deliveries.counts.returned } else { &mut deliveries.counts.unroutable } += 1;
            give_back(channel, message, mandatory, replies, link, hub);
        }
        if let Mode::Confirm(tag) = &mut self.mode {
            *tag += 1;
            let after = if outcome.journaled { hub.await_sync() } else { BatchIndex::default() };
            replies.confirm(after, *tag, !outcome.refused);
            deliveries.counts.confirmed += 1;
        }
        Ok(())
    }

    /// `tx.commit`. Returns the batch that its answer waits for.
    pub(super) fn commit(
        &mut self,
        channel: u16,
        deliveries: &mut Deliveries,
        replies: &mut Replies,
        link: &mut Link,
        hub: &mut Hub,
    ) -> Result<BatchIndex, Failure> {
        let transaction = self.transaction()?;
        if transaction.publish_count() > 0 {
            wait_for_room(link, hub)?;
        }
        let mut journaled = transaction.settlement_count() > 0;
        transaction.commit(deliveries, link, hub, |message, mandatory, outcome: Outcome, link, hub| {
            journaled |= outcome.journaled;
            if !outcome.routed {
                give_back(channel, message, mandatory, replies, link, hub);
            }
        })?;
        Ok(if journaled { hub.await_sync() } else { BatchIndex::default() })
    }
}

/// Stalls during an alarm, and while the disk is behind.
#[inline]
fn wait_for_room(link: &mut Link, hub: &Hub) -> Result<(), Stall> {
    match &hub.alarm {
        Some(reason) => link.set_blocked(Some(reason)),
        None if hub.context.holds_publishers() => {}
        None => return Ok(()),
    }
    Err(Stall)
}

/// Returns an unroutable message if it is mandatory.
fn give_back(channel: u16, message: &Message, mandatory: bool, replies: &mut Replies, link: &mut Link, hub: &mut Hub) {
    if !mandatory {
        return;
    }
    let (exchange, routing_key) = (Short(message.exchange()), Short(message.routing_key()));
    let method = Method::BasicReturn {
        reply_code: ReplyCode::NoRoute as u16,
        reply_text: ReplyCode::NoRoute.name(),
        exchange,
        routing_key,
    };
    if message.headers().get(SCHEDULE_CANCEL).is_none() {
        link.outbox.method(channel, method);
        return link.outbox.content(channel, message);
    }
    // "Too late" must still be true after a crash.
    let mut frames = Vec::new();
    method.write_frame(&mut frames, channel);
    write_content_header(&mut frames, channel, message.body().len(), message.encoded_properties());
    write_body(&mut frames, channel, message.body(), link.outbox.frame_max);
    replies.give_back(hub.await_sync(), frames);
}
