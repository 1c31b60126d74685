//! Serving HTTP connections, each request with the routes of the node's present engine.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use axum::{Extension, Router};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tower_http::normalize_path::NormalizePath;
use tower_layer::Layer;

use super::paths::Paths;
use super::stall::WriteTimeout;
use super::{App, RequestSource, relay, routes};
use crate::listener::{Accepted, Service};
use crate::node::{CurrentNode, Node};
use crate::server::HttpClient;

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// What the listeners serve while one engine lasts.
pub(super) struct Site {
    pub(super) app: Arc<App>,
    api: (Router, Paths),
    metrics: (Router, Paths),
}

impl Site {
    fn start(node: &Arc<Node>) -> Arc<Self> {
        let app = App::start(node);
        let api = routes::api(&app).with_state(app.clone()).merge(crate::console::router());
        let metrics = routes::metrics().with_state(app.clone());
        Arc::new(Self {
            api: (api, Paths::of_api(&node.extras)),
            metrics: (metrics, Paths::of_metrics(&node.extras)),
            app,
        })
    }

    fn of(&self, service: Service) -> &(Router, Paths) {
        if service == Service::Metrics { &self.metrics } else { &self.api }
    }

    /// The path by which the routes would know a request, unless they would not be asked.
    pub(super) fn path_of(&self, source: RequestSource, request: &Request<Incoming>) -> Option<String> {
        let mut uri = request.uri().clone();
        self.of(source.service).1.resolve(&mut uri).is_none().then(|| uri.path().to_owned())
    }

    pub(super) async fn answer(&self, source: RequestSource, mut request: Request<Incoming>) -> Response {
        let (router, paths) = self.of(source.service);
        if let Some(response) = paths.resolve(request.uri_mut()) {
            return response;
        }
        let routed = Extension(source).layer(NormalizePath::trim_trailing_slash(router.clone()));
        let Ok(response) = TowerToHyperService::new(routed).call(request).await;
        response
    }
}

pub(crate) struct Sites {
    pub(super) current: CurrentNode,
    latest: Mutex<Arc<Site>>,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

impl Sites {
    pub(crate) fn start(mut current: CurrentNode) -> Arc<Self> {
        let latest = Mutex::new(Site::start(&current.borrow()));
        let sites = Arc::new(Self { current: current.clone(), latest });
        let watcher = sites.clone();
        // Without waiting for a request, so that a retired engine is freed and a new one is watched.
        tokio::spawn(async move {
            while current.changed().await.is_ok() {
                watcher.site();
            }
        });
        sites
    }

    pub(super) fn site(&self) -> Arc<Site> {
        let mut latest = self.latest.lock();
        let node = self.current.borrow().clone();
        if !Arc::ptr_eq(&latest.app.node, &node) {
            *latest = Site::start(&node);
        }
        latest.clone()
    }

    pub(crate) fn spawn(self: &Arc<Self>, client: HttpClient) {
        let (sites, timeout) = (self.clone(), self.current.borrow().limits.memory_stall_timeout);
        tokio::spawn(async move {
            let (stream, source, _place): (Box<dyn Stream>, _, _) = match client {
                HttpClient::Direct(service, Accepted { stream, peer, tls, place }) => {
                    let source = RequestSource { address: peer, has_tls: tls.is_some(), service, is_relayed: false };
                    match tls {
                        None => (Box::new(WriteTimeout::new(stream, timeout)), source, place),
                        Some(tls) => match tls.accept(stream).await {
                            Ok((stream, _)) => (Box::new(WriteTimeout::new(stream, timeout)), source, place),
                            Err(error) => return tracing::info!(%peer, "a TLS handshake has failed: {error}"),
                        },
                    }
                }
                HttpClient::Relayed { stream, address, has_tls, place } => {
                    let source = RequestSource { address, has_tls, service: Service::Http, is_relayed: true };
                    (Box::new(WriteTimeout::new(stream, timeout)), source, place)
                }
            };
            sites.serve(stream, source).await;
        });
    }

    async fn serve(self: Arc<Self>, stream: Box<dyn Stream>, source: RequestSource) {
        let service = service_fn(move |request: Request<Incoming>| {
            let sites = self.clone();
            async move {
                let member = sites.current.borrow().member.clone();
                Ok::<_, Infallible>(match member {
                    Some(member) => Box::pin(relay::answer(&sites, member, source, request)).await,
                    None => sites.site().answer(source, request).await,
                })
            }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
        if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!(peer = %source.address, "an HTTP connection has ended: {error}");
        }
    }
}
