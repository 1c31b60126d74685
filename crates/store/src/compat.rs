//! The interface of the first release, in terms of today's.

#![allow(deprecated)]

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crate::recover::{StateForm, recover_as};
use crate::{Archive, Coverage, Damage, Disk, KeyWrite, Mark, Options, Recovered, Result, Series, Store, Update};

/// One series' part of a checkpoint.
#[deprecated(note = "it is now called `Series`")]
pub type Stream = Series;

/// All that the journal said up to one point, in the form that replaces it.
#[deprecated(note = "use `Update`, which costs only what has changed")]
pub struct Checkpoint {
    /// That point. The journal must be synced up to it.
    pub mark: Mark,
    /// The time, by which keys expire.
    pub now_ms: u64,
    /// The caller's state, which recovery replays first.
    pub state: Vec<u8>,
    /// By ascending id. A series that is not listed is gone.
    pub streams: Vec<Series>,
    /// The changes to keys since the last checkpoint. Of two to one key, the later counts.
    pub keys: Vec<KeyWrite>,
    /// Keys of other scopes are garbage.
    pub key_scopes: Vec<u64>,
}

impl Archive {
    /// Stores a checkpoint, and frees the journal before its mark and the files that hold only garbage.
    ///
    /// After a failure the last checkpoint stands, and the next one must bring this one's entries and keys again.
    #[deprecated(note = "use `update`, which costs only what has changed")]
    pub fn checkpoint(&mut self, checkpoint: Checkpoint) -> Result<()> {
        let Checkpoint { mark, now_ms, state, streams: mut series, keys, key_scopes: live_scopes } = checkpoint;
        series.sort_by_key(|series| series.id);
        let coverage = Coverage::Everything { live_scopes };
        self.store(Update { mark, now_ms, state: Vec::new(), series, keys, coverage }, Some(state))
    }
}

/// Takes the last checkpoint's state, then each later batch. An error stops the start.
pub type Replay<'a> = &'a mut dyn FnMut(&[u8]) -> Result<(), String>;

/// Recovers the store on `disk`, or starts one. All that `replay` was given is durable when this returns.
///
/// It works on a full disk. If it finds damage, it changes nothing.
#[deprecated(note = "use `recover`, which does not hold the whole state in memory")]
pub fn open(disk: Arc<dyn Disk>, options: Options, replay: Replay) -> Result<Store> {
    recover_as(StateForm::Joined, disk, options, &mut |recovered| match recovered {
        Recovered::Entry { value: bytes, .. } | Recovered::Records(bytes) => replay(bytes),
    })
}

impl Damage {
    pub(crate) fn new(path: PathBuf, offset: u64, problem: String) -> Self {
        Self { path, offset, problem, stream: None, positions: None }
    }

    /// The series whose data is hit, if known.
    #[doc(hidden)]
    pub fn series(&self) -> Option<u64> {
        self.stream
    }

    pub(crate) fn set_series(&mut self, series: u64, positions: Option<Range<u64>>) {
        (self.stream, self.positions) = (Some(series), positions);
    }
}
