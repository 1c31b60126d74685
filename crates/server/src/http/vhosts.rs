//! `/api/vhosts` and `/api/vhost-limits`.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{Hub, Patterns, Vhost, VhostId};

use super::conditions::tagged;
use super::error::{done, stored};
use super::listing::{Copied, Row};
use super::stats::Totals;
use super::{Call, Problem, Reply, Tag};
use crate::forms::Listed;
use crate::forms::json::{self, merged};
use crate::forms::vhosts::{Body, define, limits_of, remove_limit, set_limit};

/// A guess at a vhost with its totals, as text.
const SHOWN_BYTES: usize = 2 << 10;

/// A vhost that waits for its place in a list. As JSON values it would take ten times the memory.
#[derive(Clone)]
struct Shown {
    name: Box<str>,
    text: Box<str>,
}

impl Shown {
    fn new(object: Value) -> Self {
        Self { name: object.vhost_and_name().1.into(), text: object.to_string().into() }
    }
}

impl Row for Shown {
    fn vhost_and_name(&self) -> (&str, &str) {
        ("", &self.name)
    }

    fn render(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    fn heap_bytes(&self) -> usize {
        self.name.len() + self.text.len()
    }
}

async fn show(call: &Call, id: VhostId) -> Option<Value> {
    let defined = {
        let broker = call.app.engine.lock();
        let vhost = broker.hub().vhost(id).ok()?;
        let switches = json!({"protected_from_deletion": vhost.is_protected(), "tracing": vhost.has_firehose()});
        merged(define(vhost, broker.hub().options().default_queue_type), switches)
    };
    let totals = Totals::gather(&call.app, vec![id]).await.render();
    let roster = call.app.roster();
    let state_at =
        |name: &String| (name.clone(), if roster.online.contains(name) { "running" } else { "nodedown" }.into());
    let state = json!({"cluster_state": Value::Object(roster.members.iter().map(state_at).collect())});
    Some([totals, state].into_iter().fold(defined, merged))
}

pub(super) async fn list(call: Call) -> Reply {
    let ids = call.vhosts().await?;
    let collect = async {
        let mut shown = Vec::new();
        for id in &ids {
            shown.extend(show(&call, *id).await.map(Shown::new).map(Copied));
            tokio::task::coop::consume_budget().await;
        }
        Ok(shown)
    };
    call.list_counted(ids.len(), ids.len() * SHOWN_BYTES, collect).await
}

pub(super) async fn get(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let definition = definition(&call, call.app.engine.lock().hub());
    tagged(call.show(show(&call, call.vhost()?).await), definition.as_ref())
}

/// What an operator has set of the path's vhost.
fn definition(call: &Call, hub: &Hub) -> Option<Value> {
    let vhost = hub.vhost_named(call.path("vhost")).ok()?;
    Some(json!([define(vhost, hub.options().default_queue_type), limits_of(vhost), vhost.has_firehose()]))
}

pub(super) fn check_unprotected(vhost: &Vhost) -> Result<(), Problem> {
    if !vhost.is_protected() {
        return Ok(());
    }
    let reason =
        format!("Refusing to delete virtual host '{}' because it is protected from deletion", vhost.spec().name);
    Err(Problem::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", reason))
}

pub(super) async fn put(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let (name, body) = (call.path("vhost"), call.json::<Body>().await?);
    let put = |hub: &mut Hub| {
        call.check_conditions(|| definition(&call, hub))?;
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
    let delete = |hub: &mut Hub| {
        call.check_conditions(|| definition(&call, hub))?;
        check_unprotected(hub.vhost(id)?)?;
        hub.delete_vhost(id);
        done()
    };
    call.apply(delete).await?
}

pub(super) async fn protect(call: Call) -> Reply {
    set_protection(&call, true).await
}

pub(super) async fn unprotect(call: Call) -> Reply {
    set_protection(&call, false).await
}

async fn set_protection(call: &Call, is_protected: bool) -> Reply {
    call.require(Tag::Administrator)?;
    let id = call.vhost()?;
    call.apply(|hub| hub.protect_vhost(id, is_protected)).await??;
    done()
}

/// A vhost cannot stop, so it is running already.
pub(super) async fn start(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    call.require_known_node()?;
    call.vhost().and(done())
}

/// Stands for the limits of a vhost, which may be none.
#[derive(Clone)]
struct Limits(VhostId);

impl Listed for Limits {
    fn heap_bytes(&self) -> usize {
        0
    }

    fn define(&self, hub: &Hub) -> Option<Value> {
        let vhost = hub.vhost(self.0).ok()?;
        Some(json!({"vhost": vhost.spec().name, "value": limits_of(vhost)?}))
    }
}

pub(super) async fn limits(call: Call) -> Reply {
    let ids = call.vhosts().await?;
    call.list_counted(ids.len(), 0, async { Ok(ids.iter().copied().map(Limits).collect()) }).await
}

#[derive(Deserialize)]
pub(super) struct Limit {
    #[serde(deserialize_with = "json::integer")]
    pub(super) value: i64,
}

pub(super) async fn put_limit(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let Limit { value } = call.json().await?;
    let put = |hub: &mut Hub| {
        call.check_conditions(|| definition(&call, hub))?;
        set_limit(hub, call.path("vhost"), call.path("limit"), value)?;
        done()
    };
    call.apply(put).await?
}

pub(super) async fn delete_limit(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let delete = |hub: &mut Hub| {
        call.check_conditions(|| definition(&call, hub))?;
        remove_limit(hub, call.path("vhost"), call.path("limit"))?;
        done()
    };
    call.apply(delete).await?
}
