//! What a connection has yet to send.

use std::ops::Range;

use weirmq_wire::{
    Deliver, FRAME_MIN_BYTES, FRAME_OVERHEAD_BYTES, Method, Short, write_body, write_content_header,
    write_hollow_body_frame,
};

use crate::message::Message;

/// Consumers get nothing more while this much waits, so the backlog stays in their queues.
const FULL_BYTES: usize = 256 << 10;
/// A client that has left this much unread has its commands held.
const OVERFULL_BYTES: usize = 4 * FULL_BYTES;
/// A body this large is sent from where it lies, which costs less than copying it under the lock.
const SPLICE_BYTES: usize = 4 << 10;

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
}

impl From<Vec<u8>> for Output {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

pub(crate) struct Outbox {
    output: Output,
    pub(super) frame_max: u32,
    /// An idle connection keeps no buffer, so the next one starts at the size of the last.
    last_bytes: usize,
    /// Everything that has been taken.
    pub(super) sent_bytes: u64,
}

impl Outbox {
    pub(super) fn new() -> Self {
        Self { output: Output::default(), frame_max: FRAME_MIN_BYTES, last_bytes: 0, sent_bytes: 0 }
    }

    #[inline]
    pub(super) fn bytes(&mut self) -> &mut Vec<u8> {
        if self.output.bytes.capacity() == 0 {
            self.output.bytes.reserve(self.last_bytes + self.last_bytes / 8 + 64);
        }
        &mut self.output.bytes
    }

    #[inline]
    pub(super) fn method(&mut self, channel: u16, method: Method<'_>) {
        method.write_frame(self.bytes(), channel);
    }

    #[inline]
    pub(super) fn delivery(
        &mut self,
        channel: u16,
        (consumer_tag, delivery_tag): (&str, u64),
        redelivered: bool,
        message: &Message,
    ) {
        let (exchange, routing_key) = (Short(message.exchange()), Short(message.routing_key()));
        Deliver { consumer_tag: Short(consumer_tag.as_bytes()), delivery_tag, redelivered, exchange, routing_key }
            .write_frame(self.bytes(), channel);
        self.content(channel, message);
    }

    /// The frames of a message, after the method that carries it.
    #[inline(always)]
    pub(super) fn content(&mut self, channel: u16, message: &Message) {
        let (bytes, body) = (&mut self.output.bytes, message.body());
        write_content_header(bytes, channel, body.len(), message.encoded_properties());
        if body.len() < SPLICE_BYTES {
            write_body(bytes, channel, body, self.frame_max)
        } else {
            self.splice(channel, message)
        }
    }

    #[inline(never)]
    fn splice(&mut self, channel: u16, message: &Message) {
        let (Output { bytes, splices, spliced_bytes }, body) = (&mut self.output, message.body());
        let piece_bytes = self.frame_max as usize - FRAME_OVERHEAD_BYTES;
        for start in (0..body.len()).step_by(piece_bytes) {
            let piece = start..body.len().min(start + piece_bytes);
            splices.push(Splice {
                at: write_hollow_body_frame(bytes, channel, piece.len()),
                message: message.clone(),
                piece,
            });
        }
        *spliced_bytes += body.len();
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.output.is_empty()
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.output.len() >= FULL_BYTES
    }

    #[inline]
    pub(super) fn is_overfull(&self) -> bool {
        self.output.len() >= OVERFULL_BYTES
    }

    /// Direct replies have nowhere else to wait, so they get much more room.
    pub(super) fn has_room_for_reply(&self) -> bool {
        self.output.len() < 64 * OVERFULL_BYTES
    }

    pub(super) fn take(&mut self) -> Output {
        if !self.is_empty() {
            self.last_bytes = self.output.bytes.len().min(FULL_BYTES);
            self.sent_bytes += self.output.len() as u64;
        }
        std::mem::take(&mut self.output)
    }
}
