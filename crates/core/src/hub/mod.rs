//! Everything but the connections: users, vhosts, exchanges and queues, and the commands that AMQP and HTTP share.

mod access;
mod bindings;
mod change;
mod checkpoint;
mod exchanges;
mod moves;
mod publish;
mod queues;
mod reads;
mod recovery;
mod replay;
mod scheduled;
mod visitors;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use self::bindings::BindingRequest;
pub use self::exchanges::ExchangeDeclaration;
pub use self::publish::Outcome;
pub(crate) use self::publish::{Asked, Target};
pub use self::queues::{Conditions, Fetched};
pub(crate) use self::recovery::Recovery;
pub use self::recovery::{BadRecord, stream_names};
pub use self::replay::{Death, Fate, Order, Rehearsed, Skip};
use self::visitors::Visits;
use crate::access::{User, Vhost};
use crate::context::Context;
use crate::counts::Lateness;
use crate::error::{Error, refusal};
use crate::ids::{ConnectionId, ExchangeId, Map, QueueId, StreamId, VhostId};
use crate::message::Message;
use crate::options::Options;
use crate::queue::{Pacers, Queue, Seat};
use crate::routing::{Destination, Exchange, Router};
use crate::session::Orphans;
use crate::storage::record::Record;
use crate::storage::{BatchIndex, Keys};
use crate::time::Now;

/// The [parameter](Hub::parameters) that names the broker.
pub const CLUSTER_NAME: &str = "cluster_name";
/// Ids of things that are not journaled are taken too, so the journal hears of the counter this often.
const IDS_PER_RECORD: u64 = 1 << 16;

/// The state of a broker that does not depend on who is connected.
pub struct Hub {
    pub(crate) context: Context,
    users: BTreeMap<String, User>,
    parameters: BTreeMap<String, String>,
    vhosts: BTreeMap<VhostId, Vhost>,
    vhost_ids: BTreeMap<String, VhostId>,
    exchanges: Map<ExchangeId, Box<Exchange>>,
    pub(crate) queues: Map<QueueId, Box<Queue>>,
    /// Each destination with the exchanges that have a binding to it.
    sources: BTreeSet<(Destination, ExchangeId)>,
    /// The exclusive queues.
    owned: BTreeSet<(ConnectionId, QueueId)>,
    keys: Keys,
    pub(crate) pacers: Pacers,
    router: Router,
    /// The lanes that have taken the message being published. It only saves an allocation.
    streams: Vec<StreamId>,
    pub(crate) notices: VecDeque<Notice>,
    /// What closed channels held, and is yet to be put back.
    pub(crate) orphans: VecDeque<Orphans>,
    visits: BTreeMap<String, Visits>,
    /// Why publishers are held, if they are.
    pub(crate) alarm: Option<String>,
    next_id: u64,
    /// Changes whenever a [`Target`] may have become wrong.
    epoch: u64,
    /// The definitions as a checkpoint stores them, until they change.
    encoded: Option<Vec<u8>>,
}

/// Something that concerns connections, to be seen to before the next command.
pub(crate) enum Notice {
    /// The consumer's queue has been deleted.
    Cancelled(Seat),
    /// A direct reply for this channel.
    Reply(ConnectionId, u16, Message),
    /// The fate of the queue's newest message depends on whether a consumer takes it at once.
    Urgent(QueueId),
    /// Users, vhosts, permissions or policies have changed.
    Review,
}

impl Hub {
    pub(crate) fn new(options: Options) -> Self {
        Self {
            context: Context::new(options),
            users: BTreeMap::new(),
            parameters: BTreeMap::new(),
            vhosts: BTreeMap::new(),
            vhost_ids: BTreeMap::new(),
            exchanges: Map::default(),
            queues: Map::default(),
            sources: BTreeSet::new(),
            owned: BTreeSet::new(),
            keys: Keys::default(),
            pacers: Pacers::default(),
            router: Router::default(),
            streams: Vec::new(),
            notices: VecDeque::new(),
            orphans: VecDeque::new(),
            visits: BTreeMap::new(),
            alarm: None,
            next_id: 1,
            epoch: 0,
            encoded: None,
        }
    }

    fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        if self.next_id.is_multiple_of(IDS_PER_RECORD) {
            self.context.journal.write(&Record::NextId(self.next_id));
        }
        self.next_id - 1
    }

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
        self.parameters.get(CLUSTER_NAME).map_or("weirmq", String::as_str)
    }

    /// Why publishers are held, if they are.
    pub fn alarm(&self) -> Option<&str> {
        self.alarm.as_deref()
    }

    /// Has the journal synced at once, and returns the batch that holds everything so far.
    #[inline]
    pub fn await_sync(&mut self) -> BatchIndex {
        let head = self.context.journal.head();
        self.context.journal.wait_for(head);
        head
    }

    /// How late timers have fired.
    pub fn lateness(&self) -> &Lateness {
        &self.context.lateness
    }

    /// The users, by name.
    pub fn users(&self) -> &BTreeMap<String, User> {
        &self.users
    }

    /// The broker-wide values, by name.
    pub fn parameters(&self) -> &BTreeMap<String, String> {
        &self.parameters
    }

    /// The vhosts, in order of name.
    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.vhost_ids.values().map(|id| &self.vhosts[id])
    }

    /// The vhost of this name, or a 404.
    pub fn vhost_named(&self, name: &str) -> Result<&Vhost, Error> {
        self.vhost(*self.vhost_ids.get(name).ok_or_else(|| refusal!(NotFound, "vhost {name} not found"))?)
    }

    /// The vhost with this id, or a 404.
    #[inline]
    pub fn vhost(&self, id: VhostId) -> Result<&Vhost, Error> {
        self.vhosts.get(&id).ok_or_else(|| refusal!(NotFound, "the vhost has been deleted"))
    }

    pub(crate) fn vhost_mut(&mut self, id: VhostId) -> Option<&mut Vhost> {
        self.vhosts.get_mut(&id)
    }

    /// The queue with this id, unless it has been deleted.
    pub fn queue(&self, id: QueueId) -> Option<&Queue> {
        self.queues.get(&id).map(Box::as_ref)
    }

    /// The deliveries per second that a queue's rate limit allows, and whether it holds a message back now.
    pub fn allowance(&self, queue: &Queue) -> Option<(f64, bool)> {
        self.pacers.allowance(queue.pacer, queue.id)
    }

    /// The exchange with this id, unless it has been deleted.
    pub fn exchange(&self, id: ExchangeId) -> Option<&Exchange> {
        self.exchanges.get(&id).map(Box::as_ref)
    }

    /// The exchanges that have a binding to `destination`.
    pub fn sources(&self, destination: Destination) -> impl Iterator<Item = &Exchange> {
        let sources = self.sources.range((destination, ExchangeId(0))..=(destination, ExchangeId(u64::MAX)));
        sources.map(|(_, source)| &*self.exchanges[source])
    }
}

/// RabbitMQ drops line breaks from the names that it is given.
fn clean(name: &str) -> String {
    name.replace(['\r', '\n'], "")
}
