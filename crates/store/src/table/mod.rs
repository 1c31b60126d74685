//! Tables: the immutable files that hold items (segments) and timers (runs), in sorted sections of one series each.

mod block;
mod files;
mod large;
mod merge;
mod section;
mod sink;
mod writer;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::files::Files;
pub(crate) use self::merge::Merge;
pub(crate) use self::section::Section;
pub(crate) use self::sink::Sink;
pub(crate) use self::writer::Writer;
use crate::TimerKey;
use crate::catalog::Positions;
use crate::format::Name;

/// The most that a size from a file may be, so that sums of them cannot overflow.
pub(crate) const MAX_BYTES: u64 = (1 << 48) - 1;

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
    origin: Option<large::Origin>,
}

impl Entry {
    pub(crate) fn new(key: TimerKey, time_ms: u64, payload: Option<Arc<[u8]>>) -> Self {
        Self { key, time_ms, payload, origin: None }
    }

    /// About how much memory it takes as an item or a timer.
    pub(crate) fn weight(&self) -> usize {
        size_of::<(TimerKey, u64, Arc<[u8]>)>() + self.payload.as_ref().map_or(0, |payload| payload.len())
    }
}

/// A file, as the catalog lists it.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Table {
    pub(crate) kind: Kind,
    pub(crate) bytes: u64,
    pub(crate) run: Run,
    /// Of the block that lists its series. A table of format 1 has none, and 0 here.
    pub(crate) series_offset: u64,
    /// How many of its sections the catalog has, directly or through lists. It goes with the last one.
    pub(crate) sections: u64,
    /// About the size that a copy would have. A copy shares no small payloads, so this can exceed the table's size.
    pub(crate) live_bytes: u64,
}

impl Table {
    pub(crate) fn new(kind: Kind, run: Run) -> Self {
        Self { kind, bytes: 0, run, series_offset: 0, sections: 0, live_bytes: 0 }
    }

    pub(crate) fn add(&mut self, section: &Section, live: &Positions) {
        self.sections += 1;
        self.live_bytes = self.live_bytes.saturating_add(section.live_bytes(live)).min(MAX_BYTES);
    }

    pub(crate) fn remove(&mut self, section: &Section, live: &Positions) {
        self.sections = self.sections.saturating_sub(1);
        // Compaction itself replaces lists. If that counted as garbage, it could keep itself busy for ever.
        if !section.is_list() {
            self.live_bytes = self.live_bytes.saturating_sub(section.live_bytes(live));
        }
    }

    /// Whether one from a file can be worked with.
    pub(crate) fn is_plausible(&self) -> bool {
        self.bytes.max(self.live_bytes).max(self.sections) <= MAX_BYTES
    }
}

/// The tables that one checkpoint or one merge wrote. Their sections never overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Run {
    /// How many merges the entries have been through.
    pub(crate) level: u8,
    /// The number of its first table.
    pub(crate) id: u64,
}

/// One line of a section's index.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct BlockPlace {
    first: TimerKey,
    offset: u64,
    bytes: u64,
}
