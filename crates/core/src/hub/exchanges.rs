//! Declaring and deleting exchanges.

use weirmq_wire::Table;

use super::{Hub, clean};
use crate::access::{Actor, Right};
use crate::error::{Error, refuse};
use crate::ids::{ExchangeId, VhostId};
use crate::routing::{Destination, ExchangeSpec};
use crate::settings::Subject;
use crate::storage::record::Change;

/// A request for an exchange. The fields are those of [`ExchangeSpec`].
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "see ExchangeSpec")]
pub struct ExchangeDeclaration<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table<'a>,
}

impl ExchangeDeclaration<'_> {
    fn to_spec(self, vhost: VhostId) -> ExchangeSpec {
        let Self { name, kind, durable, auto_delete, internal, arguments } = self;
        ExchangeSpec {
            vhost,
            name: clean(name),
            kind: kind.to_owned(),
            durable,
            auto_delete,
            internal,
            arguments: arguments.into(),
        }
    }
}

pub(super) fn check_not_default(name: &str) -> Result<(), Error> {
    if name.is_empty() {
        refuse!(AccessRefused, "operation not permitted on the default exchange");
    }
    Ok(())
}

/// Refuses a name that a client may not choose.
pub(super) fn check_name(subject: &str, name: &str) -> Result<(), Error> {
    if name.starts_with("amq.") {
        refuse!(AccessRefused, "{subject} name '{name}' contains reserved prefix 'amq.*'");
    } else if name.len() > 255 {
        refuse!(PreconditionFailed, "{subject} name '{name}' is longer than the limit of 255 bytes");
    }
    Ok(())
}

impl Hub {
    /// Creates an exchange unless an equivalent one exists. Returns whether it is new.
    pub fn declare_exchange(&mut self, actor: Actor<'_>, declaration: ExchangeDeclaration<'_>) -> Result<bool, Error> {
        let (vhost, spec) = (self.vhost(actor.vhost)?, declaration.to_spec(actor.vhost));
        let named = vhost.named(Subject::Exchange, &spec.name);
        check_not_default(&spec.name)?;
        vhost.authorize(actor, Right::Configure, Subject::Exchange, &spec.name)?;
        spec.check(named)?;
        if let Some(id) = vhost.exchanges.get(spec.name.as_bytes()) {
            return spec.check_equivalent(&self.exchanges[id].spec, named).map(|()| false);
        }
        check_name("exchange", &spec.name)?;
        if let Some(alternate) = declaration.arguments.get("alternate-exchange").and_then(|name| name.as_str()) {
            vhost.authorize(actor, Right::Read, Subject::Exchange, &spec.name)?;
            vhost.authorize(actor, Right::Write, Subject::Exchange, alternate)?;
        }
        let id = ExchangeId(self.new_id());
        self.change(Change::Exchange(id, Some(spec)));
        Ok(true)
    }

    /// A passive declaration.
    pub(crate) fn check_exchange(&self, actor: Actor<'_>, name: &str) -> Result<(), Error> {
        check_not_default(name)?;
        self.vhost(actor.vhost)?.exchange(&clean(name)).map(drop)
    }

    /// Deletes an exchange, with its bindings and pending messages. Returns whether there was one.
    pub fn delete_exchange(&mut self, actor: Actor<'_>, name: &str, if_unused: bool) -> Result<bool, Error> {
        let (vhost, name) = (self.vhost(actor.vhost)?, clean(name));
        let named = vhost.named(Subject::Exchange, &name);
        check_not_default(&name)?;
        if name.starts_with("amq.") {
            refuse!(AccessRefused, "deletion of system {named} not allowed");
        }
        vhost.authorize(actor, Right::Configure, Subject::Exchange, &name)?;
        let Ok(id) = vhost.exchange(&name) else { return Ok(false) };
        if if_unused && !self.exchanges[&id].bindings().is_empty() {
            refuse!(PreconditionFailed, "{named} in use");
        }
        self.delete(Destination::Exchange(id));
        Ok(true)
    }

    /// Deletes a queue or an exchange, and the auto-delete exchanges that this leaves without a binding.
    pub(super) fn delete(&mut self, first: Destination) {
        let mut doomed = vec![first];
        while let Some(next) = doomed.pop() {
            let sources: Vec<ExchangeId> = self.sources(next).map(|source| source.id).collect();
            self.change(match next {
                Destination::Queue(id) => Change::Queue(id, None),
                Destination::Exchange(id) => Change::Exchange(id, None),
            });
            doomed.extend(sources.into_iter().filter(|id| self.is_abandoned(*id)).map(Destination::Exchange));
        }
    }

    pub(super) fn is_abandoned(&self, id: ExchangeId) -> bool {
        self.exchanges.get(&id).is_some_and(|exchange| exchange.spec.auto_delete && exchange.bindings().is_empty())
    }
}
