//! What a connection's closed channels had, and its exclusive queues once it has gone. All that goes in slices.

use std::collections::VecDeque;

use slab::Slab;

use super::unacked::{Pending, Unacked};
use super::{Consumer, Deliveries};
use crate::agenda::Task;
use crate::hub::Hub;
use crate::ids::{ConnectionId, ConsumerId, QueueId};
use crate::storage::record::Change;
use crate::wait::Wait;

/// With more consumers than this yet to leave their queues, a closed channel waits its turn.
const MAX_CONSUMERS_AT_ONCE: usize = 4096;

pub(crate) struct Leftovers {
    connection: ConnectionId,
    /// Closed channels of which their queues have yet to hear.
    channels: VecDeque<Deliveries>,
    /// They are yet to leave their queues.
    consumers: VecDeque<(QueueId, ConsumerId)>,
    /// Whether its exclusive queues are yet to be deleted.
    has_left: bool,
    /// The deliveries of each channel, with those who held them.
    deliveries: VecDeque<(Unacked, Slab<Consumer>)>,
}

impl Leftovers {
    pub(super) fn new(connection: ConnectionId) -> Self {
        Self {
            connection,
            channels: VecDeque::new(),
            consumers: VecDeque::new(),
            has_left: false,
            deliveries: VecDeque::new(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.channels.is_empty() && self.consumers.is_empty() && !self.has_left && self.deliveries.is_empty()
    }

    /// Takes over from a channel that has closed.
    pub(super) fn add_channel(&mut self, closed: Deliveries, hub: &mut Hub) {
        if self.channels.is_empty() && self.consumers.len() < MAX_CONSUMERS_AT_ONCE {
            self.open_up(closed, hub);
        } else if closed.holder_count() > 0 {
            self.channels.push_back(closed);
        }
    }

    /// The queues of a closed channel deliver nothing until its messages are back.
    fn open_up(&mut self, closed: Deliveries, hub: &mut Hub) {
        let ((channel, unacked, consumers), mut holds_any) = (closed.into_remains(), false);
        hub.context.steps += consumers.len() as u64 / 8;
        for (index, consumer) in &consumers {
            if consumer.is_subscribed() {
                hub.context.arguments.remove(&consumer.arguments);
                self.consumers.push_back((consumer.queue, consumer.id(self.connection, channel, index as u32)));
            }
            if consumer.unacked > 0
                && let Some(queue) = hub.queues.get_mut(consumer.queue)
            {
                queue.expect_back(consumer.unacked);
                holds_any = true;
            }
        }
        if holds_any {
            self.deliveries.push_back((unacked, consumers));
        }
    }

    /// The connection has ended, and its exclusive queues go with it.
    pub(super) fn add_exclusive_queues(&mut self) {
        self.has_left = true;
    }

    /// Goes on until the slice is over, and puts the rest on the agenda.
    pub(crate) fn clean_up(&mut self, hub: &mut Hub) {
        while !self.is_empty() {
            if hub.context.slice_is_over() {
                return hub.context.agenda.soon(Task::CleanUp(self.connection));
            }
            hub.context.steps += 1;
            self.clean_up_one(hub);
        }
        self.consumers.shrink_to_fit();
        hub.context.wake(Wait::CleanUp(self.connection));
    }

    fn clean_up_one(&mut self, hub: &mut Hub) {
        if let Some((queue, consumer)) = self.consumers.pop_front() {
            hub.remove_consumer(queue, consumer);
        } else if let Some(closed) = self.channels.pop_front() {
            self.open_up(closed, hub);
        } else if self.has_left {
            match hub.queues.first_owned_by(self.connection) {
                Some(queue) => hub.change(Change::Queue(queue, None)),
                None => self.has_left = false,
            }
        } else if let Some((unacked, consumers)) = self.deliveries.front_mut()
            && let Some(Pending { holder, bytes, position, .. }) = unacked.take_first()
        {
            if let Some(queue) = consumers.get(holder as usize).and_then(|holder| hub.queues.get_mut(holder.queue)) {
                queue.take_back(position, bytes, &mut hub.context);
            }
        } else if let Some((_, consumers)) = self.deliveries.pop_front() {
            hub.context.steps += consumers.len() as u64 / 8;
        }
    }
}
