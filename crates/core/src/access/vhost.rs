//! A virtual host: a space of names, with its permissions and policies.

use std::fmt;

use serde::{Deserialize, Serialize};
use weirmq_wire::{Table, TableBuf};

use super::{Actor, Patterns, Permissions, Right};
use crate::counts::Counts;
use crate::error::{Error, refusal, refuse};
use crate::ids::{ConnectionId, ExchangeId, IdSet, Map, QueueId, VhostId};
use crate::queue::{Controls, QueueSpec, QueueType};
use crate::routing::{Destination, ExchangeSpec};
use crate::settings::{self, ApplyTo, Policies, PolicyChange, PolicyKind, PolicySpec, Resolved, Sources, Subject};
use crate::storage::Changes;
use crate::storage::record::{Change, StateKey};
use crate::trace::{Trace, TraceSpec};

/// A vhost as it is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VhostSpec {
    /// Its name.
    pub name: String,
    /// For people.
    pub description: String,
    /// For people.
    pub tags: Vec<String>,
    /// The type of a queue declared without one.
    pub default_queue_type: Option<QueueType>,
    /// The most connections to it.
    pub max_connections: Option<u64>,
    /// The most queues in it.
    pub max_queues: Option<u64>,
}

/// A vhost that exists.
pub struct Vhost {
    id: VhostId,
    spec: VhostSpec,
    is_protected: bool,
    trace: Option<Box<Trace>>,
    has_firehose: bool,
    exchanges: Map<Box<[u8]>, ExchangeId>,
    queues: Map<Box<[u8]>, QueueId>,
    exchange_ids: IdSet,
    queue_ids: IdSet,
    /// The channels that await direct replies, by the name that stands for each.
    requesters: Map<Box<[u8]>, (ConnectionId, u16)>,
    permissions: Permissions,
    policies: [Policies; 2],
    /// What its deleted queues had counted, so that its totals never fall.
    pub retired_queues: Counts,
    /// The same for its exchanges.
    pub retired_exchanges: Counts,
}

/// Reads as `queue 'orders' in vhost '/'`.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    subject: Subject,
    name: &'a str,
    vhost: &'a str,
}

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = if self.subject == Subject::Queue { "queue" } else { "exchange" };
        write!(f, "{subject} '{}' in vhost '{}'", self.name, self.vhost)
    }
}

impl Vhost {
    pub(super) fn new(id: VhostId, spec: VhostSpec) -> Self {
        Self {
            id,
            spec,
            is_protected: false,
            trace: None,
            has_firehose: false,
            exchanges: Map::default(),
            queues: Map::default(),
            exchange_ids: IdSet::default(),
            queue_ids: IdSet::default(),
            requesters: Map::default(),
            permissions: Permissions::default(),
            policies: Default::default(),
            retired_queues: Counts::default(),
            retired_exchanges: Counts::default(),
        }
    }

    /// Its id.
    pub fn id(&self) -> VhostId {
        self.id
    }

    /// Its name, description and limits.
    pub fn spec(&self) -> &VhostSpec {
        &self.spec
    }

    /// Whether operators are to be kept from deleting it.
    #[doc(hidden)]
    pub fn is_protected(&self) -> bool {
        self.is_protected
    }

    /// Its trace, if that is on.
    #[doc(hidden)]
    pub fn trace(&self) -> Option<&Trace> {
        self.trace.as_deref()
    }

    /// Whether its publishes and deliveries are copied to `amq.rabbitmq.trace`.
    #[doc(hidden)]
    pub fn has_firehose(&self) -> bool {
        self.has_firehose
    }

    /// Who may do what in it.
    pub fn permissions(&self) -> &Permissions {
        &self.permissions
    }

    /// Its policies of one kind.
    pub fn policies(&self, kind: PolicyKind) -> &Policies {
        &self.policies[kind as usize]
    }

    /// Its queues, oldest first.
    pub fn queue_ids(&self) -> Vec<QueueId> {
        self.queue_ids_after(None).collect()
    }

