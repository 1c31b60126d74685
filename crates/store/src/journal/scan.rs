//! Reading the journal back: its batches in order, and whether they end at a torn tail or at damage.

use std::ops::Range;

use super::Mark;
use super::frame::{CUT_SHORT, HEAD_BYTES, Head, JournalFile};
use crate::disk::{Access, Directory, MIN_SECTOR, PAGE};
use crate::format::{self, Name};
use crate::{Damage, Error, Result};

const WINDOW_BYTES: u64 = 256 << 10;

/// Walks the journal from a mark.
pub(crate) struct Scan {
    directory: Directory,
    /// The journal files from the mark's on, ascending.
    numbers: Vec<u64>,
    file: Option<JournalFile>,
    /// Bytes of `file` read ahead, and their offset.
    window: (u64, Vec<u8>),
    end: Mark,
    /// Where the next frame was looked for last.
    sought: (u64, u64),
    batch: Vec<u8>,
    bytes: u64,
}

impl Scan {
    pub(crate) fn new(directory: &Directory, names: &[Name], from: Mark) -> Self {
        let number = |name: &Name| if let Name::Journal(number) = *name { Some(number) } else { None };
        Self {
            directory: directory.clone(),
            numbers: names.iter().filter_map(number).filter(|&number| number >= from.file).collect(),
            file: None,
            window: (0, Vec::new()),
            end: from,
            sought: (from.file, from.offset),
            batch: Vec::new(),
            bytes: 0,
        }
    }

    pub(crate) fn numbers(&self) -> &[u64] {
        &self.numbers
    }

    /// The size of the files, as far as they can be opened.
    pub(crate) fn file_bytes(&self) -> u64 {
        let files = self.numbers.iter().filter_map(|&number| JournalFile::open(&self.directory, number).ok());
        files.map(|file| file.header.bytes).sum()
    }

    /// The files that are shorter than they were made. What they lack is read as never written.
    pub(crate) fn cut_files(&self) -> Result<Vec<Damage>> {
        let mut cut = Vec::new();
        for &number in &self.numbers {
            let length = match JournalFile::open(&self.directory, number) {
                Ok(file) => file.is_cut_short().then(|| file.handle.opened_bytes()),
                Err(error) if error.is_damage() => JournalFile::is_empty(&self.directory, number)?.then_some(0),
                Err(error) => return Err(error),
            };
            let path = self.directory.path_of(Name::Journal(number));
            cut.extend(length.map(|length| Damage::new(path, length, CUT_SHORT.into())));
        }
        Ok(cut)
    }

    /// The format version of the first file, if there is one.
    pub(crate) fn first_version(&self) -> Result<Option<u32>> {
        let version = |&number| format::check_preamble(&self.directory.open(Name::Journal(number), Access::Read)?, 0);
        self.numbers.first().map(version).transpose()
    }

    /// The point after the last batch returned.
    pub(crate) fn end(&self) -> Mark {
        self.end
    }

    /// How much of the files the returned batches take.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The next batch, or `None` at the journal's end or its torn tail.
    pub(crate) fn next(&mut self) -> Result<Option<&[u8]>> {
        if self.read_batch()? {
            return Ok(Some(&self.batch));
        }
        let missing = self.end.index.saturating_add(1);
        let later = self.numbers.iter().copied().filter(|&number| number >= self.end.file);
        if let Some(gap) = (self.end.file..).zip(later).find(|(expected, found)| expected != found) {
            return Err(Error::damage(self.directory.path_of(Name::Journal(gap.0)), 0, "the file is missing"));
        }
        // Writes that no sync covered can land in any order, so an intact later frame proves nothing by itself.
        if self.find(|head| head.synced_index >= missing, false)?.is_some() {
            return Err(self.lost_batch());
        }
        Ok(None)
    }

    /// The next batch, which is known to have been synced, and the point after it.
    pub(super) fn next_synced(&mut self) -> Result<(Mark, &[u8])> {
        if self.read_batch()? { Ok((self.end, &self.batch)) } else { Err(self.lost_batch()) }
    }

    fn lost_batch(&self) -> Error {
        let (missing, (number, offset)) = (self.end.index.saturating_add(1), self.sought);
        let problem = format!("batch {missing} was synced, and is no longer intact");
        Error::damage(self.directory.path_of(Name::Journal(number)), offset, problem)
    }

    /// After damage, moves on to the next batch that begins intact. Returns whether there is one.
    pub(crate) fn skip_damage(&mut self) -> Result<bool> {
        let missing = self.end.index.saturating_add(1);
        let Some((file, offset, head)) = self.find(|head| head.first && head.index > missing, true)? else {
            return Ok(false);
        };
        self.end = Mark { index: head.index - 1, file, offset, link: head.link };
        Ok(true)
    }

