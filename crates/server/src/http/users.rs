//! `/api/users` and `/api/user-limits`.

use foldhash::HashSet;
use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{Hub, User, Vhost};

use super::error::{deleted, done, stored};
use super::vhosts::Limit;
use super::{Call, Problem, Reply, Tag};
use crate::forms::users::{Body, define, limits_of, set_limit};

/// Looks at copies of the path's user, or of all of them.
fn each(call: &Call, look: impl Fn((&String, &User)) -> Option<Value>) -> Result<Vec<Value>, Problem> {
    call.require(Tag::Administrator)?;
    let users = match call.given("user") {
        Some(name) => call
            .app
            .engine
            .lock()
            .hub()
            .users()
            .get(name)
            .map(|user| (name.to_owned(), user.clone()))
            .into_iter()
            .collect(),
        None => call.app.engine.lock().hub().users().clone(),
    };
    Ok(users.iter().filter_map(look).collect())
}

pub(super) async fn list(call: Call) -> Reply {
    call.list(|| each(&call, |user| Some(define(user)))).await
}

pub(super) async fn without_permissions(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let names = |vhost: &Vhost| vhost.permissions().iter().map(|(name, _)| name.to_owned()).collect::<Vec<_>>();
    call.list(|| {
        let permitted: HashSet<_> = call.in_each_vhost(names)?.into_iter().collect();
        each(&call, |user| (!permitted.contains(user.0)).then(|| define(user)))
    })
    .await
}

pub(super) async fn get(call: Call) -> Reply {
    call.show(each(&call, |user| Some(define(user)))?.pop())
}

pub(super) async fn put(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let mut body: Body = call.json().await?;
    match (body.password.take(), &body.password_hash) {
        (Some(_), Some(_)) => return Err(Problem::bad("both_password_and_password_hash_are_provided")),
        (Some(password), None) if password.is_empty() => body.password_hash = Some(String::new()),
        (Some(password), None) => body.set_hash(&call.app.node.passwords.hash_in_turn(password).await),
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
    let shown = |(name, user): (&String, &User)| {
        Some(limits_of(user)).filter(|limits| !limits.is_empty()).map(|limits| json!({"user": name, "value": limits}))
    };
    call.list(|| each(&call, shown)).await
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
