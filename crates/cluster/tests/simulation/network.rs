//! Streams in memory, which suffer what TCP can: delays, resets, partitions and black holes. Bytes never change order.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A writer waits while so much is unread.
const WINDOW_BYTES: usize = 24 << 10;
/// So many writes of a caller are remembered, and so many callers.
const REMEMBERED_WRITES: usize = 100;
const REMEMBERED_CALLS: usize = 40;
/// Arrivals are rounded to this, which spares the simulator steps.
const GRAIN: Duration = Duration::from_micros(250);
/// In multiples of the grain.
pub(crate) const USUAL_LATENCY: u32 = 2;
/// A repeated call stays open for so long after its last write.
const CLOSE_AFTER: Duration = Duration::from_millis(20);
const CALLER: usize = 0;
const CALLED: usize = 1;

enum Packet {
    Open,
    Data(Vec<u8>),
    Close,
    Reset,
}

#[derive(Default)]
struct End {
    node: usize,
    /// On their way to it, each with its time of arrival.
    incoming: VecDeque<(Duration, Packet)>,
    arrived: VecDeque<u8>,
    unread_bytes: usize,
    is_closed: bool,
    is_reset: bool,
    is_dropped: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl End {
    fn wake(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }
}

struct Connection {
    ends: [End; 2],
    is_black_hole: bool,
    /// Whether no node has made it, so that nobody reads the answers.
    is_injected: bool,
    /// The caller's first write, and its latest.
    writes: VecDeque<Vec<u8>>,
}

impl Connection {
    /// At each end, the first packet arrives by `start`, and each further one by `pace` later.
    fn hasten(&mut self, start: Duration, pace: Duration) {
        for end in &mut self.ends {
            for (place, (at, _)) in (0..).zip(&mut end.incoming) {
                *at = (start + pace * place).min(*at);
            }
        }
    }
}

/// What one node has sent to another on a connection, write by write.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) writes: Vec<Vec<u8>>,
}

#[derive(Default)]
pub(crate) struct NetworkState {
    /// Nothing passes from the first node of a pair to the second, until the pair is removed.
    pub(crate) cuts: BTreeSet<(usize, usize)>,
    /// These take nothing in, and refuse nothing.
    pub(crate) powerless: BTreeSet<usize>,
    /// A packet takes up to so many times the grain.
    pub(crate) latency: u32,
    /// Every write, if that is wanted.
    pub(crate) recording: Option<Vec<Vec<u8>>>,
    /// The nodes whose tasks have been woken.
    woken: BTreeSet<usize>,
    /// These ends are closed at the next step, since a runtime that ends drops its tasks in no fixed order.
    dropped: BTreeSet<(u64, usize)>,
    now: Duration,
    random: Rng,
    connections: BTreeMap<u64, Connection>,
    next_id: u64,
    ended_calls: VecDeque<Call>,
}

#[derive(Clone)]
pub(crate) struct Network(pub(crate) Arc<Mutex<NetworkState>>);

impl Network {
    pub(crate) fn new(random: Rng) -> Self {
        Self(Arc::new(Mutex::new(NetworkState { random, latency: USUAL_LATENCY, ..NetworkState::default() })))
    }

    pub(crate) fn dial(&self, from: usize, to: usize) -> Stream {
        Stream { network: self.clone(), id: self.0.lock().open(from, to, false), side: CALLER }
    }

    /// Returns the connections that have been opened, each with its node, and the nodes that have been woken.
    pub(crate) fn deliver(&self, now: Duration) -> (Vec<(usize, Stream)>, BTreeSet<usize>) {
        let mut state = self.0.lock();
        let opened = state.deliver(now).into_iter();
        let stream = |(node, id)| (node, Stream { network: self.clone(), id, side: CALLED });
        (opened.map(stream).collect(), std::mem::take(&mut state.woken))
    }
}

impl NetworkState {
    fn open(&mut self, from: usize, to: usize, is_injected: bool) -> u64 {
        self.next_id += 1;
        let ends = [from, to].map(|node| End { node, ..End::default() });
        let connection = Connection { ends, is_black_hole: false, is_injected, writes: VecDeque::new() };
        self.connections.insert(self.next_id, connection);
        self.send(self.next_id, CALLED, Packet::Open, Duration::ZERO);
        self.next_id
    }

