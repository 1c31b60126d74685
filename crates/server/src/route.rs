//! Where a client of a cluster is served: here, or by the leader at the other end of a relay.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weirmq_cluster::{Member, Stream};

use crate::node::{CurrentNode, Node};

/// How long a client is held while there is no leader.
pub(crate) const LEADER_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(20);

/// What a follower tells the leader of a client that it relays. Members of different releases exchange this, as JSON.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Client {
    Amqp { address: SocketAddr, local: SocketAddr, tls: Vec<(String, String)>, certified_user: Option<String> },
    Http { address: SocketAddr, has_tls: bool },
}

pub(crate) enum Route {
    Here(Arc<Node>),
    Relay(Relay),
}

pub(crate) struct Relay {
    pub(crate) leader: String,
    pub(crate) stream: Box<dyn Stream>,
}

/// Waits for a leader. The error is for the client to read.
pub(crate) async fn find(member: &Member, current: &CurrentNode, client: &Client) -> Result<Route, String> {
    find_within(LEADER_TIMEOUT, member, current, client).await
}

pub(crate) async fn find_within(
    timeout: Duration,
    member: &Member,
    current: &CurrentNode,
    client: &Client,
) -> Result<Route, String> {
    let (mut leaders, client) = (member.leader(), serde_json::to_vec(client).map_err(|error| error.to_string())?);
    let searching = async {
        loop {
            let (leader, node) = (leaders.borrow_and_update().clone(), current.borrow().clone());
            let trying = async {
                let route = match leader {
                    Some(own) if own == member.name() => node.engine.await_lease().await.then_some(Route::Here(node)),
                    Some(leader) => {
                        let stream = member.relay(&leader, client.clone()).await.ok();
                        stream.map(|stream| Route::Relay(Relay { leader, stream }))
                    }
                    None => std::future::pending().await,
                };
                if route.is_none() {
                    tokio::time::sleep(RETRY_AFTER).await;
                }
                route
            };
            tokio::select! {
                biased;
                _ = leaders.changed() => {}
                route = trying => if let Some(route) = route { return route },
            }
        }
    };
    tokio::time::timeout(timeout, searching).await.map_err(|_| no_leader(member))
}

fn no_leader(member: &Member) -> String {
    let (overview, name) = (member.overview(), member.name());
    let (running, all) = (overview.members.iter().filter(|row| row.is_running).count(), overview.members.len());
    match overview.leader {
        _ if member.is_outside() => format!("{name} is no member of the cluster; `weirmq cluster add` makes it one"),
        Some(leader) => format!("the cluster's leader {leader} takes no clients from {name}"),
        None => format!("the cluster has no leader; {name} reaches {running} of its {all} nodes, itself included"),
    }
}

/// Returns once this node no longer takes `leader` for the leader.
pub(crate) async fn until_replaced(member: &Member, leader: &str) {
    let _ = member.leader().wait_for(|known| known.as_deref() != Some(leader)).await;
}
