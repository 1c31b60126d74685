//! What the driver asks of the disk, and what comes of it.

use weirmq_core::{Answer, BatchIndex, Checkpoint, ReadRequest, Splices, Timestamp};
use weirmq_store::{Mark, Result, Usage};

/// One step of I/O. Give it to [`Storage::run`](crate::Storage::run), without holding the driver.
pub enum Job {
    /// Append a batch to the journal, and sync it.
    Write(Batch),
    /// End the journal after a clean stop.
    Seal,
    /// Write a checkpoint, whose last batch ends at the mark.
    Checkpoint(Box<Checkpoint>, Mark),
    /// Do one step of compaction. With a time, the journal is busy, and merges of timers that are far from then wait.
    Compact(Option<Timestamp>),
    /// Read for the broker.
    Read {
        /// What it has asked for.
        read: ReadRequest,
        /// How often this has failed before.
        failures: u32,
    },
    /// Do one step of preparing journal files.
    Allocate {
        /// Whether a while has passed without a call for more room.
        after_pause: bool,
    },
    /// Measure memory and free disk space.
    Measure,
}

/// Records on their way to the journal.
pub struct Batch {
    pub(crate) index: BatchIndex,
    /// The records, without their large messages.
    pub records: Vec<u8>,
    /// Those messages.
    pub splices: Splices,
    /// The checkpoint that was cut right after them.
    pub cut: Option<Box<Checkpoint>>,
}

impl Batch {
    /// Its number.
    pub fn index(&self) -> BatchIndex {
        self.index
    }

    /// The size of the whole.
    pub fn bytes(&self) -> usize {
        self.records.len() + self.splices.bytes()
    }

    /// Whether it has no records, and so needs no sync.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }
}

/// What a job has come to. Give it to [`Driver::finish`](crate::Driver::finish).
#[allow(missing_docs, reason = "each variant answers the job of the same name")]
pub enum Outcome {
    Write(Batch, Result<Written>),
    Seal(Result<()>),
    Checkpoint(Result<()>, Usage),
    /// With whether there is more to do.
    Compact(Result<bool>, Usage),
    Read {
        read: ReadRequest,
        failures: u32,
        answer: Result<Answer>,
    },
    /// With whether there is more to do.
    Allocate(Result<bool>),
    Measure(Measurement),
}

/// The journal after a synced batch.
pub struct Written {
    /// Where the batch ends, if it came with a cut.
    pub(crate) mark: Option<Mark>,
    pub(crate) bytes_since_mark: u64,
    pub(crate) wants_room: bool,
}

/// What the process uses and has left, and the limits past which publishers are blocked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measurement {
    /// Resident memory.
    pub memory_bytes: u64,
    /// The high watermark.
    pub memory_limit_bytes: u64,
    /// Free space for the data directory.
    pub disk_free_bytes: u64,
    /// The least that has to stay free.
    pub disk_limit_bytes: u64,
}
