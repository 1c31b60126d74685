//! A channel: which command goes where, and how it closes.

use weirmq_wire::{Method, MethodId};

use super::deliveries::Subscription;
use super::intake::{Command, PUBLISH};
use super::moving::MOVE;
use super::publisher::{ChannelParts, Mode, Publisher};
use super::replies::Replies;
use super::run::Alike;
use super::topology::{self, LastQueue};
use super::{Consumer, Deliveries, Intake, Link};
use crate::access::Right;
use crate::counts::Counts;
use crate::error::{CommandError, Error, refuse};
use crate::hub::Hub;
use crate::ids::{ConnectionId, ConsumerId};
use crate::queue::{RequeueCause, Settlement};
use crate::storage::BatchIndex;
use crate::wait::{Traffic, Wait};

/// A channel that is open, or that the broker has asked to close.
pub struct Channel {
    number: u16,
    closing: bool,
    pub(crate) deliveries: Deliveries,
    pub(super) publisher: Publisher,
    pub(super) replies: Replies,
    last_queue: LastQueue,
    /// The last tag of a settlement that takes several slices. Deliveries made meanwhile are not part of it.
    settling: Option<u64>,
}

impl Channel {
    pub(super) fn new(connection: ConnectionId, number: u16) -> Self {
        Self {
            number,
            closing: false,
            deliveries: Deliveries::new(connection, number),
            publisher: Publisher::default(),
            replies: Replies::default(),
            last_queue: LastQueue::default(),
            settling: None,
        }
    }

    /// Its number within its connection.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// Whether the broker has closed it, and waits for the client to agree.
    pub fn is_closing(&self) -> bool {
        self.closing
    }

    /// What has happened on it.
    pub fn counts(&self) -> &Counts {
        &self.deliveries.counts
    }

