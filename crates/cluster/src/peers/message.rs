//! The peer protocol. Members of different releases speak it to each other, so variants may only be added at the end.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use openraft::raft::{AppendEntriesRequest, StreamAppendError, StreamAppendResult};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weirmq_core::Timestamp;

use crate::elections::Election;
use crate::encoded::Encoded;
use crate::entry::{Entry, EntryId, MemberId, Members, Payload, Term, Vote, malformed, next_index};
use crate::identity::ClusterId;
use crate::position::Note;
use crate::raft_types::Types;

pub(super) const PROTOCOL_VERSION: u32 = 1;

/// The first message of a connection. The answer is a [`Welcome`].
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Hello {
    pub(super) version: u32,
    pub(super) from: String,
    /// Unless the caller has yet to join one.
    pub(super) cluster: Option<ClusterId>,
    pub(super) to: Target,
    pub(super) purpose: Purpose,
}

/// Whom a connection is meant for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) name: String,
    /// Raft names it, or a node that has lost its disk would answer for its old self.
    pub(crate) id: Option<MemberId>,
}

/// With the reason for a refusal.
pub(super) type Welcome = Result<(), String>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// Each `()` is answered with a [`Report`].
    Reports,
    /// Each [`Append`] is answered with an [`Appended`].
    Appends,
    /// Each [`Call`] is answered.
    Calls,
    /// An [`Offer`] is answered with a [`Welcome`]. Then come [`Piece`]s, and the last is answered with [`Progress`].
    Snapshot,
    /// The rest is a client's own bytes. This says who that is, in the server's terms.
    Relay(Vec<u8>),
}

/// What a node says of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) id: MemberId,
    pub(crate) cluster: Option<ClusterId>,
    /// Whether it has been a single node with data.
    pub(crate) holds_data: bool,
    /// The names that it has been given.
    pub(crate) peers: Vec<String>,
    /// Those that its log names last.
    pub(crate) members: Members,
    /// The highest that it supports.
    pub(crate) feature_level: u32,
    pub(crate) wall: Timestamp,
    /// Whether it leads and takes clients.
    pub(crate) is_serving: bool,
    /// Whether its disk is neither short nor stalled.
    pub(crate) is_fit: bool,
    /// The entries below this are synced there.
    pub(crate) synced_end: u64,
    /// From the leader, how far each member is behind.
    pub(crate) lag_bytes: BTreeMap<MemberId, u64>,
    /// The peers that answer it.
    pub(crate) reached: Vec<String>,
    /// The last that it knows of.
    pub(crate) elections: BTreeMap<Term, Election>,
    /// What its server has to say, which only a server reads.
    pub(crate) description: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Append {
    pub(super) vote: Vote,
    previous: Option<EntryId>,
    entries: Vec<Entry>,
    committed: Option<EntryId>,
}

impl Append {
    pub(super) fn is_heartbeat(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.entries.iter().map(Entry::bytes).sum()
    }

    /// The same as its derived encoding.
    pub(super) fn encode(self) -> Encoded {
        let (Self { vote, previous, entries, committed }, mut encoded) = (self, Encoded::default());
        encoded.push(&(vote, previous, entries.len()));
        for entry in entries {
            encoded.push_entry(entry, std::convert::identity);
        }
        encoded.push(&committed);
        encoded
    }

    /// Undoes [`encode`](Self::encode), without copying large records.
    pub(super) fn decode(message: &Bytes) -> io::Result<Self> {
        let (vote, previous, entries, committed): (_, _, Vec<Entry<&[u8]>>, _) =
            postcard::from_bytes(message).map_err(malformed)?;
        Self { vote, previous, entries: entries.into_iter().map(|entry| entry.sharing(message)).collect(), committed }
            .checked()
    }

