//! Working through the agenda, a slice at a time.

use super::Broker;
use super::dispatch::dispatch;
use crate::agenda::{Task, Wake};
use crate::context::SLICE_STEPS;
use crate::hub::{Hub, Notice};
use crate::ids::QueueId;
use crate::session::{Connection, Orphans};

impl Broker {
    /// Does one slice of what is due: deliveries, expiry, dead letters, scheduled messages.
    pub fn work(&mut self) {
        let end = self.hub.context.steps + SLICE_STEPS;
        self.attend();
        while self.hub.context.steps < end
            && !self.stopped
            && let Some(task) = self.hub.context.agenda.pop()
        {
            self.hub.context.steps += 2;
            self.hub.context.begin_slice();
            self.perform(task);
            self.attend();
        }
    }

    /// When [`work`](Self::work) next has something to do.
    pub fn next_wake(&self) -> Wake {
        if self.stopped { Wake::default() } else { self.hub.context.agenda.next() }
    }

    fn perform(&mut self, task: Task) {
        match task {
            Task::Serve(queue) => self.serve(queue),
            Task::Release(exchange) => self.hub.release(exchange),
            Task::Pace(pacer) => {
                let now = self.hub.context.now.uptime;
                let turn = self.hub.pacers.get_mut(Some(pacer)).and_then(|pacer| pacer.next_turn(now));
                turn.into_iter().for_each(|queue| self.serve(queue));
                self.hub.pacers.get_mut(Some(pacer)).into_iter().for_each(|pacer| pacer.plan(&mut self.hub.context));
            }
            Task::DeleteUnused(queue) => self.hub.delete_if_unused(queue),
            Task::TimeOut(id, channel) => {
                self.with_connection(id, |connection, hub| connection.review_channel(channel, hub))
            }
            Task::Requeue => {
                Orphans::requeue(&mut self.hub);
                if self.hub.orphans.is_empty() {
                    self.wake_waiters();
                }
            }
        }
    }

    /// Brings a queue up to date.
    fn serve(&mut self, id: QueueId) {
        let Hub { queues, pacers, context, .. } = &mut self.hub;
        let Some(queue) = queues.get_mut(&id) else { return };
        queue.stirred = false;
        let mut expiry = queue.expire(context);
        if dispatch(queue, pacers, &mut self.connections, context) {
            // The head is another message now, with another deadline.
            expiry = queue.expire(context);
        }
        queue.trim(context);
        queue.read_ahead(context);
        // Expiry also stalls when too many dead letters are lined up.
        let has_made_room = queue.has_doomed() && self.hub.dead_letter(id);
        if self.hub.context.slice_is_over() || (expiry.is_err() && has_made_room) {
            self.hub.context.agenda.soon(Task::Serve(id));
        }
    }

    /// Sees to the hub's notices.
    #[inline]
    pub(super) fn attend(&mut self) {
        while let Some(notice) = self.hub.notices.pop_front() {
            match notice {
                _ if self.stopped => {}
                Notice::Cancelled(seat) => self.with_connection(seat.connection, |connection, hub| {
                    connection
                        .deliveries(seat.channel)
                        .into_iter()
                        .for_each(|(deliveries, link)| deliveries.lose_queue(seat.index, link, hub));
                }),
                Notice::Reply(id, channel, message) => self.with_connection(id, |connection, _| {
                    connection
                        .deliveries(channel)
                        .into_iter()
                        .for_each(|(deliveries, link)| deliveries.deliver_reply(&message, link));
                }),
                Notice::Urgent(id) => {
                    let Hub { queues, pacers, context, .. } = &mut self.hub;
                    let Some(queue) = queues.get_mut(&id) else { continue };
                    context.begin_slice();
                    dispatch(queue, pacers, &mut self.connections, context);
                    let _ = queue.expire(context);
                    queue.trim(context);
                    context.agenda.soon(Task::Serve(id));
                }
                Notice::Review => {
                    for id in self.connection_ids() {
                        self.with_connection(id, Connection::review);
                    }
                    self.wake_waiters();
                }
            }
        }
    }
}
