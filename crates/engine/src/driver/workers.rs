//! The workers that ask the driver for jobs, and which of them sleep until when.

use weirmq_core::Wake;

/// Does one kind of job, one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worker {
    /// Works on the broker's agenda when its time comes, and on whatever others have left over.
    Timer,
    /// Writes and syncs batches.
    Journal,
    /// Writes checkpoints, and compacts between them.
    Archiver,
    /// Reads for the broker.
    FirstReader,
    /// The same, beside the first.
    SecondReader,
    /// Prepares journal files.
    Allocator,
    /// Measures memory and disk. It writes nothing, so it goes on while the disk hangs.
    Gauge,
}

impl Worker {
    /// Every worker.
    pub const ALL: [Self; 7] = [
        Self::Timer,
        Self::Journal,
        Self::Archiver,
        Self::FirstReader,
        Self::SecondReader,
        Self::Allocator,
        Self::Gauge,
    ];

    /// The name of its thread.
    pub fn name(self) -> &'static str {
        match self {
            Self::Timer => "timer",
            Self::Journal => "journal",
            Self::Archiver => "archiver",
            Self::FirstReader | Self::SecondReader => "reader",
            Self::Allocator => "allocator",
            Self::Gauge => "gauge",
        }
    }
}

/// A set of workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Workers(u8);

impl Workers {
    pub(super) fn insert(&mut self, worker: Worker) {
        self.0 |= 1 << worker as u8;
    }

    /// Whether this one is among them.
    #[inline]
    pub fn contains(self, worker: Worker) -> bool {
        self.0 & 1 << worker as u8 != 0
    }

    /// The members.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Worker> {
        Worker::ALL.into_iter().filter(move |worker| self.contains(*worker))
    }
}

/// Until when each sleeping worker has been told to sleep.
#[derive(Default)]
pub(super) struct Sleepers([Option<Wake>; Worker::ALL.len()]);

impl Sleepers {
    #[inline]
    pub(super) fn until(&self, worker: Worker) -> Option<Wake> {
        self.0[worker as usize]
    }

    #[inline]
    pub(super) fn set(&mut self, worker: Worker, until: Option<Wake>) {
        self.0[worker as usize] = until;
    }
}
