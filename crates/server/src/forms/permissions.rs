//! Permissions and topic permissions.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{Hub, Patterns, VhostId};

use super::{Error, Listed};
use crate::walk::{Walk, keys};

#[derive(Clone)]
pub(crate) struct Key {
    pub(crate) vhost: VhostId,
    pub(crate) user: Box<str>,
    /// That of a topic permission.
    pub(crate) exchange: Option<Box<str>>,
}

/// A vhost, and the one user who is asked about, if any.
pub(crate) type Scope = (VhostId, Option<Arc<str>>);

fn scopes(vhosts: Vec<VhostId>, user: Option<&str>) -> Vec<Scope> {
    let user = user.map(Arc::from);
    vhosts.into_iter().map(|vhost| (vhost, user.clone())).collect()
}

pub(crate) fn walk(vhosts: Vec<VhostId>, user: Option<&str>) -> Walk<Scope, Key> {
    Walk::new(scopes(vhosts, user), |broker, (vhost, only), last| {
        let permissions = broker.hub().vhost(*vhost).ok()?.permissions();
        let key = |user: &str| Key { vhost: *vhost, user: user.into(), exchange: None };
        match only {
            Some(user) => keys(permissions.of(user).filter(|_| last.is_none()).map(|_| key(user)).into_iter()),
            None => keys(permissions.users_after(last.map(|key| &*key.user)).map(key)),
        }
    })
}

pub(crate) fn walk_topics(vhosts: Vec<VhostId>, user: Option<&str>) -> Walk<Scope, Key> {
    Walk::new(scopes(vhosts, user), |broker, (vhost, only), last| {
        let permissions = broker.hub().vhost(*vhost).ok()?.permissions();
        let of_user = move |user: &str, last: Option<&str>| {
            let (exchanges, user) = (permissions.topics_after(user, last), Box::<str>::from(user));
            exchanges.map(move |exchange| Key { vhost: *vhost, user: user.clone(), exchange: Some(exchange.into()) })
        };
        let begun = last.map(|key| &*key.user).or(only.as_deref());
        let rest = begun.map(|user| of_user(user, last.and_then(|key| key.exchange.as_deref())));
        let others = only.is_none().then(|| permissions.topic_users_after(begun)).into_iter().flatten();
        keys(rest.into_iter().flatten().chain(others.flat_map(move |user| of_user(user, None))))
    })
}

impl Listed for Key {
    fn heap_bytes(&self) -> usize {
        self.user.len() + self.exchange.as_deref().map_or(0, str::len)
    }

    fn define(&self, hub: &Hub) -> Option<Value> {
        let (found, user) = (hub.vhost(self.vhost).ok()?, &self.user);
        let (permissions, vhost) = (found.permissions(), &found.spec().name);
        Some(match &self.exchange {
            None => {
                let Patterns { configure, write, read } = permissions.of(user)?;
                json!({"user": user, "vhost": vhost, "configure": configure, "write": write, "read": read})
            }
            Some(exchange) => {
                let Patterns { write, read, .. } = permissions.of_topic(user, exchange)?;
                json!({"user": user, "vhost": vhost, "exchange": exchange, "write": write, "read": read})
            }
        })
    }
}

#[derive(Deserialize)]
pub(crate) struct Body {
    configure: String,
    write: String,
    read: String,
}

#[derive(Deserialize)]
pub(crate) struct TopicBody {
    pub(crate) exchange: String,
    write: String,
    read: String,
}

fn find(hub: &Hub, vhost: &str, user: &str) -> Result<VhostId, Error> {
    let vhost = hub.vhost_named(vhost).ok().filter(|_| hub.users().contains_key(user));
    Ok(vhost.ok_or_else(|| Error::invalid("vhost_or_user_not_found"))?.id())
}

impl Body {
    fn patterns(&self) -> Patterns {
        Patterns { configure: self.configure.clone(), write: self.write.clone(), read: self.read.clone() }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        Ok(self.patterns().check()?)
    }

    /// Returns whether the permission is new.
    pub(crate) fn apply(&self, hub: &mut Hub, vhost: &str, user: &str) -> Result<bool, Error> {
        let id = find(hub, vhost, user)?;
        let is_new = hub.vhost(id)?.permissions().of(user).is_none();
        hub.set_permission(id, user, Some(self.patterns()))?;
        Ok(is_new)
    }
}

impl TopicBody {
    /// Returns whether the permission is new.
    pub(crate) fn apply(&self, hub: &mut Hub, vhost: &str, user: &str) -> Result<bool, Error> {
        let id = find(hub, vhost, user)?;
        let is_new = hub.vhost(id)?.permissions().of_topic(user, &self.exchange).is_none();
        hub.set_topic_permission(
            id,
            user,
            &self.exchange,
            Some(Patterns { write: self.write.clone(), read: self.read.clone(), ..Patterns::default() }),
        )?;
        Ok(is_new)
    }
}
