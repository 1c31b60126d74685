//! A channel's consumers, what they hold, and whether they can take more.

mod orphans;
mod subscribe;

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use slab::Slab;
use weirmq_wire::{Method, Short};

pub(crate) use self::orphans::Orphans;
use super::Link;
use super::consumer::{Consumer, Standing};
use super::unacked::{Delivery, Unacked};
use crate::agenda::Task;
use crate::context::Context;
use crate::counts::Counts;
use crate::error::{Error, Failure, Stall, refusal, refuse};
use crate::hub::Hub;
use crate::ids::{ConnectionId, Map, QueueId};
use crate::queue::{ALONE_FOR, Offer, Queue, Seat, Settlement};
use crate::time::Uptime;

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
    pub(super) prefetch_each: u16,
    pub(super) prefetch_shared: u16,
    /// What counts against `prefetch_shared`.
    held: u64,
    /// The consumers that wait for that limit.
    listed: VecDeque<u32>,
    /// When the channel is next looked at for a consumer timeout.
    next_check: Option<Uptime>,
    pub(super) counts: Counts,
}

impl Deliveries {
    pub(super) fn new(connection: ConnectionId, channel: u16) -> Self {
        let (consumers, by_tag, getters, requester, unacked, last_tag) = Default::default();
        let (prefetch_each, prefetch_shared, held, listed, next_check, counts) = Default::default();
        Self {
            connection,
            channel,
            consumers,
            by_tag,
            getters,
            requester,
            unacked,
            last_tag,
            prefetch_each,
            prefetch_shared,
            held,
            listed,
            next_check,
            counts,
        }
    }

    #[inline]
    fn seat(&self, index: u32) -> Seat {
        Seat { connection: self.connection, channel: self.channel, index }
    }

    #[inline]
    pub(crate) fn consumer(&self, index: u32) -> &Consumer {
        &self.consumers[index as usize]
    }

    pub(super) fn subscribed(&self) -> impl Iterator<Item = (Seat, &Consumer)> {
        let subscribed = self.consumers.iter().filter(|(_, consumer)| consumer.is_subscribed());
        subscribed.map(|(index, consumer)| (self.seat(index as u32), consumer))
    }

    pub(super) fn unacked_count(&self) -> u64 {
        self.consumers.iter().map(|(_, consumer)| consumer.unacked).sum()
    }

    #[inline]
    fn is_at_shared_limit(&self) -> bool {
        self.prefetch_shared > 0 && self.held >= self.prefetch_shared.into()
    }

    /// Whether a consumer that is in line can take a message.
    /// If not, it has to leave the line, and will be called back.
    #[inline]
    pub(crate) fn can_take(&mut self, index: u32, link: &mut Link) -> bool {
        let at_shared_limit = self.is_at_shared_limit();
        let consumer = &mut self.consumers[index as usize];
        if consumer.is_sated() {
            consumer.standing = Standing::Sated;
        } else if at_shared_limit && !consumer.no_ack {
            consumer.standing = Standing::Listed;
            self.listed.push_back(index);
        } else if link.outbox.is_full() {
            consumer.standing = Standing::Listed;
            link.listed.push_back((self.channel, index));
        }
        consumer.standing == Standing::InLine
    }

    /// Puts a consumer back in line, if it has left for this reason.
    #[inline]
    fn call_back(&mut self, index: u32, reason: Standing, queue: &mut Queue, context: &mut Context) {
        let seat = self.seat(index);
        let consumer = &mut self.consumers[index as usize];
        if consumer.standing == reason && !consumer.is_sated() {
            consumer.standing = Standing::InLine;
            queue.consumers.join_line(seat, consumer.priority);
            context.agenda.soon(Task::Serve(queue.id));
        }
    }

    /// The entry may have outlived its consumer, and calling back another in its place does no harm.
    pub(super) fn call_back_listed(&mut self, index: u32, hub: &mut Hub) {
        if let Some(queue) = self.consumers.get(index as usize).and_then(|consumer| hub.queues.get_mut(&consumer.queue))
        {
            self.call_back(index, Standing::Listed, queue, &mut hub.context);
        }
    }

