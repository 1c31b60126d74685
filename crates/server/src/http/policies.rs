//! `/api/policies` and `/api/operator-policies`.

use weirmq_core::settings::PolicyKind;
use weirmq_core::{Hub, VhostId};

use super::error::{deleted, stored};
use super::{Call, Problem, Reply, Tag};
use crate::forms::Listed;
use crate::forms::policies::{Body, Key, walk};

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
