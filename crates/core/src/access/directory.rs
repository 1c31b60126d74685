//! The broker's users, vhosts and parameters.

use std::collections::BTreeMap;

use super::{Actor, ConsoleSession, User, Vhost, VhostSpec};
use crate::error::{Error, refusal, refuse};
use crate::ids::{VhostId, after};
use crate::invariants::{Checked, invariant};
use crate::message::{Message, parse_expiration};
use crate::storage::Changes;
use crate::storage::record::{Change, StateKey};
use crate::time::MAX_DELAY_MS;

#[derive(Default)]
pub(crate) struct Access {
    users: BTreeMap<String, User>,
    console_sessions: BTreeMap<String, Vec<ConsoleSession>>,
    parameters: BTreeMap<String, String>,
    vhosts: BTreeMap<VhostId, Box<Vhost>>,
    vhost_ids: BTreeMap<String, VhostId>,
}

impl Access {
    pub(crate) fn users(&self) -> &BTreeMap<String, User> {
        &self.users
    }

    pub(crate) fn console_sessions(&self, user: &str) -> &[ConsoleSession] {
        self.console_sessions.get(user).map_or(&[], Vec::as_slice)
    }

    /// `None` if there is no such user.
    pub(crate) fn set_console_sessions(&mut self, user: String, sessions: Vec<ConsoleSession>) -> Option<()> {
        self.users.contains_key(&user).then(|| _ = self.console_sessions.insert(user, sessions))
    }

    pub(crate) fn parameters(&self) -> &BTreeMap<String, String> {
        &self.parameters
    }

    /// In order of name.
    pub(crate) fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.vhosts_after(None)
    }

    pub(crate) fn vhost_count(&self) -> u64 {
        self.vhosts.len() as u64
    }

    pub(crate) fn vhosts_after(&self, last: Option<&str>) -> impl Iterator<Item = &Vhost> + use<'_> {
        self.vhost_ids.range::<str, _>(after(last)).filter_map(|(_, id)| self.vhosts.get(id).map(Box::as_ref))
    }

    /// The vhost of this name, or a 404.
    pub(crate) fn vhost_named(&self, name: &str) -> Result<&Vhost, Error> {
        self.vhost(*self.vhost_ids.get(name).ok_or_else(|| refusal!(NotFound, "vhost {name} not found"))?)
    }

    /// The vhost with this id, or a 404.
    #[inline]
    pub(crate) fn vhost(&self, id: VhostId) -> Result<&Vhost, Error> {
        self.vhosts.get(&id).map(Box::as_ref).ok_or_else(|| refusal!(NotFound, "the vhost has been deleted"))
    }

    pub(crate) fn vhost_mut(&mut self, id: VhostId) -> Option<&mut Vhost> {
        self.vhosts.get_mut(&id).map(Box::as_mut)
    }

    pub(crate) fn put_vhost(&mut self, id: VhostId, spec: VhostSpec) {
        if let Some(vhost) = self.vhosts.get_mut(&id) {
            return vhost.set_spec(spec);
        }
        self.vhost_ids.insert(spec.name.clone(), id);
        self.vhosts.insert(id, Box::new(Vhost::new(id, spec)));
    }

    /// Takes a vhost out. Its rules, queues and exchanges are the caller's to delete.
    pub(crate) fn remove_vhost(&mut self, id: VhostId) -> Option<Box<Vhost>> {
        let vhost = self.vhosts.remove(&id)?;
        self.vhost_ids.remove(&vhost.spec().name);
        Some(vhost)
    }

    pub(crate) fn set_user(&mut self, name: String, user: Option<User>, changes: &mut Changes) {
        let keeps_password =
            self.users.get(&name).zip(user.as_ref()).is_some_and(|(old, new)| old.password_hash == new.password_hash);
        if !keeps_password && self.console_sessions.remove(&name).is_some() {
            changes.delete(&StateKey::ConsoleSessions(&name));
        }
        if let Some(user) = user {
            self.users.insert(name, user);
            return;
        }
        self.users.remove(&name);
        for vhost in self.vhosts.values_mut() {
            vhost.forget_user(&name, changes);
        }
    }

    pub(crate) fn set_parameter(&mut self, name: String, value: Option<String>) {
        match value {
            Some(value) => self.parameters.insert(name, value),
            None => self.parameters.remove(&name),
        };
    }

    /// Refuses a message that claims to be another user's, or whose `expiration` makes no sense.
    pub(crate) fn check_properties(&self, actor: Actor<'_>, message: &Message) -> Result<(), Error> {
        let properties = message.properties();
        if let Some((claimed, user)) = properties.user_id.zip(actor.user)
            && claimed.0 != user.as_bytes()
            && !self.users.get(user).is_some_and(|user| user.has_tag("impersonator"))
        {
            let claimed = String::from_utf8_lossy(claimed.0);
            refuse!(PreconditionFailed, "user_id property set to '{claimed}' but authenticated user was '{user}'");
        }
        match properties.expiration.filter(|text| parse_expiration(text.0).is_none_or(|ttl_ms| ttl_ms > MAX_DELAY_MS)) {
            Some(text) => refuse!(
                PreconditionFailed,
                "invalid expiration '{}': it must be whole milliseconds, up to 10 years",
                String::from_utf8_lossy(text.0)
            ),
            None => Ok(()),
        }
    }

    /// The changes that make all of it out of nothing, each after those that it refers to.
    pub(crate) fn definitions(&self) -> impl Iterator<Item = Change> {
        let parameters =
            self.parameters.iter().map(|(name, value)| Change::Parameter(name.clone(), Some(value.clone())));
        let users = self.users.iter().map(|(name, user)| Change::User(name.clone(), Some(user.clone())));
        let vhosts = self
            .vhosts
            .values()
            .flat_map(|vhost| [Change::Vhost(vhost.id(), Some(vhost.spec().clone()))].into_iter().chain(vhost.rules()));
        let sessions =
            self.console_sessions.iter().map(|(user, all)| Change::ConsoleSessions(user.clone(), all.clone()));
        parameters.chain(users).chain(sessions).chain(vhosts)
    }

    pub(crate) fn check(&self) -> Checked {
        invariant!(self.vhosts().count() == self.vhosts.len(), "a vhost cannot be found by its name");
        Ok(())
    }
}
