//! What the caller stores: items, timers and keys, handed over in checkpoints.

use std::sync::Arc;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::Mark;

/// A message at its place in a series.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// Its place, which no other item of the series ever has.
    pub position: u64,
    /// When it entered the series.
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

/// One series' part of a checkpoint.
pub struct Series {
    /// The series' id, which is never reused.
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

/// A key of the caller's state, and its value. `None` deletes the key, which may be unknown.
pub type StateEntry = (Vec<u8>, Option<Vec<u8>>);

/// What becomes of the things that an [`Update`] does not list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// What is not listed stays as it is. A scope is live from its first key until it is dropped.
    Changes {
        /// Scopes whose keys are garbage, those of this update included. They may be unknown.
        dropped_scopes: Vec<u64>,
    },
    /// Series, state entries and scopes that are not listed are gone, and so is a format-1 state.
    Everything {
        /// Keys of other scopes are garbage.
        live_scopes: Vec<u64>,
    },
}

/// A checkpoint: what the journal said up to one point, in the form that replaces it.
pub struct Update<S = Vec<Series>, K = Vec<KeyWrite>> {
    /// That point. The journal must be synced up to it.
    pub mark: Mark,
    /// The time, by which keys expire.
    pub now_ms: u64,
    /// By ascending key, each key once. Recovery replays the state first.
    pub state: Vec<StateEntry>,
    /// By ascending id. One whose `live` is empty is gone, and may be unknown. They are taken a few at a time.
    pub series: S,
    /// The changes to keys since the last checkpoint. Of two to one key, the later counts.
    pub keys: K,
    /// What becomes of the rest.
    pub coverage: Coverage,
}
