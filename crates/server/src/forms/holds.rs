//! What holds a queue or one of its keys back, and which key is its backlog.

use serde::Serialize;
use serde_json::Value;
use weirmq_core::{Hold, Hub, Queue};

use super::json::Form;

/// A wait that a consumer has asked for.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct RetryAfter {
    #[serde(flatten)]
    pub(crate) hold: Hold,
    /// The queue whose consumer has asked, which may be another of a rate group.
    pub(crate) queue: String,
}

impl RetryAfter {
    /// The one that holds the whole queue.
    pub(crate) fn of(hub: &Hub, queue: &Queue) -> Option<Self> {
        let (asker, hold) = hub.hold_in_force(queue)?;
        Some(Self { hold: hold.clone(), queue: asker.spec().name.clone() })
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct LargestKey {
    pub(crate) key: Value,
    pub(crate) messages_ready: u64,
    #[serde(skip)]
    pub(crate) is_held_back: bool,
}

impl LargestKey {
    pub(crate) fn of(queue: &Queue) -> Option<Self> {
        let status = queue.largest_key()?;
        Some(Self {
            key: show_key(status.key.as_deref()),
            messages_ready: status.ready,
            is_held_back: status.is_held_back,
        })
    }
}

/// It is null for a group of keys that share a turn.
pub(crate) fn show_key(key: Option<&[u8]>) -> Value {
    key.map_or(Value::Null, |key| Form::Plain.text(key))
}

/// How many keys a fair queue has.
pub(crate) fn key_count(queue: &Queue) -> Option<usize> {
    queue.fairness_source().map(|_| queue.key_count().0)
}

/// When its pause ends by itself, in Unix milliseconds.
pub(crate) fn paused_until(queue: &Queue) -> Option<u64> {
    queue.holds().pause_ends.filter(|_| queue.controls().paused).map(|end| end.0)
}
