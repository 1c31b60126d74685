//! Everything but the connections, and the commands that AMQP and HTTP share.
//!
//! The hub keeps no rule of its own. It looks up names, checks permissions, and hands each command to an owner.

mod admin;
mod bindings;
mod dead_letter_routes;
mod exchanges;
mod holds;
mod messages;
mod outcomes;
mod queues;
mod requests;
mod schedule_import;
mod scheduled;
mod trace;

use std::borrow::Cow;
use std::collections::BTreeMap;

pub use self::bindings::BindingRequest;
pub use self::dead_letter_routes::{DeadLetterRoute, RouteProblem};
pub use self::exchanges::ExchangeDeclaration;
pub use self::messages::Fetched;
pub(crate) use self::messages::{Asked, Sent, Target};
pub use self::outcomes::{Held, SendReport};
pub use self::queues::Conditions;
pub use self::requests::Barrier;
pub use self::scheduled::ScheduledName;
use crate::access::{Access, OpenConnections, User, Vhost};
use crate::activity::Activity;
use crate::context::Context;
use crate::counts::Lateness;
use crate::definitions::{Editor, IdCounter, Mode, Sweeps};
use crate::error::Error;
use crate::ids::{ConnectionId, ExchangeId, QueueId, VhostId};
use crate::options::{Limits, Options};
use crate::queue::{Controls, Queue, Queues, RateInForce};
use crate::routing::{Destination, Exchange, Router, Sender, Topology};
use crate::storage::KeyCache;
use crate::storage::record::Change;
use crate::time::Now;
use crate::wait::Waiter;

/// The [parameter](Hub::parameters) that names the broker.
pub const CLUSTER_NAME: &str = "cluster_name";

/// The state of a broker that does not depend on who is connected.
pub struct Hub {
    pub(crate) context: Context,
    pub(crate) access: Access,
    pub(crate) open_connections: OpenConnections,
    pub(crate) topology: Topology,
    pub(crate) queues: Queues,
    pub(crate) keys: KeyCache,
    pub(crate) sweeps: Sweeps,
    pub(crate) ids: IdCounter,
    router: Router,
}

impl Hub {
    pub(crate) fn new(options: Options, limits: Limits) -> Self {
        Self {
            context: Context::new(options, limits),
            access: Access::default(),
            open_connections: OpenConnections::default(),
            topology: Topology::default(),
            queues: Queues::default(),
            keys: KeyCache::default(),
            sweeps: Sweeps::default(),
            ids: IdCounter::default(),
            router: Router::default(),
        }
    }

    pub(crate) fn editor(&mut self, mode: Mode) -> Editor<'_> {
        let Self { context, access, open_connections, topology, queues, sweeps, ids, router, .. } = self;
        Editor { mode, access, open_connections, topology, queues, router, sweeps, ids, context }
    }

    #[inline]
    pub(crate) fn sender(&mut self) -> Sender<'_> {
        let Self { context, access, topology, queues, keys, router, .. } = self;
        Sender { access, topology, queues, keys, router, context }
    }

    /// Makes a change that has been checked.
    pub(crate) fn change(&mut self, change: Change) {
        self.editor(Mode::Command).change(change);
    }

    fn new_id(&mut self) -> u64 {
        self.ids.draw(&mut self.context.journal)
    }

    /// The waiter has gone, or has nothing more to wait for.
    pub(crate) fn forget(&mut self, waiter: Waiter) {
        self.context.forget(waiter);
        self.keys.release(waiter);
    }

    /// The changes that make the present definitions out of none, each after those that it refers to.
    pub(crate) fn definitions(&self) -> impl Iterator<Item = Change> {
        let exchanges = || self.topology.ids().into_iter().filter_map(|id| self.exchange(id));
        let declared = exchanges().map(|exchange| Change::Exchange(exchange.id(), Some(exchange.spec().clone())));
        let queues = self.queues.ids().into_iter().filter_map(|id| self.queue(id)).flat_map(|queue| {
            let controls = Some(queue.controls()).filter(|controls| **controls != Controls::default());
            let controlled = controls.map(|controls| Change::Controls(queue.id(), controls.clone()));
            let consumed = queue.has_had_consumer().then_some(Change::Consumed(queue.id()));
            let declared = Change::Queue(queue.id(), Some(queue.spec().clone()));
            [declared].into_iter().chain(controlled).chain(consumed).chain(queue.hold_definitions())
        });
        let bound = exchanges().flat_map(|exchange| {
            exchange.bindings().iter().map(|binding| Change::Bound(exchange.id(), binding.clone()))
        });
        self.access.definitions().chain(declared).chain(queues).chain(bound)
    }

    /// Makes a hub with the same definitions and no messages. The slow half of that needs no access to this one.
    pub fn copy_definitions(&self) -> impl FnOnce() -> Self + Send + use<> {
        let (options, limits) = (self.context.options.clone(), self.context.limits.clone());
        let definitions: Vec<Change> = self.definitions().collect();
        move || {
            let mut copy = Self::new(options, limits);
            for change in definitions {
                copy.editor(Mode::Restore).change(change);
            }
            copy
        }
    }
}

