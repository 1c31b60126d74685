//! One node of a cluster, from its data directory to its stop.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use weirmq_engine::{Driver, Options, Resources, Storage};
use weirmq_store::{Disk, MemberFile, MemberStore};

use crate::elections::Elections;
use crate::entry::Members;
use crate::features::FEATURE_LEVEL;
use crate::group::{Group, MAX_ELECTION_TIMEOUT};
use crate::host::{Host, Replica, Stream};
use crate::identity::{Identity, IdentityFile};
use crate::membership::Transfer;
use crate::peers::{self, Dialer, Gossip, Purpose, Report, Target};
use crate::position::Note;
use crate::{formation, membership, overview, retention, roles};

const TICK: Duration = Duration::from_millis(50);

/// The settings of a member.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Its name, which is among the peers'.
    pub name: String,
    /// The `host:port` of the nodes that form the cluster, or at which it is found, by their names.
    pub peers: BTreeMap<String, String>,
    /// The highest feature level that it agrees to.
    pub feature_level: u32,
    /// Those of its engines.
    pub engine: Options,
    /// The largest entry of the log. A larger batch takes several, which each follower has to join again.
    pub entry_bytes: usize,
    /// So much of the log's end stays in memory.
    pub log_cache_bytes: usize,
    /// So much of the log is kept past a checkpoint for a member that is behind.
    pub log_retention_bytes: u64,
}

impl Settings {
    /// With the usual sizes.
    pub fn new(name: String, peers: BTreeMap<String, String>, engine: Options) -> Self {
        Self {
            name,
            peers,
            feature_level: FEATURE_LEVEL,
            engine,
            entry_bytes: 1 << 20,
            log_cache_bytes: 8 << 20,
            log_retention_bytes: 1 << 30,
        }
    }
}

/// Why a member cannot start or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The data directory could not be recovered.
    #[error(transparent)]
    Store(#[from] weirmq_store::Error),
    /// The log, Raft or the host has failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The node has been set up in a way that could lose data.
    #[error("{0}")]
    Refused(String),
}

/// What the engine's owner lets others know.
#[derive(Clone, Copy, Default)]
pub(crate) struct EngineState {
    pub(crate) resources: Resources,
    pub(crate) stored_bytes: u64,
}

/// A node of a cluster.
pub struct Member {
    pub(crate) settings: Settings,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) storage: Arc<Storage>,
    pub(crate) identity: Arc<IdentityFile>,
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) gossip: Gossip,
    /// Whether it has been a single node with data, and has yet to bring that into a cluster.
    pub(crate) holds_data: bool,
    pub(crate) engine_state: Mutex<EngineState>,
    pub(crate) is_serving: watch::Sender<bool>,
    pub(crate) is_stopping: watch::Sender<bool>,
    pub(crate) leader: watch::Sender<Option<String>>,
    pub(crate) elections: Mutex<Elections>,
    pub(crate) transfer: Mutex<Option<Transfer>>,
    /// The engine that has been started with the member, until that has joined.
    first_engine: Mutex<Option<Arc<dyn Replica>>>,
    group: OnceLock<Group>,
    description: Mutex<String>,
}

