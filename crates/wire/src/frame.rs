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
pub(crate) const FRAME_END: u8 = 0xCE;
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
    #[inline(always)]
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

/// A body frame that is read in pieces, as it arrives.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct PartialBody {
    /// The frame's channel.
    pub channel: u16,
    /// What is left of its payload. The last byte is given out only with the end octet, so this is never zero.
    pub missing_bytes: usize,
}

impl PartialBody {
    /// The body frame whose head begins `bytes`, with what follows that head.
    pub fn begin(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (&[kind, c0, c1, s0, s1, s2, s3], rest) = bytes.split_first_chunk()?;
        let (channel, missing_bytes) = (u16::from_be_bytes([c0, c1]), u32::from_be_bytes([s0, s1, s2, s3]) as usize);
        (kind == FrameKind::Body as u8 && missing_bytes > 0).then_some((Self { channel, missing_bytes }, rest))
    }

    /// Takes the next piece off the front of `bytes`. Returns it as a frame, with what is left to be read.
    pub fn take<'a>(self, bytes: &mut &'a [u8]) -> Result<(Frame<'a>, Option<Self>), DecodeError> {
        let (payload, rest, left) = match bytes.split_at_checked(self.missing_bytes) {
            Some((payload, [FRAME_END, rest @ ..])) => (payload, rest, None),
            Some((_, [other, ..])) => return Err(DecodeError::BadFrameEnd(*other)),
            _ => {
                let (payload, rest) = bytes.split_at(bytes.len().min(self.missing_bytes - 1));
                (payload, rest, Some(Self { missing_bytes: self.missing_bytes - payload.len(), ..self }))
            }
        };
        *bytes = rest;
        Ok((Frame { kind: FrameKind::Body, channel: self.channel, payload }, left))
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
    #[inline(always)]
    pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(payload);
        let (class, _weight, body_bytes) = (reader.read()?, reader.read::<u16>()?, reader.read()?);
        Ok(Self { class, body_bytes, properties: reader.rest() })
    }
}

/// Appends a header frame with properties that are already encoded.
#[inline(always)]
pub fn write_content_header(out: &mut Vec<u8>, channel: u16, body_bytes: usize, properties: &[u8]) {
    let [h0, h1, h2, h3, h4, h5, h6] = frame_head(FrameKind::Header, channel, 12 + properties.len());
    out.extend_from_slice(&[h0, h1, h2, h3, h4, h5, h6, 0, BASIC_CLASS, 0, 0]);
    out.extend_from_slice(&(body_bytes as u64).to_be_bytes());
    out.extend_from_slice(properties);
    out.push(FRAME_END);
}

/// Appends `body` as frames of at most `frame_max` bytes, which must be at least [`FRAME_MIN_BYTES`].
#[inline(always)]
pub fn write_body(out: &mut Vec<u8>, channel: u16, body: &[u8], frame_max: u32) {
    for piece in body.chunks(frame_max as usize - FRAME_OVERHEAD_BYTES) {
        out.extend_from_slice(&frame_head(FrameKind::Body, channel, piece.len()));
        out.extend_from_slice(piece);
        out.push(FRAME_END);
    }
}

/// Appends a body frame without its `payload_bytes`, and returns the offset at which the writer has to send those.
pub fn write_hollow_body_frame(out: &mut Vec<u8>, channel: u16, payload_bytes: usize) -> usize {
    out.extend_from_slice(&frame_head(FrameKind::Body, channel, payload_bytes));
    out.push(FRAME_END);
    out.len() - 1
}

/// Appends a method frame, whose size is known only once `payload` has written it.
#[inline(always)]
pub(crate) fn write_method_frame(out: &mut Vec<u8>, channel: u16, payload: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(&[0; HEAD_BYTES]);
    let start = out.len();
    payload(out);
    let head = frame_head(FrameKind::Method, channel, out.len() - start);
    out[start - HEAD_BYTES..start].copy_from_slice(&head);
    out.push(FRAME_END);
}

#[inline(always)]
pub(crate) fn frame_head(kind: FrameKind, channel: u16, payload_bytes: usize) -> [u8; HEAD_BYTES] {
    let ([c0, c1], [s0, s1, s2, s3]) = (channel.to_be_bytes(), (payload_bytes as u32).to_be_bytes());
    [kind as u8, c0, c1, s0, s1, s2, s3]
}
