//! Makes changes of definitions. A command and a recovery make them through the same function.

use std::borrow::Cow;

use super::sweeps::{Scope, Sweep, SweepItem};
use super::{IdCounter, Sweeps};
use crate::access::{Access, OpenConnections};
use crate::context::{Context, Notice, SLICE_STEPS};
use crate::ids::{ConnectionId, ExchangeId, QueueId, VhostId};
use crate::queue::{Controls, QueueHolds, Queues};
use crate::routing::{Binding, Destination, Router, Topology};
use crate::storage::record::{Change, Record, StateKey};
use crate::trace::{self, Cause};
use crate::wait::Wait;

/// Where a change comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Command,
    /// The journal, which also has a record for each thing that was deleted in consequence.
    Replay,
    /// A checkpoint, which the next one builds on.
    Restore,
}

/// All that a change may touch.
pub(crate) struct Editor<'a> {
    pub(crate) mode: Mode,
    pub(crate) access: &'a mut Access,
    pub(crate) open_connections: &'a OpenConnections,
    pub(crate) topology: &'a mut Topology,
    pub(crate) queues: &'a mut Queues,
    pub(crate) router: &'a mut Router,
    pub(crate) sweeps: &'a mut Sweeps,
    pub(crate) ids: &'a mut IdCounter,
    pub(crate) context: &'a mut Context,
}

