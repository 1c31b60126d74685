//! What can go wrong in a call to the library.

use std::time::Duration;

/// The result of a call to the library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL, name or option cannot be used. The text says which and why.
    #[error("{0}")]
    Invalid(String),
    /// The call needs WeirMQ, and the broker is another product.
    #[error("{feature} needs WeirMQ, and this broker is {product}")]
    Unsupported {
        /// What was asked for.
        feature: String,
        /// What the broker calls itself.
        product: String,
    },
    /// The broker could not be reached, or refused a command.
    #[error(transparent)]
    Amqp(#[from] lapin::Error),
    /// The broker did not finish the handshake in time.
    #[error("the broker did not answer within {0:?}")]
    TimedOut(Duration),
    /// The broker refused a cancellation.
    #[error("the broker refused the cancellation: {0}")]
    Refused(String),
    /// A value could not be written as JSON, or a body read as JSON.
    #[error("invalid JSON: {0}")]
    Json(serde_json::Error),
    /// The publisher was closed, or its runtime shut down.
    #[error("the publisher is closed")]
    Closed,
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Amqp(error.into())
    }
}

/// The broker's words, if it turned a command down. Anything else is a fault of the connection.
pub(crate) fn refusal(error: &lapin::Error) -> Option<String> {
    const CONNECTION_FORCED: u16 = 320;
    const INTERNAL_ERROR: u16 = 541;
    match error.kind() {
        lapin::ErrorKind::ProtocolError(reply) if !matches!(reply.get_id(), CONNECTION_FORCED | INTERNAL_ERROR) => {
            Some(reply.get_message().to_string())
        }
        _ => None,
    }
}
