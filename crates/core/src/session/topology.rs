//! The methods of the exchange and queue classes, which the hub carries out.

use weirmq_wire::Method;

use super::replies::Replies;
use super::{Link, REPLY_TO};
use crate::error::{Error, refuse};
use crate::hub::{BindingRequest, Conditions, ExchangeDeclaration, Hub};
use crate::queue::{Declaration, Queue};
use crate::settings::Subject;

/// The queue that a channel last declared, for which an empty name stands.
#[derive(Default)]
pub(super) struct LastQueue(String);

impl LastQueue {
    pub(super) fn or<'a>(&'a self, name: &'a str) -> Result<&'a str, Error> {
        match name {
            "" if self.0.is_empty() => refuse!(NotFound, "no previously declared queue"),
            "" => Ok(&self.0),
            name => Ok(name),
        }
    }
}

fn count(number: u64) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

/// Its answer waits until the definitions that it rests on are synced, and its change has reached all that it concerns.
pub(super) fn handle(
    channel: u16,
    method: Method<'_>,
    last: &mut LastQueue,
    replies: &mut Replies,
    link: &mut Link,
    hub: &mut Hub,
) -> Result<(), Error> {
    let (actor, deferred_before) = (link.actor(), hub.sweeps.deferred());
    let to_exchange = |destination, source, key, arguments| BindingRequest {
        source,
        subject: Subject::Exchange,
        destination,
        key,
        arguments,
    };
    let (answer, no_wait) = match method {
        Method::ExchangeDeclare { exchange, passive: true, no_wait, .. } => {
            hub.check_exchange(actor, exchange)?;
            (Method::ExchangeDeclareOk, no_wait)
        }
        Method::ExchangeDeclare { exchange, kind, durable, auto_delete, internal, no_wait, arguments, .. } => {
            hub.declare_exchange(
                actor,
                ExchangeDeclaration { name: exchange, kind, durable, auto_delete, internal, arguments },
            )?;
            (Method::ExchangeDeclareOk, no_wait)
        }
        Method::ExchangeDelete { exchange, if_unused, no_wait } => {
            hub.delete_exchange(actor, exchange, if_unused)?;
            (Method::ExchangeDeleteOk, no_wait)
        }
        Method::ExchangeBind { destination, source, routing_key, no_wait, arguments } => {
            hub.bind(actor, to_exchange(destination, source, routing_key, arguments))?;
            (Method::ExchangeBindOk, no_wait)
        }
        Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments } => {
            hub.unbind(actor, to_exchange(destination, source, routing_key, arguments))?;
            (Method::ExchangeUnbindOk, no_wait)
        }
        Method::QueueDeclare { queue, no_wait, .. }
            if queue.strip_prefix(REPLY_TO).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')) =>
        {
            if queue != REPLY_TO && hub.vhost(link.vhost)?.requester_named(queue.as_bytes()).is_none() {
                hub.vhost(link.vhost)?.queue(queue)?;
            }
            (Method::QueueDeclareOk { queue, message_count: 0, consumer_count: 1 }, no_wait)
        }
        Method::QueueDeclare { queue: name, passive, durable, exclusive, auto_delete, no_wait, arguments } => {
            let queue: &Queue = match passive {
                true => hub.check_queue(actor, last.or(name)?)?,
                false => hub.declare_queue(actor, Declaration { name, durable, exclusive, auto_delete, arguments })?.0,
            };
            last.0.clone_from(&queue.spec().name);
            let (message_count, consumer_count) = (count(queue.depth().ready), count(queue.consumer_count() as u64));
            (Method::QueueDeclareOk { queue: &last.0, message_count, consumer_count }, no_wait)
        }
        Method::QueueBind { queue, exchange, routing_key, no_wait, arguments } => {
            let destination = last.or(queue)?;
            let key = if queue.is_empty() && routing_key.is_empty() { destination } else { routing_key };
            hub.bind(actor, BindingRequest { source: exchange, subject: Subject::Queue, destination, key, arguments })?;
            (Method::QueueBindOk, no_wait)
        }
        Method::QueueUnbind { queue, exchange, routing_key, arguments } => {
            let destination = last.or(queue)?;
            let key = if queue.is_empty() && routing_key.is_empty() { destination } else { routing_key };
            hub.unbind(
                actor,
                BindingRequest { source: exchange, subject: Subject::Queue, destination, key, arguments },
            )?;
            (Method::QueueUnbindOk, false)
        }
        Method::QueuePurge { queue, no_wait } => {
            (Method::QueuePurgeOk { message_count: count(hub.purge_queue(actor, last.or(queue)?)?) }, no_wait)
        }
        Method::QueueDelete { queue, if_unused, if_empty, no_wait } => {
            let waiting = hub.delete_queue(actor, last.or(queue)?, Conditions { if_unused, if_empty })?;
            (Method::QueueDeleteOk { message_count: count(waiting.unwrap_or(0)) }, no_wait)
        }
        _ => refuse!(CommandInvalid, "unimplemented method"),
    };
    if !no_wait {
        let journal = &mut hub.context.journal;
        let after = if matches!(method, Method::QueuePurge { .. }) { journal.head() } else { journal.definitions() };
        journal.hurry(after);
        replies.method(after, channel, answer);
        if hub.sweeps.deferred() != deferred_before {
            link.awaited_sweep = Some(hub.sweeps.last_number());
        }
    }
    Ok(())
}
