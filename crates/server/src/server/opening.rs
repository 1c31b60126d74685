//! What comes before AMQP on a connection: a load balancer's header, and the TLS handshake.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpStream;
use weirmq_core::Peer;

use super::cluster::serve_or_relay;
use super::connection::run;
use super::proxy_header::{self, Ends};
use super::socket::Transport;
use crate::listener::Accepted;
use crate::node::{CurrentNode, Node};
use crate::tls::{Handshake, TLS_FACTS, Tls, TlsStream};

pub(super) fn spawn(current: CurrentNode, Accepted { mut stream, peer: address, tls, place }: Accepted) {
    let node = current.borrow().clone();
    // Two kinds of task, so that a plain connection does not carry the room for a TLS session.
    let Some(tls) = tls else {
        tokio::spawn(async move {
            if let Some(peer) = identify(&node, &mut stream, address).await {
                serve(node, &current, stream, peer).await;
            }
            drop(place);
        });
        return;
    };
    tokio::spawn(async move {
        if let Some(mut peer) = identify(&node, &mut stream, address).await {
            match secure(&node, &tls, stream, &mut peer).await {
                Ok(stream) => serve(node, &current, stream, peer).await,
                Err(error) => report(peer.address, "a TLS handshake has failed", &error),
            }
        }
        drop(place);
    });
}

async fn serve(node: Arc<Node>, current: &CurrentNode, stream: impl Transport, peer: Peer) {
    let Some(member) = node.member.clone() else { return run(&node, stream, peer, std::future::pending()).await };
    // A relay would otherwise keep a retired engine in memory.
    drop(node);
    Box::pin(serve_or_relay(&member, current, stream, peer)).await;
}

/// Finds out where the client is. `None` if it has to be turned away.
async fn identify(node: &Node, stream: &mut TcpStream, address: SocketAddr) -> Option<Peer> {
    let mut ends = Ends { client: address, server: stream.local_addr().unwrap_or(address) };
    if node.extras.proxy_protocol {
        let header = tokio::time::timeout(node.config.handshake_timeout, proxy_header::read(stream)).await;
        let header = header.unwrap_or_else(|_| Err(io::Error::other("it sent no PROXY header in time")));
        ends = header.inspect_err(|error| report(address, "closing a connection", error)).ok()?.unwrap_or(ends);
    }
    let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    Some(Peer { address: canonical(ends.client), local: canonical(ends.server), tls: Vec::new(), certified_user: None })
}

/// Runs the TLS handshake, and adds what it has settled to `peer`.
async fn secure(node: &Node, tls: &Tls, stream: TcpStream, peer: &mut Peer) -> io::Result<TlsStream> {
    let (stream, Handshake { protocol, cipher, peer: certificate }) = tls.accept(stream).await?;
    let [protocol_name, cipher_name, subject_name, issuer_name] = TLS_FACTS;
    peer.tls = vec![(protocol_name, protocol.to_owned()), (cipher_name, cipher.to_owned())];
    let Some(certificate) = certificate else { return Ok(stream) };
    peer.tls.extend([(subject_name, certificate.subject), (issuer_name, certificate.issuer)]);
    let is_user = |name: &String| node.engine.lock().hub().users().contains_key(name);
    peer.certified_user = certificate.login.map(|login| {
        let other = tls.standard_login(&stream).filter(|other| *other != login && !is_user(&login) && is_user(other));
        other.unwrap_or(login)
    });
    Ok(stream)
}

/// A probe that only opens the port is not worth a line.
fn report(peer: SocketAddr, event: &str, error: &io::Error) {
    if error.kind() == io::ErrorKind::UnexpectedEof {
        tracing::debug!(%peer, "{event}: {error}");
    } else {
        tracing::info!(%peer, "{event}: {error}");
    }
}
