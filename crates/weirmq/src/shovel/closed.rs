//! The error for a broker's `channel.close` or `connection.close`, and what it means for a move.

use weirmq_wire::ReplyCode;

/// The broker has closed a channel, or the connection.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub(crate) struct Closed {
    pub(super) code: u16,
    pub(super) text: String,
    pub(super) is_connection: bool,
}

impl Closed {
    /// Whether `error` is a close with this code.
    pub(crate) fn with(error: &anyhow::Error, code: ReplyCode) -> bool {
        error.downcast_ref::<Self>().is_some_and(|closed| closed.code == code as u16)
    }

    /// Whether the broker turned a command down, and so would again. Anything else is a fault of the connection.
    pub(crate) fn is_refusal(error: &anyhow::Error) -> bool {
        let is_passing = [ReplyCode::ConnectionForced, ReplyCode::InternalError].map(|code| Self::with(error, code));
        error.is::<Self>() && !is_passing.contains(&true)
    }

    /// Whether the connection is still there after `error`.
    pub(crate) fn is_of_channel(error: &anyhow::Error) -> bool {
        error.downcast_ref::<Self>().is_some_and(|closed| !closed.is_connection)
    }

    /// RabbitMQ answers 404 for a queue whose node is down too, and that one may be full of messages.
    pub(crate) fn is_missing_queue(error: &anyhow::Error) -> bool {
        Self::with(error, ReplyCode::NotFound) && error.root_cause().to_string().contains("no queue")
    }
}
