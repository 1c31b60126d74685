//! A message: one immutable allocation, shared by every queue that takes it and stored as it is.

use std::iter;
use std::sync::Arc;

use weirmq_wire::{Properties, Table, TableBuf, Value};

use crate::error::{Error, refuse};

/// Flags, priority, the lengths of exchange and routing key, and those of properties and notes.
const HEAD_BYTES: usize = 12;
const PERSISTENT: u8 = 1;
const HAS_EXPIRATION: u8 = 2;
const HAS_HEADERS: u8 = 4;
const HAS_MESSAGE_ID: u8 = 8;
const HAS_USER_ID: u8 = 16;
const HAS_REPLY_TO: u8 = 32;

/// A message. Cloning it shares the bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message(Arc<[u8]>);

/// The pieces of a message, for making one or changing a copy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parts<'a> {
    /// At most 255 bytes.
    pub exchange: &'a [u8],
    /// At most 255 bytes.
    pub routing_key: &'a [u8],
    /// What the client sees beside the body.
    pub properties: Properties<'a>,
    /// What the broker remembers about the message and shows to nobody.
    pub notes: Table<'a>,
    /// The payload.
    pub body: &'a [u8],
}

impl Parts<'_> {
    /// Copies the pieces into a message.
    pub fn assemble(&self) -> Message {
        let mut encoded = Vec::new();
        self.properties.encode(&mut encoded);
        let mut message = Message::with_room(self, &encoded, self.body.len());
        message.fill(self.body.len(), self.body);
        message
    }
}

impl Message {
    /// A message whose body is yet to be [filled](Self::fill). `properties` is the encoding of those in `parts`.
    #[inline]
    pub(crate) fn with_room(parts: &Parts<'_>, properties: &[u8], body_bytes: usize) -> Self {
        let Parts { exchange, routing_key, properties: decoded, notes, .. } = parts;
        let (exchange, routing_key) =
            (&exchange[..exchange.len().min(255)], &routing_key[..routing_key.len().min(255)]);
        let flag = |present: bool, bit: u8| if present { bit } else { 0 };
        let mut head = [0; HEAD_BYTES];
        head[0] = flag(decoded.delivery_mode == Some(2), PERSISTENT)
            | flag(decoded.message_id.is_some(), HAS_MESSAGE_ID)
            | flag(decoded.user_id.is_some(), HAS_USER_ID)
            | flag(decoded.reply_to.is_some(), HAS_REPLY_TO)
            | flag(decoded.expiration.is_some(), HAS_EXPIRATION)
            | flag(decoded.headers.is_some_and(|headers| !headers.is_empty()), HAS_HEADERS);
        head[1..4].copy_from_slice(&[decoded.priority.unwrap_or(0), exchange.len() as u8, routing_key.len() as u8]);
        head[4..8].copy_from_slice(&(properties.len() as u32).to_le_bytes());
        head[8..].copy_from_slice(&(notes.as_bytes().len() as u32).to_le_bytes());

        let pieces = [&head, exchange, routing_key, properties, notes.as_bytes()];
        let total = pieces.iter().map(|piece| piece.len()).sum::<usize>() + body_bytes;
        let mut bytes: Arc<[u8]> = iter::repeat_n(0, total).collect();
        let mut rest = Arc::get_mut(&mut bytes).expect("not shared yet");
        for piece in pieces {
            let (front, back) = rest.split_at_mut(piece.len());
            front.copy_from_slice(piece);
            rest = back;
        }
        Self(bytes)
    }

    /// Writes the next piece of a body of which `missing_bytes` were still missing.
    #[inline]
    pub(crate) fn fill(&mut self, missing_bytes: usize, piece: &[u8]) {
        let bytes = Arc::get_mut(&mut self.0).expect("an unfinished message is not shared");
        let start = bytes.len() - missing_bytes;
        bytes[start..start + piece.len()].copy_from_slice(piece);
    }

    /// Takes back what [`into_stored`](Self::into_stored) gave, unless its lengths do not add up.
    pub fn from_stored(bytes: Arc<[u8]>) -> Option<Self> {
        let message = Self(bytes);
        (message.0.len() >= HEAD_BYTES && message.body_start() <= message.0.len()).then_some(message)
    }

    /// The bytes that the store keeps.
    pub fn into_stored(self) -> Arc<[u8]> {
        self.0
    }

    #[inline]
    pub(crate) fn as_stored(&self) -> &[u8] {
        &self.0
    }

    /// The memory that the message takes, with the allocator's share.
    #[inline]
    pub(crate) fn footprint(&self) -> usize {
        self.0.len() + self.0.len() / 8 + 24
    }

    /// The exchange that it was published to.
    #[inline]
    pub fn exchange(&self) -> &[u8] {
        &self.0[HEAD_BYTES..self.key_start()]
    }

    /// The key that it was published with.
    #[inline]
    pub fn routing_key(&self) -> &[u8] {
        &self.0[self.key_start()..self.properties_start()]
    }

    /// The properties as they go on the wire.
    #[inline]
    pub fn encoded_properties(&self) -> &[u8] {
        &self.0[self.properties_start()..self.notes_start()]
    }

