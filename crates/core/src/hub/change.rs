//! Changes of definitions. A command and a replay make them through the same function.

use std::borrow::Cow;

use super::{Hub, Notice};
use crate::access::{Vhost, VhostSpec};
use crate::agenda::Task;
use crate::ids::{ExchangeId, QueueId, VhostId};
use crate::queue::{Queue, QueueSpec};
use crate::routing::{Binding, Destination, Exchange, ExchangeSpec};
use crate::storage::record::{Change, Record};

impl Hub {
    /// Makes a change that has been checked, and journals it if it survives a restart.
    pub(super) fn change(&mut self, change: Change) {
        if self.is_lasting(&change) {
            self.context.journal.write(&Record::Changed(Cow::Borrowed(&change)));
            self.encoded = None;
        }
        self.context.steps += 16;
        self.apply(change);
    }

    pub(super) fn is_lasting(&self, change: &Change) -> bool {
        match change {
            Change::Queue(_, Some(spec)) => spec.durable,
            Change::Queue(id, None)
            | Change::Controls(id, _)
            | Change::Bound(_, Binding { destination: Destination::Queue(id), .. })
            | Change::Unbound(_, Binding { destination: Destination::Queue(id), .. }) => {
                self.queues.get(id).is_some_and(|queue| queue.spec.durable)
            }
            _ => true,
        }
    }

    /// A change to something that is missing, as after a salvage, does nothing and returns `None`.
    pub(super) fn apply(&mut self, change: Change) -> Option<()> {
        self.router.forget();
        match change {
            Change::Vhost(id, spec) => self.set_vhost(id, spec),
            Change::User(name, user) => {
                if user.is_none() {
                    self.vhosts.values_mut().for_each(|vhost| vhost.permissions.forget(&name));
                }
                match user {
                    Some(user) => self.users.insert(name, user),
                    None => self.users.remove(&name),
                };
                self.review();
            }
            Change::Permission { vhost, user, patterns } => {
                let vhost = self.vhosts.get_mut(&vhost)?;
                vhost.permissions.set(&vhost.spec.name, &user, patterns);
                self.review();
            }
            Change::TopicPermission { vhost, user, exchange, patterns } => {
                let vhost = self.vhosts.get_mut(&vhost)?;
                vhost.permissions.set_topic(&vhost.spec.name, &user, exchange, patterns);
                self.review();
            }
            Change::Policy { vhost, kind, name, spec } => {
                self.vhosts.get_mut(&vhost)?.policies[kind as usize].set(name, spec);
                self.follow_policies(vhost)?;
            }
            Change::Exchange(id, Some(spec)) => self.add_exchange(id, spec)?,
            Change::Exchange(id, None) => self.remove_exchange(id)?,
            Change::Queue(id, Some(spec)) => self.add_queue(id, spec)?,
            Change::Queue(id, None) => self.remove_queue(id)?,
            Change::Controls(id, controls) => {
                let queue = self.queues.get_mut(&id)?;
                queue.controls = controls;
                queue.configure(&self.vhosts[&queue.spec.vhost], &mut self.pacers, &mut self.context);
            }
            Change::Bound(source, binding) => {
                let destination =
                    Some(binding.destination).filter(|destination| self.name_of(*destination).is_some())?;
                self.exchanges.get_mut(&source)?.bind(binding);
                self.sources.insert((destination, source));
            }
            Change::Unbound(source, binding) => {
                let exchange = self.exchanges.get_mut(&source)?;
                exchange.unbind(&binding);
                if exchange.bindings_to(binding.destination).next().is_none() {
                    self.sources.remove(&(binding.destination, source));
                }
            }
            Change::Parameter(name, Some(value)) => _ = self.parameters.insert(name, value),
            Change::Parameter(name, None) => _ = self.parameters.remove(&name),
        }
        Some(())
    }

    /// The name of a queue or an exchange, unless it has been deleted.
    pub fn name_of(&self, destination: Destination) -> Option<&str> {
        Some(match destination {
            Destination::Queue(id) => &self.queues.get(&id)?.spec.name,
            Destination::Exchange(id) => &self.exchanges.get(&id)?.spec.name,
        })
    }

    fn review(&mut self) {
        self.epoch += 1;
        if !matches!(self.notices.back(), Some(Notice::Review)) {
            self.notices.push_back(Notice::Review);
        }
    }

