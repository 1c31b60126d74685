//! What can be wrong with bytes from a peer.

use crate::{MAX_TABLE_DEPTH, MethodId};

/// Why some bytes are not AMQP 0-9-1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says it")]
pub enum DecodeError {
    #[error("a field runs past the end of its frame")]
    Truncated,
    #[error("a frame has bytes after its last field")]
    TrailingBytes,
    #[error("malformed UTF-8 in a short string")]
    NotUtf8,
    #[error("unknown frame type {0}")]
    UnknownFrameType(u8),
    #[error("a frame of {size} bytes is over frame_max, which is {limit}")]
    FrameTooLarge { size: u32, limit: u32 },
    #[error("a frame ends in {0:#04x}, not in 0xce")]
    BadFrameEnd(u8),
    #[error("unknown method {}/{}", .0.class, .0.method)]
    UnknownMethod(MethodId),
    #[error("unknown field type {0:#04x} in a table")]
    UnknownFieldType(u8),
    #[error("tables and arrays nest deeper than the limit of {MAX_TABLE_DEPTH}")]
    TooDeep,
}
