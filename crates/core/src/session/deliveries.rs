//! A channel's consumers, what they hold, and how their deliveries end.

mod credit;
mod review;
mod subscribe;

use std::collections::BTreeSet;
use std::mem;
use std::time::Duration;

use slab::Slab;
use weirmq_wire::{Method, Short};

use self::review::Review;
pub(super) use self::subscribe::Subscription;
use super::Link;
use super::consumer::{Consumer, ConsumerState};
use super::output::Addressing;
use super::unacked::{Pending, Unacked};
use crate::agenda::Task;
use crate::context::Context;
use crate::counts::Counts;
use crate::error::{CommandError, Error, refusal};
use crate::hub::Hub;
use crate::ids::{ConnectionId, ConsumerId, Map, Position, QueueId};
use crate::message::Message;
use crate::queue::{Delivery, Getter, ISOLATE_FOR, Settlement};
use crate::time::Uptime;
use crate::trace::Party;
use crate::wait::Wait;

pub(crate) struct Deliveries {
    connection: ConnectionId,
    channel: u16,
    consumers: Slab<Consumer>,
    by_tag: Map<Box<str>, u32>,
    getters: Map<QueueId, u32>,
    /// The tag of the consumer of direct replies, and the name under which they reach it.
    requester: Option<(Box<str>, Box<str>)>,
    pub(super) unacked: Unacked,
    last_tag: u64,
    /// For consumers that are yet to come.
    prefetch_each: u16,
    prefetch_shared: u16,
    /// Whether that limit also holds back the consumers that do not acknowledge.
    holds_back_all: bool,
    /// What counts against it.
    held: u64,
    /// What `basic.get` has taken, which does not.
    got: u64,
    /// The consumers that wait for it, each with when it was last served.
    listed: BTreeSet<(u64, u32)>,
    /// When the channel is next looked at for a consumer timeout.
    next_check: Option<Uptime>,
    /// While one goes on.
    review: Option<Box<Review>>,
    pub(super) counts: Counts,
}

impl Deliveries {
    pub(super) fn new(connection: ConnectionId, channel: u16) -> Self {
        Self {
            connection,
            channel,
            consumers: Slab::new(),
            by_tag: Map::default(),
            getters: Map::default(),
            requester: None,
            unacked: Unacked::default(),
            last_tag: 0,
            prefetch_each: 0,
            prefetch_shared: 0,
            holds_back_all: false,
            held: 0,
            got: 0,
            listed: BTreeSet::new(),
            next_check: None,
            review: None,
            counts: Counts::default(),
        }
    }

    #[inline]
    fn id_of(&self, index: u32, consumer: &Consumer) -> ConsumerId {
        consumer.id(self.connection, self.channel, index)
    }

    /// The consumer with this id, unless it has been cancelled.
    #[inline]
    pub(crate) fn consumer(&self, id: ConsumerId) -> Option<&Consumer> {
        self.consumers
            .get(id.index as usize)
            .filter(|consumer| consumer.serial == id.serial && consumer.is_subscribed())
    }

    pub(super) fn subscribed(&self) -> impl Iterator<Item = (ConsumerId, &Consumer)> {
        let subscribed = self.consumers.iter().filter(|(_, consumer)| consumer.is_subscribed());
        subscribed.map(|(index, consumer)| (self.id_of(index as u32, consumer), consumer))
    }

    pub(super) fn subscribed_count(&self) -> usize {
        self.by_tag.len()
    }

    pub(super) fn subscribed_after(&self, last: Option<ConsumerId>) -> impl Iterator<Item = ConsumerId> {
        (last.map_or(0, |last| last.index as usize + 1)..self.consumers.capacity()).filter_map(|index| {
            let consumer = self.consumers.get(index).filter(|consumer| consumer.is_subscribed())?;
            Some(self.id_of(index as u32, consumer))
        })
    }

    /// How many consumers it has, with those that only hold deliveries.
    pub(super) fn holder_count(&self) -> usize {
        self.consumers.len()
    }

