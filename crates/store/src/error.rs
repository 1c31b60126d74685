//! What can go wrong in the store, each told in one line.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fmt, io};

/// The result of a store operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a store operation failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system refused a file operation.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried, as a verb.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// A sync failed. What it covered may be lost even if another one succeeds, so it is never retried.
    #[error("cannot sync {}: {cause}", path.display())]
    Sync {
        /// The file or directory.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// Another process holds the data directory.
    #[error(
        "the data directory {} is locked by another weirmq process; stop it or choose another directory",
        .0.display()
    )]
    Locked(PathBuf),
    /// A later release wrote this file.
    #[error(
        "{} has storage format {found}, and this WeirMQ reads up to format {}; use a newer WeirMQ",
        path.display(),
        crate::FORMAT_VERSION
    )]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// Its format version.
        found: u32,
    },
    /// Stored bytes are not what was written.
    #[error("{0}")]
    Damage(Box<Damage>),
    /// The caller's replay function refused intact bytes.
    #[error("cannot replay {} at offset {offset}: {reason}", path.display())]
    Replay {
        /// The manifest or a journal file.
        path: PathBuf,
        /// Where the refused bytes begin.
        offset: u64,
        /// The caller's reason.
        reason: String,
    },
}

impl Error {
    /// Whether the disk or a quota is full, so that the operation may succeed later.
    pub fn is_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    /// Whether stored data is damaged or missing.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damage(_))
    }

    pub(crate) fn is_damage_to(&self, path: &Path) -> bool {
        matches!(self, Self::Damage(damage) if damage.path == path)
    }

    pub(crate) fn damage(path: PathBuf, offset: u64, problem: impl Into<String>) -> Self {
        Self::Damage(Box::new(Damage::new(path, offset, problem.into())))
    }

    /// Adds to a report of damage whose data it hit, unless it already says so.
    pub(crate) fn in_series(mut self, series: u64, positions: Option<Range<u64>>) -> Self {
        if let Self::Damage(damage) = &mut self
            && damage.series().is_none()
        {
            damage.set_series(series, positions);
        }
        self
    }
}

/// A place where stored bytes are not what was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The file.
    pub path: PathBuf,
    /// Where the damaged block or batch begins.
    pub offset: u64,
    /// What is wrong there.
    pub problem: String,
    /// The series whose data is hit, if known.
    #[deprecated(note = "use `series()`")]
    pub stream: Option<u64>,
    /// The positions of that series between which the lost ones lie, if known.
    pub positions: Option<Range<u64>>,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is damaged at offset {}", self.path.display(), self.offset)?;
        if let Some(series) = self.series() {
            // Scripts may match the first release's wording.
            write!(f, " (stream {series})")?;
        }
        write!(f, ": {}", self.problem)
    }
}
