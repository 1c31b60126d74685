//! Declaring, deleting, purging and steering queues.

use weirmq_wire::ReplyCode;

use super::exchanges::check_name;
use super::{Hub, stored_name};
use crate::access::{Actor, Named, Right};
use crate::error::{CommandError, Error, refusal, refuse};
use crate::ids::{ConsumerId, QueueId};
use crate::jobs::JobAction;
use crate::queue::{Controls, Declaration, Queue, QueueSpec, QueueType, TimeSearch};
use crate::settings::{Redeclared, Setting, Subject, search_steps};
use crate::storage::record::Change;

/// The policy keys that an operator may set on a single queue.
const OVERRIDABLE: [&str; 2] = ["rate-limit", "rate-period"];

/// When a queue may be deleted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    /// Only if it has no consumer.
    pub if_unused: bool,
    /// Only if no message waits in it, and it keeps no dead letter.
    pub if_empty: bool,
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
        let mut name = stored_name(declaration.name).into_owned();
        check_name("queue", &name)?;
        let mut default_kind =
            self.vhost(actor.vhost)?.spec().default_queue_type.unwrap_or(self.context.options.default_queue_type);
        let is_generated = name.is_empty();
        if is_generated {
            (name, default_kind) = (self.context.generate_name("amq.gen-"), QueueType::Classic);
        }
        let vhost = self.vhost(actor.vhost)?;
        let named = vhost.named(Subject::Queue, &name);
        vhost.authorize(actor, Right::Configure, Subject::Queue, &name)?;
        let spec = QueueSpec::new(actor.vhost, Declaration { name: &name, ..declaration }, default_kind);
        let owner = actor.connection.filter(|_| spec.exclusive);
        let known = vhost.queue_named(name.as_bytes());
        if let Some(current) = known.and_then(|id| self.queue(id)) {
            if current.owner() != owner {
                return Err(locked(named));
            }
            if self.context.limits.relaxes_quorum_redeclarations
                && (spec.kind, current.spec().kind) == (QueueType::Classic, QueueType::Quorum)
                && !current.is_stream()
            {
                let current = current.spec().arguments.as_table();
                Redeclared::QuorumQueueAsClassic.check(declaration.arguments, current, named)?;
            } else {
                spec.check_equivalent(current.spec(), named)?;
            }
        } else {
            spec.check(named)?;
            self.context.arguments.require_room(&spec.arguments)?;
            if is_generated && spec.kind == QueueType::Quorum {
                refuse!(PreconditionFailed, "Cannot declare a {} queue with an empty name", spec.type_name());
            }
            if let Some(limit) = vhost.spec().max_queues.filter(|limit| vhost.queue_count() >= *limit) {
                refuse!(
                    PreconditionFailed,
                    "cannot declare queue '{name}': queue limit in vhost '{}' ({limit}) is reached",
                    vhost.spec().name
                );
            }
            let limit = self.limits().max_totals.queues;
            if self.totals().queues >= limit {
                refuse!(
                    PreconditionFailed,
                    "cannot declare queue '{name}': queue limit in cluster ({limit}) is reached"
                );
            }
            if let Some(exchange) = declaration.arguments.get("x-dead-letter-exchange").and_then(|name| name.as_str()) {
                vhost.authorize(actor, Right::Read, Subject::Queue, &name)?;
                vhost.authorize(actor, Right::Write, Subject::Exchange, exchange)?;
            }
        }
        self.context.activity.queues_declared += 1;
        self.context.activity.queues_created += u64::from(known.is_none());
        let id = known.unwrap_or_else(|| QueueId(self.new_id()));
        if known.is_none() {
            self.change(Change::Queue(id, Some(spec)));
            if let Some(owner) = owner {
                self.queues.set_owner(id, owner);
            }
        }
        let queue = self.queues.require_mut(id)?;
        self.context.steps += search_steps(queue.spec().arguments.as_table());
        queue.touch(&mut self.context);
        Ok((queue, known.is_none()))
    }

    /// The queue of this name, if the actor has `right` on it and it is not another connection's.
    pub fn find_queue(&self, actor: Actor<'_>, right: Option<Right>, name: &str) -> Result<QueueId, Error> {
        let vhost = self.vhost(actor.vhost)?;
        right.map_or(Ok(()), |right| vhost.authorize(actor, right, Subject::Queue, name))?;
        let id = vhost.queue(name)?;
        match (self.queues.require(id)?.owner(), actor.connection) {
            (Some(owner), Some(asker)) if owner != asker => Err(locked(vhost.named(Subject::Queue, name))),
            _ => Ok(id),
        }
    }

    /// A passive declaration.
    pub(crate) fn check_queue(&mut self, actor: Actor<'_>, name: &str) -> Result<&Queue, Error> {
        let id = self.find_queue(actor, None, &stored_name(name))?;
        let queue = self.queues.require_mut(id)?;
        queue.touch(&mut self.context);
        Ok(queue)
    }

    /// Deletes a queue. Returns how many messages waited in it, if there was one.
    pub fn delete_queue(&mut self, actor: Actor<'_>, name: &str, conditions: Conditions) -> Result<Option<u64>, Error> {
        let name = stored_name(name).into_owned();
        let id = match self.find_queue(actor, Some(Right::Configure), &name) {
            Err(error) if error.code == ReplyCode::NotFound => return Ok(None),
            found => found?,
        };
        let (queue, named) = (self.queues.require(id)?, self.vhost(actor.vhost)?.named(Subject::Queue, &name));
        let waiting = queue.depth().ready + queue.depth().retrying;
        if conditions.if_empty && waiting + queue.kept_count() > 0 {
            refuse!(PreconditionFailed, "{named} not empty");
        } else if conditions.if_unused && queue.consumer_count() > 0 {
            refuse!(PreconditionFailed, "{named} in use");
        }
        self.change(Change::Queue(id, None));
        Ok(Some(waiting))
    }

    /// Removes the waiting messages of a queue, and returns how many there were.
    pub fn purge_queue(&mut self, actor: Actor<'_>, name: &str) -> Result<u64, Error> {
        let id = self.find_queue(actor, Some(Right::Read), name)?;
        let queue = self.queues.require_mut(id)?;
        queue.require_removable("queue.purge")?;
        Ok(queue.purge(&mut self.context))
    }

    /// Pauses or resumes a queue, or overrides its settings.
    pub fn control_queue(
        &mut self,
        actor: Actor<'_>,
        name: &str,
        edit: impl FnOnce(&mut Controls),
    ) -> Result<(), Error> {
        let id = self.find_queue(actor, Some(Right::Configure), name)?;
        let mut controls = self.queues.require(id)?.controls().clone();
        edit(&mut controls);
        if self.queues.require(id)?.is_stream() && !controls.overrides.as_table().is_empty() {
            refuse!(PreconditionFailed, "'{name}' is a stream, which has no rate limit");
        }
        for (key, value) in controls.overrides.as_table().iter() {
            let setting = Setting::for_policy_key(key).filter(|setting| OVERRIDABLE.contains(&setting.key()));
            let key = String::from_utf8_lossy(key);
            let setting = setting.ok_or_else(|| {
                refusal!(PreconditionFailed, "'{key}' cannot be overridden; only {} can", OVERRIDABLE.join(" and "))
            })?;
            setting.check(value).map_err(|problem| refusal!(PreconditionFailed, "the override '{key}' {problem}"))?;
        }
        self.change_controls(id, controls);
        Ok(())
    }

    /// The queue of this name, if the actor may do this to its messages.
    #[doc(hidden)]
    pub fn authorize_job(&self, actor: Actor<'_>, name: &str, action: JobAction<'_>) -> Result<QueueId, Error> {
        let id = self.find_queue(actor, Some(Right::Read), name)?;
        if let JobAction::Replay(to) = action {
            let vhost = self.vhost(actor.vhost)?;
            vhost.authorize(actor, Right::Write, Subject::Exchange, "")?;
            to.map(|to| vhost.queue(to)).transpose()?;
        } else {
            self.queues.require(id)?.require_removable("discarding")?;
        }
        Ok(id)
    }

    /// The offset of the first message of a stream that arrived at the time of the search or later.
    #[doc(hidden)]
    pub fn try_find_offset(&mut self, id: QueueId, search: &mut TimeSearch) -> Result<u64, CommandError> {
        let queue = self.queues.require_mut(id)?;
        match (queue.find_offset(search, &mut self.context), queue.fault()) {
            (Err(_), Some(fault)) => {
                refuse!(PreconditionFailed, "stream '{}' cannot be read: {fault}", queue.spec().name)
            }
            (found, _) => Ok(found?),
        }
    }

    /// A consumer joins a queue that admits it.
    pub(crate) fn add_consumer(
        &mut self,
        id: QueueId,
        consumer: ConsumerId,
        priority: i64,
        is_exclusive: bool,
    ) -> Result<(), Error> {
        if !self.queues.require(id)?.has_had_consumer() {
            self.change(Change::Consumed(id));
        }
        self.queues.require_mut(id)?.add_consumer(consumer, priority, is_exclusive, &mut self.context);
        Ok(())
    }

    /// A consumer leaves its queue, which may go with it.
    pub(crate) fn remove_consumer(&mut self, id: QueueId, consumer: ConsumerId) {
        if self.queues.get_mut(id).is_some_and(|queue| queue.remove_consumer(consumer, &mut self.context)) {
            self.change(Change::Queue(id, None));
        }
    }

    /// Deletes the queue if its `x-expires` has run out.
    pub(crate) fn delete_if_unused(&mut self, id: QueueId) {
        if self.queues.get_mut(id).is_some_and(|queue| queue.is_unused(&mut self.context)) {
            self.change(Change::Queue(id, None));
        }
    }
}
