//! The limits, operator policies and users that the operator has chosen for new vhosts.

use super::{Pattern, Patterns, User};
use crate::settings::PolicySpec;

/// Each entry is for the vhosts whose names match its pattern.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct VhostDefaults {
    /// Only the first that matches applies.
    pub limits: Vec<(Pattern, DefaultLimits)>,
    pub policies: Vec<(Pattern, DefaultPolicy)>,
    pub users: Vec<(Pattern, DefaultUser)>,
}

#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct DefaultLimits {
    pub max_connections: Option<u64>,
    pub max_queues: Option<u64>,
}

#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct DefaultPolicy {
    pub name: String,
    pub spec: PolicySpec,
}

#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct DefaultUser {
    pub name: String,
    /// A user who exists already only gets the permissions.
    pub user: User,
    pub permissions: Patterns,
}

fn matching<'a, T>(entries: &'a [(Pattern, T)], vhost: &str) -> impl Iterator<Item = &'a T> {
    entries.iter().filter(move |(pattern, _)| pattern.matches(vhost)).map(|(_, entry)| entry)
}

impl VhostDefaults {
    pub fn limits_for(&self, vhost: &str) -> Option<DefaultLimits> {
        matching(&self.limits, vhost).next().copied()
    }

    pub(crate) fn policies_for(&self, vhost: &str) -> impl Iterator<Item = &DefaultPolicy> {
        matching(&self.policies, vhost)
    }

    pub fn users_for<'a>(&'a self, vhost: &str) -> impl Iterator<Item = &'a DefaultUser> {
        matching(&self.users, vhost)
    }
}
