//! The header by which a copy names its original. It is stored with the copy, so no crash can part the two.

use crate::shovel::message::Message;

pub(super) const OFFSET_HEADER: &str = "x-stream-offset";
const MARK_HEADER: &str = "x-copy-of";

/// A message of another stream. AMQP gives a stream no identity, so the digest tells whether it is the same one.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Mark {
    pub(super) offset: u64,
    digest: u64,
}

impl Mark {
    /// What a copy of this message is to carry. It covers only what every broker and version hands out alike.
    pub(super) fn naming(offset: u64, original: &Message) -> Self {
        let own_mark = original.header(MARK_HEADER).and_then(|value| value.as_bytes());
        let parts = [&original.body[..], original.message_id().unwrap_or_default(), own_mark.unwrap_or_default()];
        Self { offset, digest: digest(&parts) }
    }

    /// What a message carries, if it is a copy.
    pub(super) fn on(message: &Message) -> Option<Self> {
        let (offset, digest) = message.header(MARK_HEADER)?.as_str()?.split_once(':')?;
        Some(Self { offset: offset.parse().ok()?, digest: u64::from_str_radix(digest, 16).ok()? })
    }

    /// Turns the original into the copy.
    pub(super) fn put_on(self, message: &mut Message) {
        let value = format!("{}:{:016x}", self.offset, self.digest);
        message.replace_headers(&[OFFSET_HEADER, MARK_HEADER], (MARK_HEADER, &value));
    }
}

/// FNV-1a. It is stored, so it must not change with the compiler, as the standard library's hash may.
pub(super) fn digest(parts: &[&[u8]]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    parts.iter().fold(0xcbf2_9ce4_8422_2325, |hash, part| step(part.iter().fold(hash, step), &0))
}
