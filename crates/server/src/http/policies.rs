//! `/api/policies` and `/api/operator-policies`.

use serde_json::Value;
use weirmq_core::settings::PolicyKind;
use weirmq_core::{Broker, Hub, VhostId};

use super::error::{deleted, stored};
use super::listing::Item;
use super::{App, Call, Problem, Reply, Tag};
use crate::forms::policies::{Body, Key, keys};

impl Item for Key {
    type Row = Value;

    fn row(&self, _: &App, broker: &Broker) -> Option<Value> {
        self.define(broker.hub())
    }

    fn held_bytes(&self) -> usize {
        self.name.len()
    }
}

pub(super) async fn list(call: Call, kind: PolicyKind) -> Reply {
    call.list(|| call.in_each_vhost(|vhost| keys(vhost, kind))).await
}

pub(super) async fn get(call: Call, kind: PolicyKind) -> Reply {
    let key = Key { vhost: call.governed_vhost()?, kind, name: call.path("name").into() };
    let found = key.define(call.app.engine.lock().hub());
    call.show(found)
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
