//! The broker's side of a backup.

use std::collections::BTreeMap;
use std::{io, mem};

use xxhash_rust::xxh3::Xxh3Default;

use super::digest::{Digest, DigestCache, PIECE_BYTES};
use super::message::{self, Answer, Request};
use crate::format::{self, Name};
use crate::{Pinned, Result};

/// The files that a backup's directory has.
pub struct Inventory(BTreeMap<(Name, u64), Vec<Digest>>);

impl Inventory {
    /// Reads what [`Target::request`](super::Target::request) has made.
    pub fn parse(mut bytes: &[u8]) -> io::Result<Self> {
        message::read_preamble(&mut bytes)?;
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for (name, size, digest) in message::read::<Request>(&mut bytes)?.held {
            let name = Name::parse(&name).ok_or_else(|| message::invalid("it names a file that no store has"))?;
            files.entry((name, size)).or_default().push(digest);
        }
        Ok(Self(files))
    }
}

/// Turns a checkpoint into the stream that a [`Target`](super::Target) receives. Its files stay while this lasts.
pub struct Sender {
    pinned: Pinned,
    digests: DigestCache,
    inventory: Inventory,
    has_begun: bool,
    /// The place of the present file in the list.
    file: usize,
    reading: Option<Reading>,
}

/// One pass over a file.
struct Reading {
    /// Otherwise the pass is only for the digest.
    is_sent: bool,
    offset: u64,
    hasher: Xxh3Default,
}

impl Reading {
    fn new(is_sent: bool) -> Self {
        Self { is_sent, offset: 0, hasher: Xxh3Default::new() }
    }
}

impl Sender {
    pub(crate) fn new(pinned: Pinned, digests: DigestCache, inventory: Inventory) -> Self {
        digests.keep_only(pinned.names_and_sizes());
        Self { pinned, digests, inventory, has_begun: false, file: 0, reading: None }
    }

    /// The next part of the stream, which takes at most one read of the disk. A failure is the last part.
    pub fn next_part(&mut self) -> Option<Vec<u8>> {
        let (mut part, answer) = if mem::replace(&mut self.has_begun, true) {
            let file = *self.pinned.names_and_sizes().get(self.file)?;
            let answer = self.next_of(file).inspect_err(|_| self.file = usize::MAX);
            (Vec::new(), answer.unwrap_or_else(|error| Answer::Failed(error.to_string())))
        } else {
            (format::preamble(), Answer::Files(self.pinned.files()))
        };
        message::append(&answer, &mut part);
        Some(part)
    }

    fn next_of(&mut self, file @ (name, size): (Name, u64)) -> Result<Answer> {
        let mut reading = match self.reading.take() {
            Some(reading) => reading,
            // Unlike all other files, the manifest is replaced under its name.
            None if name == Name::Manifest || !self.inventory.0.contains_key(&file) => Reading::new(true),
            None => match self.digests.get(file) {
                Some(digest) => return Ok(self.compare(file, digest)),
                None => Reading::new(false),
            },
        };
        let piece = self.pinned.read(self.file, reading.offset, PIECE_BYTES)?;
        reading.hasher.update(&piece);
        reading.offset += piece.len() as u64;
        let is_sent = reading.is_sent;
        if reading.offset < size {
            self.reading = Some(reading);
        } else {
            let digest = Digest(reading.hasher.digest128());
            self.digests.put(file, digest);
            if !is_sent {
                return Ok(self.compare(file, digest));
            }
            self.file += 1;
        }
        Ok(if is_sent { Answer::Bytes(piece.into()) } else { Answer::Busy })
    }

    /// Skips the file if the directory has it, and otherwise begins to send it.
    fn compare(&mut self, file: (Name, u64), digest: Digest) -> Answer {
        if self.inventory.0.get(&file).is_some_and(|held| held.contains(&digest)) {
            self.file += 1;
            return Answer::Held(digest);
        }
        self.reading = Some(Reading::new(true));
        Answer::Busy
    }
}
