//! An exchange's bindings, arranged for its way of matching.

use weirmq_wire::TableBuf;

use super::consistent_hash::{self, HashOn};
use super::topic::Topics;
use super::{Binding, Destination, headers, remove_one};
use crate::error::Error;
use crate::ids::Map;
use crate::message::Message;

pub(super) enum Matcher {
    Direct(Map<Box<[u8]>, Vec<Destination>>),
    Fanout(Vec<Destination>),
    Topic(Topics),
    Headers(Vec<(Destination, TableBuf)>),
    ConsistentHash(Vec<(Destination, u32)>, HashOn),
}

impl Matcher {
    /// The matcher of an exchange type, if there is such a type.
    pub(super) fn new(kind: &str) -> Option<Self> {
        Some(match kind {
            "direct" => Self::Direct(Map::default()),
            "fanout" | "x-message-deduplication" => Self::Fanout(Vec::new()),
            "topic" => Self::Topic(Topics::new()),
            "headers" => Self::Headers(Vec::new()),
            "x-consistent-hash" => Self::ConsistentHash(Vec::new(), HashOn::default()),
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

    pub(super) fn add(&mut self, Binding { destination, key, arguments }: &Binding) {
        match self {
            Self::Direct(keys) => keys.entry(key.as_bytes().into()).or_default().push(*destination),
            Self::Fanout(all) => all.push(*destination),
            Self::Topic(topics) => topics.add(key.as_bytes(), *destination),
            Self::Headers(all) => all.push((*destination, arguments.clone())),
            Self::ConsistentHash(shares, _) => shares.push((*destination, consistent_hash::weight(key).unwrap_or(1))),
        }
    }

    pub(super) fn remove(&mut self, Binding { destination, key, arguments }: &Binding) {
        match self {
            Self::Direct(keys) => {
                let Some(destinations) = keys.get_mut(key.as_bytes()) else { return };
                remove_one(destinations, *destination);
                if destinations.is_empty() {
                    keys.remove(key.as_bytes());
                }
            }
            Self::Fanout(all) => remove_one(all, *destination),
            Self::Topic(topics) => topics.remove(key.as_bytes(), *destination),
            Self::Headers(all) => all.retain(|known| (&known.0, &known.1) != (destination, arguments)),
            Self::ConsistentHash(shares, _) => {
                let share = (*destination, consistent_hash::weight(key).unwrap_or(1));
                shares.iter().position(|known| *known == share).map(|index| shares.remove(index));
            }
        }
    }

    /// Appends the destinations for one of the message's routing keys, perhaps with repeats.
    #[inline]
    pub(super) fn matches(
        &self,
        message: &Message,
        key: &[u8],
        scratch: &mut [Vec<usize>; 2],
        found: &mut Vec<Destination>,
    ) {
        match self {
            Self::Direct(keys) => found.extend(keys.get(key).into_iter().flatten()),
            Self::Fanout(all) => found.extend_from_slice(all),
            Self::Topic(topics) => topics.matches(key, scratch, found),
            Self::Headers(all) => {
                let headers = message.headers();
                let matching = all.iter().filter(|(_, arguments)| headers::matches(arguments.as_table(), headers));
                found.extend(matching.map(|(destination, _)| *destination));
            }
            Self::ConsistentHash(shares, on) => found.extend(consistent_hash::choose(shares, on, message, key)),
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
