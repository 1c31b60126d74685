//! Changing a cluster's members, and its leader.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;
use weirmq_cluster::{Change, Refusal};

use super::error::done;
use super::refusals::Coded;
use super::{Call, Problem, Reply, Tag};
use crate::config::{check_node_address, check_node_name};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeForm {
    address: Option<String>,
    #[serde(default)]
    standby: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TransferForm {
    to: Option<String>,
}

pub(super) async fn put(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let (name, NodeForm { address, standby }) = (call.path("node").to_owned(), call.json().await?);
    check_node_name(&name).map_err(|rule| Problem::bad(format!("a node's name must be {rule}")))?;
    if let Some(address) = &address {
        check_node_address(address).map_err(|rule| Problem::bad(format!("the address must be {rule}")))?;
    }
    change(&call, Change::Add { name, address, is_standby: standby }).await.and(done())
}

pub(super) async fn delete(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    call.allow_no_input().await?;
    change(&call, Change::Remove(call.path("node").to_owned())).await.and(done())
}

pub(super) async fn transfer(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let TransferForm { to } = call.json().await?;
    let to = change(&call, Change::Transfer(to)).await?;
    Ok((StatusCode::ACCEPTED, Json(json!({"to": to}))).into_response())
}

async fn change(call: &Call, change: Change) -> Result<String, Problem> {
    call.allow_parameters(&[])?;
    let conflict = |reason| Problem::new(StatusCode::CONFLICT, "conflict", reason);
    let Some(member) = &call.app.node.member else {
        return Err(conflict("this is a single node; restart it with --cluster-peers to form a cluster".to_owned()));
    };
    member.change(change).await.map_err(|refusal| match refusal {
        Refusal::Interrupted => Problem::leader_changed(),
        Refusal::Unknown(_) => Problem::new(StatusCode::NOT_FOUND, "not_found", refusal),
        Refusal::IsLeader(_) => Problem::conflict(Coded::new("is_leader", []), refusal),
        Refusal::Conflict(reason) => conflict(reason),
    })
}
