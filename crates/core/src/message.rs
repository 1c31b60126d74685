//! A message: one immutable allocation, shared by every queue that takes it and stored as it is.

use std::iter;
use std::sync::Arc;

use weirmq_wire::{Properties, Short, Table, TableBuf, Value};

use crate::error::{Error, refuse};

/// Flags, priority, the lengths of exchange and routing key, and those of properties and notes.
const HEAD_BYTES: usize = 12;
const PERSISTENT: u8 = 1;
const HAS_EXPIRATION: u8 = 2;
const HAS_HEADERS: u8 = 4;
const HAS_MESSAGE_ID: u8 = 8;
const HAS_USER_ID: u8 = 16;
const HAS_REPLY_TO: u8 = 32;
/// Up to this size, copying a body twice costs less than zeroing a shared allocation and writing to that.
const SMALL_BODY_BYTES: usize = 2048;
const USUAL_ENVELOPE_BYTES: usize = 512;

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
        let mut properties = Vec::with_capacity(USUAL_ENVELOPE_BYTES);
        self.properties.encode(&mut properties);
        let mut envelope = Vec::with_capacity(USUAL_ENVELOPE_BYTES + self.body.len().min(SMALL_BODY_BYTES));
        self.write_envelope(&properties, &mut envelope);
        Message::enclosing(&mut envelope, self.body)
    }

    /// Replaces `out` with all that stands before the body. `properties` is the encoding of its own.
    #[inline(always)]
    pub(crate) fn write_envelope(&self, properties: &[u8], out: &mut Vec<u8>) {
        let (exchange, routing_key) = (Short(self.exchange).cut(), Short(self.routing_key).cut());
        let (decoded, notes) = (&self.properties, self.notes.as_bytes());
        let flag = |present: bool, bit: u8| if present { bit } else { 0 };
        let flags = flag(decoded.delivery_mode == Some(2), PERSISTENT)
            | flag(decoded.message_id.is_some(), HAS_MESSAGE_ID)
            | flag(decoded.user_id.is_some(), HAS_USER_ID)
            | flag(decoded.reply_to.is_some(), HAS_REPLY_TO)
            | flag(decoded.expiration.is_some(), HAS_EXPIRATION)
            | flag(decoded.headers.is_some_and(|headers| !headers.is_empty()), HAS_HEADERS);
        let narrow = [flags, decoded.priority.unwrap_or(0), exchange.len() as u8, routing_key.len() as u8];
        let head = [narrow, (properties.len() as u32).to_le_bytes(), (notes.len() as u32).to_le_bytes()];
        out.clear();
        out.extend_from_slice(head.as_flattened());
        for piece in [exchange, routing_key, properties, notes] {
            if !piece.is_empty() {
                out.extend_from_slice(piece);
            }
        }
    }
}

impl Message {
    /// A message from its [envelope](Parts::write_envelope), which is used up, and its body.
    #[inline(always)]
    pub(crate) fn enclosing(envelope: &mut Vec<u8>, body: &[u8]) -> Self {
        if body.len() <= SMALL_BODY_BYTES {
            envelope.extend_from_slice(body);
            return Self(envelope[..].into());
        }
        let mut message = Self::with_room(envelope, body.len());
        message.fill(body.len(), body);
        message
    }

    /// A message whose body is yet to be [filled](Self::fill).
    pub(crate) fn with_room(envelope: &[u8], body_bytes: usize) -> Self {
        let mut message = Self(iter::repeat_n(0, envelope.len() + body_bytes).collect());
        message.fill(envelope.len() + body_bytes, envelope);
        message
    }

    /// Writes the next piece of a body of which `missing_bytes` were still missing.
    #[inline]
    pub(crate) fn fill(&mut self, missing_bytes: usize, piece: &[u8]) {
        // An unfinished message is not shared, so this copies nothing.
        let bytes = Arc::make_mut(&mut self.0);
        let start = bytes.len() - missing_bytes;
        bytes[start..start + piece.len()].copy_from_slice(piece);
    }

