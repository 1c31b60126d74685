//! Fair queues: each key stays within its limits, and one that waits is not overtaken.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Answer, Model, Sighting};
use crate::plan::DEFAULT_RATE_PERIOD_MS;
use crate::promise::Checked;

/// A key may have begun to wait just after another's turn, and end just before its next.
const MAX_LEAD: i64 = 2;

/// A queue, and a fairness key in it.
type Tenant = (usize, u8);

#[derive(Default)]
pub(crate) struct Tenants {
    pub(crate) paused: BTreeSet<Tenant>,
    pub(crate) ever_paused: BTreeSet<Tenant>,
    delivery_times: BTreeMap<Tenant, Vec<Duration>>,
    /// By queue: messages with lower numbers may have been delivered without anybody seeing it.
    pub(crate) unseen_below: BTreeMap<usize, usize>,
    /// Each message and queue that has ever had a delivery.
    seen: BTreeSet<(usize, usize)>,
    /// For each key that is sure to wait, how many more turns each other key has had since it began to.
    leads: BTreeMap<Tenant, BTreeMap<u8, i64>>,
    in_round: Vec<Tenant>,
}

impl Tenants {
    pub(super) fn note_seen(&mut self, number: usize, queue: usize) {
        self.seen.insert((number, queue));
    }

    /// Nobody can tell who has had which turn.
    pub(crate) fn lose_count(&mut self) {
        self.leads.clear();
        self.in_round.clear();
    }
}

impl Model {
    /// Whether a key of the queue may have to wait for a limit of its own.
    pub(crate) fn may_hold_key_back(&self, queue: usize, in_flight: u64) -> bool {
        let Some(fairness) = self.plan.queues[queue].fairness else { return false };
        fairness.rate_limit.is_some()
            || fairness.max_in_flight.is_some_and(|cap| in_flight >= cap)
            || self.tenants.paused.iter().any(|(paused, _)| *paused == queue)
    }

    /// For a delivery that has just been made.
    pub(super) fn check_tenant(&mut self, sighting: &Sighting<'_>) -> Checked {
        let (delivery, queue) = (sighting.delivery, sighting.delivery.source.queue);
        let plan = &self.plan.queues[queue];
        let tenant_of = |number: usize| self.sent[number].tenant(plan.fair_by());
        let Some((fairness, key)) = plan.fairness.zip(tenant_of(delivery.number)) else { return Ok(()) };
        promise!(!self.tenants.paused.contains(&(queue, key)), "{delivery:?} is delivered while its key is paused");
        let in_flight =
            self.out[&delivery.source].iter().filter(|other| tenant_of(**other) == Some(key)).count() as u64;
        let is_within_cap = fairness.max_in_flight.is_none_or(|cap| in_flight <= cap);
        promise!(sighting.is_settled || is_within_cap, "{delivery:?} is over its key's cap");
        self.tenants.in_round.push((queue, key));
        let Some(limit) = fairness.rate_limit else { return Ok(()) };
        let period = Duration::from_millis(plan.rate.map_or(DEFAULT_RATE_PERIOD_MS, |rate| rate.period_ms));
        let times = self.tenants.delivery_times.entry((queue, key)).or_default();
        times.push(sighting.elapsed);
        let in_window = times.iter().rev().take_while(|time| sighting.elapsed - **time < period).count() as u64;
        promise!(in_window <= limit, "{delivery:?} is over its key's rate limit");
        Ok(())
    }

    /// All that has been delivered has been seen, and the queues know their keys. Returns how many turns it has judged.
    pub(crate) fn check_turns(&mut self) -> Result<u64, String> {
        let turns = std::mem::take(&mut self.tenants.in_round);
        if turns.is_empty() {
            return Ok(0);
        }
        let (waiting, mut judged) = (self.waiting_tenants(), 0);
        self.tenants.leads.retain(|tenant, _| waiting.contains(tenant));
        for (&(queue, key), leads) in &mut self.tenants.leads {
            let own_turns = turns.iter().filter(|turn| **turn == (queue, key)).count() as i64;
            for (_, other) in turns.iter().filter(|(served, other)| *served == queue && *other != key) {
                *leads.entry(*other).or_default() += 1;
                judged += 1;
            }
            for (other, lead) in leads {
                *lead = (*lead - own_turns).max(0);
                promise!(*lead <= MAX_LEAD, "in queue {queue}, key {other} has had {lead} turns while {key} waited");
            }
        }
        for tenant in waiting {
            self.tenants.leads.entry(tenant).or_default();
        }
        Ok(judged)
    }

    /// The keys that surely have a message which nothing but their turn keeps back.
    fn waiting_tenants(&self) -> BTreeSet<Tenant> {
        let mut waiting = BTreeSet::new();
        for (queue, plan) in self.plan.queues.iter().enumerate() {
            let is_free = plan.fairness.is_some_and(|fair| fair.rate_limit.or(fair.max_in_flight).is_none())
                && plan.order_by.is_none()
                && !(plan.may_lose_messages() || self.plan.features.has_few_keys);
            let unseen_below = self.tenants.unseen_below.get(&queue).copied().unwrap_or(0);
            for (number, sent) in self.sent.iter().enumerate().skip(unseen_below).filter(|_| is_free) {
                let envelope = sent.envelope;
                let is_sure = sent.answer == Answer::Confirmed
                    && sent.targets.contains(&queue)
                    && envelope.is_persistent
                    && envelope.delay_ms.or(envelope.ttl_ms).is_none()
                    && sent.hashed(&self.plan).is_none()
                    && sent.ids(queue, &self.plan).next().is_none()
                    && !(self.arriving.contains_key(&number) || self.tenants.seen.contains(&(number, queue)));
                waiting.extend(sent.tenant(plan.fair_by()).filter(|_| is_sure).map(|key| (queue, key)));
            }
        }
        let is_held = |&(queue, key): &Tenant| {
            self.tenants.ever_paused.contains(&(queue, key)) || self.holds.has_ever_held((queue, Some(key)))
        };
        waiting.retain(|tenant| !is_held(tenant));
        waiting
    }
}
