//! Reads the blocks of the manifest's log, from one copy or from both.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::log::{Log, tag};
use super::state::StatePlaces;
use crate::catalog::Edit;
use crate::disk::{Access, Directory, Handle, PAGE};
use crate::format::{self, BLOCK_HEAD_BYTES, Name, PREAMBLE_BYTES};
use crate::{Damage, Error, Result};

/// Which of the manifest's two copies are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Copies {
    /// Damage to it is an error.
    First,
    /// The second stands in where the first is damaged.
    Either,
    /// The same, and the second is verified too.
    Both,
}

/// A block of the log.
pub(super) struct Block {
    pub(super) tag: u8,
    pub(super) content: Vec<u8>,
    next_place: u64,
}

pub(super) struct LogReader {
    directory: Directory,
    log: Log,
    copies: Copies,
    files: [Option<Handle>; 2],
    /// What the other copy has made up for, by file and offset.
    damage: BTreeMap<(PathBuf, u64), Damage>,
}

impl LogReader {
    pub(super) fn new(directory: &Directory, log: &Log, copies: Copies) -> Self {
        Self { directory: directory.clone(), log: log.clone(), copies, files: [None, None], damage: BTreeMap::new() }
    }

    pub(super) fn take_damage(&mut self) -> Vec<Damage> {
        std::mem::take(&mut self.damage).into_values().collect()
    }

    /// Reads the whole log, and returns where the state is. `apply` takes the edits, and returns `None` for a bad one.
    pub(super) fn scan(&mut self, mut apply: Option<&mut dyn FnMut(Edit) -> Option<()>>) -> Result<StatePlaces> {
        let (mut state, mut place) = (StatePlaces::default(), self.log.first_place());
        while place < self.log.end_place() {
            let block = self.block(place)?;
            let understood = match (block.tag, &mut apply) {
                (tag::PADDING, _) | (tag::EDITS, None) => Some(()),
                (tag::EDITS, Some(apply)) => apply_all(&block.content, apply),
                (tag, _) => state.note(tag, place),
            };
            understood.ok_or_else(|| self.malformed(place))?;
            place = block.next_place;
        }
        Ok(state)
    }

    pub(super) fn block(&mut self, place: u64) -> Result<Block> {
        let (bytes, start, next_place) = match place.checked_sub(self.log.file_bytes) {
            Some(index) => (self.log.tail.get(index as usize).map_or(Vec::new(), |block| block.to_vec()), 0, place + 1),
            None => {
                let bytes = self.read_copies(place)?;
                let end = place + bytes.len() as u64;
                if end > self.log.file_bytes {
                    return Err(self.malformed(place));
                }
                (bytes, BLOCK_HEAD_BYTES, end)
            }
        };
        let (&tag, content) = bytes[start..].split_first().ok_or_else(|| self.malformed(place))?;
        Ok(Block { tag, content: content.to_vec(), next_place })
    }

    fn read_copies(&mut self, offset: u64) -> Result<Vec<u8>> {
        let first = self.read_copy(0, offset);
        if self.copies == Copies::First || self.copies == Copies::Either && first.is_ok() {
            return first;
        }
        match (first, self.read_copy(1, offset)) {
            (Ok(block), Ok(_)) => Ok(block),
            (Ok(block), Err(Error::Damage(damage))) | (Err(Error::Damage(damage)), Ok(block)) => {
                self.damage.insert((damage.path.clone(), damage.offset), *damage);
                Ok(block)
            }
            (Err(error), _) | (_, Err(error)) => Err(error),
        }
    }

    fn read_copy(&mut self, copy: usize, offset: u64) -> Result<Vec<u8>> {
        let file = match &mut self.files[copy] {
            Some(file) => file,
            empty => empty.insert(self.directory.open(self.log.names()[copy], Access::Read)?),
        };
        if offset == PREAMBLE_BYTES {
            format::check_preamble(file, 0)?;
        }
        format::read_block(file, self.log.number, offset, PAGE / 8)
    }

    /// The file and the offset of the block at `place`, for messages.
    pub(super) fn locate(&self, place: u64) -> (PathBuf, u64) {
        let is_in_files = place < self.log.file_bytes;
        let (name, offset) = if is_in_files { (self.log.names()[0], place) } else { (Name::Manifest, PREAMBLE_BYTES) };
        (self.directory.path_of(name), offset)
    }

    pub(super) fn malformed(&self, place: u64) -> Error {
        let (path, offset) = self.locate(place);
        Error::damage(path, offset, "the block is malformed")
    }
}

fn apply_all(mut bytes: &[u8], apply: &mut dyn FnMut(Edit) -> Option<()>) -> Option<()> {
    while !bytes.is_empty() {
        apply(format::take(&mut bytes)?)?;
    }
    Some(())
}
