//! Events evenly spaced in time, with a burst: the arithmetic of a rate limit, for queues and for jobs.

use crate::agenda::Task;
use crate::context::Context;
use crate::time::Uptime;

/// At high rates, events come in batches this far apart at most.
const MAX_BATCHING_NS: u64 = 1_000_000;

#[derive(Default)]
pub(crate) struct Pace {
    interval_ns: u64,
    burst_ns: u64,
    /// How much of a late wake-up is made good.
    catch_up_ns: u64,
    /// When the next event would be due if none had come early.
    next_ns: u64,
    /// Whether it has held an event back since there last was none to come. Idle time is not caught up.
    is_behind: bool,
    /// No event comes before this, nor is a burst earned.
    held_until: Uptime,
}

impl Pace {
    /// When the next event may come.
    #[inline]
    pub(crate) fn opens_at(&self) -> Uptime {
        Uptime(self.next_ns.saturating_sub(self.burst_ns)).max(self.held_until)
    }

    pub(crate) fn hold_until(&mut self, end: Uptime) {
        self.held_until = end;
    }

    /// An event has had to wait.
    #[inline]
    pub(crate) fn fall_behind(&mut self) {
        self.is_behind = true;
    }

    /// No event waits.
    pub(crate) fn rest(&mut self) {
        self.is_behind = false;
    }

    #[inline]
    pub(crate) fn spend(&mut self, now: Uptime) {
        let earliest_ns = now.0.saturating_sub(if self.is_behind { self.catch_up_ns } else { 0 });
        let resumed_ns = if self.held_until.0 > 0 { self.held_until.0.saturating_add(self.burst_ns) } else { 0 };
        self.next_ns = self.next_ns.max(earliest_ns).max(resumed_ns).saturating_add(self.interval_ns);
    }

    /// Has the task run when the next event may come.
    pub(crate) fn schedule(&self, task: Task, context: &mut Context) {
        let now = context.now.uptime;
        if now >= self.opens_at() {
            context.agenda.soon(task);
        } else {
            let batched = Uptime(now.0 + MAX_BATCHING_NS.min(self.catch_up_ns / 4));
            context.agenda.by_uptime(self.opens_at().max(batched), task);
        }
    }

    pub(crate) fn retune(&mut self, interval_ns: u64, burst: u64, catch_up_ns: u64, now: Uptime) {
        if interval_ns != self.interval_ns {
            // What is owed for past events is owed in intervals, so it follows the new rate.
            let owed_ns = u128::from(self.next_ns.saturating_sub(now.0)) * u128::from(interval_ns);
            let owed_ns = owed_ns.checked_div(self.interval_ns.into()).unwrap_or(0);
            self.next_ns = now.0.saturating_add(owed_ns.try_into().unwrap_or(u64::MAX));
        }
        self.interval_ns = interval_ns;
        self.burst_ns = interval_ns.saturating_mul(burst).min(u64::MAX / 4);
        self.catch_up_ns = catch_up_ns;
    }

    /// The burst has been used up, just now.
    pub(crate) fn exhaust(&mut self, now: Uptime) {
        self.next_ns = now.0.saturating_add(self.interval_ns).saturating_add(self.burst_ns);
    }
}
