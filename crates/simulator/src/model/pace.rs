//! What holds deliveries back: pauses, caps and rates.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Sighting;
use crate::plan::{Plan, Temporary};
use crate::promise::Checked;

#[derive(Default)]
pub(crate) struct Pace {
    pub(crate) paused: BTreeSet<usize>,
    /// The queues whose temporary setting is in force.
    pub(crate) with_temporary: BTreeSet<usize>,
    /// By queue, and under `None` for the rate group.
    delivery_times: BTreeMap<Option<usize>, Vec<Duration>>,
}

impl Pace {
    fn temporary(&self, plan: &Plan, queue: usize) -> Option<Temporary> {
        plan.queues[queue].temporary.filter(|_| self.with_temporary.contains(&queue))
    }

    fn cap(&self, plan: &Plan, queue: usize) -> Option<u64> {
        match self.temporary(plan, queue) {
            Some(Temporary::Cap(cap)) => Some(cap),
            _ => plan.queues[queue].max_in_flight,
        }
    }

    /// Whether the queue may keep a ready message from a consumer that has credit.
    pub(crate) fn may_hold_back(&self, plan: &Plan, queue: usize, in_flight: u64) -> bool {
        self.paused.contains(&queue)
            || self.cap(plan, queue).is_some_and(|cap| in_flight >= cap)
            || plan.queues[queue].rate.is_some()
            || matches!(self.temporary(plan, queue), Some(Temporary::RateLimit(_)))
    }

    /// For a delivery that has just been made. `in_flight` counts it, if it needs an ack.
    pub(super) fn check(&mut self, plan: &Plan, sighting: &Sighting<'_>, in_flight: u64) -> Checked {
        let (delivery, queue) = (sighting.delivery, sighting.delivery.source.queue);
        promise!(!self.paused.contains(&queue), "{delivery:?} is delivered during a pause");
        let is_within_cap = self.cap(plan, queue).is_none_or(|cap| in_flight <= cap);
        promise!(sighting.is_settled || is_within_cap, "{delivery:?} is over the cap");

        let Some(mut rate) = plan.queues[queue].rate else { return Ok(()) };
        if rate.is_in_group {
            for other in plan.queues.iter().filter_map(|other| other.rate).filter(|other| other.is_in_group) {
                (rate.limit, rate.burst) = (rate.limit.min(other.limit), rate.burst.min(other.burst));
            }
        }
        let times = self.delivery_times.entry((!rate.is_in_group).then_some(queue)).or_default();
        times.push(sighting.elapsed);
        let period = Duration::from_millis(rate.period_ms);
        let in_window = times.iter().rev().take_while(|time| sighting.elapsed - **time < period).count() as u64;
        promise!(in_window <= rate.limit + rate.burst, "{delivery:?} is over the rate limit");
        Ok(())
    }
}
