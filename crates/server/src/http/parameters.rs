//! `/api/parameters`, `/api/global-parameters` and `/api/cluster-name`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::settings::PolicyKind;
use weirmq_core::{CLUSTER_NAME, Hub};

use super::error::{deleted, done, ok, stored};
use super::{Call, Problem, Reply, Tag};
use crate::forms::parameters::{GlobalKey, Key, set_global, walk, walk_global};
use crate::forms::vhosts::replace_limits;
use crate::forms::{Listed, policies};

#[derive(Deserialize)]
struct Body<T> {
    value: T,
}

pub(super) async fn list(call: Call) -> Reply {
    call.require(Tag::Policymaker)?;
    let all = walk(call.vhosts().await?);
    call.list_some(all, |key| call.given("component").is_none_or(|given| key.component() == given)).await
}

/// What the path names, if that is a kind of parameter that WeirMQ has.
fn key(call: &Call) -> Result<Option<Key>, Problem> {
    let (vhost, name) = (call.governed_vhost()?, call.path("name"));
    Ok(match call.path("component") {
        "vhost-limits" if name == "limits" => Some(Key::Limits(vhost)),
        "operator_policy" => {
            Some(Key::OperatorPolicy(policies::Key { vhost, kind: PolicyKind::Operator, name: name.into() }))
        }
        _ => None,
    })
}

pub(super) async fn get(call: Call) -> Reply {
    call.show_tagged(key(&call)?.and_then(|key| call.define(&key)))
}

pub(super) async fn put(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    match key(&call)? {
        Some(key @ Key::Limits(_)) => {
            let limits = Vec::from_iter(call.json::<Body<BTreeMap<String, i64>>>().await?.value);
            let put = |hub: &mut Hub| {
                call.check_conditions(|| key.define(hub))?;
                let is_new = key.define(hub).is_none();
                replace_limits(hub, call.path("vhost"), &limits)?;
                stored(is_new)
            };
            call.apply(put).await?
        }
        Some(Key::OperatorPolicy(key)) => {
            let Body::<policies::Body> { value } = call.json().await?;
            let put = |hub: &mut Hub| {
                call.check_conditions(|| Key::OperatorPolicy(key.clone()).define(hub))?;
                stored(value.apply(hub, key.vhost, key.kind, &key.name)?)
            };
            call.apply(put).await?
        }
        None => Err(Problem::bad("a parameter must be an operator_policy, or vhost-limits with the name limits")),
    }
}

pub(super) async fn delete(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let key = key(&call)?.ok_or_else(Problem::missing)?;
    let delete = |hub: &mut Hub| {
        call.check_conditions(|| key.define(hub))?;
        key.define(hub).ok_or_else(Problem::missing)?;
        match &key {
            Key::Limits(_) => replace_limits(hub, call.path("vhost"), &[])?,
            Key::OperatorPolicy(key) => hub.set_policy(key.vhost, key.kind, &key.name, None)?,
        }
        done()
    };
    call.apply(delete).await?
}

pub(super) async fn list_global(call: Call) -> Reply {
    call.require(Tag::Policymaker)?;
    match call.given("name") {
        Some(name) => call.show_tagged(call.define(&GlobalKey(name.to_owned()))),
        None => call.list(walk_global()).await,
    }
}

pub(super) async fn put_global(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let Body::<Value> { value } = call.json().await?;
    let put = |hub: &mut Hub| {
        call.check_conditions(|| GlobalKey(call.path("name").to_owned()).define(hub))?;
        stored(set_global(hub, call.path("name"), &value)?)
    };
    call.apply(put).await?
}

pub(super) async fn delete_global(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let name = call.path("name");
    let delete = |hub: &mut Hub| {
        call.check_conditions(|| GlobalKey(name.to_owned()).define(hub))?;
        deleted(hub.parameters().contains_key(name).then(|| hub.set_parameter(name, None)).is_some())
    };
    call.apply(delete).await?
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
