//! Every queue of the broker, with what they share: rate allowances, settings, and one record for a message.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::rate::{Pacers, RateInForce};
use super::{
    Admission, Controls, Delivery, Getter, Leaving, Queue, QueueHolds, QueueSpec, Reason, Recipients, Settings,
};
use crate::access::Vhost;
use crate::agenda::Task;
use crate::context::Context;
use crate::error::{CommandError, Error, refusal};
use crate::ids::{ConnectionId, Map, QueueId, SeriesId, sorted};
use crate::invariants::{Checked, invariant};
use crate::message::Message;
use crate::storage::Changes;
use crate::wait::{Wait, Waiter};

/// Queues are mostly declared in a few patterns, so comparing with the last settings finds most that are alike.
const RECENT_SETTINGS: usize = 8;

#[derive(Default)]
pub(crate) struct Queues {
    queues: Map<QueueId, Box<Queue>>,
    /// The exclusive queues, by their connections.
    owned: BTreeSet<(ConnectionId, QueueId)>,
    pacers: Pacers,
    recent_settings: VecDeque<Arc<Settings>>,
    last_consumer: u64,
    /// The lanes that have taken the message being enqueued. It only saves an allocation.
    journaled: Vec<SeriesId>,
}

fn deleted() -> Error {
    refusal!(NotFound, "the queue has been deleted")
}

impl Queues {
    #[inline]
    pub(crate) fn get(&self, id: QueueId) -> Option<&Queue> {
        self.queues.get(&id).map(Box::as_ref)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: QueueId) -> Option<&mut Queue> {
        self.queues.get_mut(&id).map(Box::as_mut)
    }

    /// The queue, or a 404.
    pub(crate) fn require(&self, id: QueueId) -> Result<&Queue, Error> {
        self.get(id).ok_or_else(deleted)
    }

    pub(crate) fn require_mut(&mut self, id: QueueId) -> Result<&mut Queue, Error> {
        self.get_mut(id).ok_or_else(deleted)
    }

    /// Oldest first.
    pub(crate) fn ids(&self) -> Vec<QueueId> {
        sorted(self.queues.keys())
    }

    pub(crate) fn count(&self) -> u64 {
        self.queues.len() as u64
    }