    fn read_batch(&mut self) -> Result<bool> {
        let (mut at, mut bytes) = (self.end, 0);
        self.batch.clear();
        loop {
            self.sought = (at.file, at.offset);
            let Some(head) = self.read_frame(&mut at, bytes == 0)? else { return Ok(false) };
            bytes += (HEAD_BYTES as u64 + u64::from(head.length)).next_multiple_of(MIN_SECTOR);
            if head.last {
                self.end = Mark { index: head.index, ..at };
                self.bytes += bytes;
                return Ok(true);
            }
        }
    }

    /// Adds the frame after `at` to the batch, and moves `at` past it.
    fn read_frame(&mut self, at: &mut Mark, first: bool) -> Result<Option<Head>> {
        let file_bytes = self.open(at.file)?.header.bytes;
        if !(PAGE..=file_bytes).contains(&at.offset) || !at.offset.is_multiple_of(MIN_SECTOR) {
            return Err(self.open(at.file)?.handle.damage(at.offset, "the manifest points outside the file"));
        }
        // The writer pads to its disk's sector, which may have been any size up to a page.
        let mut offsets = [1, 2, 4, 8].map(|sectors| at.offset.next_multiple_of(sectors * MIN_SECTOR)).to_vec();
        offsets.dedup();
        for offset in offsets {
            let (number, offset) = if offset < file_bytes { (at.file, offset) } else { (at.file + 1, PAGE) };
            if !self.numbers.contains(&number) || number > at.file && JournalFile::is_empty(&self.directory, number)? {
                break;
            }
            if self.sought.1 == file_bytes && self.sought.0 == at.file {
                self.sought = (number, offset);
            }
            let Some((head, checksum)) = self.head_at(number, offset)? else { continue };
            if head.link != at.link || Some(head.index) != at.index.checked_add(1) || head.first != first {
                continue;
            }
            self.sought = (number, offset);
            let payload = offset + HEAD_BYTES as u64..offset + HEAD_BYTES as u64 + u64::from(head.length);
            if payload.end > self.open(number)?.header.bytes {
                break;
            }
            let held = self.fetch(number, payload.clone())?;
            if crc32fast::hash(&self.window.1[held.clone()]) != head.payload_checksum {
                break;
            }
            self.batch.extend_from_slice(&self.window.1[held]);
            *at = Mark {
                index: at.index,
                file: number,
                offset: payload.end.next_multiple_of(MIN_SECTOR),
                link: checksum,
            };
            return Ok(Some(head));
        }
        Ok(None)
    }

    /// The first intact head after the last batch that `wanted` accepts, with its file and offset.
    fn find(&mut self, wanted: impl Fn(&Head) -> bool, skip_damage: bool) -> Result<Option<(u64, u64, Head)>> {
        for number in self.numbers.clone().into_iter().filter(|&number| number >= self.end.file).collect::<Vec<_>>() {
            if JournalFile::is_empty(&self.directory, number)? {
                continue;
            }
            let file_bytes = match self.open(number) {
                Err(error) if skip_damage && error.is_damage() => continue,
                file => file.map(|file| file.header.bytes.min(file.handle.opened_bytes().max(PAGE)))?,
            };
            let start = if number == self.end.file { self.end.offset.clamp(PAGE, file_bytes) } else { PAGE };
            for offset in (start.next_multiple_of(MIN_SECTOR)..file_bytes).step_by(MIN_SECTOR as usize) {
                if let Some((head, _)) = self.head_at(number, offset)?.filter(|(head, _)| wanted(head)) {
                    return Ok(Some((number, offset, head)));
                }
            }
        }
        Ok(None)
    }

    fn head_at(&mut self, number: u64, offset: u64) -> Result<Option<(Head, u32)>> {
        let held = self.fetch(number, offset..offset + HEAD_BYTES as u64)?;
        Ok(self.file.as_ref().and_then(|file| Head::decode(file, &self.window.1[held])))
    }

    fn open(&mut self, number: u64) -> Result<&JournalFile> {
        let file = match self.file.take().filter(|file| file.number == number) {
            Some(file) => file,
            None => {
                self.window.1.clear();
                JournalFile::open(&self.directory, number)?
            }
        };
        Ok(self.file.insert(file))
    }

    /// Brings `range` of a file into the window, and returns where it is there.
    fn fetch(&mut self, number: u64, range: Range<u64>) -> Result<Range<usize>> {
        let end = range.end.max((range.start + WINDOW_BYTES).min(self.open(number)?.header.bytes));
        if range.start < self.window.0 || range.end > self.window.0 + self.window.1.len() as u64 {
            let mut bytes = std::mem::take(&mut self.window.1);
            bytes.resize((end - range.start) as usize, 0);
            self.open(number)?.read(range.start, &mut bytes)?;
            self.window = (range.start, bytes);
        }
        Ok((range.start - self.window.0) as usize..(range.end - self.window.0) as usize)
    }
}
