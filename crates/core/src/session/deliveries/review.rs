//! Noticing a consumer whose user may no longer read, and a delivery that is held for longer than its queue allows.
//!
//! A review goes through the consumers and then through the deliveries, in slices. What comes meanwhile is checked as
//! it comes.

use std::time::Duration;

use super::{Deliveries, Link, Pending};
use crate::access::Right;
use crate::agenda::Task;
use crate::context::Context;
use crate::error::{CommandError, Error, refuse};
use crate::hub::Hub;
use crate::settings::Subject;
use crate::time::Uptime;

/// How far a review has come.
#[derive(Default)]
pub(super) struct Review {
    next_consumer: usize,
    /// The shortest time-out among the consumers so far that hold anything.
    shortest: Option<Duration>,
    next_tag: u64,
    /// Whether the rules have changed since it began.
    is_stale: bool,
}

impl Deliveries {
    fn review_task(&self) -> Task {
        Task::Review(self.connection, self.channel)
    }

    #[inline]
    pub(super) fn check_by(&mut self, deadline: Uptime, context: &mut Context) {
        if self.next_check.is_none_or(|planned| deadline < planned) {
            self.next_check = Some(deadline);
            context.agenda.by_uptime(deadline, self.review_task());
        }
    }

    /// Permissions or policies have changed.
    pub(in crate::session) fn review_soon(&mut self, context: &mut Context) {
        if let Some(review) = &mut self.review {
            review.is_stale = true;
        } else if !self.consumers.is_empty() {
            context.agenda.soon(self.review_task());
        }
    }

    /// Goes on for a slice. Refuses a channel that has to be closed, and otherwise plans the next check.
    pub(in crate::session) fn review(&mut self, link: &Link, hub: &mut Hub) -> Result<(), Error> {
        let mut review = self.review.take().unwrap_or_else(|| {
            self.next_check = None;
            Box::default()
        });
        match self.check_consumers(&mut review, link, hub).and_then(|()| self.check_deliveries(&mut review, hub)) {
            Err(CommandError::Refused(error)) => return Err(error),
            Err(CommandError::Wait(_)) => {
                self.review = Some(review);
                hub.context.agenda.soon(self.review_task());
            }
            Ok(()) if review.is_stale => hub.context.agenda.soon(self.review_task()),
            // Its time may have come while the review went on.
            Ok(()) if let Some(deadline) = self.next_check => {
                hub.context.agenda.by_uptime(deadline, self.review_task())
            }
            Ok(()) => {}
        }
        Ok(())
    }

    fn check_consumers(&self, review: &mut Review, link: &Link, hub: &mut Hub) -> Result<(), CommandError> {
        while review.next_consumer < self.consumers.capacity() {
            hub.context.require_slice()?;
            hub.context.steps += 1;
            let consumer = self.consumers.get(review.next_consumer);
            review.next_consumer += 1;
            let Some((consumer, queue)) = consumer.and_then(|own| Some((own, hub.queue(own.queue)?))) else { continue };
            if consumer.is_subscribed() {
                hub.vhost(link.vhost)?.authorize(link.actor(), Right::Read, Subject::Queue, &queue.spec().name)?;
            }
            let timeout = queue.consumer_timeout().filter(|_| consumer.unacked > 0);
            review.shortest = review.shortest.into_iter().chain(timeout).min();
        }
        Ok(())
    }

    fn check_deliveries(&mut self, review: &mut Review, hub: &mut Hub) -> Result<(), CommandError> {
        let Some(shortest) = review.shortest else { return Ok(()) };
        let (mut first, mut result) = (self.next_check, Ok(()));
        for (tag, Pending { holder, sent, .. }) in self.unacked.iter_from(review.next_tag) {
            // Nothing that was sent later can be due sooner.
            if first.is_some_and(|deadline| deadline <= sent + shortest) {
                break;
            }
            result = hub.context.require_slice();
            if result.is_err() {
                review.next_tag = tag;
                break;
            }
            hub.context.steps += 1;
            let queue = self.consumers.get(holder as usize).and_then(|consumer| hub.queue(consumer.queue));
            let Some(timeout) = queue.and_then(|queue| queue.consumer_timeout()) else { continue };
            if sent + timeout <= hub.now().uptime {
                refuse!(
                    PreconditionFailed,
                    "delivery acknowledgement on channel {} timed out. Timeout value used: {} ms, for delivery tag \
                     {tag}. Acknowledge sooner, or raise consumer_timeout or x-consumer-timeout",
                    self.channel,
                    timeout.as_millis()
                );
            }
            first = first.into_iter().chain([sent + timeout]).min();
        }
        if let Some(deadline) = first {
            self.check_by(deadline, &mut hub.context);
        }
        Ok(result?)
    }
}
