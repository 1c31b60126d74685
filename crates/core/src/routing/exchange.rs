//! An exchange: its declaration, its bindings, and the messages that it holds back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use weirmq_wire::TableBuf;

use super::consistent_hash::HashOn;
use super::matcher::Matcher;
use super::{Binding, Destination};
use crate::access::{Named, Vhost};
use crate::counts::Counts;
use crate::deduplication::Deduplication;
use crate::error::{Error, refuse};
use crate::ids::{ExchangeId, VhostId};
use crate::schedule::Schedule;
use crate::settings::{self, Redeclared, Subject, check_fields};
use crate::time::Uptime;

const DELAYED: &str = "x-delayed-message";

/// An exchange as it is declared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExchangeSpec {
    /// Where it lives.
    pub vhost: VhostId,
    /// Empty for the default exchange.
    pub name: String,
    /// Its type, such as `topic`.
    pub kind: String,
    /// Only reported: every exchange survives a restart.
    pub durable: bool,
    /// Whether it goes with its last binding.
    pub auto_delete: bool,
    /// Whether only other exchanges may route to it.
    pub internal: bool,
    /// As given.
    #[serde(with = "crate::storage::record::table")]
    pub arguments: TableBuf,
}

impl ExchangeSpec {
    /// Refuses an unknown type or a bad argument.
    pub fn check(&self, named: Named<'_>) -> Result<(), Error> {
        match Matcher::new(self.routing_kind()) {
            None if self.kind == DELAYED => {
                refuse!(PreconditionFailed, "Invalid argument, 'x-delayed-type' must be an existing exchange type")
            }
            None => refuse!(PreconditionFailed, "unknown exchange type '{}'", self.kind),
            Some(_) => {}
        }
        let arguments = self.arguments.as_table();
        if arguments.get("hash-header").is_some() && arguments.get("hash-property").is_some() {
            refuse!(PreconditionFailed, "hash-header and hash-property are mutually exclusive, for {named}");
        }
        settings::check_arguments(Subject::Exchange, arguments, named)
    }

    /// Refuses a declaration that differs from the `current` one.
    pub fn check_equivalent(&self, current: &Self, named: Named<'_>) -> Result<(), Error> {
        let describe = |spec: &Self| {
            [spec.kind.clone(), spec.durable.to_string(), spec.auto_delete.to_string(), spec.internal.to_string()]
        };
        check_fields(["type", "durable", "auto_delete", "internal"], describe(self), describe(current), named)?;
        Redeclared::Exchange.check(self.arguments.as_table(), current.arguments.as_table(), named)
    }

    /// Refuses a binding key or arguments that make no sense for this type of exchange.
    pub fn check_binding(&self, binding: &Binding) -> Result<(), Error> {
        Matcher::new(self.routing_kind()).map_or(Ok(()), |matcher| matcher.check(binding))
    }

    /// The type that decides how bindings match.
    pub fn routing_kind(&self) -> &str {
        let delayed_type = || self.arguments.as_table().get("x-delayed-type")?.as_str();
        if self.kind == DELAYED { delayed_type().unwrap_or_default() } else { &self.kind }
    }
}

/// An exchange that exists.
pub struct Exchange {
    id: ExchangeId,
    spec: ExchangeSpec,
    bindings: BTreeSet<Binding>,
    matcher: Matcher,
    alternate: Option<String>,
    /// Whether it honours `x-delay`.
    delays: bool,
    deduplication: Option<Deduplication>,
    schedule: Schedule,
    counts: Counts,
    /// When it last logged a dropped message.
    warned: Option<Uptime>,
}

impl Exchange {
    pub(super) fn new(id: ExchangeId, spec: ExchangeSpec) -> Self {
        Self {
            id,
            bindings: BTreeSet::new(),
            matcher: Matcher::new(spec.routing_kind()).unwrap_or(Matcher::Fanout(Default::default())),
            alternate: None,
            delays: false,
            deduplication: None,
            schedule: Schedule::restored(id, Default::default()),
            warned: None,
            counts: Counts::default(),
            spec,
        }
    }

    /// Its id.
    pub fn id(&self) -> ExchangeId {
        self.id
    }

    /// Its declaration.
    pub fn spec(&self) -> &ExchangeSpec {
        &self.spec
    }

    /// What has happened in it.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// Its pending messages.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// The bindings of which it is the source.
    pub fn bindings(&self) -> &BTreeSet<Binding> {
        &self.bindings
    }

    /// Those that lead to `destination`.
    pub fn bindings_to(&self, destination: Destination) -> impl Iterator<Item = &Binding> {
        let first = Binding { destination, key: String::new(), arguments: TableBuf::new() };
        self.bindings.range(first..).take_while(move |binding| binding.destination == destination)
    }

    pub(super) fn matcher(&self) -> &Matcher {
        &self.matcher
    }

    /// The name of its alternate exchange, by argument or policy.
    #[doc(hidden)]
    pub fn alternate(&self) -> Option<&str> {
        self.alternate.as_deref()
    }

    /// Whether it holds back a message with `x-delay`, by its type, an argument or a policy.
    #[doc(hidden)]
    pub fn honours_x_delay(&self) -> bool {
        self.delays
    }

    pub(super) fn deduplication(&self) -> Option<Deduplication> {
        self.deduplication
    }

    pub(crate) fn schedule_mut(&mut self) -> &mut Schedule {
        &mut self.schedule
    }

    #[inline]
    pub(crate) fn counts_mut(&mut self) -> &mut Counts {
        &mut self.counts
    }

    /// Logs, now and then, that a message which was due has been dropped.
    pub(crate) fn warn_of_drop(&mut self, cause: &str, now: Uptime) {
        if now.is_time_to_warn(&mut self.warned) {
            tracing::warn!(exchange = ?self.spec.name, "dropped a scheduled message when it was due, because {cause}");
        }
    }

    pub(crate) fn is_topic(&self) -> bool {
        matches!(self.matcher, Matcher::Topic(_))
    }

    /// Follows its arguments and the policies of its vhost.
    pub(crate) fn configure(&mut self, vhost: &Vhost) {
        let settings = vhost.exchange_settings(&self.spec);
        self.alternate = settings.text("alternate-exchange").map(str::to_owned);
        self.delays = self.spec.kind == DELAYED || settings.flag("delayed-exchange");
        self.deduplication = Deduplication::new(&settings, self.spec.routing_kind() == "x-message-deduplication");
        if let Matcher::ConsistentHash(_, on) = &mut self.matcher {
            *on = HashOn::from_settings(&settings);
        }
    }

    pub(super) fn bind(&mut self, binding: Binding) {
        if !self.bindings.contains(&binding) {
            self.matcher.add(&binding);
            self.bindings.insert(binding);
        }
    }

    pub(super) fn unbind(&mut self, binding: &Binding) {
        if self.bindings.remove(binding) {
            self.matcher.remove(binding);
        }
    }
}
