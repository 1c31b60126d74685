//! Every exchange of the broker, and the bindings between exchanges and their destinations.
//!
//! The bindings to something that has been deleted are removed in slices, and lead nowhere meanwhile.

use std::collections::BTreeSet;

use super::{Binding, Destination, Exchange, ExchangeSpec};
use crate::access::Vhost;
use crate::agenda::Task;
use crate::context::Context;
use crate::error::{Error, refusal};
use crate::ids::{ExchangeId, Map, sorted};
use crate::invariants::{Checked, invariant};
use crate::wait::Waiter;

#[derive(Default)]
pub(crate) struct Topology {
    exchanges: Map<ExchangeId, Box<Exchange>>,
    /// Each destination with the exchanges that have a binding to it.
    sources: BTreeSet<(Destination, ExchangeId)>,
}

impl Topology {
    #[inline]
    pub(crate) fn get(&self, id: ExchangeId) -> Option<&Exchange> {
        self.exchanges.get(&id).map(Box::as_ref)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: ExchangeId) -> Option<&mut Exchange> {
        self.exchanges.get_mut(&id).map(Box::as_mut)
    }

    /// The exchange, or a 404.
    #[inline]
    pub(crate) fn require(&self, id: ExchangeId) -> Result<&Exchange, Error> {
        self.get(id).ok_or_else(|| refusal!(NotFound, "the exchange has been deleted"))
    }

    /// Oldest first.
    pub(crate) fn ids(&self) -> Vec<ExchangeId> {
        sorted(self.exchanges.keys())
    }

    pub(crate) fn count(&self) -> u64 {
        self.exchanges.len() as u64
    }

    pub(crate) fn insert(&mut self, id: ExchangeId, spec: ExchangeSpec, vhost: &Vhost) {
        let mut exchange = Box::new(Exchange::new(id, spec));
        exchange.configure(vhost);
        self.exchanges.insert(id, exchange);
    }

    /// Takes an exchange out, with its pending messages. Then [take its bindings](Self::take_binding_of).
    pub(crate) fn remove(&mut self, id: ExchangeId, context: &mut Context) -> Option<Box<Exchange>> {
        let mut exchange = self.exchanges.remove(&id)?;
        exchange.schedule_mut().abandon(context);
        context.forget(Waiter::Task(Task::Release(id)));
        Some(exchange)
    }

    /// Removes one binding of an exchange that has been taken out.
    pub(crate) fn take_binding_of(&mut self, removed: &mut Exchange) -> Option<Binding> {
        let binding = removed.bindings().first()?.clone();
        removed.unbind(&binding);
        self.sources.remove(&(binding.destination, removed.id()));
        Some(binding)
    }

    pub(crate) fn bind(&mut self, source: ExchangeId, binding: Binding) -> Option<()> {
        let exchange = self.exchanges.get_mut(&source)?;
        self.sources.insert((binding.destination, source));
        exchange.bind(binding);
        Some(())
    }

    pub(crate) fn unbind(&mut self, source: ExchangeId, binding: &Binding) {
        let Some(exchange) = self.exchanges.get_mut(&source) else { return };
        exchange.unbind(binding);
        if exchange.bindings_to(binding.destination).next().is_none() {
            self.sources.remove(&(binding.destination, source));
        }
    }

    /// The exchanges that have a binding to `destination`.
    pub(crate) fn sources(&self, destination: Destination) -> impl Iterator<Item = &Exchange> {
        self.source_ids_after(destination, None).filter_map(|source| self.get(source))
    }

    pub(crate) fn source_ids_after(
        &self,
        destination: Destination,
        last: Option<ExchangeId>,
    ) -> impl Iterator<Item = ExchangeId> {
        let first = ExchangeId(last.map_or(0, |last| last.0.saturating_add(1)));
        self.sources.range((destination, first)..=(destination, ExchangeId(u64::MAX))).map(|(_, source)| *source)
    }

    /// Removes one binding to `destination`, and returns it with its source.
    pub(crate) fn take_binding_to(&mut self, destination: Destination) -> Option<(ExchangeId, Binding)> {
        let source = self.sources(destination).next()?;
        let (id, binding) = (source.id(), source.bindings_to(destination).next()?.clone());
        self.unbind(id, &binding);
        Some((id, binding))
    }

    /// Whether the exchange is to go with its last binding, and has none.
    pub(crate) fn is_abandoned(&self, id: ExchangeId) -> bool {
        self.get(id).is_some_and(|exchange| exchange.spec().auto_delete && exchange.bindings().is_empty())
    }

    /// What the pending messages add to the account as fresh.
    pub(crate) fn fresh_bytes(&self) -> usize {
        self.exchanges.values().map(|exchange| exchange.schedule().fresh_bytes()).sum()
    }

    /// While `is_sweeping`, bindings may outlive one of their ends.
    pub(crate) fn check(&self, exists: impl Fn(Destination) -> bool, is_sweeping: bool) -> Checked {
        let bound = self
            .exchanges
            .iter()
            .flat_map(|(id, exchange)| exchange.bindings().iter().map(|binding| (binding.destination, *id)));
        let bound: BTreeSet<_> = bound.collect();
        invariant!(bound.is_subset(&self.sources), "a destination does not know one of its sources");
        invariant!(is_sweeping || bound == self.sources, "a destination lists a source that has no binding to it");
        invariant!(is_sweeping || bound.iter().all(|(end, _)| exists(*end)), "a binding leads to nothing");
        Ok(())
    }
}
