//! AMQP 0-9-1 frames, methods, tables and properties, as RabbitMQ and its clients use them.
//!
//! Decoding borrows from the input and encoding appends to a `Vec<u8>`, so neither allocates.
//!
//! ```
//! use weirmq_wire::{Frame, Method};
//!
//! let mut bytes = Vec::new();
//! Method::BasicAck { delivery_tag: 7, multiple: true }.write_frame(&mut bytes, 1);
//!
//! let frame = Frame::parse(&bytes, 4096)?.expect("a whole frame");
//! assert_eq!(Method::decode(frame.payload)?, Method::BasicAck { delivery_tag: 7, multiple: true });
//! # Ok::<(), weirmq_wire::DecodeError>(())
//! ```

mod error;
mod field;
mod frame;
mod hot;
mod method;
mod properties;
mod reply;
mod table;
mod value;

pub use error::DecodeError;
pub use field::Short;
pub use frame::{
    ContentHeader, FRAME_MIN_BYTES, FRAME_OVERHEAD_BYTES, Frame, FrameKind, HEARTBEAT_FRAME, PROTOCOL_HEADER,
    PartialBody, write_body, write_content_header, write_hollow_body_frame,
};
pub use hot::{Deliver, Publish};
pub use method::{Method, MethodId};
pub use properties::Properties;
pub use reply::ReplyCode;
pub use table::{Array, ArrayBuf, MAX_TABLE_DEPTH, Table, TableBuf};
pub use value::Value;
