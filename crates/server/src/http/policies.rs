//! `/api/policies` and `/api/operator-policies`.

use weirmq_core::settings::PolicyKind;
use weirmq_core::{Hub, VhostId};

use super::error::{deleted, stored};
use super::{Call, Problem, Reply, Tag};
use crate::forms::policies::{Body, Key, walk};

pub(super) async fn list(call: Call, kind: PolicyKind) -> Reply {
    call.list(walk(call.vhosts().await?, kind)).await
}

pub(super) async fn get(call: Call, kind: PolicyKind) -> Reply {
    let key = Key { vhost: call.governed_vhost()?, kind, name: call.path("name").into() };
    call.show(call.define(&key))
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
