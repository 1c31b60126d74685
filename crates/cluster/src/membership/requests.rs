//! What an operator asks of the leader: to add or remove a member, or to hand over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::ChangeMembers;
use tokio::time::Instant;

use super::has_majority;
use crate::entry::{MemberId, Members, Node, Term};
use crate::features::Feature;
use crate::group::Group;
use crate::member::Member;
use crate::peers::{self, Report};
use crate::roles;

/// The most nodes of one cluster, standbys included.
pub const MAX_NODES: usize = 16;
/// How long a node that is to be added gets to start and to find the cluster.
const JOIN_TIME: Duration = Duration::from_secs(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);
/// The request's own answer is sent first, since the change of leader would cut it off.
const TRANSFER_DELAY: Duration = Duration::from_millis(50);

/// A change that an operator asks for.
#[derive(Clone, Debug)]
pub enum Change {
    /// Adds a running node as a learner, or changes a member. The leader then gives or takes its vote.
    Add {
        /// Its name.
        name: String,
        /// Its `host:port`, unless that is known.
        address: Option<String>,
        /// Whether it keeps a copy and has no vote.
        is_standby: bool,
    },
    /// Removes the member of this name, running or not.
    Remove(String),
    /// Has the leader hand over to this member, or to the one that is the furthest ahead.
    Transfer(Option<String>),
}

/// Why a change has not been made.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// This node has ceased to lead.
    #[error("the cluster's leader has changed, and the request may or may not have taken effect")]
    Interrupted,
    /// No member has this name.
    #[error("the cluster has no member named {0:?}")]
    Unknown(String),
    /// It could be done, if this member did not lead.
    #[error("{0} leads the cluster; transfer that first")]
    IsLeader(String),
    /// The cluster is not in a state for it.
    #[error("{0}")]
    Conflict(String),
}

/// A hand-over that has been asked for.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub(crate) term: Term,
    pub(crate) to: MemberId,
    pub(crate) at: Instant,
}

/// A request, with the cluster as it finds it.
struct Request<'a> {
    member: &'a Member,
    group: &'a Group,
    term: Term,
    members: Members,
}

impl Member {
    /// Makes a change, if this node leads. Returns the name of the member that it is about.
    pub async fn change(&self, change: Change) -> Result<String, Refusal> {
        let group = self.group().ok_or(Refusal::Interrupted)?;
        let _turn = group.membership_turn.lock().await;
        let term = group.own_term().ok_or(Refusal::Interrupted)?;
        let request = Request { member: self, group, term, members: group.members() };
        if request.members.voters.len() > 1 {
            return conflict("another change of the members is under way; try again".to_owned());
        }
        match change {
            Change::Add { name, address, is_standby } => request.add(&name, address, is_standby).await.map(|()| name),
            Change::Remove(name) => request.remove(&name).await.map(|()| name),
            Change::Transfer(name) => request.transfer(name),
        }
    }
}

fn conflict<T>(reason: String) -> Result<T, Refusal> {
    Err(Refusal::Conflict(reason))
}

