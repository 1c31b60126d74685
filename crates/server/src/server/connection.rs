//! The task of one AMQP connection: read, take a turn with the broker, write, and watch the time.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio::time::{Instant, Sleep};
use weirmq_core::{Connection, ConnectionId, Intake, Login, Peer, Progress};
use weirmq_wire::HEARTBEAT_FRAME;

use super::socket::Socket;
use crate::listener::Accepted;
use crate::node::Node;
use crate::tls::Handshake;

/// How long a client gets to agree to a close.
const CLOSING_TIME: Duration = Duration::from_secs(3);
/// Clients are written against RabbitMQ's pace: aiormq loses its reason for closing if the answer comes
/// before it waits for one.
const LAST_WORD_DELAY: Duration = Duration::from_millis(1);
/// A tick is half the heartbeat timeout, and a client is dead after two timeouts of silence.
const MAX_SILENT_TICKS: u32 = 4;

pub(super) fn spawn(node: Arc<Node>, Accepted { stream, peer: address, tls, place }: Accepted) {
    let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
    let local = canonical(stream.local_addr().unwrap_or(address));
    let mut peer = Peer { address: canonical(address), local, tls: Vec::new(), certified_user: None };
    // Two kinds of task, so that a plain connection does not carry the room for a TLS session.
    let Some(tls) = tls else {
        return drop(tokio::spawn(async move { (run(&node, stream, peer).await, place) }));
    };
    tokio::spawn(async move {
        match tls.accept(stream).await {
            Ok((stream, Handshake { protocol, cipher, peer: certificate })) => {
                peer.tls = vec![("ssl_protocol", protocol.to_owned()), ("ssl_cipher", cipher.to_owned())];
                if let Some(certificate) = certificate {
                    peer.tls
                        .extend([("peer_cert_subject", certificate.subject), ("peer_cert_issuer", certificate.issuer)]);
                    peer.certified_user = certificate.login;
                }
                run(&node, stream, peer).await;
            }
            Err(error) => tracing::info!(peer = %address, "a TLS handshake has failed: {error}"),
        }
        drop(place);
    });
}

async fn run<S: AsyncRead + AsyncWrite + Unpin>(node: &Node, stream: S, peer: Peer) {
    let (address, waker) = (peer.address, Arc::new(Notify::new()));
    let (id, intake) = {
        let mut broker = node.engine.lock();
        let (id, intake) = broker.connect(peer);
        broker.set_waker(id, Some(waker.clone()));
        (id, intake)
    };
    let mut task = Task {
        node,
        id,
        intake,
        socket: Socket::new(stream),
        phase: Phase::Handshake,
        has_more: false,
        silent_ticks: 0,
        has_sent: false,
    };
    let result = task.serve(&waker).await;
    {
        let mut broker = node.engine.lock();
        broker.set_waker(id, None);
        broker.disconnect(id);
        broker.catch_up();
    }
    match result {
        Ok(()) => _ = tokio::time::timeout(CLOSING_TIME, task.socket.finish()).await,
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            tracing::warn!(peer = %address, "closing a connection: {error}")
        }
        Err(error) => tracing::debug!(peer = %address, "a connection has ended: {error}"),
    }
}

/// What the task's timer stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Handshake,
    /// With the time between two ticks, if there are heartbeats.
    Open(Option<Duration>),
    Closing,
    Closed,
}

impl Phase {
    fn of(connection: &Connection) -> Self {
        let heartbeat_s = connection.client().heartbeat_s;
        match connection.vhost() {
            Some(_) => Self::Open((heartbeat_s > 0).then(|| Duration::from_secs(heartbeat_s.into()) / 2)),
            None if connection.is_closed() => Self::Closed,
            None if connection.is_closing() => Self::Closing,
            None => Self::Handshake,
        }
    }
}

struct Turn {
    progress: Progress,
    /// Whether this task has to write the journal's batch.
    has_claimed_sync: bool,
    has_woken_others: bool,
}

