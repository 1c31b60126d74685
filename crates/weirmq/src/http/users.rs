//! `/api/users` and `/api/user-limits`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use weirmq_core::{Hub, User};

use super::error::{deleted, done, stored};
use super::vhosts::{Limit, check_name, show_limits};
use super::{Call, Problem, Reply, Tag, json};
use crate::passwords;

fn limits_of(user: &User) -> Map<String, Value> {
    show_limits([("max-connections", user.max_connections), ("max-channels", user.max_channels)])
}

pub(super) fn define((name, user): (&String, &User)) -> Value {
    let (algorithm, hash) = passwords::export(user.password_hash.as_deref());
    json!({
        "name": name,
        "password_hash": hash,
        "hashing_algorithm": algorithm,
        "tags": user.tags,
        "limits": limits_of(user),
    })
}

/// Looks at the path's user, or at all of them.
fn each(call: &Call, look: impl Fn(&Hub, (&String, &User)) -> Option<Value>) -> Result<Vec<Value>, Problem> {
    call.require(Tag::Administrator)?;
    let broker = call.app.engine.lock();
    let users = broker.hub().users().iter().filter(|(name, _)| call.given("user").is_none_or(|given| given == *name));
    Ok(users.filter_map(|user| look(broker.hub(), user)).collect())
}

pub(super) async fn list(call: Call) -> Reply {
    call.list(each(&call, |_, user| Some(define(user)))?).await
}

pub(super) async fn without_permissions(call: Call) -> Reply {
    call.list(each(&call, |hub, user| {
        hub.vhosts().all(|vhost| vhost.permissions().of(user.0).is_none()).then(|| define(user))
    })?)
    .await
}

pub(super) async fn get(call: Call) -> Reply {
    call.show(each(&call, |_, user| Some(define(user)))?.pop())
}

#[derive(Deserialize)]
pub(super) struct Body {
    pub(super) password: Option<String>,
    pub(super) password_hash: Option<String>,
    pub(super) hashing_algorithm: Option<String>,
    #[serde(default, deserialize_with = "json::tags")]
    tags: Option<Vec<String>>,
    /// RabbitMQ writes `[]` for none.
    #[serde(default)]
    limits: Value,
}

impl Body {
    /// Puts the hash of a plain password in its place.
    pub(super) fn set_hash(&mut self, stored: &str) {
        let (algorithm, hash) = passwords::export(Some(stored));
        (self.password, self.hashing_algorithm, self.password_hash) =
            (None, Some(algorithm.to_owned()), Some(hash.to_owned()));
    }

    /// Creates or changes the user, and returns whether they are new. Without a hash, their password stays.
    pub(super) fn apply(&self, hub: &mut Hub, name: &str) -> Result<bool, Problem> {
        check_name("user", name)?;
        let known = hub.users().get(name).cloned();
        let (is_new, mut user) = (known.is_none(), known.unwrap_or_default());
        user.tags = self.tags.clone().ok_or_else(|| Problem::bad("tags_not_present"))?;
        if let Some(hash) = &self.password_hash {
            let imported = (!hash.is_empty()).then(|| passwords::import(self.hashing_algorithm.as_deref(), hash));
            user.password_hash = imported.transpose().map_err(Problem::bad)?;
        }
        if self.limits.is_object() {
            let limits = BTreeMap::<String, i64>::deserialize(&self.limits)
                .map_err(|error| Problem::bad(format!("limits: {error}")))?;
            limits.iter().try_for_each(|(limit, value)| set_limit(&mut user, limit, *value))?;
        }
        hub.set_user(name, Some(user));
        Ok(is_new)
    }
}

pub(super) async fn put(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let mut body: Body = call.json().await?;
    match (body.password.take(), &body.password_hash) {
        (Some(_), Some(_)) => return Err(Problem::bad("both_password_and_password_hash_are_provided")),
        (Some(password), None) if password.is_empty() => body.password_hash = Some(String::new()),
        (Some(password), None) => body.set_hash(&call.app.server.passwords.hash_in_turn(password).await),
        (None, _) => {}
    }
    stored(call.apply(|hub| body.apply(hub, call.path("user"))).await??)
}

async fn remove(call: &Call, name: &str) -> Result<bool, Problem> {
    call.app.sessions.close_all_of(name);
    call.apply(|hub| hub.users().contains_key(name).then(|| hub.set_user(name, None)).is_some()).await
}

pub(super) async fn delete(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    deleted(remove(&call, call.path("user")).await?)
}

pub(super) async fn delete_many(call: Call) -> Reply {
    #[derive(Deserialize)]
    struct Names {
        users: Vec<String>,
    }
    call.require(Tag::Administrator)?;
    for name in call.json::<Names>().await?.users {
        remove(&call, &name).await?;
    }
    done()
}

pub(super) async fn limits(call: Call) -> Reply {
    let shown = |_: &Hub, (name, user): (&String, &User)| {
        Some(limits_of(user)).filter(|limits| !limits.is_empty()).map(|limits| json!({"user": name, "value": limits}))
    };
    call.list(each(&call, shown)?).await
}

/// A negative value lifts the limit.
fn set_limit(user: &mut User, name: &str, value: i64) -> Result<(), Problem> {
    *match name {
        "max-connections" => &mut user.max_connections,
        "max-channels" => &mut user.max_channels,
        _ => return Err(Problem::bad(format!("a user's limit is max-connections or max-channels, got {name:?}"))),
    } = value.try_into().ok();
    Ok(())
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
    let name = call.path("user");
    let put = |hub: &mut Hub| {
        let mut user = hub.users().get(name).cloned().ok_or_else(Problem::missing)?;
        set_limit(&mut user, call.path("limit"), value)?;
        hub.set_user(name, Some(user));
        done()
    };
    call.apply(put).await?
}
