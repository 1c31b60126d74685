//! The journal, segments, timer runs and key index of WeirMQ.
//!
//! The store knows ids, bytes and deadlines, not AMQP, and has no clock. `recover` recovers a data directory and
//! returns four parts, each for a thread of the caller's. `docs/storage.md` describes the files.

mod archive;
#[doc(hidden)]
pub mod backup;
mod catalog;
mod check;
mod compat;
mod disk;
mod error;
#[cfg(feature = "fake")]
pub mod fake;
mod format;
mod journal;
mod keys;
mod manifest;
mod member;
mod model;
mod options;
mod prefetch;
mod reader;
mod recover;
mod reserve;
mod snapshot;
mod table;
mod volume;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use archive::{Archive, Usage};
pub use check::{Progress, Report, check, salvage};
#[allow(deprecated)]
pub use compat::{Checkpoint, Replay, Stream, open};
pub use disk::{Access, Disk, DiskFile, OsDisk};
pub use error::{Damage, Error, Result};
pub use format::FORMAT_VERSION;
#[doc(hidden)]
pub use journal::JournalReader;
pub use journal::{Allocator, Journal, Mark};
#[doc(hidden)]
pub use member::MemberFile;
#[doc(hidden)]
pub use model::{Coverage, Series, StateEntry, Update};
pub use model::{Item, KeyValue, KeyWrite, Timer, TimerKey};
pub use options::Options;
pub use reader::Reader;
pub use recover::Store;
#[doc(hidden)]
pub use recover::{MemberStore, Recovered, recover, recover_member};
#[doc(hidden)]
pub use snapshot::{Incoming, Pinned, Received};

/// A panic ends the broker, so a poisoned lock needs no handling of its own.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
