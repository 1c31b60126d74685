//! A user. Passwords are checked outside the core, because hashing is slow on purpose.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What is known about a user.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    /// Without one the user cannot log in by password.
    pub password_hash: Option<String>,
    /// Such as `administrator`.
    pub tags: Vec<String>,
    /// The most connections the user may have open.
    pub max_connections: Option<u64>,
    /// The most channels over all of them.
    pub max_channels: Option<u64>,
}

impl User {
    /// Whether the user has this tag.
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }
}

impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("User").field("tags", &self.tags).finish_non_exhaustive()
    }
}
