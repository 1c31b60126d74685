//! Tables: the immutable files that hold items (segments) and timers (runs), in sorted sections of one series each.

mod block;
mod files;
mod merge;
mod sink;
mod writer;

use std::sync::Arc;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

pub(crate) use self::files::Files;
pub(crate) use self::merge::Merge;
pub(crate) use self::sink::Sink;
pub(crate) use self::writer::{Writer, Written};
use crate::TimerKey;
use crate::format::Name;

/// What a table holds. The value indexes a series' two lists of sections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Kind {
    Items,
    Timers,
}

impl Kind {
    pub(crate) const ALL: [Self; 2] = [Self::Items, Self::Timers];

    pub(crate) fn file(self, number: u64) -> Name {
        match self {
            Self::Items => Name::Segment(number),
            Self::Timers => Name::Timers(number),
        }
    }
}

/// An item or a timer.
pub(crate) struct Entry {
    pub(crate) key: TimerKey,
    /// An item's enqueue time, or a timer's deadline.
    pub(crate) time_ms: u64,
    pub(crate) payload: Option<Arc<[u8]>>,
}

impl Entry {
    /// About how much memory the entry takes.
    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>() + self.payload.as_ref().map_or(0, |payload| payload.len())
    }
}

/// A file, as the manifest lists it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Table {
    pub(crate) kind: Kind,
    pub(crate) bytes: u64,
    pub(crate) run: Run,
}

/// The tables that one checkpoint or one merge wrote. Their sections never overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Run {
    /// How many merges the entries have been through.
    pub(crate) level: u8,
    /// The number of its first table.
    pub(crate) id: u64,
}

/// Blocks of one series in one table, and the index block that lists them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Section {
    pub(crate) table: u64,
    pub(crate) index_offset: u64,
    /// Entries below this are spent, or have been copied to another table.
    pub(crate) first: TimerKey,
    pub(crate) last: TimerKey,
    /// The lowest and the highest position.
    pub(crate) span: (u64, u64),
    /// How many positions of the span were live when the section was written.
    pub(crate) span_live: u64,
    /// Its size, with the payloads that it shares counted in full.
    pub(crate) bytes: u64,
}

impl Section {
    /// About how many of its bytes are still wanted, without reading it. Zero means none for certain.
    pub(crate) fn live_bytes(&self, live: &RoaringTreemap) -> u64 {
        let live = live.range_cardinality(self.span.0..=self.span.1).min(self.span_live);
        (u128::from(self.bytes) * u128::from(live)).div_ceil(u128::from(self.span_live.max(1))) as u64
    }

    /// Forgets the entries below `key`, or all with `None`. Returns whether any may remain.
    pub(crate) fn keep_from(&mut self, key: Option<TimerKey>) -> bool {
        key.is_some_and(|key| {
            self.first = self.first.max(key);
            self.first <= self.last
        })
    }
}

/// One line of a section's index.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct BlockPlace {
    first: TimerKey,
    offset: u64,
    bytes: u64,
}
