//! Judging one delivery.

use std::time::Duration;

use super::facts::{Fact, Stage};
use super::order::Line;
use super::{Answer, Delivery, Model, Settlement, Source};
use crate::plan::{Overflow, Temporary};
use crate::promise::Checked;

/// A delivery as a consumer sees it.
pub(crate) struct Sighting<'a> {
    pub(crate) delivery: Delivery,
    pub(crate) connection: u64,
    /// None for `basic.get`.
    pub(crate) subscription: Option<usize>,
    /// The reason for its last death, if any.
    pub(crate) death: Option<&'a str>,
    pub(crate) redelivered: bool,
    /// Whether it needs no ack.
    pub(crate) is_settled: bool,
    /// Whether it may have waited for its socket, and so may have been made before the times below.
    pub(crate) is_late: bool,
    pub(crate) wall_ms: u64,
    pub(crate) elapsed: Duration,
}

impl Model {
    pub(crate) fn see(&mut self, sighting: &Sighting<'_>) -> Checked {
        let delivery = sighting.delivery;
        self.check_route(delivery)?;
        self.check_stage(delivery)?;
        self.check_ids(delivery)?;
        self.check_flag(sighting)?;
        self.tenants.note_seen(delivery.number, delivery.source.queue);
        self.observed.note_delivery(sighting, self.sent[delivery.number].sent_ms);
        if delivery.source.is_dead {
            self.check_death(sighting)?;
        } else {
            self.check_timing(sighting)?;
            self.check_order(sighting)?;
        }
        if sighting.is_settled {
            self.settle(delivery, Settlement::Ack, sighting.wall_ms);
        }
        Ok(())
    }

    fn check_route(&mut self, delivery: Delivery) -> Checked {
        let queue = delivery.source.queue;
        let sent = self.sent.get(delivery.number).filter(|sent| sent.targets.contains(&queue));
        let sent = sent.ok_or_else(|| format!("{delivery:?} was never sent there"))?;
        let is_as_published = !delivery.source.is_dead && delivery.replays == 0;
        let is_refused = sent.answer == Answer::Void || (sent.answer == Answer::TurnedAway && is_as_published);
        promise!(!is_refused, "{delivery:?} was refused or cancelled, and is delivered");
        promise!(delivery.replays == 0 || self.replayed.contains(&queue), "{delivery:?} was never replayed");
        promise!(self.latest_ms >= sent.due_ms(), "{delivery:?} was released early");
        if let Some(hashed) = sent.hashed(&self.plan) {
            let chosen = *self.hashes.entry(hashed).or_insert(queue);
            promise!(chosen == queue, "{delivery:?} has a hash that has led to queue {chosen}");
        }
        Ok(())
    }

    fn check_stage(&mut self, delivery: Delivery) -> Checked {
        let Delivery { number, source, replays } = delivery;
        let other = Source { is_dead: !source.is_dead, ..source };
        let is_out_elsewhere = self.out.get(&other).is_some_and(|out| out.contains(&number));
        promise!(self.out.entry(source).or_default().insert(number) && !is_out_elsewhere, "{delivery:?} is out twice");
        let stage = Stage::Held { replays, is_dead: source.is_dead };
        let known = self.ledger.now.stages.get(&delivery.copy());
        promise!(known.is_none_or(|known| *known <= stage), "{delivery:?} had come to {known:?}, and is back");
        self.ledger.record(Fact::Reached(delivery.copy(), stage));
        // A crash that has taken back an ack has taken back its whole transaction.
        self.acknowledged_with.remove(&delivery).map_or(Ok(()), |published| self.void(published))
    }

    /// Whether it may have been nacked and dead-lettered, which leaves no id behind.
    fn may_be_turned_away(&self, delivery: Delivery) -> bool {
        self.plan.queues[delivery.source.queue].overflow == Some(Overflow::RejectAndDeadLetter)
            && (delivery.source.is_dead || delivery.replays > 0)
            && self.sent[delivery.number].answer != Answer::Confirmed
    }

    fn check_ids(&mut self, delivery: Delivery) -> Checked {
        if self.may_be_turned_away(delivery) {
            return Ok(());
        }
        let (number, sent) = (delivery.number, &self.sent[delivery.number]);
        for (id @ (place, _), deduplication) in sent.ids(delivery.source.queue, &self.plan) {
            let (earliest_ms, latest_ms) = sent.arrival_ms(place);
            let by_ms = latest_ms.min(self.latest_ms);
            for (other, other_by_ms) in self.ledger.now.accepted.get(&id).into_iter().flatten() {
                let are_apart = by_ms >= self.sent[*other].arrival_ms(place).0 + deduplication.window_ms
                    || *other_by_ms >= earliest_ms + deduplication.window_ms;
                promise!(*other == number || are_apart, "{delivery:?} is a duplicate of {other} at {place:?}");
            }
            self.ledger.record(Fact::Accepted { id, number, by_ms });
        }
        Ok(())
    }

