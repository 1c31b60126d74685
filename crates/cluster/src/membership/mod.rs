//! Who belongs to the cluster. The log says so; a node's list of peers only forms a cluster, and says where nodes are.

mod requests;
mod steps;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use self::requests::Transfer;
pub use self::requests::{Change, MAX_NODES, Refusal};
pub(crate) use self::steps::reconcile;
use crate::entry::{MemberId, Members, Node};
use crate::group::Group;
use crate::member::Member;
use crate::peers::Report;

impl Members {
    /// Whether it votes both before and after a change that is under way, which needs a majority of either kind.
    pub(crate) fn votes(&self, id: MemberId) -> bool {
        !self.voters.is_empty() && self.voters.iter().all(|voters| voters.contains(&id))
    }

    /// A node that has come back empty shares its name with its old self, until it has replaced that.
    pub(crate) fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (MemberId, &'a Node)> {
        self.nodes.iter().filter(move |(_, node)| node.name == name).map(|(id, node)| (*id, node))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.named(name).next().is_some()
    }

    /// Whether members are known, and none has this name.
    pub(crate) fn leaves_out(&self, name: &str) -> bool {
        !self.nodes.is_empty() && !self.has(name)
    }

    fn last_voters(&self) -> BTreeSet<MemberId> {
        self.voters.last().cloned().unwrap_or_default()
    }
}

/// Whether more than half of these voters are among the `running`.
pub(crate) fn has_majority(voters: &BTreeSet<MemberId>, running: &BTreeMap<String, Report>) -> bool {
    2 * running.values().filter(|report| voters.contains(&report.id)).count() > voters.len()
}

impl Member {
    /// A learner that is no further behind has caught up: it would hold up no commit for long.
    pub const CAUGHT_UP_BYTES: u64 = 8 << 20;
    /// Commits would wait noticeably for a voter that is further behind, if they needed it.
    pub const MAX_LAG_BYTES: u64 = 32 << 20;

    /// The members as the leader names them, or else as this node's log does. Nobody, until a cluster has formed.
    pub(crate) fn roster(&self) -> Members {
        let leaders = self.gossip.look(|heard| {
            let mut serving = heard.values().filter(|heard| heard.is_running() && heard.report.is_serving);
            serving.next().map(|heard| heard.report.members.clone())
        });
        leaders.filter(|_| !*self.is_serving.borrow()).or_else(|| self.group().map(Group::members)).unwrap_or_default()
    }

    /// Whether the cluster goes on without this node, which has been removed or has yet to be added.
    pub fn is_outside(&self) -> bool {
        self.roster().leaves_out(self.name())
    }

    /// The other nodes that it keeps in touch with, and their addresses.
    pub(crate) fn contacts(&self) -> BTreeMap<String, String> {
        let members = self.group().map(Group::members).unwrap_or_default();
        let mut contacts = if members.has(self.name()) { BTreeMap::new() } else { self.settings.peers.clone() };
        for Node { name, address, .. } in members.nodes.into_values() {
            let address = self.settings.peers.get(&name).cloned().unwrap_or(address);
            contacts.insert(name, address);
        }
        contacts.remove(self.name());
        contacts
    }

    /// The reports of this cluster's nodes that are running, its own included.
    pub(crate) fn running(&self) -> BTreeMap<String, Report> {
        let (mut reports, own) = (self.gossip.running(), self.report());
        reports.retain(|_, report| report.cluster == own.cluster);
        reports.insert(self.name().to_owned(), own);
        reports
    }
}
