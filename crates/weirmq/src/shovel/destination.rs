//! Where in a broker the shovel puts messages.

use super::queue::QueueProperties;

#[derive(Clone)]
pub(crate) enum Destination {
    /// Into one queue, with as much of the message's own exchange and key as the broker allows.
    Queue { name: String, traits: QueueProperties, entry: Entry },
    /// An ordinary publish. Without a routing key, each message keeps its own.
    Exchange { name: String, routing_key: Option<String> },
}

impl Destination {
    pub(super) fn moving_into(queue: &str, traits: QueueProperties) -> Self {
        Self::Queue { name: queue.to_owned(), traits, entry: Entry::Move }
    }

    pub(super) fn no_route(&self, routing_key: &[u8]) -> String {
        let key = String::from_utf8_lossy(routing_key);
        match self {
            Self::Queue { name, .. } => format!("the target has no queue '{name}'"),
            Self::Exchange { name, .. } if name.is_empty() => format!("the target has no queue '{key}'"),
            Self::Exchange { name, .. } => format!("exchange '{name}' has no route for '{key}'"),
        }
    }
}

/// Which of its usual rules a WeirMQ queue applies to what enters it.
#[derive(Clone, Copy)]
pub(crate) enum Entry {
    /// None, since the message has been through them at its source.
    Move,
    /// Deduplication, and a delay that the message asks for.
    Relay,
    /// Those, and `drop-head`.
    RelayWithOverflow,
}

impl Entry {
    /// The value of `x-move`.
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Move => "in",
            Self::Relay => "relay",
            Self::RelayWithOverflow => "relay-overflow",
        }
    }
}
