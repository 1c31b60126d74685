//! `/api/parameters`, `/api/global-parameters` and `/api/cluster-name`.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::settings::PolicyKind;
use weirmq_core::{CLUSTER_NAME, Hub, Vhost};

use super::error::{deleted, done, ok, stored};
use super::vhosts::{check_name, limits_of};
use super::{Call, Problem, Reply, Tag, policies};

/// RabbitMQ keeps a vhost's limits and operator policies as parameters. WeirMQ has no others.
pub(super) fn define(vhost: &Vhost) -> Vec<Value> {
    let one = |component: &str, name: &str, value: Value| {
        json!({
            "vhost": vhost.spec().name,
            "component": component,
            "name": name,
            "value": value,
        })
    };
    let policies = vhost
        .policies(PolicyKind::Operator)
        .iter()
        .map(|policy| one("operator_policy", &policy.name, policies::define_spec(&policy.spec)));
    limits_of(vhost).map(|limits| one("vhost-limits", "limits", limits)).into_iter().chain(policies).collect()
}

pub(super) async fn list(call: Call) -> Reply {
    call.require(Tag::Policymaker)?;
    let mut all = call.in_each_vhost(define)?;
    all.retain(|parameter| call.given("component").is_none_or(|given| parameter["component"] == given));
    call.list(all).await
}

/// The cluster's name is stored as it is, and any other value as JSON.
pub(super) fn define_global(hub: &Hub) -> Vec<Value> {
    let value = |name: &str, text: &str| {
        serde_json::from_str(text).ok().filter(|_| name != CLUSTER_NAME).unwrap_or(Value::from(text))
    };
    hub.parameters().iter().map(|(name, text)| json!({"name": name, "value": value(name, text)})).collect()
}

/// Returns whether the parameter is new.
pub(super) fn set_global(hub: &mut Hub, name: &str, value: &Value) -> Result<bool, Problem> {
    check_name("parameter", name)?;
    let text = match value.as_str() {
        Some(text) if name == CLUSTER_NAME => check_name("cluster", text).map(|()| text.to_owned())?,
        None if name == CLUSTER_NAME => return Err(Problem::bad("the cluster's name must be text")),
        _ => value.to_string(),
    };
    let is_new = !hub.parameters().contains_key(name);
    hub.set_parameter(name, Some(text));
    Ok(is_new)
}

pub(super) async fn list_global(call: Call) -> Reply {
    call.require(Tag::Policymaker)?;
    let all = define_global(call.app.engine.lock().hub());
    match call.given("name") {
        Some(name) => call.show(all.into_iter().find(|parameter| parameter["name"] == name)),
        None => call.list(all).await,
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
    call.apply(|hub| set_global(hub, CLUSTER_NAME, &body["name"])).await?.and(done())
}