    fn send(&mut self, id: u64, side: usize, packet: Packet, delay: Duration) {
        let start = GRAIN * self.now.as_micros().div_ceil(GRAIN.as_micros()) as u32;
        let at = start + GRAIN * self.random.u32(1..=self.latency) + delay;
        let end = self.end(id, side);
        end.unread_bytes += if let Packet::Data(bytes) = &packet { bytes.len() } else { 0 };
        end.incoming.push_back((at, packet));
    }

    fn end(&mut self, id: u64, side: usize) -> &mut End {
        &mut self.connections.get_mut(&id).expect("a connection outlasts its streams").ends[side]
    }

    /// The ends that a packet is on its way to, with when that arrives.
    fn arrivals(&self) -> impl Iterator<Item = (Duration, u64, usize)> {
        let sides = self.connections.iter().flat_map(|(id, each)| [CALLER, CALLED].map(|side| (*id, each, side)));
        sides.filter_map(|(id, Connection { ends, is_black_hole, .. }, side)| {
            let (at, _) = ends[side].incoming.front()?;
            let (from, to) = (ends[1 - side].node, ends[side].node);
            (!is_black_hole && !self.cuts.contains(&(from, to)) && !self.powerless.contains(&to))
                .then_some((*at, id, side))
        })
    }

    pub(crate) fn next_arrival(&self) -> Option<Duration> {
        if self.woken.is_empty() && self.dropped.is_empty() {
            self.arrivals().map(|(at, ..)| at).min()
        } else {
            Some(self.now)
        }
    }

    fn deliver(&mut self, now: Duration) -> Vec<(usize, u64)> {
        self.now = now;
        for (id, side) in std::mem::take(&mut self.dropped) {
            self.drop_end(id, side);
        }
        let mut opened = Vec::new();
        for (_, id, side) in self.arrivals().filter(|(at, ..)| *at <= now).collect::<Vec<_>>() {
            let (end, mut is_refused) = (self.end(id, side), false);
            while let Some((_, packet)) = end.incoming.pop_front_if(|(at, _)| *at <= now) {
                match packet {
                    Packet::Open => opened.push((end.node, id)),
                    Packet::Data(_) if end.is_dropped => is_refused = true,
                    Packet::Data(bytes) => end.arrived.extend(bytes),
                    Packet::Close => end.is_closed = true,
                    Packet::Reset => end.is_reset = true,
                }
            }
            end.wake();
            let node = end.node;
            self.woken.insert(node);
            if is_refused {
                self.send(id, 1 - side, Packet::Reset, Duration::ZERO);
            }
        }
        opened
    }

    fn drop_end(&mut self, id: u64, side: usize) {
        let end = self.end(id, side);
        end.is_dropped = true;
        let (node, last_packet) = (end.node, if end.arrived.is_empty() { Packet::Close } else { Packet::Reset });
        if !self.powerless.contains(&node) {
            self.send(id, 1 - side, last_packet, Duration::ZERO);
        }
        let Connection { ends, is_injected, .. } = &self.connections[&id];
        if *is_injected {
            self.connections.remove(&id);
        } else if ends.iter().all(|end| end.is_dropped) {
            let call = self.call_on(id);
            self.connections.remove(&id);
            if call.writes.len() > 1 {
                self.ended_calls.push_back(call);
            }
            self.ended_calls.drain(..self.ended_calls.len().saturating_sub(REMEMBERED_CALLS));
        }
    }

    fn call_on(&self, id: u64) -> Call {
        let Connection { ends, writes, .. } = &self.connections[&id];
        Call { from: ends[CALLER].node, to: ends[CALLED].node, writes: writes.iter().cloned().collect() }
    }

    /// A call that has ended or is under way.
    pub(crate) fn any_call(&mut self) -> Option<Call> {
        if self.random.bool() {
            return self.random.choice(&self.ended_calls).cloned();
        }
        let id = self.any_connection(None)?;
        Some(self.call_on(id))
    }

    /// Makes a call that its caller knows nothing of. Each write comes when the last has been read.
    pub(crate) fn inject(&mut self, Call { from, to, writes }: Call) {
        let (id, mut delay) = (self.open(from, to, true), Duration::ZERO);
        for bytes in writes {
            self.send(id, CALLED, Packet::Data(bytes), delay);
            delay += self.injection_pace();
        }
        self.send(id, CALLED, Packet::Close, delay + CLOSE_AFTER);
    }

