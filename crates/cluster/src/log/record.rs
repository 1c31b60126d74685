//! What a member's journal holds. This is a stored format, and variants may be added at the end.
//!
//! The journal only grows, as that of a single node does. A cut of the log's tail is one more record, so no frame is
//! ever written over, and a crash leaves the log as it was before the cut or after it.

use std::{io, iter};

use serde::{Deserialize, Serialize};

use crate::entry::{Entry, EntryId, malformed};

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Record {
    Entry(Entry),
    /// The entries from this index on are gone.
    Truncated(u64),
    /// A hint, which lets a member that starts alone replay what it knew to be committed.
    Committed(EntryId),
}

/// The records of a journal batch.
pub(super) fn records(mut batch: &[u8]) -> impl Iterator<Item = io::Result<Record>> {
    iter::from_fn(move || {
        let rest = Some(std::mem::take(&mut batch)).filter(|rest| !rest.is_empty())?;
        let taken = postcard::take_from_bytes(rest).map_err(malformed);
        Some(taken.inspect(|(_, rest)| batch = rest).map(|(record, _)| record))
    })
}
