//! `x-consistent-hash`: each key goes to one destination, chosen by weighted rendezvous hashing.
//!
//! The choice depends only on the key and the set of bindings. So it survives a restart, and a binding that
//! comes or goes moves only its own share of the keys.

use weirmq_wire::Short;

use super::Destination;
use super::multiset::Multiset;
use crate::deduplication::identity;
use crate::error::{Error, refuse};
use crate::message::Message;
use crate::settings::Resolved;

/// What is hashed.
#[derive(Default)]
pub(super) enum HashOn {
    #[default]
    RoutingKey,
    Header(String),
    CorrelationId,
    MessageId,
    Timestamp,
}

impl HashOn {
    pub(super) fn from_settings(settings: &Resolved<'_>) -> Self {
        match (settings.text("hash-header"), settings.text("hash-property")) {
            (Some(name), _) => Self::Header(name.to_owned()),
            (_, Some("correlation_id")) => Self::CorrelationId,
            (_, Some("message_id")) => Self::MessageId,
            (_, Some(_)) => Self::Timestamp,
            (None, None) => Self::RoutingKey,
        }
    }

    fn hash(&self, message: &Message, key: &[u8]) -> u64 {
        let text = |text: Option<Short<'_>>| stable_hash(text.unwrap_or_default().0);
        match self {
            Self::RoutingKey => stable_hash(key),
            Self::Header(name) => message.headers().get(name).map_or(0, |value| stable_hash(&identity(value))),
            Self::CorrelationId => text(message.properties().correlation_id),
            Self::MessageId => text(message.properties().message_id),
            Self::Timestamp => message.properties().timestamp.unwrap_or(0),
        }
    }
}

/// A binding's key is its weight.
pub(super) fn weight(key: &str) -> Result<u32, Error> {
    match key.parse::<i32>() {
        Ok(weight @ 1..) => Ok(weight.cast_unsigned()),
        Ok(_) => refuse!(PreconditionFailed, "The binding key must be greater than 0"),
        Err(_) => refuse!(PreconditionFailed, "The binding key must be an integer: {key:?}"),
    }
}

pub(super) fn choose(
    shares: &Multiset<(Destination, u32)>,
    on: &HashOn,
    message: &Message,
    key: &[u8],
) -> Option<Destination> {
    let hash = mix(on.hash(message, key));
    let score = |(destination, weight): (Destination, u32)| {
        let uniform = ((mix(hash ^ mix(destination.number())) >> 11) as f64 + 0.5) / (1u64 << 53) as f64;
        (f64::from(weight) / -uniform.ln(), destination)
    };
    shares.iter().map(score).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, destination)| destination)
}

/// FNV-1a. Keys must stay with their queues across releases, which no library's default hasher promises.
fn stable_hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
}

/// The finaliser of SplitMix64.
fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
