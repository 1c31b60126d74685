//! A directory in memory that loses what a power cut would, and fails on demand.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use fastrand::Rng;

use super::contents::Contents;
use crate::{Access, Disk, DiskFile, lock};

type Inode = Arc<Mutex<Contents>>;
type Names = BTreeMap<String, Inode>;

/// A bug for the disk to act out, so that a simulator can show that it would catch it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// Syncs of files whose name starts so do nothing: `"journal"`, `"segment"`, `"timers"`, `"manifest"`, or `""`.
    IgnoreSync(&'static str),
    /// Files are deleted before the rename of the manifest that frees them is durable.
    DeleteEarly,
}

/// Takes `from` away from a file, gives it `to`, or both at once.
struct Relink {
    inode: Inode,
    from: Option<String>,
    to: Option<String>,
}

impl Relink {
    fn apply(&self, names: &mut Names) {
        if let Some(from) = &self.from
            && names.get(from).is_some_and(|inode| Arc::ptr_eq(inode, &self.inode))
        {
            names.remove(from);
        }
        names.extend(self.to.clone().map(|to| (to, self.inode.clone())));
    }
}

#[derive(Default)]
struct State {
    rng: Rng,
    sector_bytes: u64,
    names: Names,
    durable_names: Names,
    unsynced: Vec<Relink>,
    operations: u64,
    /// The count of operations from which all fail.
    down_from: Option<u64>,
    write_failures: f64,
    sync_failures: f64,
    capacity_bytes: Option<u64>,
    flaw: Option<Flaw>,
}

impl State {
    fn check_up(&self) -> io::Result<()> {
        match self.down_from {
            Some(from) if self.operations > from => Err(io::Error::other("the power is off")),
            _ => Ok(()),
        }
    }

    /// Counts an operation that changes the disk, and fails it with the given probability.
    fn admit(&mut self, failures: f64) -> io::Result<()> {
        self.operations += 1;
        self.check_up()?;
        if failures > 0.0 && self.rng.f64() < failures { Err(io::Error::other("a simulated fault")) } else { Ok(()) }
    }

    fn used_bytes(&self) -> u64 {
        self.names.values().map(|inode| lock(inode).current.len() as u64).sum()
    }

    fn admit_growth(&self, inode: &Inode, end: u64) -> io::Result<()> {
        let growth = end.saturating_sub(lock(inode).current.len() as u64);
        match self.capacity_bytes {
            Some(bytes) if growth > 0 && self.used_bytes() + growth > bytes => Err(io::ErrorKind::StorageFull.into()),
            _ => Ok(()),
        }
    }

    fn find(&self, name: &str) -> io::Result<Inode> {
        self.names.get(name).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn relink(&mut self, inode: Inode, from: Option<&str>, to: Option<&str>) {
        let relink = Relink { inode, from: from.map(Into::into), to: to.map(Into::into) };
        relink.apply(&mut self.names);
        if to.is_none() && self.flaw == Some(Flaw::DeleteEarly) {
            relink.apply(&mut self.durable_names);
        }
        self.unsynced.push(relink);
    }
}

/// A simulated disk. Its clones are the same disk.
#[derive(Clone)]
pub struct FakeDisk(Arc<Mutex<State>>);

impl FakeDisk {
    /// An empty disk that works, with a sector size that the seed picks.
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let sector_bytes = if rng.u8(..4) == 0 { 4096 } else { 512 };
        Self(Arc::new(Mutex::new(State { rng, sector_bytes, ..State::default() })))
    }

    /// Cuts the power and restores it. Unsynced writes and changes of names are dropped, torn and reordered.
    pub fn crash(&self) {
        let state = &mut *lock(&self.0);
        for relink in state.unsynced.drain(..) {
            if state.rng.bool() {
                relink.apply(&mut state.durable_names);
            }
        }
        for inode in state.durable_names.values() {
            lock(inode).lose_power(&mut state.rng, state.sector_bytes as usize);
        }
        // A rename that outlived the one before it leaves a file with two names, which must not stay joined.
        let copy = |inode: &Inode| Arc::new(Mutex::new(Contents::durable(lock(inode).current.clone())));
        state.durable_names.values_mut().for_each(|inode| *inode = copy(inode));
        state.names = state.durable_names.clone();
        state.down_from = None;
    }

    /// Makes the disk work again as after `kill -9`: nothing is lost, and what was unsynced still is.
    pub fn revive(&self) {
        lock(&self.0).down_from = None;
    }

    /// Lets so many more changes and syncs through. All after them fails, until [`crash`](Self::crash) or
    /// [`revive`](Self::revive).
    pub fn crash_after(&self, operations: u64) {
        let mut state = lock(&self.0);
        state.down_from = Some(state.operations + operations);
    }

    /// Whether an operation has failed because of [`crash_after`](Self::crash_after).
    pub fn is_down(&self) -> bool {
        lock(&self.0).check_up().is_err()
    }

    /// How many changes and syncs have been tried.
    pub fn operations(&self) -> u64 {
        lock(&self.0).operations
    }