impl Editor<'_> {
    /// Makes a change that has been checked, with one slice of what follows from it.
    /// A change to something that is missing, as after a salvage, does nothing and returns `None`.
    pub(crate) fn change(&mut self, change: Change) -> Option<()> {
        let mut sweep = Sweep::default();
        self.note_and_apply(change, &mut sweep)?;
        let is_done = match (self.mode, sweep.scope) {
            (_, Some(scope)) if self.sweeps.repeat(scope) => true,
            (Mode::Command, _) => self.advance(&mut sweep, SLICE_STEPS),
            // A recovery follows the policies once, at its end.
            (_, Some(_)) => false,
            (_, None) => self.advance(&mut sweep, u64::MAX),
        };
        if !is_done {
            self.sweeps.defer(sweep, self.context);
        }
        Some(())
    }

    /// Gives the next sweep a slice.
    pub(crate) fn sweep(&mut self) {
        let Some((number, mut sweep)) = self.sweeps.take_next() else { return };
        if self.advance(&mut sweep, SLICE_STEPS) {
            self.sweeps.end(number, self.context);
        } else {
            self.sweeps.put_back(number, sweep, self.context);
        }
    }

    fn note_and_apply(&mut self, change: Change, sweep: &mut Sweep) -> Option<()> {
        if self.mode != Mode::Restore && change.is_lasting(self.queues) {
            self.context.changes.record(&change);
            if self.mode == Mode::Command {
                self.context.journal.write(&Record::Changed(Cow::Borrowed(&change)));
            }
        }
        self.context.steps += 16;
        self.router.forget();
        self.apply(change, sweep)
    }

    fn apply(&mut self, change: Change, sweep: &mut Sweep) -> Option<()> {
        match change {
            Change::Vhost(id, Some(spec)) => {
                self.ids.skip_to(id.0.saturating_add(1));
                self.access.put_vhost(id, spec);
            }
            Change::Vhost(id, None) => {
                let vhost = self.access.remove_vhost(id)?;
                self.context.tracer.switch(id, false, false);
                for stream in vhost.trace().into_iter().flat_map(|trace| trace.spec.streams) {
                    self.delete_with_vhost(Destination::Queue(stream), sweep);
                }
                sweep.items.extend([SweepItem::EmptyVhost(vhost, None), SweepItem::Review(ConnectionId(0))]);
            }
            Change::User(name, user) => {
                self.access.set_user(name, user, &mut self.context.changes);
                self.review_connections(sweep);
            }
            Change::Permission { vhost, user, patterns } => {
                self.access.vhost_mut(vhost)?.set_permission(&user, patterns);
                self.review_connections(sweep);
            }
            Change::TopicPermission { vhost, user, exchange, patterns } => {
                self.access.vhost_mut(vhost)?.set_topic_permission(&user, exchange, patterns);
            }
            Change::Policy { vhost: id, kind, name, spec } => {
                self.access.vhost_mut(id)?.set_policy(kind, name, spec);
                self.reconfigure(id, sweep)?;
            }
            Change::Trace(id, spec) => {
                let streams = spec.as_ref().map(|spec| spec.streams);
                self.access.vhost_mut(id)?.set_trace(spec);
                for stream in streams.into_iter().flatten() {
                    self.configure(Destination::Queue(stream));
                }
                self.reconfigure(id, sweep)?;
            }
            Change::Firehose(id, is_on) => {
                self.access.vhost_mut(id)?.set_firehose(is_on);
                self.reconfigure(id, sweep)?;
            }
            Change::Exchange(id, Some(spec)) => {
                self.ids.skip_to(id.0.saturating_add(1));
                let vhost = self.access.vhost_mut(spec.vhost)?;
                vhost.add_name(&spec.name, Destination::Exchange(id));
                self.context.wake(Wait::Definitions(spec.vhost));
                self.context.steps += vhost.settings_steps(&spec.name, &spec.arguments);
                self.context.arguments.add(&spec.arguments);
                self.topology.insert(id, spec, vhost);
            }
            Change::Exchange(id, None) => self.remove_exchange(id, sweep)?,
            Change::Queue(id, Some(spec)) => {
                self.ids.skip_to(id.0.saturating_add(1));
                let vhost = self.access.vhost_mut(spec.vhost)?;
                if !spec.is_hidden() {
                    vhost.add_name(&spec.name, Destination::Queue(id));
                }
                self.context.wake(Wait::Definitions(spec.vhost));
                self.context.arguments.add(&spec.arguments);
                self.queues.insert(id, spec, vhost, self.context);
            }
            Change::Queue(id, None) => self.remove_queue(id, sweep)?,
            Change::Controls(id, controls) => {
                let vhost = self.access.vhost(self.queues.get(id)?.spec().vhost).ok()?;
                self.queues.set_controls(id, controls, vhost, self.context);
            }
            Change::Holds(id, holds) => self.queues.set_holds(id, holds, self.context)?,
            Change::KeyControls(id, key, controls) => {
                self.queues.get_mut(id)?.set_key_controls(key, controls, self.context)
            }
            Change::Bound(source, binding) => {
                let vhost = self.vhost_of(binding.destination)?;
                self.topology.get(source)?;
                self.context.steps += binding.steps();
                self.context.arguments.add(&binding.arguments);
                self.topology.bind(source, binding)?;
                self.context.wake(Wait::Definitions(vhost));
            }
            Change::Unbound(source, binding) => {
                self.topology.unbind(source, &binding);
                self.forget_binding(source, &binding, false);
                self.context.wake(Wait::Definitions(self.topology.get(source)?.spec().vhost));
            }
            Change::Parameter(name, value) => self.access.set_parameter(name, value),
            Change::Protection(vhost, is_protected) => self.access.vhost_mut(vhost)?.set_protected(is_protected),
            Change::Consumed(id) => self.queues.get_mut(id)?.note_first_consumer(),
            Change::ConsoleSessions(user, sessions) => self.access.set_console_sessions(user, sessions)?,
        }
        Some(())
    }

    /// The rules of a vhost have changed, and all that is in it has to follow.
    fn reconfigure(&mut self, id: VhostId, sweep: &mut Sweep) -> Option<()> {
        let vhost = self.access.vhost(id).ok()?;
        self.context.tracer.switch(id, vhost.trace().is_some(), vhost.has_firehose());
        if !vhost.is_empty() {
            sweep.scope = Some(Scope::Policies(id));
            sweep.has_pass_left = true;
        }
        Some(())
    }

    fn vhost_of(&self, member: Destination) -> Option<VhostId> {
        Some(match member {
            Destination::Queue(id) => self.queues.get(id)?.spec().vhost,
            Destination::Exchange(id) => self.topology.get(id)?.spec().vhost,
        })
    }

    fn review_connections(&self, sweep: &mut Sweep) {
        if self.mode == Mode::Command {
            sweep.scope = Some(Scope::Connections);
            sweep.has_pass_left = true;
        }
    }

    fn remove_queue(&mut self, id: QueueId, sweep: &mut Sweep) -> Option<()> {
        let queue = self.queues.remove(id, self.context)?;
        let spec = queue.spec();
        self.context.arguments.remove(&spec.arguments);
        if spec.is_hidden() {
            return Some(());
        } else if self.mode == Mode::Command {
            self.context.activity.queues_deleted += 1;
            if !queue.backlog().lanes().is_empty() {
                queue.trace_emptying(Cause::Deleted, self.context);
            }
        }
        if *queue.holds() != QueueHolds::default() {
            self.context.changes.delete(&StateKey::Holds(id));
        }
        if *queue.controls() != Controls::default() {
            self.context.changes.delete(&StateKey::Controls(id));
        }
        if spec.durable && queue.has_had_consumer() {
            self.context.changes.delete(&StateKey::Consumed(id));
        }
        if let Some(vhost) = self.access.vhost_mut(spec.vhost) {
            vhost.retire_queue(&spec.name, queue.counts());
        }
        self.context.wake(Wait::Definitions(spec.vhost));
        let mut consumers: Vec<_> = queue.consumer_ids().collect();
        consumers.reverse();
        let unbind = SweepItem::UnbindFrom { destination: Destination::Queue(id), was_lasting: spec.durable };
        sweep.items.extend(queue.has_keys().then(|| SweepItem::ForgetKeys(queue)));
        sweep.items.extend([unbind, SweepItem::Cancel(consumers)]);
        Some(())
    }

    fn remove_exchange(&mut self, id: ExchangeId, sweep: &mut Sweep) -> Option<()> {
        let exchange = self.topology.remove(id, self.context)?;
        if self.mode == Mode::Command && exchange.schedule().count() > 0 {
            trace::record_emptying(exchange.owner_in_trace(), Cause::Deleted, self.context);
        }
        let spec = exchange.spec();
        self.context.arguments.remove(&spec.arguments);
        if let Some(vhost) = self.access.vhost_mut(spec.vhost) {
            vhost.retire_exchange(&spec.name, exchange.counts());
        }
        self.context.wake(Wait::Definitions(spec.vhost));
        let unbind = SweepItem::UnbindFrom { destination: Destination::Exchange(id), was_lasting: true };
        sweep.items.extend([unbind, SweepItem::RemoveBindings(exchange)]);
        Some(())
    }

    /// Works on a sweep for so many steps. Returns whether it is done.
    fn advance(&mut self, sweep: &mut Sweep, steps: u64) -> bool {
        let end = self.context.steps.saturating_add(steps);
        while self.context.steps < end {
            self.context.steps += 1;
            match (sweep.items.pop(), sweep.scope) {
                (Some(item), _) => _ = self.do_some(item, sweep),
                (None, Some(scope)) if sweep.has_pass_left => self.begin_pass(scope, sweep),
                (None, Some(Scope::Policies(vhost))) => {
                    self.context.wake(Wait::Definitions(vhost));
                    return true;
                }
                (None, _) => return true,
            }
        }
        false
    }

    fn begin_pass(&mut self, scope: Scope, sweep: &mut Sweep) {
        sweep.has_pass_left = false;
        // A policy may change how long consumers can hold a delivery.
        sweep.items.push(SweepItem::Review(ConnectionId(0)));
        if let Scope::Policies(id) = scope {
            sweep.items.push(SweepItem::Configure(id, None));
        }
    }

    /// Does one piece of an item and lists the rest again. Returns `None` if there was nothing left to do.
    fn do_some(&mut self, item: SweepItem, sweep: &mut Sweep) -> Option<()> {
        match item {
            SweepItem::Configure(vhost, last) => {
                let member = self.access.vhost(vhost).ok()?.member_after(last)?;
                sweep.items.push(SweepItem::Configure(vhost, Some(member)));
                self.configure(member)?;
            }
            SweepItem::Review(last) => {
                let connection = self.open_connections.first_after(last)?;
                sweep.items.push(SweepItem::Review(connection));
                self.notify(Notice::Review(connection));
            }
            SweepItem::EmptyVhost(vhost, last) if let Some(member) = vhost.member_after(last) => {
                sweep.items.push(SweepItem::EmptyVhost(vhost, Some(member)));
                self.delete_with_vhost(member, sweep)?;
            }
            SweepItem::EmptyVhost(mut vhost, last) => {
                self.context.steps += 16;
                vhost.forget_rule(&mut self.context.changes)?;
                sweep.items.push(SweepItem::EmptyVhost(vhost, last));
            }
            SweepItem::Cancel(mut consumers) => {
                let consumer = consumers.pop()?;
                sweep.items.push(SweepItem::Cancel(consumers));
                self.notify(Notice::Cancelled(consumer));
            }
            SweepItem::UnbindFrom { destination, was_lasting } => {
                let (source, binding) = self.topology.take_binding_to(destination)?;
                sweep.items.push(SweepItem::UnbindFrom { destination, was_lasting });
                self.forget_binding(source, &binding, was_lasting);
                if self.mode == Mode::Command && self.topology.is_abandoned(source) {
                    self.note_and_apply(Change::Exchange(source, None), sweep)?;
                }
            }
            SweepItem::ForgetKeys(mut queue) => {
                queue.forget_key(self.context)?;
                sweep.items.push(SweepItem::ForgetKeys(queue));
            }
            SweepItem::RemoveBindings(mut exchange) => {
                let (source, binding) = (exchange.id(), self.topology.take_binding_of(&mut exchange)?);
                sweep.items.push(SweepItem::RemoveBindings(exchange));
                self.forget_binding(source, &binding, true);
            }
        }
        Some(())
    }

    fn notify(&mut self, notice: Notice) {
        self.context.steps += 8;
        self.context.notices.push_back(notice);
    }

    fn configure(&mut self, member: Destination) -> Option<()> {
        let vhost = self.access.vhost(self.vhost_of(member)?).ok()?;
        self.router.forget();
        match member {
            Destination::Queue(id) => self.queues.configure(id, vhost, self.context),
            Destination::Exchange(id) => {
                let exchange = self.topology.get_mut(id)?;
                self.context.steps += 8 + vhost.settings_steps(&exchange.spec().name, &exchange.spec().arguments);
                exchange.configure(vhost);
            }
        }
        Some(())
    }

    /// The vhost's record in the journal stands for this deletion too.
    fn delete_with_vhost(&mut self, member: Destination, sweep: &mut Sweep) -> Option<()> {
        let change = Change::deletion_of(member);
        self.context.steps += 16;
        self.context.changes.record(&change);
        self.router.forget();
        self.apply(change, sweep)
    }

    fn forget_binding(&mut self, source: ExchangeId, binding: &Binding, was_lasting: bool) {
        self.context.steps += 8 + binding.steps();
        self.context.arguments.remove(&binding.arguments);
        if was_lasting {
            self.context.changes.delete(&StateKey::Binding(source, binding));
        }
    }
}

impl Change {
    pub(crate) fn deletion_of(member: Destination) -> Self {
        match member {
            Destination::Queue(id) => Self::Queue(id, None),
            Destination::Exchange(id) => Self::Exchange(id, None),
        }
    }

    /// Whether what it changes survives a restart.
    pub(crate) fn is_lasting(&self, queues: &Queues) -> bool {
        match self {
            Self::Queue(_, Some(spec)) => spec.durable,
            Self::Queue(id, None)
            | Self::Controls(id, _)
            | Self::Consumed(id)
            | Self::Holds(id, _)
            | Self::KeyControls(id, ..)
            | Self::Bound(_, Binding { destination: Destination::Queue(id), .. })
            | Self::Unbound(_, Binding { destination: Destination::Queue(id), .. }) => {
                queues.get(*id).is_some_and(|queue| queue.spec().durable)
            }
            _ => true,
        }
    }
}
