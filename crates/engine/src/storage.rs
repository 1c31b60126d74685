//! Carries out the driver's jobs on the store.

use parking_lot::Mutex;
use weirmq_core::{Answer, ReadRequest};
use weirmq_store::{Allocator, Archive, Journal, Reader, Result, Store};

use crate::bridge;
use crate::job::{Batch, Job, Measurement, Outcome, Written};

/// The process that an engine runs in.
pub trait Host: Send + Sync {
    /// Memory and disk as they are now.
    fn measure(&self) -> Measurement;
}

/// The store's parts. The driver gives out one job at a time for each, so nobody waits for these locks.
pub struct Storage {
    journal: Mutex<Journal>,
    archive: Mutex<Archive>,
    allocator: Mutex<Allocator>,
    reader: Reader,
}

impl Storage {
    pub(crate) fn new(Store { journal, allocator, archive, reader }: Store) -> Self {
        Self { journal: Mutex::new(journal), archive: Mutex::new(archive), allocator: Mutex::new(allocator), reader }
    }

    /// Does a job. It blocks for as long as the disk takes.
    pub fn run(&self, job: Job, host: &dyn Host) -> Outcome {
        match job {
            Job::Write(batch) => {
                let written = self.write(&batch);
                Outcome::Write(batch, written)
            }
            Job::Seal => Outcome::Seal(self.journal.lock().seal()),
            Job::Checkpoint(cut, mark) => {
                let mut archive = self.archive.lock();
                Outcome::Checkpoint(archive.update(bridge::update(*cut, mark)), archive.usage())
            }
            Job::Compact(busy_at) => {
                let mut archive = self.archive.lock();
                let has_more = match busy_at {
                    Some(now) => archive.compact_under_load(now.0),
                    None => archive.compact(),
                };
                Outcome::Compact(has_more, archive.usage())
            }
            Job::Read { read, failures } => Outcome::Read { answer: self.read(&read), read, failures },
            Job::Allocate { after_pause } => {
                let mut allocator = self.allocator.lock();
                if after_pause {
                    allocator.note_pause();
                }
                Outcome::Allocate(allocator.top_up())
            }
            Job::Measure => Outcome::Measure(host.measure()),
        }
    }

    /// Reads past the broker. Damage is an answer; after any other error the read may be tried again.
    pub fn read(&self, read: &ReadRequest) -> Result<Answer> {
        bridge::answer(&self.reader, read)
    }

    fn write(&self, batch: &Batch) -> Result<Written> {
        let mut journal = self.journal.lock();
        if !batch.is_empty() {
            journal.append(&batch.records)?;
            journal.sync()?;
        }
        Ok(Written {
            mark: batch.cut.is_some().then(|| journal.mark()),
            bytes_since_mark: journal.bytes_since_mark(),
            wants_room: journal.wants_room(),
        })
    }
}
