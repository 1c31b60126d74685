//! How consumers come and go, the one for direct replies included.

use weirmq_wire::{Method, Table};

use super::{Addressing, Consumer, ConsumerState, Deliveries, Link};
use crate::access::{Named, Right};
use crate::error::{Error, refuse};
use crate::hub::Hub;
use crate::ids::ConsumerId;
use crate::message::Message;
use crate::queue::{Filter, Start};
use crate::session::REPLY_TO;
use crate::settings::Subject;

/// What `basic.consume` asks for.
pub(in crate::session) struct Subscription<'a> {
    pub(in crate::session) queue: &'a str,
    /// Empty for a generated one.
    pub(in crate::session) tag: &'a str,
    pub(in crate::session) no_ack: bool,
    pub(in crate::session) exclusive: bool,
    pub(in crate::session) arguments: Table<'a>,
}

impl Deliveries {
    /// `basic.consume`. Returns the consumer's tag.
    pub(in crate::session) fn subscribe(
        &mut self,
        Subscription { queue: name, tag, no_ack, exclusive, arguments }: Subscription<'_>,
        link: &Link,
        hub: &mut Hub,
    ) -> Result<Box<str>, Error> {
        let tag: Box<str> = if tag.is_empty() { hub.context.generate_name("amq.ctag-").into() } else { tag.into() };
        if self.by_tag.contains_key(&tag) || self.requester.as_ref().is_some_and(|(own, _)| *own == tag) {
            refuse!(NotAllowed, "attempt to reuse consumer tag '{tag}'");
        } else if self.by_tag.len() >= hub.context.limits.consumers_per_channel {
            refuse!(NotAllowed, "reached maximum ({}) of consumers per channel", self.by_tag.len());
        } else if name == REPLY_TO {
            return self.await_replies(tag, no_ack, link, hub);
        }
        let id = hub.find_queue(link.actor(), Some(Right::Read), name)?;
        let (queue, named) = (hub.queues.require(id)?, hub.vhost(link.vhost)?.named(Subject::Queue, name));
        if !queue.admits_consumer(exclusive) {
            refuse!(AccessRefused, "{named} in exclusive use");
        }
        let priority = match arguments.get("x-priority").map(|value| value.as_integer().ok_or(value)) {
            Some(Err(value)) => {
                refuse!(PreconditionFailed, "invalid arg 'x-priority' for {named}: must be an integer, got {value}")
            }
            priority => priority.and_then(Result::ok).unwrap_or(0),
        };
        let reading = queue.is_stream().then(|| self.check_reader(no_ack, arguments, named, hub)).transpose()?;
        let prefetch = if no_ack { 0 } else { self.prefetch_each };
        let consumer = Consumer {
            tag: tag.clone(),
            no_ack,
            exclusive,
            prefetch,
            arguments: arguments.into(),
            serial: hub.queues.next_consumer(),
            ..Consumer::new(id, ConsumerState::InLine)
        };
        hub.context.arguments.require_room(&consumer.arguments)?;
        hub.context.arguments.add(&consumer.arguments);
        let consumer_id = self.id_of(self.consumers.vacant_key() as u32, &consumer);
        if let Some((start, filter)) = reading {
            hub.queues.require_mut(id)?.add_reader(consumer_id, start, filter);
        }
        hub.add_consumer(id, consumer_id, priority, exclusive)?;
        self.consumers.insert(consumer);
        self.by_tag.insert(tag.clone(), consumer_id.index);
        Ok(tag)
    }

    /// Where a consumer of a stream begins, and what it wants. Only its prefetch keeps a stream from flooding it.
    fn check_reader(
        &self,
        no_ack: bool,
        arguments: Table<'_>,
        named: Named<'_>,
        hub: &Hub,
    ) -> Result<(Start, Option<Filter>), Error> {
        if no_ack {
            refuse!(NotImplemented, "automatic acknowledgement not supported by stream {named}");
        } else if self.prefetch() == (0, 0) {
            refuse!(PreconditionFailed, "consumer prefetch count is not set for stream {named}");
        }
        Ok((Start::of(arguments, hub.now().wall, named)?, Filter::of(arguments, named)?))
    }

    /// `basic.cancel`. What the consumer holds stays with the channel.
    pub(in crate::session) fn unsubscribe(&mut self, tag: &str, link: &Link, hub: &mut Hub) {
        if self.requester.as_ref().is_some_and(|(own, _)| **own == *tag) {
            self.stop_awaiting_replies(link, hub);
        } else if let Some(index) = self.by_tag.remove(tag)
            && let Some(consumer) = self.consumers.get_mut(index as usize)
        {
            consumer.state = ConsumerState::Cancelled;
            hub.context.arguments.remove(&std::mem::take(&mut consumer.arguments));
            hub.remove_consumer(consumer.queue, consumer.id(self.connection, self.channel, index));
            self.forget_if_done(index);
        }
    }

    /// Cancels a consumer whose queue has been deleted.
    pub(crate) fn lose_queue(&mut self, id: ConsumerId, link: &mut Link, hub: &mut Hub) {
        let Some(tag) = self.consumer(id).map(|consumer| consumer.tag.clone()) else { return };
        self.unsubscribe(&tag, link, hub);
        if link.client.hears_cancels {
            link.outbox.method(self.channel, Method::BasicCancel { consumer_tag: &tag, no_wait: true });
        }
    }

    fn await_replies(&mut self, tag: Box<str>, no_ack: bool, link: &Link, hub: &mut Hub) -> Result<Box<str>, Error> {
        if !no_ack {
            refuse!(PreconditionFailed, "reply consumer cannot acknowledge");
        } else if self.requester.is_some() {
            refuse!(PreconditionFailed, "reply consumer already set");
        }
        let name = hub.context.generate_name(&format!("{REPLY_TO}."));
        if let Some(vhost) = hub.access.vhost_mut(link.vhost) {
            vhost.set_requester(&name, Some((self.connection, self.channel)));
        }
        self.requester = Some((tag.clone(), name.into()));
        Ok(tag)
    }

    pub(super) fn stop_awaiting_replies(&mut self, link: &Link, hub: &mut Hub) {
        if let Some(((_, name), vhost)) = self.requester.take().zip(hub.access.vhost_mut(link.vhost)) {
            vhost.set_requester(&name, None);
        }
    }

    /// The name under which direct replies reach this channel.
    pub(in crate::session) fn reply_name(&self) -> Result<&str, Error> {
        match &self.requester {
            Some((_, name)) => Ok(name),
            None => refuse!(PreconditionFailed, "fast reply consumer does not exist"),
        }
    }

    /// A direct reply has no queue to wait in, so a client that has stopped reading loses it.
    pub(crate) fn deliver_reply(&mut self, message: Message, link: &mut Link) {
        if let Some((tag, _)) = self.requester.as_ref().filter(|_| link.outbox.has_room_for_reply()) {
            self.last_tag += 1;
            self.counts.delivered_no_ack += 1;
            let addressing =
                Addressing { consumer_tag: tag.as_bytes(), delivery_tag: self.last_tag, redelivered: false };
            link.outbox.delivery(self.channel, addressing, &message, None);
        }
    }
}
