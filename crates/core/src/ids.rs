//! Numbers that stand for names. None is used twice.

use std::ops::Bound;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

/// The map for names and ids. Its order of iteration is random, so nothing observable may depend on it.
pub(crate) type Map<K, V> = foldhash::HashMap<K, V>;

/// Ids in order, for whatever must come out the same in every run.
pub(crate) fn sorted<'a, T: Copy + Ord + 'a>(ids: impl Iterator<Item = &'a T>) -> Vec<T> {
    let mut ids: Vec<T> = ids.copied().collect();
    ids.sort_unstable();
    ids
}

/// The keys that follow `last`, or all of them. A long list is read in pieces that way.
pub(crate) fn after<K>(last: Option<K>) -> (Bound<K>, Bound<K>) {
    (last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}

/// Gives the ids of a [`Map`] an order. Ids are drawn in a row, so each takes about a bit.
#[derive(Default)]
pub(crate) struct IdSet(RoaringTreemap);

impl IdSet {
    pub(crate) fn insert(&mut self, id: u64) {
        self.0.insert(id);
    }

    pub(crate) fn remove(&mut self, id: u64) {
        self.0.remove(id);
    }

    pub(crate) fn after(&self, last: Option<u64>) -> impl Iterator<Item = u64> {
        let mut ids = self.0.iter();
        ids.advance_to(last.map_or(0, |last| last.saturating_add(1)));
        ids
    }
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);
    )*};
}

ids! {
    /// A virtual host.
    VhostId
    /// An exchange.
    ExchangeId
    /// A queue.
    QueueId
    /// An AMQP connection.
    ConnectionId
    /// A command that does not come over AMQP, for as long as it is being tried.
    #[doc(hidden)]
    RequestId
    /// A replay or a discard.
    #[doc(hidden)]
    JobId
    /// What the store knows a lane of a queue by, or the scheduled messages of an exchange.
    #[doc(hidden)]
    SeriesId
    /// A message within its queue.
    Position
}

/// A consumer. Its queue treats this as a name, and the sessions as an address.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConsumerId {
    /// Rises with each new consumer of the broker.
    pub(crate) serial: u64,
    pub(crate) connection: ConnectionId,
    pub(crate) channel: u16,
    pub(crate) index: u32,
}

impl QueueId {
    pub(crate) fn series(self, lane: u8) -> SeriesId {
        SeriesId(self.0 << 8 | u64::from(lane))
    }
}

impl ExchangeId {
    pub(crate) fn series(self) -> SeriesId {
        SeriesId(self.0 << 8)
    }
}

// Queues and exchanges draw from one counter, so at most one of the two owners exists.
impl SeriesId {
    pub(crate) fn queue(self) -> QueueId {
        QueueId(self.0 >> 8)
    }

    pub(crate) fn exchange(self) -> ExchangeId {
        ExchangeId(self.0 >> 8)
    }

    pub(crate) fn position(self, sequence: u64) -> Position {
        Position::new(self.lane(), sequence)
    }

    pub(crate) fn lane(self) -> u8 {
        self.0 as u8
    }
}

impl Position {
    /// Where queue order begins.
    pub const FRONT: Self = Self(u8::MAX as u64);

    /// The next place in the same lane.
    pub fn successor(self) -> Self {
        Self(self.0.saturating_add(1 << 8))
    }

    pub(crate) fn new(lane: u8, sequence: u64) -> Self {
        Self(sequence << 8 | u64::from(lane))
    }

    /// The lane, which is the message's priority.
    pub(crate) fn lane(self) -> u8 {
        self.0 as u8
    }

    /// The place within the lane.
    pub(crate) fn sequence(self) -> u64 {
        self.0 >> 8
    }
}
