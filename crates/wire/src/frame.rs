//! Frames: the envelope around methods, content headers and bodies.

use crate::DecodeError;
use crate::field::Reader;

/// What a client sends first.
pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\0\0\x09\x01";
/// A whole heartbeat frame.
pub const HEARTBEAT_FRAME: [u8; 8] = [FrameKind::Heartbeat as u8, 0, 0, 0, 0, 0, 0, FRAME_END];
/// The bytes of a frame that are not its payload.
pub const FRAME_OVERHEAD_BYTES: usize = HEAD_BYTES + 1;
/// The smallest `frame_max` that the specification lets peers agree on.
pub const FRAME_MIN_BYTES: u32 = 4096;

const HEAD_BYTES: usize = 7;
const FRAME_END: u8 = 0xCE;
const BASIC_CLASS: u8 = 60;

/// What a frame carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// A [`Method`](crate::Method).
    Method = 1,
    /// A [`ContentHeader`].
    Header = 2,
    /// A piece of a message's body.
    Body = 3,
    /// Nothing: the peer is alive.
    Heartbeat = 8,
}

/// One frame, its payload still encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// How to read the payload.
    pub kind: FrameKind,
    /// Zero for the connection itself.
    pub channel: u16,
    /// Everything between the frame's head and its end octet.
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the front of `bytes`, or `None` until all of it is there.
    ///
    /// An oversized frame is refused from its head alone. Like RabbitMQ, this applies `frame_max` to the
    /// payload, because some clients forget the overhead.
    #[inline]
    pub fn parse(bytes: &'a [u8], frame_max: u32) -> Result<Option<Self>, DecodeError> {
        let Some((&[kind, c0, c1, s0, s1, s2, s3], rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(DecodeError::UnknownFrameType(other)),
        };
        let size = u32::from_be_bytes([s0, s1, s2, s3]);
        if size > frame_max {
            return Err(DecodeError::FrameTooLarge { size, limit: frame_max });
        }
        match rest.split_at_checked(size as usize) {
            Some((payload, [FRAME_END, ..])) => Ok(Some(Self { kind, channel: u16::from_be_bytes([c0, c1]), payload })),
            Some((_, [other, ..])) => Err(DecodeError::BadFrameEnd(*other)),
            _ => Ok(None),
        }
    }

    /// How many bytes the frame takes on the wire.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD_BYTES
    }
}

/// The frame that stands between a publish or a delivery and its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    /// The class of the method that it follows.
    pub class: u16,
    /// The sum of the body frames that follow.
    pub body_bytes: u64,
    /// Encoded [`Properties`](crate::Properties), not yet validated.
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    /// Reads the payload of a header frame.
    #[inline]
    pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(payload);
        let (class, _weight, body_bytes) = (reader.read()?, reader.read::<u16>()?, reader.read()?);
        Ok(Self { class, body_bytes, properties: reader.rest() })
    }
}

/// Appends a header frame with properties that are already encoded.
#[inline]
pub fn write_content_header(out: &mut Vec<u8>, channel: u16, body_bytes: usize, properties: &[u8]) {
    write_frame(out, FrameKind::Header, channel, |out| {
        out.extend_from_slice(&[0, BASIC_CLASS, 0, 0]);
        out.extend_from_slice(&(body_bytes as u64).to_be_bytes());
        out.extend_from_slice(properties);
    });
}

/// Appends `body` as frames of at most `frame_max` bytes, which must be at least [`FRAME_MIN_BYTES`].
#[inline]
pub fn write_body(out: &mut Vec<u8>, channel: u16, body: &[u8], frame_max: u32) {
    for piece in body.chunks(frame_max as usize - FRAME_OVERHEAD_BYTES) {
        write_frame(out, FrameKind::Body, channel, |out| out.extend_from_slice(piece));
    }
}

/// Appends a body frame without its `payload_bytes`, and returns the offset at which the writer has to send those.
pub fn write_hollow_body_frame(out: &mut Vec<u8>, channel: u16, payload_bytes: usize) -> usize {
    write_frame(out, FrameKind::Body, channel, |_| {});
    let gap = out.len() - 1;
    out[gap - 4..gap].copy_from_slice(&(payload_bytes as u32).to_be_bytes());
    gap
}

#[inline(always)]
pub(crate) fn write_frame(out: &mut Vec<u8>, kind: FrameKind, channel: u16, payload: impl FnOnce(&mut Vec<u8>)) {
    let [c0, c1] = channel.to_be_bytes();
    out.extend_from_slice(&[kind as u8, c0, c1, 0, 0, 0, 0]);
    let start = out.len();
    payload(out);
    let size = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&size.to_be_bytes());
    out.push(FRAME_END);
}
