//! From what a connection has to send to the bytes for its socket. This needs no lock.

use std::ops::Range;

use smallvec::SmallVec;
use weirmq_wire::{
    Deliver, FRAME_MIN_BYTES, FRAME_OVERHEAD_BYTES, Short, write_body, write_content_header, write_hollow_body_frame,
};

use crate::message::Message;
use crate::queue::Stamp;

/// A body this large is sent from where it lies, which costs less than copying it.
const SPLICE_BYTES: usize = 4 << 10;
/// About what the three frames of a delivery add to its message and its consumer's tag.
const FRAMING_BYTES: usize = 40;

/// Frames, and between them messages that are yet to be [encoded](Self::encode).
#[doc(hidden)]
#[derive(Default)]
pub struct Outgoing {
    pub(super) frames: Vec<u8>,
    contents: Vec<Content>,
    /// The tags of the consumers that get them.
    consumer_tags: SmallVec<[u8; 64]>,
    /// About how many bytes they come to, and how many of those are spliced.
    content_bytes: usize,
    spliced_bytes: usize,
    pub(super) frame_max: u32,
}

/// A message that belongs at an offset of the frames.
struct Content {
    at: usize,
    channel: u16,
    message: Message,
    stamp: Option<Stamp>,
    /// Any other method that carries a message is among the frames.
    deliver: Option<DeliverMethod>,
}

struct DeliverMethod {
    consumer_tag: Range<u32>,
    delivery_tag: u64,
    redelivered: bool,
}

/// What `basic.deliver` says beside the message.
#[derive(Clone, Copy)]
pub(super) struct Addressing<'a> {
    pub(super) consumer_tag: &'a [u8],
    pub(super) delivery_tag: u64,
    pub(super) redelivered: bool,
}

impl Addressing<'_> {
    #[inline(always)]
    fn write_method(self, frames: &mut Vec<u8>, channel: u16, message: &Message) {
        let Self { consumer_tag, delivery_tag, redelivered } = self;
        let (exchange, routing_key) = (Short(message.exchange()), Short(message.routing_key()));
        Deliver { consumer_tag: Short(consumer_tag), delivery_tag, redelivered, exchange, routing_key }
            .write_frame(frames, channel);
    }
}

impl Outgoing {
    /// About how many bytes it comes to.
    #[inline]
    pub fn len(&self) -> usize {
        self.frames.len() + self.content_bytes
    }

    /// Whether there is nothing to send.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn message_count(&self) -> usize {
        self.contents.len()
    }

    /// Appends a message, which is a delivery if it has `addressing`. So many messages are `expected` in all.
    #[inline]
    pub(super) fn push(
        &mut self,
        channel: u16,
        addressing: Option<Addressing<'_>>,
        message: Message,
        stamp: Option<Stamp>,
        expected: usize,
    ) {
        let deliver = addressing.map(|Addressing { consumer_tag, delivery_tag, redelivered }| {
            if !self.consumer_tags.ends_with(consumer_tag) {
                self.consumer_tags.extend_from_slice(consumer_tag);
            }
            self.content_bytes += consumer_tag.len();
            let end = self.consumer_tags.len() as u32;
            DeliverMethod { consumer_tag: end - consumer_tag.len() as u32..end, delivery_tag, redelivered }
        });
        self.content_bytes += message.as_stored().len() + FRAMING_BYTES;
        if message.body().len() >= SPLICE_BYTES {
            self.spliced_bytes += message.body().len();
        }
        if self.contents.capacity() == 0 {
            self.contents.reserve_exact(expected + 1);
        }
        self.contents.push(Content { at: self.frames.len(), channel, message, stamp, deliver });
    }

    /// Makes frames of the messages.
    pub fn encode(self) -> Output {
        if self.contents.is_empty() {
            return self.frames.into();
        }
        let mut output = Output::from(Vec::with_capacity(self.len() - self.spliced_bytes));
        let mut copied = 0;
        for Content { at, channel, message, stamp, deliver } in self.contents {
            if at > copied {
                output.bytes.extend_from_slice(&self.frames[copied..at]);
                copied = at;
            }
            if let Some(DeliverMethod { consumer_tag, delivery_tag, redelivered }) = deliver {
                let consumer_tag = &self.consumer_tags[consumer_tag.start as usize..consumer_tag.end as usize];
                let addressing = Addressing { consumer_tag, delivery_tag, redelivered };
                addressing.write_method(&mut output.bytes, channel, &message);
            }
            output.write_content(channel, &message, stamp, self.frame_max);
        }
        output.bytes.extend_from_slice(&self.frames[copied..]);
        output
    }
}

/// Appends the frames of a delivery whose body fits the smallest frame.
#[inline(always)]
pub(super) fn write_small_delivery(frames: &mut Vec<u8>, channel: u16, addressing: Addressing<'_>, message: &Message) {
    let body = message.body();
    addressing.write_method(frames, channel, message);
    write_content_header(frames, channel, body.len(), message.encoded_properties());
    write_body(frames, channel, body, FRAME_MIN_BYTES);
}

/// Frames for a socket.
#[derive(Default)]
pub struct Output {
    bytes: Vec<u8>,
    splices: Vec<Splice>,
    spliced_bytes: usize,
}

/// A piece of a body that belongs at an offset.
struct Splice {
    at: usize,
    message: Message,
    piece: Range<usize>,
}

impl Output {
    /// How many bytes there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.spliced_bytes
    }

    /// Whether there is nothing to send.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The bytes, in order.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].into_iter().chain(self.splices.iter().map(|splice| splice.at));
        let spliced = self.splices.iter().zip(starts).flat_map(|(Splice { at, message, piece }, start)| {
            [&self.bytes[start..*at], &message.body()[piece.clone()]]
        });
        spliced.chain([&self.bytes[self.splices.last().map_or(0, |splice| splice.at)..]])
    }

    /// The frames of a message, after the method that carries it.
    #[inline(always)]
    fn write_content(&mut self, channel: u16, message: &Message, stamp: Option<Stamp>, frame_max: u32) {
        let body = message.body();
        match stamp {
            None => write_content_header(&mut self.bytes, channel, body.len(), message.encoded_properties()),
            Some(stamp) => {
                write_content_header(&mut self.bytes, channel, body.len(), &stamped_properties(message, stamp))
            }
        }
        if body.len() < SPLICE_BYTES {
            write_body(&mut self.bytes, channel, body, frame_max)
        } else {
            self.splice(channel, message, frame_max)
        }
    }

    #[inline(never)]
    fn splice(&mut self, channel: u16, message: &Message, frame_max: u32) {
        let (body_bytes, piece_bytes) = (message.body().len(), frame_max as usize - FRAME_OVERHEAD_BYTES);
        for start in (0..body_bytes).step_by(piece_bytes) {
            let piece = start..body_bytes.min(start + piece_bytes);
            let at = write_hollow_body_frame(&mut self.bytes, channel, piece.len());
            self.splices.push(Splice { at, message: message.clone(), piece });
        }
        self.spliced_bytes += body_bytes;
    }
}

/// The encoded properties of a message, with one more header.
#[inline(never)]
fn stamped_properties(message: &Message, stamp: Stamp) -> Vec<u8> {
    let (headers, mut properties, mut encoded) =
        (stamp.headers_of(message), message.properties(), Vec::with_capacity(message.encoded_properties().len() + 32));
    properties.headers = Some(headers.as_table());
    properties.encode(&mut encoded);
    encoded
}

impl From<Vec<u8>> for Output {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}
