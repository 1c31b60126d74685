//! Counts what a test's thread allocates, and what it reads and writes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io;
use std::path::Path;

use weirmq_store::{Access, Disk, DiskFile};

/// All in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub(crate) allocated: u64,
    /// How much more is allocated than at the start, now and at most.
    pub(crate) held: i64,
    pub(crate) peak: i64,
    pub(crate) read: u64,
    pub(crate) written: u64,
    /// What was dropped from the page cache.
    pub(crate) uncached: u64,
}

const NOTHING: Cost = Cost { allocated: 0, held: 0, peak: 0, read: 0, written: 0, uncached: 0 };

thread_local!(static COST: Cell<Cost> = const { Cell::new(NOTHING) });

fn count(change: impl FnOnce(&mut Cost)) {
    let mut cost = COST.get();
    change(&mut cost);
    cost.peak = cost.peak.max(cost.held);
    COST.set(cost);
}

pub(crate) fn measure(work: impl FnOnce()) -> Cost {
    COST.set(NOTHING);
    work();
    COST.get()
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code, reason = "an allocator cannot be written without it")]
// SAFETY: Every call goes on to the system's allocator as it is, and the counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(|cost| {
            cost.allocated += layout.size() as u64;
            cost.held += layout.size() as i64;
        });
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(|cost| cost.held -= layout.size() as i64);
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// A disk or a file whose traffic is counted. It skips syncs, which these tests do not need.
pub(crate) struct Metered<T>(pub(crate) T);

impl<D: Disk> Disk for Metered<D> {
    fn path(&self) -> &Path {
        self.0.path()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(Metered(self.0.open(name, access)?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn capacity_bytes(&self) -> u64 {
        self.0.capacity_bytes()
    }

    fn random(&self) -> u64 {
        self.0.random()
    }
}

impl DiskFile for Metered<Box<dyn DiskFile>> {
    fn sector_bytes(&self) -> u64 {
        self.0.sector_bytes()
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        count(|cost| cost.read += buffer.len() as u64);
        self.0.read(offset, buffer)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        count(|cost| cost.written += bytes.len() as u64);
        self.0.write(offset, bytes)
    }

    fn drop_from_cache(&self, offset: u64, bytes: u64) {
        count(|cost| cost.uncached += bytes);
        self.0.drop_from_cache(offset, bytes);
    }

    fn resize(&self, bytes: u64) -> io::Result<()> {
        self.0.resize(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
