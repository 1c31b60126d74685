//! Rate limits: deliveries evenly spaced, for one queue or for a group that takes turns.
//!
//! The pace is 99% of the limit, and a late wake-up may catch up by half a percent of the period. So no window of
//! one period holds more than the limit plus the burst, with a margin left for the network.

use std::collections::{BTreeMap, VecDeque};

use crate::agenda::Task;
use crate::context::Context;
use crate::ids::{Map, QueueId, VhostId};
use crate::settings::Resolved;
use crate::time::Uptime;

const DEFAULT_PERIOD_MS: u64 = 1000;
/// At high rates, deliveries go out in batches this far apart at most.
const MAX_BATCHING_NS: u64 = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rate {
    pub(crate) limit: u64,
    pub(crate) period_ms: u64,
    burst: u64,
    group: Option<String>,
}

impl Rate {
    /// A queue that names a group and has no limit of its own follows the others.
    pub(super) fn new(given: &Resolved<'_>) -> Option<Self> {
        let (limit, group) = (given.count("rate-limit"), given.text("rate-group").map(str::to_owned));
        (limit.is_some() || group.is_some()).then(|| Self {
            limit: limit.unwrap_or(u64::MAX),
            period_ms: given.count("rate-period").unwrap_or(DEFAULT_PERIOD_MS),
            burst: given.count("rate-burst").unwrap_or(if limit.is_some() { 0 } else { u64::MAX }),
            group,
        })
    }

    fn interval_ns(&self) -> u64 {
        let interval_ns = (self.period_ms as f64 * 1e6 / 0.99 / self.limit as f64).ceil() as u64;
        if self.limit == u64::MAX { 0 } else { interval_ns }
    }
}

/// One allowance.
#[derive(Default)]
pub(crate) struct Pacer {
    id: u64,
    members: BTreeMap<QueueId, Rate>,
    interval_ns: u64,
    burst_ns: u64,
    catch_up_ns: u64,
    /// When the next delivery would be due if none had come early.
    next_ns: u64,
    /// Whether it has held a message back since a queue last ran empty. Idle time is not caught up.
    behind: bool,
    waiting: VecDeque<QueueId>,
    turn: Option<QueueId>,
}

impl Pacer {
    /// Whether `queue` may deliver now.
    #[inline]
    pub(crate) fn admits(&mut self, queue: QueueId, now: Uptime) -> bool {
        let admitted = now.0 >= self.opens_ns() && (self.waiting.is_empty() || self.turn == Some(queue));
        self.behind |= !admitted;
        admitted
    }

    #[inline]
    pub(crate) fn spend(&mut self, now: Uptime) {
        let earliest_ns = now.0.saturating_sub(if self.behind { self.catch_up_ns } else { 0 });
        self.next_ns = self.next_ns.max(earliest_ns).saturating_add(self.interval_ns);
        self.turn = None;
    }

    /// A queue has nothing more to deliver.
    pub(crate) fn rest(&mut self) {
        self.behind &= !self.waiting.is_empty();
    }

    /// Has the queue served when its turn comes.
    pub(crate) fn enlist(&mut self, queue: QueueId, context: &mut Context) {
        if !self.waiting.contains(&queue) {
            self.waiting.push_back(queue);
        }
        self.plan(context);
    }

    /// The queue to serve now. Call [`plan`](Self::plan) afterwards.
    pub(crate) fn next_turn(&mut self, now: Uptime) -> Option<QueueId> {
        self.turn = self.waiting.pop_front_if(|_| now.0 >= self.next_ns.saturating_sub(self.burst_ns));
        self.turn
    }

    pub(crate) fn plan(&mut self, context: &mut Context) {
        self.turn = None;
        let now_ns = context.now.uptime.0;
        if self.waiting.is_empty() {
        } else if now_ns >= self.opens_ns() {
            context.agenda.soon(Task::Pace(self.id));
        } else {
            let batched_ns = now_ns + MAX_BATCHING_NS.min(self.catch_up_ns / 4);
            context.agenda.by_uptime(Uptime(self.opens_ns().max(batched_ns)), Task::Pace(self.id));
        }
    }

