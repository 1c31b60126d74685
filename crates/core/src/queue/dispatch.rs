//! Handing a queue's messages to its consumers. A consumer is an id with credit, and a delivery is an effect.

use std::time::Duration;

use weirmq_wire::{TableBuf, Value};

use super::rate::Pacer;
use super::{Lane, Queue, QueueType};
use crate::agenda::Task;
use crate::budget::{Direction, Holder};
use crate::context::Context;
use crate::error::{CommandError, refuse};
use crate::ids::{ConsumerId, Position};
use crate::message::{Message, without};
use crate::trace::Party;
use crate::wait::{Wait, Waiter};

/// How long a message that may have crashed its consumer is kept apart, and how long it waits to be.
pub(crate) const ISOLATE_FOR: Duration = Duration::from_secs(10);
/// How many consumers are asked whether they hold nothing.
const MAX_ASKED_FOR_IDLE: usize = 1024;

/// All about a message for a consumer but the message itself, which stays in its lane until it is handed out.
#[derive(Clone, Copy)]
pub(crate) struct Delivery {
    pub(crate) position: Position,
    /// The size of its body.
    pub(crate) bytes: u32,
    /// The memory that it takes.
    pub(super) footprint: usize,
    pub(crate) redelivered: bool,
    pub(crate) stamp: Option<Stamp>,
    /// It may have crashed its last consumer and has one attempt left, so it must not share its fate with others.
    pub(crate) is_isolated: bool,
    /// How long it may stay unsettled.
    pub(crate) timeout: Option<Duration>,
}

impl Delivery {
    /// The message as its consumer sees it.
    pub(crate) fn show(&self, message: Message) -> Message {
        match self.stamp {
            Some(stamp) => message.with_headers(&stamp.headers_of(&message)),
            None => message,
        }
    }
}

/// A header that a delivery has, and its message has not.
#[derive(Clone, Copy)]
pub(crate) enum Stamp {
    /// How often it has come back.
    DeliveryCount(u32),
    StreamOffset(u64),
}

impl Stamp {
    pub(crate) fn headers_of(self, message: &Message) -> TableBuf {
        let (name, number) = match self {
            Self::DeliveryCount(count) => ("x-delivery-count", count.into()),
            Self::StreamOffset(offset) => ("x-stream-offset", offset.cast_signed()),
        };
        without(message.headers(), &[name]).with(name, Value::I64(number))
    }
}

/// Whoever stands behind the consumers' ids: the sessions of some protocol.
pub(crate) trait Recipients {
    /// The consumer with this id, unless it has left.
    fn get(&mut self, id: ConsumerId) -> Option<impl Recipient>;
}

/// One consumer, for the length of its turn.
pub(crate) trait Recipient {
    /// Whether it can take a message. If not, it [says](Queue::add_credit) when it can.
    fn has_credit(&mut self, context: &Context) -> bool;
    /// The same for a large message while memory is short. It has credit for that only if it has nothing to send.
    fn has_credit_for_large(&mut self) -> bool;
    /// Whether it holds no message.
    fn is_idle(&self) -> bool;
    /// Whether a message is settled as soon as it is delivered.
    fn settles_at_once(&self) -> bool;
    /// Who it is, for a trace.
    fn party(&self) -> Party<'_>;

    fn deliver(&mut self, message: &Message, delivery: &Delivery, context: &mut Context);
    fn end_turn(self, context: &mut Context);
}

/// Who takes a message without being a consumer.
#[derive(Clone, Copy)]
pub(crate) struct Getter<'a> {
    /// For whom memory is reserved, unless the caller sees to that.
    pub(crate) waiter: Option<Waiter>,
    pub(crate) settles_at_once: bool,
    pub(crate) party: Party<'a>,
}

/// Why a consumer's turn has ended.
enum Turn {
    /// Another consumer may go on.
    Passed,
    NoCredit,
    /// The next message needs a consumer that holds nothing.
    NeedsIdleConsumer,
    /// There is nothing more to deliver, or the queue's own limits allow no more.
    Finished,
}

