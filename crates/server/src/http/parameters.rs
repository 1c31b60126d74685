//! `/api/parameters`, `/api/global-parameters` and `/api/cluster-name`.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{Broker, CLUSTER_NAME};

use super::error::{deleted, done, ok, stored};
use super::listing::Item;
use super::{App, Call, Reply, Tag};
use crate::forms::parameters::{Key, define_global, keys, set_global};

impl Item for Key {
    type Row = Value;

    fn row(&self, _: &App, broker: &Broker) -> Option<Value> {
        self.define(broker.hub())
    }

    fn held_bytes(&self) -> usize {
        self.name().len()
    }
}

pub(super) async fn list(call: Call) -> Reply {
    call.require(Tag::Policymaker)?;
    call.list(|| {
        let mut all = call.in_each_vhost(keys)?;
        all.retain(|key| call.given("component").is_none_or(|given| key.component() == given));
        Ok(all)
    })
    .await
}

pub(super) async fn list_global(call: Call) -> Reply {
    call.require(Tag::Policymaker)?;
    let all = || define_global(call.app.engine.lock().hub());
    match call.given("name") {
        Some(name) => call.show(all().find(|parameter| parameter["name"] == name)),
        None => call.list(|| Ok(all().collect())).await,
    }
}

pub(super) async fn put_global(call: Call) -> Reply {
    #[derive(Deserialize)]
    struct Body {
        value: Value,
    }
    call.require(Tag::Administrator)?;
    let Body { value } = call.json().await?;
    stored(call.apply(|hub| set_global(hub, call.path("name"), &value)).await??)
}

pub(super) async fn delete_global(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let name = call.path("name");
    deleted(
        call.apply(|hub| hub.parameters().contains_key(name).then(|| hub.set_parameter(name, None)).is_some()).await?,
    )
}

pub(super) async fn cluster_name(call: Call) -> Reply {
    ok(json!({"name": call.app.engine.lock().hub().cluster_name()}))
}

pub(super) async fn put_cluster_name(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let body: Value = call.json().await?;
    call.apply(|hub| set_global(hub, CLUSTER_NAME, &body["name"])).await??;
    done()
}
