//! `/api/policies` and `/api/operator-policies`.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::settings::{ApplyTo, Policy, PolicyKind, PolicySpec};
use weirmq_core::{Hub, Vhost, VhostId};
use weirmq_wire::TableBuf;

use super::error::{deleted, stored};
use super::json::{self, merged};
use super::vhosts::check_name;
use super::{Call, Problem, Reply, Tag};

const TARGETS: [(&str, ApplyTo); 6] = [
    ("all", ApplyTo::All),
    ("exchanges", ApplyTo::Exchanges),
    ("queues", ApplyTo::Queues),
    ("classic_queues", ApplyTo::ClassicQueues),
    ("quorum_queues", ApplyTo::QuorumQueues),
    ("streams", ApplyTo::Streams),
];

pub(super) fn define_spec(spec: &PolicySpec) -> Value {
    let target = TARGETS.iter().find(|(_, target)| *target == spec.apply_to).map(|(name, _)| name);
    json!({
        "pattern": spec.pattern,
        "apply-to": target,
        "definition": json::table(&spec.definition),
        "priority": spec.priority,
    })
}

pub(super) fn define(vhost: &Vhost, kind: PolicyKind) -> Vec<Value> {
    let one =
        |policy: &Policy| merged(json!({"vhost": vhost.spec().name, "name": policy.name}), define_spec(&policy.spec));
    vhost.policies(kind).iter().map(one).collect()
}

pub(super) async fn list(call: Call, kind: PolicyKind) -> Reply {
    call.list(call.in_each_vhost(|vhost| define(vhost, kind))?).await
}

pub(super) async fn get(call: Call, kind: PolicyKind) -> Reply {
    call.governed_vhost()?;
    let all = call.in_each_vhost(|vhost| define(vhost, kind))?;
    call.show(all.into_iter().find(|policy| policy["name"] == call.path("name")))
}

#[derive(Deserialize)]
pub(super) struct Body {
    pattern: String,
    #[serde(deserialize_with = "json::arguments")]
    pub(super) definition: TableBuf,
    #[serde(default, deserialize_with = "json::integer")]
    priority: i64,
    #[serde(rename = "apply-to")]
    apply_to: Option<String>,
}

impl Body {
    /// Returns whether the policy is new.
    pub(super) fn apply(&self, hub: &mut Hub, vhost: VhostId, kind: PolicyKind, name: &str) -> Result<bool, Problem> {
        check_name("policy", name)?;
        let given = self.apply_to.as_deref().unwrap_or("all");
        let unknown = || {
            Problem::bad(format!("apply-to must be one of {}, got {given:?}", TARGETS.map(|(name, _)| name).join(", ")))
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

fn vhost_to_change(call: &Call, kind: PolicyKind) -> Result<VhostId, Problem> {
    call.require(if kind == PolicyKind::Operator { Tag::Administrator } else { Tag::Policymaker })?;
    call.governed_vhost()
}

pub(super) async fn put(call: Call, kind: PolicyKind) -> Reply {
    let (vhost, body) = (vhost_to_change(&call, kind)?, call.json::<Body>().await?);
    stored(call.apply(|hub| body.apply(hub, vhost, kind, call.path("name"))).await??)
}

pub(super) async fn delete(call: Call, kind: PolicyKind) -> Reply {
    let (vhost, name) = (vhost_to_change(&call, kind)?, call.path("name"));
    let delete = |hub: &mut Hub| {
        let has_existed = hub.vhost(vhost)?.policies(kind).get(name).is_some();
        hub.set_policy(vhost, kind, name, None).map(|()| has_existed)
    };
    deleted(call.change(delete).await?)
}
