//! A user and their limits.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};
use weirmq_core::{Hub, User};

use super::{Error, Listed, check_name, json, show_limits, stored_limit};
use crate::passwords;
use crate::walk::{Walk, after, keys};

pub(crate) fn limits_of(user: &User) -> Map<String, Value> {
    show_limits([("max-connections", user.max_connections), ("max-channels", user.max_channels)])
}

/// The name of a user.
#[derive(Clone)]
pub(crate) struct Key(pub(crate) String);

pub(crate) fn walk() -> Walk<(), Key> {
    Walk::new(vec![()], |broker, (), last| {
        let users = broker.hub().users().range::<str, _>(after(last.map(|key| &*key.0)));
        keys(users.map(|(name, _)| Key(name.clone())))
    })
}

impl Listed for Key {
    fn heap_bytes(&self) -> usize {
        self.0.len()
    }

    fn define(&self, hub: &Hub) -> Option<Value> {
        let user = hub.users().get(&self.0)?;
        let (algorithm, hash) = passwords::export(user.password_hash.as_deref());
        Some(json!({
            "name": self.0,
            "password_hash": hash,
            "hashing_algorithm": algorithm,
            "tags": user.tags,
            "limits": limits_of(user),
        }))
    }
}

#[derive(Deserialize)]
pub(crate) struct Body {
    pub(crate) password: Option<String>,
    pub(crate) password_hash: Option<String>,
    pub(crate) hashing_algorithm: Option<String>,
    #[serde(default, deserialize_with = "json::tags")]
    tags: Option<Vec<String>>,
    /// What RabbitMQ had before tags.
    #[serde(default, deserialize_with = "json::optional_flag")]
    administrator: Option<bool>,
    /// RabbitMQ writes `[]` for none.
    #[serde(default)]
    limits: Value,
}

impl Body {
    /// Puts the hash of a plain password in its place.
    pub(crate) fn set_hash(&mut self, stored: &str) {
        let (algorithm, hash) = passwords::export(Some(stored));
        (self.password, self.hashing_algorithm, self.password_hash) =
            (None, Some(algorithm.to_owned()), Some(hash.to_owned()));
    }

    /// Whether it leaves the user without the tag `administrator` or without a password.
    pub(crate) fn demotes(&self) -> bool {
        let has_tag = self.tags.as_ref().map(|tags| tags.iter().any(|tag| tag == "administrator"));
        has_tag.or(self.administrator) == Some(false) || self.password_hash.as_deref() == Some("")
    }

    /// Creates or changes the user, and returns whether they are new. Without a hash, their password stays.
    pub(crate) fn apply(&self, hub: &mut Hub, name: &str) -> Result<bool, Error> {
        check_name("user", name)?;
        let known = hub.users().get(name).cloned();
        let (is_new, mut user) = (known.is_none(), known.unwrap_or_default());
        let old_tags = self.administrator.map(|is_one| Vec::from_iter(is_one.then(|| "administrator".to_owned())));
        user.tags = self.tags.clone().or(old_tags).ok_or_else(|| Error::invalid("tags_not_present"))?;
        if let Some(hash) = &self.password_hash {
            let imported = (!hash.is_empty()).then(|| passwords::import(self.hashing_algorithm.as_deref(), hash));
            user.password_hash = imported.transpose().map_err(Error::invalid)?;
        }
        if self.limits.is_object() {
            let limits = BTreeMap::<String, i64>::deserialize(&self.limits)
                .map_err(|error| Error::invalid(format!("limits: {error}")))?;
            limits.iter().try_for_each(|(limit, value)| set_limit(&mut user, limit, Some(*value)))?;
        }
        hub.set_user(name, Some(user));
        Ok(is_new)
    }
}

/// `None` removes the limit.
pub(crate) fn set_limit(user: &mut User, name: &str, value: Option<i64>) -> Result<(), Error> {
    *match name {
        "max-connections" => &mut user.max_connections,
        "max-channels" => &mut user.max_channels,
        _ => return Err(Error::invalid(format!("a user's limit is max-connections or max-channels, got {name:?}"))),
    } = value.map(stored_limit);
    Ok(())
}