/// What it tells about itself.
impl Hub {
    /// The time that the broker was last given.
    pub fn now(&self) -> Now {
        self.context.now
    }

    /// What the operator has decided.
    pub fn options(&self) -> &Options {
        &self.context.options
    }

    /// The name that clients are told.
    pub fn cluster_name(&self) -> &str {
        self.parameters().get(CLUSTER_NAME).map_or("weirmq", String::as_str)
    }

    /// Why publishers are held, if they are.
    pub fn alarm(&self) -> Option<&str> {
        self.context.alarm.as_deref()
    }

    /// How late timers have fired.
    pub fn lateness(&self) -> &Lateness {
        &self.context.lateness
    }

    /// What has happened since the start.
    #[doc(hidden)]
    pub fn activity(&self) -> &Activity {
        &self.context.activity
    }

    /// The memory of the messages that wait in queues and schedules, and that of all which is on its way in or out.
    #[doc(hidden)]
    pub fn message_bytes(&self) -> (usize, usize) {
        (self.context.memory.total_bytes(), self.context.budget.used_bytes())
    }

    /// The users, by name.
    pub fn users(&self) -> &BTreeMap<String, User> {
        self.access.users()
    }

    /// The broker-wide values, by name.
    pub fn parameters(&self) -> &BTreeMap<String, String> {
        self.access.parameters()
    }

    /// The vhosts, in order of name.
    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.access.vhosts()
    }

    /// Those whose names follow `last`.
    #[doc(hidden)]
    pub fn vhosts_after(&self, last: Option<&str>) -> impl Iterator<Item = &Vhost> + use<'_> {
        self.access.vhosts_after(last)
    }

    /// The vhost of this name, or a 404.
    pub fn vhost_named(&self, name: &str) -> Result<&Vhost, Error> {
        self.access.vhost_named(name)
    }

    /// The vhost with this id, or a 404.
    #[inline]
    pub fn vhost(&self, id: VhostId) -> Result<&Vhost, Error> {
        self.access.vhost(id)
    }

    /// The queue with this id, unless it has been deleted.
    pub fn queue(&self, id: QueueId) -> Option<&Queue> {
        self.queues.get(id)
    }

    /// The deliveries per second that a queue's rate limit allows, and whether it holds a message back now.
    pub fn allowance(&self, queue: &Queue) -> Option<(f64, bool)> {
        self.queues.allowance(queue)
    }

    /// The limit and the period behind that allowance.
    #[doc(hidden)]
    pub fn rate_in_force(&self, queue: &Queue) -> Option<RateInForce> {
        self.queues.rate_in_force(queue)
    }

    /// The exclusive queues of a connection that are newer than `last`.
    #[doc(hidden)]
    pub fn exclusive_queues_after(&self, owner: ConnectionId, last: Option<QueueId>) -> impl Iterator<Item = QueueId> {
        self.queues.owned_after(owner, last)
    }

    /// The exchange with this id, unless it has been deleted.
    pub fn exchange(&self, id: ExchangeId) -> Option<&Exchange> {
        self.topology.get(id)
    }

    /// The exchanges that have a binding to `destination`.
    pub fn sources(&self, destination: Destination) -> impl Iterator<Item = &Exchange> {
        self.topology.sources(destination)
    }

    /// Those of them that are newer than `last`. One may have been deleted since.
    #[doc(hidden)]
    pub fn source_ids_after(
        &self,
        destination: Destination,
        last: Option<ExchangeId>,
    ) -> impl Iterator<Item = ExchangeId> {
        self.topology.source_ids_after(destination, last)
    }

    /// The name of a queue or an exchange, unless it has been deleted.
    pub fn name_of(&self, destination: Destination) -> Option<&str> {
        Some(match destination {
            Destination::Queue(id) => &self.queue(id)?.spec().name,
            Destination::Exchange(id) => &self.exchange(id)?.spec().name,
        })
    }
}

/// The name that a queue or an exchange gets. RabbitMQ drops line breaks from those that it is given.
#[doc(hidden)]
pub fn stored_name(name: &str) -> Cow<'_, str> {
    const BREAKS: [char; 2] = ['\r', '\n'];
    if name.contains(BREAKS) { name.replace(BREAKS, "").into() } else { name.into() }
}
