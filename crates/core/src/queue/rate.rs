//! Rate limits: deliveries evenly spaced, for one queue or for a group that takes turns.
//!
//! The pace is 99% of the limit, and a late wake-up may catch up by half a percent of the period. So no window of
//! one period holds more than the limit plus the burst, with a margin left for the network.

use std::collections::{BTreeSet, VecDeque};

use crate::agenda::Task;
use crate::context::Context;
use crate::ids::{Map, QueueId, VhostId};
use crate::invariants::{Checked, invariant};
use crate::pace::Pace;
use crate::settings::{DEFAULT_PERIOD_MS, Resolved};
use crate::time::Uptime;

/// The rate limit that a queue's deliveries follow.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateInForce {
    /// Deliveries in each period.
    pub limit: u64,
    /// The period.
    pub period_ms: u64,
    /// Whose limit that is: the queue's own, or that of the slowest in its group.
    pub set_by: QueueId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Rate {
    limit: u64,
    period_ms: u64,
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
        if self.limit == u64::MAX { 0 } else { interval_ns(self.limit, self.period_ms) }
    }
}

/// The time between two deliveries.
#[inline]
pub(super) fn interval_ns(limit: u64, period_ms: u64) -> u64 {
    (period_ms as f64 * 1e6 / 0.99 / limit as f64).ceil() as u64
}

/// How much of a late wake-up is made good.
#[inline]
pub(super) fn catch_up_ns(period_ms: u64) -> u64 {
    period_ms.saturating_mul(5000)
}

struct Member {
    rate: Rate,
    is_waiting: bool,
    /// The end of the wait that one of its consumers has asked for.
    held_until: Option<Uptime>,
}

/// One allowance.
#[derive(Default)]
pub(super) struct Pacer {
    id: u64,
    pace: Pace,
    members: Map<QueueId, Member>,
    /// The members that have a limit, by the time between two deliveries, and all of them by their burst.
    by_interval: BTreeSet<(u64, QueueId)>,
    by_burst: BTreeSet<(u64, QueueId)>,
    by_hold: BTreeSet<(Uptime, QueueId)>,
    /// Those that wait for their turn. One that has left stays until then.
    line: VecDeque<QueueId>,
    turn: Option<QueueId>,
}

impl Pacer {
    /// Whether `queue` may deliver now.
    #[inline]
    pub(super) fn admits(&mut self, queue: QueueId, now: Uptime) -> bool {
        let is_admitted = now >= self.pace.opens_at() && (self.line.is_empty() || self.turn == Some(queue));
        if !is_admitted {
            self.pace.fall_behind();
        }
        is_admitted
    }

    #[inline]
    pub(super) fn spend(&mut self, now: Uptime) {
        self.pace.spend(now);
        self.turn = None;
    }

    /// A queue has nothing more to deliver.
    pub(super) fn rest(&mut self) {
        if self.line.is_empty() {
            self.pace.rest();
        }
    }

    /// Has the queue served when its turn comes.
    pub(super) fn enlist(&mut self, queue: QueueId, context: &mut Context) {
        if let Some(member) = self.members.get_mut(&queue).filter(|member| !member.is_waiting) {
            member.is_waiting = true;
            self.line.push_back(queue);
        }
        self.plan(context);
    }

    /// The queue to serve now. Call [`plan`](Self::plan) afterwards.
    pub(super) fn next_turn(&mut self, now: Uptime) -> Option<QueueId> {
        let opens_at = self.pace.opens_at();
        let queue = self.line.pop_front_if(|_| now >= opens_at)?;
        let member = self.members.get_mut(&queue).filter(|member| member.is_waiting)?;
        member.is_waiting = false;
        self.turn = Some(queue);
        self.turn
    }

    /// Ends a turn, and puts the next one on the agenda.
    pub(super) fn plan(&mut self, context: &mut Context) {
        self.turn = None;
        if !self.line.is_empty() {
            self.pace.schedule(Task::Pace(self.id), context);
        }
    }

    /// The lowest rate among its queues.
    fn rate(&self) -> Option<&Rate> {
        Some(&self.members.get(&self.by_interval.last()?.1)?.rate)
    }

    /// Gives a queue its rate, or takes it out.
    fn set(&mut self, queue: QueueId, rate: Option<&Rate>, context: &mut Context) {
        if rate.is_none() {
            self.hold(queue, None, context);
        }
        let old = self.members.remove(&queue);
        if let Some(Member { rate, .. }) = &old {
            self.by_interval.remove(&(rate.interval_ns(), queue));
            self.by_burst.remove(&(rate.burst, queue));
        }
        if let Some(rate) = rate {
            if rate.limit < u64::MAX {
                self.by_interval.insert((rate.interval_ns(), queue));
            }
            self.by_burst.insert((rate.burst, queue));
            let (is_waiting, held_until) = old.map_or((false, None), |old| (old.is_waiting, old.held_until));
            self.members.insert(queue, Member { rate: rate.clone(), is_waiting, held_until });
        } else if self.line.len() > 2 * self.members.len() {
            self.line.retain(|queue| self.members.contains_key(queue));
        }
        let (interval_ns, period_ms) = self.rate().map_or((0, 0), |rate| (rate.interval_ns(), rate.period_ms));
        let burst = self.by_burst.first().map_or(0, |(burst, _)| *burst);
        self.pace.retune(interval_ns, burst, catch_up_ns(period_ms), context.now.uptime);
        self.plan(context);
    }

