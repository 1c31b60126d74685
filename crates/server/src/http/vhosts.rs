//! `/api/vhosts` and `/api/vhost-limits`.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{Hub, Patterns, Vhost};

use super::error::{done, stored};
use super::stats::Totals;
use super::{Call, NODE, Problem, Reply, Tag};
use crate::forms::json::{self, merged};
use crate::forms::vhosts::{Body, define, limits_of, set_limit};

/// A guess at a vhost with its totals, as JSON values.
const SHOWN_BYTES: usize = 12 << 10;

async fn show(call: &Call) -> Result<Vec<Value>, Problem> {
    let (default, mut shown) = (call.app.engine.lock().hub().options().default_queue_type, Vec::new());
    for (id, spec) in call.in_each_vhost(|vhost| [(vhost.id(), vhost.spec().clone())])? {
        let totals = Totals::gather(&call.app, &[id]).await.render();
        let state = json!({"tracing": false, "cluster_state": {NODE: "running"}});
        shown.push([totals, state].into_iter().fold(define(&spec, default), merged));
    }
    Ok(shown)
}

pub(super) async fn list(call: Call) -> Reply {
    let count = call.in_each_vhost(|_| [()])?.len();
    call.list_counted(count, count * SHOWN_BYTES + call.app.id_bytes(), show(&call)).await
}

pub(super) async fn get(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let _share = call.app.share_for_ids(0).await;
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
    let shown = |vhost: &Vhost| limits_of(vhost).map(|limits| json!({"vhost": vhost.spec().name, "value": limits}));
    call.list(|| call.in_each_vhost(shown)).await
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
