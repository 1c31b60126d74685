//! Binding and unbinding.

use weirmq_wire::{ReplyCode, Table};

use super::exchanges::check_not_default;
use super::{Hub, stored_name};
use crate::access::{Actor, Right};
use crate::error::{Error, refuse};
use crate::ids::ExchangeId;
use crate::routing::{Binding, Destination};
use crate::settings::Subject;
use crate::storage::record::Change;

/// A binding, by the names of its ends.
#[derive(Clone, Copy, Debug)]
pub struct BindingRequest<'a> {
    /// An exchange.
    pub source: &'a str,
    /// What the destination is.
    pub subject: Subject,
    /// A queue or an exchange.
    pub destination: &'a str,
    /// Its routing key or pattern.
    pub key: &'a str,
    /// For a headers exchange, what has to match.
    pub arguments: Table<'a>,
}

impl Hub {
    /// Adds a binding, unless it exists.
    pub fn bind(&mut self, actor: Actor<'_>, request: BindingRequest<'_>) -> Result<(), Error> {
        let (source, binding) = self.resolve_binding(actor, request)?;
        let exchange = self.topology.require(source)?;
        exchange.spec().check_binding(&binding)?;
        if !exchange.bindings().contains(&binding) {
            self.context.arguments.require_room(&binding.arguments)?;
            self.change(Change::Bound(source, binding));
        }
        Ok(())
    }

    /// Removes a binding. Returns whether there was one.
    pub fn unbind(&mut self, actor: Actor<'_>, request: BindingRequest<'_>) -> Result<bool, Error> {
        let (source, binding) = match self.resolve_binding(actor, request) {
            Err(error) if error.code == ReplyCode::NotFound => return Ok(false),
            resolved => resolved?,
        };
        if !self.topology.require(source)?.bindings().contains(&binding) {
            return Ok(false);
        }
        self.change(Change::Unbound(source, binding));
        if self.topology.is_abandoned(source) {
            self.change(Change::Exchange(source, None));
        }
        Ok(true)
    }

    /// The source and the binding that a request means, if the actor may add and remove it.
    #[doc(hidden)]
    pub fn resolve_binding(
        &self,
        actor: Actor<'_>,
        request: BindingRequest<'_>,
    ) -> Result<(ExchangeId, Binding), Error> {
        let (vhost, source, destination) = (
            self.vhost(actor.vhost)?,
            stored_name(request.source).into_owned(),
            stored_name(request.destination).into_owned(),
        );
        vhost.authorize(actor, Right::Write, request.subject, &destination)?;
        check_not_default(&source)?;
        if request.subject == Subject::Exchange {
            check_not_default(&destination)?;
        }
        vhost.authorize(actor, Right::Read, Subject::Exchange, &source)?;
        if request.key.len() > 255 {
            refuse!(PreconditionFailed, "a binding's routing key is longer than the limit of 255 bytes");
        }
        let id = vhost.exchange(&source)?;
        if self.topology.require(id)?.is_topic() {
            vhost.authorize_topic(actor, Right::Read, &source, request.key.as_bytes())?;
        }
        let destination = match request.subject {
            Subject::Queue => Destination::Queue(self.find_queue(actor, None, &destination)?),
            Subject::Exchange => Destination::Exchange(vhost.exchange(&destination)?),
        };
        Ok((id, Binding::new(destination, request.key, request.arguments)))
    }
}