    /// The properties.
    pub fn properties(&self) -> Properties<'_> {
        Properties::decode(self.encoded_properties()).unwrap_or_default()
    }

    /// The headers, empty if there are none.
    #[inline]
    pub fn headers(&self) -> Table<'_> {
        if self.0[0] & HAS_HEADERS == 0 { Table::default() } else { self.properties().headers.unwrap_or_default() }
    }

    #[inline]
    pub(crate) fn notes(&self) -> Table<'_> {
        Table::parse(&self.0[self.notes_start()..self.body_start()]).unwrap_or_default()
    }

    /// The payload.
    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.0[self.body_start()..]
    }

    /// Whether its delivery mode is 2.
    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.0[0] & PERSISTENT != 0
    }

    #[inline]
    pub(crate) fn priority(&self) -> u8 {
        self.0[1]
    }

    /// Whether it has headers or a message id. Without either, it can be neither scheduled nor a duplicate.
    #[inline]
    pub(crate) fn may_have_id(&self) -> bool {
        self.0[0] & (HAS_HEADERS | HAS_MESSAGE_ID) != 0
    }

    /// Whether it may have `CC` or `BCC` keys.
    #[inline]
    pub(crate) fn may_have_more_keys(&self) -> bool {
        self.0[0] & HAS_HEADERS != 0 || self.length_at(8) > 0
    }

    /// Whether it has a property for which a publish can be refused.
    #[inline]
    pub(crate) fn has_checked_properties(&self) -> bool {
        self.0[0] & (HAS_EXPIRATION | HAS_USER_ID) != 0
    }

    #[inline]
    pub(crate) fn reply_to(&self) -> Option<&[u8]> {
        if self.0[0] & HAS_REPLY_TO == 0 { None } else { Some(self.properties().reply_to?.0) }
    }

    /// Its own time to live.
    #[inline]
    pub(crate) fn ttl_ms(&self) -> Option<u64> {
        if self.0[0] & HAS_EXPIRATION == 0 { None } else { parse_expiration(self.properties().expiration?.0) }
    }

    /// The pieces, borrowed.
    pub fn parts(&self) -> Parts<'_> {
        Parts {
            exchange: self.exchange(),
            routing_key: self.routing_key(),
            properties: self.properties(),
            notes: self.notes(),
            body: self.body(),
        }
    }

    /// The message as a publisher gave it, with its `BCC` header moved to the notes, where no consumer sees it.
    #[inline]
    pub fn conceal_bcc(self) -> Result<Self, Error> {
        let headers = self.headers();
        let mut bcc = None;
        for (name, value) in headers.iter().filter(|(name, _)| matches!(*name, b"CC" | b"BCC")) {
            if !matches!(value, Value::Array(_)) {
                let name = String::from_utf8_lossy(name);
                refuse!(
                    PreconditionFailed,
                    "invalid message: the header {name} must be an array of routing keys, got {value}"
                );
            }
            bcc = bcc.or(Some(value).filter(|_| name == b"BCC"));
        }
        let Some(keys) = bcc else { return Ok(self) };
        let (headers, notes) = (without(headers, &["BCC"]), TableBuf::new().with(note::BCC, keys));
        let mut parts = Parts { notes: notes.as_table(), ..self.parts() };
        parts.properties.headers = Some(headers.as_table());
        Ok(parts.assemble())
    }

    /// A copy with other headers.
    pub(crate) fn with_headers(&self, headers: &TableBuf) -> Self {
        let mut parts = self.parts();
        parts.properties.headers = Some(headers.as_table());
        parts.assemble()
    }

    #[inline]
    fn key_start(&self) -> usize {
        HEAD_BYTES + usize::from(self.0[2])
    }

    #[inline]
    fn properties_start(&self) -> usize {
        self.key_start() + usize::from(self.0[3])
    }

    #[inline]
    fn notes_start(&self) -> usize {
        self.properties_start() + self.length_at(4)
    }

    #[inline]
    fn body_start(&self) -> usize {
        self.notes_start() + self.length_at(8)
    }

    #[inline]
    fn length_at(&self, offset: usize) -> usize {
        u32::from_le_bytes(*self.0[offset..].first_chunk().expect("within the head")) as usize
    }
}

/// The names of a message's notes. They are stored, so none may change.
pub(crate) mod note {
    /// The routing keys of its `BCC` header.
    pub(crate) const BCC: &str = "bcc";
    /// A table of the queues it has died in since it was published: true for those since its last rejection.
    pub(crate) const DIED_IN: &str = "died-in";
    /// The exchanges that took it to those queues.
    pub(crate) const CAME_BY: &str = "came-by";
}

/// The milliseconds in an `expiration` property.
pub(crate) fn parse_expiration(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// A copy of `table` without the entries of these names.
pub(crate) fn without(table: Table<'_>, names: &[&str]) -> TableBuf {
    table.iter().filter(|(key, _)| !names.iter().any(|name| name.as_bytes() == *key)).collect()
}

/// The strings in an array, such as the `CC` header. Anything else in it is passed over.
pub(crate) fn strings(value: Option<Value<'_>>) -> impl Iterator<Item = &[u8]> {
    let array = if let Some(Value::Array(array)) = value { array } else { Default::default() };
    array.iter().filter_map(|item| item.as_bytes())
}
