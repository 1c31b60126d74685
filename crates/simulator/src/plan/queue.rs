//! One queue of a history: a random mix of settings, and a dead-letter queue of its own.

use fastrand::Rng;
use weirmq_core::settings::Subject;
use weirmq_wire::{TableBuf, Value};

use super::features::{FairBy, Fairness};
use super::settings::{Deduplication, Given, one_in, sometimes};
use crate::machine::Machine;

const HOUR_MS: u64 = 3_600_000;
pub(crate) const DEFAULT_RATE_PERIOD_MS: u64 = 1000;
const QUORUM_DELIVERY_LIMIT: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Overflow {
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OrderBy {
    Header,
    RoutingKey,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retry {
    pub(crate) min_ms: u64,
    pub(crate) after_nack: bool,
    pub(crate) after_failure: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rate {
    pub(crate) limit: u64,
    pub(crate) period_ms: u64,
    pub(crate) burst: u64,
    pub(crate) is_in_group: bool,
}

/// A setting that a policy brings and takes away again while the history runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Temporary {
    Cap(u64),
    TtlMs(u64),
    MaxLength(u64),
    RateLimit(u64),
    Fairness(FairBy),
}

#[derive(Clone, Debug)]
pub(crate) struct QueuePlan {
    pub(crate) name: String,
    pub(crate) dead_name: String,
    pub(crate) ttl_ms: Option<u64>,
    /// Set if it limits its length or its bytes.
    pub(crate) overflow: Option<Overflow>,
    pub(crate) has_priorities: bool,
    pub(crate) order_by: Option<OrderBy>,
    pub(crate) fairness: Option<Fairness>,
    pub(crate) deduplication: Option<Deduplication>,
    pub(crate) retry: Option<Retry>,
    pub(crate) delivery_limit: Option<u64>,
    pub(crate) rate: Option<Rate>,
    pub(crate) max_in_flight: Option<u64>,
    pub(crate) has_single_consumer: bool,
    pub(crate) temporary: Option<Temporary>,
    /// Its dead-letter queue refuses more than this, and it keeps the letters meanwhile.
    dead_max_length: Option<u64>,
    pub(super) given: Given,
}

impl QueuePlan {
    /// With nothing that holds a message back.
    pub(super) fn plain(index: usize, deduplicates: bool, random: &mut Rng) -> Self {
        let (mut given, dead_name) = (Given::draw(Subject::Queue, random), format!("q{index}-dead"));
        given.set("x-dead-letter-exchange", Some(""));
        given.set("x-dead-letter-routing-key", Some(&*dead_name));
        given.flag("x-message-deduplication", deduplicates);
        Self {
            name: format!("q{index}"),
            dead_name,
            ttl_ms: None,
            overflow: None,
            has_priorities: false,
            order_by: None,
            fairness: None,
            deduplication: deduplicates.then(|| Deduplication::draw(&mut given, random)),
            retry: None,
            delivery_limit: None,
            rate: None,
            max_in_flight: None,
            has_single_consumer: false,
            temporary: None,
            dead_max_length: None,
            given,
        }
    }

    pub(super) fn draw(index: usize, random: &mut Rng) -> Self {
        let mut plan = Self::plain(index, one_in(random, 3), random);
        plan.draw_lifetimes(random);
        plan.draw_length_limits(random);
        plan.draw_order(random);
        plan.draw_retries(random);
        plan.draw_pace(random);
        let candidates = [
            plan.max_in_flight.is_none().then(|| Temporary::Cap(random.u64(1..6))),
            plan.ttl_ms.is_none().then(|| Temporary::TtlMs(random.u64(20..2000))),
            plan.overflow.is_none().then(|| Temporary::MaxLength(random.u64(..40))),
            plan.rate.is_none().then(|| Temporary::RateLimit(random.u64(10..200))),
        ];
        plan.temporary = random.choice(candidates).unwrap();
        plan
    }

    fn draw_lifetimes(&mut self, random: &mut Rng) {
        self.ttl_ms = sometimes(random, 3, 20..2000);
        self.given.number("x-message-ttl", self.ttl_ms);
        // These timers run and never fire: the model knows no deleted queue, and no channel that has timed out.
        self.given.number("x-expires", sometimes(random, 4, HOUR_MS..2 * HOUR_MS));
        self.given.number("x-consumer-timeout", sometimes(random, 4, HOUR_MS..2 * HOUR_MS));
        self.given.set("x-queue-mode", one_in(random, 8).then_some("lazy"));
        self.dead_max_length = sometimes(random, 4, 1..10);
        self.given.set("x-dead-letter-strategy", self.dead_max_length.map(|_| "at-least-once"));
    }

    fn draw_length_limits(&mut self, random: &mut Rng) {
        let (max_length, max_bytes) = (sometimes(random, 4, 3..40), sometimes(random, 6, 300..8000));
        self.given.number("x-max-length", max_length);
        self.given.number("x-max-length-bytes", max_bytes);
        if max_length.or(max_bytes).is_some() {
            let choices = [
                (None, Overflow::DropHead),
                (Some("drop-head"), Overflow::DropHead),
                (Some("reject-publish"), Overflow::Reject),
                (Some("reject-publish-dlx"), Overflow::RejectAndDeadLetter),
            ];
            let (name, overflow) = random.choice(choices).unwrap();
            self.given.set("x-overflow", name);
            self.overflow = Some(overflow);
        }
    }

    fn draw_order(&mut self, random: &mut Rng) {
        self.has_priorities = one_in(random, 3);
        self.given.number("x-max-priority", self.has_priorities.then_some(2));
        if !self.has_priorities && one_in(random, 3) {
            let choices = [("header:key", OrderBy::Header), ("routing-key", OrderBy::RoutingKey)];
            let (name, order_by) = random.choice(choices).unwrap();
            self.given.set("x-ordering-key", Some(name));
            self.order_by = Some(order_by);
        }
        self.has_single_consumer = one_in(random, 5);
        self.given.flag("x-single-active-consumer", self.has_single_consumer);
    }

    fn draw_retries(&mut self, random: &mut Rng) {
        let (is_quorum, delivery_limit) = (one_in(random, 3), sometimes(random, 3, 0..4));
        self.given.set("x-queue-type", is_quorum.then_some("quorum"));
        self.given.number("x-delivery-limit", delivery_limit);
        self.delivery_limit = delivery_limit.or(is_quorum.then_some(QUORUM_DELIVERY_LIMIT));
        let Some(min_ms) = sometimes(random, 3, 5..400) else { return };
        let kind =
            random.choice([None, None, Some("all"), Some("failed"), Some("returned"), Some("disabled")]).unwrap();
        let multiplier = sometimes(random, 3, 1..4);
        let max_ms = (multiplier.is_some() || random.bool()).then(|| min_ms + random.u64(..2000));
        self.given.number("x-delayed-retry-min", Some(min_ms));
        self.given.set("x-delayed-retry-type", kind);
        self.given.number("x-delayed-retry-multiplier", multiplier);
        self.given.number("x-delayed-retry-max", max_ms);
        self.given.number("x-delayed-retry-jitter", sometimes(random, 3, 0..101));
        self.retry = Some(Retry {
            min_ms,
            after_nack: matches!(kind, None | Some("all" | "returned")),
            after_failure: matches!(kind, None | Some("all" | "failed")),
        });
    }

    fn draw_pace(&mut self, random: &mut Rng) {
        self.max_in_flight = sometimes(random, 3, 1..6);
        self.given.number("x-max-in-flight", self.max_in_flight);
        let Some(limit) = sometimes(random, 3, 10..200) else { return };
        let (is_in_group, burst) = (random.bool(), sometimes(random, 3, 0..10));
        let period_ms = sometimes(random, 2, 200..2000).filter(|_| !is_in_group);
        self.given.number("x-rate-limit", Some(limit));
        self.given.number("x-rate-period", period_ms);
        self.given.number("x-rate-burst", burst);
        self.given.set("x-rate-group", is_in_group.then_some("group"));
        let (period_ms, burst) = (period_ms.unwrap_or(DEFAULT_RATE_PERIOD_MS), burst.unwrap_or(0));
        self.rate = Some(Rate { limit, period_ms, burst, is_in_group });
    }

    /// Whether it nacks a publish when it is full.
    pub(crate) fn refuses(&self) -> bool {
        self.overflow.is_some_and(|overflow| overflow != Overflow::DropHead)
    }

    /// Whether a time to live or a length limit may take a waiting message away.
    pub(crate) fn may_lose_messages(&self) -> bool {
        self.ttl_ms.is_some()
            || self.overflow.is_some()
            || matches!(self.temporary, Some(Temporary::TtlMs(_) | Temporary::MaxLength(_)))
    }

    /// The definition of its policy, with or without the temporary setting.
    pub(crate) fn policy(&self, with_temporary: bool) -> TableBuf {
        let (key, number) = match self.temporary.filter(|_| with_temporary) {
            None => return self.given.policy.clone(),
            Some(Temporary::Fairness(by)) => return self.given.policy.clone().with("fairness-key", by.setting()),
            Some(Temporary::Cap(count)) => ("max-in-flight", count),
            Some(Temporary::TtlMs(ttl_ms)) => ("message-ttl", ttl_ms),
            Some(Temporary::MaxLength(count)) => ("max-length", count),
            Some(Temporary::RateLimit(count)) => ("rate-limit", count),
        };
        self.given.policy.clone().with(key, Value::I64(number as i64))
    }

    pub(super) fn declare(&self, machine: &mut Machine) {
        let dead_arguments = self.dead_max_length.map_or(TableBuf::new(), |count| {
            TableBuf::new().with("x-max-length", Value::I64(count as i64)).with("x-overflow", "reject-publish")
        });
        machine.declare_queue(&self.dead_name, dead_arguments.as_table());
        machine.declare_queue(&self.name, self.given.arguments.as_table());
        machine.set_policy(Subject::Queue, &self.name, self.policy(false));
    }
}
