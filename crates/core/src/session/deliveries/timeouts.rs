//! Noticing a delivery that has been held for longer than its queue allows.

use std::time::Duration;

use super::{Consumer, Deliveries, Pending};
use crate::agenda::Task;
use crate::context::Context;
use crate::error::{Error, refuse};
use crate::hub::Hub;
use crate::time::Uptime;

impl Deliveries {
    #[inline]
    pub(super) fn check_by(&mut self, deadline: Uptime, context: &mut Context) {
        if self.next_check.is_none_or(|planned| deadline < planned) {
            self.next_check = Some(deadline);
            context.agenda.by_uptime(deadline, Task::Review(self.connection, self.channel));
        }
    }

    /// Refuses a channel that has held a delivery for too long, and otherwise plans the next check.
    pub(in crate::session) fn check_timeouts(&mut self, hub: &mut Hub) -> Result<(), Error> {
        self.next_check = None;
        hub.context.steps += self.consumers.len() as u64 / 2;
        let timeout_of = |consumer: &Consumer| hub.queues.get(consumer.queue)?.consumer_timeout();
        let holding = self.consumers.iter().filter(|(_, consumer)| consumer.unacked > 0);
        let Some(shortest) = holding.filter_map(|(_, consumer)| timeout_of(consumer)).min() else { return Ok(()) };
        let mut first: Option<(Uptime, u64, Duration)> = None;
        for (tag, Pending { holder, sent, .. }) in self.unacked.iter() {
            if first.is_some_and(|(deadline, ..)| deadline <= sent + shortest) {
                break;
            }
            let own =
                self.consumers.get(holder as usize).and_then(timeout_of).map(|timeout| (sent + timeout, tag, timeout));
            first = first.into_iter().chain(own).min();
        }
        match first {
            Some((deadline, tag, timeout)) if deadline <= hub.context.now.uptime => refuse!(
                PreconditionFailed,
                "delivery acknowledgement on channel {} timed out. Timeout value used: {} ms, for delivery tag {tag}. \
                 Acknowledge sooner, or raise consumer_timeout or x-consumer-timeout",
                self.channel,
                timeout.as_millis()
            ),
            Some((deadline, ..)) => self.check_by(deadline, &mut hub.context),
            None => {}
        }
        Ok(())
    }
}
