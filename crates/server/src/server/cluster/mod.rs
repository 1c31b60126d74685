//! Running a node as the member of a cluster.

mod host;
mod peers;
mod relay;
mod turn_away;

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use weirmq_cluster::{Member, PeerTls, Settings};
use weirmq_store::Disk;

use self::host::ServerHost;
use self::peers::PeerListener;
pub(super) use self::relay::serve_or_relay;
pub(super) use self::turn_away::{ANSWER_TIME, LEADER_CHANGED, close_frame};
use super::HttpHandler;
use super::gauges::Gauges;
use super::runtimes::Runtimes;
use crate::config::{ClusterSettings, Config};
use crate::engine::{Engine, Options};
use crate::listener::Service;
use crate::node::Node;
use crate::{definitions, tls};

/// A member that has recovered, and does not talk to its peers yet.
pub(super) struct Recovered {
    pub(super) member: Arc<Member>,
    engines: watch::Receiver<Option<Arc<Engine>>>,
    listener: PeerListener,
    runtime: Handle,
}

impl Recovered {
    pub(super) fn open(
        given: &ClusterSettings,
        config: &Config,
        options: Options,
        disk: Arc<dyn Disk>,
        gauges: Gauges,
        runtime: Handle,
    ) -> Result<Self> {
        // They are imported when this node first leads, and a mistake in them should not wait for that.
        config.definitions_path.as_deref().map(definitions::read).transpose()?;
        let tls = PeerTls::new(given.secret.expose(), &tls::provider())?;
        let listener = PeerListener::bind(&given.listen, tls.clone())
            .with_context(|| format!("cannot listen for peers on {}", given.listen))?;
        let (host, engines) = ServerHost::new(config.clone(), gauges, tls, runtime.clone());
        let usual = Settings::new(given.node_name.clone(), given.peers.clone(), options);
        let settings = Settings { feature_level: given.feature_level, ..usual };
        Ok(Self { member: Member::open(settings, disk, Arc::new(host))?, engines, listener, runtime })
    }

    pub(super) fn engine(&self) -> Result<Arc<Engine>> {
        self.engines.borrow().clone().context("the member has started no engine")
    }

    /// Joins the cluster, and keeps `nodes` at its present engine. The task ends when the member has stopped or failed.
    pub(super) fn start(
        self,
        nodes: watch::Sender<Arc<Node>>,
        serve_http: HttpHandler,
        runtimes: &Runtimes,
    ) -> JoinHandle<Result<()>> {
        let Self { member, mut engines, listener, runtime } = self;
        let (amqp, http) = (runtimes.of(Service::Amqp).clone(), runtimes.of(Service::Http).clone());
        let services = peers::RelayServices { current: nodes.subscribe(), amqp: amqp.clone(), http, serve_http };
        let follow_engines = async move {
            while engines.changed().await.is_ok() {
                if let Some(engine) = engines.borrow_and_update().clone() {
                    nodes.send_modify(|node| *node = Arc::new(Node { engine, ..Node::clone(node) }));
                }
            }
        };
        runtime.spawn(async move {
            tokio::spawn(follow_engines);
            tokio::spawn(listener.listen(member.clone(), services)?);
            Ok(member.run(amqp).await?)
        })
    }
}
