//! An exchange's bindings, arranged for its way of matching.

use super::consistent_hash::{self, HashOn};
use super::headers::{self, HeaderIndex};
use super::multiset::Multiset;
use super::topic::Topics;
use super::{Binding, Destination};
use crate::error::Error;
use crate::ids::Map;
use crate::message::Message;

pub(super) enum Matcher {
    Direct(Map<Box<[u8]>, Multiset<Destination>>),
    Fanout(Multiset<Destination>),
    Topic(Topics),
    Headers(Box<HeaderIndex>),
    ConsistentHash(Multiset<(Destination, u32)>, HashOn),
}

impl Matcher {
    /// The matcher of an exchange type, if there is such a type.
    pub(super) fn new(kind: &str) -> Option<Self> {
        Some(match kind {
            "direct" => Self::Direct(Map::default()),
            "fanout" | "x-message-deduplication" => Self::Fanout(Multiset::default()),
            "topic" => Self::Topic(Topics::new()),
            "headers" => Self::Headers(Box::default()),
            "x-consistent-hash" => Self::ConsistentHash(Multiset::default(), HashOn::default()),
            _ => return None,
        })
    }

    pub(super) fn check(&self, binding: &Binding) -> Result<(), Error> {
        match self {
            Self::Headers(_) => headers::check(binding.arguments.as_table()),
            Self::ConsistentHash(..) => consistent_hash::weight(&binding.key).map(drop),
            _ => Ok(()),
        }
    }

    pub(super) fn add(&mut self, binding: &Binding) {
        let Binding { destination, key, .. } = binding;
        match self {
            Self::Direct(keys) => keys.entry(key.as_bytes().into()).or_default().insert(*destination),
            Self::Fanout(all) => all.insert(*destination),
            Self::Topic(topics) => topics.add(key.as_bytes(), *destination),
            Self::Headers(index) => index.add(binding),
            Self::ConsistentHash(shares, _) => shares.insert((*destination, consistent_hash::weight(key).unwrap_or(1))),
        }
    }

    pub(super) fn remove(&mut self, binding: &Binding) {
        let Binding { destination, key, .. } = binding;
        match self {
            Self::Direct(keys) => {
                let Some(destinations) = keys.get_mut(key.as_bytes()) else { return };
                destinations.remove(*destination);
                if destinations.is_empty() {
                    keys.remove(key.as_bytes());
                }
            }
            Self::Fanout(all) => all.remove(*destination),
            Self::Topic(topics) => topics.remove(key.as_bytes(), *destination),
            Self::Headers(index) => index.remove(binding),
            Self::ConsistentHash(shares, _) => shares.remove((*destination, consistent_hash::weight(key).unwrap_or(1))),
        }
    }

    /// Appends the destinations for one of the message's routing keys, perhaps with repeats.
    /// Returns the steps that the search has taken. Beyond `most_steps` it may have given up.
    #[inline]
    pub(super) fn matches(
        &self,
        message: &Message,
        key: &[u8],
        most_steps: u64,
        scratch: &mut [Vec<usize>; 2],
        found: &mut Vec<Destination>,
    ) -> u64 {
        match self {
            Self::Direct(keys) => {
                if let Some(destinations) = keys.get(key) {
                    destinations.append_to(found);
                }
                0
            }
            Self::Fanout(all) => {
                all.append_to(found);
                0
            }
            Self::Topic(topics) => topics.matches(key, most_steps, scratch, found),
            Self::Headers(index) => index.matches(message.headers(), most_steps, found),
            Self::ConsistentHash(shares, on) => {
                found.extend(consistent_hash::choose(shares, on, message, key));
                shares.len() as u64 / 8
            }
        }
    }

    /// Whether its choice may rest on a property.
    pub(super) fn hashes(&self) -> bool {
        matches!(self, Self::ConsistentHash(..))
    }

    /// Whether the keys in `CC` and `BCC` can lead anywhere else than the routing key does.
    pub(super) fn uses_every_key(&self) -> bool {
        matches!(self, Self::Direct(_) | Self::Topic(_))
    }
}
