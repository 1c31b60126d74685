//! A socket that is read in large pieces, since rustls asks for 4 KiB at a time.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

const PIECE_BYTES: usize = 256 << 10;
const SPARING_PIECE_BYTES: usize = 64 << 10;

/// Unlike a `BufReader`, it holds no memory while it waits, as most relayed clients do.
pub struct ReadAhead<S> {
    socket: S,
    piece: Vec<u8>,
    taken: usize,
    piece_bytes: usize,
}

impl<S> ReadAhead<S> {
    pub(super) fn new(socket: S) -> Self {
        Self { socket, piece: Vec::new(), taken: 0, piece_bytes: PIECE_BYTES }
    }

    /// For a connection that brings no entries. Thousands of them may relay clients, and wait with a full piece.
    pub fn read_sparingly(&mut self) {
        self.piece_bytes = SPARING_PIECE_BYTES;
    }

    /// The socket itself.
    pub fn socket(&self) -> &S {
        &self.socket
    }

    /// The same, to replace it.
    pub fn socket_mut(&mut self) -> &mut S {
        &mut self.socket
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ReadAhead<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { socket, piece, taken, piece_bytes } = self.get_mut();
        if *taken == piece.len() {
            let (mut next, wanted) = (std::mem::take(piece), out.remaining());
            *taken = 0;
            if next.capacity() == 0 {
                ready!(Pin::new(socket).poll_read(context, out))?;
                // Only a read that has been filled suggests that more is waiting.
                piece.reserve(if wanted > 0 && out.remaining() == 0 { *piece_bytes } else { 0 });
                return Poll::Ready(Ok(()));
            }
            next.clear();
            ready!(pin!(socket.read_buf(&mut next)).poll(context))?;
            *piece = next;
        }
        let count = out.remaining().min(piece.len() - *taken);
        out.put_slice(&piece[*taken..][..count]);
        *taken += count;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ReadAhead<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[test]
    fn bytes_come_in_order_and_waiting_takes_no_memory() {
        let (mut near, far) = tokio::io::duplex(1 << 20);
        let mut far = ReadAhead::new(far);
        for length in [1, 4096, 4097, 3 * PIECE_BYTES + 5] {
            let sent: Vec<u8> = (0..length).map(|place| (place % 251) as u8).collect();
            near.write_all(&sent).now_or_never().unwrap().unwrap();
            let (mut received, mut chunk) = (Vec::new(), [0; 4096]);
            while let Some(count) = far.read(&mut chunk).now_or_never() {
                received.extend_from_slice(&chunk[..count.unwrap()]);
            }
            assert!(received == sent && far.piece.capacity() == 0);
        }
    }
}