    #[inline]
    pub(super) fn follow_shared_limit(&mut self, hub: &mut Hub) {
        if !self.listed.is_empty() && !self.is_at_shared_limit() {
            // The first in the list is the one that reached the limit, so the others go before it.
            self.listed.rotate_left(1);
            while let Some(index) = self.listed.pop_front() {
                self.call_back_listed(index, hub);
            }
        }
    }

    /// Sends the offered message to a consumer that [can take it](Self::can_take).
    #[inline]
    pub(crate) fn deliver(
        &mut self,
        index: u32,
        offer: Offer,
        queue: &mut Queue,
        link: &mut Link,
        context: &mut Context,
    ) {
        self.last_tag += 1;
        let (seat, consumer) = (self.seat(index), &mut self.consumers[index as usize]);
        queue.hand_out(offer, consumer.no_ack, context, |message| {
            link.outbox.delivery(self.channel, (&consumer.tag, self.last_tag), offer.redelivered, message);
        });
        self.counts.redelivered += u64::from(offer.redelivered);
        if consumer.no_ack {
            self.counts.delivered_no_ack += 1;
            queue.counts.delivered_no_ack += 1;
            return;
        }
        self.counts.delivered += 1;
        queue.counts.delivered += 1;
        self.held += 1;
        if offer.alone {
            consumer.secluded = true;
            queue.consumers.seclude(seat, context.now.uptime + ALONE_FOR);
        }
        let delivery =
            Delivery { holder: index, bytes: offer.bytes, position: offer.position, sent: context.now.uptime };
        self.hold(delivery, queue.settings.consumer_timeout, context);
    }

    /// Notes the delivery with the last tag.
    #[inline]
    fn hold(&mut self, delivery: Delivery, timeout: Option<Duration>, context: &mut Context) {
        self.consumers[delivery.holder as usize].unacked += 1;
        self.unacked.push(self.last_tag, delivery);
        if let Some(deadline) = timeout.map(|timeout| delivery.sent + timeout) {
            self.check_by(deadline, context);
        }
    }

    #[inline]
    fn check_by(&mut self, deadline: Uptime, context: &mut Context) {
        if self.next_check.is_none_or(|planned| deadline < planned) {
            self.next_check = Some(deadline);
            context.agenda.by_uptime(deadline, Task::TimeOut(self.connection, self.channel));
        }
    }

    pub(crate) fn end_seclusion(&mut self, index: u32, queue: &mut Queue, context: &mut Context) {
        self.consumers[index as usize].secluded = false;
        self.call_back(index, Standing::Sated, queue, context);
    }

