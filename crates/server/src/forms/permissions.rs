//! Permissions and topic permissions.

use serde::Deserialize;
use serde_json::json;
use weirmq_core::{Hub, Patterns, Vhost, VhostId};

use super::{Deferred, Error, defer};

pub(crate) fn define(vhost: &Vhost) -> Deferred {
    let copies = vhost.permissions().iter().map(|(user, patterns)| (user.to_owned(), patterns.clone()));
    defer(
        vhost,
        copies,
        |vhost, (user, Patterns { configure, write, read })| json!({"user": user, "vhost": vhost, "configure": configure, "write": write, "read": read}),
    )
}

pub(crate) fn define_topics(vhost: &Vhost) -> Deferred {
    let topics = vhost.permissions().topics();
    let copies = topics.map(|(user, exchange, patterns)| (user.to_owned(), exchange.to_owned(), patterns.clone()));
    defer(
        vhost,
        copies,
        |vhost, (user, exchange, Patterns { write, read, .. })| json!({"user": user, "vhost": vhost, "exchange": exchange, "write": write, "read": read}),
    )
}

#[derive(Deserialize)]
pub(crate) struct Body {
    configure: String,
    write: String,
    read: String,
}

#[derive(Deserialize)]
pub(crate) struct TopicBody {
    exchange: String,
    write: String,
    read: String,
}

fn find(hub: &Hub, vhost: &str, user: &str) -> Result<VhostId, Error> {
    let vhost = hub.vhost_named(vhost).ok().filter(|_| hub.users().contains_key(user));
    Ok(vhost.ok_or_else(|| Error::invalid("vhost_or_user_not_found"))?.id())
}

impl Body {
    /// Returns whether the permission is new.
    pub(crate) fn apply(&self, hub: &mut Hub, vhost: &str, user: &str) -> Result<bool, Error> {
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
    pub(crate) fn apply(&self, hub: &mut Hub, vhost: &str, user: &str) -> Result<bool, Error> {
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
