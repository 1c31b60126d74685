//! Backups: the files of a checkpoint, sent to a directory that may have some of them already.
//!
//! A file is known by its name, its size and a digest of its bytes. Its name alone would not do, since the members of a
//! cluster, and a broker that was restored, give the same numbers to different tables.

mod digest;
mod message;
mod sender;
mod target;

pub(crate) use self::digest::DigestCache;
pub use self::sender::{Inventory, Sender};
pub use self::target::{Contents, Stage, Summary, Target};

use std::io;

use crate::disk::Directory;
use crate::format::Name;
use crate::{Error, Result};

/// Without this, what the first run of a backup has left unfinished would start as an empty broker.
pub(crate) fn refuse_unfinished(directory: &Directory) -> Result<()> {
    let names = directory.list()?;
    if names.contains(&Name::Backup) && !names.contains(&Name::Manifest) && !names.contains(&Name::InstallManifest) {
        let cause = io::Error::other("no backup into it has finished; run `weirmq backup` again");
        return Err(Error::Io { action: "use", path: directory.disk.path().into(), cause });
    }
    Ok(())
}

/// Records that a broker is about to write to a backup, so that the next backup does not replace that unasked.
pub(crate) fn note_use(directory: &Directory, names: &[Name]) -> Result<()> {
    if names.contains(&Name::Backup) {
        directory.rename(Name::Backup, Name::UsedBackup)?;
        directory.sync()?;
    }
    Ok(())
}
