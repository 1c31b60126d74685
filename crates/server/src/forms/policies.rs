//! A policy or an operator policy.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::settings::{ApplyTo, Kind, Policy, PolicyKind, PolicySpec, Setting};
use weirmq_core::{Hub, Vhost, VhostId};
use weirmq_wire::TableBuf;

use super::json::{self, merged};
use super::{Deferred, Error, check_name, defer};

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

pub(crate) fn define_one(vhost: &str, (name, spec): (String, PolicySpec)) -> Value {
    merged(json!({"vhost": vhost, "name": name}), define_spec(&spec))
}

pub(crate) fn copy(policy: &Policy) -> (String, PolicySpec) {
    (policy.name.clone(), policy.spec.clone())
}

pub(crate) fn define(vhost: &Vhost, kind: PolicyKind) -> Deferred {
    defer(vhost, vhost.policies(kind).iter().map(copy), define_one)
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
    /// Returns whether the policy is new.
    pub(crate) fn apply(&self, hub: &mut Hub, vhost: VhostId, kind: PolicyKind, name: &str) -> Result<bool, Error> {
        check_name("policy", name)?;
        let given = self.apply_to.as_deref().unwrap_or("all");
        let unknown = || {
            Error::invalid(format!(
                "apply-to must be one of {}, got {given:?}",
                TARGETS.map(|(name, _)| name).join(", ")
            ))
        };
        let (_, apply_to) = TARGETS.into_iter().find(|(name, _)| *name == given).ok_or_else(unknown)?;
        let is_new = hub.vhost(vhost)?.policies(kind).get(name).is_none();
        hub.set_policy(
            vhost,
            kind,
            name,
            Some(PolicySpec {
                pattern: self.pattern.clone(),
                apply_to,
                priority: self.priority,
                definition: self.definition.clone(),
            }),
        )?;
        Ok(is_new)
    }
}
