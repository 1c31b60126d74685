//! An operator's publishes and releases, with an account of what became of the message.

use super::scheduled::Pending;
use super::{Hub, ScheduledName, Target};
use crate::access::{Actor, Right};
use crate::error::CommandError;
use crate::ids::{ExchangeId, QueueId, RequestId};
use crate::message::Message;
use crate::routing::{AfterRelease, Destination, Origin, Release, Route, Sending, release};
use crate::schedule::{Rule, ScheduleEntry, ScheduleOutcome, tick_of};
use crate::storage::{Key, TimerKey};
use crate::time::Timestamp;
use crate::wait::{Traffic, Waiter};

/// What became of one message.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct SendReport {
    /// As in [`Outcome`](crate::Outcome).
    pub routed: bool,
    /// The queues that have taken it.
    pub queues: Vec<QueueId>,
    /// Those that had no room.
    pub full: Vec<QueueId>,
    /// The queues and exchanges that had seen it before.
    pub duplicates: Vec<Destination>,
    /// Where it waits until it is due.
    pub held: Vec<Held>,
    /// Whether it was a request to cancel, and no message.
    pub is_cancellation: bool,
    /// Why that request has found nothing to cancel.
    pub missed: Option<ScheduleOutcome>,
    /// Whether it has cancelled or replaced a pending message.
    pub has_displaced: bool,
    /// Whether it has gone to a consumer of direct replies.
    pub is_reply: bool,
}

/// A message that an exchange holds back.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Held {
    /// The exchange.
    pub exchange: ExchangeId,
    /// When it will be routed.
    pub due: Timestamp,
    /// Whether it would reach a queue if that were now.
    pub has_route: bool,
}

impl Hub {
    /// [`try_publish`](Self::try_publish), with a report.
    #[doc(hidden)]
    pub fn try_publish_and_report(
        &mut self,
        request: RequestId,
        actor: Actor<'_>,
        message: &Message,
    ) -> Result<SendReport, CommandError> {
        let exchange = self.admit(actor, message, &mut Target::default())?;
        // Planning changes nothing, so the publish finds this same route.
        let route = self.sender().route(Waiter::Request(request), Sending::new(exchange, message, Origin::Client))?;
        let report = self.report(&route);
        self.try_publish(request, actor, message).map(|_| report)
    }

    /// Routes a pending message that has been read, or one more tick of its rule. Returns `None` if its id has come to
    /// name another since.
    #[doc(hidden)]
    pub fn try_release(
        &mut self,
        request: RequestId,
        actor: Actor<'_>,
        name: ScheduledName<'_>,
        (read, message): (TimerKey, &Message),
        asked_at: Timestamp,
    ) -> Result<Option<SendReport>, CommandError> {
        let Pending { exchange, timer, entry } = self.try_find_pending(request, actor, Right::Write, name)?;
        if timer != read {
            return Ok(None);
        }
        self.context.require_room(Traffic::Move)?;
        // The tick's time must be the same in every try, or its deduplication id would never be at hand.
        let tick = Rule::of(message).map(|_| tick_of(message, asked_at, 1));
        let sent = tick.as_ref().unwrap_or(message);
        let route = self.sender().route(Waiter::Request(request), Sending::new(exchange, sent, Origin::Release))?;
        let report = self.report(&route);
        let after_release = if tick.is_some() { AfterRelease::Stays } else { AfterRelease::None };
        release(&mut self.sender(), Release { exchange, timer, sent, after_release, by: Some(actor.party()) }, route);
        if tick.is_none() {
            let entry = ScheduleEntry::released(self.now().wall, ScheduleEntry::decode(&entry));
            self.keys.put(Key::schedule(exchange, name.id.as_bytes()), entry, &mut self.context);
        }
        Ok(Some(report))
    }

    /// Whether the bindings of an exchange lead this message to a queue.
    #[doc(hidden)]
    pub fn has_route(&mut self, exchange: ExchangeId, message: &Message) -> bool {
        !self.sender().probe(exchange, message).is_empty()
    }

    fn report(&mut self, route: &Route) -> SendReport {
        let mut report = SendReport {
            routed: route.leads_somewhere(),
            queues: route.queues.to_vec(),
            full: route.full().iter().map(|(id, _)| *id).collect(),
            is_cancellation: route.is_cancellation(),
            missed: route.missed(),
            is_reply: route.is_direct_reply(),
            ..SendReport::default()
        };
        let Some(extras) = &route.extras else { return report };
        (report.duplicates, report.has_displaced) = (extras.duplicates.clone(), !extras.cancels.is_empty());
        for (exchange, timer, message) in &extras.holds {
            report.held.push(Held {
                exchange: *exchange,
                due: timer.due,
                has_route: self.has_route(*exchange, message),
            });
        }
        report
    }
}