    /// `basic.get`.
    pub(super) fn get(&mut self, id: QueueId, no_ack: bool, link: &mut Link, hub: &mut Hub) -> Result<(), Failure> {
        let Some(fetched) = hub.fetch(id, no_ack)? else {
            self.counts.got_empty += 1;
            link.outbox.method(self.channel, Method::BasicGetEmpty);
            return Ok(());
        };
        self.last_tag += 1;
        let message = &fetched.message;
        let method = Method::BasicGetOk {
            delivery_tag: self.last_tag,
            redelivered: fetched.redelivered,
            exchange: Short(message.exchange()),
            routing_key: Short(message.routing_key()),
            message_count: fetched.remaining.try_into().unwrap_or(u32::MAX),
        };
        link.outbox.method(self.channel, method);
        link.outbox.content(self.channel, message);
        self.counts.redelivered += u64::from(fetched.redelivered);
        *if no_ack { &mut self.counts.got_no_ack } else { &mut self.counts.got } += 1;
        if !no_ack {
            let holder = *self
                .getters
                .entry(id)
                .or_insert_with(|| self.consumers.insert(Consumer::new(id, Standing::Getter)) as u32);
            let delivery = Delivery {
                holder,
                bytes: message.body().len() as u32,
                position: fetched.position,
                sent: hub.context.now.uptime,
            };
            self.hold(delivery, hub.queues[&id].settings.consumer_timeout, &mut hub.context);
        }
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

    /// Settles the open tags up to `last`. It stalls when the slice is over.
    pub(super) fn settle_up_to(&mut self, last: u64, settlement: Settlement, hub: &mut Hub) -> Result<(), Stall> {
        let mut tags = [0; 64];
        loop {
            let open = self.unacked.open_tags().take_while(|tag| *tag <= last);
            let count = tags.iter_mut().zip(open).map(|(slot, tag)| *slot = tag).count();
            tags[..count].iter().for_each(|tag| self.settle(*tag, settlement, hub));
            if count < tags.len() {
                return Ok(());
            } else if hub.context.slice_is_over() {
                return Err(Stall);
            }
        }
    }

    #[inline]
    pub(super) fn settle(&mut self, tag: u64, settlement: Settlement, hub: &mut Hub) {
        let Some(Delivery { holder, bytes, position, .. }) = self.unacked.take(tag) else { return };
        self.counts.acked += u64::from(settlement == Settlement::Done);
        let consumer = &mut self.consumers[holder as usize];
        consumer.unacked -= 1;
        consumer.secluded &= consumer.unacked > 0;
        self.held -= u64::from(consumer.standing != Standing::Getter);
        if let Some(queue) = hub.queues.get_mut(&consumer.queue) {
            queue.settle(position, bytes, settlement, &mut hub.context);
            self.call_back(holder, Standing::Sated, queue, &mut hub.context);
        }
        self.forget_if_done(holder);
        self.follow_shared_limit(hub);
    }

    #[inline]
    fn forget_if_done(&mut self, index: u32) {
        let consumer = &self.consumers[index as usize];
        if consumer.unacked == 0 && !consumer.is_subscribed() {
            if consumer.standing == Standing::Getter {
                self.getters.remove(&consumer.queue);
            }
            self.consumers.remove(index as usize);
        }
    }

    /// Refuses a channel that has held a delivery for longer than its queue allows.
    pub(super) fn check_timeouts(&mut self, hub: &mut Hub) -> Result<(), Error> {
        self.next_check = None;
        let timeout_of = |consumer: &Consumer| hub.queues.get(&consumer.queue)?.settings.consumer_timeout;
        let holding = self.consumers.iter().filter(|(_, consumer)| consumer.unacked > 0);
        let Some(shortest) = holding.filter_map(|(_, consumer)| timeout_of(consumer)).min() else { return Ok(()) };
        let mut first: Option<(Uptime, u64, Duration)> = None;
        for (tag, Delivery { holder, sent, .. }) in self.unacked.iter() {
            if first.is_some_and(|(deadline, ..)| deadline <= sent + shortest) {
                break;
            }
            first = first
                .into_iter()
                .chain(timeout_of(self.consumer(holder)).map(|timeout| (sent + timeout, tag, timeout)))
                .min();
        }
        match first {
            Some((deadline, tag, timeout)) if deadline <= hub.context.now.uptime => refuse!(
                PreconditionFailed,
                "delivery acknowledgement on channel {} timed out. Timeout value used: {} ms, for delivery tag {tag}. \
                 Acknowledge sooner, or raise consumer_timeout or x-consumer-timeout",
                self.channel,
                timeout.as_millis()
            ),
            Some((deadline, ..)) => self.check_by(deadline, &mut hub.context),
            None => {}
        }
        Ok(())
    }

    /// The channel ends. Its consumers leave, and what it held is listed to be put back.
    pub(super) fn abandon(&mut self, link: &Link, hub: &mut Hub) {
        self.unsubscribe_all(link, hub);
        hub.context.agenda.forget(Task::TimeOut(self.connection, self.channel));
        let Self { unacked, consumers, .. } = mem::replace(self, Self::new(self.connection, self.channel));
        for (_, consumer) in &consumers {
            hub.queues
                .get_mut(&consumer.queue)
                .into_iter()
                .for_each(|queue| queue.consumers.orphaned += consumer.unacked);
        }
        if !consumers.is_empty() {
            hub.orphans.push_back(Orphans { unacked, consumers });
            hub.context.agenda.soon(Task::Requeue);
        }
    }
}