    /// Takes back what [`into_stored`](Self::into_stored) gave, unless it is malformed.
    pub fn from_stored(bytes: Arc<[u8]>) -> Option<Self> {
        Self::stored_body_bytes(&bytes).map(|_| Self(bytes))
    }

    /// The size of the body in a stored message, unless that is malformed.
    #[inline]
    pub(crate) fn stored_body_bytes(stored: &[u8]) -> Option<usize> {
        let (head, rest) = stored.split_first_chunk::<HEAD_BYTES>()?;
        let after_names = rest.get(usize::from(head[2]) + usize::from(head[3])..)?;
        let (properties, after_properties) = after_names.split_at_checked(length_at(head, 4))?;
        let body_bytes = after_properties.len().checked_sub(length_at(head, 8))?;
        (head[0] & HAS_HEADERS == 0 || Properties::decode(properties).is_ok()).then_some(body_bytes)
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
    #[inline(never)]
    pub fn properties(&self) -> Properties<'_> {
        Properties::decode(self.encoded_properties()).unwrap_or_default()
    }

    /// Its `timestamp` property.
    #[inline]
    pub(crate) fn timestamp(&self) -> Option<u64> {
        Properties::timestamp_of(self.encoded_properties())
    }

    /// The headers, empty if there are none.
    #[inline]
    pub fn headers(&self) -> Table<'_> {
        self.has_headers().then(|| Properties::headers_of(self.encoded_properties())).flatten().unwrap_or_default()
    }

    #[inline]
    fn has_headers(&self) -> bool {
        self.0[0] & HAS_HEADERS != 0
    }

    #[inline]
    pub(crate) fn notes(&self) -> Table<'_> {
        if self.length_at(8) == 0 {
            return Table::default();
        }
        Table::parse(&self.0[self.notes_start()..self.body_start()]).unwrap_or_default()
    }

    /// The payload.
    #[inline(always)]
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
        self.has_headers() || self.length_at(8) > 0
    }

    /// Whether it has a property for which a publish can be refused.
    #[inline]
    pub(crate) fn has_checked_properties(&self) -> bool {
        self.0[0] & (HAS_EXPIRATION | HAS_USER_ID) != 0
    }

    /// Whether both have one exchange, key, priority and delivery mode, and nothing else that the broker acts on.
    #[inline(always)]
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let (own, others) = (self.head(), other.head());
        own[0] & !PERSISTENT == 0
            && own[..4] == others[..4]
            && self.length_at(8) + other.length_at(8) == 0
            && self.0.get(HEAD_BYTES..self.properties_start()) == other.0.get(HEAD_BYTES..self.properties_start())
    }

    #[inline]
    pub(crate) fn reply_to(&self) -> Option<&[u8]> {
        if self.0[0] & HAS_REPLY_TO == 0 { None } else { Some(self.properties().reply_to?.0) }
    }

    /// Its own time to live.
    #[inline(always)]
    pub(crate) fn ttl_ms(&self) -> Option<u64> {
        if self.0[0] & HAS_EXPIRATION == 0 { None } else { self.expiration_ms() }
    }

    #[inline(never)]
    fn expiration_ms(&self) -> Option<u64> {
        parse_expiration(self.properties().expiration?.0)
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

    /// Undoes [`conceal_bcc`](Self::conceal_bcc).
    #[doc(hidden)]
    pub fn reveal_bcc(&self) -> Self {
        match self.notes().get(note::BCC) {
            Some(keys) => self.with_headers(&TableBuf::from(self.headers()).with("BCC", keys)),
            None => self.clone(),
        }
    }

    /// A copy that routes as this one does, and has no body.
    pub(crate) fn without_body(&self) -> Self {
        Self(self.0[..self.body_start()].into())
    }

    /// A copy with other headers.
    pub(crate) fn with_headers(&self, headers: &TableBuf) -> Self {
        let (old, new) = (self.headers().as_bytes(), headers.as_table().as_bytes());
        let Some(start) = old.first().and_then(|first| self.0.element_offset(first)) else {
            let mut parts = self.parts();
            parts.properties.headers = Some(headers.as_table());
            return parts.assemble();
        };
        // Only the table and what the head says of it change, so the other properties need no decoding.
        let mut head = *self.head();
        head[0] &= if new.is_empty() { !HAS_HEADERS } else { u8::MAX };
        head[4..8].copy_from_slice(&((self.length_at(4) - old.len() + new.len()) as u32).to_le_bytes());
        let length = (new.len() as u32).to_be_bytes();
        let (before, after) = (HEAD_BYTES..start - length.len(), start + old.len()..self.body_start());
        let mut envelope = Vec::with_capacity(self.body_start() + new.len() + self.body().len().min(SMALL_BODY_BYTES));
        for piece in [&head, &self.0[before], &length, new, &self.0[after]] {
            envelope.extend_from_slice(piece);
        }
        Self::enclosing(&mut envelope, self.body())
    }

    #[inline(always)]
    fn head(&self) -> &[u8; HEAD_BYTES] {
        // Every way of making a message gives it a head.
        self.0.first_chunk().unwrap_or(&[0; HEAD_BYTES])
    }

    #[inline(always)]
    fn key_start(&self) -> usize {
        HEAD_BYTES + usize::from(self.head()[2])
    }

    #[inline(always)]
    fn properties_start(&self) -> usize {
        self.key_start() + usize::from(self.head()[3])
    }

    #[inline(always)]
    fn notes_start(&self) -> usize {
        self.properties_start() + self.length_at(4)
    }

    #[inline(always)]
    fn body_start(&self) -> usize {
        self.notes_start() + self.length_at(8)
    }

    #[inline(always)]
    fn length_at(&self, offset: usize) -> usize {
        length_at(self.head(), offset)
    }
}

