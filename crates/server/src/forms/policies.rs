//! A policy or an operator policy.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::settings::{ApplyTo, Kind, Policy, PolicyKind, PolicySpec, Setting};
use weirmq_core::{Hub, VhostId};
use weirmq_wire::TableBuf;

use super::json::{self, merged};
use super::{Error, Listed, check_name};
use crate::walk::{Walk, keys};

const TARGETS: [(&str, ApplyTo); 6] = [
    ("all", ApplyTo::All),
    ("exchanges", ApplyTo::Exchanges),
    ("queues", ApplyTo::Queues),
    ("classic_queues", ApplyTo::ClassicQueues),
    ("quorum_queues", ApplyTo::QuorumQueues),
    ("streams", ApplyTo::Streams),
];

/// Whether the setting with this policy key holds milliseconds.
pub fn takes_milliseconds(key: &str) -> bool {
    Setting::for_policy_key(key.as_bytes()).is_some_and(|setting| matches!(setting.kind, Kind::Milliseconds(..)))
}

pub(crate) fn define_spec(spec: &PolicySpec) -> Value {
    let target = TARGETS.iter().find(|(_, target)| *target == spec.apply_to).map(|(name, _)| name);
    json!({
        "pattern": spec.pattern,
        "apply-to": target,
        "definition": json::table(&spec.definition),
        "priority": spec.priority,
    })
}

#[derive(Clone)]
pub(crate) struct Key {
    pub(crate) vhost: VhostId,
    pub(crate) kind: PolicyKind,
    pub(crate) name: Box<str>,
}

pub(crate) fn walk(vhosts: Vec<VhostId>, kind: PolicyKind) -> Walk<(VhostId, PolicyKind), Key> {
    Walk::new(vhosts.into_iter().map(|vhost| (vhost, kind)).collect(), |broker, &(vhost, kind), last| {
        let policies = broker.hub().vhost(vhost).ok()?.policies(kind).after(last.map(|key| &*key.name));
        keys(policies.map(move |policy| Key { vhost, kind, name: policy.name[..].into() }))
    })
}

impl Key {
    /// The vhost's name and the policy, unless either has gone.
    pub(super) fn find<'a>(&self, hub: &'a Hub) -> Option<(&'a str, &'a Policy)> {
        let vhost = hub.vhost(self.vhost).ok()?;
        Some((&vhost.spec().name, vhost.policies(self.kind).get(&self.name)?))
    }
}

impl Listed for Key {
    fn heap_bytes(&self) -> usize {
        self.name.len()
    }

    fn define(&self, hub: &Hub) -> Option<Value> {
        let (vhost, policy) = self.find(hub)?;
        Some(merged(json!({"vhost": vhost, "name": policy.name}), define_spec(&policy.spec)))
    }
}

#[derive(Deserialize)]
pub(crate) struct Body {
    pattern: String,
    #[serde(deserialize_with = "json::arguments")]
    pub(crate) definition: TableBuf,
    #[serde(default, deserialize_with = "json::integer")]
    priority: i64,
    #[serde(rename = "apply-to")]
    apply_to: Option<String>,
}

impl Body {
    pub(crate) fn spec(&self) -> Result<PolicySpec, Error> {
        let given = self.apply_to.as_deref().unwrap_or("all");
        let unknown = || {
            Error::invalid(format!(
                "apply-to must be one of {}, got {given:?}",
                TARGETS.map(|(name, _)| name).join(", ")
            ))
        };
        let (_, apply_to) = TARGETS.into_iter().find(|(name, _)| *name == given).ok_or_else(unknown)?;
        let (pattern, definition) = (self.pattern.clone(), self.definition.clone());
        Ok(PolicySpec { pattern, apply_to, priority: self.priority, definition })
    }

    /// Returns whether the policy is new.
    pub(crate) fn apply(&self, hub: &mut Hub, vhost: VhostId, kind: PolicyKind, name: &str) -> Result<bool, Error> {
        check_name("policy", name)?;
        let is_new = hub.vhost(vhost)?.policies(kind).get(name).is_none();
        hub.set_policy(vhost, kind, name, Some(self.spec()?))?;
        Ok(is_new)
    }
}
