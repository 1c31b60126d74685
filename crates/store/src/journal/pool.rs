//! Journal files ahead of the writer: zero-filled or recycled in the background, so that a sync changes no metadata.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::frame::{FileHeader, JournalFile};
use crate::disk::{Access, Aligned, Handle, PAGE};
use crate::format::Name;
use crate::reserve::Claim;
use crate::volume::Volume;
use crate::{Result, lock};

/// Zeros written at once. The journal's own syncs queue behind them, so this is small.
const FILL_BYTES: u64 = 256 << 10;
/// Batches of this size get no zeros ahead, which would cost more than the change of metadata that they spare a sync.
const LARGE_BATCH_BYTES: u64 = 128 << 10;
/// The most retired files that are kept for recycling.
const MAX_RETIRED: u64 = 10;

/// The journal's files, shared by the writer, the allocator and the archive.
pub(crate) struct JournalPool {
    pub(super) volume: Arc<Volume>,
    files: Mutex<Files>,
    /// The next file's number. It is held while that file is made ready, so numbers become durable in order.
    next_number: Mutex<u64>,
    next_spare: AtomicU64,
    free_bytes: AtomicU64,
    written_bytes: AtomicU64,
    /// A moving average.
    batch_bytes: AtomicU64,
    /// No file from this one on is retired.
    kept_from: AtomicU64,
}

#[derive(Default)]
struct Files {
    /// Number and size of each file from the last checkpoint's on.
    active: VecDeque<(u64, u64)>,
    /// Those that the writer has not taken yet.
    ready: VecDeque<JournalFile>,
    /// Number and size of files that a checkpoint has made needless.
    retired: Vec<(u64, u64)>,
    /// The last checkpoint needs no file before this one.
    needed_from: u64,
}

impl JournalPool {
    /// Takes over the files `numbers`, of which the writer continues in `current`. With none, it makes the first.
    pub(crate) fn open(volume: &Arc<Volume>, numbers: &[u64], current: u64) -> Result<Self> {
        let pool = Self {
            volume: volume.clone(),
            files: Mutex::default(),
            next_number: Mutex::new(numbers.last().map_or(current, |last| last + 1)),
            next_spare: AtomicU64::new(1),
            free_bytes: AtomicU64::new(0),
            written_bytes: AtomicU64::new(0),
            batch_bytes: AtomicU64::new(0),
            kept_from: AtomicU64::new(u64::MAX),
        };
        for &number in numbers {
            if number > current && JournalFile::is_empty(&volume.directory, number)? {
                let spare = pool.allocate_urgently(0)?;
                pool.enlist(&mut { number }, spare)?;
            } else {
                pool.take_over(number, current)?;
            }
        }
        if numbers.is_empty() {
            let mut spare = pool.allocate(pool.file_bytes(), Claim::Journal)?;
            while spare.fill(&mut Aligned::default())? {}
            pool.enlist(&mut lock(&pool.next_number), spare)?;
        }
        Ok(pool)
    }

    fn take_over(&self, number: u64, current: u64) -> Result<()> {
        let Volume { directory, reserve, .. } = &*self.volume;
        let mut file = JournalFile::open(directory, number)?;
        let is_cut_short = file.is_cut_short();
        file.handle = directory.open(Name::Journal(number), Access::Sectors)?;
        if is_cut_short {
            reserve.spend(Claim::Journal, || file.handle.resize(file.header.bytes))?;
        }
        // After a killed process, recovery may have read batches that are not durable yet.
        if is_cut_short || number <= current {
            file.handle.sync()?;
        }
        let mut files = lock(&self.files);
        files.active.push_back((number, file.header.bytes));
        if number >= current {
            self.free_bytes.fetch_add(file.header.bytes - PAGE, Relaxed);
            files.ready.push_back(file);
        }
        Ok(())
    }

    /// The size of a new file. It grows with the traffic, so that a quiet broker stays small.
    fn file_bytes(&self) -> u64 {
        let wanted = self.written_bytes.load(Relaxed).min(self.volume.options.journal_file_bytes);
        whole_file_bytes(wanted.max(self.volume.options.first_journal_file_bytes))
    }

    pub(super) fn is_low(&self) -> bool {
        self.free_bytes.load(Relaxed) < 2 * self.file_bytes()
    }

    /// Notes that `used_bytes` of the room are gone, `written_bytes` of them to a new batch.
    pub(super) fn consume(&self, used_bytes: u64, written_bytes: u64) {
        self.free_bytes.fetch_sub(used_bytes, Relaxed);
        self.written_bytes.fetch_add(written_bytes, Relaxed);
        self.batch_bytes.store((7 * self.batch_bytes.load(Relaxed) + written_bytes) / 8, Relaxed);
    }