    fn check_flag(&mut self, sighting: &Sighting<'_>) -> Checked {
        let (delivery, sent) = (sighting.delivery, &self.sent[sighting.delivery.number]);
        let is_as_published = !delivery.source.is_dead && delivery.replays == 0;
        let turns_away = self.plan.queues[delivery.source.queue].overflow == Some(Overflow::RejectAndDeadLetter);
        let is_recognised = (is_as_published || !turns_away)
            && sent.ids(delivery.source.queue, &self.plan).any(|(_, deduplication)| deduplication.never_forgets());
        let identity = if is_recognised { sent.original } else { delivery.number };
        let plan = &self.plan.queues[delivery.source.queue];
        let has_key = sent.ordering_key(plan.order_by).is_some() || plan.fair_by().is_some();
        self.flags.check(sighting, identity, has_key && !delivery.source.is_dead)
    }

    fn check_death(&self, sighting: &Sighting<'_>) -> Checked {
        let delivery = sighting.delivery;
        let (plan, sent) = (&self.plan.queues[delivery.source.queue], &self.sent[delivery.number]);
        let has_cause = match sighting.death {
            Some("expired") => {
                // A replay starts the time to live afresh, which after a step back of the clock is earlier.
                let entered_ms = sent.due_ms() - if delivery.replays > 0 { self.stepped_back_ms } else { 0 };
                let temporary = if let Some(Temporary::TtlMs(ttl_ms)) = plan.temporary { Some(ttl_ms) } else { None };
                let ttl_ms = [sent.envelope.ttl_ms, plan.ttl_ms, temporary].into_iter().flatten().min();
                ttl_ms.is_some_and(|ttl_ms| self.latest_ms >= entered_ms + ttl_ms)
            }
            Some("maxlen") => plan.overflow.is_some() || matches!(plan.temporary, Some(Temporary::MaxLength(_))),
            Some("delivery_limit") => plan.delivery_limit.is_some(),
            reason => reason == Some("rejected"),
        };
        promise!(has_cause, "{delivery:?} has died without cause, or early: {:?}", sighting.death);
        Ok(())
    }

    fn check_timing(&mut self, sighting: &Sighting<'_>) -> Checked {
        let delivery = sighting.delivery;
        let (plan, sent) = (&self.plan.queues[delivery.source.queue], &self.sent[delivery.number]);
        let returns = self.ledger.now.returns.get(&delivery).copied().unwrap_or_default();
        promise!(self.latest_ms >= returns.retry_ms, "{delivery:?} is retried early");
        let is_within_limit = plan.delivery_limit.is_none_or(|limit| returns.count <= limit);
        promise!(is_within_limit, "{delivery:?} is over its delivery limit");
        if sighting.is_late {
            return Ok(());
        }
        let ttl_ms = sent.envelope.ttl_ms.into_iter().chain(plan.ttl_ms).min();
        let entered_by_ms = sent.confirmed_by_ms.filter(|_| sent.envelope.delay_ms.is_none() && delivery.replays == 0);
        // Expiry waits for the sync that a first delivery waits for.
        let is_spared = !sighting.redelivered && self.arriving.contains_key(&delivery.number);
        if let Some((entered_by_ms, ttl_ms)) = entered_by_ms.zip(ttl_ms).filter(|_| !is_spared) {
            promise!(sighting.wall_ms <= entered_by_ms + ttl_ms, "{delivery:?} is delivered after its deadline");
        }
        self.held_back += u64::from(self.check_holds(sighting)?);
        self.check_tenant(sighting)?;
        self.pace.check(&self.plan, sighting, self.out[&delivery.source].len() as u64)
    }

    fn check_order(&mut self, sighting: &Sighting<'_>) -> Checked {
        let (delivery, queue) = (sighting.delivery, sighting.delivery.source.queue);
        let (plan, sent) = (&self.plan.queues[queue], &self.sent[delivery.number]);
        if plan.has_single_consumer {
            self.order.check_single_consumer(sighting)?;
        }
        let (key, tenant) = (sent.ordering_key(plan.order_by), sent.tenant(plan.fair_by()));
        // One that needs no ack may have come before the other was sent.
        if key.is_some() && !sighting.is_settled {
            let out = self.out[&delivery.source].iter().map(|other| &self.sent[*other]);
            let keys = out.map(|other| (other.ordering_key(plan.order_by), other.tenant(plan.fair_by())));
            let with_key = keys.filter(|keys| *keys == (key, tenant)).count();
            promise!(with_key == 1, "{delivery:?} is out with another message of its key");
        }
        let has_kept_its_place = sent.envelope.delay_ms.is_none() && delivery.replays == 0;
        if !plan.has_priorities && has_kept_its_place && (key.is_some() || !sighting.redelivered) {
            self.order.check(Line { queue, publisher: sent.publisher, tenant, key }, sighting)?;
        }
        Ok(())
    }
}
