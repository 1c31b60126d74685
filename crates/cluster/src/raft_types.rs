//! openraft's types for this cluster, and the way between them and [those that are stored](crate::entry).

use openraft::alias::{EntryOf, LeaderIdOf, LogIdOf, VoteOf};
use openraft::{EntryPayload, Membership};
#[cfg(not(feature = "seeded"))]
use openraft_rt_tokio::TokioRuntime as Runtime;

use crate::entry::{Entry, EntryId, MemberId, Members, Node, Part, Payload, Term, Vote};
#[cfg(feature = "seeded")]
use crate::seeded::Runtime;
use crate::state_machine::StateMachine;

openraft::declare_raft_types!(
    pub(crate) Types: D = Part, R = (), NodeId = MemberId, Node = Node, AsyncRuntime = Runtime
);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
pub(crate) type RaftEntry = EntryOf<Types>;
pub(crate) type RaftLogId = LogIdOf<Types>;
pub(crate) type RaftVote = VoteOf<Types>;
pub(crate) type RaftMembership = Membership<MemberId, Node>;

impl From<LeaderIdOf<Types>> for Term {
    fn from(leader: LeaderIdOf<Types>) -> Self {
        Self { number: leader.term, leader: leader.node_id }
    }
}

impl From<Term> for LeaderIdOf<Types> {
    fn from(term: Term) -> Self {
        Self { term: term.number, node_id: term.leader }
    }
}

impl From<RaftVote> for Vote {
    fn from(vote: RaftVote) -> Self {
        Self { term: vote.leader_id.into(), is_won: vote.committed }
    }
}

impl From<Vote> for RaftVote {
    fn from(vote: Vote) -> Self {
        Self { leader_id: vote.term.into(), committed: vote.is_won }
    }
}

impl From<RaftLogId> for EntryId {
    fn from(id: RaftLogId) -> Self {
        Self { term: id.leader_id.into(), index: id.index }
    }
}

impl From<EntryId> for RaftLogId {
    fn from(id: EntryId) -> Self {
        Self::new(id.term.into(), id.index)
    }
}

impl From<&RaftMembership> for Members {
    fn from(membership: &RaftMembership) -> Self {
        let nodes = membership.nodes().map(|(id, node)| (*id, node.clone())).collect();
        Self { voters: membership.get_joint_config().clone(), nodes }
    }
}

impl From<Members> for RaftMembership {
    fn from(Members { voters, nodes }: Members) -> Self {
        // Only a faulty peer sends a voter without a node. Such a membership has no voter here.
        Self::new(voters, nodes).unwrap_or_default()
    }
}

impl From<RaftEntry> for Entry {
    fn from(entry: RaftEntry) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(part) => Payload::Part(part),
            EntryPayload::Membership(membership) => Payload::Members((&membership).into()),
        };
        Self { id: entry.log_id.into(), payload }
    }
}

impl From<Entry> for RaftEntry {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Part(part) => EntryPayload::Normal(part),
            Payload::Members(members) => EntryPayload::Membership(members.into()),
        };
        Self { log_id: entry.id.into(), payload }
    }
}