#[inline(always)]
fn length_at(head: &[u8; HEAD_BYTES], offset: usize) -> usize {
    u32::from_le_bytes([head[offset], head[offset + 1], head[offset + 2], head[offset + 3]]) as usize
}

/// The names of a message's notes. They are stored, so none may change.
pub(crate) mod note {
    /// The routing keys of its `BCC` header.
    pub(crate) const BCC: &str = "bcc";
    /// A table of the queues it has died in since it was published: true for those since its last rejection.
    pub(crate) const DIED_IN: &str = "died-in";
    /// The exchanges that took it to those queues.
    pub(crate) const CAME_BY: &str = "came-by";
    /// Present once an operator has replayed it.
    pub(crate) const REPLAYED: &str = "replayed";
    /// On a held message that repeats: the fingerprint of its rule.
    pub(crate) const REPEATS: &str = "repeats";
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

/// Whether two names are the same. An empty vector points at no memory, which makes `memcmp` a hundred times slower.
#[inline]
pub(crate) fn is_same_name(known: &[u8], name: &[u8]) -> bool {
    known.len() == name.len() && (name.is_empty() || known == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_headers_leave_everything_else_as_it_was() {
        let (short, long) =
            (TableBuf::new().with("a", "short"), TableBuf::new().with("b", "longer").with("c", Value::Void));
        let (tables, notes) = ([TableBuf::new(), short, long], TableBuf::new().with(note::REPLAYED, Value::Void));
        let text = Some(Short(b"text"));
        let around = Properties { content_type: text, delivery_mode: Some(2), app_id: text, ..Properties::default() };
        for body in [&[][..], b"body", &[7; 2 * SMALL_BODY_BYTES]] {
            let message = |headers: &TableBuf| {
                let properties = Properties { headers: Some(headers.as_table()), ..around };
                Parts { exchange: b"x", routing_key: b"key", properties, notes: notes.as_table(), body }.assemble()
            };
            for (old, new) in tables.iter().flat_map(|old| tables.iter().map(move |new| (old, new))) {
                assert_eq!(message(old).with_headers(new), message(new));
            }
        }
    }
}
