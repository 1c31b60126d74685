//! How a node comes to belong to a cluster.
//!
//! A cluster is formed once, when all the peers are present, none has been in a cluster, and at most one holds data.
//! That one makes its data the first snapshot, and begins as the only voter. The others begin as empty learners, and
//! the leader [gives them a vote](crate::membership).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::entry::{EntryId, Members, Node, Term, encode};
use crate::identity::ClusterId;
use crate::member::{Error, Member};
use crate::peers::Report;
use crate::position::{Note, Position};

const POLL_EVERY: Duration = Duration::from_millis(50);
/// Long enough for a cluster that has this node as a member to have called.
const LISTEN_TIME: Duration = Duration::from_millis(500);
/// Long enough for the others to hear why it refuses.
const LAST_WORD_TIME: Duration = Duration::from_secs(1);
const RETRY_FULL_DISK_AFTER: Duration = Duration::from_millis(200);

#[derive(Debug, PartialEq, Eq)]
enum Decision {
    Found,
    Join(ClusterId),
    /// For this reason.
    Wait(String),
    Refuse(String),
}

/// Returns once the node belongs to a cluster.
pub(crate) async fn join(member: &Arc<Member>) -> Result<(), Error> {
    let (mut last_reason, mut was_full, started) = (String::new(), false, Instant::now());
    while member.identity.get().cluster.is_none() {
        let mut reports = member.gossip.running();
        reports.insert(member.name().to_owned(), member.report());
        // One that has been added since this node was given its peers.
        if let Some((name, cluster)) = member.gossip.caller() {
            reports.entry(name).or_insert(Report { cluster: Some(cluster), ..Report::default() });
        }
        let entered = match decide(member.name(), &reports) {
            Decision::Found if started.elapsed() < LISTEN_TIME => {
                tokio::time::sleep(POLL_EVERY).await;
                continue;
            }
            Decision::Found => enter(member, member.disk.random(), first_note(member, &reports)).await,
            Decision::Join(cluster) => enter(member, cluster, Note::default()).await,
            Decision::Wait(reason) => {
                if reason != last_reason {
                    tracing::info!("not in a cluster yet: {reason}");
                    last_reason = reason;
                }
                tokio::time::sleep(POLL_EVERY).await;
                continue;
            }
            Decision::Refuse(reason) => {
                tokio::time::sleep(LAST_WORD_TIME).await;
                return Err(Error::Refused(reason));
            }
        };
        match entered {
            // It then decides anew, since the others may have changed meanwhile.
            Err(error) if error.is_full() => {
                if !std::mem::replace(&mut was_full, true) {
                    tracing::warn!("not in a cluster yet, and trying again until the disk has room: {error}");
                }
                tokio::time::sleep(RETRY_FULL_DISK_AFTER).await;
            }
            entered => entered?,
        }
    }
    Ok(())
}

/// `reports` are those of the running nodes, this one included.
fn decide(own_name: &str, reports: &BTreeMap<String, Report>) -> Decision {
    let own = &reports[own_name];
    let names = |chosen: fn(&Report) -> bool| -> Vec<&str> {
        reports.iter().filter(|(_, report)| chosen(report)).map(|(name, _)| name.as_str()).collect()
    };
    let (members, holders) = (names(|report| report.cluster.is_some()), names(|report| report.holds_data));
    let clusters: BTreeSet<ClusterId> = reports.values().filter_map(|report| report.cluster).collect();
    if let Some(cluster) = clusters.first() {
        return if own.holds_data {
            let members = members.join(" and ");
            Decision::Refuse(format!("this node holds data, and {members} have a cluster; only an empty node can join"))
        } else if clusters.len() > 1 {
            Decision::Wait(format!("{} belong to different clusters", members.join(" and ")))
        } else {
            Decision::Join(*cluster)
        };
    }
    let absent: Vec<&str> = own.peers.iter().map(String::as_str).filter(|name| !reports.contains_key(*name)).collect();
    if holders.len() > 1 {
        Decision::Refuse(format!(
            "{} each hold data, and only one node may when a cluster forms",
            holders.join(" and ")
        ))
    } else if !absent.is_empty() {
        Decision::Wait(format!("waiting for {}", absent.join(" and ")))
    } else if let Some((name, _)) = reports.iter().find(|(_, report)| report.peers != own.peers) {
        Decision::Wait(format!("{name} has been given other peers than this node"))
    } else {
        match holders.first().copied().or(own.peers.first().map(String::as_str)) {
            Some(founder) if founder != own_name => {
                Decision::Wait(format!("waiting for {founder} to form the cluster"))
            }
            _ => Decision::Found,
        }
    }
}

