//! From an exchange and a message to the queues that take it.

mod consistent_hash;
mod exchange;
mod headers;
mod id_guess;
mod matcher;
mod moves;
mod multiset;
mod planner;
mod route;
mod router;
mod sender;
mod topic;
mod topology;
mod trace_events;
mod uncommitted;

use serde::{Deserialize, Serialize};
use weirmq_wire::{Table, TableBuf};

pub use exchange::{Exchange, ExchangeSpec};
pub(crate) use id_guess::IdPattern;
pub(crate) use moves::{AfterRelease, Release, release, release_scheduled, send_dead_letters};
pub(crate) use planner::{Network, Origin, Sending};
pub(crate) use route::{Extras, Needs, Plan, Route};
pub(crate) use router::Router;
pub use sender::Outcome;
pub(crate) use sender::Sender;
pub(crate) use topology::Topology;
pub(crate) use uncommitted::Uncommitted;

use crate::ids::{ExchangeId, QueueId};

/// Where a binding leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Destination {
    /// To a queue.
    Queue(QueueId),
    /// To another exchange.
    Exchange(ExchangeId),
}

impl Destination {
    /// Queues and exchanges draw their ids from one counter, so the number alone tells them apart.
    pub(crate) fn number(self) -> u64 {
        let (Self::Queue(QueueId(id)) | Self::Exchange(ExchangeId(id))) = self;
        id
    }
}

/// A binding, as its source exchange holds it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Binding {
    /// Where it leads.
    pub destination: Destination,
    /// Its routing key or pattern.
    pub key: String,
    /// In order of name, so that the order in which a client wrote them does not make another binding.
    #[serde(with = "crate::storage::record::table")]
    pub arguments: TableBuf,
}

impl Binding {
    pub(crate) fn new(destination: Destination, key: &str, arguments: Table<'_>) -> Self {
        let mut entries: Vec<_> = arguments.iter().collect();
        entries.sort_by_key(|(name, _)| *name);
        // The copy has no room to spare.
        Self { destination, key: key.to_owned(), arguments: TableBuf::from_iter(entries).as_table().into() }
    }

    /// What filing it in a matcher takes beyond the usual, or taking it out.
    pub(crate) fn steps(&self) -> u64 {
        (self.key.len() + self.arguments.as_table().as_bytes().len()) as u64 / 8
    }
}
