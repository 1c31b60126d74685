//! The narrow trait through which the store reaches files, and a wrapper that names the file in each error.

mod aligned;
mod os;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod system;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use aligned::Aligned;
pub use os::OsDisk;

use crate::format::Name;
use crate::{Error, Result};

/// The smallest sector of any disk.
pub(crate) const MIN_SECTOR: u64 = 512;
/// The largest sector that the journal allows for, and the alignment of its buffers.
pub(crate) const PAGE: u64 = 4096;

/// What a file is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Reading an existing file.
    Read,
    /// Writing anywhere. A missing file is created.
    Write,
    /// Writing whole sectors from page-aligned memory, which may bypass the system's cache. A missing file is created.
    Sectors,
}

/// One flat directory. A change to its names is durable only after [`Disk::sync`].
pub trait Disk: Send + Sync {
    /// Where the directory is, for messages.
    fn path(&self) -> &Path;
    /// The names in the directory.
    fn list(&self) -> io::Result<Vec<String>>;
    /// Opens a file.
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>>;
    /// Renames a file atomically, replacing any that has the new name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Deletes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the directory's names durable.
    fn sync(&self) -> io::Result<()>;
    /// The size of the whole file system.
    fn capacity_bytes(&self) -> u64;
    /// A number that clients cannot guess. It comes from here so that a simulator can seed it.
    fn random(&self) -> u64;
}

/// An open file. A change to it is durable only after [`DiskFile::sync`].
pub trait DiskFile: Send + Sync {
    /// The unit that a power cut can tear, from 512 to 4,096 bytes. Writing one never harms another.
    fn sector_bytes(&self) -> u64;
    /// The file's length.
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes all of `bytes`.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Hints that these bytes, which have just been written, are best sent to the disk now. It promises nothing.
    fn write_behind(&self, _offset: u64, _bytes: u64) {}
    /// Hints that these bytes, which have been synced, will not be read for long. It promises nothing.
    fn drop_from_cache(&self, _offset: u64, _bytes: u64) {}
    /// Cuts the file to `bytes`, or extends it with zeros for which the disk sets space aside.
    fn resize(&self, bytes: u64) -> io::Result<()>;
    /// Makes the file's bytes and length durable.
    fn sync(&self) -> io::Result<()>;
}

/// A [`Disk`] that speaks the store's names and errors.
#[derive(Clone)]
pub(crate) struct Directory {
    pub(crate) disk: Arc<dyn Disk>,
}

impl Directory {
    pub(crate) fn path_of(&self, name: Name) -> PathBuf {
        self.disk.path().join(name.to_string())
    }

    /// The store's own files, in order.
    pub(crate) fn list(&self) -> Result<Vec<Name>> {
        let listed =
            self.disk.list().map_err(|cause| Error::Io { action: "list", path: self.disk.path().into(), cause });
        let mut names: Vec<Name> = listed?.iter().filter_map(|text| Name::parse(text)).collect();
        names.sort_unstable();
        Ok(names)
    }

    pub(crate) fn open(&self, name: Name, access: Access) -> Result<Handle> {
        let path = self.path_of(name);
        match self.disk.open(&name.to_string(), access).and_then(|file| Ok((file.size()?, file))) {
            Ok((opened_bytes, file)) => Ok(Handle { file, path, opened_bytes }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && access == Access::Read => {
                Err(Error::damage(path, 0, "the file is missing"))
            }
            Err(cause) => Err(Error::Io { action: "open", path, cause }),
        }
    }

    pub(crate) fn rename(&self, from: Name, to: Name) -> Result<()> {
        let renamed = self.disk.rename(&from.to_string(), &to.to_string());
        renamed.map_err(|cause| Error::Io { action: "rename", path: self.path_of(from), cause })
    }

    /// Deletes a file, if it exists.
    pub(crate) fn remove(&self, name: Name) -> Result<()> {
        match self.disk.remove(&name.to_string()) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(Error::Io { action: "delete", path: self.path_of(name), cause })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.disk.sync().map_err(|cause| Error::Sync { path: self.disk.path().into(), cause })
    }
}

/// A [`DiskFile`] that knows its name.
pub(crate) struct Handle {
    file: Box<dyn DiskFile>,
    path: PathBuf,
    opened_bytes: u64,
}

impl Handle {
    pub(crate) fn path(&self) -> PathBuf {
        self.path.clone()
    }

    pub(crate) fn renamed(self, path: PathBuf) -> Self {
        Self { path, ..self }
    }

    /// The file's length when it was opened.
    pub(crate) fn opened_bytes(&self) -> u64 {
        self.opened_bytes
    }

    pub(crate) fn sector_bytes(&self) -> u64 {
        self.file.sector_bytes()
    }

    pub(crate) fn damage(&self, offset: u64, problem: &str) -> Error {
        Error::damage(self.path(), offset, problem)
    }

    fn failure(&self, action: &'static str, cause: io::Error) -> Error {
        Error::Io { action, path: self.path(), cause }
    }

    pub(crate) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        if offset.saturating_add(buffer.len() as u64) > self.opened_bytes {
            return Err(self.damage(offset, "the file is cut short"));
        }
        self.file.read(offset, buffer).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.damage(offset, "the file is cut short"),
            // A sector that the drive cannot read is as lost as one that it reads wrongly.
            _ if cause.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) => {
                self.damage(offset, &cause.to_string())
            }
            _ => self.failure("read", cause),
        })
    }

    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.write(offset, bytes).map_err(|cause| self.failure("write", cause))
    }

    pub(crate) fn write_behind(&self, offset: u64, bytes: u64) {
        self.file.write_behind(offset, bytes);
    }

    pub(crate) fn drop_from_cache(&self, offset: u64, bytes: u64) {
        self.file.drop_from_cache(offset, bytes);
    }

    pub(crate) fn resize(&self, bytes: u64) -> Result<()> {
        self.file.resize(bytes).map_err(|cause| self.failure("allocate", cause))
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.file.sync().map_err(|cause| Error::Sync { path: self.path(), cause })
    }
}
