//! The publishing side of a channel: confirms, returns and transactions.

use weirmq_wire::Short;

use super::moving::MoveTarget;
use super::replies::{Replies, send_return};
use super::transaction::{Planned, Publish, Transaction};
use super::{Deliveries, Link, REPLY_TO};
use crate::counts::Counts;
use crate::error::{CommandError, Error, refuse};
use crate::hub::{Asked, Hub, Sent, Target};
use crate::message::{Message, without};
use crate::queue::Pushed;
use crate::schedule::{SCHEDULE_OUTCOME, ScheduleOutcome};
use crate::storage::BatchIndex;
use crate::wait::Traffic;

/// The other parts of a channel that publishing touches.
pub(super) struct ChannelParts<'a> {
    pub(super) channel: u16,
    pub(super) deliveries: &'a mut Deliveries,
    pub(super) replies: &'a mut Replies,
    pub(super) link: &'a mut Link,
}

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
    /// Where its messages go unrouted, after a declaration with `x-move`.
    pub(super) moves_into: Option<MoveTarget>,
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
    #[inline(always)]
    pub(super) fn publish(
        &mut self,
        message: &mut Message,
        mandatory: bool,
        mut sides: ChannelParts<'_>,
        hub: &mut Hub,
    ) -> Result<(), CommandError> {
        hub.context.require_room_to_publish(message.footprint())?;
        if let Some(move_target) = self.moves_into
            && !move_target.diverts(message, hub)
        {
            return self.move_in(move_target, message, sides, hub);
        }
        let exchange = hub.admit(sides.link.actor(), message, &mut self.target)?;
        if message.reply_to() == Some(REPLY_TO.as_bytes()) {
            let mut parts = message.parts();
            parts.properties.reply_to = Some(Short(sides.deliveries.reply_name()?.as_bytes()));
            *message = parts.assemble();
        }
        if let Mode::Transaction(transaction) = &mut self.mode {
            transaction.publish(
                Publish { exchange, message: message.clone(), mandatory },
                sides.link,
                &mut hub.context,
            )?;
            sides.deliveries.counts.published += 1;
            return Ok(());
        }
        let asked = Asked { mandatory, confirm: matches!(self.mode, Mode::Confirm(_)) };
        let by = || sides.link.party(sides.channel);
        let Sent { outcome, missed } = hub.publish_admitted(sides.link.waiter(), exchange, message, asked, by)?;
        let counts = &mut sides.deliveries.counts;
        counts.published += 1;
        if !outcome.routed && mandatory {
            counts.returned += 1;
            give_back(message, missed, &mut sides, hub);
        } else if !outcome.routed {
            counts.unroutable += 1;
        }
        let after = if asked.confirm && outcome.journaled { hub.await_sync() } else { BatchIndex::default() };
        self.confirm(after, !outcome.refused, sides, hub);
        Ok(())
    }

    /// Publishes as many of the messages as can go the way of the `last`.
    #[inline(always)]
    pub(super) fn publish_run(
        &mut self,
        last: &Message,
        messages: impl Iterator<Item = Message>,
        counts: &mut Counts,
        replies: &mut Replies,
        hub: &mut Hub,
    ) {
        if self.moves_into.is_some() || matches!(self.mode, Mode::Transaction(_)) {
            return;
        }
        let confirms = matches!(self.mode, Mode::Confirm(_));
        let Some(Pushed { count, are_journaled }) = hub.publish_run(&self.target, last, messages, confirms) else {
            return;
        };
        counts.published += count;
        if let Mode::Confirm(tag) = &mut self.mode {
            *tag += count;
            counts.confirmed += count;
            hub.context.activity.confirms_asked += count;
            replies.acknowledge(if are_journaled { hub.await_sync() } else { BatchIndex::default() }, *tag, count);
        }
    }

    /// Answers the last publish once this batch is synced, if the channel is in confirm mode.
    #[inline(always)]
    pub(super) fn confirm(&mut self, after: BatchIndex, is_accepted: bool, sides: ChannelParts<'_>, hub: &mut Hub) {
        if let Mode::Confirm(tag) = &mut self.mode {
            *tag += 1;
            hub.context.activity.confirms_asked += 1;
            sides.replies.confirm(after, *tag, is_accepted);
            sides.deliveries.counts.confirmed += 1;
        }
    }

    /// `tx.commit`. Returns the batch that its answer waits for.
    pub(super) fn commit_transaction(
        &mut self,
        mut sides: ChannelParts<'_>,
        hub: &mut Hub,
    ) -> Result<BatchIndex, CommandError> {
        let transaction = self.transaction()?;
        if transaction.publish_count() > 0 {
            hub.context.require_room(Traffic::Publish)?;
        }
        let Planned { publishes, routes, settlements } = transaction.plan(sides.link, hub)?;
        hub.context.journal.make_room(publishes.iter().map(|publish| &publish.message));
        let mut is_journaled = !settlements.is_empty();
        for (Publish { exchange, message, mandatory }, route) in publishes.into_iter().zip(routes) {
            let (asked, by) = (Asked { mandatory, confirm: false }, || sides.link.party(sides.channel));
            let Sent { outcome, missed } = hub.publish_routed(exchange, route, &message, asked, by);
            is_journaled |= outcome.journaled;
            if !outcome.routed && mandatory {
                give_back(&message, missed, &mut sides, hub);
            }
        }
        for (tag, settlement) in settlements {
            sides.deliveries.settle(tag, settlement, hub);
        }
        Ok(if is_journaled { hub.await_sync() } else { BatchIndex::default() })
    }
}

/// Returns an unroutable message, or a cancellation that has `missed` its message.
fn give_back(message: &Message, missed: Option<ScheduleOutcome>, sides: &mut ChannelParts<'_>, hub: &mut Hub) {
    if let Some(outcome) = missed {
        let headers = without(message.headers(), &[SCHEDULE_OUTCOME]).with(SCHEDULE_OUTCOME, outcome.name());
        // "Too late" must still be true after a crash.
        sides.replies.give_back(hub.await_sync(), message.with_headers(&headers));
    } else {
        send_return(sides.channel, message.clone(), &mut sides.link.outbox);
        sides.link.charge_output(&mut hub.context);
    }
}
