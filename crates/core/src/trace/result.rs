//! What a search of the trace returns.

use std::ops::Range;

use super::{Cause, EventKind, TraceCursor};
use crate::settings::Subject;
use crate::time::Timestamp;

/// One thing that has happened to a message.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct TraceEvent {
    pub at: Timestamp,
    pub kind: EventKind,
    /// Whether it has happened in a queue or in an exchange, and in which.
    pub subject: Subject,
    pub name: String,
    /// Those that the message had then.
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    /// Its message id, correlation id, schedule id and deduplication id. One that it lacks is empty.
    pub ids: [Vec<u8>; 4],
    pub cause: Option<Cause>,
    /// The number of the delivery, from 1.
    pub attempt: Option<u32>,
    /// When it is released or retried next.
    pub due: Option<Timestamp>,
    /// Who has published or consumed it, or given the command.
    pub user: Option<String>,
    /// With AMQP: the client's address, and its channel.
    pub peer: Option<(String, u16)>,
    pub consumer_tag: Option<String>,
}

/// Where a message is now.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct MessageLocation {
    /// `scheduled`, `ready`, `unacknowledged`, `retrying`, `kept` as a dead letter, or `stored` in a stream.
    pub state: &'static str,
    /// The last event of the message there.
    pub last: TraceEvent,
}

/// The answer to a search.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct TraceResult {
    /// The oldest first.
    pub events: Vec<TraceEvent>,
    /// Where the next page begins, if there is one.
    pub next: Option<TraceCursor>,
    /// On the last page: where the messages with this id are now.
    pub now: Vec<MessageLocation>,
    /// Nothing is known of the time before.
    pub reaches_back_to: Timestamp,
    /// Events of these times may be missing.
    pub gaps: Vec<Range<Timestamp>>,
    /// Whether so many messages had the id at once that not all were followed.
    pub is_partial: bool,
}
