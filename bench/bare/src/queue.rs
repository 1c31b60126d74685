//! The one queue: the frames of its deliveries, written to the consumer by whichever thread has made that possible.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::TcpStream;

use weirmq_wire::{Deliver, Short};

#[derive(Default)]
pub(crate) struct Queue {
    frames: Vec<u8>,
    sent_bytes: usize,
    /// Where in the frames each whole message ends that has not been sent.
    ends: VecDeque<usize>,
    consumer: Option<TcpStream>,
    /// Zero for no limit.
    prefetch: u64,
    begun: u64,
    delivered: u64,
    acknowledged: u64,
}

impl Queue {
    pub(crate) fn subscribe(&mut self, consumer: TcpStream, prefetch: u16) {
        (self.consumer, self.prefetch) = (Some(consumer), prefetch.into());
    }

    pub(crate) fn begin_message(&mut self) {
        self.begun += 1;
        let (consumer_tag, exchange, routing_key) = (Short(b"0"), Short(b""), Short(b""));
        Deliver { consumer_tag, delivery_tag: self.begun, redelivered: false, exchange, routing_key }
            .write_frame(&mut self.frames, 1);
    }

    pub(crate) fn append(&mut self, frame: &[u8]) {
        self.frames.extend_from_slice(frame);
    }

    pub(crate) fn end_message(&mut self) {
        self.ends.push_back(self.frames.len());
    }

    pub(crate) fn acknowledge(&mut self, up_to: u64) {
        self.acknowledged = up_to;
    }

    /// Sends what the consumer has credit for.
    pub(crate) fn deliver(&mut self) -> io::Result<()> {
        let Some(consumer) = &mut self.consumer else { return Ok(()) };
        let credit = if self.prefetch == 0 { u64::MAX } else { self.acknowledged + self.prefetch - self.delivered };
        let count = credit.min(self.ends.len() as u64);
        let Some(end) = self.ends.drain(..count as usize).next_back() else { return Ok(()) };
        consumer.write_all(&self.frames[self.sent_bytes..end])?;
        (self.sent_bytes, self.delivered) = (end, self.delivered + count);
        if self.ends.is_empty() {
            self.frames.drain(..end);
            self.sent_bytes = 0;
        }
        Ok(())
    }
}
