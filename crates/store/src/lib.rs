//! The journal, segments, timer runs and key index of WeirMQ.
//!
//! The store knows ids, bytes and deadlines, not AMQP, and has no clock. [`open`] recovers a data directory and
//! returns four parts, each for a thread of the caller's. `docs/storage.md` describes the files.

mod archive;
mod check;
mod disk;
mod error;
#[cfg(feature = "fake")]
pub mod fake;
mod format;
mod journal;
mod keys;
mod manifest;
mod model;
mod options;
mod reader;
mod recover;
mod reserve;
mod table;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use archive::{Archive, Usage};
pub use check::{Progress, Report, check, salvage};
pub use disk::{Access, Disk, DiskFile, OsDisk};
pub use error::{Damage, Error, Result};
pub use format::FORMAT_VERSION;
pub use journal::{Allocator, Journal, Mark};
pub use model::{Checkpoint, Item, KeyValue, KeyWrite, Stream, Timer, TimerKey};
pub use options::Options;
pub use reader::Reader;
pub use recover::{Replay, Store, open};

/// A panic ends the broker, so a poisoned lock needs no handling of its own.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
