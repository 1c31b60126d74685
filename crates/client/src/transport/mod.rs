//! The stream under a lapin connection, which [escapes](text) what lapin could not parse.
//!
//! Without it, one message with a binary `correlation_id` fails the connection again and again, and each time spends an
//! attempt of every message that was prefetched with it.

mod text;

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use async_rs::traits::Reactor;
use async_rs::util::RuntimeParts;
use async_rs::{Runtime, Tokio};
use futures_util::{AsyncRead, AsyncWrite, Stream};
use lapin::tcp::{AMQPUriTcpExt, AsyncTcpStream, OwnedTLSConfig};
use lapin::uri::AMQPUri;
use lapin::{Connection, ConnectionProperties};

const READ_BYTES: usize = 64 << 10;

type Socket = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

pub(crate) async fn connect(uri: AMQPUri, tls: OwnedTLSConfig) -> lapin::Result<Connection> {
    let tokio = Tokio::current();
    let runtime = Runtime::new(RuntimeParts::new(tokio.clone(), EscapingReactor(tokio.clone())));
    let dial = async move |uri: AMQPUri, _| {
        let socket = uri.connect_with_config_async(tls.as_ref(), &Runtime::new(tokio.clone())).await?;
        Ok(AsyncTcpStream::Plain(EscapingStream::new(socket)))
    };
    Connection::connector(uri, runtime, dial, ConnectionProperties::default()).await
}

/// lapin takes the type of its stream from a reactor. This one is tokio's in all else.
#[derive(Clone, Debug)]
struct EscapingReactor(Tokio);

impl Reactor for EscapingReactor {
    type TcpStream = EscapingStream;
    type Sleep = <Tokio as Reactor>::Sleep;

    /// The trait's bound for other handles is private to its crate, and lapin registers none.
    fn register<H>(&self, _: H) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<EscapingStream, _>(io::ErrorKind::Unsupported.into())
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, duration: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(duration)
    }

    fn tcp_connect_addr(
        &self,
        address: SocketAddr,
    ) -> impl Future<Output = io::Result<EscapingStream>> + Send + 'static {
        let socket = self.0.tcp_connect_addr(address);
        async move { Ok(EscapingStream::new(AsyncTcpStream::Plain(socket.await?))) }
    }
}

struct EscapingStream {
    socket: Socket,
    /// Its first `received_bytes` have come from the socket, and are not a whole frame yet.
    input: Vec<u8>,
    received_bytes: usize,
    /// Whole frames, of which lapin has read `given_bytes`.
    frames: Vec<u8>,
    given_bytes: usize,
}

impl EscapingStream {
    fn new(socket: Socket) -> Self {
        Self { socket, input: Vec::new(), received_bytes: 0, frames: Vec::new(), given_bytes: 0 }
    }
}

impl AsyncRead for EscapingStream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut [u8]) -> Poll<io::Result<usize>> {
        let Self { socket, input, received_bytes, frames, given_bytes } = self.get_mut();
        while *given_bytes == frames.len() {
            input.resize(input.len().max(*received_bytes + READ_BYTES), 0);
            match ready!(Pin::new(&mut *socket).poll_read(context, &mut input[*received_bytes..]))? {
                0 => return Poll::Ready(Ok(0)),
                count => *received_bytes += count,
            }
            frames.clear();
            *given_bytes = 0;
            let used_bytes = text::escape_frames(&input[..*received_bytes], frames);
            input.copy_within(used_bytes..*received_bytes, 0);
            *received_bytes -= used_bytes;
        }
        let count = out.len().min(frames.len() - *given_bytes);
        out[..count].copy_from_slice(&frames[*given_bytes..][..count]);
        *given_bytes += count;
        Poll::Ready(Ok(count))
    }
}

impl AsyncWrite for EscapingStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, pieces)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(context)
    }
}