impl Request<'_> {
    async fn add(&self, name: &str, address: Option<String>, is_standby: bool) -> Result<(), Refusal> {
        self.members.require(Feature::ChangesOfMembers).or_else(conflict)?;
        let (listed, known) = (self.member.settings.peers.get(name), self.members.named(name).next());
        let old_address = listed.or(known.map(|(_, node)| &node.address));
        let Some(address) = address.or(old_address.cloned()) else {
            return conflict(format!("{name} is no member yet, so give its address too"));
        };
        if let Some(listed) = listed.filter(|listed| **listed != address) {
            return conflict(format!("the leader's cluster.peers has {name} at {listed}; change that, or the name"));
        }
        let feature_level = self.members.feature_level();
        let node = Node { name: name.to_owned(), address, is_standby, feature_level };
        let mut nodes: BTreeMap<_, _> = self.members.named(name).map(|(id, _)| (id, node.clone())).collect();
        if known.is_none() && self.members.nodes.len() >= MAX_NODES {
            return conflict(format!("a cluster has at most {MAX_NODES} nodes"));
        } else if known.is_none() {
            nodes.insert(self.find(&node).await?.id, node);
        } else if old_address != Some(&node.address) {
            self.find(&node).await?;
        }
        if is_standby {
            self.voters_without(name)?;
        }
        self.apply(ChangeMembers::SetNodes(nodes)).await?;
        tracing::info!("{name} has been added as a {}", if is_standby { "standby" } else { "member" });
        Ok(())
    }

    /// Makes sure that the node is there, and can follow.
    async fn find(&self, Node { name, address, feature_level, .. }: &Node) -> Result<Report, Refusal> {
        let deadline = Instant::now() + JOIN_TIME;
        loop {
            let reason = match peers::ask_once(&self.member.dialer, name, address).await {
                Ok(report) if report.feature_level < *feature_level => {
                    let supported = report.feature_level;
                    return conflict(format!("{name} has feature level {supported}, and the cluster {feature_level}"));
                }
                Ok(report) if report.cluster.is_some() => return Ok(report),
                Ok(_) => format!("{name} has not found this cluster; its --cluster-peers must name the members"),
                Err(error) => format!("cannot reach {name} at {address}: {error}; start it first, empty"),
            };
            if Instant::now() >= deadline {
                return conflict(reason);
            }
            tokio::time::sleep(ASK_AGAIN_AFTER).await;
        }
    }

    async fn remove(&self, name: &str) -> Result<(), Refusal> {
        let ids = self.ids_of(name)?;
        self.members.require(Feature::ChangesOfMembers).or_else(conflict)?;
        let (voters, learners) = (self.voters_without(name)?, &ids - &self.members.last_voters());
        let changes = vec![ChangeMembers::RemoveNodes(learners), ChangeMembers::ReplaceAllVoters(voters)];
        self.apply(ChangeMembers::Batch(changes)).await?;
        tracing::info!("{name} has been removed");
        Ok(())
    }

    /// The voters that would be left, if they could go on.
    fn voters_without(&self, name: &str) -> Result<BTreeSet<MemberId>, Refusal> {
        let (mut voters, running) = (self.members.last_voters(), self.member.running());
        voters.retain(|id| self.members.named(name).all(|(named, _)| named != *id));
        if voters.is_empty() {
            conflict(format!("{name} is the only voter"))
        } else if !has_majority(&voters, &running) {
            let down = voters.iter().filter(|id| running.values().all(|report| report.id != **id));
            let down: Vec<_> = down.filter_map(|id| Some(self.members.nodes.get(id)?.name.as_str())).collect();
            conflict(format!("without {name}, the cluster would lose its majority; not running: {}", down.join(", ")))
        } else if name == self.member.name() {
            Err(Refusal::IsLeader(name.to_owned()))
        } else {
            Ok(voters)
        }
    }

    fn transfer(&self, name: Option<String>) -> Result<String, Refusal> {
        let wanted = name.as_deref().map(|name| self.ids_of(name)).transpose()?;
        if name.as_deref() == Some(self.member.name()) {
            return Ok(self.member.name().to_owned());
        }
        let mut successors = roles::successors(self.member, self.group).into_iter();
        let Some(to) = successors.find(|id| wanted.as_ref().is_none_or(|wanted| wanted.contains(id))) else {
            let who = name.map_or("no other member can".to_owned(), |name| format!("{name} cannot"));
            return conflict(format!("{who} lead now; that takes a running voter, in step and with a healthy disk"));
        };
        *self.member.transfer.lock() = Some(Transfer { term: self.term, to, at: Instant::now() + TRANSFER_DELAY });
        Ok(self.members.nodes.get(&to).map(|node| node.name.clone()).unwrap_or_default())
    }

    fn ids_of(&self, name: &str) -> Result<BTreeSet<MemberId>, Refusal> {
        let ids: BTreeSet<_> = self.members.named(name).map(|(id, _)| id).collect();
        if ids.is_empty() { Err(Refusal::Unknown(name.to_owned())) } else { Ok(ids) }
    }

    async fn apply(&self, change: ChangeMembers<MemberId, Node>) -> Result<(), Refusal> {
        self.group.change_members(change, false).await.map_err(|_| Refusal::Interrupted)
    }
}
