//! A virtual host: a space of names, with its permissions and policies.

use std::fmt;

use serde::{Deserialize, Serialize};
use weirmq_wire::Table;

use super::{Actor, Permissions, Right};
use crate::counts::Counts;
use crate::error::{Error, refusal, refuse};
use crate::ids::{ConnectionId, ExchangeId, Map, QueueId, VhostId, sorted};
use crate::queue::{Controls, QueueSpec, QueueType};
use crate::routing::ExchangeSpec;
use crate::settings::{ApplyTo, Policies, PolicyKind, Resolved, Sources, Subject};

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
    pub(crate) id: VhostId,
    pub(crate) spec: VhostSpec,
    pub(crate) exchanges: Map<Box<[u8]>, ExchangeId>,
    pub(crate) queues: Map<Box<[u8]>, QueueId>,
    /// The channels that await direct replies, by the name that stands for each.
    pub(crate) requesters: Map<Box<[u8]>, (ConnectionId, u16)>,
    pub(crate) permissions: Permissions,
    pub(crate) policies: [Policies; 2],
    pub(crate) connections: u64,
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
    pub(crate) fn new(id: VhostId, spec: VhostSpec) -> Self {
        let (exchanges, queues, requesters, permissions, policies, connections, retired_queues, retired_exchanges) =
            Default::default();
        Self {
            id,
            spec,
            exchanges,
            queues,
            requesters,
            permissions,
            policies,
            connections,
            retired_queues,
            retired_exchanges,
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
        sorted(self.queues.values())
    }

    /// The same in no order, which is quicker.
    pub fn unordered_queue_ids(&self) -> Vec<QueueId> {
        self.queues.values().copied().collect()
    }

    /// Its exchanges, oldest first.
    pub fn exchange_ids(&self) -> Vec<ExchangeId> {
        sorted(self.exchanges.values())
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
        self.resolve(&spec.name, class_of(spec.kind), spec.arguments.as_table(), controls.overrides.as_table())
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
        let class = kind.map_or(ApplyTo::Exchanges, class_of);
        if name.is_empty() {
            Resolved::default()
        } else {
            self.resolve(name, class, Table::default(), Table::default())
        }
    }

    fn resolve<'a>(&'a self, name: &str, class: ApplyTo, arguments: Table<'a>, overrides: Table<'a>) -> Resolved<'a> {
        let subject = if class == ApplyTo::Exchanges { Subject::Exchange } else { Subject::Queue };
        let [policy, operator_policy] = self.policies.each_ref().map(|policies| policies.matching(name, class));
        Sources { subject, arguments, overrides, policy, operator_policy }.resolve()
    }
}

fn class_of(kind: QueueType) -> ApplyTo {
    if kind == QueueType::Quorum { ApplyTo::QuorumQueues } else { ApplyTo::ClassicQueues }
}
