//! The large messages of a batch, which go to the disk from where they lie.

use crate::message::Message;

/// Messages, each with the offset in the batch's records at which it belongs.
#[doc(hidden)]
#[derive(Default)]
pub struct Splices {
    messages: Vec<(usize, Message)>,
    bytes: usize,
}

impl Splices {
    pub(super) fn push(&mut self, offset: usize, message: Message) {
        self.bytes += message.as_stored().len();
        self.messages.push((offset, message));
    }

    /// What they add to the records.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The whole batch, in order.
    pub fn pieces<'a>(&'a self, records: &'a [u8]) -> Vec<&'a [u8]> {
        let (mut pieces, mut start) = (Vec::with_capacity(2 * self.messages.len() + 1), 0);
        for (offset, message) in &self.messages {
            pieces.extend([&records[start..*offset], message.as_stored()]);
            start = *offset;
        }
        pieces.push(&records[start..]);
        pieces
    }
}
