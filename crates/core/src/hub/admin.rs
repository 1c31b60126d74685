//! Commands on users, vhosts, permissions and policies. The caller has checked who may give them.

use super::Hub;
use crate::access::{ConsoleSession, Patterns, User, Vhost, VhostSpec};
use crate::error::{Error, refuse};
use crate::ids::{ExchangeId, VhostId};
use crate::options::{Limits, Totals};
use crate::routing::ExchangeSpec;
use crate::settings::{PolicyKind, PolicySpec};
use crate::storage::record::Change;
use crate::trace::STREAM_NAMES;

/// The exchanges that every vhost has, with their types.
const BUILT_IN: [(&str, &str); 7] = [
    ("", "direct"),
    ("amq.direct", "direct"),
    ("amq.fanout", "fanout"),
    ("amq.topic", "topic"),
    ("amq.headers", "headers"),
    ("amq.match", "headers"),
    ("amq.rabbitmq.trace", "topic"),
];

impl Hub {
    /// Creates a vhost, or changes the one of that name.
    pub fn put_vhost(&mut self, spec: VhostSpec) -> VhostId {
        let known = self.vhost_named(&spec.name).ok().map(Vhost::id);
        let vhost = known.unwrap_or_else(|| VhostId(self.new_id()));
        self.change(Change::Vhost(vhost, Some(spec)));
        for (name, kind) in BUILT_IN.into_iter().filter(|_| known.is_none()) {
            let (name, kind, internal) = (name.to_owned(), kind.to_owned(), name.starts_with("amq.rabbitmq"));
            let spec = ExchangeSpec {
                vhost,
                name,
                kind,
                durable: true,
                auto_delete: false,
                internal,
                arguments: Default::default(),
            };
            let id = ExchangeId(self.new_id());
            self.change(Change::Exchange(id, Some(spec)));
        }
        vhost
    }

    /// Creates a vhost within the operator's limit, and gives it their defaults.
    #[doc(hidden)]
    pub fn add_vhost(&mut self, mut spec: VhostSpec) -> Result<VhostId, Error> {
        let (name, limit) = (spec.name.clone(), self.limits().max_totals.vhosts);
        if self.totals().vhosts >= limit {
            refuse!(PreconditionFailed, "cannot create vhost '{name}': vhost limit of {limit} is reached");
        }
        let defaults = self.limits().vhost_defaults.clone();
        if let Some(limits) = defaults.limits_for(&name) {
            (spec.max_connections, spec.max_queues) = (limits.max_connections, limits.max_queues);
        }
        let vhost = self.put_vhost(spec);
        for policy in defaults.policies_for(&name) {
            self.set_policy(vhost, PolicyKind::Operator, &policy.name, Some(policy.spec.clone()))?;
        }
        for default in defaults.users_for(&name) {
            if !self.users().contains_key(&default.name) {
                self.set_user(&default.name, Some(default.user.clone()));
            }
            self.set_permission(vhost, &default.name, Some(default.permissions.clone()))?;
        }
        Ok(vhost)
    }

    /// What the operator has decided beside the [options](Self::options).
    #[doc(hidden)]
    pub fn limits(&self) -> &Limits {
        &self.context.limits
    }

    /// How many there are of the things that [`Limits::max_totals`] bounds.
    #[doc(hidden)]
    pub fn totals(&self) -> Totals {
        Totals {
            vhosts: self.access.vhost_count(),
            queues: self.queues.count().saturating_sub((STREAM_NAMES.len() * self.context.tracer.vhost_count()) as u64),
            exchanges: self.topology.count(),
            channels: self.open_connections.channel_count(),
        }
    }

    /// Sets or lifts a vhost's [protection](Vhost::is_protected).
    #[doc(hidden)]
    pub fn protect_vhost(&mut self, vhost: VhostId, is_protected: bool) -> Result<(), Error> {
        if self.vhost(vhost)?.is_protected() != is_protected {
            self.change(Change::Protection(vhost, is_protected));
        }
        Ok(())
    }

    /// Deletes a vhost with all that is in it, and closes its connections.
    pub fn delete_vhost(&mut self, vhost: VhostId) {
        self.change(Change::Vhost(vhost, None));
    }

    /// Creates or changes a user. `None` deletes them, with their permissions, and closes their connections.
    pub fn set_user(&mut self, name: &str, user: Option<User>) {
        self.change(Change::User(name.to_owned(), user));
    }

    /// A user's sessions in the console, also those that have expired.
    #[doc(hidden)]
    pub fn console_sessions(&self, user: &str) -> &[ConsoleSession] {
        self.access.console_sessions(user)
    }

    /// Replaces them, if there is such a user.
    #[doc(hidden)]
    pub fn store_console_sessions(&mut self, user: &str, sessions: Vec<ConsoleSession>) {
        if self.users().contains_key(user) {
            self.change(Change::ConsoleSessions(user.to_owned(), sessions));
        }
    }

    /// The same, without a record in the journal.
    #[doc(hidden)]
    pub fn keep_console_sessions(&mut self, user: &str, sessions: Vec<ConsoleSession>) {
        self.access.set_console_sessions(user.to_owned(), sessions);
    }

    /// Gives a user their permissions in a vhost, or takes them away.
    pub fn set_permission(&mut self, vhost: VhostId, user: &str, patterns: Option<Patterns>) -> Result<(), Error> {
        self.check_grant(user, patterns.as_ref())?;
        self.change(Change::Permission { vhost, user: user.to_owned(), patterns });
        Ok(())
    }

    /// Limits a user's routing keys on a topic exchange, or lifts the limit.
    pub fn set_topic_permission(
        &mut self,
        vhost: VhostId,
        user: &str,
        exchange: &str,
        patterns: Option<Patterns>,
    ) -> Result<(), Error> {
        self.check_grant(user, patterns.as_ref())?;
        self.change(Change::TopicPermission { vhost, user: user.to_owned(), exchange: exchange.to_owned(), patterns });
        Ok(())
    }

    fn check_grant(&self, user: &str, patterns: Option<&Patterns>) -> Result<(), Error> {
        if !self.users().contains_key(user) {
            refuse!(NotFound, "no user '{user}'");
        }
        patterns.map_or(Ok(()), Patterns::check)
    }

    /// Creates, changes or deletes a policy. Queues and exchanges follow in slices, the first of them at once.
    pub fn set_policy(
        &mut self,
        vhost: VhostId,
        kind: PolicyKind,
        name: &str,
        spec: Option<PolicySpec>,
    ) -> Result<(), Error> {
        spec.as_ref().map_or(Ok(()), PolicySpec::check)?;
        if self.vhost(vhost)?.policies(kind).get(name).map(|policy| &policy.spec) != spec.as_ref() {
            self.change(Change::Policy { vhost, kind, name: name.to_owned(), spec });
        }
        Ok(())
    }

    /// Keeps or forgets a broker-wide value.
    pub fn set_parameter(&mut self, name: &str, value: Option<String>) {
        self.change(Change::Parameter(name.to_owned(), value));
    }
}
