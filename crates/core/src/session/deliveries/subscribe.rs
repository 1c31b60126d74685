//! How consumers come and go, the one for direct replies included.

use weirmq_wire::{Method, Table};

use super::{Consumer, Deliveries, Link, Standing};
use crate::access::Right;
use crate::error::{Error, refuse};
use crate::hub::Hub;
use crate::message::Message;
use crate::options::MAX_CONSUMERS_PER_CHANNEL;
use crate::session::REPLY_TO;
use crate::settings::Subject;

impl Deliveries {
    /// `basic.consume`. Returns the consumer's tag.
    pub(in crate::session) fn subscribe(
        &mut self,
        (name, tag): (&str, &str),
        (no_ack, exclusive): (bool, bool),
        arguments: Table<'_>,
        link: &Link,
        hub: &mut Hub,
    ) -> Result<Box<str>, Error> {
        let tag: Box<str> = if tag.is_empty() { hub.context.generate_name("amq.ctag-").into() } else { tag.into() };
        if self.by_tag.contains_key(&tag) || self.requester.as_ref().is_some_and(|(own, _)| *own == tag) {
            refuse!(NotAllowed, "attempt to reuse consumer tag '{tag}'");
        } else if self.by_tag.len() >= MAX_CONSUMERS_PER_CHANNEL {
            refuse!(NotAllowed, "reached maximum ({MAX_CONSUMERS_PER_CHANNEL}) of consumers per channel");
        } else if name == REPLY_TO {
            return self.await_replies(tag, no_ack, link, hub);
        }
        let id = hub.find_queue(link.actor(), Some(Right::Read), name)?;
        let (queue, named) = (&hub.queues[&id], hub.vhost(link.vhost)?.named(Subject::Queue, name));
        if !queue.consumers.admits(exclusive) || (exclusive && queue.settings.single_active) {
            refuse!(AccessRefused, "{named} in exclusive use");
        }
        let priority = match arguments.get("x-priority").map(|value| value.as_integer().ok_or(value)) {
            Some(Err(value)) => {
                refuse!(PreconditionFailed, "invalid arg 'x-priority' for {named}: must be an integer, got {value}")
            }
            priority => priority.and_then(Result::ok).unwrap_or(0),
        };
        let prefetch = if no_ack { 0 } else { self.prefetch_each };
        let consumer = Consumer {
            tag: tag.clone(),
            no_ack,
            exclusive,
            prefetch,
            arguments: arguments.into(),
            priority,
            ..Consumer::new(id, Standing::Sated)
        };
        let index = self.consumers.insert(consumer) as u32;
        self.by_tag.insert(tag.clone(), index);
        let queue = hub.queues.get_mut(&id).expect("it has just been found");
        queue.consumers.add(self.seat(index), priority, exclusive);
        self.call_back(index, Standing::Sated, queue, &mut hub.context);
        Ok(tag)
    }

    /// `basic.cancel`. What the consumer holds stays with the channel.
    pub(in crate::session) fn unsubscribe(&mut self, tag: &str, link: &Link, hub: &mut Hub) {
        if let Some((_, name)) = self.requester.take_if(|(own, _)| **own == *tag) {
            hub.vhost_mut(link.vhost).map(|vhost| vhost.requesters.remove(name.as_bytes()));
        } else if let Some(index) = self.by_tag.remove(tag) {
            self.consumers[index as usize].standing = Standing::Cancelled;
            hub.remove_consumer(self.consumer(index).queue, self.seat(index));
            self.forget_if_done(index);
        }
    }

    pub(super) fn unsubscribe_all(&mut self, link: &Link, hub: &mut Hub) {
        let tags =
            self.subscribed().map(|(_, consumer)| &consumer.tag).chain(self.requester.as_ref().map(|(tag, _)| tag));
        tags.cloned().collect::<Vec<_>>().iter().for_each(|tag| self.unsubscribe(tag, link, hub));
    }

    /// Cancels a consumer whose queue has been deleted.
    pub(crate) fn lose_queue(&mut self, index: u32, link: &mut Link, hub: &mut Hub) {
        let is_lost = |consumer: &&Consumer| consumer.is_subscribed() && !hub.queues.contains_key(&consumer.queue);
        let Some(tag) = self.consumers.get(index as usize).filter(is_lost).map(|consumer| consumer.tag.clone()) else {
            return;
        };
        self.unsubscribe(&tag, link, hub);
        if link.client.hears_cancels {
            link.outbox.method(self.channel, Method::BasicCancel { consumer_tag: &tag, no_wait: true });
        }
    }

    /// Refuses a channel whose user may no longer read from one of its consumers' queues.
    pub(in crate::session) fn check_rights(&self, link: &Link, hub: &Hub) -> Result<(), Error> {
        let mut queues = self.subscribed().filter_map(|(_, consumer)| hub.queue(consumer.queue));
        queues.try_for_each(|queue| {
            hub.vhost(link.vhost)?.authorize(link.actor(), Right::Read, Subject::Queue, &queue.spec.name)
        })
    }

    fn await_replies(&mut self, tag: Box<str>, no_ack: bool, link: &Link, hub: &mut Hub) -> Result<Box<str>, Error> {
        if !no_ack {
            refuse!(PreconditionFailed, "reply consumer cannot acknowledge");
        } else if self.requester.is_some() {
            refuse!(PreconditionFailed, "reply consumer already set");
        }
        let name = hub.context.generate_name(&format!("{REPLY_TO}."));
        hub.vhost_mut(link.vhost)
            .map(|vhost| vhost.requesters.insert(name.as_bytes().into(), (self.connection, self.channel)));
        self.requester = Some((tag.clone(), name.into()));
        Ok(tag)
    }

    /// The name under which direct replies reach this channel.
    pub(in crate::session) fn reply_name(&self) -> Result<&str, Error> {
        match &self.requester {
            Some((_, name)) => Ok(name),
            None => refuse!(PreconditionFailed, "fast reply consumer does not exist"),
        }
    }

    /// A direct reply has no queue to wait in, so a client that has stopped reading loses it.
    pub(crate) fn deliver_reply(&mut self, message: &Message, link: &mut Link) {
        if let Some((tag, _)) = self.requester.as_ref().filter(|_| link.outbox.has_room_for_reply()) {
            self.last_tag += 1;
            self.counts.delivered_no_ack += 1;
            link.outbox.delivery(self.channel, (tag, self.last_tag), false, message);
        }
    }
}
