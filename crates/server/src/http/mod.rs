//! The HTTP side: RabbitMQ's management API and WeirMQ's additions to it, the console, and metrics.

mod administrators;
mod auth;
mod backup;
mod bindings;
mod body;
mod call;
mod cluster;
mod columns;
mod conditions;
pub(crate) mod connections;
mod consumers;
mod cors;
mod definitions;
mod error;
mod exchanges;
mod features;
mod health;
mod impact;
mod inspect;
mod keys;
mod listing;
mod login;
mod members;
mod message_json;
mod messages;
mod metrics;
mod multipart;
mod nodes;
mod order;
mod outcomes;
mod overview;
mod parameters;
mod paths;
mod permissions;
mod policies;
mod queues;
mod quorum;
mod refusals;
mod relay;
mod routes;
mod sessions;
mod settings;
mod share;
mod sites;
mod stall;
mod stats;
mod trace;
mod users;
mod vhosts;
mod writer;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::auth::Logins;
use self::backup::Backups;
use self::call::{Call, Tag};
use self::cluster::Roster;
use self::error::{Problem, Reply};
pub use self::routes::route_table;
use self::sessions::Sessions;
use self::share::SmallShares;
pub(crate) use self::sites::Sites;
use crate::engine::Engine;
use crate::listener::Service;
use crate::monitor::Monitor;
use crate::node::Node;

/// The `lag_bytes` of `/cluster` below which a new member has caught up.
pub const CAUGHT_UP_BYTES: u64 = weirmq_cluster::Member::CAUGHT_UP_BYTES;
/// How often a member tells the others of itself.
const DESCRIBE_EVERY: Duration = Duration::from_secs(1);

/// What every handler can reach.
struct App {
    node: Arc<Node>,
    engine: Arc<Engine>,
    monitor: Monitor,
    /// As of the last second, since every row of a queue shows it.
    roster: Mutex<Arc<Roster>>,
    /// Whether all the nodes that run have once been seen to reach this one.
    has_been_reached: AtomicBool,
    sessions: Sessions,
    logins: Logins,
    backups: Backups,
    /// Turns for work that takes much time or memory.
    heavy: Arc<Semaphore>,
    small_shares: SmallShares,
    /// Turns for `get`s that are not small, whose size shows only as they fetch.
    large_gets: Semaphore,
    /// Held from an import's check to its end, so that no other import comes between.
    importing: tokio::sync::Mutex<()>,
}

/// Where a request has come from.
#[derive(Clone, Copy)]
struct RequestSource {
    address: SocketAddr,
    has_tls: bool,
    service: Service,
    /// Whether it has come through a follower.
    is_relayed: bool,
}

impl App {
    /// With its tasks, which end when the node's engine is retired.
    fn start(node: &Arc<Node>) -> Arc<Self> {
        let app = Arc::new(Self {
            node: node.clone(),
            engine: node.engine.clone(),
            monitor: Monitor::default(),
            roster: Mutex::new(Roster::of(node).into()),
            has_been_reached: AtomicBool::new(false),
            sessions: Sessions::new(),
            logins: Logins::default(),
            backups: Backups::default(),
            heavy: Arc::new(Semaphore::new(2)),
            small_shares: SmallShares::default(),
            large_gets: Semaphore::new(1),
            importing: tokio::sync::Mutex::default(),
        });
        let watcher = app.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = watcher.engine.retired() => {}
                _ = async { tokio::join!(watcher.monitor_while_leading(), watcher.keep_up_with_members()) } => {}
            }
        });
        app
    }

    async fn monitor_while_leading(&self) {
        if self.engine.await_lease().await {
            self.monitor.run(&self.engine).await;
        }
    }

    async fn keep_up_with_members(&self) {
        while let Some(member) = &self.node.member {
            member.describe(nodes::describe(self).await.to_string());
            *self.roster.lock() = Roster::of(&self.node).into();
            tokio::time::sleep(DESCRIBE_EVERY).await;
        }
    }

    fn roster(&self) -> Arc<Roster> {
        self.roster.lock().clone()
    }

    /// Runs work that takes much time or memory, away from the threads that move messages.
    async fn run_blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.heavy.clone().acquire_owned().await;
        match tokio::task::spawn_blocking(move || (work(), turn).0).await {
            Ok(value) => value,
            // The runtime is shutting down, and drops this task next.
            Err(_) => std::future::pending().await,
        }
    }
}
