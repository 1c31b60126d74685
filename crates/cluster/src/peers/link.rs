//! Messages on a stream: each is its length and its postcard.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::entry::{encode_into, malformed};
use crate::host::Stream;

/// Twice what a read of the log can come to.
const MAX_MESSAGE_BYTES: usize = 4 << 20;
const LENGTH_BYTES: usize = 4;

pub(crate) struct Link<S = Box<dyn Stream>> {
    frames: FramedRead<S, LengthDelimitedCodec>,
    /// The last message that was sent, for the sake of its memory.
    buffer: Vec<u8>,
}

impl<S: Stream> Link<S> {
    pub(super) fn new(stream: S) -> Self {
        let frames = LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE_BYTES).new_read(stream);
        Self { frames, buffer: Vec::new() }
    }

    /// The other side must not have sent more than has been received.
    pub(crate) fn into_stream(self) -> S {
        self.frames.into_inner()
    }

    /// Cancelling this leaves half a message, so the link must then be dropped.
    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.buffer.clear();
        self.buffer.resize(LENGTH_BYTES, 0);
        encode_into(message, &mut self.buffer);
        let length = (self.buffer.len() - LENGTH_BYTES) as u32;
        self.buffer[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
        let stream = self.frames.get_mut();
        stream.write_all(&self.buffer).await?;
        stream.flush().await
    }

    /// Cancelling this loses nothing.
    pub(super) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        match self.frames.next().await {
            Some(Ok(frame)) => postcard::from_bytes(&frame).map_err(malformed),
            Some(Err(error)) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it has closed the connection")),
        }
    }

    pub(super) async fn call<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> io::Result<T> {
        self.send(message).await?;
        self.receive().await
    }
}

/// Fails if a peer takes longer than this.
pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(no_answer()))
}

pub(super) fn no_answer() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "it does not answer")
}
