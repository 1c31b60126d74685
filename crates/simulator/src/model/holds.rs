//! Retry-After: nothing that a consumer has asked to wait is delivered early.

use std::collections::BTreeMap;

use super::facts::Fact;
use super::{Delivery, Model, Sighting};
use crate::promise::Checked;

/// A queue, or one fairness key in it.
pub(super) type HoldTarget = (usize, Option<u8>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Message,
    Key,
    Queue,
}

#[derive(Default)]
pub(crate) struct Holds {
    /// Sent, and perhaps not yet carried out: each with its wait and the time of its sending.
    asked: Vec<(HoldTarget, u64, u64)>,
    /// Whatever a crash has kept, no hold lasts longer than this.
    latest_ends: BTreeMap<HoldTarget, u64>,
}

impl Holds {
    pub(crate) fn may_hold_back(&self, queue: usize, wall_ms: u64) -> bool {
        self.latest_ends.range((queue, None)..(queue + 1, None)).any(|(_, end_ms)| wall_ms <= *end_ms)
    }

    pub(super) fn has_ever_held(&self, held: HoldTarget) -> bool {
        self.latest_ends.contains_key(&held)
    }
}

impl Model {
    /// A consumer asks for a wait, and returns the delivery.
    pub(crate) fn defer(&mut self, delivery: Delivery, scope: Scope, wait_ms: u64, wall_ms: u64) {
        self.out.entry(delivery.source).or_default().remove(&delivery.number);
        self.ledger.record(Fact::Returned { delivery, retry_ms: wall_ms + wait_ms, spends_attempt: false });
        let queue = delivery.source.queue;
        let tenant = self.sent[delivery.number].tenant(self.plan.queues[queue].fair_by());
        if scope != Scope::Message {
            let held = (queue, tenant.filter(|_| scope == Scope::Key));
            self.holds.asked.push((held, wait_ms, wall_ms));
            self.holds.latest_ends.entry(held).or_default();
        }
    }

    /// The broker has carried out what was asked, or has ended. If it `has_acted`, the holds are in force.
    pub(crate) fn end_asking(&mut self, has_acted: bool) {
        for (held, wait_ms, sent_ms) in std::mem::take(&mut self.holds.asked) {
            let end_ms = self.holds.latest_ends.entry(held).or_default();
            *end_ms = (self.latest_ms + wait_ms + 1).max(*end_ms);
            // A key that shares its turn cannot be held.
            if has_acted && !(held.1.is_some() && self.plan.features.has_few_keys) {
                self.ledger.record(Fact::Held(held, sent_ms + wait_ms));
            }
        }
    }

    /// Returns whether a hold has come before the delivery.
    pub(super) fn check_holds(&self, sighting: &Sighting<'_>) -> Result<bool, String> {
        let (delivery, plans) = (sighting.delivery, &self.plan.queues);
        let (queue, mut was_held) = (delivery.source.queue, false);
        let tenant = self.sent[delivery.number].tenant(plans[queue].fair_by());
        // The rest of a group waits by the clock that never steps.
        let is_in_group = |queue: usize| plans[queue].rate.is_some_and(|rate| rate.is_in_group);
        let shares_with = |other: usize| is_in_group(queue) && is_in_group(other) && self.stepped_back_ms == 0;
        for (&(other, key), until_ms) in &self.ledger.now.holds {
            if (other == queue && key.is_none_or(|_| key == tenant)) || (key.is_none() && shares_with(other)) {
                self.check_hold(delivery, (other, key), *until_ms)?;
                was_held = true;
            }
        }
        Ok(was_held)
    }

    fn check_hold(&self, delivery: Delivery, held: HoldTarget, until_ms: u64) -> Checked {
        promise!(self.latest_ms >= until_ms, "{delivery:?} is delivered while {held:?} is held");
        Ok(())
    }
}
