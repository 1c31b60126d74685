//! The HTTP side: RabbitMQ's management API and WeirMQ's additions to it, the console, and metrics.

mod administrators;
mod auth;
mod bindings;
mod body;
mod call;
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
mod listing;
mod login;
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
mod refusals;
mod routes;
mod settings;
mod share;
mod stall;
mod stats;
mod users;
mod vhosts;
mod writer;

use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use futures_util::future::Either;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tower_http::normalize_path::NormalizePath;
use tower_layer::Layer;

use self::auth::Logins;
use self::call::{Call, Tag};
use self::error::{Problem, Reply};
use self::login::Sessions;
use self::paths::Paths;
pub use self::routes::route_table;
use self::share::SmallShares;
use self::stall::WriteTimeout;
use crate::engine::Engine;
use crate::listener::{Accepted, Service};
use crate::monitor::Monitor;
use crate::node::Node;

/// The one node's name, where RabbitMQ's API has one.
const NODE: &str = "weirmq@localhost";
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const SESSION_LIFE: Duration = Duration::from_secs(8 * 3600);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// What every handler can reach.
struct App {
    node: Arc<Node>,
    engine: Arc<Engine>,
    monitor: Monitor,
    sessions: Sessions,
    logins: Logins,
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
struct Visitor {
    address: SocketAddr,
    has_tls: bool,
    service: Service,
}

/// What a listener serves.
#[derive(Clone)]
struct Site {
    router: Router,
    paths: Arc<Paths>,
}

/// Serves HTTP connections.
pub(crate) struct Sites {
    api: Site,
    metrics: Site,
    stall_timeout: Duration,
}

impl Sites {
    pub(crate) fn new(node: &Arc<Node>) -> Self {
        let app = Arc::new(App {
            node: node.clone(),
            engine: node.engine.clone(),
            monitor: Monitor::default(),
            sessions: Sessions::new(node.extras.login_session_timeout.unwrap_or(SESSION_LIFE)),
            logins: Logins::default(),
            heavy: Arc::new(Semaphore::new(2)),
            small_shares: SmallShares::default(),
            large_gets: Semaphore::new(1),
            importing: tokio::sync::Mutex::default(),
        });
        let watcher = app.clone();
        tokio::spawn(async move { watcher.monitor.run(&watcher.engine).await });
        Self {
            api: Site {
                router: routes::api(&app).with_state(app.clone()).merge(crate::console::router()),
                paths: Paths::of_api(&node.extras).into(),
            },
            metrics: Site { router: routes::metrics().with_state(app), paths: Paths::of_metrics(&node.extras).into() },
            stall_timeout: node.limits.memory_stall_timeout,
        }
    }

    pub(crate) fn spawn(&self, service: Service, Accepted { stream, peer, tls, place }: Accepted) {
        let site = if service == Service::Metrics { self.metrics.clone() } else { self.api.clone() };
        let visitor = Visitor { address: peer, has_tls: tls.is_some(), service };
        let timeout = self.stall_timeout;
        tokio::spawn(async move {
            match tls {
                None => serve(Box::new(WriteTimeout::new(stream, timeout)), site, visitor).await,
                Some(tls) => match tls.accept(stream).await {
                    Ok((stream, _)) => serve(Box::new(WriteTimeout::new(stream, timeout)), site, visitor).await,
                    Err(error) => tracing::info!(%peer, "a TLS handshake has failed: {error}"),
                },
            }
            drop(place);
        });
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

async fn serve(stream: Box<dyn Stream>, Site { router, paths }: Site, visitor: Visitor) {
    let routed = TowerToHyperService::new(Extension(visitor).layer(NormalizePath::trim_trailing_slash(router)));
    let service = service_fn(move |mut request: Request<Incoming>| match paths.resolve(request.uri_mut()) {
        Some(response) => Either::Left(ready(Ok(response))),
        None => Either::Right(routed.call(request)),
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!(peer = %visitor.address, "an HTTP connection has ended: {error}");
    }
}

impl App {
    /// Runs work that takes much time or memory, away from the threads that move messages.
    async fn in_turn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.heavy.clone().acquire_owned().await;
        match tokio::task::spawn_blocking(move || (work(), turn).0).await {
            Ok(value) => value,
            // The runtime is shutting down, and drops this task next.
            Err(_) => std::future::pending().await,
        }
    }
}
