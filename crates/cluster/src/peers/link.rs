//! Messages on a stream: each is its length and its postcard.

use std::io::{self, IoSlice};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::buffers::Buffers;
use crate::encoded::Encoded;
use crate::entry::malformed;
use crate::host::Stream;

/// Twice what a read of the log can come to.
const MAX_MESSAGE_BYTES: usize = 4 << 20;

pub(crate) struct Link<S = Box<dyn Stream>> {
    stream: S,
    buffers: Buffers,
    /// What has come of the next message's length, and of that message.
    length: Vec<u8>,
    message: Vec<u8>,
}

impl<S: Stream> Link<S> {
    pub(super) fn new(stream: S) -> Self {
        Self::with_buffers(stream, Buffers::default())
    }

    pub(super) fn with_buffers(stream: S, buffers: Buffers) -> Self {
        Self { stream, buffers, length: Vec::new(), message: Vec::new() }
    }

    pub(crate) fn into_stream(self) -> S {
        self.stream
    }

    /// Cancelling this leaves half a message, so the link must then be dropped.
    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut encoded = Encoded::default();
        encoded.push(message);
        self.send_encoded(&encoded).await
    }

    /// The same for a message in pieces.
    pub(super) async fn send_encoded(&mut self, message: &Encoded) -> io::Result<()> {
        let (length, stream) = ((message.len() as u32).to_be_bytes(), &mut self.stream);
        let mut slices: Vec<_> = [&length[..]].into_iter().chain(message.pieces()).map(IoSlice::new).collect();
        let mut unsent = &mut slices[..];
        while !unsent.is_empty() {
            match stream.write_vectored(unsent).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                sent => IoSlice::advance_slices(&mut unsent, sent),
            }
        }
        stream.flush().await
    }

    /// Cancelling this loses nothing.
    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        postcard::from_bytes(&self.receive_encoded().await?).map_err(malformed)
    }

    /// The same, for the caller to decode.
    pub(super) async fn receive_encoded(&mut self) -> io::Result<Bytes> {
        fill(&mut self.stream, &mut self.length, size_of::<u32>()).await?;
        let bytes = (&self.length[..]).get_u32() as usize;
        if bytes > MAX_MESSAGE_BYTES {
            let cause = format!("it announces a message of {bytes} bytes, and the limit is {MAX_MESSAGE_BYTES}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
        } else if self.message.capacity() == 0 {
            self.message = self.buffers.take(bytes);
        }
        fill(&mut self.stream, &mut self.message, bytes).await?;
        self.length.clear();
        Ok(self.buffers.share(std::mem::take(&mut self.message)))
    }

    pub(super) async fn call<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> io::Result<T> {
        self.send(message).await?;
        self.receive().await
    }
}

/// Reads until the buffer has so many bytes.
async fn fill(stream: &mut impl Stream, buffer: &mut Vec<u8>, bytes: usize) -> io::Result<()> {
    while let missing @ 1.. = bytes - buffer.len() {
        match stream.read_buf(&mut buffer.limit(missing)).await {
            Ok(1..) => {}
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
            _ => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it has closed the connection")),
        }
    }
    Ok(())
}

/// Fails if a peer takes longer than this.
pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(no_answer()))
}

pub(super) fn no_answer() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "it does not answer")
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_receive_that_is_cancelled_at_any_byte_loses_nothing() {
        let (mut near, far) = tokio::io::duplex(64);
        let (mut link, mut received) = (Link::new(far), Vec::new());
        for byte in [0, 0, 0, 2, 7, 8, 0, 0, 0, 0, 0, 0, 0, 1, 9] {
            near.write_u8(byte).now_or_never().unwrap().unwrap();
            received.extend(link.receive_encoded().now_or_never().map(Result::unwrap));
        }
        assert_eq!(received, [&[7, 8][..], &[], &[9]]);
    }

    #[test]
    fn a_message_over_the_limit_or_cut_short_is_an_error() {
        let cause = |bytes: &[u8]| {
            let (mut near, far) = tokio::io::duplex(64);
            near.write_all(bytes).now_or_never().unwrap().unwrap();
            drop(near);
            Link::new(far).receive_encoded().now_or_never().unwrap().unwrap_err().to_string()
        };
        assert_eq!(cause(&[0, 64, 0, 1]), "it announces a message of 4194305 bytes, and the limit is 4194304");
        assert_eq!(cause(&[0, 64, 0, 0, 1]), "it has closed the connection");
    }
}
