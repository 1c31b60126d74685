//! Who is let into a vhost, and how many connections and channels each vhost and user has.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::Access;
use crate::error::{Error, refusal, refuse};
use crate::ids::{ConnectionId, VhostId};

/// What one user has open.
#[derive(Clone, Copy, Default)]
struct Usage {
    connections: u64,
    channels: u64,
}

#[derive(Default)]
pub(crate) struct OpenConnections {
    connections: BTreeSet<ConnectionId>,
    by_vhost: BTreeMap<VhostId, u64>,
    by_user: BTreeMap<String, Usage>,
    channels: u64,
}

impl OpenConnections {
    /// Lets a connection into the vhost of this name.
    pub(crate) fn enter(
        &mut self,
        id: ConnectionId,
        user: &str,
        name: &str,
        access: &Access,
    ) -> Result<VhostId, Error> {
        let vhost = access.vhost_named(name).map_err(|error| refusal!(NotAllowed, "{}", error.text))?;
        let own = self.by_user.get(user).map_or(0, |usage| usage.connections);
        let all = self.by_vhost.get(&vhost.id()).copied().unwrap_or(0);
        if vhost.permissions().of(user).is_none() {
            refuse!(NotAllowed, "access to vhost '{name}' refused for user '{user}'");
        } else if let Some(limit) = vhost.spec().max_connections.filter(|limit| all >= *limit) {
            refuse!(
                NotAllowed,
                "access to vhost '{name}' refused for user '{user}': connection limit ({limit}) is reached"
            );
        } else if let Some(limit) =
            access.users().get(user).and_then(|user| user.max_connections).filter(|limit| own >= *limit)
        {
            refuse!(NotAllowed, "Connection refused for user '{user}': user connection limit ({limit}) is reached");
        }
        self.connections.insert(id);
        self.by_vhost.insert(vhost.id(), all + 1);
        self.by_user.entry(user.to_owned()).or_default().connections += 1;
        Ok(vhost.id())
    }

    /// Refuses a connection that has entered and would no longer be let in.
    pub(crate) fn check_entry(user: &str, vhost: VhostId, access: &Access) -> Result<(), Error> {
        match access.vhost(vhost) {
            _ if !access.users().contains_key(user) => refuse!(ConnectionForced, "user '{user}' is deleted"),
            Err(_) => refuse!(ConnectionForced, "the vhost is deleted"),
            Ok(vhost) if vhost.permissions().of(user).is_none() => {
                refuse!(ConnectionForced, "user '{user}' has lost access to vhost '{}'", vhost.spec().name)
            }
            Ok(_) => Ok(()),
        }
    }

    /// A connection that had entered has ended.
    pub(crate) fn leave(&mut self, id: ConnectionId, user: &str, vhost: VhostId) {
        if !self.connections.remove(&id) {
            return;
        }
        if let Some(count) = self.by_vhost.remove(&vhost).filter(|count| *count > 1) {
            self.by_vhost.insert(vhost, count - 1);
        }
        match self.by_user.get_mut(user) {
            Some(usage) if usage.connections > 1 => usage.connections -= 1,
            _ => self.channels -= self.by_user.remove(user).map_or(0, |usage| usage.channels),
        }
    }

    pub(crate) fn open_channel(&mut self, user: &str, access: &Access, max_total: u64) -> Result<(), Error> {
        let Some(usage) = self.by_user.get_mut(user) else { return Ok(()) };
        if self.channels >= max_total {
            refuse!(
                NotAllowed,
                "number of channels opened on this node has reached the maximum allowed limit of ({max_total})"
            );
        }
        if let Some(limit) =
            access.users().get(user).and_then(|user| user.max_channels).filter(|limit| usage.channels >= *limit)
        {
            refuse!(
                NotAllowed,
                "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({limit})"
            );
        }
        usage.channels += 1;
        self.channels += 1;
        Ok(())
    }

    pub(crate) fn close_channels(&mut self, user: &str, count: u64) {
        if let Some(usage) = self.by_user.get_mut(user) {
            usage.channels -= count;
            self.channels -= count;
        }
    }

    pub(crate) fn channel_count(&self) -> u64 {
        self.channels
    }

    /// The oldest open connection that is newer than this one.
    pub(crate) fn first_after(&self, id: ConnectionId) -> Option<ConnectionId> {
        self.connections.range((Bound::Excluded(id), Bound::Unbounded)).next().copied()
    }
}
