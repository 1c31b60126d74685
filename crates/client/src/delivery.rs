//! A message as a handler sees it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lapin::BasicProperties;
use lapin::types::AMQPValue;
use serde::Deserialize;

use crate::message::DEDUPLICATION_HEADER;
use crate::{Error, Result, field};

const DUE_HEADER: &str = "x-schedule-due";

/// A message given to a handler. Clones share the body.
#[derive(Clone, Debug)]
pub struct Delivery {
    inner: Arc<lapin::message::Delivery>,
    attempt: u32,
    /// All ticks of a rule carry one id, and are no duplicates of each other.
    tick_id: Option<Arc<str>>,
}

impl Delivery {
    pub(crate) fn new(inner: lapin::message::Delivery) -> Self {
        let mut delivery = Self { inner: Arc::new(inner), attempt: 1, tick_id: None };
        if let Some(due_ms) = delivery.header_integer(DUE_HEADER) {
            delivery.tick_id = delivery.id().map(|id| format!("{id}@{due_ms}").into());
        }
        // A forwarded message can carry the count of another queue.
        if delivery.redelivered() {
            let earlier = delivery.header_integer("x-delivery-count").and_then(|count| u32::try_from(count).ok());
            delivery.attempt = earlier.unwrap_or(0).saturating_add(1);
        }
        delivery
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        &self.inner.data
    }

    /// The body, read as JSON.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(self.body()).map_err(Error::Json)
    }

    /// The exchange that the message was published to.
    pub fn exchange(&self) -> &str {
        self.inner.exchange.as_str()
    }

    /// The routing key that the message was published with.
    pub fn routing_key(&self) -> &str {
        self.inner.routing_key.as_str()
    }

    /// All properties, headers included.
    pub fn properties(&self) -> &BasicProperties {
        &self.inner.properties
    }

    /// A header, if it is text.
    pub fn header_text(&self, name: &str) -> Option<&str> {
        field::text(self.header(name)?)
    }

    /// A header, if it is an integer of any width.
    pub fn header_integer(&self, name: &str) -> Option<i64> {
        field::integer(self.header(name)?)
    }

    /// The id by which duplicates are known: `x-deduplication-header`, or else `message-id`. On a tick of a repeating
    /// message, `@` and its due time in Unix milliseconds follow.
    pub fn id(&self) -> Option<&str> {
        if let Some(id) = &self.tick_id {
            return Some(id);
        }
        let id =
            self.header_text(DEDUPLICATION_HEADER).or_else(|| Some(self.properties().message_id().as_ref()?.as_str()));
        id.filter(|id| !id.is_empty())
    }

    /// When this tick of a repeating message was due. If it stands for several, that is the latest of them.
    pub fn due(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(self.header_integer(DUE_HEADER)?.try_into().ok()?))
    }

    /// How many ticks this one stands for, if the broker has missed some. That is at least 2.
    pub fn missed(&self) -> Option<u64> {
        self.header_integer("x-schedule-missed")?.try_into().ok()
    }

    /// Whether the broker may have delivered this message before.
    pub fn redelivered(&self) -> bool {
        self.inner.redelivered
    }

    /// Which attempt this is, from 1. It counts the worker's retries and those that the broker reports.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    pub(crate) fn tag(&self) -> u64 {
        self.inner.delivery_tag
    }

    pub(crate) fn count_attempt(&mut self) {
        self.attempt = self.attempt.saturating_add(1);
    }

    fn header(&self, name: &str) -> Option<&AMQPValue> {
        self.properties().headers().as_ref()?.inner().get(name)
    }
}
