//! Real threads, sockets and time for a member.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use futures_util::future::BoxFuture;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::watch;
use weirmq_cluster::{Host, PeerTls, Replica, Stream};
use weirmq_core::{Hub, Timestamp};

use super::super::gauges::Gauges;
use super::super::{exit_at_once, setup};
use super::peers::tune;
use crate::config::Config;
use crate::engine::{Driver, Engine, Storage};

pub(super) struct ServerHost {
    config: Config,
    gauges: Gauges,
    tls: PeerTls,
    runtime: Handle,
    engines: watch::Sender<Option<Arc<Engine>>>,
    has_prepared: AtomicBool,
}

impl ServerHost {
    /// Also returns the latest engine that it has started.
    pub(super) fn new(
        config: Config,
        gauges: Gauges,
        tls: PeerTls,
        runtime: Handle,
    ) -> (Self, watch::Receiver<Option<Arc<Engine>>>) {
        let (engines, latest) = watch::channel(None);
        (Self { config, gauges, tls, runtime, engines, has_prepared: AtomicBool::new(false) }, latest)
    }
}

impl Host for ServerHost {
    fn wall(&self) -> Timestamp {
        Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.runtime.spawn_blocking(work);
    }

    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let (address, tls) = (address.to_owned(), self.tls.clone());
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            tune(&stream)?;
            Ok(Box::new(tls.connect(stream).await?) as Box<dyn Stream>)
        })
    }

    fn start_engine(&self, driver: Driver, storage: Arc<Storage>) -> io::Result<Arc<dyn Replica>> {
        let engine = Engine::follow(driver, storage, Box::new(self.gauges.clone()), Box::new(exit_at_once));
        let engine = engine.map_err(io::Error::other)?;
        self.engines.send_replace(Some(engine.clone()));
        Ok(engine)
    }

    /// A single node imports its definitions at each start. A member does so when it first leads after a start.
    fn prepare(&self, hub: &mut Hub, is_first: bool) -> io::Result<()> {
        if self.has_prepared.swap(true, Ordering::Relaxed) && !is_first {
            return Ok(());
        }
        setup::prepare(hub, is_first, &self.config).map_err(|error| io::Error::other(format!("{error:#}")))
    }

    fn fail(&self, cause: &str) {
        exit_at_once(cause);
    }
}
