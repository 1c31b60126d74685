//! Fairness, Retry-After, a stream, a rule that repeats and the trace, on top of a plan.
//!
//! They are drawn from a generator of their own, so that a history without them is the same as if they did not exist.

use fastrand::Rng;
use weirmq_core::TraceSettings;
use weirmq_core::settings::Subject;

use super::settings::{Given, one_in, sometimes};
use super::{Plan, QueuePlan, Temporary};
use crate::machine::Machine;

pub(crate) const STREAM: &str = "stream";

/// The header that holds a queue's fairness key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FairBy {
    Label,
    /// Some messages lack it.
    Key,
}

impl FairBy {
    pub(super) fn setting(self) -> &'static str {
        if self == Self::Label { "header:label" } else { "header:key" }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fairness {
    pub(crate) by: FairBy,
    pub(crate) rate_limit: Option<u64>,
    pub(crate) max_in_flight: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct StreamPlan {
    pub(crate) max_age_ms: Option<u64>,
    pub(crate) max_bytes: Option<u64>,
    pub(super) given: Given,
}

impl StreamPlan {
    pub(crate) fn keeps_all(&self) -> bool {
        self.max_age_ms.or(self.max_bytes).is_none()
    }
}

/// Its ticks go to the stream.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RulePlan {
    pub(crate) period_ms: u64,
    pub(crate) is_cron: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Features {
    /// For the steps of a history that concern them.
    pub(crate) seed: u64,
    /// Whether fair queues tell only two keys apart.
    pub(crate) has_few_keys: bool,
    pub(crate) has_retry_after: bool,
    pub(crate) stream: Option<StreamPlan>,
    pub(crate) rule: Option<RulePlan>,
    pub(crate) is_traced: bool,
}

impl Plan {
    /// Whether a message repeats in it.
    pub fn has_rule(&self) -> bool {
        self.features.rule.is_some()
    }

    pub(super) fn add_features(&mut self, random: &mut Rng) {
        for queue in self.queues[..self.mixed_queues].iter_mut().filter(|queue| !queue.has_priorities) {
            queue.draw_fairness(random);
        }
        let stream = random.bool().then(|| draw_stream(random));
        let rule = stream.as_ref().filter(|stream| stream.keeps_all() && random.bool()).map(|_| match random.bool() {
            true => RulePlan { period_ms: 1000 * random.u64(1..4), is_cron: true },
            false => RulePlan { period_ms: random.u64(1000..2500), is_cron: false },
        });
        self.features = Features {
            seed: random.u64(..),
            has_few_keys: one_in(random, 5),
            has_retry_after: random.bool(),
            stream,
            rule,
            is_traced: random.bool(),
        };
    }
}

impl QueuePlan {
    fn draw_fairness(&mut self, random: &mut Rng) {
        let by = if random.bool() { FairBy::Label } else { FairBy::Key };
        match random.u8(..6) {
            0 => return self.temporary = Some(Temporary::Fairness(by)),
            1 => return,
            _ => {}
        }
        let (rate_limit, max_in_flight) = (sometimes(random, 3, 3..60), sometimes(random, 3, 1..4));
        self.given.set("x-fairness-key", Some(by.setting()));
        self.given.number("x-key-rate-limit", rate_limit);
        self.given.number("x-key-max-in-flight", max_in_flight);
        self.fairness = Some(Fairness { by, rate_limit, max_in_flight });
    }

    /// Where its fairness key is, for all the time or some.
    pub(crate) fn fair_by(&self) -> Option<FairBy> {
        match self.temporary {
            Some(Temporary::Fairness(by)) => Some(by),
            _ => self.fairness.map(|fairness| fairness.by),
        }
    }
}

fn draw_stream(random: &mut Rng) -> StreamPlan {
    let (max_age_s, max_bytes) = (sometimes(random, 4, 1..4), sometimes(random, 4, 500..40_000));
    let mut given = Given::new(Subject::Queue, random.bool());
    given.set("x-queue-type", Some("stream"));
    given.set("x-max-age", max_age_s.map(|age_s| format!("{age_s}s")).as_deref());
    given.number("x-max-length-bytes", max_bytes);
    for hint in ["x-initial-cluster-size", "x-stream-max-segment-size-bytes", "x-stream-filter-size-bytes"] {
        given.number(hint, sometimes(random, 3, 16..200));
    }
    StreamPlan { max_age_ms: max_age_s.map(|age_s| age_s * 1000), max_bytes, given }
}

impl Features {
    pub(super) fn declare(&self, machine: &mut Machine) {
        if let Some(stream) = &self.stream {
            machine.declare_queue(STREAM, stream.given.arguments.as_table());
            machine.set_policy(Subject::Queue, STREAM, stream.given.policy.clone());
        }
        if self.is_traced {
            machine.set_trace(Some(TraceSettings { keep_ms: 86_400_000, max_bytes: 1 << 30, pattern: String::new() }));
        }
    }
}
