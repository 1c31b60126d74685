//! The files of a snapshot that is not installed yet, seen as a directory of their own.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::Result;
use crate::disk::{Access, Directory, Disk, DiskFile};
use crate::format::Name;

const PREFIX: &str = "incoming-";

struct Staging {
    disk: Arc<dyn Disk>,
    /// Whether a file that is not staged is read from the directory itself.
    shows_rest: bool,
}

/// The staged files of `directory`, under the names that they will have.
pub(crate) fn staged(directory: &Directory) -> Directory {
    Directory { disk: Arc::new(Staging { disk: directory.disk.clone(), shows_rest: false }) }
}

/// For reading `directory` as it will be once the staged files are installed.
pub(crate) fn installed(directory: &Directory) -> Directory {
    Directory { disk: Arc::new(Staging { disk: directory.disk.clone(), shows_rest: true }) }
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
        self.disk.path()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let shown =
            |name: &String| Some(name.strip_prefix(PREFIX).or(self.shows_rest.then_some(name.as_str()))?.to_owned());
        Ok(self.disk.list()?.iter().filter_map(shown).collect::<BTreeSet<_>>().into_iter().collect())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let is_missing = |opened: &io::Result<_>| opened.as_ref().is_err_and(|e| e.kind() == io::ErrorKind::NotFound);
        if self.shows_rest && name == Name::Manifest.to_string() {
            let decided = self.disk.open(&Name::InstallManifest.to_string(), access);
            if !is_missing(&decided) {
                return decided;
            }
        }
        let staged = self.disk.open(&prefixed(name), access);
        if self.shows_rest && is_missing(&staged) { self.disk.open(name, access) } else { staged }
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.disk.rename(&prefixed(from), &prefixed(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.disk.remove(&prefixed(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.sync()
    }

    fn capacity_bytes(&self) -> u64 {
        self.disk.capacity_bytes()
    }

    fn random(&self) -> u64 {
        self.disk.random()
    }
}
