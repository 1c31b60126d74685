//! A queue as a management API lists it, and what a move has to heed about it.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;
use weirmq_wire::Table;

use super::closed::Closed;
use super::link::{Link, QUERY_CHANNEL};

pub(super) const QUEUE_COLUMNS: &str = "name,exclusive,auto_delete,type,arguments,effective_policy_definition,\
                             messages_ready,messages_unacknowledged,messages_dlx,messages_retrying,consumers,paused,\
                             message_bytes_ready";
const QUORUM_DELIVERY_LIMIT: u64 = 20;

/// How often a queue takes a message back before it drops it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum ReturnLimit {
    #[default]
    Unknown,
    None,
    Times(u64),
}

/// What a move has to heed about a queue.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueueProperties {
    pub(super) return_limit: ReturnLimit,
    pub(super) is_auto_delete: bool,
    /// Whether it dead-letters by each message's own routing key.
    pub(super) needs_routing_key: bool,
    pub(super) max_length: Option<u32>,
}

/// A queue as the API lists it. RabbitMQ's counts are up to ten seconds old, and missing for a new queue.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Queue {
    pub(crate) name: String,
    pub(crate) exclusive: bool,
    auto_delete: bool,
    #[serde(rename = "type")]
    pub(super) kind: String,
    arguments: Value,
    #[serde(rename = "effective_policy_definition")]
    pub(super) policy: Value,
    #[serde(skip)]
    pub(super) operator_policy: Value,
    pub(crate) messages_ready: u64,
    pub(crate) messages_unacknowledged: u64,
    pub(crate) messages_dlx: u64,
    pub(crate) messages_retrying: u64,
    pub(crate) message_bytes_ready: u64,
    pub(crate) consumers: u64,
    pub(crate) paused: bool,
}

impl Queue {
    /// Why its messages cannot go to a queue of the same name, if so.
    pub(crate) fn reason_to_skip(&self) -> Option<&'static str> {
        if self.exclusive {
            Some("it is exclusive to another connection")
        } else if self.name.starts_with("amq.") {
            Some("its name was generated")
        } else if self.has_line_break() {
            Some("its name has a line break")
        } else {
            None
        }
    }

    /// RabbitMQ imports such a name, but drops the break from what a client asks for.
    fn has_line_break(&self) -> bool {
        self.name.contains(['\r', '\n'])
    }

    /// Brings the ready messages and the consumers up to date, as far as AMQP can tell them.
    pub(crate) async fn recount(&mut self, link: &mut Link) -> Result<()> {
        if self.exclusive || self.has_line_break() {
            return Ok(());
        }
        let counts = match link.inspect(QUERY_CHANNEL, &self.name, Table::default()).await {
            Err(error) if Closed::is_missing_queue(&error) => Default::default(),
            counts => counts.with_context(|| format!("cannot count queue '{}'", self.name))?,
        };
        let listed = if self.is_stream() { self.messages_ready } else { 0 };
        (self.messages_ready, self.consumers) = (listed.max(counts.messages.into()), counts.consumers.into());
        Ok(())
    }

    /// The bytes beyond which it drops its first messages for new ones.
    pub(crate) fn displacing_limit_bytes(&self) -> Option<u64> {
        self.limit("max-length-bytes").filter(|_| self.text("overflow").is_none_or(|overflow| overflow == "drop-head"))
    }

    pub(crate) fn is_stream(&self) -> bool {
        self.kind == "stream"
    }

    fn values(&self, key: &str) -> impl Iterator<Item = &Value> {
        [self.arguments.get(format!("x-{key}")), self.policy.get(key), self.operator_policy.get(key)]
            .into_iter()
            .flatten()
    }

    /// A setting for which an argument wins over a policy.
    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.values(key).find_map(Value::as_str)
    }

    /// A setting for which the lowest value wins.
    pub(crate) fn limit(&self, key: &str) -> Option<u64> {
        self.values(key).filter_map(Value::as_u64).min()
    }

    pub(crate) fn traits(&self) -> QueueProperties {
        let has_default = self.kind == "quorum" && self.values("delivery-limit").next().is_none();
        let return_limit = self.limit("delivery-limit").or(has_default.then_some(QUORUM_DELIVERY_LIMIT));
        QueueProperties {
            return_limit: return_limit.map_or(ReturnLimit::None, ReturnLimit::Times),
            is_auto_delete: self.auto_delete,
            needs_routing_key: self.text("dead-letter-exchange").is_some()
                && self.text("dead-letter-routing-key").is_none(),
            max_length: self.limit("max-length").and_then(|limit| limit.try_into().ok()),
        }
    }
}
