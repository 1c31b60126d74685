//! `weirmq serve`: from the settings to a broker that listens, and from a signal to a clean stop.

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
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use weirmq_store::{Disk, OsDisk};

use self::gauges::Gauges;
use self::runtimes::Runtimes;
use crate::config::{Config, Extras, Limits, Threshold};
use crate::engine::{Engine, Environment, Options};
use crate::listener::{Accepted, Address, Admission, Listener, Service};
use crate::node::Node;
use crate::passwords::Passwords;
use crate::{memory, tls};

/// How long clients get to answer the broker's `connection.close`.
const GOODBYE_TIME: Duration = Duration::from_secs(1);

/// Takes the connections of the listeners that do not speak AMQP.
pub(crate) type HttpHandler = Arc<dyn Fn(Service, Accepted) + Send + Sync>;
type StartHttp = fn(&Arc<Node>) -> HttpHandler;

/// Runs the broker until it is told to stop. `start_http` is called once it has recovered.
pub(crate) fn serve(mut config: Config, limits: Limits, extras: Extras, start_http: StartHttp) -> Result<()> {
    let total_bytes = total_memory_bytes(&limits);
    let watermark_bytes = config.memory_high_watermark.bytes(total_bytes);
    config.memory_high_watermark = Threshold::Absolute(watermark_bytes);
    config.disk_free_limit = Threshold::Absolute(config.disk_free_limit.bytes(total_bytes));
    memory::start_purging(watermark_bytes)?;

    let runtimes = Runtimes::start(None)?;
    let result = runtimes.of(Service::Amqp).block_on(run(config, limits, extras, &runtimes, start_http));
    runtimes.shut_down();
    result
}

async fn run(config: Config, limits: Limits, extras: Extras, runtimes: &Runtimes, start_http: StartHttp) -> Result<()> {
    let (node, listeners) = recover(config, limits, extras, |path| Ok(Arc::new(OsDisk::open(path)?)))?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tls::reload_on_hangup(node.addresses.iter().filter_map(|address| address.tls.clone()).collect())?;
    let mut accepting = accept(&node, listeners, runtimes, start_http)?;
    let urls: String = node.addresses.iter().map(|address| format!("  {address}\n")).collect();
    let (version, data_dir) = (env!("CARGO_PKG_VERSION"), node.config.data_dir.display());
    // In one write, for scripts that wait for it. That nobody reads it is no reason to stop.
    let _ =
        io::stdout().write_all(format!("WeirMQ {version} is ready, with its data in {data_dir}\n{urls}").as_bytes());

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    accepting.shutdown().await;
    let is_synced = node.engine.stop();
    let _ = tokio::time::timeout(GOODBYE_TIME, async {
        while node.admission.amqp_connections() > 0 {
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
    open_disk: impl FnOnce(&Path) -> Result<Arc<dyn Disk>>,
) -> Result<(Arc<Node>, Vec<Listener>)> {
    let admission = Admission::new(&config);
    // A taken port shows before a long recovery, yet no client gets in before its end.
    let listeners = Listener::bind_all(&config, &extras)?;
    let disk = open_disk(&config.data_dir)?;
    let gauges = Gauges::start(&config, total_memory_bytes(&limits))?;
    let environment = Environment { disk, host: Box::new(gauges), on_failure: Box::new(exit_at_once) };
    let options = Options {
        broker: setup::options(&config),
        limits: setup::limits(&config, &limits, &extras),
        ..Options::default()
    };
    let engine = Engine::start(environment, options, |hub, is_new| setup::prepare(hub, is_new, &config))?;
    let addresses: Vec<Address> = listeners.iter().map(|listener| listener.address.clone()).collect();
    Ok((
        Arc::new(Node { config, limits, extras, engine, passwords: Passwords::new(), addresses, admission }),
        listeners,
    ))
}

/// Lets clients in, until the returned tasks are ended.
fn accept(
    node: &Arc<Node>,
    listeners: Vec<Listener>,
    runtimes: &Runtimes,
    start_http: StartHttp,
) -> Result<JoinSet<()>> {
    let _http = runtimes.of(Service::Http).enter();
    let serve_http = start_http(node);
    let mut accepting = JoinSet::new();
    for listener in listeners {
        let (service, node, serve_http) = (listener.address.service, node.clone(), serve_http.clone());
        // A socket is polled by the runtime in which it begins to listen.
        let _own = runtimes.of(service).enter();
        accepting.spawn(listener.listen(node.admission.clone(), move |accepted| match service {
            Service::Amqp => opening::spawn(node.clone(), accepted),
            Service::Http | Service::Metrics => serve_http(service, accepted),
        })?);
    }
    Ok(accepting)
}

fn total_memory_bytes(limits: &Limits) -> u64 {
    limits.total_memory_override.unwrap_or_else(memory::total_bytes)
}

/// After a failed sync nobody knows what is on disk, so only a recovery can go on.
fn exit_at_once(cause: &str) {
    tracing::error!("stopping at once, so that nothing is confirmed that may be lost: {cause}");
    std::process::exit(1)
}
