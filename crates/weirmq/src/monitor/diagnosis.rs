//! From the evidence to one cause, and to the advice that the evidence supports.

use std::time::Duration;

use serde::Serialize;

use super::evidence::Evidence;

/// Messages that wait no longer than this are no backlog.
const BRIEF_WAIT: Duration = Duration::from_secs(1);
const STUCK_AFTER: Duration = Duration::from_secs(5);
/// A backlog that is gone within this time needs nobody's attention.
const QUICK_DRAIN_MS: u64 = 60_000;
const MAX_SUGGESTED_PREFETCH: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    Healthy,
    NoConsumers,
    ConsumersStuck,
    ConsumersSlow,
    PrefetchTooLow,
    RedeliveryLoop,
    RateLimited,
    InFlightLimited,
    HotKey,
    Paused,
}

#[derive(Debug, Serialize)]
pub(crate) struct Diagnosis {
    pub(crate) cause: Cause,
    summary: String,
    advice: Option<String>,
    drain_ms: Option<u64>,
    suggested_consumers: Option<u64>,
    suggested_prefetch: Option<u64>,
    pub(crate) evidence: Evidence,
}

impl Evidence {
    fn drain_ms(&self) -> Option<u64> {
        match self.messages_ready {
            0 => Some(0),
            ready => (self.facts.shrink_rate > 0.0).then(|| (ready as f64 / self.facts.shrink_rate * 1000.0) as u64),
        }
    }

    /// Of the time from a delivery to its acknowledgement, the share that is the network's. By Little's law, consumers
    /// at their limit hold each message for their total prefetch divided by their rate.
    fn share_in_transit(&self) -> Option<f64> {
        let capacity = self.prefetch? * self.consumers as u64;
        let hold_ms = capacity as f64 / self.ack_rate * 1000.0;
        (self.ack_rate > 0.0 && self.messages_unacknowledged * 2 >= capacity).then_some(self.round_trip_ms? / hold_ms)
    }

    fn cause(&self) -> Cause {
        let (facts, counts, ready) = (&self.facts, &self.facts.counts, self.messages_ready);
        let has_backlog = ready > 0 && facts.oldest_age > BRIEF_WAIT;
        let is_capped = self.max_in_flight.is_some_and(|max| {
            self.messages_unacknowledged >= max
                && self.prefetch.is_none_or(|prefetch| prefetch * self.consumers as u64 > max)
        });
        // With more than one message on its way, a consumer has work during a part of the round trip.
        let idle_share = if self.prefetch == Some(1) { 0.5 } else { 0.75 };
        if facts.is_paused {
            Cause::Paused
        } else if counts.redelivered >= 3
            && counts.requeued * 5 > counts.handed_out() * 3
            && counts.requeued > 2 * counts.finished()
        {
            Cause::RedeliveryLoop
        } else if has_backlog && self.consumers > 0 && facts.behind_hot_key * 2 > ready && facts.behind_hot_key >= 5 {
            Cause::HotKey
        } else if self.messages_unacknowledged > 0
            && counts.finished() + counts.requeued == 0
            && facts.held_for >= STUCK_AFTER
        {
            Cause::ConsumersStuck
        } else if self.consumers == 0 && counts.handed_out() == 0 {
            if ready == 0 || facts.is_wait_queue { Cause::Healthy } else { Cause::NoConsumers }
        } else if !has_backlog {
            Cause::Healthy
        } else if facts.is_paced || self.rate_limit.is_some_and(|limit| self.deliver_rate >= 0.9 * limit) {
            Cause::RateLimited
        } else if is_capped {
            Cause::InFlightLimited
        } else if self.consumers == 0 && counts.got + counts.got_no_ack == 0 {
            Cause::NoConsumers
        } else if self.share_in_transit().is_some_and(|share| share >= idle_share) {
            Cause::PrefetchTooLow
        } else if self.drain_ms().is_some_and(|drain_ms| drain_ms <= QUICK_DRAIN_MS) {
            Cause::Healthy
        } else {
            Cause::ConsumersSlow
        }
    }

    /// How many more consumers like the present ones would keep up with the publishers.
    fn missing_consumers(&self) -> Option<u64> {
        let can_scale =
            self.scaling_helped != Some(false) && !self.facts.has_single_active_consumer && self.consumers > 0;
        let missing = (self.publish_rate / self.ack_rate - 1.0) * self.consumers as f64;
        (can_scale && self.ack_rate > 0.0 && missing > 0.0 && self.facts.shrink_rate <= 0.0)
            .then_some(missing.ceil() as u64)
    }