impl Member {
    /// Recovers the data directory, and starts an engine that follows. It blocks.
    pub fn open(settings: Settings, disk: Arc<dyn Disk>, host: Arc<dyn Host>) -> Result<Arc<Self>, Error> {
        let holds_data =
            !MemberFile::exists(&*disk)? && Driver::checkpoint_all(disk.clone(), settings.engine.clone(), host.wall())?;
        let MemberStore { store, file, value } =
            weirmq_store::recover_member(disk.clone(), settings.engine.store.clone())?;
        let new = Identity { name: settings.name.clone(), id: disk.random(), ..Identity::default() };
        let identity = Arc::new(IdentityFile::open(file, value, new)?);
        let (Identity { name: owner, is_leaving, .. }, path) = (identity.get(), disk.path().display());
        if owner != settings.name {
            let name = &settings.name;
            return Err(Error::Refused(format!("the data in {path} is that of the node {owner:?}, not of {name:?}")));
        } else if is_leaving {
            return Err(Error::Refused(format!("`weirmq cluster recover` was interrupted in {path}; run it again")));
        }
        let dialer = Dialer { host: host.clone(), identity: identity.clone(), addresses: settings.peers.clone() };
        let member = Self {
            storage: Arc::new(Storage::of_member(store)?),
            dialer: Arc::new(dialer),
            gossip: Gossip::default(),
            engine_state: Mutex::default(),
            is_serving: watch::Sender::new(false),
            is_stopping: watch::Sender::new(false),
            leader: watch::Sender::new(None),
            elections: Mutex::default(),
            transfer: Mutex::default(),
            first_engine: Mutex::default(),
            group: OnceLock::new(),
            description: Mutex::default(),
            settings,
            host,
            disk,
            identity,
            holds_data,
        };
        *member.first_engine.lock() = Some(member.start_engine()?);
        Ok(Arc::new(member))
    }

    /// Starts an engine that follows, from the last checkpoint. It blocks.
    pub(crate) fn start_engine(&self) -> Result<Arc<dyn Replica>, Error> {
        let Note { position, members } = Note::stored(&self.storage)?;
        members.map_or(Ok(()), |(_, members)| self.check_level(&members))?;
        let driver = Driver::follow(&self.storage, &self.settings.engine, position.at)?;
        Ok(self.host.start_engine(driver, self.storage.clone())?)
    }

    /// Fails if the cluster writes what this node may not understand.
    pub(crate) fn check_level(&self, members: &Members) -> Result<(), Error> {
        members.admit_level(self.settings.feature_level).map_err(Error::Refused)
    }

