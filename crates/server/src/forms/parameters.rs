//! The parameters of a vhost, and global ones.

use serde_json::{Value, json};
use weirmq_core::settings::PolicyKind;
use weirmq_core::{CLUSTER_NAME, Hub, Vhost};

use super::vhosts::limits_of;
use super::{Error, check_name, policies};

/// RabbitMQ keeps a vhost's limits and operator policies as parameters. WeirMQ has no others.
pub(crate) fn define(vhost: &Vhost) -> Vec<Value> {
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

/// The cluster's name is stored as it is, and any other value as JSON.
pub(crate) fn define_global(hub: &Hub) -> Vec<Value> {
    let value = |name: &str, text: &str| {
        serde_json::from_str(text).ok().filter(|_| name != CLUSTER_NAME).unwrap_or(Value::from(text))
    };
    hub.parameters().iter().map(|(name, text)| json!({"name": name, "value": value(name, text)})).collect()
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