    /// The writer's next file. If the allocator is behind, it is made here, without the zero-filling.
    pub(super) fn take(&self, wanted_bytes: u64) -> Result<JournalFile> {
        loop {
            if let Some(file) = lock(&self.files).ready.pop_front() {
                return Ok(file);
            }
            let mut number = lock(&self.next_number);
            if lock(&self.files).ready.is_empty() {
                let spare = self.recycle()?.map_or_else(|| self.allocate_urgently(wanted_bytes), Ok)?;
                self.enlist(&mut number, spare)?;
            }
        }
    }

    fn allocate_urgently(&self, wanted_bytes: u64) -> Result<Spare> {
        let bytes =
            wanted_bytes.min(self.volume.options.journal_file_bytes).next_multiple_of(PAGE).max(self.file_bytes());
        match self.allocate(bytes, Claim::None) {
            Err(error) if error.is_full() => {
                self.allocate(whole_file_bytes(self.volume.options.first_journal_file_bytes), Claim::Journal)
            }
            spare => spare,
        }
    }

    fn allocate(&self, bytes: u64, claim: Claim) -> Result<Spare> {
        let name = Name::Spare(self.next_spare.fetch_add(1, Relaxed));
        let allocated = self.volume.reserve.spend(claim, || {
            let handle = self.volume.directory.open(name, Access::Sectors)?;
            handle.resize(bytes)?;
            Ok(Spare { name, handle, bytes, filled_bytes: 0 })
        });
        allocated.or_else(|error| self.volume.directory.remove(name).and(Err(error)))
    }

    fn recycle(&self) -> Result<Option<Spare>> {
        let Some((number, bytes)) = self.take_needless() else { return Ok(None) };
        let name = Name::Journal(number);
        Ok(Some(Spare { name, handle: self.volume.directory.open(name, Access::Sectors)?, bytes, filled_bytes: bytes }))
    }

    /// A file that was kept past its checkpoint is not retired before the next, and may be needed sooner.
    fn take_needless(&self) -> Option<(u64, u64)> {
        let mut files = lock(&self.files);
        let end = files.needed_from.min(self.kept_from.load(Relaxed));
        let is_needless = |&mut (number, bytes): &mut _| number < end && self.is_worth_recycling(bytes);
        files.retired.pop().or_else(|| files.active.pop_front_if(is_needless))
    }

    fn is_worth_recycling(&self, bytes: u64) -> bool {
        2 * bytes > self.file_bytes()
    }

    /// Makes `spare` the journal's next file.
    fn enlist(&self, next_number: &mut u64, spare: Spare) -> Result<()> {
        let Spare { name, handle, bytes, .. } = spare;
        let (number, header) = (*next_number, FileHeader { salt: self.volume.directory.disk.random(), bytes });
        let mut page = Aligned::default();
        let page = page.get(PAGE as usize);
        page.copy_from_slice(&header.encode(number));
        let renamed = self.volume.reserve.spend(Claim::Journal, || {
            handle.write(0, page)?;
            handle.sync()?;
            self.volume.directory.rename(name, Name::Journal(number))
        });
        renamed.or_else(|error| self.volume.directory.remove(name).and(Err(error)))?;
        self.volume.directory.sync()?;
        *next_number += 1;
        self.free_bytes.fetch_add(bytes - PAGE, Relaxed);
        let handle = handle.renamed(self.volume.directory.path_of(Name::Journal(number)));
        let mut files = lock(&self.files);
        files.active.push_back((number, bytes));
        files.ready.push_back(JournalFile { number, header, handle });
        Ok(())
    }

    pub(super) fn keep_from(&self, number: u64) {
        self.kept_from.store(number, Relaxed);
    }

    /// Whether there are files to [give up](Self::retire_before).
    pub(crate) fn can_retire_before(&self, number: u64) -> bool {
        lock(&self.files).active.front().is_some_and(|file| file.0 < number.min(self.kept_from.load(Relaxed)))
    }

    /// Gives up the files before `number`. About as much as there was of them is kept to be recycled; returns the rest.
    pub(crate) fn retire_before(&self, number: u64) -> Vec<Name> {
        let mut files = lock(&self.files);
        let count_before = |end| files.active.iter().take_while(|file| file.0 < end).count();
        let (passed, count) = (count_before(number), count_before(number.min(self.kept_from.load(Relaxed))));
        files.needed_from = number;
        let mut candidates = std::mem::take(&mut files.retired);
        candidates.extend(files.active.drain(..count));
        // On a full disk, space is worth more to the reserve.
        let keep = if self.volume.reserve.is_short() { 1 } else { MAX_RETIRED.min(2 * passed as u64) };
        let mut needless = Vec::new();
        for (number, bytes) in candidates {
            if (files.retired.len() as u64) < keep && self.is_worth_recycling(bytes) {
                files.retired.push((number, bytes));
            } else {
                needless.push(Name::Journal(number));
            }
        }
        needless
    }

