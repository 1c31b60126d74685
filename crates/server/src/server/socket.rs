//! Reading and writing one AMQP socket, with no buffer of its own while it is idle.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use weirmq_core::{Intake, Output};

const READ_BYTES: usize = 128 << 10;
/// Well within every system's `IOV_MAX`.
const MAX_SLICES: usize = 256;

thread_local! {
    /// Messages are copied out of it before the next socket is read.
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Socket<S> {
    stream: S,
    /// What the intake has yet to take: nearly always a part of one frame, or nothing.
    unread: Vec<u8>,
    output: Output,
    written: usize,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Socket<S> {
    pub(super) fn new(stream: S) -> Self {
        Self { stream, unread: Vec::new(), output: Output::default(), written: 0 }
    }

    /// Feeds the intake. It is ready when anything has come, even a heartbeat or a part of a frame.
    pub(super) fn poll_read(&mut self, context: &mut Context<'_>, intake: &mut Intake) -> Poll<io::Result<()>> {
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
            let mut fresh = ReadBuf::new(&mut buffer[start..start + READ_BYTES]);
            ready!(Pin::new(&mut self.stream).poll_read(context, &mut fresh))?;
            let end = start + fresh.filled().len();
            if end == start {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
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
                written => self.written += written,
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.send(Output::default());
        Poll::Ready(Ok(()))
    }

    /// Ends our side, and reads to the end of the other. Closing with unread input would reset what was last sent.
    pub(super) async fn finish(mut self) -> io::Result<()> {
        std::future::poll_fn(|context| self.poll_write(context)).await?;
        tokio::io::AsyncWriteExt::shutdown(&mut self.stream).await?;
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await.map(drop)
    }
}
