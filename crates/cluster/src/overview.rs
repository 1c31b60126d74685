//! The cluster as one node sees it: who leads, who runs, and how far each is behind.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::Instant;

use crate::elections::Election;
use crate::entry::{MemberId, Term};
use crate::group::Group;
use crate::member::Member;
use crate::peers::{Heard, Report};

const POLL_EVERY: Duration = Duration::from_millis(50);
/// The winner of an election is taken for the leader for so long before it has said that it serves.
const NEW_LEADER_GRACE: Duration = Duration::from_secs(1);

/// What a node is to the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It takes the clients.
    Leader,
    /// It votes, and keeps a copy.
    Follower,
    /// It keeps a copy, and has no vote.
    Learner,
}

/// One member, or a listed peer while no members are known.
#[derive(Clone, Debug)]
pub struct MemberRow {
    /// Its name.
    pub name: String,
    /// Its id, unless it has never been heard of.
    pub id: Option<u64>,
    /// Where its peers reach it.
    pub address: String,
    /// Its role.
    pub role: Role,
    /// Whether it is to stay a learner.
    pub is_standby: bool,
    /// The highest feature level that it supports, if it runs.
    pub feature_level: Option<u32>,
    /// Whether it answers.
    pub is_running: bool,
    /// The nodes that run and do not answer it, as while it still has an old address for them.
    pub unreached: Vec<String>,
    /// About how much it lacks of the leader's log, if there is a leader to say.
    pub lag_bytes: Option<u64>,
    /// How far its clock is ahead of this node's.
    pub clock_skew_ms: Option<i64>,
    /// What its server has [said](Member::describe) of it, if it runs.
    pub description: Option<String>,
}

/// The cluster as one node sees it.
#[derive(Clone, Debug, Default)]
pub struct Overview {
    /// Its id, once this node has joined.
    pub id: Option<u64>,
    /// The leader's name.
    pub leader: Option<String>,
    /// The number of Raft's term.
    pub term: u64,
    /// The feature level that is in force, once the members are known.
    pub feature_level: Option<u32>,
    /// By name. A node that has come back empty stands for its old self too, until it has replaced that.
    pub members: Vec<MemberRow>,
    /// The last ones, newest first.
    pub elections: Vec<Election>,
    /// How many elections have followed the first leader that this process knew of.
    pub leader_changes: u64,
}

impl Member {
    /// It asks nobody, so it answers without a leader too.
    pub fn overview(&self) -> Overview {
        let (own, members) = (self.report(), self.roster());
        // The watch follows the roster a moment later, and a removed node must not look ready meanwhile.
        let leader = self.leader.borrow().clone().filter(|_| !members.leaves_out(self.name()));
        let heard = self.gossip.look(BTreeMap::clone);
        let report_of = |name: &str| -> Option<&Report> {
            if name == self.name() { Some(&own) } else { heard.get(name).map(|heard| &heard.report) }
        };
        let lags = leader.as_deref().and_then(report_of).map(|report| &report.lag_bytes);

        let mut addresses: BTreeMap<_, _> = members.nodes.values().map(|node| (&node.name, &node.address)).collect();
        addresses.extend(self.settings.peers.iter().filter(|(name, _)| !members.leaves_out(name)));
        let runs = |name: &&String| *name == self.name() || own.reached.contains(name);
        let running: Vec<String> = addresses.keys().copied().filter(runs).cloned().collect();
        let unreached = |name: &String, report: &Report| -> Vec<String> {
            running.iter().filter(|other| *other != name && !report.reached.contains(other)).cloned().collect()
        };
        let rows = addresses.into_iter().map(|(name, address)| {
            let (is_own, heard) = (name == self.name(), heard.get(name));
            let is_running = is_own || heard.is_some_and(Heard::is_running);
            let (stored, report) = (members.named(name).next(), report_of(name).filter(|_| is_running));
            let id = report.map(|report| report.id).or(stored.map(|(id, _)| id));
            let votes = id.is_some_and(|id| members.votes(id));
            let wall = if is_own { Some(own.wall) } else { heard.and_then(Heard::wall) };
            MemberRow {
                name: name.clone(),
                id,
                address: address.clone(),
                role: match votes {
                    _ if leader.as_ref() == Some(name) => Role::Leader,
                    true => Role::Follower,
                    false => Role::Learner,
                },
                is_standby: stored.is_some_and(|(_, node)| node.is_standby),
                feature_level: report.map(|report| report.feature_level),
                is_running,
                unreached: report.map(|report| unreached(name, report)).unwrap_or_default(),
                lag_bytes: lags.zip(id).and_then(|(lags, id)| lags.get(&id).copied()),
                clock_skew_ms: wall.map(|wall| wall.0.wrapping_sub(own.wall.0) as i64),
                description: report.map(|report| report.description.clone()),
            }
        });
        let term = self.group().map_or(0, |group| group.look(|metrics| metrics.current_term));
        let (elections, leader_changes) =
            (own.elections.values().rev().cloned().collect(), self.elections.lock().changes());
        let feature_level = (!members.nodes.is_empty()).then(|| members.feature_level());
        Overview { id: own.cluster, term, feature_level, members: rows.collect(), leader, elections, leader_changes }
    }
}

