//! What a connection has yet to send, and whether it can take more.

use weirmq_wire::{FRAME_MIN_BYTES, Method};

use super::output::{Addressing, Outgoing, write_small_delivery};
use crate::context::Context;
use crate::message::Message;
use crate::queue::Stamp;

/// Consumers get nothing more while this much waits, so the backlog stays in their queues.
const FULL_BYTES: usize = 256 << 10;
/// A client that has left this much unread has its commands held.
const OVERFULL_BYTES: usize = 4 * FULL_BYTES;
/// Direct replies have nowhere else to wait, so they get much more room.
const MAX_BYTES_FOR_REPLIES: usize = 64 * OVERFULL_BYTES;
/// A message this small is copied at once, which takes less time under the lock than keeping a reference to it.
const MAX_COPIED_BYTES: usize = 256;

pub(crate) struct Outbox {
    outgoing: Outgoing,
    frame_max: u32,
    /// What was last taken, until the socket has all of it.
    writing_bytes: usize,
    /// An idle connection keeps no buffer, so the next one starts at the size of the last.
    last_message_count: usize,
    last_frames_bytes: usize,
}

impl Outbox {
    pub(super) fn new() -> Self {
        Self {
            outgoing: Outgoing::default(),
            frame_max: FRAME_MIN_BYTES,
            writing_bytes: 0,
            last_message_count: 0,
            last_frames_bytes: 0,
        }
    }

    pub(super) fn set_frame_max(&mut self, frame_max: u32) {
        self.frame_max = frame_max;
    }

    #[inline]
    pub(super) fn frames(&mut self) -> &mut Vec<u8> {
        if self.outgoing.frames.capacity() == 0 {
            self.outgoing.frames.reserve(64);
        }
        &mut self.outgoing.frames
    }

    #[inline]
    pub(super) fn method(&mut self, channel: u16, method: Method<'_>) {
        method.write_frame(self.frames(), channel);
    }

    #[inline(always)]
    pub(super) fn delivery(
        &mut self,
        channel: u16,
        addressing: Addressing<'_>,
        message: &Message,
        stamp: Option<Stamp>,
    ) {
        if message.as_stored().len() > MAX_COPIED_BYTES || stamp.is_some() {
            return self.outgoing.push(channel, Some(addressing), message.clone(), stamp, self.last_message_count);
        }
        if self.outgoing.frames.capacity() == 0 {
            self.outgoing.frames.reserve(self.last_frames_bytes + self.last_frames_bytes / 8);
        }
        write_small_delivery(&mut self.outgoing.frames, channel, addressing, message);
    }

    /// A message, after the method that carries it.
    pub(super) fn content(&mut self, channel: u16, message: Message, stamp: Option<Stamp>) {
        self.outgoing.push(channel, None, message, stamp, 0);
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.outgoing.is_empty()
    }

    /// What waits here, and what the socket has yet to take.
    #[inline]
    pub(super) fn held_bytes(&self) -> usize {
        self.outgoing.len() + self.writing_bytes
    }

    /// Whether consumers have to wait. While memory is short, they get only what needs no share.
    #[inline]
    pub(super) fn is_full(&self, context: &Context) -> bool {
        self.outgoing.len() >= FULL_BYTES || (!context.is_small(self.held_bytes()) && context.budget.is_full())
    }

    /// Whether commands have to wait.
    #[inline]
    pub(super) fn is_overfull(&self, context: &Context) -> bool {
        let bytes = self.outgoing.len();
        bytes > context.limits.unshared_bytes && (bytes >= OVERFULL_BYTES || context.budget.is_full())
    }

    pub(super) fn has_room_for_reply(&self) -> bool {
        self.outgoing.len() < MAX_BYTES_FOR_REPLIES
    }

    /// The socket has all that was last taken.
    #[inline]
    pub(super) fn finish_writing(&mut self) {
        self.writing_bytes = 0;
    }

    pub(super) fn take(&mut self) -> Outgoing {
        let mut outgoing = std::mem::take(&mut self.outgoing);
        outgoing.frame_max = self.frame_max;
        self.writing_bytes = outgoing.len();
        if !outgoing.is_empty() {
            self.last_frames_bytes = outgoing.frames.len().min(FULL_BYTES);
            self.last_message_count = outgoing.message_count();
        }
        outgoing
    }
}
