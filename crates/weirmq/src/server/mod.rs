//! `weirmq serve`: from the settings to a broker that listens, and from a signal to a clean stop.

mod connection;
mod listener;
mod setup;
mod socket;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

use self::listener::Listener;
pub(crate) use self::listener::{Accepted, Address, Admission};
use crate::config::Config;
use crate::engine::Engine;
use crate::passwords::Passwords;
use crate::{http, tls};

/// How long clients get to answer the broker's `connection.close`.
const GOODBYE_TIME: Duration = Duration::from_secs(1);

/// What every connection and request can reach.
pub(crate) struct Server {
    pub(crate) config: Config,
    pub(crate) engine: Arc<Engine>,
    pub(crate) passwords: Passwords,
    pub(crate) addresses: Vec<Address>,
    pub(crate) admission: Admission,
}

/// What a listener speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Amqp,
    Http,
    Metrics,
}

/// Runs the broker until it is told to stop.
pub(crate) fn serve(config: Config) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_name("network").build()?;
    let result = runtime.block_on(run(config));
    runtime.shutdown_background();
    result
}

async fn run(config: Config) -> Result<()> {
    let admission = Admission::new(&config);
    // A taken port shows before a long recovery, yet no client gets in before its end.
    let listeners = Listener::bind_all(&config)?;
    let engine = Engine::start(&config, setup::options(&config), |hub, is_new| setup::prepare(hub, is_new, &config))?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let addresses: Vec<Address> = listeners.iter().map(|listener| listener.address.clone()).collect();
    tls::reload_on_hangup(addresses.iter().filter_map(|address| address.tls.clone()).collect())?;
    let server = Arc::new(Server { config, engine, passwords: Passwords::new(), addresses, admission });

    let sites = http::Sites::new(&server);
    let mut accepting = tokio::task::JoinSet::new();
    for listener in listeners {
        let (service, server, sites) = (listener.address.service, server.clone(), sites.clone());
        accepting.spawn(listener.listen(server.admission.clone(), move |accepted| match service {
            Service::Amqp => connection::spawn(server.clone(), accepted),
            Service::Http | Service::Metrics => sites.spawn(service, accepted),
        })?);
    }
    let urls: String = server.addresses.iter().map(|address| format!("  {address}\n")).collect();
    let (version, data_dir) = (env!("CARGO_PKG_VERSION"), server.config.data_dir.display());
    // In one write, for scripts that wait for it. That nobody reads it is no reason to stop.
    let _ =
        io::stdout().write_all(format!("WeirMQ {version} is ready, with its data in {data_dir}\n{urls}").as_bytes());

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    accepting.shutdown().await;
    let is_synced = server.engine.stop();
    let _ = tokio::time::timeout(GOODBYE_TIME, async {
        while server.admission.amqp_connections() > 0 {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
    ensure!(is_synced, "the disk is too full for the last acknowledgements; those messages will be delivered again");
    tracing::info!("stopped");
    Ok(())
}
