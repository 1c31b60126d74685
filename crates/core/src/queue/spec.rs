//! A queue as it is declared, and what an operator may change afterwards.

use serde::{Deserialize, Serialize};
use weirmq_wire::{Table, TableBuf};

use crate::access::Named;
use crate::error::{Error, refuse};
use crate::ids::VhostId;
use crate::settings::{self, Redeclared, Subject, inequivalent};

/// The two types run on one engine, and differ only in what a client can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueType {
    /// No delivery limit unless one is set.
    Classic,
    /// Durable only. It stores every message, counts deliveries, and has a delivery limit of 20.
    Quorum,
}

impl QueueType {
    /// Its name in `x-queue-type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        }
    }

    /// The type of this name.
    pub fn parse(name: &str) -> Option<Self> {
        [Self::Classic, Self::Quorum].into_iter().find(|kind| kind.name() == name)
    }
}

/// A queue as it is declared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueSpec {
    /// Where it lives.
    pub vhost: VhostId,
    /// Its name.
    pub name: String,
    /// Its type.
    pub kind: QueueType,
    /// Whether it survives a restart.
    pub durable: bool,
    /// Whether it belongs to one connection.
    pub exclusive: bool,
    /// Whether it goes with its last consumer.
    pub auto_delete: bool,
    /// As given.
    #[serde(with = "crate::storage::record::table")]
    pub arguments: TableBuf,
}

/// A request for a queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Declaration<'a> {
    /// Empty for a generated name.
    pub name: &'a str,
    /// Whether it is to survive a restart. An exclusive queue never does.
    pub durable: bool,
    /// Whether it is to belong to the connection that asks.
    pub exclusive: bool,
    /// Whether it is to go with its last consumer.
    pub auto_delete: bool,
    /// Its settings.
    pub arguments: Table<'a>,
}

/// What an operator has set on one queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Controls {
    /// Whether deliveries are held back.
    pub paused: bool,
    /// Values by policy key, which win over arguments and policies.
    #[serde(with = "crate::storage::record::table")]
    pub overrides: TableBuf,
}

impl QueueSpec {
    /// `default_kind` applies if the arguments name no type and the queue can be of that one.
    pub fn new(vhost: VhostId, declaration: Declaration<'_>, default_kind: QueueType) -> Self {
        let Declaration { name, durable, exclusive, auto_delete, arguments } = declaration;
        let durable = durable && !exclusive;
        let named_kind = arguments.get("x-queue-type").and_then(|kind| QueueType::parse(kind.as_str()?));
        let kind = named_kind.unwrap_or(if durable && !auto_delete { default_kind } else { QueueType::Classic });
        Self { vhost, name: name.to_owned(), kind, durable, exclusive, auto_delete, arguments: arguments.into() }
    }

    /// Refuses a bad argument, or a combination that cannot work.
    pub fn check(&self, named: Named<'_>) -> Result<(), Error> {
        let arguments = self.arguments.as_table();
        let integer = |name| arguments.get(name).and_then(|value| value.as_integer());
        if arguments.get("x-queue-type").and_then(|kind| kind.as_str()) == Some("stream") {
            refuse!(
                PreconditionFailed,
                "invalid arg 'x-queue-type' for {named}: WeirMQ has no stream queues; use classic or quorum"
            );
        }
        settings::check_arguments(Subject::Queue, arguments, named)?;
        if arguments.get("x-dead-letter-routing-key").is_some() && arguments.get("x-dead-letter-exchange").is_none() {
            refuse!(
                PreconditionFailed,
                "invalid arg 'x-dead-letter-routing-key' for {named}: routing_key_but_no_dlx_defined"
            );
        }
        if arguments.get("x-ordering-key").is_some() && integer("x-max-priority") > Some(0) {
            refuse!(
                PreconditionFailed,
                "invalid arg 'x-ordering-key' for {named}: it cannot be combined with x-max-priority"
            );
        }
        if integer("x-delayed-retry-max").is_some_and(|max| Some(max) < integer("x-delayed-retry-min")) {
            refuse!(
                PreconditionFailed,
                "invalid arg 'x-delayed-retry-max' for {named}: must be at least x-delayed-retry-min"
            );
        }
        let unfit =
            [(self.auto_delete, "auto-delete"), (self.exclusive, "exclusive-owner"), (!self.durable, "non-durable")];
        match unfit.into_iter().find(|(given, _)| *given && self.kind == QueueType::Quorum) {
            Some((_, property)) => refuse!(PreconditionFailed, "invalid property '{property}' for {named}"),
            None => Ok(()),
        }
    }

    /// Refuses a declaration that differs from the `current` one.
    pub fn check_equivalent(&self, current: &Self, named: Named<'_>) -> Result<(), Error> {
        let describe =
            |spec: &Self| [spec.durable.to_string(), spec.auto_delete.to_string(), spec.kind.name().to_owned()];
        let fields = ["durable", "auto_delete", "x-queue-type"].into_iter().zip(describe(self)).zip(describe(current));
        for ((name, received), current) in fields {
            if received != current {
                return Err(inequivalent(name, named, format!("'{received}'"), format!("'{current}'")));
            }
        }
        let redeclared =
            if self.kind == QueueType::Quorum { Redeclared::QuorumQueue } else { Redeclared::ClassicQueue };
        redeclared.check(self.arguments.as_table(), current.arguments.as_table(), named)
    }
}
