//! `/api/users` and `/api/user-limits`.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{CommandError, Hub};

use super::call::SMALL_BODY_BYTES;
use super::error::{deleted, done, stored};
use super::vhosts::Limit;
use super::{Call, Problem, Reply, Tag};
use crate::forms::users::{Body, Key, limits_of, set_limit, walk};
use crate::forms::{Listed, parse, permissions};
use crate::walk::{Walk, after, keys};

/// Stands for the limits of the user with this name, which may be none.
#[derive(Clone)]
struct Limits(String);

impl Listed for Limits {
    fn heap_bytes(&self) -> usize {
        self.0.len()
    }

    fn define(&self, hub: &Hub) -> Option<Value> {
        let limits = Some(limits_of(hub.users().get(&self.0)?)).filter(|limits| !limits.is_empty())?;
        Some(json!({"user": self.0, "value": limits}))
    }
}

pub(super) async fn list(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    call.list(walk()).await
}

pub(super) async fn without_permissions(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let (all, mut permitted) = (permissions::walk(call.vhosts().await?, None), HashSet::default());
    all.for_each(&call.app.engine, |key| _ = permitted.insert(key.user)).await;
    call.list_some(walk(), |user| !permitted.contains(&*user.0)).await
}

pub(super) async fn get(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    call.show_tagged(call.define(&Key(call.path("user").to_owned())))
}

pub(super) async fn put(call: Call) -> Reply {
    #[derive(Deserialize)]
    struct Grants {
        /// By vhost.
        permissions: Option<BTreeMap<String, permissions::Body>>,
    }
    call.require(Tag::Administrator)?;
    let bytes = call.bytes(SMALL_BODY_BYTES).await?;
    let (mut body, grants) = (parse::<Body>(&bytes)?, parse::<Grants>(&bytes)?.permissions.unwrap_or_default());
    for (vhost, grant) in &grants {
        grant.check()?;
        call.app.engine.lock().hub().vhost_named(vhost).map_err(|error| Problem::bad(error.text))?;
        tokio::task::coop::consume_budget().await;
    }
    match (body.password.take(), &body.password_hash) {
        (Some(_), Some(_)) => return Err(Problem::bad("both_password_and_password_hash_are_provided")),
        (Some(password), None) if password.is_empty() => body.password_hash = Some(String::new()),
        (Some(password), None) => body.set_hash(&call.app.node.passwords.hash_in_turn(password).await),
        (None, _) => {}
    }
    let put = |hub: &mut Hub| {
        let name = call.path("user");
        call.check_conditions(|| Key(name.to_owned()).define(hub))?;
        call.keep_an_administrator(hub, |other| other == name && body.demotes())?;
        Ok::<_, Problem>(body.apply(hub, name)?)
    };
    let is_new = call.ask(|hub| Ok::<_, CommandError>(put(hub))).await??;
    for (vhost, grant) in &grants {
        call.ask(|hub| Ok::<_, CommandError>(grant.apply(hub, vhost, call.path("user")))).await??;
        tokio::task::coop::consume_budget().await;
    }
    call.app.engine.sync().await;
    stored(is_new)
}

async fn remove(call: &Call, name: &str) -> Result<bool, Problem> {
    let remove = |hub: &mut Hub| {
        call.check_conditions(|| Key(name.to_owned()).define(hub))?;
        call.keep_an_administrator(hub, |other| other == name)?;
        Ok(hub.users().contains_key(name).then(|| hub.set_user(name, None)).is_some())
    };
    call.apply(remove).await?
}

pub(super) async fn delete(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    deleted(remove(&call, call.path("user")).await?)
}

pub(super) async fn delete_many(call: Call) -> Reply {
    #[derive(Deserialize)]
    struct Names {
        users: BTreeSet<String>,
    }
    call.require(Tag::Administrator)?;
    let Names { users } = call.json().await?;
    call.keep_an_administrator(call.app.engine.lock().hub(), |name| users.contains(name))?;
    for name in users {
        remove(&call, &name).await?;
    }
    done()
}

/// Only an administrator sees those of others.
pub(super) async fn limits(call: Call) -> Reply {
    let only = call.given("user").or((!call.has(Tag::Administrator)).then_some(&call.name));
    if let Some(name) = only {
        if name != call.name {
            call.require(Tag::Administrator)?;
        }
        if !call.app.engine.lock().hub().users().contains_key(name) {
            return Err(Problem::missing());
        }
        return call.list_few(call.define(&Limits(name.to_owned()))).await;
    }
    let all = Walk::<(), Limits>::new(vec![()], |broker, (), last| {
        keys(broker.hub().users().range::<str, _>(after(last.map(|key| &*key.0))).map(|(name, _)| Limits(name.clone())))
    });
    call.list(all).await
}

pub(super) async fn put_limit(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    change_limit(&call, Some(call.json::<Limit>().await?.value)).await
}

pub(super) async fn delete_limit(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    change_limit(&call, None).await
}

async fn change_limit(call: &Call, value: Option<i64>) -> Reply {
    let name = call.path("user");
    let put = |hub: &mut Hub| {
        let mut user = hub.users().get(name).cloned().ok_or_else(Problem::missing)?;
        call.check_conditions(|| Key(name.to_owned()).define(hub))?;
        set_limit(&mut user, call.path("limit"), value)?;
        hub.set_user(name, Some(user));
        done()
    };
    call.apply(put).await?
}