    pub(crate) fn bytes(&self) -> u64 {
        let files = lock(&self.files);
        files.active.iter().chain(&files.retired).map(|file| file.1).sum()
    }
}

/// A journal file is whole pages: its header, and at least one for frames.
fn whole_file_bytes(bytes: u64) -> u64 {
    bytes.next_multiple_of(PAGE).max(2 * PAGE)
}

/// A file on its way into the journal.
struct Spare {
    name: Name,
    handle: Handle,
    bytes: u64,
    filled_bytes: u64,
}

impl Spare {
    /// Writes some more zeros, and returns whether any remain to be written.
    fn fill(&mut self, zeros: &mut Aligned) -> Result<bool> {
        let bytes = FILL_BYTES.min(self.bytes - self.filled_bytes);
        if bytes > 0 {
            self.handle.write(self.filled_bytes, zeros.get(bytes as usize))?;
            self.filled_bytes += bytes;
        }
        Ok(self.filled_bytes < self.bytes)
    }
}

/// Keeps room ahead of the journal's writer, and the reserve whole.
pub struct Allocator {
    pool: Arc<JournalPool>,
    filling: Option<Spare>,
    zeros: Aligned,
    /// How much the journal had written at the last [pause](Self::note_pause), and at the one before.
    written_at_pauses: [Option<u64>; 2],
}

impl Allocator {
    pub(crate) fn new(pool: Arc<JournalPool>) -> Self {
        Self { pool, filling: None, zeros: Aligned::default(), written_at_pauses: [None; 2] }
    }

    /// Says that a while has passed. If the journal stays still between two such calls, [`top_up`](Self::top_up)
    /// makes all the room that a burst would call for, since zeros that are written during one slow its syncs.
    pub fn note_pause(&mut self) {
        self.written_at_pauses = [Some(self.pool.written_bytes.load(Relaxed)), self.written_at_pauses[0]];
    }

    fn is_journal_still(&self) -> bool {
        self.written_at_pauses == [Some(self.pool.written_bytes.load(Relaxed)); 2]
    }

    fn wants_zeros(&self) -> bool {
        self.is_journal_still() || self.pool.batch_bytes.load(Relaxed) < LARGE_BATCH_BYTES
    }

    /// The size of the file that is wanted next, if any is.
    fn wanted_bytes(&self) -> Option<u64> {
        let (pool, largest) = (&self.pool, whole_file_bytes(self.pool.volume.options.journal_file_bytes));
        match pool.is_low() {
            true => Some(pool.file_bytes()),
            false => (self.is_journal_still() && pool.free_bytes.load(Relaxed) < largest / 2 * 5).then_some(largest),
        }
    }

    /// Does one bounded step, and returns whether there is more to do.
    ///
    /// An error that [`is_full`](crate::Error::is_full) is the early sign of a full disk: the journal and checkpoints
    /// can go on for a while, on the room and the reserve. Once a call succeeds again, the reserve is whole.
    pub fn top_up(&mut self) -> Result<bool> {
        self.pool.volume.reserve.restore()?;
        match self.prepare_file() {
            Err(error) if error.is_full() && !self.pool.is_low() => Ok(false),
            prepared => prepared.map(|()| self.filling.is_some() || self.wanted_bytes().is_some()),
        }
    }

    fn prepare_file(&mut self) -> Result<()> {
        let pool = &self.pool;
        let mut spare = match (self.filling.take(), self.wanted_bytes()) {
            (Some(spare), _) => spare,
            (None, Some(bytes)) => pool.recycle()?.map_or_else(|| pool.allocate(bytes, Claim::None), Ok)?,
            (None, None) => return Ok(()),
        };
        let needs_more_zeros = if self.wants_zeros() { spare.fill(&mut self.zeros) } else { Ok(false) };
        match needs_more_zeros {
            Ok(true) => self.filling = Some(spare),
            Ok(false) => {
                self.zeros = Aligned::default();
                pool.enlist(&mut lock(&pool.next_number), spare)?;
            }
            Err(error) => return pool.volume.directory.remove(spare.name).and(Err(error)),
        }
        Ok(())
    }
}
