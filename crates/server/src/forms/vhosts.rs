//! A vhost and its limits.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{Hub, QueueType, Vhost, VhostSpec};

use super::json::{self, merged};
use super::{Error, check_name, show_limits, stored_limit};

pub(crate) fn define(vhost: &Vhost, default: QueueType) -> Value {
    let spec = vhost.spec();
    let mut metadata = json!({
        "description": spec.description,
        "tags": spec.tags,
        "default_queue_type": spec.default_queue_type.unwrap_or(default).name(),
    });
    if vhost.is_protected() {
        metadata["protected_from_deletion"] = true.into();
    }
    merged(json!({"name": spec.name, "metadata": metadata}), metadata)
}

#[derive(Default, Deserialize)]
pub(crate) struct Body {
    description: Option<String>,
    #[serde(default, deserialize_with = "json::tags")]
    tags: Option<Vec<String>>,
    #[serde(alias = "defaultqueuetype")]
    pub(crate) default_queue_type: Option<String>,
    #[serde(default, deserialize_with = "json::optional_flag")]
    protected_from_deletion: Option<bool>,
    pub(crate) metadata: Option<Box<Body>>,
    /// Whether the firehose is on.
    #[serde(default, deserialize_with = "json::optional_flag")]
    tracing: Option<bool>,
}

pub(crate) const MAX_QUEUES: &str = "max-queues";

impl Body {
    /// Creates or changes the vhost. What the body leaves out stays as it is.
    pub(crate) fn apply(&self, hub: &mut Hub, name: &str) -> Result<weirmq_core::VhostId, Error> {
        check_name("vhost", name)?;
        let mut spec = hub
            .vhost_named(name)
            .map_or(VhostSpec { name: name.to_owned(), ..VhostSpec::default() }, |vhost| vhost.spec().clone());
        let mut is_protected = None;
        for body in self.metadata.as_deref().into_iter().chain([self]) {
            spec.description = body.description.clone().unwrap_or(spec.description);
            spec.tags = body.tags.clone().unwrap_or(spec.tags);
            is_protected = body.protected_from_deletion.or(is_protected);
            // RabbitMQ 3.13 exports "undefined" for a vhost without one, and Go's clients send an empty text.
            if let Some(kind) = body.default_queue_type.as_deref().filter(|kind| !matches!(*kind, "undefined" | "")) {
                let unknown = || Error::invalid(format!("default_queue_type must be classic or quorum, got {kind:?}"));
                // Some releases export the name of the type's module.
                let kind = kind.strip_prefix("rabbit_").and_then(|kind| kind.strip_suffix("_queue")).unwrap_or(kind);
                spec.default_queue_type = Some(QueueType::parse(kind).ok_or_else(unknown)?);
            }
        }
        let id = if hub.vhost_named(name).is_ok() { hub.put_vhost(spec) } else { hub.add_vhost(spec)? };
        if let Some(is_protected) = is_protected {
            hub.protect_vhost(id, is_protected)?;
        }
        if let Some(is_on) = self.tracing {
            hub.set_firehose(id, is_on)?;
        }
        Ok(id)
    }
}

pub(crate) fn limits_of(vhost: &Vhost) -> Option<Value> {
    let limits =
        show_limits([("max-connections", vhost.spec().max_connections), (MAX_QUEUES, vhost.spec().max_queues)]);
    (!limits.is_empty()).then(|| limits.into())
}

/// A negative value lifts the limit.
pub(crate) fn set_limit(hub: &mut Hub, vhost: &str, name: &str, value: i64) -> Result<(), Error> {
    change_limits(hub, vhost, |spec| limit_in(spec, name).map(|limit| *limit = Some(stored_limit(value))))
}

pub(crate) fn remove_limit(hub: &mut Hub, vhost: &str, name: &str) -> Result<(), Error> {
    change_limits(hub, vhost, |spec| limit_in(spec, name).map(|limit| *limit = None))
}

/// Leaves the vhost with these limits and no other.
pub(crate) fn replace_limits(hub: &mut Hub, vhost: &str, limits: &[(String, i64)]) -> Result<(), Error> {
    change_limits(hub, vhost, |spec| {
        (spec.max_connections, spec.max_queues) = (None, None);
        limits
            .iter()
            .try_for_each(|(name, value)| limit_in(spec, name).map(|limit| *limit = Some(stored_limit(*value))))
    })
}

fn change_limits(
    hub: &mut Hub,
    vhost: &str,
    change: impl FnOnce(&mut VhostSpec) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut spec = hub.vhost_named(vhost)?.spec().clone();
    change(&mut spec)?;
    hub.put_vhost(spec);
    Ok(())
}

fn limit_in<'a>(spec: &'a mut VhostSpec, name: &str) -> Result<&'a mut Option<u64>, Error> {
    Ok(match name {
        "max-connections" => &mut spec.max_connections,
        MAX_QUEUES => &mut spec.max_queues,
        _ => return Err(Error::invalid(format!("a vhost's limit is max-connections or max-queues, got {name:?}"))),
    })
}
