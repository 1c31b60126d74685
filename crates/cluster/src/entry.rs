//! What the log holds and peers exchange, in postcard.
//!
//! This is a stored format, which is why these types are not openraft's. Variants may be added at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weirmq_core::Timestamp;

/// Smaller records are copied, since they might keep a much larger buffer in memory.
const SHARED_BYTES: usize = 16 << 10;

/// Random, and made with the member's data directory. So a node that comes back empty is another member.
pub(crate) type MemberId = u64;

/// One member's time as the leader, or its bid for that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Term {
    pub(crate) number: u64,
    pub(crate) leader: MemberId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub(crate) term: Term,
    /// Whether a majority has granted it.
    pub(crate) is_won: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct EntryId {
    pub(crate) term: Term,
    pub(crate) index: u64,
}

/// The index of the entry after this one.
pub(crate) fn next_index(id: Option<EntryId>) -> u64 {
    id.map_or(0, |id| id.index.saturating_add(1))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry<R: AsRef<[u8]> = Bytes> {
    pub(crate) id: EntryId,
    pub(crate) payload: Payload<R>,
}

impl Entry<&[u8]> {
    /// The entry that has been decoded from this message. Large records go on sharing its memory.
    pub(crate) fn sharing(self, message: &Bytes) -> Entry {
        let payload = match self.payload {
            Payload::Blank => Payload::Blank,
            Payload::Members(members) => Payload::Members(members),
            Payload::Part(Part { term, number, is_first, is_last, at, records }) => {
                let is_large = records.len() >= SHARED_BYTES;
                let records = if is_large { message.slice_ref(records) } else { Bytes::copy_from_slice(records) };
                Payload::Part(Part { term, number, is_first, is_last, at, records })
            }
        };
        Entry { id: self.id, payload }
    }
}

impl Entry {
    /// About what it takes, in memory or on disk.
    pub(crate) fn bytes(&self) -> usize {
        size_of::<Self>() + if let Payload::Part(part) = &self.payload { part.records.len() } else { 0 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Payload<R: AsRef<[u8]> = Bytes> {
    Blank,
    Part(Part<R>),
    Members(Members),
}

/// A journal batch, or a piece of a large one.
///
/// Raft may refuse one proposal and take the next, or take one in a later term. So a part counts only if it follows the
/// last one that counted, and stands in the log under the term that it was made for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Part<R = Bytes> {
    pub(crate) term: Term,
    pub(crate) number: u64,
    pub(crate) is_first: bool,
    pub(crate) is_last: bool,
    /// The leader's time.
    pub(crate) at: Timestamp,
    /// An [encoding in pieces](crate::encoded) relies on this being the last field of an entry.
    pub(crate) records: R,
}

/// Without the records, which hold users' data.
impl<R: AsRef<[u8]>> fmt::Debug for Part<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "part {} of {} bytes", self.number, self.records.as_ref().len())
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Members {
    /// One set, or two while the voters change.
    pub(crate) voters: Vec<BTreeSet<MemberId>>,
    /// The voters and the learners.
    pub(crate) nodes: BTreeMap<MemberId, Node>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub(crate) name: String,
    /// Where it listened when it was added. A member's own list of peers goes before this.
    pub(crate) address: String,
    /// Whether it is to stay a learner.
    pub(crate) is_standby: bool,
    /// The cluster's, which is kept here since openraft stores nothing else with the members.
    pub(crate) feature_level: u32,
}

pub(crate) fn encode_into(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("plain data always encodes");
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes);
    bytes
}

pub(crate) fn malformed(error: postcard::Error) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, error.to_string())
}