    /// Its exchanges, oldest first.
    pub fn exchange_ids(&self) -> Vec<ExchangeId> {
        self.exchange_ids_after(None).collect()
    }

    /// Its queues that are newer than `last`, oldest first.
    #[doc(hidden)]
    pub fn queue_ids_after(&self, last: Option<QueueId>) -> impl Iterator<Item = QueueId> {
        self.queue_ids.after(last.map(|id| id.0)).map(QueueId)
    }

    /// The same for its exchanges.
    #[doc(hidden)]
    pub fn exchange_ids_after(&self, last: Option<ExchangeId>) -> impl Iterator<Item = ExchangeId> {
        self.exchange_ids.after(last.map(|id| id.0)).map(ExchangeId)
    }

    /// For the text of an error.
    pub fn named<'a>(&'a self, subject: Subject, name: &'a str) -> Named<'a> {
        Named { subject, name, vhost: &self.spec.name }
    }

    /// The queue of this name, or a 404.
    pub fn queue(&self, name: &str) -> Result<QueueId, Error> {
        let id = self.queues.get(name.as_bytes()).copied();
        id.ok_or_else(|| refusal!(NotFound, "no {}", self.named(Subject::Queue, name)))
    }

    /// The exchange of this name, or a 404.
    pub fn exchange(&self, name: &str) -> Result<ExchangeId, Error> {
        let id = self.exchanges.get(name.as_bytes()).copied();
        id.ok_or_else(|| refusal!(NotFound, "no {}", self.named(Subject::Exchange, name)))
    }

    /// Refuses an actor who lacks `right` on a queue or an exchange.
    pub fn authorize(&self, actor: Actor<'_>, right: Right, subject: Subject, name: &str) -> Result<(), Error> {
        let name = if subject == Subject::Exchange && name.is_empty() { "amq.default" } else { name };
        match actor.user {
            Some(user) if !self.permissions.allows(user, right, name) => {
                refuse!(AccessRefused, "{right} access to {} refused for user '{user}'", self.named(subject, name))
            }
            _ => Ok(()),
        }
    }

    /// Refuses an actor whose topic permission on `exchange` does not cover `key`.
    pub(crate) fn authorize_topic(
        &self,
        actor: Actor<'_>,
        right: Right,
        exchange: &str,
        key: &[u8],
    ) -> Result<(), Error> {
        let Some(user) = actor.user else { return Ok(()) };
        let Some(pattern) = self.permissions.topic_pattern(user, right, exchange) else { return Ok(()) };
        let key = String::from_utf8_lossy(key);
        if !pattern.matches(&key) {
            let exchange = self.named(Subject::Exchange, exchange);
            refuse!(AccessRefused, "{right} access to topic '{key}' in {exchange} refused for user '{user}'");
        }
        Ok(())
    }

