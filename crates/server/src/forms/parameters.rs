//! The parameters of a vhost, and global ones.

use serde_json::{Value, json};
use weirmq_core::settings::PolicyKind;
use weirmq_core::{CLUSTER_NAME, Hub, Vhost};

use super::vhosts::limits_of;
use super::{Deferred, Error, check_name, defer, policies};

/// RabbitMQ keeps a vhost's limits and operator policies as parameters. WeirMQ has no others.
pub(crate) fn define(vhost: &Vhost) -> Deferred {
    fn one(vhost: &str, component: &str, name: &str, value: Value) -> Value {
        json!({"vhost": vhost, "component": component, "name": name, "value": value})
    }
    let limits = limits_of(vhost).map(|limits| one(&vhost.spec().name, "vhost-limits", "limits", limits));
    let copies = vhost.policies(PolicyKind::Operator).iter().map(policies::copy);
    let policies =
        defer(vhost, copies, |vhost, (name, spec)| one(vhost, "operator_policy", &name, policies::define_spec(&spec)));
    Box::new(limits.into_iter().chain(policies))
}

/// The cluster's name is stored as it is, and any other value as JSON.
pub(crate) fn define_global(hub: &Hub) -> Deferred {
    Box::new(hub.parameters().clone().into_iter().map(|(name, text)| {
        let value = serde_json::from_str(&text).ok().filter(|_| name != CLUSTER_NAME).unwrap_or(Value::from(text));
        json!({"name": name, "value": value})
    }))
}

/// Returns whether the parameter is new.
pub(crate) fn set_global(hub: &mut Hub, name: &str, value: &Value) -> Result<bool, Error> {
    check_name("parameter", name)?;
    let text = match value.as_str() {
        Some(text) if name == CLUSTER_NAME => check_name("cluster", text).map(|()| text.to_owned())?,
        None if name == CLUSTER_NAME => return Err(Error::invalid("the cluster's name must be text")),
        _ => value.to_string(),
    };
    let is_new = !hub.parameters().contains_key(name);
    hub.set_parameter(name, Some(text));
    Ok(is_new)
}
