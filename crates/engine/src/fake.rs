//! A disk that can be made to hang, for tests of the real threads.

use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use weirmq_store::{Access, Disk, DiskFile};

/// Freezes and thaws the disks that it has wrapped.
#[derive(Clone, Default)]
pub struct Freezer(Arc<Gate>);

#[derive(Default)]
struct Gate {
    is_frozen: Mutex<bool>,
    thawed: Condvar,
}

impl Freezer {
    /// The same disk, on which all I/O blocks while it is frozen.
    pub fn wrap(&self, disk: impl Disk + 'static) -> Arc<dyn Disk> {
        Arc::new(Freezable { inner: disk, freezer: self.clone() })
    }

    /// I/O that begins from now on blocks.
    pub fn freeze(&self) {
        *self.0.is_frozen.lock() = true;
    }

    /// Blocked I/O goes on.
    pub fn thaw(&self) {
        *self.0.is_frozen.lock() = false;
        self.0.thawed.notify_all();
    }

    /// Blocks while it is frozen.
    pub fn wait_for_thaw(&self) {
        self.0.thawed.wait_while(&mut self.0.is_frozen.lock(), |is_frozen| *is_frozen);
    }
}

struct Freezable<T> {
    inner: T,
    freezer: Freezer,
}

impl<T> Freezable<T> {
    fn thawed(&self) -> &T {
        self.freezer.wait_for_thaw();
        &self.inner
    }
}

impl<D: Disk> Disk for Freezable<D> {
    fn path(&self) -> &Path {
        self.inner.path()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.thawed().list()
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(Freezable { inner: self.thawed().open(name, access)?, freezer: self.freezer.clone() }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.thawed().rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.thawed().remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        self.thawed().sync()
    }

    fn capacity_bytes(&self) -> u64 {
        self.thawed().capacity_bytes()
    }

    fn random(&self) -> u64 {
        self.inner.random()
    }
}

impl DiskFile for Freezable<Box<dyn DiskFile>> {
    fn sector_bytes(&self) -> u64 {
        self.inner.sector_bytes()
    }

    fn size(&self) -> io::Result<u64> {
        self.thawed().size()
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.thawed().read(offset, buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.thawed().write(offset, bytes)
    }

    fn write_behind(&self, offset: u64, bytes: u64) {
        self.thawed().write_behind(offset, bytes);
    }

    fn resize(&self, bytes: u64) -> io::Result<()> {
        self.thawed().resize(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.thawed().sync()
    }
}