    fn set_vhost(&mut self, id: VhostId, spec: Option<VhostSpec>) {
        self.next_id = self.next_id.max(id.0 + 1);
        match (spec, self.vhosts.get_mut(&id)) {
            (Some(spec), Some(vhost)) => vhost.spec = spec,
            (Some(spec), None) => {
                self.vhost_ids.insert(spec.name.clone(), id);
                self.vhosts.insert(id, Vhost::new(id, spec));
            }
            (None, Some(vhost)) => {
                self.vhost_ids.remove(&vhost.spec.name);
                let (queues, exchanges) = (vhost.queue_ids(), vhost.exchange_ids());
                queues.into_iter().for_each(|queue| _ = self.remove_queue(queue));
                exchanges.into_iter().for_each(|exchange| _ = self.remove_exchange(exchange));
                self.vhosts.remove(&id);
                self.review();
            }
            (None, None) => {}
        }
    }

    fn follow_policies(&mut self, vhost: VhostId) -> Option<()> {
        let vhost = &self.vhosts[&vhost];
        for id in vhost.exchange_ids() {
            self.exchanges.get_mut(&id)?.configure(vhost);
        }
        for id in vhost.queue_ids() {
            self.queues.get_mut(&id)?.configure(vhost, &mut self.pacers, &mut self.context);
        }
        self.review();
        Some(())
    }

    fn add_exchange(&mut self, id: ExchangeId, spec: ExchangeSpec) -> Option<()> {
        self.next_id = self.next_id.max(id.0 + 1);
        let vhost = self.vhosts.get_mut(&spec.vhost)?;
        vhost.exchanges.insert(spec.name.as_bytes().into(), id);
        let mut exchange = Box::new(Exchange::new(id, spec));
        exchange.configure(vhost);
        self.exchanges.insert(id, exchange);
        Some(())
    }

    fn remove_exchange(&mut self, id: ExchangeId) -> Option<()> {
        self.unbind_all(Destination::Exchange(id));
        let mut exchange = self.exchanges.remove(&id)?;
        exchange.bindings().iter().for_each(|binding| _ = self.sources.remove(&(binding.destination, id)));
        exchange.schedule.clear(&mut self.context);
        self.context.agenda.forget(Task::Release(id));
        self.epoch += 1;
        let vhost = self.vhosts.get_mut(&exchange.spec.vhost)?;
        vhost.retired_exchanges += &exchange.counts;
        vhost.exchanges.remove(exchange.spec.name.as_bytes()).map(drop)
    }

    fn add_queue(&mut self, id: QueueId, spec: QueueSpec) -> Option<()> {
        self.next_id = self.next_id.max(id.0 + 1);
        let vhost = self.vhosts.get_mut(&spec.vhost)?;
        vhost.queues.insert(spec.name.as_bytes().into(), id);
        let mut queue = Box::new(Queue::new(id, spec, self.context.now.uptime));
        queue.configure(vhost, &mut self.pacers, &mut self.context);
        self.queues.insert(id, queue);
        Some(())
    }

    fn remove_queue(&mut self, id: QueueId) -> Option<()> {
        self.unbind_all(Destination::Queue(id));
        let mut queue = self.queues.remove(&id)?;
        self.notices.extend(queue.consumers.seats().map(Notice::Cancelled));
        queue.backlog.lanes_mut().iter_mut().for_each(|lane| lane.abandon(&mut self.context));
        self.pacers.assign((queue.spec.vhost, id), queue.pacer, None, &mut self.context);
        queue.owner.map(|owner| self.owned.remove(&(owner, id)));
        [Task::Serve(id), Task::DeleteUnused(id)].into_iter().for_each(|task| self.context.agenda.forget(task));
        let vhost = self.vhosts.get_mut(&queue.spec.vhost)?;
        vhost.retired_queues += &queue.counts;
        vhost.queues.remove(queue.spec.name.as_bytes()).map(drop)
    }

    fn unbind_all(&mut self, destination: Destination) {
        let bindings = self.sources(destination).flat_map(|source| {
            source.bindings_to(destination).map(|binding| Change::Unbound(source.id, binding.clone()))
        });
        bindings.collect::<Vec<_>>().into_iter().for_each(|change| _ = self.apply(change));
    }
}