    pub(super) fn is_idle(&self, index: u32) -> bool {
        self.consumers.get(index as usize).is_some_and(|consumer| consumer.unacked == 0)
    }

    pub(super) fn unacked_count(&self) -> u64 {
        self.held + self.got
    }

    /// Sends a message to a consumer that [has credit](Self::has_credit).
    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        index: u32,
        message: &Message,
        delivery: &Delivery,
        link: &mut Link,
        context: &mut Context,
    ) {
        let Some(consumer) = self.consumers.get_mut(index as usize) else { return };
        let Delivery { position, bytes, redelivered, stamp, is_isolated, timeout, .. } = *delivery;
        let pending = Pending { holder: index, bytes, position, sent: context.now.uptime };
        self.last_tag += 1;
        link.delivery_count += 1;
        consumer.last_served = link.delivery_count;
        let addressing = Addressing { consumer_tag: consumer.tag.as_bytes(), delivery_tag: self.last_tag, redelivered };
        link.outbox.delivery(self.channel, addressing, message, stamp);
        self.counts.redelivered += u64::from(redelivered);
        if consumer.no_ack {
            self.counts.delivered_no_ack += 1;
            return;
        }
        self.counts.delivered += 1;
        self.held += 1;
        if consumer.unacked == 0 {
            consumer.progressed_at = context.now.uptime;
        }
        consumer.unacked += 1;
        if is_isolated {
            let until = context.now.uptime + ISOLATE_FOR;
            consumer.isolated_until = Some(until);
            context.agenda.by_uptime(until, Task::EndIsolation(self.connection, self.channel, index));
        }
        self.note_pending(pending, timeout, context);
    }

    /// Notes the delivery with the last tag.
    #[inline(always)]
    fn note_pending(&mut self, pending: Pending, timeout: Option<Duration>, context: &mut Context) {
        self.unacked.push(self.last_tag, pending);
        if let Some(timeout) = timeout {
            self.check_by(pending.sent + timeout, context);
        }
    }

    /// `basic.get`.
    pub(super) fn get(
        &mut self,
        id: QueueId,
        no_ack: bool,
        link: &mut Link,
        hub: &mut Hub,
    ) -> Result<(), CommandError> {
        let getter = Getter { waiter: Some(link.waiter()), settles_at_once: no_ack, party: link.party(self.channel) };
        let Some((message, delivery)) = hub.queues.get_message(id, getter, &mut hub.context)? else {
            self.counts.got_empty += 1;
            link.outbox.method(self.channel, Method::BasicGetEmpty);
            return Ok(());
        };
        let Delivery { position, bytes, redelivered, stamp, timeout, .. } = delivery;
        let remaining = hub.queue(id).map_or(0, |queue| queue.depth().ready);
        self.last_tag += 1;
        let method = Method::BasicGetOk {
            delivery_tag: self.last_tag,
            redelivered,
            exchange: Short(message.exchange()),
            routing_key: Short(message.routing_key()),
            message_count: remaining.try_into().unwrap_or(u32::MAX),
        };
        link.outbox.method(self.channel, method);
        link.outbox.content(self.channel, message, stamp);
        link.charge_output(&mut hub.context);
        self.counts.redelivered += u64::from(redelivered);
        if no_ack {
            self.counts.got_no_ack += 1;
            return Ok(());
        }
        self.counts.got += 1;
        let new_getter = || self.consumers.insert(Consumer::new(id, ConsumerState::Getter)) as u32;
        let holder = *self.getters.entry(id).or_insert_with(new_getter);
        if let Some(getter) = self.consumers.get_mut(holder as usize) {
            getter.unacked += 1;
            self.got += 1;
        }
        self.note_pending(Pending { holder, bytes, position, sent: hub.now().uptime }, timeout, &mut hub.context);
        Ok(())
    }

    /// Refuses a tag that is not open. Returns the last tag that is meant, since zero can stand for all.
    #[inline]
    pub(super) fn check_tag(&mut self, tag: u64, multiple: bool) -> Result<u64, Error> {
        match tag {
            0 if multiple => Ok(self.last_tag),
            _ if self.unacked.is_open(tag) => Ok(tag),
            _ => Err(refusal!(PreconditionFailed, "unknown delivery tag {tag}")),
        }
    }

    /// Where the message of a delivery is that the channel still holds.
    pub(super) fn place_of(&self, tag: u64) -> Result<(QueueId, Position), Error> {
        let pending = self.unacked.iter_from(tag).next().filter(|(found, _)| *found == tag);
        let place = pending.and_then(|(_, own)| Some((self.consumers.get(own.holder as usize)?.queue, own.position)));
        place.ok_or_else(|| refusal!(PreconditionFailed, "unknown delivery tag {tag} in the header x-delivery-tag"))
    }

    /// Who one of its consumers is.
    pub(super) fn party<'a>(&'a self, index: u32, link: &'a Link) -> Party<'a> {
        let consumer_tag = self.consumers.get(index as usize).map_or("", |consumer| &consumer.tag);
        Party { consumer_tag, ..link.party(self.channel) }
    }

    /// Settles the open tags up to `last`, as far as the slice allows.
    pub(super) fn settle_up_to(&mut self, last: u64, settlement: Settlement, hub: &mut Hub) -> Result<(), Wait> {
        let mut tags = [0; 64];
        loop {
            let open = self.unacked.open_tags().take_while(|tag| *tag <= last);
            let count = tags.iter_mut().zip(open).map(|(slot, tag)| *slot = tag).count();
            for tag in tags.iter().take(count) {
                self.settle(*tag, settlement, hub);
            }
            if count < tags.len() {
                return Ok(());
            }
            hub.context.steps += 1;
            hub.context.require_slice()?;
        }
    }

    #[inline]
    pub(super) fn settle(&mut self, tag: u64, settlement: Settlement, hub: &mut Hub) {
        let Some(Pending { holder, bytes, position, .. }) = self.unacked.take(tag) else { return };
        let Some(consumer) = self.consumers.get_mut(holder as usize) else { return };
        self.counts.acked += u64::from(settlement == Settlement::Done);
        consumer.unacked -= 1;
        consumer.note_settled(hub.context.now.uptime);
        if consumer.unacked == 0 {
            consumer.isolated_until = None;
        }
        self.held -= u64::from(consumer.state != ConsumerState::Getter);
        self.got -= u64::from(consumer.state == ConsumerState::Getter);
        match hub.queues.get_mut(consumer.queue) {
            Some(queue) => {
                queue.settle(position, bytes, settlement, &mut hub.context);
                self.call_back(holder, ConsumerState::AtOwnLimit, queue, &mut hub.context);
            }
            None => hub.context.steps += 1,
        }
        self.forget_if_done(holder);
        self.follow_shared_limit(hub);
    }

    #[inline]
    fn forget_if_done(&mut self, index: u32) {
        let is_done = |consumer: &Consumer| consumer.unacked == 0 && !consumer.is_subscribed();
        if self.consumers.get(index as usize).is_some_and(is_done)
            && let Some(consumer) = self.consumers.try_remove(index as usize)
            && consumer.state == ConsumerState::Getter
        {
            self.getters.remove(&consumer.queue);
        }
    }

    /// The channel ends. Its consumers and what they held are left to be cleaned up.
    pub(super) fn abandon(&mut self, link: &mut Link, hub: &mut Hub) {
        self.stop_awaiting_replies(link, hub);
        hub.context.agenda.forget(Task::Review(self.connection, self.channel));
        link.leftovers.add_channel(mem::replace(self, Self::new(self.connection, self.channel)), hub);
    }

    /// What is left of a channel that has ended: its number, its deliveries, and those who held them.
    pub(super) fn into_remains(self) -> (u16, Unacked, Slab<Consumer>) {
        (self.channel, self.unacked, self.consumers)
    }
}
