//! Carries out the driver's jobs on the store.

use parking_lot::{Mutex, MutexGuard};
use weirmq_core::{Answer, Checkpoint, ReadRequest, Recovering, Splices};
use weirmq_store::backup::{Inventory, Sender};
use weirmq_store::{Allocator, Archive, Journal, Mark, Pinned, Reader, Received, Recovered, Result, Store, Usage};

use crate::bridge::{self, NOTE_KEY};
use crate::job::{Batch, Job, Measurement, Outcome, Written};

/// The process that an engine runs in.
pub trait Host: Send + Sync {
    /// Memory and disk as they are now.
    fn measure(&self) -> Measurement;

    /// Each worker calls this every few seconds, so that an allocator can take back what its thread keeps.
    fn release_thread_memory(&self) {}
}

/// The store's parts. The driver gives out one job at a time for each, so nobody waits for these locks.
pub struct Storage {
    journal: Mutex<Journal>,
    archive: Mutex<Archive>,
    allocator: Mutex<Allocator>,
    reader: Reader,
    /// What a cluster has stored with the last checkpoint. It changes only while the archive is locked.
    note: Mutex<Option<Vec<u8>>>,
}

impl Storage {
    pub(crate) fn new(Store { journal, allocator, archive, reader }: Store) -> Self {
        Self {
            journal: Mutex::new(journal),
            archive: Mutex::new(archive),
            allocator: Mutex::new(allocator),
            reader,
            note: Mutex::default(),
        }
    }

    /// Does a job. It blocks for as long as the disk takes.
    pub fn run(&self, job: Job, host: &dyn Host) -> Outcome {
        match job {
            Job::Write(mut batch) => {
                let written = self.write(&mut batch);
                Outcome::Write(batch, written)
            }
            Job::Seal => Outcome::Seal(self.journal.lock().seal()),
            Job::Checkpoint(cut, mark) => {
                let (stored, usage) = self.checkpoint(*cut, mark);
                Outcome::Checkpoint(stored, usage)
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

    /// Pins the last checkpoint for a backup, which belongs to no cluster.
    pub fn begin_backup(&self, inventory: Inventory) -> Result<Sender> {
        self.archive.lock().begin_backup(inventory, NOTE_KEY)
    }

    pub(crate) fn checkpoint(&self, cut: Checkpoint, mark: Mark) -> (Result<()>, Usage) {
        let (mut archive, update) = (self.archive.lock(), bridge::update(cut, mark));
        let note = update.state.last().filter(|(key, _)| key == NOTE_KEY).and_then(|(_, note)| note.clone());
        let stored = archive.update(update).map(|()| *self.note.lock() = note);
        (stored, archive.usage())
    }

    fn write(&self, batch: &mut Batch) -> Result<Written> {
        let mut journal = self.journal.lock();
        if !batch.is_empty() {
            if batch.splices.bytes() == 0 {
                journal.append(&batch.records)?;
            } else {
                journal.append_pieces(&batch.splices.pieces(&batch.records))?;
            }
            journal.sync()?;
            // Freeing them takes no lock here.
            batch.splices = Splices::default();
        }
        Ok(Written {
            mark: batch.cut.is_some().then(|| journal.mark()),
            bytes_since_mark: journal.bytes_since_mark(),
            wants_room: journal.wants_room(),
        })
    }
}

/// For the member of a cluster, whose storage outlasts its engines. All but [`note`](Self::note) may block.
impl Storage {
    /// Takes over a member's store.
    pub fn of_member(store: Store) -> Result<Self> {
        let storage = Self::new(store);
        storage.load_note(&storage.archive.lock())?;
        Ok(storage)
    }

    /// The journal, which the cluster writes itself.
    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock()
    }

    /// What the cluster has stored with the last checkpoint.
    pub fn note(&self) -> Option<Vec<u8>> {
        self.note.lock().clone()
    }

    /// Where the journal goes on after the last checkpoint.
    pub fn mark(&self) -> Mark {
        self.archive.lock().mark()
    }

    /// Gives the last checkpoint another note and another mark.
    pub fn amend(&self, note: Vec<u8>, mark: Mark) -> Result<()> {
        let mut archive = self.archive.lock();
        archive.amend((NOTE_KEY.to_vec(), Some(note.clone())), mark).map(|()| *self.note.lock() = Some(note))
    }

    /// The files of the last checkpoint, and its note.
    pub fn pin(&self) -> Result<(Pinned, Option<Vec<u8>>)> {
        let mut archive = self.archive.lock();
        Ok((archive.pin()?, self.note()))
    }

    /// Replaces the last checkpoint with another member's. No engine may be running.
    pub fn install(&self, snapshot: Received, mark: Mark) -> Result<()> {
        let mut archive = self.archive.lock();
        archive.install(snapshot, mark)?;
        self.load_note(&archive)
    }

    /// Replays the state of the last checkpoint into a broker.
    pub(crate) fn restore(&self, broker: &mut Recovering) -> Result<Usage> {
        let archive = self.archive.lock();
        archive.replay_state(&mut |recovered| bridge::replay(recovered, broker)).map(|()| archive.usage())
    }

    fn load_note(&self, archive: &Archive) -> Result<()> {
        let mut note = None;
        archive.replay_state(&mut |recovered| {
            if let Recovered::Entry { key: NOTE_KEY, value } = recovered {
                note = Some(value.to_vec());
            }
            Ok(())
        })?;
        *self.note.lock() = note;
        Ok(())
    }
}
