//! What a queue tells about itself.

use std::time::Duration;

use super::{Backlog, Controls, Lane, Queue, QueueSpec};
use crate::counts::Counts;
use crate::deduplication::Deduplication;
use crate::ids::{ConnectionId, ConsumerId, QueueId};
use crate::time::Timestamp;

/// How much is in a queue. Bytes are those of bodies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Depth {
    /// Waiting for a consumer.
    pub ready: u64,
    /// Of the ready ones, those known to wait behind a busy key.
    pub behind_keys: u64,
    /// Waiting out a retry delay.
    pub retrying: u64,
    /// Out with consumers.
    pub unacknowledged: u64,
    /// No longer in the queue, and yet to be dead-lettered.
    pub dead_letters_pending: u64,
    /// Of the ready and the retrying.
    pub waiting_bytes: u64,
    /// Of the unacknowledged.
    pub unacknowledged_bytes: u64,
    /// Of all that survive a restart.
    pub durable_bytes: u64,
}

impl Queue {
    /// Its id.
    pub fn id(&self) -> QueueId {
        self.id
    }

    /// Its declaration.
    pub fn spec(&self) -> &QueueSpec {
        &self.spec
    }

    /// What an operator has set on it.
    pub fn controls(&self) -> &Controls {
        &self.controls
    }

    /// What has happened in it.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// The connection that it belongs to, if it is exclusive.
    pub fn owner(&self) -> Option<ConnectionId> {
        self.owner
    }

    /// Why some of its messages cannot be read, if so.
    pub fn fault(&self) -> Option<&str> {
        self.rare.as_ref()?.fault.as_deref()
    }

    /// How many consumers it has.
    pub fn consumer_count(&self) -> usize {
        self.consumers.len()
    }

    /// Whether it has ever had one, before a restart included.
    #[doc(hidden)]
    pub fn has_had_consumer(&self) -> bool {
        self.has_had_consumer
    }

    /// How many dead letters it keeps because they cannot leave.
    #[doc(hidden)]
    pub fn kept_count(&self) -> u64 {
        self.dead_letters.as_ref().map_or(0, |cursor| cursor.kept_count())
    }

    /// The routing key of some of them, if that is known.
    #[doc(hidden)]
    pub fn kept_routing_key(&self) -> Option<&[u8]> {
        self.dead_letters.as_ref()?.kept_routing_key()
    }

    /// Whether time or a limit can make a dead letter of a message, with no consumer having rejected it.
    pub(crate) fn dead_letters_unattended(&self) -> bool {
        self.is_expiring() || self.settings.is_limited()
    }

    /// Whether it delivers to this consumer, which it does unless another is its single active one.
    pub(crate) fn is_active(&self, id: ConsumerId) -> bool {
        !self.settings.single_active || self.consumers.active() == Some(id)
    }

    /// Its consumers, in the order of their arrival.
    pub(crate) fn consumer_ids(&self) -> impl Iterator<Item = ConsumerId> {
        self.consumers.ids_after(None)
    }

    /// Those that came after `last`.
    #[doc(hidden)]
    pub fn consumer_ids_after(&self, last: Option<ConsumerId>) -> impl Iterator<Item = ConsumerId> {
        self.consumers.ids_after(last)
    }

    /// Its single active consumer, or its exclusive one, or else any one.
    #[doc(hidden)]
    pub fn active_consumer(&self) -> Option<ConsumerId> {
        self.consumers.active()
    }

    pub(crate) fn deduplication(&self) -> Option<Deduplication> {
        self.settings.deduplication
    }

    pub(crate) fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// How much is in it now.
    pub fn depth(&self) -> Depth {
        let backlog = &self.backlog;
        let retrying = backlog.sum(Lane::retrying);
        Depth {
            ready: backlog.waiting_count() - retrying,
            behind_keys: backlog.sum(Lane::passed),
            retrying,
            unacknowledged: backlog.out_count(),
            dead_letters_pending: backlog.dead_count(),
            waiting_bytes: backlog.waiting_bytes(),
            unacknowledged_bytes: backlog.out_bytes(),
            durable_bytes: backlog.durable_bytes(),
        }
    }

    /// When its oldest waiting message entered it.
    pub fn oldest(&self) -> Option<Timestamp> {
        self.backlog.lanes().iter().filter_map(Lane::oldest).min()
    }

    /// The `timestamp` property of its first message, or the earliest among those of its priorities.
    #[doc(hidden)]
    pub fn head_timestamp(&self) -> Option<u64> {
        self.backlog.lanes().iter().filter_map(Lane::head_timestamp).min()
    }

    /// How many of its messages survive a restart.
    #[doc(hidden)]
    pub fn persistent_count(&self) -> u64 {
        self.backlog.sum(Lane::persistent)
    }

    /// About what it takes in memory. A message that it shares with other queues counts in each.
    #[doc(hidden)]
    pub fn memory_bytes(&self) -> usize {
        let lanes = self.backlog.lanes().iter().map(Lane::held_bytes);
        size_of::<Self>() + lanes.map(|(fresh, cold)| size_of::<Lane>() + fresh + cold).sum::<usize>()
    }

    /// Whether one of its consumers had credit when last asked.
    pub(crate) fn has_consumer_in_line(&self) -> bool {
        self.consumers.first_in_line().is_some()
    }

    /// Whether its waiting messages leave by themselves in time.
    pub fn is_expiring(&self) -> bool {
        self.settings.ttl_ms.is_some() || self.backlog.lanes().iter().any(Lane::is_head_expiring)
    }

    /// The cap on its unacknowledged messages.
    pub fn max_in_flight(&self) -> Option<u64> {
        self.settings.max_in_flight
    }

    /// How often a message may come back.
    pub fn delivery_limit(&self) -> Option<u64> {
        self.settings.delivery_limit
    }

    /// How long its consumers may hold a delivery.
    pub fn consumer_timeout(&self) -> Option<Duration> {
        self.settings.consumer_timeout
    }

    /// Whether only one of its consumers is delivered to.
    pub fn has_single_active_consumer(&self) -> bool {
        self.settings.single_active
    }

    /// An ordering key with many messages behind it, and how many.
    pub fn hottest_key(&self) -> Option<(&[u8], u64)> {
        self.ordering.as_ref().map(|ordering| ordering.hottest()).filter(|(_, behind)| *behind > 0)
    }
}
