//! Where a message has its ordering key, or its fairness key.

use std::borrow::Cow;

use weirmq_wire::Value;

use crate::deduplication::identity;
use crate::message::Message;

/// Fairness keys are told apart by so many of their first bytes.
#[doc(hidden)]
pub const MAX_KEY_BYTES: usize = 255;

/// A part of a message.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    RoutingKey,
    Header(String),
}

impl KeySource {
    pub(super) fn new(setting: &str) -> Self {
        setting.strip_prefix("header:").map_or(Self::RoutingKey, |name| Self::Header(name.to_owned()))
    }

    #[inline]
    pub(super) fn key<'a>(&self, message: &'a Message) -> Option<Cow<'a, [u8]>> {
        match self {
            Self::RoutingKey => Some(Cow::Borrowed(message.routing_key())).filter(|key| !key.is_empty()),
            Self::Header(name) => message.headers().get(name).filter(|value| *value != Value::Void).map(identity),
        }
    }

    /// The message's fairness key, which is empty if it has none.
    #[inline]
    pub fn fairness_key<'a>(&self, message: &'a Message) -> Cow<'a, [u8]> {
        match self.key(message).unwrap_or_default() {
            key if key.len() > MAX_KEY_BYTES => Cow::Owned(key[..MAX_KEY_BYTES].to_vec()),
            key => key,
        }
    }

    /// Tells it from any other source. It is stored.
    pub(super) fn fingerprint(&self) -> u64 {
        match self {
            Self::RoutingKey => 0,
            Self::Header(name) => xxhash_rust::xxh3::xxh3_64(name.as_bytes()),
        }
    }
}