impl Queue {
    /// Delivers until the messages, the consumers or the queue's own limits run out.
    #[inline]
    pub(super) fn dispatch(
        &mut self,
        mut pacer: Option<&mut Pacer>,
        recipients: &mut impl Recipients,
        context: &mut Context,
    ) -> Result<(), Wait> {
        let is_single = self.settings.single_active;
        let hands_over =
            is_single && self.spec.kind == QueueType::Quorum && !self.consumers.promote(self.backlog.out_count() == 0);
        if hands_over || self.returning > 0 {
            return Ok(());
        }
        while let Some(id) = if is_single { self.consumers.active() } else { self.consumers.first_in_line() } {
            context.require_slice()?;
            let mut turn = self.give_turn(id, pacer.as_deref_mut(), recipients, context)?;
            if let Turn::NeedsIdleConsumer = turn
                && !is_single
                && let Some(idle) = self.find_idle_consumer(recipients, context)
            {
                turn = match self.give_turn(idle, pacer.as_deref_mut(), recipients, context)? {
                    Turn::NoCredit => Turn::Passed,
                    turn => turn,
                };
            }
            match turn {
                Turn::Passed => {}
                Turn::NoCredit if !is_single => self.consumers.drop_first(),
                Turn::NoCredit | Turn::NeedsIdleConsumer | Turn::Finished => break,
            }
        }
        Ok(())
    }

    #[inline]
    fn give_turn(
        &mut self,
        id: ConsumerId,
        pacer: Option<&mut Pacer>,
        recipients: &mut impl Recipients,
        context: &mut Context,
    ) -> Result<Turn, Wait> {
        context.steps += 1;
        let Some(mut recipient) = recipients.get(id) else { return Ok(Turn::NoCredit) };
        let turn = self.deliver_to(id, &mut recipient, pacer, context);
        recipient.end_turn(context);
        turn
    }

    #[inline]
    fn deliver_to(
        &mut self,
        id: ConsumerId,
        recipient: &mut impl Recipient,
        mut pacer: Option<&mut Pacer>,
        context: &mut Context,
    ) -> Result<Turn, Wait> {
        let (now, settles_at_once) = (context.now.uptime, recipient.settles_at_once());
        while recipient.has_credit(context) {
            let Some(offer) = self.offer(context)? else {
                if let Some(pacer) = pacer {
                    pacer.rest();
                }
                self.stop_seeking_idle();
                return Ok(Turn::Finished);
            };
            if offer.is_isolated && !recipient.is_idle() {
                let until = *self.rare.get_or_insert_default().seeking_idle_since.get_or_insert(now) + ISOLATE_FOR;
                if now < until {
                    context.agenda.by_uptime(until, Task::Serve(self.id));
                    return Ok(Turn::NeedsIdleConsumer);
                }
            }
            if let Some(pacer) = &mut pacer
                && !pacer.admits(self.id, now)
            {
                pacer.enlist(self.id, context);
                return Ok(Turn::Finished);
            }
            if !self.reserve_for(&offer, recipient, context)? {
                break;
            }
            self.backlog.prepare_delivery(offer.position, context)?;
            if let Some(pacer) = &mut pacer {
                pacer.spend(now);
            }
            self.stop_seeking_idle();
            self.count_deliveries(1, settles_at_once);
            self.send(&offer, recipient, context)?;
            self.hand_out(&offer, settles_at_once, context);
            self.release_output_share(context);
            if !self.settings.single_active && self.consumers.rotate(id) {
                return Ok(Turn::Passed);
            }
            if pacer.is_none() && self.backlog.lanes().first().is_some_and(Lane::is_next_fresh) {
                self.deliver_run(recipient, context);
            }
        }
        Ok(Turn::NoCredit)
    }

