//! A message as bytes, none of which need be text.

use weirmq_wire::{Properties, TableBuf, Value};

#[derive(Default)]
pub(crate) struct Message {
    pub(super) exchange: Vec<u8>,
    pub(super) routing_key: Vec<u8>,
    /// As they go on the wire.
    pub(super) properties: Vec<u8>,
    pub(super) body: Vec<u8>,
}

impl Message {
    /// A persistent message with nothing but a body.
    pub(super) fn persistent(body: Vec<u8>) -> Self {
        let mut properties = Vec::new();
        Properties { delivery_mode: Some(2), ..Properties::default() }.encode(&mut properties);
        Self { properties, body, ..Self::default() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.properties.len() + self.body.len()
    }

    /// Properties that cannot be read count as none. They are still passed on, for the target to judge.
    fn decoded(&self) -> Properties<'_> {
        Properties::decode(&self.properties).unwrap_or_default()
    }

    pub(super) fn header(&self, name: &str) -> Option<Value<'_>> {
        self.decoded().headers?.get(name)
    }

    pub(super) fn user_id(&self) -> Option<&[u8]> {
        Some(self.decoded().user_id?.0)
    }

    pub(super) fn message_id(&self) -> Option<&[u8]> {
        Some(self.decoded().message_id?.0)
    }

    /// Removes some headers, and adds one.
    pub(super) fn replace_headers(&mut self, removed: &[&str], (name, value): (&str, &str)) {
        let properties = self.decoded();
        let is_kept = |own: &[u8]| !removed.iter().any(|name| name.as_bytes() == own);
        let kept: TableBuf = properties.headers.unwrap_or_default().iter().filter(|(own, _)| is_kept(own)).collect();
        let (headers, mut encoded) = (kept.with(name, value), Vec::new());
        Properties { headers: Some(headers.as_table()), ..properties }.encode(&mut encoded);
        self.properties = encoded;
    }

    pub(super) fn expiration_ms(&self) -> Option<u64> {
        str::from_utf8(self.decoded().expiration?.0).ok()?.parse().ok()
    }

    /// The properties, with `user_id` or `CC` kept in a header that no broker acts on.
    pub(super) fn properties_without(&self, user_id: bool, cc: bool) -> Vec<u8> {
        let mut properties = self.decoded();
        let renamed = |name| if cc && name == b"CC" { b"x-original-cc".as_slice() } else { name };
        let mut headers: TableBuf =
            properties.headers.unwrap_or_default().iter().map(|(name, value)| (renamed(name), value)).collect();
        if let Some(user) = properties.user_id.take_if(|_| user_id) {
            headers.push("x-original-user-id", Value::Text(user.0));
        }
        let mut encoded = Vec::new();
        Properties { headers: Some(headers.as_table()), ..properties }.encode(&mut encoded);
        encoded
    }
}
