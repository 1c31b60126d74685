//! `/api/permissions` and `/api/topic-permissions`.

use serde_json::Value;
use weirmq_core::{CommandError, Hub, VhostId};

use super::conditions::tagged;
use super::error::{deleted, stored};
use super::{Call, Problem, Reply, Tag};
use crate::forms::Listed;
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

/// The permission of the path's user in its vhost, or their topic permission on an exchange.
fn definition(call: &Call, hub: &Hub, exchange: Option<&str>) -> Option<Value> {
    let vhost = hub.vhost_named(call.path("vhost")).ok()?.id();
    Key { vhost, user: call.path("user").into(), exchange: exchange.map(Box::from) }.define(hub)
}

pub(super) async fn list(call: Call) -> Reply {
    call.list(select(&call, walk).await?).await
}

pub(super) async fn list_topics(call: Call) -> Reply {
    call.list(select(&call, walk_topics).await?).await
}

pub(super) async fn get(call: Call) -> Reply {
    let found = select(&call, walk).await?.collect(&call.app.engine).await.pop();
    call.show_tagged(found.and_then(|key| call.define(&key)))
}

pub(super) async fn get_topics(call: Call) -> Reply {
    let (topics, mut is_found) = (select(&call, walk_topics).await?, false);
    topics.clone().for_each(&call.app.engine, |key| is_found |= has_exchange_of(&call, &key)).await;
    if !is_found {
        return Err(Problem::missing());
    }
    let one = call.given("exchange").and_then(|name| definition(&call, call.app.engine.lock().hub(), Some(name)));
    tagged(call.list_some(topics, |key| has_exchange_of(&call, key)).await, one.as_ref())
}

pub(super) async fn put(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let body: Body = call.json().await?;
    let put = |hub: &mut Hub| {
        call.check_conditions(|| definition(&call, hub, None))?;
        stored(body.apply(hub, call.path("vhost"), call.path("user"))?)
    };
    call.apply(put).await?
}

pub(super) async fn put_topic(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let body: TopicBody = call.json().await?;
    let put = |hub: &mut Hub| {
        call.check_conditions(|| definition(&call, hub, Some(&body.exchange)))?;
        stored(body.apply(hub, call.path("vhost"), call.path("user"))?)
    };
    call.apply(put).await?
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
        for key @ Key { vhost, user, exchange } in &keys {
            has_existed = true;
            let withdraw = |hub: &mut Hub| {
                call.check_conditions(|| key.define(hub))?;
                match exchange {
                    Some(exchange) => hub.set_topic_permission(*vhost, user, exchange, None)?,
                    None => hub.set_permission(*vhost, user, None)?,
                }
                Ok::<_, Problem>(())
            };
            call.ask(|hub| Ok::<_, CommandError>(withdraw(hub))).await??;
        }
    }
    if !has_existed {
        call.check_conditions(|| None)?;
    }
    call.app.engine.sync().await;
    deleted(has_existed)
}
