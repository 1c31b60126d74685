//! The listener for peers, and the clients that followers relay to this node.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use weirmq_cluster::{AcceptedPeer, Member, PeerTls, Relayed};
use weirmq_core::Peer;

use super::super::{HttpClient, HttpHandler, connection};
use super::turn_away;
use crate::listener::Service;
use crate::node::CurrentNode;
use crate::route::Client;
use crate::tls::TLS_FACTS;

/// Those of callers that have yet to prove that they know the secret.
const MAX_HANDSHAKES: usize = 128;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const KEEPALIVE_AFTER: Duration = Duration::from_secs(30);
const WARN_EVERY: Duration = Duration::from_secs(10);

pub(super) struct PeerListener {
    listener: std::net::TcpListener,
    tls: PeerTls,
}

/// What serves relayed clients.
pub(super) struct RelayServices {
    pub(super) current: CurrentNode,
    pub(super) amqp: Handle,
    pub(super) http: Handle,
    pub(super) serve_http: HttpHandler,
}

/// For either end of a connection between peers.
pub(super) fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    Ok(sockopt::set_tcp_keepidle(stream, KEEPALIVE_AFTER)?)
}

impl PeerListener {
    pub(super) fn bind(address: &str, tls: PeerTls) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, tls })
    }

    /// The future accepts for ever.
    pub(super) fn listen(self, member: Arc<Member>, services: RelayServices) -> io::Result<impl Future<Output = ()>> {
        let (listener, handshakes) = (TcpListener::from_std(self.listener)?, Arc::new(Semaphore::new(MAX_HANDSHAKES)));
        let shared = Arc::new((self.tls, member, services, Mutex::new(None::<Instant>)));
        Ok(async move {
            while let Ok(turn) = handshakes.clone().acquire_owned().await {
                let Ok((stream, address)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    continue;
                };
                let shared = shared.clone();
                tokio::spawn(async move {
                    let (tls, member, services, last_warning) = &*shared;
                    let serving = async {
                        tune(&stream)?;
                        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??;
                        drop(turn);
                        member.accept(stream).await?.map_or(Ok(()), |relayed| services.serve(member.clone(), relayed))
                    };
                    let Err(error) = serving.await else { return };
                    let is_refusal =
                        matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData);
                    let mut last_warning = last_warning.lock();
                    if is_refusal && last_warning.is_none_or(|last| last.elapsed() >= WARN_EVERY) {
                        *last_warning = Some(Instant::now());
                        tracing::warn!(peer = %address, "refusing a peer: {error}");
                    } else {
                        tracing::debug!(peer = %address, "a peer's connection has ended: {error}");
                    }
                });
            }
        })
    }
}

impl RelayServices {
    fn serve(&self, member: Arc<Member>, Relayed { stream, from, client }: Relayed<AcceptedPeer>) -> io::Result<()> {
        let node = self.current.borrow().clone();
        match serde_json::from_slice(&client)? {
            Client::Http { address, has_tls } => {
                let place = node.admission.admit(Service::Http).map_err(io::Error::other)?;
                let _http = self.http.enter();
                (self.serve_http)(HttpClient::Relayed { stream: Box::new(moved(stream)?), address, has_tls, place });
            }
            Client::Amqp { address, local, tls, certified_user } => {
                let known = |(name, value)| Some((TLS_FACTS.into_iter().find(|fact| *fact == name)?, value));
                let peer = Peer { address, local, tls: tls.into_iter().filter_map(known).collect(), certified_user };
                let _amqp = self.amqp.enter();
                let (stream, lost) = (moved(stream)?, member.until_lost(from));
                tokio::spawn(async move {
                    match node.admission.admit(Service::Amqp) {
                        Ok(_place) => connection::run(&node, stream, peer, lost).await,
                        Err(cause) => turn_away::refuse(&node, stream, cause).await,
                    }
                });
            }
        }
        Ok(())
    }
}

/// Has the present runtime poll the socket, so that a client's traffic never passes through the thread of Raft.
fn moved(mut stream: AcceptedPeer) -> io::Result<AcceptedPeer> {
    stream.get_mut().0.read_sparingly();
    let socket = stream.get_mut().0.socket_mut();
    *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
    Ok(stream)
}
