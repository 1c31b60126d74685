//! `/api/permissions` and `/api/topic-permissions`.

use weirmq_core::VhostId;

use super::error::{deleted, stored};
use super::{Call, Problem, Reply, Tag};
use crate::forms::permissions::{Body, Key, Scope, TopicBody, walk, walk_topics};
use crate::walk::Walk;

/// Those that the path's vhost and user select.
async fn select(
    call: &Call,
    among: fn(Vec<VhostId>, Option<&str>) -> Walk<Scope, Key>,
) -> Result<Walk<Scope, Key>, Problem> {
    call.require(Tag::Administrator)?;
    if call.given("user").is_some_and(|user| !call.app.engine.lock().hub().users().contains_key(user)) {
        return Err(Problem::missing());
    }
    Ok(among(call.vhosts().await?, call.given("user")))
}

fn has_exchange_of(call: &Call, key: &Key) -> bool {
    call.given("exchange").is_none_or(|given| key.exchange.as_deref() == Some(given))
}

pub(super) async fn list(call: Call) -> Reply {
    call.list(select(&call, walk).await?).await
}

pub(super) async fn list_topics(call: Call) -> Reply {
    call.list(select(&call, walk_topics).await?).await
}

pub(super) async fn get(call: Call) -> Reply {
    let found = select(&call, walk).await?.collect(&call.app.engine).await.pop();
    call.show(found.and_then(|key| call.define(&key)))
}

pub(super) async fn get_topics(call: Call) -> Reply {
    let (topics, mut is_found) = (select(&call, walk_topics).await?, false);
    topics.clone().for_each(&call.app.engine, |key| is_found |= has_exchange_of(&call, &key)).await;
    if is_found { call.list_some(topics, |key| has_exchange_of(&call, key)).await } else { Err(Problem::missing()) }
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
    withdraw(&call, select(&call, walk).await?).await
}

pub(super) async fn delete_topics(call: Call) -> Reply {
    withdraw(&call, select(&call, walk_topics).await?).await
}

async fn withdraw(call: &Call, mut found: Walk<Scope, Key>) -> Reply {
    let mut has_existed = false;
    while let Some(mut keys) = found.next_page(&call.app.engine).await {
        keys.retain(|key| has_exchange_of(call, key));
        for Key { vhost, user, exchange } in keys {
            has_existed = true;
            call.ask(|hub| match &exchange {
                Some(exchange) => hub.set_topic_permission(vhost, &user, exchange, None),
                None => hub.set_permission(vhost, &user, None),
            })
            .await?;
        }
    }
    call.app.engine.sync().await;
    deleted(has_existed)
}