    /// The time between the writes of an injected call, which is longer than any packet takes.
    fn injection_pace(&self) -> Duration {
        GRAIN * (self.latency + 1)
    }

    /// One of this node's, or of any.
    fn any_connection(&mut self, node: Option<usize>) -> Option<u64> {
        let is_of_node = |ends: &[End; 2]| node.is_none_or(|node| ends.iter().any(|end| end.node == node));
        let open = self.connections.iter().filter(|(_, each)| !each.is_injected && is_of_node(&each.ends));
        self.random.choice(open.map(|(id, _)| *id).collect::<Vec<_>>())
    }

    /// Resets a connection, or delays it, or swallows it. After a reset, the caller's requests may still arrive late.
    pub(crate) fn disturb_connection(&mut self, node: Option<usize>) {
        let Some(id) = self.any_connection(node) else { return };
        let (choice, side) = (self.random.u8(..6), self.random.usize(..2));
        let until = self.now + Duration::from_millis(self.random.u64(..2500));
        match choice {
            0 => self.connections.get_mut(&id).expect("it has just been seen").is_black_hole = true,
            1 | 2 => self.delay(id, side, until),
            3 => {
                self.reset(id, CALLER);
                self.delay(id, CALLED, until);
            }
            _ => [CALLER, CALLED].into_iter().for_each(|side| self.reset(id, side)),
        }
    }

    fn delay(&mut self, id: u64, side: usize, until: Duration) {
        self.end(id, side).incoming.push_front((until, Packet::Data(Vec::new())));
    }

    fn reset(&mut self, id: u64, side: usize) {
        let end = self.end(id, side);
        end.is_reset = true;
        end.wake();
        let node = end.node;
        self.woken.insert(node);
    }

    /// Resets the latest connections to a node.
    pub(crate) fn reset_latest(&mut self, node: usize) {
        let called = self.connections.iter().rev().filter(|(_, each)| each.ends[CALLED].node == node);
        for id in called.map(|(id, _)| *id).take(2).collect::<Vec<_>>() {
            [CALLER, CALLED].into_iter().for_each(|side| self.reset(id, side));
        }
    }

    /// All that has been held up arrives. A call that is being repeated goes on at the usual pace, since at a slow one
    /// it could bring a leader's heartbeats for seconds after that leader is lost.
    pub(crate) fn heal(&mut self) {
        (self.cuts, self.latency) = (BTreeSet::new(), USUAL_LATENCY);
        let pace = self.injection_pace();
        for connection in self.connections.values_mut() {
            if connection.is_injected {
                connection.hasten(self.now + CLOSE_AFTER, pace);
            } else {
                connection.is_black_hole = false;
                connection.hasten(self.now, Duration::ZERO);
            }
        }
    }
}

pub(crate) struct Stream {
    network: Network,
    id: u64,
    side: usize,
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut state = self.network.0.lock();
        let end = state.end(self.id, self.side);
        let count = end.arrived.len().min(buffer.remaining());
        if count == 0 && end.is_reset {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        } else if count == 0 && !end.is_closed {
            end.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        io::Read::read_exact(&mut end.arrived, buffer.initialize_unfilled_to(count))?;
        buffer.advance(count);
        let was_full = end.unread_bytes >= WINDOW_BYTES;
        end.unread_bytes -= count;
        // The news that there is room travels as any packet does.
        if was_full {
            state.send(self.id, 1 - self.side, Packet::Data(Vec::new()), Duration::ZERO);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut state = self.network.0.lock();
        let Connection { ends, writes, .. } = state.connections.get_mut(&self.id).expect("it has a stream");
        if ends[self.side].is_reset {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        } else if ends[1 - self.side].unread_bytes >= WINDOW_BYTES {
            ends[self.side].writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        if self.side == CALLER {
            writes.push_back(bytes.to_vec());
            if writes.len() > REMEMBERED_WRITES {
                writes.remove(1);
            }
        }
        if let Some(recording) = &mut state.recording {
            recording.push(bytes.to_vec());
        }
        state.send(self.id, 1 - self.side, Packet::Data(bytes.to_vec()), Duration::ZERO);
        Poll::Ready(Ok(bytes.len()))
    }

    /// The faults lose and repeat whole writes, and each is to be one message.
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_write(context, &slices.iter().map(|slice| &**slice).collect::<Vec<_>>().concat())
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.network.0.lock().dropped.insert((self.id, self.side));
    }
}
