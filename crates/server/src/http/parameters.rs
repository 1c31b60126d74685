//! `/api/parameters`, `/api/global-parameters` and `/api/cluster-name`.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::CLUSTER_NAME;

use super::error::{deleted, done, ok, stored};
use super::{Call, Reply, Tag};
use crate::forms::parameters::{GlobalKey, set_global, walk, walk_global};

pub(super) async fn list(call: Call) -> Reply {
    call.require(Tag::Policymaker)?;
    let all = walk(call.vhosts().await?);
    call.list_some(all, |key| call.given("component").is_none_or(|given| key.component() == given)).await
}

pub(super) async fn list_global(call: Call) -> Reply {
    call.require(Tag::Policymaker)?;
    match call.given("name") {
        Some(name) => call.show(call.define(&GlobalKey(name.to_owned()))),
        None => call.list(walk_global()).await,
    }
}

pub(super) async fn put_global(call: Call) -> Reply {
    #[derive(Deserialize)]
    struct Body {
        value: Value,
    }
    call.require(Tag::Administrator)?;
    let Body { value } = call.json().await?;
    stored(call.apply(|hub| set_global(hub, call.path("name"), &value)).await??)
}

pub(super) async fn delete_global(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let name = call.path("name");
    deleted(
        call.apply(|hub| hub.parameters().contains_key(name).then(|| hub.set_parameter(name, None)).is_some()).await?,
    )
}

pub(super) async fn cluster_name(call: Call) -> Reply {
    ok(json!({"name": call.app.engine.lock().hub().cluster_name()}))
}

pub(super) async fn put_cluster_name(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let body: Value = call.json().await?;
    call.apply(|hub| set_global(hub, CLUSTER_NAME, &body["name"])).await??;
    done()
}