    /// Forms or joins the cluster, and is a member until it is [stopped](Self::stop).
    ///
    /// What takes the broker's lock runs on `broker_runtime`, so that a long hold of that delays no heartbeat.
    ///
    /// The box has Raft compiled with this crate, which is optimised further than its callers are.
    pub fn run(self: &Arc<Self>, broker_runtime: Handle) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            tokio::select! {
                biased;
                ended = self.take_part(broker_runtime) => ended,
                never = peers::keep_in_touch(self) => match never {},
            }
        })
    }

    async fn take_part(self: &Arc<Self>, broker_runtime: Handle) -> Result<(), Error> {
        let started = Instant::now();
        let engine = self.first_engine.lock().take().ok_or_else(|| io::Error::other("it has run before"))?;
        tokio::select! {
            biased;
            _ = self.stopping() => {
                self.host.run(move || engine.join()).await;
                return Ok(());
            }
            joined = formation::join(self) => joined?,
        }
        // Before it was stopped, it may have promised its leader to vote for no other for so long.
        tokio::time::sleep_until(started + MAX_ELECTION_TIMEOUT).await;
        let (installs, wanted_installs) = mpsc::channel(1);
        let group = Group::start(self, installs).await?;
        let group = self.group.get_or_init(|| group);

        let (mut owner, member) = (JoinSet::new(), self.clone());
        owner.spawn_on(roles::run(member, engine, wanted_installs), &broker_runtime);
        tokio::select! {
            biased;
            Some(ended) = owner.join_next() => ended.map_err(io::Error::other)??,
            Err(error) = self.run_maintenance(group) => return Err(error),
        }
        // Raft would not end while its vote waits for the log, and nothing tries a full disk again from here on.
        // The shutdown has a task of its own, since openraft panics at the next call if it is cancelled.
        let raft = group.raft.clone();
        tokio::select! {
            biased;
            ended = tokio::spawn(async move { raft.shutdown().await }) => ended.flatten().map_err(io::Error::other)?,
            _ = group.log.until_full() => {}
        }
        Ok(group.log.seal().await?)
    }

    /// None of these waits for another, since Raft takes no command while it waits for a full disk.
    async fn run_maintenance(&self, group: &Group) -> Result<Infallible, Error> {
        let tend_log = async {
            loop {
                group.look(|metrics| metrics.running_state.clone()).map_err(io::Error::other)?;
                self.check_level(&self.roster())?;
                group.log.tick();
                tokio::time::sleep(TICK).await;
            }
        };
        let purge = async {
            loop {
                retention::purge(self, group).await?;
                tokio::time::sleep(TICK).await;
            }
        };
        tokio::select! {
            biased;
            failed = tend_log => failed,
            failed = purge => failed,
            never = overview::watch_leader(self, group) => Ok(never),
            never = membership::reconcile(self, group) => Ok(never),
        }
    }

    /// Has [`run`](Self::run) return. A leader commits what it has, and hands over.
    pub fn stop(&self) {
        self.is_stopping.send_replace(true);
    }

    /// Returns once it has been told to stop.
    pub async fn stopping(&self) {
        let _ = self.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    /// The id of its cluster, once it has joined one.
    pub fn cluster_id(&self) -> Option<u64> {
        self.identity.get().cluster
    }

    /// The name of the node that takes clients, as far as this one knows.
    pub fn leader(&self) -> watch::Receiver<Option<String>> {
        self.leader.subscribe()
    }

    /// Opens a connection on which `leader` takes a client's own bytes. `client` is given to its server.
    pub async fn relay(&self, leader: &str, client: Vec<u8>) -> io::Result<Box<dyn Stream>> {
        let named = |group: &Group| group.members().nodes.into_values().find(|node| node.name == leader);
        let address = self.group().and_then(named).map(|node| node.address).unwrap_or_default();
        let target = Target { name: leader.to_owned(), id: None };
        Ok(self.dialer.open(target, &address, Purpose::Relay(client)).await?.into_stream())
    }

    /// Returns when this peer next stops answering, which its connections may never show.
    pub fn until_lost(&self, name: String) -> impl Future<Output = ()> + use<> {
        self.gossip.until_lost(name)
    }

    /// Sets what the other members' servers are told of this node.
    pub fn describe(&self, description: String) {
        *self.description.lock() = description;
    }

    /// Once it has joined.
    pub(crate) fn group(&self) -> Option<&Group> {
        self.group.get()
    }

    pub(crate) fn is(&self, target: &Target) -> bool {
        target.id == Some(self.identity.get().id)
    }

    pub(crate) async fn is_serving_within(&self, patience: Duration) -> bool {
        let mut is_serving = self.is_serving.subscribe();
        tokio::time::timeout(patience, is_serving.wait_for(|is_serving| *is_serving)).await.is_ok()
    }

    pub(crate) fn free_disk_bytes(&self) -> u64 {
        self.engine_state.lock().resources.measured.disk_free_bytes
    }

    /// Whether its disk is neither short nor stalled.
    pub(crate) fn is_fit(&self) -> bool {
        let health = self.group().map(|group| group.log.health()).unwrap_or_default();
        !self.engine_state.lock().resources.has_disk_alarm() && !health.is_full && !health.is_stalled()
    }

    pub(crate) fn report(&self) -> Report {
        let Identity { id, cluster, .. } = self.identity.get();
        Report {
            id,
            cluster,
            holds_data: self.holds_data,
            peers: self.settings.peers.keys().cloned().collect(),
            members: self.group().map(Group::members).unwrap_or_default(),
            feature_level: self.settings.feature_level,
            wall: self.host.wall(),
            is_serving: *self.is_serving.borrow(),
            is_fit: self.is_fit() && !*self.is_stopping.borrow(),
            synced_end: self.group().map_or(0, |group| group.log.synced_end()),
            lag_bytes: self.group().map(|group| overview::lags(self, group)).unwrap_or_default(),
            reached: overview::reached(self),
            elections: self.elections.lock().known().clone(),
            description: self.description.lock().clone(),
        }
    }
}
