//! Staging the files of another store's checkpoint, and checking them.

use std::io;
use std::sync::Arc;

use super::staging;
use crate::check::check_tables;
use crate::disk::{Access, Directory, Disk, Handle};
use crate::format::Name;
use crate::{Error, Result};

/// A snapshot on its way in. A directory has room for one, so the caller takes them in turn.
pub struct Incoming {
    staged: Directory,
    /// The file that is being written, and its length.
    file: Option<(Handle, u64)>,
}

/// Shows that a whole, intact and durable snapshot is staged.
pub struct Received(());

impl Incoming {
    /// Begins with no file.
    pub fn begin(disk: Arc<dyn Disk>) -> Result<Self> {
        Self::discard(disk.clone())?;
        Ok(Self { staged: staging::staged(&Directory { disk }), file: None })
    }

    /// Deletes whatever is staged, unless it is being installed.
    pub fn discard(disk: Arc<dyn Disk>) -> Result<()> {
        let directory = Directory { disk };
        super::refuse_unfinished_install(&directory)?;
        staging::clear(&directory)
    }

    /// Begins the next file. Only the names of a checkpoint's files are taken.
    pub fn next_file(&mut self, name: &str) -> Result<()> {
        self.end_file()?;
        let Some(name) = Name::parse(name).filter(|name| name.is_of_checkpoint()) else {
            let cause = io::Error::new(io::ErrorKind::InvalidData, format!("{name:?} is no file of a checkpoint"));
            return Err(self.refusal(cause));
        };
        self.file = Some((self.staged.open(name, Access::Write)?, 0));
        Ok(())
    }

    /// Appends to the present file.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let Some((file, length)) = &mut self.file else {
            return Err(self.refusal(io::Error::new(io::ErrorKind::InvalidData, "bytes came before any file")));
        };
        file.write(*length, bytes)?;
        file.write_behind(*length, bytes.len() as u64);
        *length += bytes.len() as u64;
        Ok(())
    }

    /// Syncs, and verifies the checksum of everything that the store would read.
    pub fn finish(mut self) -> Result<Received> {
        self.end_file()?;
        self.staged.sync()?;
        match check_tables(self.staged.disk, &mut |_, _| {})?.damage.into_iter().next() {
            Some(damage) => Err(Error::Damage(Box::new(damage))),
            None => Ok(Received(())),
        }
    }

    fn end_file(&mut self) -> Result<()> {
        self.file.take().map_or(Ok(()), |(file, _)| file.sync())
    }

    fn refusal(&self, cause: io::Error) -> Error {
        Error::Io { action: "receive a snapshot in", path: self.staged.disk.path().into(), cause }
    }
}