    #[inline(always)]
    pub(super) fn count_deliveries(&mut self, count: u64, settle_at_once: bool) {
        if settle_at_once {
            self.counts.delivered_no_ack += count;
        } else {
            self.counts.delivered += count;
        }
    }

    #[inline(always)]
    fn stop_seeking_idle(&mut self) {
        if let Some(rare) = &mut self.rare {
            rare.seeking_idle_since = None;
        }
    }

    /// Makes sure of the memory for a delivery. Returns false if the recipient has to send what it has first.
    #[inline(always)]
    pub(super) fn reserve_for(
        &mut self,
        delivery: &Delivery,
        recipient: &mut impl Recipient,
        context: &mut Context,
    ) -> Result<bool, Wait> {
        let bytes = delivery.footprint;
        if !context.is_small(bytes) && !context.budget.fits(bytes) {
            if !recipient.has_credit_for_large() {
                return Ok(false);
            }
            self.has_output_share = true;
            context.reserve_output(Waiter::Task(Task::Serve(self.id)), bytes)?;
        }
        Ok(true)
    }

    #[inline(always)]
    pub(super) fn send(
        &mut self,
        delivery: &Delivery,
        to: &mut impl Recipient,
        context: &mut Context,
    ) -> Result<(), Wait> {
        to.deliver(self.offered_message(delivery)?, delivery, context);
        if context.tracer.is_on() {
            self.watch_delivery(delivery, to.party(), to.settles_at_once(), context);
        }
        Ok(())
    }

    fn find_idle_consumer(&self, recipients: &mut impl Recipients, context: &mut Context) -> Option<ConsumerId> {
        self.consumers.line().take(MAX_ASKED_FOR_IDLE).find(|id| {
            context.steps += 1;
            recipients.get(*id).is_some_and(|mut recipient| recipient.is_idle() && recipient.has_credit(context))
        })
    }

    /// Gives up the memory that was set aside for the next delivery, or its place in line for that.
    #[inline]
    pub(super) fn release_output_share(&mut self, context: &mut Context) {
        if self.has_output_share {
            self.has_output_share = false;
            context.release_share(Holder::Step(Waiter::Task(Task::Serve(self.id)), Direction::Out));
        }
    }

    /// Takes the next message without a consumer.
    pub(super) fn get(
        &mut self,
        Getter { waiter, settles_at_once, party }: Getter<'_>,
        mut pacer: Option<&mut Pacer>,
        context: &mut Context,
    ) -> Result<Option<(Message, Delivery)>, CommandError> {
        self.require_removable("basic.get")?;
        self.touch(context);
        if self.returning > 0 {
            return Err(Wait::Requeue(self.id).into());
        }
        // A timer that cannot fire yet holds nothing up, since an offer is never an expired message.
        self.expire(self.awaited_sync.is_some(), context);
        context.agenda.soon(Task::Serve(self.id));
        let offer = match (self.offer(context), self.fault()) {
            (Err(Wait::Read(_)), Some(fault)) => {
                refuse!(PreconditionFailed, "queue '{}' cannot be read: {fault}", self.spec.name)
            }
            (offer, _) => offer?,
        };
        let now = context.now.uptime;
        let Some(offer) = offer.filter(|_| pacer.as_mut().is_none_or(|pacer| pacer.admits(self.id, now))) else {
            self.counts.got_empty += 1;
            return Ok(None);
        };
        if let Some(waiter) = waiter {
            context.reserve_output(waiter, offer.footprint)?;
        }
        self.backlog.prepare_delivery(offer.position, context)?;
        if let Some(pacer) = pacer {
            pacer.spend(now);
        }
        if settles_at_once {
            self.counts.got_no_ack += 1;
        } else {
            self.counts.got += 1;
        }
        let message = self.offered_message(&offer)?.clone();
        if context.tracer.is_on() {
            self.watch_delivery(&offer, party, settles_at_once, context);
        }
        self.hand_out(&offer, settles_at_once, context);
        Ok(Some((message, offer)))
    }
}
