//! `weirmq serve`: from the settings to a broker that listens, and from a signal to a clean stop.

mod connection;
mod setup;
mod socket;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Config, Limits, Threshold};
use crate::engine::Engine;
use crate::listener::{Accepted, Address, Admission, Listener, Service};
use crate::node::Node;
use crate::passwords::Passwords;
use crate::{memory, tls};

/// How long clients get to answer the broker's `connection.close`.
const GOODBYE_TIME: Duration = Duration::from_secs(1);

/// Takes the connections of the listeners that do not speak AMQP.
pub(crate) type HttpHandler = Arc<dyn Fn(Service, Accepted) + Send + Sync>;

/// Runs the broker until it is told to stop. `start_http` is called once it has recovered.
pub(crate) fn serve(mut config: Config, limits: Limits, start_http: fn(&Arc<Node>) -> HttpHandler) -> Result<()> {
    let total_bytes = limits.total_memory_override.unwrap_or_else(memory::total_bytes);
    let watermark_bytes = config.memory_high_watermark.bytes(total_bytes);
    config.memory_high_watermark = Threshold::Absolute(watermark_bytes);
    config.disk_free_limit = Threshold::Absolute(config.disk_free_limit.bytes(total_bytes));
    memory::start_purging(watermark_bytes)?;

    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_name("network").build()?;
    let result = runtime.block_on(run(config, limits, start_http));
    runtime.shutdown_background();
    result
}

async fn run(config: Config, limits: Limits, start_http: fn(&Arc<Node>) -> HttpHandler) -> Result<()> {
    let admission = Admission::new(&config);
    // A taken port shows before a long recovery, yet no client gets in before its end.
    let listeners = Listener::bind_all(&config)?;
    let engine = Engine::start(&config, setup::options(&config), |hub, is_new| setup::prepare(hub, is_new, &config))?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let addresses: Vec<Address> = listeners.iter().map(|listener| listener.address.clone()).collect();
    tls::reload_on_hangup(addresses.iter().filter_map(|address| address.tls.clone()).collect())?;
    let node = Arc::new(Node { config, limits, engine, passwords: Passwords::new(), addresses, admission });

    let serve_http = start_http(&node);
    let mut accepting = tokio::task::JoinSet::new();
    for listener in listeners {
        let (service, node, serve_http) = (listener.address.service, node.clone(), serve_http.clone());
        accepting.spawn(listener.listen(node.admission.clone(), move |accepted| match service {
            Service::Amqp => connection::spawn(node.clone(), accepted),
            Service::Http | Service::Metrics => serve_http(service, accepted),
        })?);
    }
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
