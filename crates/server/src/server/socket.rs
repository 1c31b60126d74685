//! Reading and writing one AMQP socket, with no buffer of its own while it is idle.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::sockopt::{set_socket_recv_buffer_size, socket_recv_buffer_size};
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use weirmq_core::{Intake, Output};

use crate::tls::TlsStream;

const READ_BYTES: usize = 128 << 10;
/// While memory is short, so that what many connections have read and cannot pass on stays small.
const SPARING_READ_BYTES: usize = 4 << 10;
/// What the kernel may at least hold for a publisher that has had to wait for memory.
const WAITING_RECEIVE_BYTES: usize = 512 << 10;
/// Well within every system's `IOV_MAX`.
const MAX_SLICES: usize = 256;

thread_local! {
    /// Messages are copied out of it before the next socket is read.
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// TCP, with or without TLS.
pub(super) trait Transport: AsyncRead + AsyncWrite + Unpin {
    fn tcp(&self) -> &TcpStream;
}

impl Transport for TcpStream {
    fn tcp(&self) -> &TcpStream {
        self
    }
}

impl Transport for TlsStream {
    fn tcp(&self) -> &TcpStream {
        self.get_ref().0
    }
}

impl Transport for weirmq_cluster::AcceptedPeer {
    fn tcp(&self) -> &TcpStream {
        self.get_ref().0.socket()
    }
}

pub(super) struct Socket<S> {
    stream: S,
    /// What the intake has yet to take: nearly always a part of one frame, or nothing.
    unread: Vec<u8>,
    output: Output,
    written: usize,
    /// Since it was accepted.
    read_bytes: u64,
    sent_bytes: u64,
    is_receive_buffer_fixed: bool,
    /// Why the input has ended, until the commands that came before have been carried out.
    read_error: Option<io::Error>,
}

impl<S: Transport> Socket<S> {
    pub(super) fn new(stream: S) -> Self {
        Self {
            stream,
            unread: Vec::new(),
            output: Output::default(),
            written: 0,
            read_bytes: 0,
            sent_bytes: 0,
            is_receive_buffer_fixed: false,
            read_error: None,
        }
    }

    pub(super) fn sent_bytes(&self) -> u64 {
        self.sent_bytes
    }

    /// The bytes that have passed, in either direction.
    pub(super) fn traffic_bytes(&self) -> u64 {
        self.read_bytes + self.sent_bytes
    }

    /// Whether the client has closed its side, however much of what it sent is unread.
    pub(super) fn has_hung_up(&self) -> bool {
        #[cfg(target_os = "linux")]
        let hang_up = PollFlags::RDHUP;
        #[cfg(not(target_os = "linux"))]
        let hang_up = PollFlags::HUP;
        let at_once = Timespec::default();
        rustix::event::poll(&mut [PollFd::new(self.stream.tcp(), hang_up)], Some(&at_once)).is_ok_and(|ready| ready > 0)
    }

    /// Stops the kernel from growing the receive buffer. It grows by megabytes while a large body is read, and a
    /// crowd that takes turns would keep all of theirs full, until the kernel drops what they send.
    pub(super) fn fix_receive_buffer(&mut self) {
        if !std::mem::replace(&mut self.is_receive_buffer_fixed, true) {
            // A smaller one would drop what the client has been invited to send. Linux doubles what it is given.
            let bytes = socket_recv_buffer_size(self.stream.tcp()).unwrap_or(0).max(WAITING_RECEIVE_BYTES);
            // The connection works without it.
            let _ = set_socket_recv_buffer_size(self.stream.tcp(), bytes / 2);
        }
    }

    /// Feeds the intake. It is ready when anything has come, even a heartbeat or a part of a frame.
    pub(super) fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        intake: &mut Intake,
        is_memory_short: bool,
    ) -> Poll<io::Result<()>> {
        let result = match self.read_error.take() {
            Some(error) => Err(error),
            None => ready!(self.poll_feed(context, intake, is_memory_short)),
        };
        if result.is_err() && intake.is_reading_on() {
            self.read_error = result.err();
            // The broker wakes the task when the ids have come.
            return Poll::Pending;
        }
        Poll::Ready(result)
    }

    fn poll_feed(
        &mut self,
        context: &mut Context<'_>,
        intake: &mut Intake,
        is_memory_short: bool,
    ) -> Poll<io::Result<()>> {
        let taken = if self.unread.is_empty() { 0 } else { intake.feed(&self.unread) };
        if taken > 0 {
            self.unread = self.unread.split_off(taken);
            return Poll::Ready(Ok(()));
        }
        BUFFER.with_borrow_mut(|buffer| {
            let start = self.unread.len();
            if buffer.len() < start + READ_BYTES {
                buffer.resize(start + READ_BYTES, 0);
            }
            let most = if is_memory_short && !intake.has_share() { SPARING_READ_BYTES } else { READ_BYTES };
            let mut fresh = ReadBuf::new(&mut buffer[start..start + most]);
            ready!(Pin::new(&mut self.stream).poll_read(context, &mut fresh))?;
            let end = start + fresh.filled().len();
            if end == start {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            self.read_bytes += (end - start) as u64;
            buffer[..start].copy_from_slice(&self.unread);
            self.unread = buffer[intake.feed(&buffer[..end])..end].to_vec();
            Poll::Ready(Ok(()))
        })
    }

    pub(super) fn is_writing(&self) -> bool {
        !self.output.is_empty()
    }

    /// Only while it is not [writing](Self::is_writing).
    pub(super) fn send(&mut self, output: Output) {
        (self.output, self.written) = (output, 0);
    }

    /// Drops what has yet to be written, in favour of `last`. Returns false if that would split a frame.
    pub(super) fn send_instead(&mut self, last: Vec<u8>) -> bool {
        let is_between_frames = self.written == 0 || self.written == self.output.len();
        self.send(if is_between_frames { last.into() } else { Output::default() });
        is_between_frames
    }

    /// It is ready when all has been written.
    pub(super) fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.output.len() {
            let mut skip = self.written;
            let unwritten = self.output.slices().map(|slice| {
                let done = skip.min(slice.len());
                skip -= done;
                IoSlice::new(&slice[done..])
            });
            let slices: SmallVec<[_; 4]> = unwritten.filter(|slice| !slice.is_empty()).take(MAX_SLICES).collect();
            let stream = Pin::new(&mut self.stream);
            match ready!(if let [only] = &slices[..] {
                stream.poll_write(context, only)
            } else {
                stream.poll_write_vectored(context, &slices)
            })? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => {
                    self.written += written;
                    self.sent_bytes += written as u64;
                }
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.send(Output::default());
        Poll::Ready(Ok(()))
    }

    /// Writes what is left, and waits for the client to end its side.
    pub(super) async fn await_end(&mut self) -> io::Result<()> {
        std::future::poll_fn(|context| self.poll_write(context)).await?;
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await.map(drop)
    }

    /// Ends our side, and reads to the end of the other. Closing with unread input would reset what was last sent.
    pub(super) async fn finish(mut self) -> io::Result<()> {
        std::future::poll_fn(|context| self.poll_write(context)).await?;
        tokio::io::AsyncWriteExt::shutdown(&mut self.stream).await?;
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_fixed_receive_buffer_does_not_grow_with_a_fast_sender() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut socket = Socket::new(listener.accept().await.unwrap().0);
        socket.fix_receive_buffer();

        let (sent, mut received) = (vec![7; 32 << 20], vec![0; 32 << 20]);
        tokio::try_join!(client.write_all(&sent), socket.stream.read_exact(&mut received)).unwrap();
        assert!(socket_recv_buffer_size(&socket.stream).unwrap() <= WAITING_RECEIVE_BYTES);
    }
}
