//! The core's side of storage: what it journals, what it holds in memory, and what it asks of the disk.
//!
//! Messages, timers and keys all age the same way. They are *fresh* until a checkpoint is cut, *frozen* while
//! it is written, and after that on disk alone, from where the few that are needed next are read back.

mod journal;
mod keys;
mod memory;
pub(crate) mod record;
mod shelf;
mod timeline;

use std::ops::Range;

use roaring::RoaringTreemap;

pub(crate) use journal::Journal;
pub use journal::{BatchIndex, Urgency};
pub(crate) use keys::{Key, Keys};
pub(crate) use memory::Memory;
pub(crate) use shelf::{Entry, Shelf};
pub(crate) use timeline::Timeline;

use crate::ids::StreamId;
use crate::message::Message;
use crate::time::Timestamp;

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
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the variants name their fields")]
pub enum Read {
    /// The first `max_bytes` of the stream's messages within `ranges`.
    Items { stream: StreamId, ranges: Vec<Range<u64>>, max_bytes: usize },
    /// The first `max_bytes` of the stream's timers `from` a key on. A checkpoint changes the `epoch`.
    Timers { stream: StreamId, from: TimerKey, max_bytes: usize, epoch: u64 },
    /// The entries under `keys`.
    Keys { keys: Vec<Vec<u8>>, epoch: u64 },
}

/// What a [`Read`] found.
#[derive(Debug)]
pub enum Answer {
    /// In order.
    Items(Vec<Item>),
    /// In order, and the key of the first timer left out.
    Timers(Vec<Timer>, Option<TimerKey>),
    /// One for each key.
    Keys(Vec<Option<KeyEntry>>),
    /// The stream cannot be read, for this reason.
    Damaged(String),
}

/// The broker at one point of the journal: all that a checkpoint writes.
pub struct Cut {
    /// When it was taken.
    pub at: Timestamp,
    /// Records which, [replayed](crate::Recovering::replay), restore everything but the stored messages,
    /// timers and keys.
    pub state: Vec<u8>,
    /// Every stream that holds something, by ascending id.
    pub streams: Vec<StreamCut>,
    /// The keys written since the last checkpoint.
    pub keys: Box<dyn Iterator<Item = (Vec<u8>, KeyEntry)> + Send>,
    /// The queues and exchanges whose keys are still wanted.
    pub key_scopes: Vec<u64>,
}

/// One stream's share of a [`Cut`].
pub struct StreamCut {
    /// The stream.
    pub id: StreamId,
    /// Messages and timers under other sequence numbers are garbage.
    pub live: RoaringTreemap,
    /// The timers already stored are spent below this key, or all of them if there is none.
    pub timers_from: Option<TimerKey>,
    /// The messages since the last checkpoint, in order.
    pub items: Box<dyn Iterator<Item = Item> + Send>,
    /// The timers since the last checkpoint, in order.
    pub timers: Box<dyn Iterator<Item = Timer> + Send>,
}
