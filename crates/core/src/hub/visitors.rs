//! Who is let into a vhost, and how many connections and channels each vhost and user has.

use super::Hub;
use crate::error::{Error, refusal, refuse};
use crate::ids::{ConnectionId, VhostId};

/// What one user has open.
#[derive(Clone, Copy, Default)]
pub(super) struct Visits {
    connections: u64,
    channels: u64,
}

impl Hub {
    /// Lets a connection into the vhost of this name.
    pub(crate) fn enter(&mut self, user: &str, name: &str) -> Result<VhostId, Error> {
        let vhost = self.vhost_named(name).map_err(|error| refusal!(NotAllowed, "{}", error.text))?;
        let own = self.visits.get(user).map_or(0, |visits| visits.connections);
        if vhost.permissions.of(user).is_none() {
            refuse!(NotAllowed, "access to vhost '{name}' refused for user '{user}'");
        } else if let Some(limit) = vhost.spec.max_connections.filter(|limit| vhost.connections >= *limit) {
            refuse!(
                NotAllowed,
                "access to vhost '{name}' refused for user '{user}': connection limit ({limit}) is reached"
            );
        } else if let Some(limit) =
            self.users.get(user).and_then(|user| user.max_connections).filter(|limit| own >= *limit)
        {
            refuse!(NotAllowed, "Connection refused for user '{user}': user connection limit ({limit}) is reached");
        }
        let id = vhost.id;
        self.vhosts.entry(id).and_modify(|vhost| vhost.connections += 1);
        self.visits.entry(user.to_owned()).or_default().connections += 1;
        Ok(id)
    }

    /// Refuses a connection that has entered and would no longer be let in.
    pub(crate) fn check_entry(&self, user: &str, vhost: VhostId) -> Result<(), Error> {
        match self.vhosts.get(&vhost) {
            _ if !self.users.contains_key(user) => refuse!(ConnectionForced, "user '{user}' is deleted"),
            None => refuse!(ConnectionForced, "the vhost is deleted"),
            Some(vhost) if vhost.permissions.of(user).is_none() => {
                refuse!(ConnectionForced, "user '{user}' has lost access to vhost '{}'", vhost.spec.name)
            }
            Some(_) => Ok(()),
        }
    }

    /// A connection that had entered has ended, and its exclusive queues go with it.
    pub(crate) fn leave(&mut self, connection: ConnectionId, user: &str, vhost: VhostId) {
        self.delete_owned(connection);
        self.vhosts.entry(vhost).and_modify(|vhost| vhost.connections -= 1);
        self.visits.get_mut(user).into_iter().for_each(|visits| visits.connections -= 1);
        if self.visits.get(user).is_some_and(|visits| visits.connections == 0) {
            self.visits.remove(user);
        }
    }

    pub(crate) fn open_channel(&mut self, user: &str) -> Result<(), Error> {
        let Some(visits) = self.visits.get_mut(user) else { return Ok(()) };
        if let Some(limit) =
            self.users.get(user).and_then(|user| user.max_channels).filter(|limit| visits.channels >= *limit)
        {
            refuse!(
                NotAllowed,
                "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({limit})"
            );
        }
        visits.channels += 1;
        Ok(())
    }

    pub(crate) fn close_channels(&mut self, user: &str, count: u64) {
        self.visits.get_mut(user).into_iter().for_each(|visits| visits.channels -= count);
    }
}
