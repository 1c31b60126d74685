//! The journal's writer: atomic batches, appended to files that were allocated ahead.

mod afresh;
mod frame;
mod pieces;
mod pool;
mod reader;
mod scan;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::afresh::begin_afresh;
use self::frame::{HEAD_BYTES, Head, JournalFile};
use self::pieces::Pieces;
pub use self::pool::Allocator;
pub(crate) use self::pool::JournalPool;
pub use self::reader::JournalReader;
pub(crate) use self::scan::Scan;
use crate::disk::{Aligned, PAGE};
use crate::reserve::Claim;
use crate::{Damage, Error, Result};

/// Each stays open until it is synced.
const MAX_UNSYNCED_FILES: usize = 32;

/// A point in the journal, between two batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    /// The number of the batch before it.
    index: u64,
    pub(crate) file: u64,
    pub(crate) offset: u64,
    /// The checksum of the last frame's head.
    link: u32,
}

impl Mark {
    pub(crate) const START: Self = Self { index: 0, file: 1, offset: PAGE, link: 0 };

    /// Whether a mark from a file can be counted on from without overflow.
    pub(crate) fn is_plausible(&self) -> bool {
        self.index.max(self.file).max(self.offset) < u64::MAX / 2
    }

    /// How many batches come before this point.
    pub fn index(&self) -> u64 {
        self.index
    }
}

/// Appends batches and syncs them.
pub struct Journal {
    pool: Arc<JournalPool>,
    /// The files with unsynced frames, the one being written, and any taken ahead for a large batch.
    files: VecDeque<JournalFile>,
    end: Mark,
    synced_index: u64,
    attempt: u32,
    bytes_since_mark: u64,
    sync_failed: bool,
    buffer: Aligned,
    repairs: Vec<Damage>,
}

impl Journal {
    /// Continues after `end`, up to which all is synced and `tail_bytes` follow the last checkpoint.
    pub(crate) fn resume(pool: Arc<JournalPool>, end: Mark, tail_bytes: u64, repairs: Vec<Damage>) -> Result<Self> {
        let file = pool.take(0)?;
        let offset = end.offset.next_multiple_of(file.handle.sector_bytes());
        pool.consume(offset - PAGE, 0);
        Ok(Self {
            files: VecDeque::from([file]),
            end: Mark { offset, ..end },
            synced_index: end.index,
            attempt: pool.volume.directory.disk.random() as u32,
            bytes_since_mark: tail_bytes,
            sync_failed: false,
            buffer: Aligned::default(),
            repairs,
            pool,
        })
    }

    /// The files that recovery found cut short, and has filled up. Batches at the journal's end may be lost with what
    /// they lacked, so the caller should report them.
    #[doc(hidden)]
    pub fn repairs(&self) -> &[Damage] {
        &self.repairs
    }

    /// Appends one batch, which recovery replays whole or not at all. An empty one is not replayed.
    ///
    /// After an error that [`is_full`](Error::is_full), nothing counts as written, and the call may be repeated.
    pub fn append(&mut self, records: &[u8]) -> Result<()> {
        self.append_pieces(&[records])
    }

    /// [Appends](Self::append) one batch that lies in several places.
    #[doc(hidden)]
    pub fn append_pieces(&mut self, pieces: &[&[u8]]) -> Result<()> {
        self.refuse_after_failed_sync()?;
        if self.files.len() > MAX_UNSYNCED_FILES {
            self.sync()?;
        }
        self.attempt = self.attempt.wrapping_add(1);
        let (mut at, mut rest, mut first, mut written_bytes) = (self.end, Pieces::new(pieces), true, 0);
        at.index += 1;
        while first || !rest.is_empty() {
            if at.offset >= self.file(at.file).header.bytes {
                if self.files.back().is_some_and(|file| file.number == at.file) {
                    self.files.push_back(self.pool.take(rest.len() as u64)?);
                }
                (at.file, at.offset) = (at.file + 1, PAGE);
            }
            let start = at.offset;
            self.write_frame(&mut at, &mut rest, first)?;
            first = false;
            written_bytes += at.offset - start;
        }
        self.end = at;
        self.bytes_since_mark += written_bytes;
        self.pool.consume(written_bytes, written_bytes);
        Ok(())
    }

    fn file(&self, number: u64) -> &JournalFile {
        &self.files[(number - self.files[0].number) as usize]
    }

    /// Writes as much of `rest` as fits in one frame, and moves `at` past it.
    fn write_frame(&mut self, at: &mut Mark, rest: &mut Pieces<'_>, first: bool) -> Result<()> {
        let file = &self.files[(at.file - self.files[0].number) as usize];
        let space = (file.header.bytes - at.offset).min(self.pool.volume.options.frame_bytes.next_multiple_of(PAGE));
        let used = (HEAD_BYTES + rest.len()).min(space as usize);
        // Padding means that no sector is written twice, so a torn write cannot reach a synced batch.
        let frame = self.buffer.get(used.next_multiple_of(file.handle.sector_bytes() as usize));
        let payload_checksum = rest.move_into(&mut frame[HEAD_BYTES..used]);
        frame[used..].fill(0);
        let head = Head {
            index: at.index,
            synced_index: self.synced_index,
            attempt: self.attempt,
            link: at.link,
            length: (used - HEAD_BYTES) as u32,
            first,
            last: rest.is_empty(),
            payload_checksum,
        };
        at.link = head.encode(file, frame);
        self.pool.volume.reserve.spend(Claim::Journal, || file.handle.write(at.offset, frame))?;
        at.offset += frame.len() as u64;
        Ok(())
    }

    /// Makes every appended batch durable. Any failure is final.
    pub fn sync(&mut self) -> Result<()> {
        self.refuse_after_failed_sync()?;
        if self.synced_index < self.end.index {
            let mut written = self.files.iter().take_while(|file| file.number <= self.end.file);
            written.try_for_each(|file| file.handle.sync()).inspect_err(|_| self.sync_failed = true)?;
            self.files.retain(|file| file.number >= self.end.file);
            self.synced_index = self.end.index;
        }
        Ok(())
    }

    fn refuse_after_failed_sync(&self) -> Result<()> {
        if self.sync_failed {
            let cause = io::Error::other("an earlier sync failed");
            return Err(Error::Sync { path: self.files[0].handle.path(), cause });
        }
        Ok(())
    }

    /// Syncs, and records that it did. Call it last in a clean stop: later damage to the final batch is then
    /// reported, where it would otherwise look like a write that a power cut tore.
    pub fn seal(&mut self) -> Result<()> {
        self.sync()?;
        match self.append(&[]) {
            Err(error) if error.is_full() => Ok(()),
            appended => appended.and_then(|()| self.sync()),
        }
    }

    /// The point after the last batch, for a checkpoint. Call it after [`sync`](Self::sync).
    pub fn mark(&mut self) -> Mark {
        self.bytes_since_mark = 0;
        self.end
    }

    /// The point after the last batch, which may be unsynced.
    #[doc(hidden)]
    pub fn end(&self) -> Mark {
        self.end
    }

    /// Reads what this has synced.
    #[doc(hidden)]
    pub fn reader(&self) -> JournalReader {
        JournalReader { pool: self.pool.clone() }
    }

    /// How much of the journal's files, padding included, has been used since the last [`mark`](Self::mark).
    pub fn bytes_since_mark(&self) -> u64 {
        self.bytes_since_mark
    }

    /// Whether it is time to call [`Allocator::top_up`].
    pub fn wants_room(&self) -> bool {
        self.pool.is_low() || self.pool.volume.reserve.is_short()
    }
}
