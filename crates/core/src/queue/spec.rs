//! A queue as it is declared, and what an operator may change afterwards.

use serde::{Deserialize, Serialize};
use weirmq_wire::{Table, TableBuf};

use crate::access::Named;
use crate::error::{Error, refuse};
use crate::ids::VhostId;
use crate::settings::{self, Redeclared, Subject, check_fields};
use crate::trace::STREAM_NAMES;

/// The name of that type in `x-queue-type`.
pub(crate) const STREAM: &str = "stream";

pub(crate) fn names_stream(arguments: Table<'_>) -> bool {
    arguments.get("x-queue-type").and_then(|kind| kind.as_str()) == Some(STREAM)
}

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
    /// Its type. A [stream](Self::is_stream) has that of a quorum queue, whose promises it shares.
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
        let named_kind = if names_stream(arguments) { Some(QueueType::Quorum) } else { named_kind };
        let kind = named_kind.unwrap_or(if durable && !auto_delete { default_kind } else { QueueType::Classic });
        Self { vhost, name: name.to_owned(), kind, durable, exclusive, auto_delete, arguments: arguments.into() }
    }

    /// Whether its messages stay when they have been consumed.
    pub fn is_stream(&self) -> bool {
        self.kind == QueueType::Quorum && names_stream(self.arguments.as_table())
    }

    /// What `x-queue-type` calls it.
    pub fn type_name(&self) -> &'static str {
        if self.is_stream() { STREAM } else { self.kind.name() }
    }

    /// Whether it is one of the streams of a trace, which its vhost does not list.
    pub(crate) fn is_hidden(&self) -> bool {
        STREAM_NAMES.contains(&self.name.as_str())
    }

    /// Refuses a bad argument, or a combination that cannot work.
    pub fn check(&self, named: Named<'_>) -> Result<(), Error> {
        let arguments = self.arguments.as_table();
        let integer = |name| arguments.get(name).and_then(|value| value.as_integer());
        settings::check_arguments(Subject::Queue, arguments, named)?;
        if arguments.get("x-dead-letter-routing-key").is_some() && arguments.get("x-dead-letter-exchange").is_none() {
            refuse!(
                PreconditionFailed,
                "invalid arg 'x-dead-letter-routing-key' for {named}: routing_key_but_no_dlx_defined"
            );
        }
        let first_given = |names: [&'static str; 2]| names.into_iter().find(|name| arguments.get(name).is_some());
        if let Some(name) = first_given(["x-ordering-key", "x-fairness-key"])
            && integer("x-max-priority") > Some(0)
        {
            refuse!(PreconditionFailed, "invalid arg '{name}' for {named}: it cannot be combined with x-max-priority");
        }
        if let Some(name) = first_given(["x-key-rate-limit", "x-key-max-in-flight"])
            && arguments.get("x-fairness-key").is_none()
        {
            refuse!(PreconditionFailed, "invalid arg '{name}' for {named}: it needs x-fairness-key");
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
            |spec: &Self| [spec.durable.to_string(), spec.auto_delete.to_string(), spec.type_name().to_owned()];
        check_fields(["durable", "auto_delete", "x-queue-type"], describe(self), describe(current), named)?;
        let redeclared = match self.kind {
            _ if self.is_stream() => Redeclared::Stream,
            QueueType::Quorum => Redeclared::QuorumQueue,
            QueueType::Classic => Redeclared::ClassicQueue,
        };
        redeclared.check(self.arguments.as_table(), current.arguments.as_table(), named)
    }
}
