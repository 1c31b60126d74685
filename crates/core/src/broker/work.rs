//! Working through the agenda, a slice at a time.

use weirmq_wire::MethodId;

use super::Broker;
use crate::agenda::{Task, Wake};
use crate::budget::Holder;
use crate::context::{Notice, SLICE_STEPS};
use crate::definitions::Mode;
use crate::error::refusal;
use crate::ids::{ConnectionId, QueueId};
use crate::routing::{release_scheduled, send_dead_letters};
use crate::session::Connection;
use crate::trace::{self, firehose};
use crate::wait::Waiter;

impl Broker {
    /// Does one slice of what is due: deliveries, expiry, dead letters, scheduled messages.
    pub fn work(&mut self) {
        let end = self.hub.context.steps + SLICE_STEPS;
        self.handle_notices();
        while self.hub.context.steps < end
            && !self.stopped
            && self.has_lease()
            && let Some(task) = self.hub.context.agenda.pop()
        {
            self.hub.context.steps += 2;
            self.hub.context.begin_slice(self.hub.context.agenda.slice_steps());
            self.perform(task);
            self.hub.context.memory.unpin(Waiter::Task(task));
            self.handle_notices();
        }
        self.hub.context.agenda.pause();
        self.hub.context.wake_for_room();
    }

    /// When [`work`](Self::work) next has something to do.
    #[inline]
    pub fn next_wake(&self) -> Wake {
        if self.stopped || !self.has_lease() {
            return Wake::default();
        }
        let planned = self.hub.context.agenda.next();
        Wake { now: planned.now || !self.hub.context.notices.is_empty(), ..planned }
    }

    fn perform(&mut self, task: Task) {
        let hub = &mut self.hub;
        match task {
            Task::Serve(queue) => self.serve(queue),
            Task::RetryDeadLetters(id) => {
                if let Some(queue) = hub.queues.get_mut(id) {
                    queue.retry_dead_letters(&mut hub.context);
                }
            }
            Task::Release(exchange) => {
                if let Err(wait) = release_scheduled(&mut hub.sender(), exchange) {
                    hub.context.wait(Waiter::Task(task), wait);
                }
            }
            Task::Pace(pacer) => {
                if let Some(queue) = hub.queues.begin_paced_turn(pacer, &hub.context) {
                    self.serve(queue);
                }
                self.hub.queues.end_paced_turn(pacer, &mut self.hub.context);
            }
            Task::EndHolds(queue) => hub.end_holds(queue),
            Task::SealTrace(vhost) => {
                trace::seal(vhost, false, &mut hub.context);
                hub.store_trace(vhost);
            }
            Task::StoreTrace(vhost) => hub.store_trace(vhost),
            Task::DeleteUnused(queue) => hub.delete_if_unused(queue),
            Task::Review(id, channel) => {
                self.with_connection(id, |connection, hub| connection.review_channel(channel, hub))
            }
            Task::EndIsolation(id, channel, index) => self.with_connection(id, |connection, hub| {
                if let Some((deliveries, _)) = connection.deliveries(channel) {
                    deliveries.end_isolation(index, hub);
                }
            }),
            Task::CallBack(id, channel) => {
                self.with_connection(id, |connection, hub| connection.call_back(channel, hub))
            }
            Task::Wake(id) => hub.context.woken.push(id),
            Task::CleanUp(id) => self.clean_up(id),
            Task::Sweep => hub.editor(Mode::Command).sweep(),
            Task::Job(id) => self.jobs.run(id, hub),
            Task::CheckMemory => self.close_stalled_connections(),
            Task::WakeMore => hub.context.wake_more(),
        }
    }

    /// Brings a queue up to date.
    #[inline]
    fn serve(&mut self, id: QueueId) {
        let hub = &mut self.hub;
        let Some(queue) = hub.queues.serve(id, &mut self.connections, &mut hub.context) else { return };
        queue.wake_if_shrunk(&mut hub.context);
        if !queue.has_dead_letters() {
            return;
        }
        let held_up_expiry = !queue.has_room_for_dead_letters();
        if let Err(wait) = send_dead_letters(&mut hub.sender(), id) {
            hub.context.wait(Waiter::Task(Task::Serve(id)), wait);
        }
        let Some(queue) = hub.queues.get_mut(id) else { return };
        queue.wake_if_shrunk(&mut hub.context);
        if held_up_expiry && queue.has_room_for_dead_letters() {
            hub.context.agenda.soon(Task::Serve(id));
        }
    }

    fn clean_up(&mut self, id: ConnectionId) {
        let Some(leftovers) = self.leftovers.get_mut(&id) else {
            return self.with_connection(id, Connection::clean_up);
        };
        leftovers.clean_up(&mut self.hub);
        if leftovers.is_empty() {
            self.leftovers.remove(&id);
        }
    }

    /// Closes the connections that have kept others waiting for memory for too long, without progress of their own.
    fn close_stalled_connections(&mut self) {
        let context = &mut self.hub.context;
        let (now, timeout) = (context.now.uptime, context.limits.memory_stall_timeout);
        if context.budget.is_contended() {
            context.agenda.by_uptime(now + timeout / 4, Task::CheckMemory);
        }
        let stalled: Vec<_> = context.budget.obstacles().filter(|(_, since)| now.since(*since) >= timeout).collect();
        context.begin_slice(0);
        for (holder, _) in stalled {
            let (id, fault) = match holder {
                Holder::Input(id) if !self.connection(id).is_some_and(Connection::is_held_up) => {
                    (id, "finished neither its message nor its transaction")
                }
                Holder::Output(id) => (id, "not read what it was sent"),
                Holder::Input(_) | Holder::Step(..) => continue,
            };
            let error = refusal!(
                ResourceError,
                "this connection has {fault} for {} ms, while others waited for the memory (memory_stall_timeout)",
                timeout.as_millis()
            );
            self.with_connection(id, |connection, hub| connection.fail(0, &error, MethodId::default(), hub));
            self.hub.context.woken.push(id);
        }
    }

    /// Sees to the hub's notices.
    #[inline]
    pub(super) fn handle_notices(&mut self) {
        if !self.hub.context.notices.is_empty() {
            self.handle_each_notice();
        }
    }

    fn handle_each_notice(&mut self) {
        // However many queues a message has gone to, those beyond this are served in their turn.
        let end = self.hub.context.steps + 8 * SLICE_STEPS;
        while let Some(notice) = self.hub.context.notices.pop_front() {
            self.hub.context.begin_slice(SLICE_STEPS.min(end.saturating_sub(self.hub.context.steps)));
            match notice {
                Notice::Replies(id) => self.with_connection(id, |_, _| {}),
                _ if self.stopped => {}
                Notice::Cancelled(consumer) => self.with_connection(consumer.connection, |connection, hub| {
                    if let Some((deliveries, link)) = connection.deliveries(consumer.channel) {
                        deliveries.lose_queue(consumer, link, hub);
                    }
                }),
                Notice::Reply(id, channel, message) => self.with_connection(id, |connection, _| {
                    if let Some((deliveries, link)) = connection.deliveries(channel) {
                        deliveries.deliver_reply(message, link);
                    }
                }),
                Notice::Dispatch(id) => self.hub.queues.dispatch_now(id, &mut self.connections, &mut self.hub.context),
                // The queue may have gone, or have too many holds. The message itself waits either way.
                Notice::Hold(id, hold) => _ = self.hub.hold(id, &hold.0, hold.1),
                Notice::Firehose(copy) => _ = firehose::send(&copy, &mut self.hub),
                Notice::Review(id) => self.with_connection(id, Connection::review),
            }
        }
    }
}
