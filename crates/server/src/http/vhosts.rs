//! `/api/vhosts` and `/api/vhost-limits`.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{Hub, Patterns};

use super::error::{done, stored};
use super::stats::Totals;
use super::{Call, NODE, Problem, Reply, Tag};
use crate::forms::json::{self, merged};
use crate::forms::vhosts::{Body, define, limits_of, set_limit};

async fn show(call: &Call) -> Result<Vec<Value>, Problem> {
    let (default, mut shown) = (call.app.engine.lock().hub().options().default_queue_type, Vec::new());
    for (id, defined) in call.in_each_vhost(|vhost| [(vhost.id(), define(vhost.spec(), default))])? {
        let totals = Totals::gather(call, |vhost| vhost.id() == id).await?.render();
        shown.push(
            [totals, json!({"tracing": false, "cluster_state": {NODE: "running"}})].into_iter().fold(defined, merged),
        );
    }
    Ok(shown)
}

pub(super) async fn list(call: Call) -> Reply {
    call.list(show(&call).await?).await
}

pub(super) async fn get(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    call.show(show(&call).await?.pop())
}

pub(super) async fn put(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let (name, body) = (call.path("vhost"), call.json::<Body>().await?);
    let put = |hub: &mut Hub| {
        let is_new = hub.vhost_named(name).is_err();
        let id = body.apply(hub, name)?;
        if is_new {
            let [configure, write, read] = [".*"; 3].map(str::to_owned);
            hub.set_permission(id, &call.name, Some(Patterns { configure, write, read }))?;
        }
        stored(is_new)
    };
    call.apply(put).await?
}

pub(super) async fn delete(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let id = call.vhost()?;
    call.apply(|hub| hub.delete_vhost(id)).await.and(done())
}

pub(super) async fn limits(call: Call) -> Reply {
    call.list(
        call.in_each_vhost(|vhost| {
            limits_of(vhost).map(|limits| json!({"vhost": vhost.spec().name, "value": limits}))
        })?,
    )
    .await
}

#[derive(Deserialize)]
pub(super) struct Limit {
    #[serde(deserialize_with = "json::integer")]
    pub(super) value: i64,
}

pub(super) async fn put_limit(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    change_limit(&call, call.json::<Limit>().await?.value).await
}

pub(super) async fn delete_limit(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    change_limit(&call, -1).await
}

async fn change_limit(call: &Call, value: i64) -> Reply {
    call.apply(|hub| set_limit(hub, call.path("vhost"), call.path("limit"), value)).await??;
    done()
}
