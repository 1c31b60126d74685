//! The manifest's log: blocks of edits and of state, in two equal files and then in the manifest itself.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::format::{Name, PREAMBLE_BYTES};

/// A block's first byte, which says what the rest is.
pub(super) mod tag {
    pub(in crate::manifest) const PADDING: u8 = 0;
    pub(in crate::manifest) const EDITS: u8 = 1;
    /// Forgets the state so far.
    pub(in crate::manifest) const CLEAR_STATE: u8 = 2;
    pub(in crate::manifest) const WHOLE_STATE: u8 = 3;
    /// Begins a run of state entries, whose keys ascend.
    pub(in crate::manifest) const FIRST_ENTRIES: u8 = 4;
    pub(in crate::manifest) const MORE_ENTRIES: u8 = 5;
}

/// What the manifest says of its log.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Log {
    /// Of its files.
    pub(super) number: u64,
    /// How much of them counts. What follows is left from a change that failed. With 0 there are no files.
    pub(super) file_bytes: u64,
    /// Its size when it was last written anew.
    pub(super) base_bytes: u64,
    /// What has been added since, with small blocks counted by what it costs to read them.
    pub(super) added_bytes: u64,
    /// The last blocks, until there are enough to fill a page of the files.
    pub(super) tail: Vec<ByteBuf>,
}

impl Log {
    /// The file that a start reads, and the copy for salvage.
    pub(super) fn names(&self) -> [Name; 2] {
        [Name::ManifestLog(self.number), Name::ManifestCopy(self.number)]
    }

    pub(super) fn files(&self) -> Vec<Name> {
        if self.file_bytes == 0 { Vec::new() } else { self.names().into() }
    }

    /// A block's place is its offset in the files. Those of the tail count on from the files' end.
    pub(super) fn first_place(&self) -> u64 {
        self.file_bytes.min(PREAMBLE_BYTES)
    }

    pub(super) fn end_place(&self) -> u64 {
        self.file_bytes + self.tail.len() as u64
    }

    pub(super) fn is_plausible(&self) -> bool {
        self.number.max(self.file_bytes).max(self.base_bytes).max(self.added_bytes) < u64::MAX / 8
    }
}