    /// The settings of one of its queues.
    pub fn queue_settings<'a>(&'a self, spec: &'a QueueSpec, controls: &'a Controls) -> Resolved<'a> {
        self.resolve(&spec.name, ApplyTo::class_of(spec), spec.arguments.as_table(), controls.overrides.as_table())
    }

    /// What they would be after a change of policies, overrides aside.
    #[doc(hidden)]
    pub fn queue_settings_after<'a>(&'a self, spec: &'a QueueSpec, change: PolicyChange<'a>) -> Resolved<'a> {
        let [policy, operator_policy] = [PolicyKind::User, PolicyKind::Operator].map(|kind| {
            self.policies(kind).matching_after(
                &spec.name,
                ApplyTo::class_of(spec),
                (kind == change.kind).then_some(change),
            )
        });
        let (arguments, overrides) = (spec.arguments.as_table(), Table::default());
        Sources { class: ApplyTo::class_of(spec), arguments, overrides, policy, operator_policy }.resolve()
    }

    /// The settings of one of its exchanges.
    pub fn exchange_settings<'a>(&'a self, spec: &'a ExchangeSpec) -> Resolved<'a> {
        if spec.name.is_empty() {
            return Resolved::default();
        }
        self.resolve(&spec.name, ApplyTo::Exchanges, spec.arguments.as_table(), Table::default())
    }

    /// What its policies alone say about a queue of this type, or else about an exchange.
    pub fn policy_settings(&self, name: &str, kind: Option<QueueType>) -> Resolved<'_> {
        let class = kind.map_or(ApplyTo::Exchanges, ApplyTo::class_of_type);
        if name.is_empty() {
            Resolved::default()
        } else {
            self.resolve(name, class, Table::default(), Table::default())
        }
    }

    /// What its policies alone say about one of its queues, which may be a stream.
    #[doc(hidden)]
    pub fn queue_policy_settings(&self, spec: &QueueSpec) -> Resolved<'_> {
        self.resolve(&spec.name, ApplyTo::class_of(spec), Table::default(), Table::default())
    }

    fn resolve<'a>(&'a self, name: &str, class: ApplyTo, arguments: Table<'a>, overrides: Table<'a>) -> Resolved<'a> {
        let [policy, operator_policy] = self.policies.each_ref().map(|policies| policies.matching(name, class));
        Sources { class, arguments, overrides, policy, operator_policy }.resolve()
    }
}

/// Its names and rules, as the broker changes them.
impl Vhost {
    #[inline]
    pub(crate) fn queue_named(&self, name: &[u8]) -> Option<QueueId> {
        self.queues.get(name).copied()
    }

    #[inline]
    pub(crate) fn exchange_named(&self, name: &[u8]) -> Option<ExchangeId> {
        self.exchanges.get(name).copied()
    }

    pub(crate) fn requester_named(&self, name: &[u8]) -> Option<(ConnectionId, u16)> {
        self.requesters.get(name).copied()
    }

    /// How many queues it has.
    #[doc(hidden)]
    pub fn queue_count(&self) -> u64 {
        self.queues.len() as u64
    }

