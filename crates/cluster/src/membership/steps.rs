//! What the leader does unasked. A learner votes once it has caught up, unless it is a standby. A node that has come
//! back empty replaces its old self. The feature level rises once every member supports that.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use openraft::ChangeMembers;

use super::has_majority;
use crate::entry::{MemberId, Members, Node};
use crate::group::Group;
use crate::member::Member;
use crate::peers::Report;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug, PartialEq, Eq)]
struct Step {
    change: ChangeMembers<MemberId, Node>,
    /// Whether one that stops voting stays as a learner.
    retains: bool,
    /// What to log once it is made.
    event: String,
}

/// What the leader knows.
struct View {
    leader: MemberId,
    members: Members,
    running: BTreeMap<String, Report>,
    caught_up: BTreeSet<MemberId>,
}

pub(crate) async fn reconcile(member: &Member, group: &Group) -> Infallible {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let _turn = group.membership_turn.lock().await;
        if group.own_term().is_some()
            && let Some(Step { change, retains, event }) = View::of(member, group).next_step()
            // Whoever leads after a failure sees what is left to do.
            && group.change_members(change, retains).await.is_ok()
        {
            tracing::info!("{event}");
        }
    }
}

impl View {
    fn of(member: &Member, group: &Group) -> Self {
        let caught_up = group.in_step(Member::CAUGHT_UP_BYTES).into_keys().collect();
        Self { leader: member.identity.get().id, members: group.members(), running: member.running(), caught_up }
    }

    fn next_step(&self) -> Option<Step> {
        if self.members.voters.len() > 1 {
            return self.end_of_change();
        }
        (self.running.iter().find_map(|(name, report)| self.admission(name, report)))
            .or_else(|| self.members.nodes.iter().find_map(|(id, node)| self.demotion(*id, node)))
            .or_else(|| self.next_level())
    }

    /// A leader that the change leaves without a vote hands over instead. Its lease would not hold, since a lone voter
    /// elects itself at once.
    fn end_of_change(&self) -> Option<Step> {
        let [old, new] = &self.members.voters[..] else { return None };
        if !new.contains(&self.leader) {
            return None;
        }
        let retains = old.difference(new).any(|id| self.members.nodes.get(id).is_some_and(|node| node.is_standby));
        let event = "a change of voters has ended".to_owned();
        Some(Step { change: ChangeMembers::ReplaceAllVoters(new.clone()), retains, event })
    }

    /// For a running node that has a member's name.
    fn admission(&self, name: &str, report: &Report) -> Option<Step> {
        let (id, voters, (_, node)) = (report.id, self.members.last_voters(), self.members.named(name).next()?);
        let namesakes = self.members.named(name).map(|(other, _)| other).filter(|other| *other != id);
        let (old_voters, old_learners): (BTreeSet<_>, BTreeSet<_>) = namesakes.partition(|id| voters.contains(id));
        let (change, event) = if report.feature_level < self.members.feature_level() {
            return None;
        } else if !self.members.nodes.contains_key(&id) {
            let addition = ChangeMembers::AddNodes([(id, node.clone())].into());
            (ChangeMembers::Batch(vec![ChangeMembers::RemoveNodes(old_learners), addition]), "has joined as a learner")
        } else if !old_learners.is_empty() {
            (ChangeMembers::RemoveNodes(old_learners), "has replaced an earlier learner")
        } else if !voters.contains(&id) && !node.is_standby && self.caught_up.contains(&id) {
            let voters = voters.difference(&old_voters).copied().chain([id]).collect();
            (ChangeMembers::ReplaceAllVoters(voters), "has caught up, and votes")
        } else {
            return None;
        };
        Some(Step { change, retains: false, event: format!("{name} {event}") })
    }

    fn demotion(&self, id: MemberId, node: &Node) -> Option<Step> {
        let mut voters = self.members.last_voters();
        (node.is_standby && id != self.leader && voters.remove(&id) && has_majority(&voters, &self.running)).then(
            || {
                let event = format!("{} is a standby, and no longer votes", node.name);
                Step { change: ChangeMembers::ReplaceAllVoters(voters), retains: true, event }
            },
        )
    }

    fn next_level(&self) -> Option<Step> {
        let supported = |node: &Node| self.running.get(&node.name).map_or(0, |report| report.feature_level);
        let feature_level = self.members.nodes.values().map(supported).min()?;
        (feature_level > self.members.feature_level()).then(|| {
            let nodes = self.members.nodes.iter().map(|(id, node)| (*id, Node { feature_level, ..node.clone() }));
            let event = format!("every member supports feature level {feature_level}, which is now in force");
            Step { change: ChangeMembers::SetNodes(nodes.collect()), retains: false, event }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The voters `a` to `c`, with the ids 1 to 3 and at level 1, all running and in step. `a` leads.
    fn view() -> View {
        let all = [(1, "a"), (2, "b"), (3, "c")];
        let node = |name: &str| Node { name: name.to_owned(), feature_level: 1, ..Node::default() };
        View {
            leader: 1,
            members: Members { voters: vec![[1, 2, 3].into()], nodes: all.map(|(id, name)| (id, node(name))).into() },
            running: all.map(|(id, name)| (name.to_owned(), report(id, 1))).into(),
            caught_up: [1, 2, 3].into(),
        }
    }

    fn report(id: MemberId, feature_level: u32) -> Report {
        Report { id, feature_level, ..Report::default() }
    }

    fn event(view: &View) -> Option<String> {
        view.next_step().map(|step| step.event)
    }

    #[test]
    fn a_running_node_that_is_no_member_is_left_out() {
        let mut view = view();
        view.running.insert("removed".to_owned(), report(9, 1));
        assert_eq!(event(&view), None);
    }

    #[test]
    fn an_empty_node_takes_its_old_selfs_vote_only_when_it_has_caught_up() {
        let mut view = view();
        view.running.insert("c".to_owned(), report(4, 1));
        assert_eq!(event(&view).unwrap(), "c has joined as a learner");
        view.members.nodes.insert(4, view.members.nodes[&3].clone());
        assert_eq!(event(&view), None);
        view.caught_up.insert(4);
        assert_eq!(view.next_step().unwrap().change, ChangeMembers::ReplaceAllVoters([1, 2, 4].into()));
    }

    #[test]
    fn a_standby_keeps_its_vote_while_the_majority_needs_it() {
        let mut view = view();
        view.members.nodes.get_mut(&3).unwrap().is_standby = true;
        assert_eq!(event(&view).unwrap(), "c is a standby, and no longer votes");
        view.running.remove("b");
        assert_eq!(event(&view), None);
    }

    #[test]
    fn a_leader_does_not_end_a_change_that_takes_its_own_vote() {
        let mut view = view();
        view.members.voters.push([2, 3].into());
        assert_eq!(event(&view), None);
        view.leader = 2;
        assert_eq!(event(&view).unwrap(), "a change of voters has ended");
    }

    #[test]
    fn the_level_rises_only_when_every_member_runs_and_supports_it() {
        let mut view = view();
        view.running = [("a".to_owned(), report(1, 2)), ("b".to_owned(), report(2, 3))].into();
        assert_eq!(event(&view), None);
        view.running.insert("c".to_owned(), report(3, 1));
        assert_eq!(event(&view), None);
        view.running.insert("c".to_owned(), report(3, 3));
        assert!(event(&view).unwrap().contains("feature level 2"));
    }
}
