//! What tells whether two directories hold the same file.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use crate::disk::{Access, Directory};
use crate::format::Name;
use crate::{Result, lock};

/// So much of a file is read or sent at once.
pub(super) const PIECE_BYTES: usize = 256 << 10;

/// The XXH3-128 of a file.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Digest(pub(super) u128);

/// Reads a whole file. `advance` is told the size of each piece.
pub(super) fn of_file(directory: &Directory, name: Name, advance: &mut dyn FnMut(u64)) -> Result<(u64, Digest)> {
    let (file, mut hasher, mut buffer) =
        (directory.open(name, Access::Read)?, Xxh3Default::new(), vec![0; PIECE_BYTES]);
    for offset in (0..file.opened_bytes()).step_by(PIECE_BYTES) {
        let piece = &mut buffer[..(file.opened_bytes() - offset).min(PIECE_BYTES as u64) as usize];
        file.read(offset, piece)?;
        hasher.update(piece);
        advance(piece.len() as u64);
    }
    Ok((file.opened_bytes(), Digest(hasher.digest128())))
}

/// The digests that earlier backups have worked out, by name and size. An archive never changes bytes that count, and
/// never uses a name again, so none goes stale.
#[derive(Clone, Default)]
pub(crate) struct DigestCache(Arc<Mutex<BTreeMap<(Name, u64), Digest>>>);

impl DigestCache {
    pub(super) fn get(&self, file: (Name, u64)) -> Option<Digest> {
        lock(&self.0).get(&file).copied()
    }

    pub(super) fn put(&self, file: (Name, u64), digest: Digest) {
        lock(&self.0).insert(file, digest);
    }

    pub(super) fn keep_only(&self, files: &[(Name, u64)]) {
        let mut digests = lock(&self.0);
        *digests = files.iter().filter_map(|file| Some((*file, *digests.get(file)?))).collect();
    }
}