    /// Its consumers, each with whether it is one that its queue delivers to.
    pub fn consumers<'a>(&'a self, hub: &'a Hub) -> impl Iterator<Item = (&'a Consumer, bool)> {
        self.deliveries
            .subscribed()
            .filter_map(|(id, consumer)| Some((consumer, hub.queue(consumer.queue)?.is_active(id))))
    }

    /// How many consumers it has.
    #[doc(hidden)]
    pub fn consumer_count(&self) -> usize {
        self.deliveries.subscribed_count()
    }

    /// Its consumers that follow `last`, in an order that stays.
    #[doc(hidden)]
    pub fn consumer_ids_after(&self, last: Option<ConsumerId>) -> impl Iterator<Item = ConsumerId> {
        self.deliveries.subscribed_after(last)
    }

    /// How many deliveries it holds.
    pub fn unacknowledged(&self) -> u64 {
        self.deliveries.unacked_count()
    }

    /// How many publishes wait for their confirm.
    pub fn unconfirmed(&self) -> u64 {
        self.replies.unconfirmed()
    }

    /// The prefetch of each new consumer, and that of the whole channel.
    pub fn prefetch(&self) -> (u16, u16) {
        self.deliveries.prefetch()
    }

    /// Whether it is in confirm mode.
    pub fn confirms(&self) -> bool {
        matches!(self.publisher.mode, Mode::Confirm(_))
    }

    /// If it is transactional, how many publishes and how many settlements are uncommitted.
    pub fn uncommitted(&self) -> Option<(usize, usize)> {
        let Mode::Transaction(transaction) = &self.publisher.mode else { return None };
        Some((transaction.publish_count(), transaction.settlement_count()))
    }

    /// Carries out any command but the channel's own opening and closing. A refusal comes with the method at fault.
    #[inline(always)]
    pub(super) fn execute(
        &mut self,
        command: &mut Command,
        link: &mut Link,
        hub: &mut Hub,
    ) -> Result<(), (CommandError, MethodId)> {
        match command {
            _ if self.closing => Ok(()),
            Command::Publish { message, mandatory } => {
                let sides = ChannelParts {
                    channel: self.number,
                    deliveries: &mut self.deliveries,
                    replies: &mut self.replies,
                    link,
                };
                self.publisher.publish(message, *mandatory, sides, hub).map_err(|failure| (failure, PUBLISH))
            }
            Command::RetryAfter(request) => {
                let sides = ChannelParts {
                    channel: self.number,
                    deliveries: &mut self.deliveries,
                    replies: &mut self.replies,
                    link,
                };
                self.publisher.retry_after(request, sides, hub).map_err(|failure| (failure, PUBLISH))
            }
            Command::Settle { tag, multiple, settlement, method } => {
                self.settle(*tag, *multiple, *settlement, hub).map_err(|failure| (failure, *method))
            }
            Command::Method(payload) => self.decode_method(payload, link, hub),
            Command::Refuse(refusal) => Err((refusal.0.clone().into(), refusal.1)),
            // These come on channel zero.
            Command::Greet(_) | Command::Reserve => Ok(()),
        }
    }

    /// Finishes the publish that has just been carried out, and as many like it as can follow as a run.
    #[inline(never)]
    pub(super) fn publish_run(&mut self, intake: &mut Intake, hub: &mut Hub) {
        let Some(last) = intake.take_publish(self.number, |_| true) else { return };
        if !self.closing {
            let alike = Alike { intake, channel: self.number, last: &last };
            self.publisher.publish_run(&last, alike, &mut self.deliveries.counts, &mut self.replies, hub);
        }
    }

    #[inline]
    fn settle(&mut self, tag: u64, multiple: bool, settlement: Settlement, hub: &mut Hub) -> Result<(), CommandError> {
        let last = self.settling.map_or_else(|| self.deliveries.check_tag(tag, multiple), Ok)?;
        match &mut self.publisher.mode {
            Mode::Transaction(transaction) => {
                transaction.settle(last, multiple, settlement, &mut self.deliveries, &mut hub.context)?
            }
            _ if multiple => self.settle_up_to(last, settlement, hub)?,
            _ => self.deliveries.settle(last, settlement, hub),
        }
        Ok(())
    }

    fn settle_up_to(&mut self, last: u64, settlement: Settlement, hub: &mut Hub) -> Result<(), Wait> {
        let result = self.deliveries.settle_up_to(last, settlement, hub);
        self.settling = result.is_err().then_some(last);
        result
    }

    #[inline(never)]
    fn decode_method(
        &mut self,
        payload: &[u8],
        link: &mut Link,
        hub: &mut Hub,
    ) -> Result<(), (CommandError, MethodId)> {
        let method = Method::decode(payload).map_err(|error| (Error::from(error).into(), MethodId::default()))?;
        self.method(method, link, hub).map_err(|failure| (failure, method.id()))
    }

    /// Fails while an answer waits. Those that need not have been sent.
    pub(super) fn require_replies_sent(&self, link: &Link, hub: &Hub) -> Result<(), Wait> {
        let Some(batch) = self.replies.awaited() else { return Ok(()) };
        link.awaited_sweep.map_or(Ok(()), |last| hub.sweeps.require_ended(last))?;
        Err(Wait::Sync(batch))
    }

    fn method(&mut self, method: Method<'_>, link: &mut Link, hub: &mut Hub) -> Result<(), CommandError> {
        if self.replies.has_method() {
            self.require_replies_sent(link, hub)?;
        }
        let tag;
        let answer = match method {
            Method::ChannelOpen => refuse!(ChannelError, "second 'channel.open' seen"),
            Method::ChannelFlow { active: true } => Some(Method::ChannelFlowOk { active: true }),
            Method::ChannelFlow { active: false } => refuse!(NotImplemented, "active=false"),
            Method::AccessRequest { .. } => Some(Method::AccessRequestOk { ticket: 1 }),
            Method::BasicQos { prefetch_size: size @ 1.., .. } => refuse!(NotImplemented, "prefetch_size!=0 ({size})"),
            Method::BasicQos { prefetch_count, global, .. } => {
                self.deliveries.set_prefetch(prefetch_count, global, link, hub);
                Some(Method::BasicQosOk)
            }
            Method::BasicConsume { queue, consumer_tag, no_ack, exclusive, no_wait, arguments, .. } => {
                let queue = self.last_queue.or(queue)?;
                let subscription = Subscription { queue, tag: consumer_tag, no_ack, exclusive, arguments };
                tag = self.deliveries.subscribe(subscription, link, hub)?;
                (!no_wait).then_some(Method::BasicConsumeOk { consumer_tag: &tag })
            }
            Method::BasicCancel { consumer_tag, no_wait } => {
                self.deliveries.unsubscribe(consumer_tag, link, hub);
                (!no_wait).then_some(Method::BasicCancelOk { consumer_tag })
            }
            Method::BasicCancelOk { .. } => None,
            Method::BasicGet { queue, no_ack } => {
                let id = hub.find_queue(link.actor(), Some(Right::Read), self.last_queue.or(queue)?)?;
                return self.deliveries.get(id, no_ack, link, hub);
            }
            Method::BasicRecover { requeue } | Method::BasicRecoverAsync { requeue } => {
                if !requeue {
                    refuse!(NotImplemented, "requeue=false");
                }
                let last = self.settling.map_or_else(|| self.deliveries.check_tag(0, true), Ok)?;
                self.settle_up_to(last, Settlement::Back(RequeueCause::Nacked), hub)?;
                matches!(method, Method::BasicRecover { .. }).then_some(Method::BasicRecoverOk)
            }
            Method::ConfirmSelect { no_wait } => {
                self.publisher.select_confirms()?;
                (!no_wait).then_some(Method::ConfirmSelectOk)
            }
            Method::QueueDeclare { queue, passive: true, no_wait, arguments, .. }
                if let Some(direction) = arguments.get(MOVE) =>
            {
                Some(self.publisher.declare_move(queue, direction, link, hub)?).filter(|_| !no_wait)
            }
            Method::TxSelect => self.publisher.select_transactions().map(|()| Some(Method::TxSelectOk))?,
            Method::TxRollback => {
                self.publisher.transaction()?.roll_back(&mut self.deliveries, link);
                Some(Method::TxRollbackOk)
            }
            Method::TxCommit => {
                let sides = ChannelParts {
                    channel: self.number,
                    deliveries: &mut self.deliveries,
                    replies: &mut self.replies,
                    link,
                };
                let after = self.publisher.commit_transaction(sides, hub)?;
                self.replies.method(after, self.number, Method::TxCommitOk);
                None
            }
            // No answer keeps the client from outrunning the disk with these.
            Method::QueueDeclare { no_wait: true, .. }
            | Method::QueueBind { no_wait: true, .. }
            | Method::ExchangeDeclare { no_wait: true, .. }
            | Method::ExchangeBind { no_wait: true, .. }
                if hub.context.journal.is_fuller_than(2) =>
            {
                return Err(Wait::Room(Traffic::Move).into());
            }
            _ => return Ok(topology::handle(self.number, method, &mut self.last_queue, &mut self.replies, link, hub)?),
        };
        if let Some(answer) = answer {
            link.outbox.method(self.number, answer);
        }
        Ok(())
    }

    /// Closes the channel from the broker's side, after the confirms that it has earned.
    pub(super) fn fail(&mut self, error: &Error, at: MethodId, link: &mut Link, hub: &mut Hub) {
        tracing::info!(
            user = ?link.client.user,
            peer = %link.peer.address,
            channel = self.number,
            error = ?error.to_string(),
            "closing a channel"
        );
        self.abandon(link, hub);
        link.leftovers.clean_up(hub);
        self.closing = true;
        let close = Method::ChannelClose {
            reply_code: error.code as u16,
            reply_text: &error.to_string(),
            class_id: at.class,
            method_id: at.method,
        };
        self.replies.method(BatchIndex::default(), self.number, close);
    }

    /// Lets go of everything that the channel holds.
    pub(super) fn abandon(&mut self, link: &mut Link, hub: &mut Hub) {
        if let Mode::Transaction(transaction) = &mut self.publisher.mode {
            transaction.roll_back(&mut self.deliveries, link);
        }
        self.deliveries.abandon(link, hub);
    }
}
