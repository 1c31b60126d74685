//! `/api/policies` and `/api/operator-policies`.

use serde_json::{Value, json};
use weirmq_core::settings::{PolicyKind, Resolved};
use weirmq_core::{Hub, VhostId};
use weirmq_wire::TableBuf;

use super::error::{deleted, stored};
use super::{Call, Problem, Reply, Tag};
use crate::forms::policies::{Body, Key, walk};
use crate::forms::{Listed, json};

/// The policies that apply to a queue or an exchange.
pub(super) struct AppliedPolicies {
    names: [Option<String>; 2],
    definition: TableBuf,
}

impl AppliedPolicies {
    pub(super) fn new(by_policies: &Resolved<'_>) -> Self {
        let names = [by_policies.policy, by_policies.operator_policy].map(|policy| Some(policy?.name.clone()));
        Self {
            names,
            definition: by_policies.in_force.iter().map(|entry| (entry.setting.key(), entry.value)).collect(),
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.definition.as_table().as_bytes().len()
    }

    pub(super) fn render(&self) -> Value {
        json!({
            "policy": self.names[0],
            "operator_policy": self.names[1],
            "effective_policy_definition": json::table(&self.definition),
        })
    }
}

pub(super) async fn list(call: Call, kind: PolicyKind) -> Reply {
    call.list(walk(call.vhosts().await?, kind)).await
}

pub(super) async fn get(call: Call, kind: PolicyKind) -> Reply {
    let key = Key { vhost: call.governed_vhost()?, kind, name: call.path("name").into() };
    call.show_tagged(call.define(&key))
}

pub(super) fn vhost_to_change(call: &Call, kind: PolicyKind) -> Result<VhostId, Problem> {
    call.require(if kind == PolicyKind::Operator { Tag::Administrator } else { Tag::Policymaker })?;
    call.governed_vhost()
}

pub(super) async fn put(call: Call, kind: PolicyKind) -> Reply {
    let key = Key { vhost: vhost_to_change(&call, kind)?, kind, name: call.path("name").into() };
    let body = call.json_with_table("definition", |body: &mut Body| &mut body.definition).await?;
    let put = |hub: &mut Hub| {
        call.check_conditions(|| key.define(hub))?;
        stored(body.apply(hub, key.vhost, kind, &key.name)?)
    };
    call.apply(put).await?
}

pub(super) async fn delete(call: Call, kind: PolicyKind) -> Reply {
    let (vhost, name) = (vhost_to_change(&call, kind)?, call.path("name"));
    let delete = |hub: &mut Hub| {
        call.check_conditions(|| Key { vhost, kind, name: name.into() }.define(hub))?;
        let has_existed = hub.vhost(vhost)?.policies(kind).get(name).is_some();
        hub.set_policy(vhost, kind, name, None)?;
        deleted(has_existed)
    };
    call.apply(delete).await?
}
