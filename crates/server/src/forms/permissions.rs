//! Permissions and topic permissions.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{Hub, Patterns, Vhost, VhostId};

use super::Error;

pub(crate) fn define(vhost: &Vhost) -> Vec<Value> {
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

pub(crate) fn define_topics(vhost: &Vhost) -> Vec<Value> {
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
