//! A real directory, locked against other processes.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::system::{drop_from_cache, physical_sector_bytes, write_behind, write_directly};
use super::{Access, Disk, DiskFile, PAGE};
use crate::{Error, Result};

const LOCK_FILE: &str = "lock";

/// A data directory on the machine's file system. It stays locked until this is dropped.
#[derive(Debug)]
pub struct OsDisk {
    path: PathBuf,
    directory: File,
    /// Holds the lock that other hosts see.
    _lock_file: Option<File>,
    sector_bytes: u64,
}

impl OsDisk {
    /// Creates the directory if it is missing, for its owner alone, and locks it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        create_durably(path).map_err(|cause| Error::Io {
            action: "create the data directory",
            path: path.into(),
            cause,
        })?;
        Self::lock(path, true)
    }

    /// Locks a directory that must exist already.
    pub fn open_existing(path: impl AsRef<Path>) -> Result<Self> {
        Self::lock(path.as_ref(), false)
    }

    fn lock(path: &Path, creates_file: bool) -> Result<Self> {
        let failure = |action, cause| Error::Io { action, path: path.into(), cause };
        let refusal = |error| match error {
            TryLockError::WouldBlock => Error::Locked(path.into()),
            TryLockError::Error(cause) => failure("lock the data directory", cause),
        };
        // A lock on the directory itself needs no space on a full disk, and cannot be deleted by mistake.
        let directory = File::open(path).map_err(|cause| failure("open the data directory", cause))?;
        directory.try_lock().map_err(refusal)?;
        let lock_file = lock_file(&path.join(LOCK_FILE), creates_file).map_err(refusal)?;
        let sector_bytes = physical_sector_bytes(&directory).unwrap_or(PAGE);
        Ok(Self { path: path.into(), directory, _lock_file: lock_file, sector_bytes })
    }
}

/// NFS keeps the lock of a directory to one host, and passes that of a file on to the server.
///
/// A check creates no file, since it may run as another user than the broker, or on a directory that is not ours.
fn lock_file(path: &Path, creates: bool) -> Result<Option<File>, TryLockError> {
    use io::ErrorKind::{NotFound, PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    let opened = OpenOptions::new().read(true).write(true).create(creates).mode(0o600).open(path);
    let (opened, is_writable) = match opened {
        Err(cause) if !creates && matches!(cause.kind(), PermissionDenied | ReadOnlyFilesystem) => {
            (File::open(path), false)
        }
        opened => (opened, true),
    };
    match opened {
        Ok(file) if is_writable => file.try_lock().map(|()| Some(file)),
        // NFS locks a file that is open only for reading in no other way. That still keeps a broker out.
        Ok(file) => file.try_lock_shared().map(|()| Some(file)),
        // Nobody holds a file that does not exist, and a full disk must not stop the start.
        Err(cause) if matches!(cause.kind(), NotFound | StorageFull | QuotaExceeded) => Ok(None),
        Err(cause) => Err(TryLockError::Error(cause)),
    }
}

/// Creates `path` and its missing parents, and syncs each new name.
fn create_durably(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

impl Disk for OsDisk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let names = fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.filter(|name| !name.as_ref().is_ok_and(|name| name == LOCK_FILE)).collect()
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let write = access != Access::Read;
        let file = OpenOptions::new().read(true).write(write).create(write).mode(0o600).open(self.path.join(name))?;
        // The page cache writes whole pages, so only direct writes can use a smaller sector.
        let direct = access == Access::Sectors && write_directly(&file, self.sector_bytes);
        Ok(Box::new(OsFile { file, sector_bytes: if direct { self.sector_bytes } else { PAGE } }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.directory.sync_all()
    }

    fn capacity_bytes(&self) -> u64 {
        let stated = rustix::fs::fstatvfs(&self.directory).map(|stat| stat.f_blocks.saturating_mul(stat.f_frsize));
        stated.ok().filter(|&bytes| bytes > 0).unwrap_or(u64::MAX)
    }

    fn random(&self) -> u64 {
        RandomState::new().hash_one(0)
    }
}

struct OsFile {
    file: File,
    sector_bytes: u64,
}

impl DiskFile for OsFile {
    fn sector_bytes(&self) -> u64 {
        self.sector_bytes
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)
    }

    fn write_behind(&self, offset: u64, bytes: u64) {
        write_behind(&self.file, offset, bytes);
    }

    fn drop_from_cache(&self, offset: u64, bytes: u64) {
        drop_from_cache(&self.file, offset, bytes);
    }

    fn resize(&self, bytes: u64) -> io::Result<()> {
        let size = self.size()?;
        if bytes <= size {
            return self.file.set_len(bytes);
        }
        match rustix::fs::fallocate(&self.file, FallocateFlags::empty(), size, bytes - size) {
            // Such a file system cannot promise space. A write that finds none reports a full disk then.
            Err(Errno::OPNOTSUPP) => self.file.set_len(bytes),
            result => Ok(result?),
        }
    }

    fn sync(&self) -> io::Result<()> {
        // On macOS this is F_FULLFSYNC, which also empties the drive's cache.
        self.file.sync_data()
    }
}
