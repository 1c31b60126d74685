//! Listening sockets, and how many connections they let in.

use std::fmt;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::net::sockopt::set_ipv6_v6only;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::{Config, Extras};
use crate::tls::Tls;

const BACKLOG: u32 = 4096;
/// File descriptors that no connection may take, so that the store always has some.
const STORE_FILES: u64 = 256;
const MAX_HTTP_CONNECTIONS: u64 = 1024;
/// A writer is woken once a third of the buffer is free. With one of megabytes, a slow reader would look stalled.
const HTTP_SEND_BUFFER_BYTES: u32 = 256 << 10;
/// What is asked for where the hard limit on open files is none.
const PLENTY_OF_FILES: u64 = 1 << 20;
const WARN_EVERY: Duration = Duration::from_secs(10);

/// What a listener speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Amqp,
    Http,
    Metrics,
}

/// Where a service is offered.
#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) service: Service,
    pub(crate) socket: SocketAddr,
    pub(crate) tls: Option<Tls>,
}

/// As a URL.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.service == Service::Amqp { "amqp" } else { "http" };
        let (secure, path) =
            (if self.tls.is_some() { "s" } else { "" }, if self.service == Service::Metrics { "/metrics" } else { "" });
        write!(f, "{scheme}{secure}://{}{path}", self.socket)
    }
}

/// A connection that has been let in.
pub(crate) struct Accepted {
    pub(crate) stream: TcpStream,
    pub(crate) peer: SocketAddr,
    /// Its handshake is yet to be run.
    pub(crate) tls: Option<Tls>,
    /// Its place, for as long as it lasts.
    pub(crate) place: OwnedSemaphorePermit,
}

/// The places for connections.
#[derive(Clone)]
pub(crate) struct Admission {
    amqp: Arc<Semaphore>,
    http: Arc<Semaphore>,
    pub(crate) amqp_limit: usize,
    pub(crate) file_limit: u64,
}

impl Admission {
    /// Raises the limit on open files as far as it is allowed to, and shares it out.
    pub(crate) fn new(config: &Config, extras: &Extras) -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(PLENTY_OF_FILES)), maximum });
        let file_limit = getrlimit(Resource::Nofile).current.unwrap_or(PLENTY_OF_FILES);
        // A follower has a second socket for each client, to the leader.
        let sockets_per_client = if extras.cluster.is_some() { 2 } else { 1 };
        let sockets = (file_limit - STORE_FILES.min(file_limit / 2)) / sockets_per_client;
        let http = MAX_HTTP_CONNECTIONS.min(sockets / 8);
        let amqp_limit = (sockets - http).min(config.connection_max.map_or(u64::MAX, u64::from)) as usize;
        Self {
            amqp: Arc::new(Semaphore::new(amqp_limit)),
            http: Arc::new(Semaphore::new(http as usize)),
            amqp_limit,
            file_limit,
        }
    }

    pub(crate) fn amqp_connections(&self) -> usize {
        self.amqp_limit - self.amqp.available_permits()
    }

    pub(crate) fn admit(&self, service: Service) -> Result<OwnedSemaphorePermit, &'static str> {
        match service {
            Service::Amqp => {
                self.amqp.clone().try_acquire_owned().or(Err("connection_max or the limit on open files is reached"))
            }
            _ => self.http.clone().try_acquire_owned().or(Err("the limit on HTTP connections is reached")),
        }
    }
}

/// A socket that is bound, and does not listen yet.
pub(crate) struct Listener {
    pub(crate) address: Address,
    socket: TcpSocket,
}

impl Listener {
    pub(crate) fn bind_all(config: &Config, extras: &Extras) -> Result<Vec<Self>> {
        let mut addresses = Vec::new();
        for (service, listeners, own) in [
            (Service::Amqp, &config.amqp, &extras.amqp_tls),
            (Service::Http, &config.http, &extras.http_tls),
            (Service::Metrics, &config.prometheus, &extras.prometheus_tls),
        ] {
            let tls = Tls::with_extras(listeners, own, config, extras)?;
            addresses.extend(listeners.plain.iter().map(|socket| Address { service, socket: *socket, tls: None }));
            addresses.extend(listeners.tls.iter().map(|socket| Address { service, socket: *socket, tls: tls.clone() }));
        }
        let is_listed = |port, is_ipv4| {
            let mut sockets = addresses.iter().map(|address| address.socket);
            port != 0 && sockets.any(|socket| (socket.port(), socket.is_ipv4()) == (port, is_ipv4))
        };
        let mut all = Vec::new();
        for address in &addresses {
            let port = address.socket.port();
            let listener = Self::bind(address.clone(), is_listed(port, true))
                .with_context(|| format!("cannot listen on {address}"))?;
            let twin =
                Address { socket: (Ipv6Addr::UNSPECIFIED, listener.address.socket.port()).into(), ..address.clone() };
            all.push(listener);
            if extras.dual_stack.contains(&address.socket) && !is_listed(port, false) {
                match Self::bind(twin.clone(), true) {
                    Ok(listener) => all.push(listener),
                    // Many machines and containers have no IPv6.
                    Err(error) => tracing::info!("not listening on {twin}: {error}"),
                }
            }
        }
        Ok(all)
    }

    /// `leaves_ipv4` keeps a socket of IPv6 from taking the port for both.
    fn bind(mut address: Address, leaves_ipv4: bool) -> io::Result<Self> {
        let socket = if address.socket.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if address.socket.is_ipv6() && leaves_ipv4 {
            set_ipv6_v6only(&socket, true)?;
        }
        socket.set_reuseaddr(true)?;
        // Accepted sockets inherit these.
        socket.set_nodelay(true)?;
        socket.set_keepalive(true)?;
        if address.service != Service::Amqp {
            socket.set_send_buffer_size(HTTP_SEND_BUFFER_BYTES)?;
        }
        socket.bind(address.socket)?;
        address.socket = socket.local_addr()?;
        Ok(Self { address, socket })
    }

    /// Listens at once. The future accepts for ever.
    pub(crate) fn listen<F: FnMut(Accepted)>(
        self,
        admission: Admission,
        mut serve: F,
    ) -> Result<impl Future<Output = ()> + use<F>> {
        let Self { address, socket } = self;
        let listener = socket.listen(BACKLOG).with_context(|| format!("cannot listen on {address}"))?;
        Ok(async move {
            let mut warned: Option<Instant> = None;
            loop {
                let cause = match listener.accept().await {
                    Ok((stream, peer)) => match admission.admit(address.service) {
                        Ok(place) => {
                            serve(Accepted { stream, peer, tls: address.tls.clone(), place });
                            continue;
                        }
                        Err(cause) => cause.to_owned(),
                    },
                    Err(error) => {
                        tokio::time::sleep(Duration::from_millis(10)).await;
                        error.to_string()
                    }
                };
                if warned.is_none_or(|warned| warned.elapsed() >= WARN_EVERY) {
                    warned = Some(Instant::now());
                    tracing::warn!("refusing connections to {address}: {cause}");
                }
            }
        })
    }
}
