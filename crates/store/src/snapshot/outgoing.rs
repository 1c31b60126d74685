//! Reading a checkpoint's files while later checkpoints and compaction go on.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::disk::{Access, Directory};
use crate::format::Name;
use crate::{Error, Result};

/// What keeps files from being deleted.
pub(crate) struct Pin {
    pub(crate) names: BTreeSet<Name>,
    /// Set when another store's files take these names.
    pub(crate) is_void: AtomicBool,
}

/// The files of one checkpoint. None is deleted while this lasts.
pub struct Pinned {
    directory: Directory,
    pin: Arc<Pin>,
    files: Vec<(Name, u64)>,
    /// The file of that name is replaced by every change.
    manifest: Vec<u8>,
}

impl Pinned {
    /// `files` come with the number of their bytes that count.
    pub(crate) fn new(directory: Directory, mut files: Vec<(Name, u64)>, manifest: Vec<u8>) -> Self {
        let pin = Pin { names: files.iter().map(|(name, _)| *name).collect(), is_void: AtomicBool::new(false) };
        files.push((Name::Manifest, manifest.len() as u64));
        Self { directory, pin: Arc::new(pin), files, manifest }
    }

    pub(crate) fn pin(&self) -> &Arc<Pin> {
        &self.pin
    }

    pub(crate) fn names_and_sizes(&self) -> &[(Name, u64)] {
        &self.files
    }

    /// The name and the size of each file.
    pub fn files(&self) -> Vec<(String, u64)> {
        self.files.iter().map(|(name, bytes)| (name.to_string(), *bytes)).collect()
    }

    /// Up to `max_bytes` of the file at this place in the [list](Self::files), from `offset` on.
    pub fn read(&self, file: usize, offset: u64, max_bytes: usize) -> Result<Vec<u8>> {
        let (name, file_bytes) = self.files[file];
        let length = (file_bytes - offset).min(max_bytes as u64) as usize;
        if name == Name::Manifest {
            return Ok(self.manifest[offset as usize..][..length].to_vec());
        }
        let mut bytes = vec![0; length];
        self.directory.open(name, Access::Read)?.read(offset, &mut bytes)?;
        if self.pin.is_void.load(Ordering::SeqCst) {
            let cause = io::Error::other("a snapshot has replaced it");
            return Err(Error::Io { action: "read", path: self.directory.path_of(name), cause });
        }
        Ok(bytes)
    }
}
