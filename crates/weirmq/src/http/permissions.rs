//! `/api/permissions` and `/api/topic-permissions`.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{Hub, Patterns, Vhost, VhostId};

use super::error::{deleted, stored};
use super::{Call, Problem, Reply, Tag};

pub(super) fn define(vhost: &Vhost) -> Vec<Value> {
    let one = |(user, Patterns { configure, write, read }): (&str, &Patterns)| {
        json!({
            "user": user,
            "vhost": vhost.spec().name,
            "configure": configure,
            "write": write,
            "read": read,
        })
    };
    vhost.permissions().iter().map(one).collect()
}

pub(super) fn define_topics(vhost: &Vhost) -> Vec<Value> {
    let one = |(user, exchange, Patterns { write, read, .. }): (&str, &str, &Patterns)| {
        json!({
            "user": user,
            "vhost": vhost.spec().name,
            "exchange": exchange,
            "write": write,
            "read": read,
        })
    };
    vhost.permissions().topics().map(one).collect()
}

/// Those that the path's vhost, user and exchange select.
fn select(call: &Call, among: fn(&Vhost) -> Vec<Value>) -> Result<Vec<Value>, Problem> {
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
    call.list(select(&call, define)?).await
}

pub(super) async fn list_topics(call: Call) -> Reply {
    call.list(select(&call, define_topics)?).await
}

pub(super) async fn get(call: Call) -> Reply {
    call.show(select(&call, define)?.pop())
}

pub(super) async fn get_topics(call: Call) -> Reply {
    let found = select(&call, define_topics)?;
    if found.is_empty() { Err(Problem::missing()) } else { call.list(found).await }
}

#[derive(Deserialize)]
pub(super) struct Body {
    configure: String,
    write: String,
    read: String,
}

#[derive(Deserialize)]
pub(super) struct TopicBody {
    exchange: String,
    write: String,
    read: String,
}

fn find(hub: &Hub, vhost: &str, user: &str) -> Result<VhostId, Problem> {
    let vhost = hub.vhost_named(vhost).ok().filter(|_| hub.users().contains_key(user));
    Ok(vhost.ok_or_else(|| Problem::bad("vhost_or_user_not_found"))?.id())
}

impl Body {
    /// Returns whether the permission is new.
    pub(super) fn apply(&self, hub: &mut Hub, vhost: &str, user: &str) -> Result<bool, Problem> {
        let id = find(hub, vhost, user)?;
        let is_new = hub.vhost(id)?.permissions().of(user).is_none();
        hub.set_permission(
            id,
            user,
            Some(Patterns { configure: self.configure.clone(), write: self.write.clone(), read: self.read.clone() }),
        )?;
        Ok(is_new)
    }
}

impl TopicBody {
    /// Returns whether the permission is new.
    pub(super) fn apply(&self, hub: &mut Hub, vhost: &str, user: &str) -> Result<bool, Problem> {
        let id = find(hub, vhost, user)?;
        let is_new = !hub
            .vhost(id)?
            .permissions()
            .topics()
            .any(|(known, exchange, _)| known == user && exchange == self.exchange);
        hub.set_topic_permission(
            id,
            user,
            &self.exchange,
            Some(Patterns { write: self.write.clone(), read: self.read.clone(), ..Patterns::default() }),
        )?;
        Ok(is_new)
    }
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
