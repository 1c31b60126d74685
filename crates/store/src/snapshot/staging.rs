//! The files of a snapshot that is not installed yet, seen as a directory of their own.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::Result;
use crate::disk::{Access, Directory, Disk, DiskFile};
use crate::format::Name;

const PREFIX: &str = "incoming-";

struct Staging(Arc<dyn Disk>);

/// The staged files of `directory`, under the names that they will have.
pub(super) fn staged(directory: &Directory) -> Directory {
    Directory { disk: Arc::new(Staging(directory.disk.clone())) }
}

/// Gives a staged file its place in `directory`.
pub(super) fn adopt(directory: &Directory, name: Name) -> Result<()> {
    let renamed = directory.disk.rename(&prefixed(&name.to_string()), &name.to_string());
    renamed.map_err(|cause| crate::Error::Io { action: "rename", path: directory.path_of(name), cause })
}

/// Deletes the staged files of `directory`.
pub(super) fn clear(directory: &Directory) -> Result<()> {
    let staged = staged(directory);
    staged.list()?.into_iter().try_for_each(|name| staged.remove(name))
}

fn prefixed(name: &str) -> String {
    format!("{PREFIX}{name}")
}

impl Disk for Staging {
    fn path(&self) -> &Path {
        self.0.path()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.list()?.iter().filter_map(|name| Some(name.strip_prefix(PREFIX)?.to_owned())).collect())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        self.0.open(&prefixed(name), access)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(&prefixed(from), &prefixed(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(&prefixed(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    fn capacity_bytes(&self) -> u64 {
        self.0.capacity_bytes()
    }

    fn random(&self) -> u64 {
        self.0.random()
    }
}
