//! `/api/vhosts` and `/api/vhost-limits`.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use weirmq_core::{Hub, Patterns, QueueType, Vhost, VhostSpec};

use super::error::{done, stored};
use super::json::{self, merged};
use super::stats::Totals;
use super::{Call, NODE, Problem, Reply, Tag};

/// What a definitions file says of a vhost too.
pub(super) fn define(spec: &VhostSpec, default: QueueType) -> Value {
    let metadata = json!({
        "description": spec.description,
        "tags": spec.tags,
        "default_queue_type": spec.default_queue_type.unwrap_or(default).name(),
    });
    merged(json!({"name": spec.name, "metadata": metadata}), metadata)
}

async fn show(call: &Call) -> Result<Vec<Value>, Problem> {
    let (default, mut shown) = (call.app.engine.lock().hub().options().default_queue_type, Vec::new());
    for (id, defined) in call.in_each_vhost(|vhost| [(vhost.id(), define(vhost.spec(), default))])? {
        let totals = Totals::gather(call, |vhost| vhost.id() == id).await?.render();
        shown.push(
            [totals, json!({"tracing": false, "cluster_state": {NODE: "running"}})].into_iter().fold(defined, merged),
        );
    }
    Ok(shown)
}

pub(super) async fn list(call: Call) -> Reply {
    call.list(show(&call).await?).await
}

pub(super) async fn get(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    call.show(show(&call).await?.pop())
}

#[derive(Default, Deserialize)]
pub(super) struct Body {
    description: Option<String>,
    #[serde(default, deserialize_with = "json::tags")]
    tags: Option<Vec<String>>,
    #[serde(alias = "defaultqueuetype")]
    pub(super) default_queue_type: Option<String>,
    pub(super) metadata: Option<Box<Body>>,
}

pub(super) fn check_name(subject: &str, name: &str) -> Result<(), Problem> {
    match name.len() {
        1..=255 => Ok(()),
        _ => Err(Problem::bad(format!("the name of a {subject} must have 1 to 255 bytes"))),
    }
}

impl Body {
    /// Creates or changes the vhost. What the body leaves out stays as it is.
    pub(super) fn apply(&self, hub: &mut Hub, name: &str) -> Result<weirmq_core::VhostId, Problem> {
        check_name("vhost", name)?;
        let mut spec = hub
            .vhost_named(name)
            .map_or(VhostSpec { name: name.to_owned(), ..VhostSpec::default() }, |vhost| vhost.spec().clone());
        for body in self.metadata.as_deref().into_iter().chain([self]) {
            spec.description = body.description.clone().unwrap_or(spec.description);
            spec.tags = body.tags.clone().unwrap_or(spec.tags);
            // RabbitMQ 3.13 exports "undefined" for a vhost without one.
            if let Some(kind) = body.default_queue_type.as_deref().filter(|kind| *kind != "undefined") {
                let unknown = || Problem::bad(format!("default_queue_type must be classic or quorum, got {kind:?}"));
                spec.default_queue_type = Some(QueueType::parse(kind).ok_or_else(unknown)?);
            }
        }
        Ok(hub.put_vhost(spec))
    }
}

pub(super) async fn put(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let (name, body) = (call.path("vhost"), call.json::<Body>().await?);
    let put = |hub: &mut Hub| {
        let is_new = hub.vhost_named(name).is_err();
        let id = body.apply(hub, name)?;
        if is_new {
            let [configure, write, read] = [".*"; 3].map(str::to_owned);
            hub.set_permission(id, &call.name, Some(Patterns { configure, write, read }))?;
        }
        stored(is_new)
    };
    call.apply(put).await?
}

pub(super) async fn delete(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let id = call.vhost()?;
    call.apply(|hub| hub.delete_vhost(id)).await.and(done())
}

/// The limits that are set, by name.
pub(super) fn show_limits<const N: usize>(limits: [(&str, Option<u64>); N]) -> Map<String, Value> {
    limits.into_iter().filter_map(|(name, limit)| Some((name.to_owned(), limit?.into()))).collect()
}

pub(super) fn limits_of(vhost: &Vhost) -> Option<Value> {
    let limits =
        show_limits([("max-connections", vhost.spec().max_connections), ("max-queues", vhost.spec().max_queues)]);
    (!limits.is_empty()).then(|| limits.into())
}

pub(super) async fn limits(call: Call) -> Reply {
    call.list(
        call.in_each_vhost(|vhost| {
            limits_of(vhost).map(|limits| json!({"vhost": vhost.spec().name, "value": limits}))
        })?,
    )
    .await
}

/// A negative value lifts the limit.
pub(super) fn set_limit(hub: &mut Hub, vhost: &str, name: &str, value: i64) -> Result<(), Problem> {
    let mut spec = hub.vhost_named(vhost)?.spec().clone();
    *match name {
        "max-connections" => &mut spec.max_connections,
        "max-queues" => &mut spec.max_queues,
        _ => return Err(Problem::bad(format!("a vhost's limit is max-connections or max-queues, got {name:?}"))),
    } = value.try_into().ok();
    hub.put_vhost(spec);
    Ok(())
}

#[derive(Deserialize)]
pub(super) struct Limit {
    #[serde(deserialize_with = "json::integer")]
    pub(super) value: i64,
}

pub(super) async fn put_limit(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    change_limit(&call, call.json::<Limit>().await?.value).await
}

pub(super) async fn delete_limit(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    change_limit(&call, -1).await
}

async fn change_limit(call: &Call, value: i64) -> Reply {
    call.apply(|hub| set_limit(hub, call.path("vhost"), call.path("limit"), value)).await?.and(done())
}
