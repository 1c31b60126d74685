//! Declaring and deleting exchanges.

use weirmq_wire::Table;

use super::{Hub, stored_name};
use crate::access::{Actor, Right};
use crate::error::{Error, refuse};
use crate::ids::{ExchangeId, VhostId};
use crate::routing::ExchangeSpec;
use crate::session::RETRY_AFTER;
use crate::settings::{Subject, search_steps};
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
            name: stored_name(name).into_owned(),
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
        if let Some(id) = vhost.exchange_named(spec.name.as_bytes()) {
            let current = self.topology.require(id)?.spec();
            spec.check_equivalent(current, named)?;
            self.context.steps += search_steps(current.arguments.as_table());
            return Ok(false);
        }
        self.context.arguments.require_room(&spec.arguments)?;
        check_name("exchange", &spec.name)?;
        let limit = self.limits().max_totals.exchanges;
        if self.topology.count() >= limit {
            refuse!(PreconditionFailed, "cannot declare {named}: exchange limit of {limit} is reached");
        }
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
        // Some clients ask before they publish.
        if name == RETRY_AFTER {
            return Ok(());
        }
        self.vhost(actor.vhost)?.exchange(&stored_name(name)).map(drop)
    }

    /// Deletes an exchange, with its bindings and pending messages. Returns whether there was one.
    pub fn delete_exchange(&mut self, actor: Actor<'_>, name: &str, if_unused: bool) -> Result<bool, Error> {
        let Some(id) = self.find_exchange_to_delete(actor, name)? else { return Ok(false) };
        let exchange = self.topology.require(id)?;
        if if_unused && !exchange.bindings().is_empty() {
            let named = self.vhost(actor.vhost)?.named(Subject::Exchange, &exchange.spec().name);
            refuse!(PreconditionFailed, "{named} in use");
        }
        self.change(Change::Exchange(id, None));
        Ok(true)
    }

    /// The exchange of this name if there is one, unless the actor may not delete it.
    #[doc(hidden)]
    pub fn find_exchange_to_delete(&self, actor: Actor<'_>, name: &str) -> Result<Option<ExchangeId>, Error> {
        let (vhost, name) = (self.vhost(actor.vhost)?, stored_name(name).into_owned());
        check_not_default(&name)?;
        if name.starts_with("amq.") {
            refuse!(AccessRefused, "deletion of system {} not allowed", vhost.named(Subject::Exchange, &name));
        }
        vhost.authorize(actor, Right::Configure, Subject::Exchange, &name)?;
        Ok(vhost.exchange(&name).ok())
    }

    /// The exchange of this name, if the actor has `right` on it.
    pub fn find_exchange(&self, actor: Actor<'_>, right: Right, name: &str) -> Result<ExchangeId, Error> {
        let vhost = self.vhost(actor.vhost)?;
        vhost.authorize(actor, right, Subject::Exchange, name)?;
        vhost.exchange(name)
    }

    /// Refuses an actor whose topic permission on the exchange does not cover the routing key.
    pub fn authorize_key(
        &self,
        actor: Actor<'_>,
        right: Right,
        id: ExchangeId,
        routing_key: &[u8],
    ) -> Result<(), Error> {
        let Some(exchange) = self.exchange(id).filter(|exchange| exchange.is_topic()) else { return Ok(()) };
        self.vhost(actor.vhost)?.authorize_topic(actor, right, &exchange.spec().name, routing_key)
    }
}
