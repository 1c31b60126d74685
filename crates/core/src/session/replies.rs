//! A channel's answers that wait for the journal, in the order of their questions.

use std::collections::VecDeque;

use weirmq_wire::{Method, ReplyCode, Short};

use super::outbox::Outbox;
use crate::message::Message;
use crate::storage::BatchIndex;

enum Reply {
    /// Confirms `count` publishes, up to this tag.
    Ack {
        tag: u64,
        count: u64,
    },
    Nack(u64),
    /// A later method need not wait for it.
    Return(Message),
    Method(Vec<u8>),
}

#[derive(Default)]
pub(super) struct Replies {
    /// Each is sent once its batch is synced, and those before it are sent.
    waiting: VecDeque<(BatchIndex, Reply)>,
    methods: usize,
}

impl Replies {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The batch that the first one waits for.
    #[inline]
    pub(super) fn awaited(&self) -> Option<BatchIndex> {
        self.waiting.front().map(|(batch, _)| *batch)
    }

    /// Whether the answer to a synchronous method is waiting.
    #[inline]
    pub(super) fn has_method(&self) -> bool {
        self.methods > 0
    }

    #[inline(always)]
    pub(super) fn confirm(&mut self, after: BatchIndex, tag: u64, accepted: bool) {
        if accepted { self.acknowledge(after, tag, 1) } else { self.waiting.push_back((after, Reply::Nack(tag))) }
    }

    /// Confirms so many more publishes, up to this tag.
    #[inline(always)]
    pub(super) fn acknowledge(&mut self, after: BatchIndex, last_tag: u64, more: u64) {
        match self.waiting.back_mut() {
            Some((batch, Reply::Ack { tag, count })) if *batch >= after => (*tag, *count) = (last_tag, *count + more),
            _ => self.waiting.push_back((after, Reply::Ack { tag: last_tag, count: more })),
        }
    }

    pub(super) fn unconfirmed(&self) -> u64 {
        let count = |reply: &Reply| match reply {
            Reply::Ack { count, .. } => *count,
            reply => matches!(reply, Reply::Nack(_)).into(),
        };
        self.waiting.iter().map(|(_, reply)| count(reply)).sum()
    }

    pub(super) fn give_back(&mut self, after: BatchIndex, message: Message) {
        self.waiting.push_back((after, Reply::Return(message)));
    }

    pub(super) fn method(&mut self, after: BatchIndex, channel: u16, method: Method<'_>) {
        let mut frame = Vec::new();
        method.write_frame(&mut frame, channel);
        self.waiting.push_back((after, Reply::Method(frame)));
        self.methods += 1;
    }

    /// Sends what no longer has to wait. Returns how many publishes that has acknowledged.
    pub(super) fn flush(&mut self, synced: BatchIndex, channel: u16, outbox: &mut Outbox) -> u64 {
        let mut acknowledged = 0;
        while let Some((_, reply)) = self.waiting.pop_front_if(|(after, _)| *after <= synced) {
            match (reply, self.waiting.front_mut()) {
                (Reply::Ack { count, .. }, Some((after, Reply::Ack { count: more, .. }))) if *after <= synced => {
                    *more += count
                }
                (Reply::Ack { tag, count }, _) => {
                    acknowledged += count;
                    outbox.method(channel, Method::BasicAck { delivery_tag: tag, multiple: count > 1 })
                }
                (Reply::Nack(tag), _) => {
                    outbox.method(channel, Method::BasicNack { delivery_tag: tag, multiple: false, requeue: false })
                }
                (Reply::Return(message), _) => send_return(channel, message, outbox),
                (Reply::Method(frame), _) => {
                    self.methods -= 1;
                    outbox.frames().extend(frame);
                }
            }
        }
        acknowledged
    }
}

/// Sends an unroutable message back.
pub(super) fn send_return(channel: u16, message: Message, outbox: &mut Outbox) {
    let (exchange, routing_key) = (Short(message.exchange()), Short(message.routing_key()));
    let (reply_code, reply_text) = (ReplyCode::NoRoute as u16, ReplyCode::NoRoute.name());
    outbox.method(channel, Method::BasicReturn { reply_code, reply_text, exchange, routing_key });
    outbox.content(channel, message, None);
}
