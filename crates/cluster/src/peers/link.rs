//! Messages on a stream: each is its length and its postcard.

use std::io::{self, IoSlice};
use std::time::Duration;

use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use crate::encoded::Encoded;
use crate::entry::malformed;
use crate::host::Stream;

/// Twice what a read of the log can come to.
const MAX_MESSAGE_BYTES: usize = 4 << 20;

pub(crate) struct Link<S = Box<dyn Stream>> {
    frames: FramedRead<S, LengthDelimitedCodec>,
}

impl<S: Stream> Link<S> {
    pub(super) fn new(stream: S) -> Self {
        let frames = LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE_BYTES).new_read(stream);
        Self { frames }
    }

    /// The other side must not have sent more than has been received.
    pub(crate) fn into_stream(self) -> S {
        self.frames.into_inner()
    }

    /// Cancelling this leaves half a message, so the link must then be dropped.
    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut encoded = Encoded::default();
        encoded.push(message);
        self.send_encoded(&encoded).await
    }

    /// The same for a message in pieces.
    pub(super) async fn send_encoded(&mut self, message: &Encoded) -> io::Result<()> {
        let (length, stream) = ((message.len() as u32).to_be_bytes(), self.frames.get_mut());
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
