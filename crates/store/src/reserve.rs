//! Disk space held back in a file, and given up piece by piece to the work that gets a full disk going again.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::disk::{Access, Directory, Handle};
use crate::format::Name;
use crate::{Result, lock};

const PIECES: u64 = 16;

/// Who asks for space. The value is how many pieces each must leave to those after it.
#[derive(Clone, Copy)]
pub(crate) enum Claim {
    /// Work that can wait for the disk to have room.
    None = PIECES as isize,
    Table = 6,
    Journal = 2,
    /// Only a new manifest lets files be deleted, so it comes last.
    Manifest = 0,
}

pub(crate) struct Reserve {
    directory: Directory,
    piece_bytes: u64,
    /// Kept open, so that it still works when the process has run out of file descriptors.
    file: Mutex<Option<Handle>>,
    held_bytes: AtomicU64,
}

impl Reserve {
    pub(crate) fn open(directory: &Directory, bytes: u64) -> Result<Self> {
        let file = match directory.open(Name::Reserve, Access::Write) {
            Err(error) if error.is_full() => None,
            file => Some(file?),
        };
        Ok(Self {
            directory: directory.clone(),
            piece_bytes: bytes / PIECES,
            held_bytes: AtomicU64::new(file.as_ref().map_or(0, Handle::opened_bytes)),
            file: Mutex::new(file),
        })
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.held_bytes.load(Relaxed)
    }

    pub(crate) fn is_short(&self) -> bool {
        self.held_bytes.load(Relaxed) < self.piece_bytes * PIECES
    }

    /// Takes back as much of the reserve as the disk has room for, and fails unless that is all.
    pub(crate) fn restore(&self) -> Result<()> {
        while self.is_short() {
            let mut slot = lock(&self.file);
            let file = match &mut *slot {
                Some(file) => file,
                empty => empty.insert(self.directory.open(Name::Reserve, Access::Write)?),
            };
            let held_bytes = self.held_bytes.load(Relaxed);
            if let Err(error) = file.resize(held_bytes + self.piece_bytes) {
                // A failed allocation keeps what it got.
                file.resize(held_bytes)?;
                return Err(error);
            }
            self.held_bytes.store(held_bytes + self.piece_bytes, Relaxed);
        }
        Ok(())
    }

    /// Runs `work`, and again after giving up a piece each time that it finds the disk full.
    pub(crate) fn spend<T>(&self, claim: Claim, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match work() {
                Err(error) if error.is_full() && self.release(claim)? => {}
                result => return result,
            }
        }
    }

    fn release(&self, claim: Claim) -> Result<bool> {
        let slot = lock(&self.file);
        let (held_bytes, floor_bytes) = (self.held_bytes.load(Relaxed), claim as u64 * self.piece_bytes);
        let Some(file) = slot.as_ref().filter(|_| held_bytes > floor_bytes) else { return Ok(false) };
        let held_bytes = held_bytes.saturating_sub(self.piece_bytes.max(1)).max(floor_bytes);
        file.resize(held_bytes)?;
        // Journaling file systems hand out freed blocks only once the freeing is durable.
        file.sync()?;
        self.held_bytes.store(held_bytes, Relaxed);
        Ok(true)
    }
}