    /// All its queues wait until the last of their holds has ended.
    pub(super) fn hold(&mut self, queue: QueueId, until: Option<Uptime>, context: &mut Context) {
        let Some(member) = self.members.get_mut(&queue) else { return };
        let old = std::mem::replace(&mut member.held_until, until);
        if old != until {
            if let Some(old) = old {
                self.by_hold.remove(&(old, queue));
            }
            self.by_hold.extend(until.map(|until| (until, queue)));
            self.pace.hold_until(self.by_hold.last().map_or(context.now.uptime, |(until, _)| *until));
            self.plan(context);
        }
    }
}

/// Every allowance of the broker.
#[derive(Default)]
pub(super) struct Pacers {
    pacers: Map<u64, Box<Pacer>>,
    groups: Map<(VhostId, String), u64>,
    last_id: u64,
}

impl Pacers {
    #[inline]
    pub(super) fn get_mut(&mut self, id: Option<u64>) -> Option<&mut Pacer> {
        self.pacers.get_mut(&id?).map(Box::as_mut)
    }

    /// The deliveries per second that a queue is allowed, and whether it waits for its turn.
    pub(super) fn allowance(&self, id: Option<u64>, queue: QueueId) -> Option<(f64, bool)> {
        let pacer = self.pacers.get(&id?)?;
        let (rate, member) = (pacer.rate()?, pacer.members.get(&queue)?);
        Some((rate.limit as f64 * 1000.0 / rate.period_ms as f64, member.is_waiting))
    }

    pub(super) fn rate_in_force(&self, id: Option<u64>, queue: QueueId) -> Option<RateInForce> {
        let pacer = self.pacers.get(&id?)?;
        let (own, (interval_ns, slowest)) = (&pacer.members.get(&queue)?.rate, *pacer.by_interval.last()?);
        let (rate, set_by) = if own.interval_ns() == interval_ns { (own, queue) } else { (pacer.rate()?, slowest) };
        Some(RateInForce { limit: rate.limit, period_ms: rate.period_ms, set_by })
    }

    /// The queue whose hold ends last.
    pub(super) fn holder(&self, id: Option<u64>) -> Option<QueueId> {
        self.pacers.get(&id?)?.by_hold.last().map(|(_, queue)| *queue)
    }

    /// Moves a queue from the pacer that it has to the one for `rate`, which may be the same.
    pub(super) fn assign(
        &mut self,
        vhost: VhostId,
        queue: QueueId,
        current: Option<u64>,
        rate: Option<&Rate>,
        context: &mut Context,
    ) -> Option<u64> {
        if let Some(pacer) = self.get_mut(current)
            && let Some(old) = pacer.members.get(&queue).map(|member| member.rate.clone())
        {
            let stays = rate.is_some_and(|rate| rate.group == old.group);
            if rate != Some(&old) {
                pacer.set(queue, rate.filter(|_| stays), context);
            }
            if stays {
                return current;
            } else if pacer.members.is_empty() {
                let id = pacer.id;
                self.pacers.remove(&id);
                context.agenda.forget(Task::Pace(id));
                if let Some(group) = old.group {
                    self.groups.remove(&(vhost, group));
                }
            }
        }
        let rate = rate?;
        self.last_id += 1;
        let id = match &rate.group {
            Some(group) => *self.groups.entry((vhost, group.clone())).or_insert(self.last_id),
            None => self.last_id,
        };
        self.pacers.entry(id).or_insert_with(|| Box::new(Pacer { id, ..Pacer::default() })).set(
            queue,
            Some(rate),
            context,
        );
        Some(id)
    }

    /// Assumes the worst about the time before a restart: every allowance was used up, just now.
    pub(super) fn exhaust(&mut self, now: Uptime) {
        for pacer in self.pacers.values_mut() {
            pacer.pace.exhaust(now);
        }
    }

    /// `pacer_of` says which pacer a queue thinks it has.
    pub(super) fn check(&self, pacer_of: impl Fn(QueueId) -> Option<u64>) -> Checked {
        for (id, pacer) in &self.pacers {
            invariant!(!pacer.members.is_empty(), "pacer {id} has no queue");
            invariant!(pacer.by_burst.len() == pacer.members.len(), "pacer {id} has lost a burst");
            for (queue, member) in &pacer.members {
                invariant!(pacer_of(*queue) == Some(*id), "{queue:?} does not know its pacer {id}");
                invariant!(!member.is_waiting || pacer.line.contains(queue), "{queue:?} waits, and is not in line");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