    /// The lowest rate among its queues.
    pub(crate) fn rate(&self) -> Option<&Rate> {
        self.members.values().filter(|rate| rate.limit < u64::MAX).max_by_key(|rate| rate.interval_ns())
    }

    #[inline]
    fn opens_ns(&self) -> u64 {
        self.next_ns.saturating_sub(self.burst_ns)
    }

    fn retune(&mut self, context: &mut Context) {
        let (interval_ns, period_ms) = self.rate().map_or((0, 0), |rate| (rate.interval_ns(), rate.period_ms));
        let burst = self.members.values().map(|rate| rate.burst).min().unwrap_or(0);
        // What is owed for past deliveries is owed in intervals, so it follows the new rate.
        let owed_ns = u128::from(self.next_ns.saturating_sub(context.now.uptime.0));
        let owed_ns = (owed_ns * u128::from(interval_ns)).checked_div(self.interval_ns.into()).unwrap_or(0);
        if interval_ns != self.interval_ns {
            self.next_ns = context.now.uptime.0.saturating_add(owed_ns.try_into().unwrap_or(u64::MAX));
        }
        (self.interval_ns, self.burst_ns) = (interval_ns, interval_ns.saturating_mul(burst).min(u64::MAX / 4));
        self.catch_up_ns = period_ms * 5000;
        self.plan(context);
    }
}

/// Every allowance of the broker.
#[derive(Default)]
pub(crate) struct Pacers {
    pacers: Map<u64, Pacer>,
    groups: Map<(VhostId, String), u64>,
    next_id: u64,
}

impl Pacers {
    #[inline]
    pub(crate) fn get_mut(&mut self, id: Option<u64>) -> Option<&mut Pacer> {
        self.pacers.get_mut(&id?)
    }

    /// The deliveries per second that a queue is allowed, and whether it waits for its turn.
    pub(crate) fn allowance(&self, id: Option<u64>, queue: QueueId) -> Option<(f64, bool)> {
        let pacer = self.pacers.get(&id?)?;
        pacer.rate().map(|rate| (rate.limit as f64 * 1000.0 / rate.period_ms as f64, pacer.waiting.contains(&queue)))
    }

    /// Moves a queue from the pacer that it has to the one for `rate`, which may be the same.
    pub(crate) fn assign(
        &mut self,
        (vhost, queue): (VhostId, QueueId),
        mut current: Option<u64>,
        rate: Option<&Rate>,
        context: &mut Context,
    ) -> Option<u64> {
        if let Some(pacer) = self.get_mut(current)
            && let Some(old) =
                pacer.members.get(&queue).filter(|old| Some(&old.group) != rate.map(|rate| &rate.group)).cloned()
        {
            pacer.members.remove(&queue);
            pacer.waiting.retain(|waiting| *waiting != queue);
            pacer.retune(context);
            if let Some(id) = current.take().filter(|_| pacer.members.is_empty()) {
                self.pacers.remove(&id);
                old.group.map(|group| self.groups.remove(&(vhost, group)));
                context.agenda.forget(Task::Pace(id));
            }
        }
        let rate = rate?;
        self.next_id += 1;
        let id = current.unwrap_or_else(|| match &rate.group {
            Some(group) => *self.groups.entry((vhost, group.clone())).or_insert(self.next_id),
            None => self.next_id,
        });
        let pacer = self.pacers.entry(id).or_insert_with(|| Pacer { id, ..Pacer::default() });
        if pacer.members.insert(queue, rate.clone()).as_ref() != Some(rate) {
            pacer.retune(context);
        }
        Some(id)
    }

    /// Assumes the worst about the time before a restart: every allowance was used up, just now.
    pub(crate) fn exhaust(&mut self, now: Uptime) {
        for pacer in self.pacers.values_mut() {
            pacer.next_ns = now.0.saturating_add(pacer.interval_ns).saturating_add(pacer.burst_ns);
        }
    }
}
