//! What a trace stores. This is a stored format: variants may be added at the end, and nothing else may change.
//!
//! A block is a sequence of entries in postcard. Each entry but an event says what holds for the events after it.

use std::borrow::Cow;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use weirmq_wire::Value;

use crate::deduplication::identity;
use crate::ids::Position;
use crate::message::Message;
use crate::queue::Reason;
use crate::routing::Destination;
use crate::time::Timestamp;

/// Ids are told apart by so many of their first bytes.
const MAX_ID_BYTES: usize = 255;

/// What has happened to a message.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind {
    Scheduled,
    Rescheduled,
    Cancelled,
    Released,
    Enqueued,
    Duplicate,
    Unroutable,
    Refused,
    Delivered,
    Returned,
    Acknowledged,
    DeadLettered,
    Dropped,
    Replayed,
    Discarded,
}

impl EventKind {
    /// Its name in the API.
    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduled => "scheduled",
            Self::Rescheduled => "rescheduled",
            Self::Cancelled => "cancelled",
            Self::Released => "released",
            Self::Enqueued => "enqueued",
            Self::Duplicate => "duplicate",
            Self::Unroutable => "unroutable",
            Self::Refused => "refused",
            Self::Delivered => "delivered",
            Self::Returned => "returned",
            Self::Acknowledged => "acknowledged",
            Self::DeadLettered => "dead_lettered",
            Self::Dropped => "dropped",
            Self::Replayed => "replayed",
            Self::Discarded => "discarded",
        }
    }

    /// Whether the message is still at the event's position afterwards.
    pub(super) fn stays(self) -> bool {
        matches!(self, Self::Scheduled | Self::Enqueued | Self::Delivered | Self::Returned)
    }
}

/// Why it has happened.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Expired,
    Rejected,
    MaxLength,
    DeliveryLimit,
    Nacked,
    ChannelClosed,
    RetryAfter,
    AutoAck,
    NoRoute,
    Replaced,
    Purged,
    Deleted,
    Imported,
}

impl Cause {
    /// Its name in the API. The first four are those of `x-death`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Expired => Reason::Expired.name(),
            Self::Rejected => Reason::Rejected.name(),
            Self::MaxLength => Reason::MaxLength.name(),
            Self::DeliveryLimit => Reason::DeliveryLimit.name(),
            Self::Nacked => "nacked",
            Self::ChannelClosed => "channel_closed",
            Self::RetryAfter => "retry_after",
            Self::AutoAck => "auto_ack",
            Self::NoRoute => "no_route",
            Self::Replaced => "replaced",
            Self::Purged => "purged",
            Self::Deleted => "deleted",
            Self::Imported => "imported",
        }
    }
}

impl From<Reason> for Cause {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Expired => Self::Expired,
            Reason::Rejected => Self::Rejected,
            Reason::MaxLength => Self::MaxLength,
            Reason::DeliveryLimit => Self::DeliveryLimit,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Event {
    pub(crate) kind: EventKind,
    /// Where the message is in its queue or schedule. That links the events at which it is not at hand to its ids.
    pub(crate) position: Option<Position>,
    /// Where it, or what takes its place, is from now on, if the kind does not say.
    pub(crate) next_position: Option<Position>,
    pub(crate) cause: Option<Cause>,
    /// From 1, or zero where it means nothing.
    pub(crate) attempt: u32,
    pub(crate) due: Option<Timestamp>,
}

impl Event {
    pub(crate) fn new(kind: EventKind) -> Self {
        Self { kind, position: None, next_position: None, cause: None, attempt: 0, due: None }
    }

    pub(crate) fn at(kind: EventKind, position: Position) -> Self {
        Self { position: Some(position), ..Self::new(kind) }
    }

    pub(crate) fn because(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }
}

/// A message id, a correlation id, a schedule id and a deduplication id. One that is missing is empty.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ids<'a>(#[serde(borrow)] pub(super) [Id<'a>; 4]);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Id<'a>(#[serde(borrow, with = "serde_bytes")] pub(super) Cow<'a, [u8]>);

impl<'a> Id<'a> {
    pub(super) fn cut(id: Cow<'a, [u8]>) -> Self {
        Self(if id.len() > MAX_ID_BYTES { Cow::Owned(id[..MAX_ID_BYTES].to_vec()) } else { id })
    }
}

impl<'a> Ids<'a> {
    pub(super) fn of(message: &'a Message) -> Option<Self> {
        let (properties, mut ids) = (message.properties(), Self::default());
        for (id, property) in ids.0.iter_mut().zip([properties.message_id, properties.correlation_id]) {
            *id = Id(Cow::Borrowed(property.map_or(&[], |property| property.0)));
        }
        for (name, value) in properties.headers.unwrap_or_default().iter().filter(|(_, value)| *value != Value::Void) {
            match name {
                b"x-schedule-id" | b"x-schedule-cancel" => ids.0[2] = Id::cut(identity(value)),
                b"x-deduplication-header" => ids.0[3] = Id::cut(identity(value)),
                _ => {}
            }
        }
        Some(ids).filter(|ids| ids.iter().next().is_some())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|id| &*id.0).filter(|id| !id.is_empty())
    }
}

/// Who publishes or consumes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Party<'a> {
    pub(crate) user: &'a str,
    /// The client's address and the broker's, unless it has come over HTTP.
    pub(crate) addresses: Option<(SocketAddr, SocketAddr)>,
    pub(crate) channel: u16,
    pub(crate) consumer_tag: &'a str,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Entry<'a> {
    Time(Timestamp),
    /// The queue or exchange where things happen, and its name.
    Owner(Destination, &'a str),
    /// For the events that have a party.
    Party(#[serde(borrow)] Party<'a>),
    /// The exchange and the routing key, for the events that have ids.
    Address(#[serde(with = "serde_bytes")] &'a [u8], #[serde(with = "serde_bytes")] &'a [u8]),
    Event {
        event: Event,
        #[serde(borrow)]
        ids: Option<Ids<'a>>,
        has_party: bool,
    },
    /// The owner has been purged, or deleted.
    Emptied(Cause),
}