/// As if the log had begun with an entry that names the members, and that had been purged.
fn first_note(member: &Member, reports: &BTreeMap<String, Report>) -> Note {
    let founder = member.identity.get().id;
    let feature_level = reports.values().map(|report| report.feature_level).min().unwrap_or_default();
    let nodes = member.settings.peers.iter().filter_map(|(name, address)| {
        let node = Node { name: name.clone(), address: address.clone(), is_standby: false, feature_level };
        Some((reports.get(name)?.id, node))
    });
    let entry = EntryId { term: Term { number: 0, leader: founder }, index: 0 };
    Note {
        position: Position { entry: Some(entry), ..Position::default() },
        members: Some((entry, Members { voters: vec![[founder].into()], nodes: nodes.collect() })),
    }
}

/// The note comes first. Until the identity is stored too, the directory is still a single node's.
async fn enter(member: &Arc<Member>, cluster: ClusterId, note: Note) -> weirmq_store::Result<()> {
    let (entering, verb) = (member.clone(), if note.members.is_some() { "forming" } else { "joining" });
    let enter = move || {
        let end = entering.storage.journal().end();
        entering.storage.amend(encode(&note), end)?;
        entering.identity.change(|identity| identity.cluster = Some(cluster))
    };
    member.host.run(enter).await.inspect(|()| tracing::info!("{verb} a cluster"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY: (Option<ClusterId>, bool) = (None, false);
    const WITH_DATA: (Option<ClusterId>, bool) = (None, true);

    fn decision(own_name: &str, running: &[(&str, (Option<ClusterId>, bool))]) -> Decision {
        let peers = ["a", "b", "c"].map(str::to_owned).to_vec();
        let report = |(cluster, holds_data)| Report { cluster, holds_data, peers: peers.clone(), ..Report::default() };
        decide(own_name, &running.iter().map(|(name, state)| (name.to_string(), report(*state))).collect())
    }

    #[test]
    fn a_majority_of_empty_nodes_forms_nothing() {
        assert_eq!(decision("a", &[("a", EMPTY), ("b", EMPTY)]), Decision::Wait("waiting for c".to_owned()));
    }

    #[test]
    fn the_node_with_data_founds_and_otherwise_the_first() {
        let founders = |running: [_; 3]| ["a", "b", "c"].map(|name| decision(name, &running) == Decision::Found);
        assert_eq!(founders([("a", EMPTY), ("b", EMPTY), ("c", EMPTY)]), [true, false, false]);
        assert_eq!(founders([("a", EMPTY), ("b", EMPTY), ("c", WITH_DATA)]), [false, false, true]);
    }

    #[test]
    fn two_nodes_with_data_are_refused_by_name() {
        let refusal = decision("c", &[("a", WITH_DATA), ("b", WITH_DATA), ("c", EMPTY)]);
        assert!(matches!(refusal, Decision::Refuse(reason) if reason.starts_with("a and b each hold data")));
    }

    #[test]
    fn only_an_empty_node_joins_and_only_if_its_peers_agree() {
        assert_eq!(decision("a", &[("a", EMPTY), ("c", (Some(7), false))]), Decision::Join(7));
        assert!(matches!(decision("a", &[("a", WITH_DATA), ("c", (Some(7), false))]), Decision::Refuse(_)));
        let split = [("a", EMPTY), ("b", (Some(8), false)), ("c", (Some(7), false))];
        assert_eq!(decision("a", &split), Decision::Wait("b and c belong to different clusters".to_owned()));
    }
}
