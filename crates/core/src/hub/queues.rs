//! Declaring, deleting, purging and steering queues, and fetching from them.

use weirmq_wire::ReplyCode;

use super::exchanges::check_name;
use super::{Hub, clean};
use crate::access::{Actor, Named, Right};
use crate::agenda::Task;
use crate::error::{Error, Failure, Stall, refusal, refuse};
use crate::ids::{ConnectionId, Position, QueueId};
use crate::message::Message;
use crate::queue::{Controls, Declaration, Queue, QueueSpec, QueueType, Seat, Settlement};
use crate::routing::Destination;
use crate::settings::{Setting, Subject};
use crate::storage::record::Change;

/// The policy keys that an operator may set on a single queue.
const OVERRIDABLE: [&str; 2] = ["rate-limit", "rate-period"];

/// When a queue may be deleted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    /// Only if it has no consumer.
    pub if_unused: bool,
    /// Only if no message waits in it.
    pub if_empty: bool,
}

/// A message taken from a queue without a consumer.
#[derive(Clone, Debug)]
pub struct Fetched {
    /// The message.
    pub message: Message,
    /// Its place, by which it is settled.
    pub position: Position,
    /// Whether it may have been delivered before.
    pub redelivered: bool,
    /// How many are ready after it.
    pub remaining: u64,
}

fn locked(named: Named<'_>) -> Error {
    refusal!(
        ResourceLocked,
        "cannot obtain exclusive access to locked {named}. It could be originally declared on another connection or \
         the exclusive property value does not match that of the original declaration."
    )
}

impl Hub {
    /// Creates a queue unless an equivalent one exists. Returns it, and whether it is new.
    pub fn declare_queue(&mut self, actor: Actor<'_>, declaration: Declaration<'_>) -> Result<(&Queue, bool), Error> {
        let mut name = clean(declaration.name);
        check_name("queue", &name)?;
        let mut default_kind =
            self.vhost(actor.vhost)?.spec.default_queue_type.unwrap_or(self.context.options.default_queue_type);
        let is_generated = name.is_empty();
        if is_generated {
            (name, default_kind) = (self.context.generate_name("amq.gen-"), QueueType::Classic);
        }
        let vhost = self.vhost(actor.vhost)?;
        let named = vhost.named(Subject::Queue, &name);
        vhost.authorize(actor, Right::Configure, Subject::Queue, &name)?;
        let spec = QueueSpec::new(actor.vhost, Declaration { name: &name, ..declaration }, default_kind);
        let owner = actor.connection.filter(|_| spec.exclusive);
        let known = vhost.queues.get(name.as_bytes()).copied();
        if let Some(current) = known.map(|id| &self.queues[&id]) {
            if current.owner != owner {
                return Err(locked(named));
            }
            spec.check_equivalent(&current.spec, named)?;
        } else {
            spec.check(named)?;
            if is_generated && spec.kind == QueueType::Quorum {
                refuse!(PreconditionFailed, "Cannot declare a quorum queue with an empty name");
            }
            if let Some(limit) = vhost.spec.max_queues.filter(|limit| vhost.queues.len() as u64 >= *limit) {
                refuse!(
                    PreconditionFailed,
                    "cannot declare queue '{name}': queue limit in vhost '{}' ({limit}) is reached",
                    vhost.spec.name
                );
            }
            if let Some(exchange) = declaration.arguments.get("x-dead-letter-exchange").and_then(|name| name.as_str()) {
                vhost.authorize(actor, Right::Read, Subject::Queue, &name)?;
                vhost.authorize(actor, Right::Write, Subject::Exchange, exchange)?;
            }
        }
        let id = known.unwrap_or_else(|| QueueId(self.new_id()));
        if known.is_none() {
            self.change(Change::Queue(id, Some(spec)));
            self.owned.extend(owner.map(|owner| (owner, id)));
        }
        let queue = self.queues.get_mut(&id).expect("it has just been declared");
        queue.owner = owner;
        queue.touch(&mut self.context);
        Ok((queue, known.is_none()))
    }

    /// The queue of this name, if the actor has `right` on it and it is not another connection's.
    pub fn find_queue(&self, actor: Actor<'_>, right: Option<Right>, name: &str) -> Result<QueueId, Error> {
        let vhost = self.vhost(actor.vhost)?;
        right.map_or(Ok(()), |right| vhost.authorize(actor, right, Subject::Queue, name))?;
        let id = vhost.queue(name)?;
        match (self.queues[&id].owner, actor.connection) {
            (Some(owner), Some(asker)) if owner != asker => Err(locked(vhost.named(Subject::Queue, name))),
            _ => Ok(id),
        }
    }

    /// A passive declaration.
    pub(crate) fn check_queue(&mut self, actor: Actor<'_>, name: &str) -> Result<&Queue, Error> {
        let id = self.find_queue(actor, None, &clean(name))?;
        let queue = self.queues.get_mut(&id).expect("it has just been found");
        queue.touch(&mut self.context);
        Ok(queue)
    }