    /// Refuses what no leader sends, and openraft therefore asserts never to get.
    fn checked(self) -> io::Result<Self> {
        let mut last = self.previous;
        for Entry { id, payload } in &self.entries {
            let names_its_voters = match payload {
                Payload::Members(members) => members.voters.iter().flatten().all(|id| members.nodes.contains_key(id)),
                Payload::Blank | Payload::Part(_) => true,
            };
            if id.index != next_index(last) || last.is_some_and(|last| id.term < last.term) || !names_its_voters {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "its entries do not follow each other"));
            }
            last = Some(*id);
        }
        if !self.vote.is_won || last.is_some_and(|last| last.term > self.vote.term || last.index >= u64::MAX / 2) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "its entries are not those of a leader"));
        }
        Ok(self)
    }
}

impl From<AppendEntriesRequest<Types>> for Append {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Self {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        }
    }
}

impl From<Append> for AppendEntriesRequest<Types> {
    fn from(append: Append) -> Self {
        Self {
            vote: append.vote.into(),
            prev_log_id: append.previous.map(Into::into),
            entries: append.entries.into_iter().map(Into::into).collect(),
            leader_commit: append.committed.map(Into::into),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Appended {
    /// Up to this entry.
    Synced(Option<EntryId>),
    /// The log lacks this entry. The connection ends.
    Conflict(EntryId),
    /// The connection ends.
    HigherVote(Vote),
}

impl From<StreamAppendResult<Types>> for Appended {
    fn from(result: StreamAppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::Synced(last.map(Into::into)),
            Err(StreamAppendError::Conflict(id)) => Self::Conflict(id.into()),
            Err(StreamAppendError::HigherVote(vote)) => Self::HigherVote(vote.into()),
        }
    }
}

impl From<Appended> for StreamAppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::Synced(last) => Ok(last.map(Into::into)),
            Appended::Conflict(id) => Err(StreamAppendError::Conflict(id.into())),
            Appended::HigherVote(vote) => Err(StreamAppendError::HigherVote(vote.into())),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Call {
    /// Each of these two is answered with a [`Ballot`].
    PreVote(Candidacy),
    Vote(Candidacy),
    /// The leader hands over. The answer is a [`Welcome`].
    Transfer {
        from: Vote,
        to: MemberId,
        last: Option<EntryId>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Candidacy {
    pub(super) vote: Vote,
    pub(super) last: Option<EntryId>,
    /// Whether the leader has asked for this election.
    pub(super) is_transfer: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Ballot {
    pub(super) vote: Vote,
    pub(super) is_granted: bool,
    pub(super) last: Option<EntryId>,
}

/// A snapshot that the leader is about to send.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Offer {
    pub(super) vote: Vote,
    pub(super) note: Note,
    pub(super) bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Piece {
    /// The bytes that follow are of the file with this name.
    File(String),
    Bytes(Bytes),
    End,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Progress {
    /// More follows.
    Installing,
    /// With the receiver's vote, or why it has not installed the snapshot.
    Done(Result<Vote, String>),
}

/// Decodes bytes as each message that a peer can send, for a fuzzer. Returns whether they are exactly one of them.
pub fn read_peer_message(bytes: &[u8]) -> bool {
    fn read<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
        postcard::take_from_bytes(bytes).ok().filter(|(_, rest)| rest.is_empty()).map(|(message, _)| message)
    }
    let append = read::<Append>(bytes).and_then(|_| Append::decode(&Bytes::copy_from_slice(bytes)).ok());
    read::<Hello>(bytes).is_some()
        | read::<Welcome>(bytes).is_some()
        | read::<Report>(bytes).is_some()
        | append.map(AppendEntriesRequest::from).is_some()
        | read::<Appended>(bytes).map(StreamAppendResult::from).is_some()
        | read::<Call>(bytes).is_some()
        | read::<Ballot>(bytes).is_some()
        | read::<Offer>(bytes).map(|offer| offer.note.into_meta()).is_some()
        | read::<Piece>(bytes).is_some()
        | read::<Progress>(bytes).is_some()
}