    /// Makes each change fail with this probability. A failed write may have written a part.
    pub fn fail_writes(&self, probability: f64) {
        lock(&self.0).write_failures = probability;
    }

    /// Makes each sync fail with this probability. What a file's failed sync covered is left as by a power cut.
    pub fn fail_syncs(&self, probability: f64) {
        lock(&self.0).sync_failures = probability;
    }

    /// Limits the sum of the files' sizes.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        lock(&self.0).capacity_bytes = bytes;
    }

    /// The sum of the files' sizes.
    pub fn used_bytes(&self) -> u64 {
        lock(&self.0).used_bytes()
    }

    /// Acts out a bug from now on, or stops.
    pub fn set_flaw(&self, flaw: Option<Flaw>) {
        lock(&self.0).flaw = flaw;
    }

    /// A copy of every file.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        lock(&self.0).names.iter().map(|(name, inode)| (name.clone(), lock(inode).current.clone())).collect()
    }

    /// Replaces or creates a file, durably and without fail. Those who have the old one open keep it.
    pub fn put(&self, name: &str, bytes: Vec<u8>) {
        let (mut state, inode) = (lock(&self.0), Arc::new(Mutex::new(Contents::durable(bytes))));
        state.durable_names.insert(name.into(), inode.clone());
        state.names.insert(name.into(), inode);
    }

    fn admit_write(&self) -> io::Result<()> {
        let state = &mut *lock(&self.0);
        state.admit(state.write_failures)
    }
}

impl Disk for FakeDisk {
    fn path(&self) -> &Path {
        Path::new("fake")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let state = lock(&self.0);
        state.check_up().map(|()| state.names.keys().cloned().collect())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        let state = &mut *lock(&self.0);
        state.check_up()?;
        if access != Access::Read && !state.names.contains_key(name) {
            state.admit(state.write_failures)?;
            state.relink(Inode::default(), None, Some(name));
        }
        Ok(Box::new(FakeFile {
            disk: self.clone(),
            inode: state.find(name)?,
            access,
            sector_bytes: state.sector_bytes,
        }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.admit_write()?;
        let mut state = lock(&self.0);
        state.find(from).map(|inode| state.relink(inode, Some(from), Some(to)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.admit_write()?;
        let mut state = lock(&self.0);
        state.find(name).map(|inode| state.relink(inode, Some(name), None))
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *lock(&self.0);
        state.admit(state.sync_failures)?;
        let is_manifest = |relink: &mut Relink| relink.to.as_deref() == Some("manifest");
        let held_back = state.unsynced.pop_if(|last| state.flaw == Some(Flaw::DeleteEarly) && is_manifest(last));
        state.unsynced.drain(..).for_each(|relink| relink.apply(&mut state.durable_names));
        state.unsynced.extend(held_back);
        Ok(())
    }

    fn capacity_bytes(&self) -> u64 {
        lock(&self.0).capacity_bytes.unwrap_or(u64::MAX)
    }

    fn random(&self) -> u64 {
        lock(&self.0).rng.u64(..)
    }
}

struct FakeFile {
    disk: FakeDisk,
    inode: Inode,
    access: Access,
    sector_bytes: u64,
}

impl DiskFile for FakeFile {
    fn sector_bytes(&self) -> u64 {
        self.sector_bytes
    }

    fn size(&self) -> io::Result<u64> {
        Ok(lock(&self.inode).current.len() as u64)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        lock(&self.disk.0).check_up()?;
        let contents = lock(&self.inode);
        let bytes = contents.current.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        bytes.map(|bytes| buffer.copy_from_slice(bytes)).ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let aligned =
            [offset, bytes.len() as u64, bytes.as_ptr().addr() as u64].iter().all(|n| n % self.sector_bytes == 0);
        assert!(
            self.access == Access::Write || self.access == Access::Sectors && aligned,
            "a real disk refuses this write"
        );
        let state = &mut *lock(&self.disk.0);
        state.check_up()?;
        state.admit_growth(&self.inode, offset + bytes.len() as u64)?;
        let admitted = state.admit(state.write_failures);
        let length = if admitted.is_ok() { bytes.len() } else { state.rng.usize(..=bytes.len()) };
        lock(&self.inode).write(offset as usize, &bytes[..length]);
        admitted
    }

    fn resize(&self, bytes: u64) -> io::Result<()> {
        self.disk.admit_write()?;
        lock(&self.disk.0).admit_growth(&self.inode, bytes)?;
        lock(&self.inode).resize(bytes as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *lock(&self.disk.0);
        if let Err(error) = state.admit(state.sync_failures) {
            if state.check_up().is_ok() {
                lock(&self.inode).lose_power(&mut state.rng, self.sector_bytes as usize);
            }
            return Err(error);
        }
        let named = |prefix| {
            state.names.iter().any(|(name, inode)| name.starts_with(prefix) && Arc::ptr_eq(inode, &self.inode))
        };
        if !matches!(state.flaw, Some(Flaw::IgnoreSync(prefix)) if named(prefix)) {
            lock(&self.inode).sync();
        }
        Ok(())
    }
}
