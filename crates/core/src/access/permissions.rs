//! What each user may do in one vhost.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Pattern;
use crate::error::Error;
use crate::ids::after;

/// One of the three things that a permission grants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Declare and delete.
    Configure,
    /// Put messages in.
    Write,
    /// Take messages out.
    Read,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["configure", "write", "read"][*self as usize])
    }
}

/// Regular expressions over names, or over routing keys in a topic permission. An empty one stands for `^$`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patterns {
    /// Unused in a topic permission.
    pub configure: String,
    /// What may be written to.
    pub write: String,
    /// What may be read from.
    pub read: String,
}

impl Patterns {
    /// Refuses a pattern that is not a regular expression.
    pub fn check(&self) -> Result<(), Error> {
        self.each().into_iter().try_for_each(|text| Pattern::new(&expand(text, "user", "vhost")).map(drop))
    }

    fn each(&self) -> [&str; 3] {
        [&self.configure, &self.write, &self.read].map(|text| if text.is_empty() { "^$" } else { text })
    }
}

fn expand(pattern: &str, user: &str, vhost: &str) -> String {
    pattern.replace("{username}", &fancy_regex::escape(user)).replace("{vhost}", &fancy_regex::escape(vhost))
}

struct Grant {
    given: Patterns,
    compiled: [Pattern; 3],
}

impl Grant {
    fn new(given: Patterns, user: &str, vhost: &str) -> Self {
        Self { compiled: given.each().map(|text| Pattern::checked(&expand(text, user, vhost))), given }
    }
}

/// The permissions of one vhost.
#[derive(Default)]
pub struct Permissions {
    names: BTreeMap<String, Grant>,
    /// By user, then by exchange.
    topics: BTreeMap<String, BTreeMap<String, Grant>>,
}

impl Permissions {
    /// The user's patterns. Without any, the user cannot enter the vhost.
    pub fn of(&self, user: &str) -> Option<&Patterns> {
        self.names.get(user).map(|grant| &grant.given)
    }

    /// Every user with their patterns.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Patterns)> {
        self.names.iter().map(|(user, grant)| (user.as_str(), &grant.given))
    }

    /// Every topic permission: user, exchange, patterns.
    pub fn topics(&self) -> impl Iterator<Item = (&str, &str, &Patterns)> {
        self.topics.iter().flat_map(|(user, grants)| {
            grants.iter().map(|(exchange, grant)| (user.as_str(), exchange.as_str(), &grant.given))
        })
    }

    /// The users with patterns whose names follow `last`.
    #[doc(hidden)]
    pub fn users_after(&self, last: Option<&str>) -> impl Iterator<Item = &str> + use<'_> {
        self.names.range::<str, _>(after(last)).map(|(user, _)| user.as_str())
    }

    /// The same for those with topic permissions.
    #[doc(hidden)]
    pub fn topic_users_after(&self, last: Option<&str>) -> impl Iterator<Item = &str> + use<'_> {
        self.topics.range::<str, _>(after(last)).map(|(user, _)| user.as_str())
    }

    /// The exchanges of a user's topic permissions whose names follow `last`.
    #[doc(hidden)]
    pub fn topics_after(&self, user: &str, last: Option<&str>) -> impl Iterator<Item = &str> + use<'_> {
        let grants = self.topics.get(user).map(|grants| grants.range::<str, _>(after(last)));
        grants.into_iter().flatten().map(|(exchange, _)| exchange.as_str())
    }

    /// The user's topic permission on an exchange.
    #[doc(hidden)]
    pub fn of_topic(&self, user: &str, exchange: &str) -> Option<&Patterns> {
        Some(&self.topics.get(user)?.get(exchange)?.given)
    }

    /// Whether the user has `right` on the queue or exchange called `name`.
    pub fn allows(&self, user: &str, right: Right, name: &str) -> bool {
        self.names.get(user).is_some_and(|grant| grant.compiled[right as usize].matches(name))
    }

    /// What limits the user's routing keys on a topic exchange, if anything does.
    pub(crate) fn topic_pattern(&self, user: &str, right: Right, exchange: &str) -> Option<&Pattern> {
        Some(&self.topics.get(user)?.get(exchange)?.compiled[right as usize])
    }

    pub(super) fn set(&mut self, vhost: &str, user: &str, patterns: Option<Patterns>) {
        match patterns {
            Some(patterns) => self.names.insert(user.to_owned(), Grant::new(patterns, user, vhost)),
            None => self.names.remove(user),
        };
    }

    pub(super) fn set_topic(&mut self, vhost: &str, user: &str, exchange: String, patterns: Option<Patterns>) {
        let grants = self.topics.entry(user.to_owned()).or_default();
        match patterns {
            Some(patterns) => grants.insert(exchange, Grant::new(patterns, user, vhost)),
            None => grants.remove(&exchange),
        };
        if grants.is_empty() {
            self.topics.remove(user);
        }
    }

    /// Returns the exchanges on which the user had topic permissions.
    pub(super) fn forget(&mut self, user: &str) -> impl Iterator<Item = String> + use<> {
        self.names.remove(user);
        self.topics.remove(user).unwrap_or_default().into_keys()
    }
}
