//! A queue's settings in the form that its hot path reads.

use std::time::Duration;

use super::dead_letter::DeadLettering;
use super::fairness::KeyLimits;
use super::rate::Rate;
use super::retry::Retry;
use super::{KeySource, QueueSpec, QueueType, Retention};
use crate::access::Vhost;
use crate::deduplication::Deduplication;
use crate::options::Options;
use crate::settings::Resolved;

const QUORUM_DELIVERY_LIMIT: u64 = 20;

/// What a queue does when it is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Overflow {
    #[default]
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Settings {
    pub(crate) max_priority: u8,
    /// Whether it tells high priorities from normal ones, as a quorum queue does.
    pub(crate) has_two_priorities: bool,
    pub(crate) ttl_ms: Option<u64>,
    pub(crate) expires: Option<Duration>,
    pub(crate) max_length: Option<u64>,
    pub(crate) max_bytes: Option<u64>,
    pub(crate) overflow: Overflow,
    pub(crate) dead_lettering: Option<DeadLettering>,
    pub(crate) single_active: bool,
    pub(crate) consumer_timeout: Option<Duration>,
    pub(crate) delivery_limit: Option<u64>,
    pub(crate) retry: Option<Retry>,
    /// Whether returns are journaled, and redeliveries carry `x-delivery-count`.
    pub(crate) counts_deliveries: bool,
    pub(crate) rate: Option<Rate>,
    pub(crate) max_in_flight: Option<u64>,
    pub(crate) order_by: Option<KeySource>,
    pub(crate) fair_by: Option<KeySource>,
    pub(crate) key_limits: KeyLimits,
    /// Of a stream, which has none of the limits above.
    pub(crate) retention: Retention,
    pub(crate) is_traced: bool,
    pub(crate) has_firehose: bool,
    pub(crate) deduplication: Option<Deduplication>,
}

impl Settings {
    pub(super) fn new(given: &Resolved<'_>, spec: &QueueSpec, vhost: &Vhost, options: &Options) -> Self {
        let common = Self {
            consumer_timeout: given.count("consumer-timeout").map(Duration::from_millis).or(options.consumer_timeout),
            deduplication: Deduplication::new(given, false),
            is_traced: vhost.trace().is_some_and(|trace| trace.covers(&spec.name)),
            has_firehose: vhost.has_firehose(),
            ..Self::default()
        };
        if spec.is_stream() {
            return Self { retention: Retention::new(given), ..common };
        }
        let is_quorum = spec.kind == QueueType::Quorum;
        let has_order_of_its_own =
            ["max-priority", "ordering-key", "fairness-key"].iter().any(|key| given.get(key).is_some());
        let delivery_limit = match given.get("delivery-limit") {
            Some(_) => given.count("delivery-limit"),
            None => is_quorum.then_some(QUORUM_DELIVERY_LIMIT),
        };
        let retry = Retry::new(given);
        Self {
            max_priority: given.count("max-priority").unwrap_or(0) as u8,
            has_two_priorities: is_quorum && !has_order_of_its_own,
            ttl_ms: given.count("message-ttl"),
            expires: given.count("expires").map(Duration::from_millis),
            max_length: given.count("max-length"),
            max_bytes: given.count("max-length-bytes"),
            overflow: match given.text("overflow") {
                Some("reject-publish") => Overflow::Reject,
                Some("reject-publish-dlx") => Overflow::RejectAndDeadLetter,
                _ => Overflow::DropHead,
            },
            dead_lettering: DeadLettering::new(given),
            single_active: given.flag("single-active-consumer"),
            counts_deliveries: is_quorum || delivery_limit.is_some() || given.get("delayed-retry-min").is_some(),
            delivery_limit,
            retry,
            rate: Rate::new(given),
            max_in_flight: given.count("max-in-flight"),
            order_by: given.text("ordering-key").map(KeySource::new),
            fair_by: given.text("fairness-key").map(KeySource::new),
            key_limits: KeyLimits::new(given),
            ..common
        }
    }

    #[inline]
    pub(super) fn is_limited(&self) -> bool {
        self.max_length.is_some() || self.max_bytes.is_some()
    }

    /// Whether a queue of this size is over a limit.
    #[inline]
    pub(super) fn is_exceeded_by(&self, count: u64, bytes: u64) -> bool {
        self.max_length.is_some_and(|max| count > max) || self.max_bytes.is_some_and(|max| bytes > max)
    }
}
