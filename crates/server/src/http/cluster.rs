//! `/api/cluster`: the members, as this node sees them.

use serde_json::{Value, json};
use weirmq_cluster::{Election, MemberRow, Overview, Role};

use super::error::ok;
use super::quorum::{self, NodeState};
use super::{Call, Reply, Tag};
use crate::node::Node;

/// The nodes that hold every durable queue.
#[derive(Default)]
pub(super) struct Roster {
    pub(super) own: String,
    pub(super) members: Vec<String>,
    pub(super) online: Vec<String>,
}

impl Roster {
    pub(super) fn of(node: &Node) -> Self {
        let rows = overview(node).members;
        let names = |chosen: fn(&&MemberRow) -> bool| rows.iter().filter(chosen).map(|row| row.name.clone()).collect();
        Self { own: node.name().to_owned(), members: names(|_| true), online: names(|row| row.is_running) }
    }
}

/// A single node leads a cluster of one.
pub(super) fn overview(node: &Node) -> Overview {
    if let Some(member) = &node.member {
        return member.overview();
    }
    Overview { leader: Some(node.name().to_owned()), members: vec![single_row(node.name())], ..Overview::default() }
}

pub(super) fn single_row(name: &str) -> MemberRow {
    MemberRow {
        name: name.to_owned(),
        id: None,
        address: String::new(),
        role: Role::Leader,
        is_standby: false,
        feature_level: None,
        is_running: true,
        unreached: Vec::new(),
        lag_bytes: Some(0),
        clock_skew_ms: Some(0),
        description: None,
    }
}

pub(super) fn role_name(role: Role) -> &'static str {
    match role {
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Learner => "learner",
    }
}

pub(super) async fn get(call: Call) -> Reply {
    call.require(Tag::Monitoring)?;
    let overview = overview(&call.app.node);
    let (state, spare_nodes) = (quorum::state(&overview), quorum::spare_nodes(&overview));
    let Overview { id, leader, term, feature_level, members, elections, .. } = overview;
    // As text, since a browser would round a number of this size.
    let show_id = |id: Option<u64>| id.map(|id| format!("{id:016x}"));
    let show = |row: MemberRow| {
        json!({
            "name": row.name,
            "id": show_id(row.id),
            "address": Some(&row.address).filter(|address| !address.is_empty()),
            "role": role_name(row.role),
            "standby": row.is_standby,
            "feature_level": row.feature_level,
            "running": row.is_running,
            "state": NodeState::of(&row).name(),
            "cannot_reach": row.unreached,
            "lag_bytes": row.lag_bytes,
            "clock_skew_ms": row.clock_skew_ms,
        })
    };
    let show_election = |Election { term, leader, at }| json!({"term": term, "leader": leader, "at": at.0});
    ok(json!({
        "id": show_id(id),
        "node": call.app.node.name(),
        "leader": leader,
        "term": term,
        "feature_level": feature_level,
        "state": state,
        "spare_nodes": spare_nodes,
        "nodes": members.into_iter().map(show).collect::<Value>(),
        "elections": elections.into_iter().map(show_election).collect::<Value>(),
    }))
}