struct Task<'a, S> {
    node: &'a Node,
    id: ConnectionId,
    intake: Intake,
    socket: Socket<S>,
    phase: Phase,
    /// Whether the broker may have more to send once the socket has taken the last output.
    has_more: bool,
    silent_ticks: u32,
    /// Whether anything has been sent since the last tick.
    has_sent: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Task<'_, S> {
    async fn serve(&mut self, waker: &Notify) -> io::Result<()> {
        let mut timer = pin!(tokio::time::sleep(self.node.config.handshake_timeout));
        let mut is_busy = false;
        while self.phase != Phase::Closed || self.has_more {
            // A task that never has to wait would keep those that it has woken from running.
            if !self.wait(waker, timer.as_mut(), is_busy).await? {
                tokio::task::yield_now().await;
            }
            let before = self.phase;
            let Turn { mut progress, has_claimed_sync, has_woken_others } = self.take_turn(true);
            if has_claimed_sync {
                // Deliveries need not wait for the sync.
                let _ = poll_fn(|context| Poll::Ready(self.socket.poll_write(context))).await;
                if has_woken_others {
                    tokio::task::yield_now().await;
                }
                self.node.engine.sync_claimed(self.id);
                if !matches!(progress, Progress::Login(_)) {
                    progress = self.take_turn(false).progress;
                }
            }
            is_busy = matches!(progress, Progress::More | Progress::Login(_));
            if let Progress::Login(Login { password, hash }) = progress {
                let verified = Box::pin(tokio::time::timeout_at(
                    timer.deadline(),
                    self.node.passwords.verify(hash.as_deref(), &password),
                ))
                .await?;
                self.node.engine.lock().log_in(self.id, verified);
            }
            match self.phase {
                _ if self.phase == before => {}
                Phase::Open(Some(tick)) => timer.as_mut().reset(Instant::now() + tick),
                Phase::Closing => {
                    timer.as_mut().reset(Instant::now() + LAST_WORD_DELAY);
                    timer.as_mut().await;
                    timer.as_mut().reset(Instant::now() + CLOSING_TIME);
                }
                Phase::Closed => timer.as_mut().reset(Instant::now() + CLOSING_TIME),
                Phase::Handshake | Phase::Open(None) => {}
            }
        }
        Ok(())
    }

    /// Moves bytes until there is a reason for a turn. Returns whether it had to wait for that.
    async fn wait(&mut self, waker: &Notify, mut timer: Pin<&mut Sleep>, is_busy: bool) -> io::Result<bool> {
        let (mut woken, mut has_waited) = (pin!(waker.notified()), false);
        poll_fn(|context| {
            while self.phase != Phase::Open(None) && timer.as_mut().poll(context).is_ready() {
                timer.as_mut().reset(Instant::now() + self.tick()?);
            }
            if self.socket.is_writing() {
                let _ = self.socket.poll_write(context)?;
            }
            let mut is_due =
                is_busy || woken.as_mut().poll(context).is_ready() || (self.has_more && !self.socket.is_writing());
            while !self.intake.has_commands() && self.socket.poll_read(context, &mut self.intake)?.is_ready() {
                self.silent_ticks = 0;
                is_due |= self.intake.has_commands();
            }
            if is_due {
                return Poll::Ready(Ok(has_waited));
            }
            self.intake.shrink();
            has_waited = true;
            Poll::Pending
        })
        .await
    }

    /// Acts on the timer, and returns when it is next due.
    fn tick(&mut self) -> io::Result<Duration> {
        let timed_out = |what: &str| Err(io::Error::new(io::ErrorKind::TimedOut, what));
        let tick = match self.phase {
            Phase::Open(Some(tick)) => tick,
            Phase::Handshake => return timed_out("handshake_timeout has passed"),
            // Dropping the socket closes it.
            _ => return Err(io::ErrorKind::ConnectionAborted.into()),
        };
        // A connection whose commands wait is not being read, so its silence means nothing.
        self.silent_ticks = if self.intake.has_commands() { 0 } else { self.silent_ticks + 1 };
        if self.silent_ticks > MAX_SILENT_TICKS {
            return timed_out("the client has missed its heartbeats");
        }
        if !std::mem::take(&mut self.has_sent) && !self.socket.is_writing() {
            self.socket.send(HEARTBEAT_FRAME.to_vec().into());
        }
        Ok(tick)
    }

    fn take_turn(&mut self, may_claim_sync: bool) -> Turn {
        let mut broker = self.node.engine.lock();
        let progress = broker.receive(self.id, &mut self.intake);
        broker.catch_up();
        // A command that has just been parked may have been woken again by that work.
        if !matches!(progress, Progress::Parked) {
            broker.forget_woken(self.id);
        }
        self.phase = broker.connection(self.id).map_or(Phase::Closed, Phase::of);
        self.has_more = self.socket.is_writing();
        if !self.has_more {
            let (output, has_more) = broker.take_output(self.id);
            self.has_sent |= !output.is_empty();
            self.has_more = has_more;
            self.socket.send(output);
        }
        let has_claimed_sync = may_claim_sync && !matches!(progress, Progress::More) && broker.claim_sync();
        Turn { progress, has_claimed_sync, has_woken_others: broker.has_woken() }
    }
}
