//! From the evidence to one cause, and to the figures that the evidence suggests.

use std::time::Duration;

use serde::Serialize;

use super::evidence::Evidence;
use super::{WINDOW, wording};

/// Messages that wait no longer than this are no backlog.
const BRIEF_WAIT: Duration = Duration::from_secs(1);
/// Jobs that take this long end too seldom for the window to give their rate.
const LONG_JOB_MS: u64 = 2000;
/// A backlog that is gone within this time needs nobody's attention.
const QUICK_DRAIN_MS: u64 = 60_000;
/// Nor does one that takes each consumer no more than so many long jobs.
const QUICK_DRAIN_JOBS: u64 = 20;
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
    DeadLettersKept,
    DeadLettersParked,
    RetryAfter,
    KeysLimited,
    ReadersBehind,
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
    /// What the consumers finish in a second, if their jobs are long. By Little's law, a long hold among many quick
    /// ones does not fit the rate and what is held.
    fn long_job_rate(&self) -> Option<f64> {
        let hold_s = self.usual_hold_ms.filter(|hold_ms| *hold_ms >= LONG_JOB_MS)? as f64 / 1000.0;
        let most_finished = 2.0 * self.messages_unacknowledged as f64 / hold_s.min(WINDOW.as_secs_f64());
        let (least, most) = (self.facts.busy_consumers as f64, self.messages_unacknowledged as f64);
        let measured = self.facts.steady_rate.unwrap_or(self.ack_rate);
        (least > 0.0 && self.ack_rate <= most_finished).then(|| measured.min(most / hold_s).max(least / hold_s))
    }

    /// What the consumers finish in a second.
    pub(super) fn finish_rate(&self) -> f64 {
        self.long_job_rate().unwrap_or(self.ack_rate)
    }

    /// Whether consumers are at work, and none has had the time to finish a message.
    pub(super) fn is_starting(&self) -> bool {
        self.facts.busy_consumers > 0 && self.usual_hold_ms.is_none()
    }

    fn drains_quickly(&self) -> bool {
        match self.long_job_rate().zip(self.usual_hold_ms) {
            Some((rate, hold_ms)) => {
                self.messages_ready as f64 / rate * 1000.0 <= QUICK_DRAIN_MS.max(QUICK_DRAIN_JOBS * hold_ms) as f64
            }
            None => self.drain_ms().is_some_and(|drain_ms| drain_ms <= QUICK_DRAIN_MS),
        }
    }

    /// The cause where nobody consumes or polls.
    fn cause_if_unattended(&self) -> Cause {
        match self.messages_ready + self.messages_retrying {
            0 if self.facts.abandoned_for.is_some() => Cause::ConsumersStuck,
            0 => Cause::Healthy,
            _ if self.wait_queue => Cause::Healthy,
            _ if self.facts.is_parking => Cause::DeadLettersParked,
            _ => Cause::NoConsumers,
        }
    }

    fn drain_ms(&self) -> Option<u64> {
        match self.messages_ready {
            _ if let Some(readers) = &self.stream => readers.catch_up_ms(self.publish_rate),
            0 => Some(0),
            ready if let Some(rate) = self.long_job_rate() => {
                (rate > self.publish_rate).then(|| (ready as f64 / (rate - self.publish_rate) * 1000.0) as u64)
            }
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

    /// A stream's length is no backlog, and it needs no reader.
    fn cause_in_stream(&self) -> Cause {
        if self.stuck_consumer_count > 0 {
            Cause::ConsumersStuck
        } else if self.is_starting() || self.drain_ms().is_some_and(|drain_ms| drain_ms <= QUICK_DRAIN_MS) {
            Cause::Healthy
        } else {
            Cause::ReadersBehind
        }
    }

    /// The cause where what holds keys back accounts for the backlog.
    fn cause_among_keys(&self) -> Cause {
        let largest = self.largest_key.as_ref().map(|largest| &largest.key);
        match &self.retry_after {
            Some(asked) if asked.key.as_ref() == largest => Cause::RetryAfter,
            _ => Cause::KeysLimited,
        }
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
        let is_mostly_held_back =
            self.largest_key.as_ref().is_some_and(|key| key.is_held_back && key.messages_ready * 2 > ready);
        if facts.is_paused {
            Cause::Paused
        } else if self.stream.is_some() {
            self.cause_in_stream()
        } else if self.messages_kept > 0 {
            Cause::DeadLettersKept
        } else if self.retry_after.as_ref().is_some_and(|asked| asked.key.is_none()) {
            Cause::RetryAfter
        } else if counts.redelivered >= 3
            && self.retry_after.is_none()
            && (self.consumers > 0 || facts.is_redelivering)
            && counts.requeued * 5 > counts.handed_out() * 3
            && counts.requeued > 2 * counts.finished()
        {
            Cause::RedeliveryLoop
        } else if has_backlog && self.consumers > 0 && facts.behind_hot_key * 2 > ready && facts.behind_hot_key >= 5 {
            Cause::HotKey
        } else if self.consumers == 0 && !facts.is_polled {
            self.cause_if_unattended()
        } else if self.stuck_consumer_count > 0 || facts.abandoned_for.is_some() {
            Cause::ConsumersStuck
        } else if !has_backlog {
            if self.retry_after.is_some() { Cause::RetryAfter } else { Cause::Healthy }
        } else if self.all_keys_held_back {
            self.cause_among_keys()
        } else if facts.is_paced || self.rate_limit.is_some_and(|limit| self.deliver_rate >= 0.9 * limit) {
            Cause::RateLimited
        } else if is_capped {
            Cause::InFlightLimited
        } else if is_mostly_held_back {
            self.cause_among_keys()
        } else if self.share_in_transit().is_some_and(|share| share >= idle_share) {
            Cause::PrefetchTooLow
        } else if self.is_starting() || self.drains_quickly() {
            Cause::Healthy
        } else {
            Cause::ConsumersSlow
        }
    }

    /// How many more consumers like the present ones would keep up with the publishers.
    fn missing_consumers(&self) -> Option<u64> {
        let can_scale =
            self.scaling_helped != Some(false) && !self.facts.has_single_active_consumer && self.consumers > 0;
        let missing = (self.publish_rate / self.finish_rate() - 1.0) * self.consumers as f64;
        (can_scale && self.finish_rate() > 0.0 && missing > 0.0 && self.facts.shrink_rate <= 0.0)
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
        Self {
            cause,
            summary: wording::summary(cause, &evidence),
            advice: wording::advice(cause, &evidence, suggested_consumers.or(suggested_prefetch)),
            drain_ms: evidence.drain_ms(),
            suggested_consumers,
            suggested_prefetch,
            evidence,
        }
    }
}
