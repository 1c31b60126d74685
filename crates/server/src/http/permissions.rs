//! `/api/permissions` and `/api/topic-permissions`.

use serde_json::Value;
use weirmq_core::Vhost;

use super::error::{deleted, stored};
use super::{Call, Problem, Reply, Tag};
use crate::forms::Deferred;
use crate::forms::permissions::{Body, TopicBody, define, define_topics};

/// Those that the path's vhost, user and exchange select.
fn select(call: &Call, among: fn(&Vhost) -> Deferred) -> Result<Vec<Value>, Problem> {
    call.require(Tag::Administrator)?;
    if call.given("user").is_some_and(|user| !call.app.engine.lock().hub().users().contains_key(user)) {
        return Err(Problem::missing());
    }
    let mut all = call.in_each_vhost(among)?;
    all.retain(|permission| {
        ["user", "exchange"].iter().all(|field| call.given(field).is_none_or(|given| permission[field] == given))
    });
    Ok(all)
}

pub(super) async fn list(call: Call) -> Reply {
    call.list(|| select(&call, define)).await
}

pub(super) async fn list_topics(call: Call) -> Reply {
    call.list(|| select(&call, define_topics)).await
}

pub(super) async fn get(call: Call) -> Reply {
    call.show(select(&call, define)?.pop())
}

pub(super) async fn get_topics(call: Call) -> Reply {
    call.list(|| Some(select(&call, define_topics)?).filter(|found| !found.is_empty()).ok_or_else(Problem::missing))
        .await
}

pub(super) async fn put(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let body: Body = call.json().await?;
    stored(call.apply(|hub| body.apply(hub, call.path("vhost"), call.path("user"))).await??)
}

pub(super) async fn put_topic(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let body: TopicBody = call.json().await?;
    stored(call.apply(|hub| body.apply(hub, call.path("vhost"), call.path("user"))).await??)
}

pub(super) async fn delete(call: Call) -> Reply {
    withdraw(&call, &select(&call, define)?).await
}

pub(super) async fn delete_topics(call: Call) -> Reply {
    withdraw(&call, &select(&call, define_topics)?).await
}

async fn withdraw(call: &Call, found: &[Value]) -> Reply {
    let (vhost, user) = (call.vhost()?, call.path("user"));
    for permission in found {
        call.change(|hub| match permission["exchange"].as_str() {
            Some(exchange) => hub.set_topic_permission(vhost, user, exchange, None),
            None => hub.set_permission(vhost, user, None),
        })
        .await?;
    }
    deleted(!found.is_empty())
}
