//! The leader makes a member of each listed peer: a learner first, and a voter once that has caught up. A node that has
//! come back empty then replaces its old self.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use openraft::ChangeMembers;

use crate::entry::{MemberId, Members, Node};
use crate::group::Group;
use crate::member::Member;

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// A learner that is no further behind holds up no commit for long.
const CAUGHT_UP_BYTES: u64 = 8 << 20;

pub(crate) async fn follow_peers(member: &Member, group: &Group) -> Infallible {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        if group.own_term().is_some()
            && let Some((change, event)) = next_change(member, group)
        {
            // Whoever leads after a failure sees what is left to do.
            if group.raft.change_membership(change, false).await.is_ok() {
                tracing::info!("{event}");
            }
        }
    }
}

/// With what to log once it is made.
fn next_change(member: &Member, group: &Group) -> Option<(ChangeMembers<MemberId, Node>, String)> {
    let (Members { voters: voter_sets, nodes }, cluster) = (group.members(), member.identity.get().cluster);
    let voters = voter_sets.last()?;
    if voter_sets.len() > 1 {
        return Some((ChangeMembers::ReplaceAllVoters(voters.clone()), "a change of voters has ended".to_owned()));
    }
    let (matched_ends, held) = (group.matched_ends(), group.log.held());
    let is_caught_up = |id| {
        let has_log = |end: &&u64| **end > 0 && **end >= held.start;
        matched_ends.get(&id).filter(has_log).is_some_and(|end| group.log.bytes_from(*end) < CAUGHT_UP_BYTES)
    };
    let running: BTreeMap<String, MemberId> = member.gossip.look(|heard| {
        let joined = heard.iter().filter(|(_, heard)| heard.is_running() && heard.report.cluster == cluster);
        joined.map(|(name, heard)| (name.clone(), heard.report.id)).collect()
    });
    running.into_iter().filter(|(_, id)| !voters.contains(id)).find_map(|(name, id)| {
        let namesakes = nodes.iter().filter(|(other, node)| node.name == name && **other != id).map(|(id, _)| *id);
        let (old_voters, old_learners): (BTreeSet<_>, BTreeSet<_>) = namesakes.partition(|id| voters.contains(id));
        if !old_learners.is_empty() {
            Some((ChangeMembers::RemoveNodes(old_learners), format!("an earlier learner named {name} is removed")))
        } else if !nodes.contains_key(&id) {
            let node = Node { name: name.clone(), address: member.settings.peers.get(&name)?.clone() };
            Some((ChangeMembers::AddNodes([(id, node)].into()), format!("{name} has joined as a learner")))
        } else if is_caught_up(id) {
            let voters = voters.difference(&old_voters).copied().chain([id]).collect();
            Some((ChangeMembers::ReplaceAllVoters(voters), format!("{name} has caught up, and votes")))
        } else {
            None
        }
    })
}
