//! The task of one AMQP connection: read, take a turn with the broker, write, and watch the time.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, Sleep};
use weirmq_core::{Connection, ConnectionId, Intake, Login, Peer, Progress, Uptime};
use weirmq_wire::HEARTBEAT_FRAME;

use super::cluster::{ANSWER_TIME, LEADER_CHANGED, close_frame};
use super::socket::{Socket, Transport};
use crate::node::Node;

/// How long a client gets to read the last frames, or to agree to a close.
pub(super) const CLOSING_TIME: Duration = Duration::from_secs(3);
/// Clients are written against RabbitMQ's pace: aiormq loses its reason for closing if the answer comes
/// before it waits for one.
const LAST_WORD_DELAY: Duration = Duration::from_millis(1);
/// A tick is half the heartbeat timeout, and a client is dead after two timeouts of silence.
const MAX_SILENT_TICKS: u32 = 4;
/// During a long read or write, the broker hears of progress when so much has passed and the last turn is so old.
const REPORT_BYTES: u64 = 16 << 10;
const REPORT_EVERY: Duration = Duration::from_millis(250);
/// How often a blocked connection that is no longer read is checked for having been closed.
const PROBE_EVERY: Duration = Duration::from_millis(250);
/// A client's close waits behind what it has yet to send. Its system answers a heartbeat with a reset at once.
const PROBES_PER_HEARTBEAT: u32 = 4;

/// `relay_lost` ends a connection that has come through a follower, when that follower has gone.
pub(super) async fn run<S: Transport>(node: &Node, stream: S, peer: Peer, relay_lost: impl Future<Output = ()>) {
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
        last_turn: (Uptime(0), 0),
        is_blocked: false,
        probe: None,
    };
    let result = tokio::select! {
        biased;
        result = task.serve(&waker) => result,
        _ = relay_lost => Err(io::Error::new(io::ErrorKind::TimedOut, "the node that relays it has gone")),
    };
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
    /// When it last had a turn, and its traffic until then.
    last_turn: (Uptime, u64),
    /// Whether an alarm holds it.
    is_blocked: bool,
    /// While it is blocked and not read: the time until the next probe, and how many there have been.
    probe: Option<(Pin<Box<Sleep>>, u32)>,
}

impl<S: Transport> Task<'_, S> {
    async fn serve(&mut self, waker: &Notify) -> io::Result<()> {
        let mut timer = pin!(tokio::time::sleep(self.node.config.handshake_timeout));
        let mut is_busy = false;
        while self.phase != Phase::Closed || self.has_more {
            // A task that never has to wait would keep those that it has woken from running.
            if !self.wait(waker, timer.as_mut(), is_busy).await? {
                tokio::task::yield_now().await;
            }
            if !self.node.engine.has_lease() && !Box::pin(self.node.engine.await_lease()).await {
                return Box::pin(self.leave_retired_engine()).await;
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
            if matches!(progress, Progress::Parked) && self.intake.awaits_share() {
                self.socket.fix_receive_buffer();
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

    /// Nothing that the engine has given out may be sent any more, since another may be leading.
    async fn leave_retired_engine(&mut self) -> io::Result<()> {
        let has_said_close = matches!(self.phase, Phase::Closing | Phase::Closed) && !self.socket.is_writing();
        let last = if has_said_close { Vec::new() } else { close_frame(LEADER_CHANGED) };
        if !self.socket.send_instead(last) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        tokio::time::timeout(ANSWER_TIME, self.socket.await_end()).await.unwrap_or(Ok(()))
    }

    /// Moves bytes until there is a reason for a turn. Returns whether it had to wait for that.
    async fn wait(&mut self, waker: &Notify, mut timer: Pin<&mut Sleep>, is_busy: bool) -> io::Result<bool> {
        let (mut woken, mut has_waited) = (pin!(waker.notified()), false);
        poll_fn(|context| {
            while self.phase != Phase::Open(None) && timer.as_mut().poll(context).is_ready() {
                timer.as_mut().reset(Instant::now() + self.tick()?);
            }
            if self.socket.is_writing() {
                if !self.node.engine.has_lease() {
                    return Poll::Ready(Ok(true));
                }
                let _ = self.socket.poll_write(context)?;
            }
            let mut is_due =
                is_busy || woken.as_mut().poll(context).is_ready() || (self.has_more && !self.socket.is_writing());
            let is_memory_short = self.node.engine.is_short_of_memory();
            while self.intake.wants_input()
                && self.socket.poll_read(context, &mut self.intake, is_memory_short)?.is_ready()
            {
                self.silent_ticks = 0;
                is_due |= self.intake.has_commands();
            }
            if is_due || self.has_progress_to_report() {
                return Poll::Ready(Ok(has_waited));
            }
            self.watch_for_hang_up(context)?;
            self.intake.shrink();
            has_waited = true;
            Poll::Pending
        })
        .await
    }

    fn has_progress_to_report(&self) -> bool {
        let (at, traffic_bytes) = self.last_turn;
        self.socket.traffic_bytes() >= traffic_bytes + REPORT_BYTES
            && self.node.engine.clock.now().uptime.since(at) >= REPORT_EVERY
    }

    /// Fails if the client of a blocked connection has gone, which reading would otherwise have shown.
    fn watch_for_hang_up(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        if !self.is_blocked || self.intake.wants_input() {
            self.probe = None;
            return Ok(());
        }
        let (timer, count) = self.probe.get_or_insert_with(|| (Box::pin(tokio::time::sleep(PROBE_EVERY)), 0));
        while timer.as_mut().poll(context).is_ready() {
            if self.socket.has_hung_up() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            *count += 1;
            if count.is_multiple_of(PROBES_PER_HEARTBEAT) && !self.socket.is_writing() {
                self.socket.send(HEARTBEAT_FRAME.to_vec().into());
                let _ = self.socket.poll_write(context)?;
            }
            timer.as_mut().reset(Instant::now() + PROBE_EVERY);
        }
        Ok(())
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
        // Clients that wait out an alarm rely on the same.
        self.silent_ticks = if self.intake.wants_input() && !self.is_blocked { self.silent_ticks + 1 } else { 0 };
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
        broker.note_written(self.id, self.socket.sent_bytes(), self.socket.is_writing());
        let progress = broker.receive(self.id, &mut self.intake);
        broker.catch_up();
        // A command that has just been parked may have been woken again by that work.
        if !matches!(progress, Progress::Parked) {
            broker.forget_woken(self.id);
        }
        let connection = broker.connection(self.id);
        self.phase = connection.map_or(Phase::Closed, Phase::of);
        self.is_blocked = connection.is_some_and(Connection::is_blocked);
        self.last_turn = (broker.hub().now().uptime, self.socket.traffic_bytes());
        let taken = (!self.socket.is_writing()).then(|| broker.take_outgoing(self.id));
        let has_claimed_sync = may_claim_sync && !matches!(progress, Progress::More) && broker.claim_sync();
        let has_woken_others = broker.has_woken();
        drop(broker);

        self.has_more = taken.as_ref().is_none_or(|(_, has_more)| *has_more);
        if let Some((outgoing, _)) = taken {
            self.has_sent |= !outgoing.is_empty();
            self.socket.send(outgoing.encode());
        }
        Turn { progress, has_claimed_sync, has_woken_others }
    }
}