    /// Deletes a queue. Returns how many messages waited in it, if there was one.
    pub fn delete_queue(&mut self, actor: Actor<'_>, name: &str, conditions: Conditions) -> Result<Option<u64>, Error> {
        let name = clean(name);
        let id = match self.find_queue(actor, Some(Right::Configure), &name) {
            Err(error) if error.code == ReplyCode::NotFound => return Ok(None),
            found => found?,
        };
        let (queue, named) = (&self.queues[&id], self.vhost(actor.vhost)?.named(Subject::Queue, &name));
        let waiting = queue.depth().ready + queue.depth().retrying;
        if conditions.if_empty && waiting > 0 {
            refuse!(PreconditionFailed, "{named} not empty");
        } else if conditions.if_unused && queue.consumer_count() > 0 {
            refuse!(PreconditionFailed, "{named} in use");
        }
        self.delete(Destination::Queue(id));
        Ok(Some(waiting))
    }

    /// Removes the waiting messages of a queue, and returns how many there were.
    pub fn purge_queue(&mut self, actor: Actor<'_>, name: &str) -> Result<u64, Error> {
        let id = self.find_queue(actor, Some(Right::Read), name)?;
        Ok(self.queues.get_mut(&id).map_or(0, |queue| queue.purge(&mut self.context)))
    }

    /// Pauses or resumes a queue, or overrides its settings.
    pub fn control_queue(
        &mut self,
        actor: Actor<'_>,
        name: &str,
        edit: impl FnOnce(&mut Controls),
    ) -> Result<(), Error> {
        let id = self.find_queue(actor, Some(Right::Configure), name)?;
        let mut controls = self.queues[&id].controls.clone();
        edit(&mut controls);
        for (key, value) in controls.overrides.as_table().iter() {
            let setting = Setting::for_policy_key(key).filter(|setting| OVERRIDABLE.contains(&setting.key()));
            let key = String::from_utf8_lossy(key);
            let setting = setting.ok_or_else(|| {
                refusal!(PreconditionFailed, "'{key}' cannot be overridden; only {} can", OVERRIDABLE.join(" and "))
            })?;
            setting.check(value).map_err(|problem| refusal!(PreconditionFailed, "{key} {problem}"))?;
        }
        self.change(Change::Controls(id, controls));
        Ok(())
    }

    /// Takes the next message, as `basic.get` does. Unless `no_ack` is set, it has to be [settled](Self::settle).
    pub fn fetch(&mut self, id: QueueId, no_ack: bool) -> Result<Option<Fetched>, Failure> {
        let (queue, context) = (
            self.queues.get_mut(&id).ok_or_else(|| refusal!(NotFound, "the queue has been deleted"))?,
            &mut self.context,
        );
        context.begin_slice();
        queue.touch(context);
        // A timer that cannot fire yet holds nothing up, since an offer is never an expired message.
        let _ = queue.expire(context);
        let offer = match queue.consumers.orphaned {
            0 if queue.is_held() => Ok(None),
            0 => queue.offer(context),
            _ => Err(Stall),
        };
        let offer = match (offer, &queue.fault) {
            (Err(Stall), Some(fault)) => {
                refuse!(PreconditionFailed, "queue '{}' cannot be read: {fault}", queue.spec.name)
            }
            (offer, _) => offer?,
        };
        context.agenda.soon(Task::Serve(id));
        let mut pacer = self.pacers.get_mut(queue.pacer);
        let Some(offer) = offer.filter(|_| pacer.as_mut().is_none_or(|pacer| pacer.admits(id, context.now.uptime)))
        else {
            queue.counts.got_empty += 1;
            return Ok(None);
        };
        pacer.into_iter().for_each(|pacer| pacer.spend(context.now.uptime));
        *if no_ack { &mut queue.counts.got_no_ack } else { &mut queue.counts.got } += 1;
        let message = queue.hand_out(offer, no_ack, context, Message::clone);
        Ok(Some(Fetched {
            message,
            position: offer.position,
            redelivered: offer.redelivered,
            remaining: queue.depth().ready,
        }))
    }

    /// Ends the delivery of a fetched message.
    pub fn settle(&mut self, id: QueueId, fetched: &Fetched, settlement: Settlement) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.settle(fetched.position, fetched.message.body().len() as u32, settlement, &mut self.context);
        }
    }

    /// A consumer leaves its queue, which may go with it.
    pub(crate) fn remove_consumer(&mut self, id: QueueId, seat: Seat) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.consumers.remove(seat);
        self.context.agenda.soon(Task::Serve(id));
        if queue.consumer_count() == 0 {
            queue.touch(&mut self.context);
            if queue.spec.auto_delete {
                self.delete(Destination::Queue(id));
            }
        }
    }

    /// Deletes the queue if its `x-expires` has run out.
    pub(crate) fn delete_if_unused(&mut self, id: QueueId) {
        let unused = self.queues.get(&id).filter(|queue| queue.consumer_count() == 0);
        match unused.and_then(|queue| Some(queue.last_used + queue.settings.expires?)) {
            Some(end) if end <= self.context.now.uptime => self.delete(Destination::Queue(id)),
            Some(end) => self.context.agenda.by_uptime(end, Task::DeleteUnused(id)),
            None => {}
        }
    }

    /// Deletes the exclusive queues of a connection that has ended.
    pub(crate) fn delete_owned(&mut self, owner: ConnectionId) {
        while let Some(&(_, id)) = self.owned.range((owner, QueueId(0))..=(owner, QueueId(u64::MAX))).next() {
            self.delete(Destination::Queue(id));
        }
    }
}
