//! The parameters of a vhost, and global ones.

use serde_json::{Value, json};
use weirmq_core::settings::PolicyKind;
use weirmq_core::{CLUSTER_NAME, Hub, VhostId};

use super::vhosts::limits_of;
use super::{Error, Listed, check_name, policies};
use crate::walk::{Walk, after, keys};

/// RabbitMQ keeps a vhost's limits and operator policies as parameters. WeirMQ has no others.
#[derive(Clone)]
pub(crate) enum Key {
    Limits(VhostId),
    OperatorPolicy(policies::Key),
}

pub(crate) fn walk(vhosts: Vec<VhostId>) -> Walk<VhostId, Key> {
    Walk::new(vhosts, |broker, &id, last| {
        let (vhost, kind) = (broker.hub().vhost(id).ok()?, PolicyKind::Operator);
        let limits = limits_of(vhost).filter(|_| last.is_none()).map(|_| Key::Limits(id));
        let last = last.filter(|key| matches!(key, Key::OperatorPolicy(_))).map(Key::name);
        let policies = vhost.policies(kind).after(last);
        let policies = policies.map(move |policy| policies::Key { vhost: id, kind, name: policy.name[..].into() });
        keys(limits.into_iter().chain(policies.map(Key::OperatorPolicy)))
    })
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
}

impl Listed for Key {
    fn heap_bytes(&self) -> usize {
        self.name().len()
    }

    fn define(&self, hub: &Hub) -> Option<Value> {
        let (vhost, value) = match self {
            Self::Limits(id) => hub.vhost(*id).ok().and_then(|vhost| Some((&*vhost.spec().name, limits_of(vhost)?))),
            Self::OperatorPolicy(key) => {
                key.find(hub).map(|(vhost, policy)| (vhost, policies::define_spec(&policy.spec)))
            }
        }?;
        Some(json!({"vhost": vhost, "component": self.component(), "name": self.name(), "value": value}))
    }
}

/// The name of a global parameter.
#[derive(Clone)]
pub(crate) struct GlobalKey(pub(crate) String);

pub(crate) fn walk_global() -> Walk<(), GlobalKey> {
    Walk::new(vec![()], |broker, (), last| {
        let parameters = broker.hub().parameters().range::<str, _>(after(last.map(|key| &*key.0)));
        keys(parameters.map(|(name, _)| GlobalKey(name.clone())))
    })
}

impl Listed for GlobalKey {
    fn heap_bytes(&self) -> usize {
        self.0.len()
    }

    /// The cluster's name is stored as it is, and any other value as JSON.
    fn define(&self, hub: &Hub) -> Option<Value> {
        let text = hub.parameters().get(&self.0)?;
        let value = serde_json::from_str(text).ok().filter(|_| self.0 != CLUSTER_NAME);
        Some(json!({"name": self.0, "value": value.unwrap_or_else(|| Value::from(&**text))}))
    }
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
