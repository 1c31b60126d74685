//! Replacing a store's checkpoint with a staged one. Once `manifest.install` exists, a restart finishes the job.

use std::io;

use super::{Received, staging};
use crate::catalog::Header;
use crate::disk::Directory;
use crate::format::Name;
use crate::manifest::{self, Copies};
use crate::reserve::Claim;
use crate::volume::Volume;
use crate::{Error, Mark, Result};

impl Received {
    /// Makes the staged checkpoint the one that counts, with a replay of this store's own journal from `mark`.
    pub(crate) fn install(self, volume: &Volume, mark: Mark) -> Result<()> {
        let staged = staging::staged(&volume.directory);
        let loaded = manifest::load(&staged, &staged.list()?, Copies::First)?;
        let root = loaded.manifest.encode(Header { mark, ..loaded.catalog.header() });
        // On a full disk with the reserve spent, the space of the sender's manifest is all there is for this one.
        staged.remove(Name::Manifest)?;
        staged.sync()?;
        manifest::store_as(volume, Claim::Manifest, &root, Name::InstallManifest)?;
        finish_install(&volume.directory)
    }
}

/// Completes an install that has been decided. Otherwise deletes what was staged for one.
pub(crate) fn finish_install(directory: &Directory) -> Result<()> {
    if directory.list()?.contains(&Name::InstallManifest) {
        directory.sync()?;
        for name in staging::staged(directory).list()?.into_iter().filter(|name| *name != Name::Manifest) {
            staging::adopt(directory, name)?;
        }
        directory.sync()?;
        directory.rename(Name::InstallManifest, Name::Manifest)?;
        directory.sync()?;
    }
    staging::clear(directory)
}

pub(crate) fn refuse_unfinished_install(directory: &Directory) -> Result<()> {
    if directory.list()?.contains(&Name::InstallManifest) {
        let cause = io::Error::other("a snapshot is half installed; start the broker, which finishes that");
        return Err(Error::Io { action: "use", path: directory.disk.path().into(), cause });
    }
    Ok(())
}