/// The names of the peers that answer.
pub(crate) fn reached(member: &Member) -> Vec<String> {
    member.gossip.look(|all| all.iter().filter(|(_, heard)| heard.is_running()).map(|(name, _)| name.clone()).collect())
}

/// On the leader, how far each member is behind. One that needs a snapshot lacks that too.
pub(crate) fn lags(member: &Member, group: &Group) -> BTreeMap<MemberId, u64> {
    let (held, stored_bytes) = (group.log.held(), member.engine_state.lock().stored_bytes);
    // The log's count is coarse, and zero has to mean that nothing is lacking.
    let log_bytes = |end| group.log.bytes_from(end).max(held.end.saturating_sub(end));
    let lag = |end| log_bytes(end) + if end < held.start { stored_bytes } else { 0 };
    let last_heard = |id| {
        member
            .gossip
            .look(|heard| heard.values().find(|heard| heard.report.id == id).map(|heard| heard.report.synced_end))
    };
    let ends = group.matched_ends().into_iter();
    ends.map(|(id, end)| (id, lag(if end > 0 { end } else { last_heard(id).unwrap_or(0) }))).collect()
}

/// Keeps [`Member::leader`] and the list of elections up to date.
pub(crate) async fn watch_leader(member: &Member, group: &Group) -> Infallible {
    let (mut elections, mut is_serving) = (group.raft.server_metrics(), member.is_serving.subscribe());
    let (mut last_election, mut was_outside) = (None, false);
    loop {
        note_elections(member, group);
        let is_outside = member.is_outside();
        if is_outside && !was_outside {
            tracing::warn!("this node is no member of the cluster, and takes no clients until it is added");
        }
        was_outside = is_outside;
        let leader = find_leader(member, group, &mut last_election).filter(|_| !is_outside);
        if *member.leader.borrow() != leader {
            member.leader.send_replace(leader.clone());
            match leader {
                Some(name) => tracing::info!("{name} leads the cluster"),
                None => tracing::warn!("no leader is known"),
            }
        }
        tokio::select! {
            biased;
            _ = tokio::time::sleep(POLL_EVERY) => {}
            Ok(()) = elections.changed() => {}
            Ok(()) = is_serving.changed() => {}
        }
    }
}

fn note_elections(member: &Member, group: &Group) {
    member.gossip.look(|all| {
        for heard in all.values().filter(|heard| heard.is_running()) {
            member.elections.lock().learn(&heard.report.elections);
        }
    });
    if let Some(term) = group.own_term().filter(|_| *member.is_serving.borrow()) {
        let at = member.gossip.cluster_time(member.host.wall());
        let election = Election { term: term.number, leader: member.name().to_owned(), at };
        member.elections.lock().learn(&[(term, election)].into());
    }
}

/// `last_election` is the last term that was known to have been won, and since when.
fn find_leader(member: &Member, group: &Group, last_election: &mut Option<(Term, Instant)>) -> Option<String> {
    if *member.is_serving.borrow() {
        return Some(member.name().to_owned());
    }
    let elected = group.look(|metrics| {
        let leader = metrics.current_leader?;
        let name = metrics.membership_config.get_node(&leader)?.name.clone();
        Some((Term { number: metrics.current_term, leader }, name))
    });
    let serves = |heard: &Heard| heard.is_running() && heard.report.is_serving;
    if let Some((term, name)) = elected {
        last_election.take_if(|(known, _)| *known != term);
        let is_new = last_election.get_or_insert((term, Instant::now())).1.elapsed() < NEW_LEADER_GRACE;
        // After a start, Raft names the leader for whom it has last voted.
        let is_likely = |heard: &Heard| if is_new { heard.is_running() } else { serves(heard) };
        if is_new && name == member.name() {
            return None;
        } else if member.gossip.look(|all| all.get(&name).is_some_and(is_likely)) {
            return Some(name);
        }
    }
    // Raft hears nothing here while this member has no log yet, or its disk hangs.
    member.gossip.look(|all| all.iter().find(|(_, heard)| serves(heard)).map(|(name, _)| name.clone()))
}
