//! How far an engine has come in the log, and the note that says so in each checkpoint.

use std::io;

use openraft::alias::{SnapshotMetaOf, StoredMembershipOf};
use serde::{Deserialize, Serialize};
use weirmq_core::Timestamp;
use weirmq_engine::Storage;

use crate::entry::{EntryId, Members, malformed};
use crate::raft_types::Types;

/// A place in the log that is inside no batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// The entry before it.
    pub(crate) entry: Option<EntryId>,
    /// The number of the last part that has counted.
    pub(crate) part: u64,
    /// The time of the last batch.
    pub(crate) at: Timestamp,
}

/// What makes a checkpoint a Raft snapshot. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Note {
    pub(crate) position: Position,
    /// With the entry that named them.
    pub(crate) members: Option<(EntryId, Members)>,
}

impl Note {
    /// That of the last checkpoint.
    pub(crate) fn stored(storage: &Storage) -> io::Result<Self> {
        Self::decode(storage.note())
    }

    pub(crate) fn decode(bytes: Option<Vec<u8>>) -> io::Result<Self> {
        bytes.map_or_else(|| Ok(Self::default()), |bytes| postcard::from_bytes(&bytes).map_err(malformed))
    }

    pub(crate) fn into_meta(self) -> SnapshotMetaOf<Types> {
        let stored =
            |(id, members): (EntryId, Members)| StoredMembershipOf::<Types>::new(Some(id.into()), members.into());
        SnapshotMetaOf::<Types> {
            last_log_id: self.position.entry.map(Into::into),
            last_membership: self.members.map(stored).unwrap_or_default(),
        }
    }
}