    /// Whether it has no queue and no exchange yet, as while it is being restored.
    pub(crate) fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.exchanges.is_empty()
    }

    /// The member that follows `last`: its exchanges come before its queues, and the older before the newer.
    pub(crate) fn member_after(&self, last: Option<Destination>) -> Option<Destination> {
        let (exchange, last_queue) = match last {
            None => (self.exchange_ids_after(None).next(), None),
            Some(Destination::Exchange(id)) => (self.exchange_ids_after(Some(id)).next(), None),
            Some(Destination::Queue(id)) => (None, Some(id)),
        };
        exchange.map(Destination::Exchange).or_else(|| self.queue_ids_after(last_queue).next().map(Destination::Queue))
    }

    /// The steps that it takes to find the settings for a name with these arguments.
    pub(crate) fn settings_steps(&self, name: &str, arguments: &TableBuf) -> u64 {
        let matching_steps: u64 = self.policies.iter().map(|policies| policies.matching_steps(name)).sum();
        matching_steps + settings::search_steps(arguments.as_table())
    }

    pub(crate) fn add_name(&mut self, name: &str, member: Destination) {
        match member {
            Destination::Queue(id) => {
                self.queues.insert(name.as_bytes().into(), id);
                self.queue_ids.insert(id.0);
            }
            Destination::Exchange(id) => {
                self.exchanges.insert(name.as_bytes().into(), id);
                self.exchange_ids.insert(id.0);
            }
        }
    }

    pub(crate) fn retire_queue(&mut self, name: &str, counts: &Counts) {
        self.retired_queues += counts;
        if let Some(id) = self.queues.remove(name.as_bytes()) {
            self.queue_ids.remove(id.0);
        }
        if self.queues.capacity() > 8 * self.queues.len() + 1024 {
            self.queues.shrink_to(2 * self.queues.len());
        }
    }

    pub(crate) fn retire_exchange(&mut self, name: &str, counts: &Counts) {
        self.retired_exchanges += counts;
        if let Some(id) = self.exchanges.remove(name.as_bytes()) {
            self.exchange_ids.remove(id.0);
        }
    }

    /// Has direct replies under this name go to a channel, or nowhere.
    pub(crate) fn set_requester(&mut self, name: &str, channel: Option<(ConnectionId, u16)>) {
        match channel {
            Some(channel) => self.requesters.insert(name.as_bytes().into(), channel),
            None => self.requesters.remove(name.as_bytes()),
        };
    }

    pub(super) fn set_spec(&mut self, spec: VhostSpec) {
        self.spec = spec;
    }

    pub(crate) fn set_protected(&mut self, is_protected: bool) {
        self.is_protected = is_protected;
    }

    pub(crate) fn set_trace(&mut self, spec: Option<TraceSpec>) {
        self.trace = spec.map(|spec| Box::new(Trace::new(spec)));
    }

    pub(crate) fn set_firehose(&mut self, is_on: bool) {
        self.has_firehose = is_on;
    }

    pub(crate) fn set_policy(&mut self, kind: PolicyKind, name: String, spec: Option<PolicySpec>) {
        self.policies[kind as usize].set(name, spec);
    }

    pub(crate) fn set_permission(&mut self, user: &str, patterns: Option<Patterns>) {
        self.permissions.set(&self.spec.name, user, patterns);
    }

    pub(crate) fn set_topic_permission(&mut self, user: &str, exchange: String, patterns: Option<Patterns>) {
        self.permissions.set_topic(&self.spec.name, user, exchange, patterns);
    }

    /// Takes all of a user's permissions away, here and from the next checkpoint.
    pub(super) fn forget_user(&mut self, user: &str, changes: &mut Changes) {
        if self.permissions.of(user).is_some() {
            changes.delete(&StateKey::Permission(self.id, user));
        }
        for exchange in self.permissions.forget(user) {
            changes.delete(&StateKey::TopicPermission(self.id, user, &exchange));
        }
    }

    /// Takes one rule out of a deleted vhost, and out of the next checkpoint. Returns `None` if there is none left.
    pub(crate) fn forget_rule(&mut self, changes: &mut Changes) -> Option<()> {
        let rule = self.rules().next()?;
        changes.delete(&rule.state_key().0);
        match rule {
            Change::Permission { user, .. } => self.set_permission(&user, None),
            Change::TopicPermission { user, exchange, .. } => self.set_topic_permission(&user, exchange, None),
            Change::Policy { kind, name, .. } => self.set_policy(kind, name, None),
            Change::Trace(..) => self.trace = None,
            Change::Firehose(..) => self.has_firehose = false,
            _ => self.is_protected = false,
        }
        Some(())
    }

    /// The changes that give it its permissions, policies, protection, trace and firehose.
    pub(crate) fn rules(&self) -> impl Iterator<Item = Change> {
        let vhost = self.id;
        let permissions = self.permissions.iter().map(move |(user, patterns)| Change::Permission {
            vhost,
            user: user.to_owned(),
            patterns: Some(patterns.clone()),
        });
        let topics = self.permissions.topics().map(move |(user, exchange, patterns)| Change::TopicPermission {
            vhost,
            user: user.to_owned(),
            exchange: exchange.to_owned(),
            patterns: Some(patterns.clone()),
        });
        let policies = [PolicyKind::User, PolicyKind::Operator].into_iter().flat_map(move |kind| {
            self.policies(kind).iter().map(move |policy| Change::Policy {
                vhost,
                kind,
                name: policy.name.clone(),
                spec: Some(policy.spec.clone()),
            })
        });
        let switches = [
            self.is_protected.then_some(Change::Protection(vhost, true)),
            self.trace.as_ref().map(|trace| Change::Trace(vhost, Some(trace.spec.clone()))),
            self.has_firehose.then_some(Change::Firehose(vhost, true)),
        ];
        permissions.chain(topics).chain(policies).chain(switches.into_iter().flatten())
    }
}