    /// In no order.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Queue> {
        self.queues.values_mut().map(Box::as_mut)
    }

    pub(crate) fn insert(&mut self, id: QueueId, spec: QueueSpec, vhost: &Vhost, context: &mut Context) {
        let unset = self.share(Settings::default());
        self.queues.insert(id, Box::new(Queue::new(id, spec, unset, context.now.uptime)));
        self.configure(id, vhost, context);
    }

    /// Takes a queue out, with its messages.
    pub(crate) fn remove(&mut self, id: QueueId, context: &mut Context) -> Option<Box<Queue>> {
        let mut queue = self.queues.remove(&id)?;
        queue.backlog.abandon(context);
        self.pacers.assign(queue.spec.vhost, id, queue.pacer, None, context);
        if let Some(owner) = queue.owner {
            self.owned.remove(&(owner, id));
        }
        for task in [Task::Serve(id), Task::RetryDeadLetters(id), Task::DeleteUnused(id), Task::EndHolds(id)] {
            context.forget(Waiter::Task(task));
        }
        for reason in [Wait::Requeue(id), Wait::Dispatch(id), Wait::Space(id)] {
            context.wake(reason);
        }
        context.wake_all(Wait::Read(id.series(0))..=Wait::Read(id.series(u8::MAX)));
        if self.queues.capacity() > 8 * self.queues.len() + 1024 {
            self.queues.shrink_to(2 * self.queues.len());
        }
        Some(queue)
    }

    /// Has a queue follow its arguments, its controls and the policies of its vhost.
    pub(crate) fn configure(&mut self, id: QueueId, vhost: &Vhost, context: &mut Context) {
        let Some(queue) = self.get(id) else { return };
        context.steps += 16 + vhost.settings_steps(&queue.spec.name, &queue.spec.arguments);
        let settings = if queue.spec.is_hidden() {
            let retention = vhost.trace().map(|trace| trace.retention_of(id)).unwrap_or_default();
            Settings { retention, ..Settings::default() }
        } else {
            Settings::new(&vhost.queue_settings(&queue.spec, &queue.controls), &queue.spec, vhost, &context.options)
        };
        let settings = self.share(settings);
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.set_settings(settings, context);
        queue.pacer = self.pacers.assign(vhost.id(), id, queue.pacer, queue.settings.rate.as_ref(), context);
        self.hold_group(id, context);
    }

    pub(crate) fn set_holds(&mut self, id: QueueId, holds: QueueHolds, context: &mut Context) -> Option<()> {
        self.get_mut(id)?.set_holds(holds, context);
        self.hold_group(id, context);
        Some(())
    }

    /// Has the queue's rate allowance wait for as long as the queue does.
    fn hold_group(&mut self, id: QueueId, context: &mut Context) {
        if let Some(queue) = self.queues.get(&id)
            && let Some(pacer) = self.pacers.get_mut(queue.pacer)
        {
            pacer.hold(id, queue.holds().retry_after.as_ref().and_then(|hold| hold.ends_at(context.now)), context);
        }
    }

    /// The queue whose hold keeps this one's rate group waiting.
    pub(crate) fn holder_of_group(&self, queue: &Queue) -> Option<&Queue> {
        self.get(self.pacers.holder(queue.pacer)?)
    }

    fn share(&mut self, settings: Settings) -> Arc<Settings> {
        let known = self.recent_settings.iter().position(|known| **known == settings);
        let shared = known.and_then(|place| self.recent_settings.remove(place)).unwrap_or_else(|| Arc::new(settings));
        self.recent_settings.truncate(RECENT_SETTINGS - 1);
        self.recent_settings.push_front(shared.clone());
        shared
    }

    pub(crate) fn set_controls(&mut self, id: QueueId, controls: Controls, vhost: &Vhost, context: &mut Context) {
        if let Some(queue) = self.get_mut(id) {
            queue.controls = controls;
            self.configure(id, vhost, context);
        }
    }

    /// Makes a new queue exclusive to a connection.
    pub(crate) fn set_owner(&mut self, id: QueueId, owner: ConnectionId) {
        if let Some(queue) = self.get_mut(id) {
            queue.owner = Some(owner);
            self.owned.insert((owner, id));
        }
    }

    pub(crate) fn first_owned_by(&self, owner: ConnectionId) -> Option<QueueId> {
        self.owned_after(owner, None).next()
    }

    pub(crate) fn owned_after(&self, owner: ConnectionId, last: Option<QueueId>) -> impl Iterator<Item = QueueId> {
        let first = QueueId(last.map_or(0, |last| last.0.saturating_add(1)));
        self.owned.range((owner, first)..=(owner, QueueId(u64::MAX))).map(|(_, id)| *id)
    }

    /// The serial number of a new consumer.
    pub(crate) fn next_consumer(&mut self) -> u64 {
        self.last_consumer += 1;
        self.last_consumer
    }

    /// The deliveries per second that a queue's rate limit allows, and whether it holds a message back now.
    pub(crate) fn allowance(&self, queue: &Queue) -> Option<(f64, bool)> {
        self.pacers.allowance(queue.pacer, queue.id)
    }

    pub(crate) fn rate_in_force(&self, queue: &Queue) -> Option<RateInForce> {
        self.pacers.rate_in_force(queue.pacer, queue.id)
    }

    /// Puts the message into the queues that accept it, and has the `full` ones refuse or dead-letter it.
    /// It is journaled once for all of them. Returns whether it was.
    #[inline]
    pub(crate) fn enqueue(
        &mut self,
        message: &Message,
        accepting: &[QueueId],
        full: &[(QueueId, Admission)],
        awaits_sync: bool,
        context: &mut Context,
    ) -> bool {
        let bytes = message.body().len() as u32;
        let (mut is_shared, mut turned_away) = (false, Vec::new());
        self.journaled.clear();
        for id in accepting {
            let Some(queue) = self.queues.get_mut(id) else { continue };
            queue.counts.published += 1;
            self.journaled.extend(queue.push(message, is_shared, awaits_sync, context).1);
            is_shared = true;
        }
        for (id, admission) in full {
            let Some(queue) = self.queues.get_mut(id) else { continue };
            queue.counts.refused += 1;
            if *admission == Admission::DeadLetter {
                let (position, series) = queue.push(message, is_shared, false, context);
                self.journaled.extend(series);
                turned_away.push((*id, position));
                is_shared = true;
            }
        }
        context.steps += 1;
        if !self.journaled.is_empty() {
            context.steps += u64::from(bytes / 1024);
            context.journal.enqueued(context.now.wall, &self.journaled, message);
        }
        for (id, position) in turned_away {
            if let Some(queue) = self.queues.get_mut(&id) {
                queue.kill(Leaving { position, bytes, is_out: false }, Reason::MaxLength, context);
            }
        }
        !self.journaled.is_empty()
    }

    /// Has a queue expire, deliver and trim for one slice. Returns it, unless it has been deleted.
    #[inline]
    pub(crate) fn serve(
        &mut self,
        id: QueueId,
        recipients: &mut impl Recipients,
        context: &mut Context,
    ) -> Option<&mut Queue> {
        let queue = self.queues.get_mut(&id)?;
        queue.serve(self.pacers.get_mut(queue.pacer), recipients, context);
        Some(queue)
    }

    pub(crate) fn dispatch_now(&mut self, id: QueueId, recipients: &mut impl Recipients, context: &mut Context) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.dispatch_now(self.pacers.get_mut(queue.pacer), recipients, context);
        }
    }

    /// The queue whose turn it is to use an allowance. Serve it, then [end the turn](Self::end_paced_turn).
    pub(crate) fn begin_paced_turn(&mut self, pacer: u64, context: &Context) -> Option<QueueId> {
        self.pacers.get_mut(Some(pacer))?.next_turn(context.now.uptime)
    }

    pub(crate) fn end_paced_turn(&mut self, pacer: u64, context: &mut Context) {
        if let Some(pacer) = self.pacers.get_mut(Some(pacer)) {
            pacer.plan(context);
        }
    }

    /// Takes the next message of a queue without a consumer.
    pub(crate) fn get_message(
        &mut self,
        id: QueueId,
        getter: Getter<'_>,
        context: &mut Context,
    ) -> Result<Option<(Message, Delivery)>, CommandError> {
        let queue = self.queues.get_mut(&id).ok_or_else(deleted)?;
        queue.get(getter, self.pacers.get_mut(queue.pacer), context)
    }

    /// Drops what has been read back, as far as it is over its budget.
    pub(crate) fn evict(&mut self, context: &mut Context) {
        while let Some(series) = context.memory.next_to_evict() {
            if let Some(queue) = self.queues.get_mut(&series.queue()) {
                queue.backlog.lane(series.lane()).evict(context);
            }
        }
    }

    /// Recovery has ended.
    pub(crate) fn start(&mut self, context: &mut Context) {
        self.pacers.exhaust(context.now.uptime);
        for id in self.ids() {
            if let Some(queue) = self.queues.get_mut(&id) {
                queue.start(context);
            }
            self.hold_group(id, context);
        }
    }

    /// Journals exactly how far deliveries have come. None may follow.
    pub(crate) fn stop(&mut self, context: &mut Context) {
        for id in self.ids() {
            if let Some(queue) = self.queues.get_mut(&id) {
                queue.stop(context);
            }
        }
    }

    /// What their messages add to the account as fresh, and as cold.
    pub(crate) fn held_bytes(&self, changes: &Changes) -> (usize, usize) {
        let held = self.queues.values().flat_map(|queue| {
            // A cut has taken these off the account already.
            let is_fresh = !queue.backlog.awaits_cut(changes);
            let lanes = queue.backlog.lanes().iter().map(|lane| lane.held_bytes());
            lanes.map(move |(fresh, cold)| (if is_fresh { fresh } else { 0 }, cold))
        });
        held.fold((0, 0), |sum, own| (sum.0 + own.0, sum.1 + own.1))
    }

    pub(crate) fn check(&self, have_started: bool) -> Checked {
        self.queues.values().try_for_each(|queue| queue.check(have_started))?;
        let owned = self.queues.values().filter_map(|queue| Some((queue.owner?, queue.id)));
        invariant!(owned.collect::<BTreeSet<_>>() == self.owned, "the list of exclusive queues is wrong");
        self.pacers.check(|id| self.get(id)?.pacer)
    }
}
