//! What the caller stores: items, timers and keys, handed over in checkpoints.

use std::sync::Arc;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::Mark;

/// A message at its place in a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// Its place, which no other item of the stream ever has.
    pub position: u64,
    /// When it entered the stream.
    pub enqueued_ms: u64,
    /// Its bytes. Items of one checkpoint that share this allocation share one copy on disk.
    pub payload: Arc<[u8]>,
}

/// What timers are sorted by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TimerKey {
    /// The deadline.
    pub due_ms: u64,
    /// The position that the timer is for. It is garbage once that is no longer live.
    pub position: u64,
    /// A number of the caller's.
    pub note: u32,
}

impl TimerKey {
    /// The lowest key.
    pub const MIN: Self = Self { due_ms: 0, position: 0, note: 0 };
    /// The highest key.
    pub const MAX: Self = Self { due_ms: u64::MAX, position: u64::MAX, note: u32::MAX };

    /// Items are stored as timers are, under a key that sorts them by position.
    pub(crate) const fn of_item(position: u64) -> Self {
        Self { due_ms: 0, position, note: 0 }
    }
}

/// A deadline, and for a scheduled message its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timer {
    /// When it is due, and for what.
    pub key: TimerKey,
    /// Its bytes, if it carries any.
    pub payload: Option<Arc<[u8]>>,
}

/// One stream's part of a checkpoint.
pub struct Stream {
    /// The stream's id, which is never reused.
    pub id: u64,
    /// Every position that is still wanted. Items and timers of other positions are garbage.
    pub live: RoaringTreemap,
    /// Timers of earlier checkpoints below this key are spent, and with `None` all of them are.
    pub timers_from: Option<TimerKey>,
    /// The items since the last checkpoint, by ascending position.
    pub items: Box<dyn Iterator<Item = Item> + Send>,
    /// The timers since the last checkpoint, by ascending key. They may be below `timers_from`.
    pub timers: Box<dyn Iterator<Item = Timer> + Send>,
}

/// A key's value, and its expiry time in milliseconds.
pub type KeyValue = (Vec<u8>, u64);

/// A change to the key index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyWrite {
    /// Eight bytes of scope, big-endian, then the id.
    pub key: Vec<u8>,
    /// The new value.
    pub value: Vec<u8>,
    /// After this time it is garbage, and an earlier value of the key that expires later may be found again.
    pub expires_ms: u64,
}

/// All that the journal said up to one point, in the form that replaces it.
pub struct Checkpoint {
    /// That point. The journal must be synced up to it.
    pub mark: Mark,
    /// The time, by which keys expire.
    pub now_ms: u64,
    /// The caller's state, which recovery replays first.
    pub state: Vec<u8>,
    /// By ascending id. A stream that is not listed is gone.
    pub streams: Vec<Stream>,
    /// The changes to keys since the last checkpoint. Of two to one key, the later counts.
    pub keys: Vec<KeyWrite>,
    /// Keys of other scopes are garbage.
    pub key_scopes: Vec<u64>,
}
