//! A follower's side of an AMQP connection: bytes up to the leader, and whole frames down to the client.

use std::io;
use std::pin::pin;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use weirmq_cluster::Member;
use weirmq_core::Peer;
use weirmq_wire::{FRAME_OVERHEAD_BYTES, PROTOCOL_HEADER};

use super::super::connection::{self, CLOSING_TIME};
use super::super::socket::Transport;
use super::turn_away::{self, ANSWER_TIME, LEADER_CHANGED, close_frame};
use crate::node::CurrentNode;
use crate::route::{self, Client, Relay, Route};

/// A buffer grows from this to that while reads fill it, and shrinks again when they do not.
const MIN_BUFFER_BYTES: usize = 1 << 10;
const MAX_BUFFER_BYTES: usize = 128 << 10;
/// The start of a method frame on channel 0, and then of `connection.close` and of its answer.
const CONNECTION_FRAME: [u8; 3] = [1, 0, 0];
const LAST_METHODS: [[u8; 4]; 2] = [[0, 10, 0, 50], [0, 10, 0, 51]];

/// Serves a client here, or relays it to the leader, or tells it that there is none.
pub(in crate::server) async fn serve_or_relay(
    member: &Member,
    current: &CurrentNode,
    stream: impl Transport,
    peer: Peer,
) {
    let tls = peer.tls.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
    let Peer { address, local, certified_user, .. } = peer.clone();
    match route::find(member, current, &Client::Amqp { address, local, tls, certified_user }).await {
        Ok(Route::Here(node)) => connection::run(&node, stream, peer, std::future::pending()).await,
        Ok(Route::Relay(Relay { leader, stream: upstream })) => {
            let ended = async {
                tokio::select! {
                    biased;
                    _ = route::until_replaced(member, &leader) => LEADER_CHANGED,
                    _ = member.stopping() => "broker forced connection closure with reason 'shutdown'",
                }
            };
            if let Err(error) = relay(stream, upstream, ended).await {
                tracing::debug!(peer = %address, "a relayed connection has ended: {error}");
            }
        }
        Err(reason) => {
            let node = current.borrow().clone();
            turn_away::refuse(&node, stream, &reason).await;
        }
    }
}

/// When `ended` gives a reason, or the leader is lost, the client is told so.
async fn relay(
    client: impl AsyncRead + AsyncWrite,
    leader: impl AsyncRead + AsyncWrite,
    ended: impl Future<Output = &'static str>,
) -> io::Result<()> {
    let ((from_client, to_client), (from_leader, to_leader)) = (tokio::io::split(client), tokio::io::split(leader));
    let mut up = pin!(send_up(from_client, to_leader));
    let mut down = pin!(send_down(from_leader, to_client, ended));
    tokio::select! {
        biased;
        ended = &mut down => {
            // Closing with unread input would reset what was last sent.
            ended?;
            tokio::time::timeout(ANSWER_TIME, up).await?
        }
        // The leader still has to carry out what the client has sent, and ends the connection then.
        _ = &mut up => down.await,
    }
}

/// Returns when the client has closed its side.
async fn send_up(mut client: impl AsyncRead + Unpin, mut leader: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut buffer = Vec::new();
    while read_more(&mut client, &mut buffer).await.is_ok() {
        if write(&mut leader, &buffer).await.is_err() {
            return tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop);
        }
        consume(&mut buffer, usize::MAX);
    }
    leader.shutdown().await
}

async fn send_down(
    mut leader: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
    ended: impl Future<Output = &'static str>,
) -> io::Result<()> {
    let (mut buffer, mut ended, mut has_closed) = (Vec::new(), pin!(ended), false);
    let reason = loop {
        tokio::select! {
            biased;
            reason = &mut ended => break reason,
            read = read_more(&mut leader, &mut buffer) => match read {
                Ok(()) => {}
                Err(_) if has_closed => return tokio::time::timeout(CLOSING_TIME, client.shutdown()).await?,
                Err(_) => break LEADER_CHANGED,
            },
        }
        let whole = whole_frames(&buffer);
        has_closed |= whole.closes;
        {
            let mut writing = pin!(write(&mut client, &buffer[..whole.bytes]));
            tokio::select! {
                biased;
                written = &mut writing => written?,
                reason = &mut ended => break tokio::time::timeout(CLOSING_TIME, writing).await?.map(|()| reason)?,
            }
        }
        consume(&mut buffer, whole.bytes);
    };
    let last = if has_closed { Vec::new() } else { close_frame(reason) };
    tokio::time::timeout(CLOSING_TIME, write(&mut client, &last)).await?
}

struct WholeFrames {
    bytes: usize,
    /// Whether the leader ends the connection with one of them.
    closes: bool,
}

/// Those at the start of `buffer`.
fn whole_frames(buffer: &[u8]) -> WholeFrames {
    // That is the answer to a client that speaks another protocol.
    if buffer.starts_with(&PROTOCOL_HEADER[..]) {
        return WholeFrames { bytes: buffer.len(), closes: true };
    }
    let mut whole = WholeFrames { bytes: 0, closes: false };
    while let Some((start, rest)) = buffer[whole.bytes..].split_first_chunk::<3>()
        && let Some((length, payload)) = rest.split_first_chunk()
        && let length = u32::from_be_bytes(*length) as usize
        && payload.len() > length
    {
        whole.closes |= *start == CONNECTION_FRAME && LAST_METHODS.iter().any(|method| payload.starts_with(method));
        whole.bytes += length + FRAME_OVERHEAD_BYTES;
    }
    whole
}

/// Appends all that has arrived and fits, and fails at the end of the stream. Cancelling this loses nothing.
async fn read_more(stream: &mut (impl AsyncRead + Unpin), buffer: &mut Vec<u8>) -> io::Result<()> {
    buffer.reserve(MIN_BUFFER_BYTES);
    if stream.read_buf(buffer).await? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // TLS hands over a record at a time, and each would cost a write of its own.
    while buffer.len() < MAX_BUFFER_BYTES && matches!(stream.read_buf(buffer).now_or_never(), Some(Ok(1..))) {}
    Ok(())
}

/// Removes up to so many bytes from the front.
fn consume(buffer: &mut Vec<u8>, bytes: usize) {
    let was_little_used = buffer.len() < buffer.capacity() / 8;
    buffer.drain(..bytes.min(buffer.len()));
    if was_little_used {
        buffer.shrink_to(MIN_BUFFER_BYTES.max(buffer.capacity() / 4));
    }
}

async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}
