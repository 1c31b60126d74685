//! The parameters of a vhost, and global ones.

use serde_json::{Value, json};
use weirmq_core::settings::PolicyKind;
use weirmq_core::{CLUSTER_NAME, Hub, Vhost, VhostId};

use super::vhosts::limits_of;
use super::{Deferred, Error, check_name, policies};

/// RabbitMQ keeps a vhost's limits and operator policies as parameters. WeirMQ has no others.
pub(crate) enum Key {
    Limits(VhostId),
    OperatorPolicy(policies::Key),
}

pub(crate) fn keys(vhost: &Vhost) -> impl Iterator<Item = Key> + Send + use<> {
    let limits = limits_of(vhost).map(|_| Key::Limits(vhost.id()));
    limits.into_iter().chain(policies::keys(vhost, PolicyKind::Operator).map(Key::OperatorPolicy))
}

impl Key {
    pub(crate) fn component(&self) -> &'static str {
        match self {
            Self::Limits(_) => "vhost-limits",
            Self::OperatorPolicy(_) => "operator_policy",
        }
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Limits(_) => "limits",
            Self::OperatorPolicy(key) => &key.name,
        }
    }

    pub(crate) fn define(&self, hub: &Hub) -> Option<Value> {
        let (vhost, value) = match self {
            Self::Limits(id) => hub.vhost(*id).ok().and_then(|vhost| Some((&*vhost.spec().name, limits_of(vhost)?))),
            Self::OperatorPolicy(key) => {
                key.find(hub).map(|(vhost, policy)| (vhost, policies::define_spec(&policy.spec)))
            }
        }?;
        Some(json!({"vhost": vhost, "component": self.component(), "name": self.name(), "value": value}))
    }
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
