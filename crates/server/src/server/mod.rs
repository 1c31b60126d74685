//! `weirmq serve`: from the settings to a broker that listens, and from a signal to a clean stop.

mod cluster;
mod connection;
mod gauges;
mod opening;
mod proxy_header;
mod runtimes;
mod setup;
mod socket;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures_util::future::OptionFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::task::{JoinHandle, JoinSet};
use weirmq_cluster::Stream;
use weirmq_store::{Disk, OsDisk};

use self::gauges::Gauges;
use self::runtimes::Runtimes;
use crate::config::{Config, Extras, Limits, Threshold};
use crate::engine::{Engine, Environment, Options};
use crate::listener::{Accepted, Admission, Listener, Service};
use crate::node::{CurrentNode, Node};
use crate::passwords::Passwords;
use crate::{memory, tls};

/// How long clients get to answer the broker's `connection.close`.
const GOODBYE_TIME: Duration = Duration::from_secs(1);

/// How long a member waits for its disk and its successor when it stops.
const MEMBER_STOP_TIME: Duration = Duration::from_secs(10);

/// A connection that speaks HTTP.
pub(crate) enum HttpClient {
    Direct(Service, Accepted),
    /// A follower has ended its TLS, if it has any.
    Relayed {
        stream: Box<dyn Stream>,
        address: SocketAddr,
        has_tls: bool,
        place: OwnedSemaphorePermit,
    },
}

pub(crate) type HttpHandler = Arc<dyn Fn(HttpClient) + Send + Sync>;
type StartHttp = fn(&CurrentNode) -> HttpHandler;

/// A node that has recovered, and lets nobody in yet.
struct Recovered {
    node: Arc<Node>,
    listeners: Vec<Listener>,
    member: Option<cluster::Recovered>,
}

/// The tasks of a node that serves.
struct Serving {
    accepting: JoinSet<()>,
    member: Option<JoinHandle<Result<()>>>,
}

/// Runs the broker until it is told to stop. `start_http` is called once it has recovered.
pub(crate) fn serve(mut config: Config, limits: Limits, extras: Extras, start_http: StartHttp) -> Result<()> {
    let total_bytes = total_memory_bytes(&limits);
    let watermark_bytes = config.memory_high_watermark.bytes(total_bytes);
    config.memory_high_watermark = Threshold::Absolute(watermark_bytes);
    config.disk_free_limit = Threshold::Absolute(config.disk_free_limit.bytes(total_bytes));
    memory::start_purging(watermark_bytes, extras.cluster.is_some())?;

    let runtimes = Runtimes::start(None)?;
    let result = runtimes.of(Service::Amqp).block_on(run(config, limits, extras, &runtimes, start_http));
    runtimes.shut_down();
    result
}

async fn run(config: Config, limits: Limits, extras: Extras, runtimes: &Runtimes, start_http: StartHttp) -> Result<()> {
    let recovered = recover(config, limits, extras, runtimes, |path| Ok(Arc::new(OsDisk::open(path)?)))?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let Node { config, addresses, admission, member, engine, .. } = Node::clone(&recovered.node);
    // A member's engine is replaced now and then, and this one must not be kept in memory.
    let single_engine = member.is_none().then_some(engine);
    tls::reload_on_hangup(addresses.iter().filter_map(|address| address.tls.clone()).collect())?;
    let mut serving = accept(recovered, runtimes, start_http)?;
    let urls: String = addresses.iter().map(|address| format!("  {address}\n")).collect();
    let (version, data_dir) = (env!("CARGO_PKG_VERSION"), config.data_dir.display());
    // In one write, for scripts that wait for it. That nobody reads it is no reason to stop.
    let _ =
        io::stdout().write_all(format!("WeirMQ {version} is ready, with its data in {data_dir}\n{urls}").as_bytes());

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        Some(failed) = OptionFuture::from(serving.member.as_mut()) => return failed?,
    }
    serving.accepting.shutdown().await;
    let is_synced = single_engine.is_none_or(|engine| engine.stop());
    if let Some((member, running)) = member.zip(serving.member) {
        member.stop();
        let Ok(stopped) = tokio::time::timeout(MEMBER_STOP_TIME, running).await else {
            bail!("the disk does not answer, so this node has not stopped cleanly");
        };
        stopped??;
    }
    let _ = tokio::time::timeout(GOODBYE_TIME, async {
        while admission.amqp_connections() > 0 {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
    ensure!(is_synced, "the disk is too full for the last acknowledgements; those messages will be delivered again");
    tracing::info!("stopped");
    Ok(())
}

/// Binds the listeners, and starts the engine on the data directory.
fn recover(
    config: Config,
    limits: Limits,
    extras: Extras,
    runtimes: &Runtimes,
    open_disk: impl FnOnce(&Path) -> Result<Arc<dyn Disk>>,
) -> Result<Recovered> {
    let (started, admission) = (Instant::now(), Admission::new(&config, &extras));
    // A taken port shows before a long recovery, yet no client gets in before its end.
    let listeners = Listener::bind_all(&config, &extras)?;
    let disk = open_disk(&config.data_dir)?;
    let gauges = Gauges::start(&config, total_memory_bytes(&limits))?;
    let options = Options {
        broker: setup::options(&config),
        limits: setup::limits(&config, &limits, &extras),
        ..Options::default()
    };
    let (engine, member) = if let Some(settings) = &extras.cluster {
        let member = cluster::Recovered::open(settings, &config, options, disk, gauges, runtimes.cluster()?.clone())?;
        (member.engine()?, Some(member))
    } else {
        let environment = Environment { disk, host: Box::new(gauges), on_failure: Box::new(exit_at_once) };
        (Engine::start(environment, options, |hub, is_new| setup::prepare(hub, is_new, &config))?, None)
    };
    let node = Node {
        addresses: listeners.iter().map(|listener| listener.address.clone()).collect(),
        passwords: Arc::new(Passwords::new()),
        member: member.as_ref().map(|recovered| recovered.member.clone()),
        config,
        limits,
        extras,
        engine,
        admission,
        started,
    };
    Ok(Recovered { node: Arc::new(node), listeners, member })
}

/// Lets clients and peers in.
fn accept(recovered: Recovered, runtimes: &Runtimes, start_http: StartHttp) -> Result<Serving> {
    let Recovered { node, listeners, member } = recovered;
    let (admission, (nodes, current)) = (node.admission.clone(), watch::channel(node));
    let _http = runtimes.of(Service::Http).enter();
    let serve_http = start_http(&current);
    let mut accepting = JoinSet::new();
    for listener in listeners {
        let (service, current, serve_http) = (listener.address.service, current.clone(), serve_http.clone());
        // A socket is polled by the runtime in which it begins to listen.
        let _own = runtimes.of(service).enter();
        accepting.spawn(listener.listen(admission.clone(), move |accepted| match service {
            Service::Amqp => opening::spawn(current.clone(), accepted),
            Service::Http | Service::Metrics => serve_http(HttpClient::Direct(service, accepted)),
        })?);
    }
    Ok(Serving { accepting, member: member.map(|member| member.start(nodes, serve_http, runtimes)) })
}

fn total_memory_bytes(limits: &Limits) -> u64 {
    limits.total_memory_override.unwrap_or_else(memory::total_bytes)
}

/// After a failed sync nobody knows what is on disk, so only a recovery can go on.
fn exit_at_once(cause: &str) {
    tracing::error!("stopping at once, so that nothing is confirmed that may be lost: {cause}");
    std::process::exit(1)
}
