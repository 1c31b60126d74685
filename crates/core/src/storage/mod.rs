//! The core's side of storage: what it journals, what it holds in memory, and what it asks of the disk.
//!
//! Messages, timers and keys all age the same way. They are *fresh* until a checkpoint is cut, *frozen* while
//! it is written, and after that on disk alone, from where the few that are needed next are read back.

mod changes;
pub(crate) mod checkpoint;
mod cut;
mod deferred;
mod divergence;
mod journal;
mod key_cache;
mod memory;
mod message_cache;
mod outline;
mod reads;
pub(crate) mod record;
mod recovery;
mod splices;
mod timeline;

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringTreemap;

pub(crate) use changes::{Changes, ListNumber};
pub(crate) use journal::Journal;
pub use journal::{BatchIndex, Urgency};
pub use key_cache::Key;
pub(crate) use key_cache::{IdEntry, KeyCache, Lookup};
pub(crate) use memory::Memory;
pub(crate) use message_cache::{Entry, FrozenItems, MessageCache};
pub use outline::Outline;
pub(crate) use outline::outline;
pub(crate) use reads::take_answer;
pub(crate) use recovery::Recovery;
pub use recovery::{BadRecord, series_names};
pub use splices::Splices;
pub(crate) use timeline::Timeline;

use crate::ids::SeriesId;
use crate::message::Message;
use crate::positions::Positions;
use crate::time::Timestamp;

/// What a checkpoint had frozen. It is slow to free, which is best done after letting go of the broker.
pub(crate) type Frozen = Vec<Arc<dyn Send + Sync>>;

/// A message in a lane.
#[derive(Clone, Debug)]
pub struct Item {
    /// Its place in the lane.
    pub sequence: u64,
    /// When it entered the queue.
    pub enqueued: Timestamp,
    /// The message.
    pub message: Message,
}

/// A deadline. Timers fire in the order of their keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct TimerKey {
    /// When it fires.
    pub due: Timestamp,
    /// Whom it concerns.
    pub sequence: u64,
    /// What its owner needs to know then without reading the message.
    pub note: u32,
}

/// A deadline, and the message itself if it is a scheduled one.
pub type Timer = (TimerKey, Option<Message>);

/// What the key index holds under a schedule id or a deduplication id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyEntry {
    /// Empty for a deduplication id.
    pub value: Vec<u8>,
    /// From then on the entry counts as absent.
    pub expires: Timestamp,
}

/// A request to the store. Hand it back with its [`Answer`].
#[doc(hidden)]
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the variants name their fields")]
pub enum ReadRequest {
    /// The first `max_bytes` of the series' messages within `ranges`.
    Items { series: SeriesId, ranges: Vec<Range<u64>>, max_bytes: usize },
    /// The first `max_bytes` of the series' timers `from` a key on. A checkpoint changes the `epoch`.
    Timers { series: SeriesId, from: TimerKey, max_bytes: usize, epoch: u64 },
    /// The entries under `keys`, for the `lookup` with this number.
    Keys { keys: Vec<Key>, lookup: u64 },
}

/// What a read found.
#[derive(Debug)]
pub enum Answer {
    /// In order.
    Items(Vec<Item>),
    /// In order, and the key of the first timer left out.
    Timers(Vec<Timer>, Option<TimerKey>),
    /// One for each key.
    Keys(Vec<Option<KeyEntry>>),
    /// The series cannot be read, for this reason.
    Damaged(String),
}

/// A key of the state, and its records.
type StateEntry = (Vec<u8>, Option<Vec<u8>>);

/// What has changed between the last checkpoint and one point of the journal.
#[doc(hidden)]
pub struct Checkpoint {
    /// When it was cut.
    pub at: Timestamp,
    /// By ascending key, records for [`Recovering::restore`](crate::Recovering::restore), or `None` to delete the key.
    pub state: Box<dyn Iterator<Item = StateEntry> + Send>,
    /// By ascending id. One without live positions is gone.
    pub series: Box<dyn Iterator<Item = SeriesCut> + Send>,
    /// The keys written since the last checkpoint.
    pub keys: Box<dyn Iterator<Item = (Vec<u8>, KeyEntry)> + Send>,
    /// What becomes of everything else.
    pub coverage: Coverage,
}

/// How much of the broker a [`Checkpoint`] speaks of.
#[doc(hidden)]
pub enum Coverage {
    /// What it does not list stays as it is.
    Changes {
        /// The queues and exchanges whose keys are garbage now.
        dropped_scopes: Vec<u64>,
    },
    /// What it does not list is gone.
    Everything {
        /// The queues and exchanges whose keys are still wanted.
        live_scopes: Vec<u64>,
    },
}

/// One series' share of a checkpoint.
#[doc(hidden)]
pub struct SeriesCut {
    /// The series.
    pub id: SeriesId,
    /// Messages and timers under other sequence numbers are garbage.
    pub live: RoaringTreemap,
    /// The timers already stored are spent below this key, or all of them if there is none.
    pub timers_from: Option<TimerKey>,
    /// The messages since the last checkpoint, in order.
    pub items: Box<dyn Iterator<Item = Item> + Send>,
    /// The timers since the last checkpoint, in order.
    pub timers: Box<dyn Iterator<Item = Timer> + Send>,
}

/// What becomes a [`SeriesCut`] on the checkpoint's thread. It is far smaller, since most sets are one range.
pub(crate) struct FrozenSeries {
    pub(crate) id: SeriesId,
    pub(crate) live: Positions,
    pub(crate) items: Option<FrozenItems>,
    timers: Option<Box<FrozenTimers>>,
}

/// The fields of a [`SeriesCut`] that concern timers.
struct FrozenTimers {
    stored_from: Option<TimerKey>,
    fresh: Box<dyn Iterator<Item = Timer> + Send>,
}

impl FrozenSeries {
    /// Says that nothing of the series is wanted.
    pub(crate) fn gone(id: SeriesId) -> Self {
        Self { id, live: Positions::EMPTY, items: None, timers: None }
    }

    pub(crate) fn freeze_timers(&mut self, timeline: &mut Timeline) {
        self.timers = Some(Box::new(FrozenTimers { stored_from: timeline.stored_from(), fresh: timeline.freeze() }));
    }

    fn into_cut(self) -> SeriesCut {
        let Self { id, live, items, timers } = self;
        let none = || FrozenTimers { stored_from: None, fresh: Box::new(iter::empty()) };
        let FrozenTimers { stored_from, fresh } = timers.map_or_else(none, |timers| *timers);
        let items = Box::new(items.into_iter().flat_map(FrozenItems::into_items));
        SeriesCut { id, live: live.into(), timers_from: stored_from, items, timers: fresh }
    }
}