    /// Twice what would just cover the round trip.
    fn better_prefetch(&self) -> Option<u64> {
        let (prefetch, working_share) = (self.prefetch?, (1.0 - self.share_in_transit()?).max(0.04));
        Some(
            ((2.0 * prefetch as f64 / working_share).ceil() as u64)
                .min(MAX_SUGGESTED_PREFETCH.max(2 * prefetch))
                .min(u16::MAX.into()),
        )
    }
}

impl Diagnosis {
    pub(super) fn new(mut evidence: Evidence) -> Self {
        let cause = evidence.cause();
        let suggested_consumers = evidence.missing_consumers().filter(|_| cause == Cause::ConsumersSlow);
        let suggested_prefetch = evidence.better_prefetch().filter(|_| cause == Cause::PrefetchTooLow);
        evidence.hot_key.take_if(|_| cause != Cause::HotKey);
        let Evidence { messages_ready: ready, messages_unacknowledged: held, publish_rate, ack_rate, facts, .. } =
            &evidence;
        let (summary, advice) = match cause {
            Cause::Healthy if *ready == 0 => ("No message is waiting.".to_owned(), None),
            Cause::Healthy if evidence.consumers == 0 && facts.is_wait_queue => (format!("{ready} messages wait to expire into a working dead-letter exchange."), None),
            Cause::Healthy => (format!("Consumers are keeping up with the {ready} waiting messages."), None),
            Cause::Paused => (format!("The queue is paused, with {ready} messages waiting."), Some("Resume it when its consumers are ready.".to_owned())),
            Cause::NoConsumers => (format!("{ready} messages wait, and nobody consumes."), Some("Start a consumer, or find out why it has disconnected.".to_owned())),
            Cause::ConsumersStuck => (
                format!("Consumers hold {held} messages, and have acknowledged none for {} s.", facts.held_for.as_secs()),
                Some("Look at the unacknowledged messages and at the consumers. Closing their connections puts the messages back.".to_owned()),
            ),
            Cause::RedeliveryLoop => (
                format!("{} of the last {} deliveries came back.", facts.counts.requeued.min(facts.counts.handed_out()), facts.counts.handed_out()),
                Some("Find out why they fail. delayed-retry-min slows the loop, and delivery-limit with a dead-letter exchange ends it.".to_owned()),
            ),
            Cause::RateLimited => (
                format!("The rate limit of {} a second holds back {ready} messages.", super::rounded(evidence.rate_limit.unwrap_or(0.0))),
                (facts.shrink_rate < 0.0).then(|| format!("Keeping up takes a limit above {publish_rate} a second, if the receiver allows it.")),
            ),
            Cause::InFlightLimited => (
                format!("The cap of {} unacknowledged messages holds back {ready} more.", evidence.max_in_flight.unwrap_or(0)),
                (facts.shrink_rate < 0.0 && publish_rate > ack_rate && *ack_rate > 0.0)
                    .then(|| format!("Keeping up takes a max-in-flight of about {}, if the receiver allows it.", (*held as f64 * publish_rate / ack_rate).ceil())),
            ),
            Cause::HotKey => (
                format!("{} of the {ready} waiting messages are behind one ordering key.", facts.behind_hot_key),
                Some("More consumers will not help. Look at that key's first message, or choose a finer key.".to_owned()),
            ),
            Cause::PrefetchTooLow => (
                format!("With a prefetch of {}, consumers idle during a round trip of {} ms.", evidence.prefetch.unwrap_or(0), evidence.round_trip_ms.unwrap_or(0.0)),
                suggested_prefetch.map(|prefetch| format!("Try a prefetch of {prefetch}.")),
            ),
            Cause::ConsumersSlow => (
                format!("Consumers finish {ack_rate} messages a second, while {publish_rate} arrive and {ready} wait."),
                match evidence.scaling_helped {
                    Some(false) => Some("Added consumers did not raise the rate, which points at a back end that they share.".to_owned()),
                    _ => suggested_consumers.map(|more| format!("{more} more consumers like these would keep up.")),
                },
            ),
        };
        Self {
            cause,
            summary,
            advice,
            drain_ms: evidence.drain_ms(),
            suggested_consumers,
            suggested_prefetch,
            evidence,
        }
    }
}
