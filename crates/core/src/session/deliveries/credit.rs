//! Whether a consumer can take a message, and how it gets back in its queue's line when it could not.
//!
//! Those that wait for a limit which they share are called back in the order in which they were last served, and no
//! more at once than can use it. So they take turns, and an acknowledgement costs the same however many there are.

use super::{ConsumerState, Deliveries, Link};
use crate::agenda::Task;
use crate::context::Context;
use crate::hub::Hub;
use crate::ids::QueueId;
use crate::queue::Queue;

const MAX_CALLED_AT_ONCE: u64 = 64;

impl Deliveries {
    /// The prefetch of each new consumer, and that of the whole channel.
    pub(in crate::session) fn prefetch(&self) -> (u16, u16) {
        (self.prefetch_each, self.prefetch_shared)
    }

    /// `basic.qos`.
    pub(in crate::session) fn set_prefetch(&mut self, count: u16, is_global: bool, link: &Link, hub: &mut Hub) {
        let is_shared = is_global || link.client.shares_prefetch;
        self.prefetch_shared = if is_shared { count } else { 0 };
        // A client that only takes its prefetch to be shared expects RabbitMQ's plain one, which spares them.
        self.holds_back_all = !link.client.shares_prefetch;
        if !is_shared {
            self.prefetch_each = count;
        }
        self.follow_shared_limit(hub);
    }

    /// How many more deliveries the channel's limit allows.
    #[inline]
    fn shared_credit(&self) -> u64 {
        if self.prefetch_shared == 0 { u64::MAX } else { u64::from(self.prefetch_shared).saturating_sub(self.held) }
    }

    /// Whether a consumer can take a message. If not, it leaves the line, and will be called back.
    #[inline(always)]
    pub(in crate::session) fn has_credit(&mut self, index: u32, link: &mut Link, context: &Context) -> bool {
        let is_at_shared_limit = self.shared_credit() == 0;
        let Some(consumer) = self.consumers.get_mut(index as usize) else { return false };
        if consumer.is_at_own_limit() {
            consumer.state = ConsumerState::AtOwnLimit;
        } else if is_at_shared_limit && (self.holds_back_all || !consumer.no_ack) {
            consumer.state = ConsumerState::Listed;
            self.listed.insert((consumer.last_served, index));
        } else if link.outbox.is_full(context) {
            self.wait_for_socket(index, link);
        } else {
            return consumer.state == ConsumerState::InLine;
        }
        false
    }

    /// Takes a consumer out of line until the socket has taken what waits for it.
    pub(in crate::session) fn wait_for_socket(&mut self, index: u32, link: &mut Link) {
        if let Some(consumer) = self.consumers.get_mut(index as usize) {
            consumer.state = ConsumerState::Listed;
            link.listed.insert((consumer.last_served, self.channel, index));
        }
    }

    /// Puts a consumer back in line, if it has left for this reason.
    #[inline]
    pub(super) fn call_back(&mut self, index: u32, reason: ConsumerState, queue: &mut Queue, context: &mut Context) {
        let Some(consumer) = self.consumers.get_mut(index as usize) else { return };
        if consumer.state == reason && !consumer.is_at_own_limit() {
            consumer.state = ConsumerState::InLine;
            queue.add_credit(consumer.id(self.connection, self.channel, index), context);
        }
    }

    /// The entry on a list may have outlived its consumer, and calling back another in its place does no harm.
    pub(in crate::session) fn call_back_by_index(&mut self, index: u32, reason: ConsumerState, hub: &mut Hub) {
        hub.context.steps += 1;
        if let Some(queue) = self.consumers.get(index as usize).and_then(|consumer| hub.queues.get_mut(consumer.queue))
        {
            self.call_back(index, reason, queue, &mut hub.context);
        }
    }

    /// Puts a listed consumer back in line without having its queue served, and returns that queue.
    pub(in crate::session) fn rejoin_line(&mut self, index: u32, hub: &mut Hub) -> Option<QueueId> {
        let consumer =
            self.consumers.get_mut(index as usize).filter(|consumer| consumer.state == ConsumerState::Listed)?;
        hub.queues.get_mut(consumer.queue)?.join_line(consumer.id(self.connection, self.channel, index));
        consumer.state = ConsumerState::InLine;
        Some(consumer.queue)
    }

    /// Calls back as many as the channel's limit has credit for. If their queues leave some unused, more follow.
    #[inline]
    pub(in crate::session) fn follow_shared_limit(&mut self, hub: &mut Hub) {
        if self.listed.is_empty() || self.shared_credit() == 0 {
            return;
        }
        for _ in 0..self.shared_credit().min(MAX_CALLED_AT_ONCE) {
            let Some((_, index)) = self.listed.pop_first() else { return };
            self.call_back_by_index(index, ConsumerState::Listed, hub);
        }
        if !self.listed.is_empty() {
            hub.context.agenda.soon(Task::CallBack(self.connection, self.channel));
        }
    }

    /// Lets a consumer take further messages, if it has held an isolated one for long enough.
    pub(crate) fn end_isolation(&mut self, index: u32, hub: &mut Hub) {
        let Some(consumer) = self.consumers.get_mut(index as usize) else { return };
        match consumer.isolated_until {
            Some(until) if until > hub.now().uptime => {
                hub.context.agenda.by_uptime(until, Task::EndIsolation(self.connection, self.channel, index));
            }
            Some(_) => {
                consumer.isolated_until = None;
                self.call_back_by_index(index, ConsumerState::AtOwnLimit, hub);
            }
            None => {}
        }
    }
}
