//! Who may do what: users, vhosts and permissions.

mod console_session;
mod defaults;
mod directory;
mod open_connections;
mod pattern;
mod pcre;
mod permissions;
mod user;
mod vhost;

pub use console_session::ConsoleSession;
pub use defaults::{DefaultLimits, DefaultPolicy, DefaultUser, VhostDefaults};
pub(crate) use directory::Access;
pub(crate) use open_connections::OpenConnections;
pub use pattern::Pattern;
pub use permissions::{Patterns, Permissions, Right};
pub use user::User;
pub use vhost::{Named, Vhost, VhostSpec};

use crate::ids::{ConnectionId, VhostId};

/// On whose behalf a command runs.
#[derive(Clone, Copy, Debug)]
pub struct Actor<'a> {
    /// Where names are looked up.
    pub vhost: VhostId,
    /// Whose permissions apply. The broker itself has them all.
    pub user: Option<&'a str>,
    /// Owns the exclusive queues that it declares. Only connections are locked out of others' exclusive queues.
    pub connection: Option<ConnectionId>,
}

impl Actor<'_> {
    /// The broker itself, or an administrator who imports definitions.
    pub fn system(vhost: VhostId) -> Self {
        Self { vhost, user: None, connection: None }
    }
}
