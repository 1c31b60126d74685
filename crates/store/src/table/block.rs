//! The entries inside a block. Each is coded against the one before, so one that shares its payload takes a byte.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Kind;
use super::large::PayloadPlace;
use crate::TimerKey;
use crate::format::{append, take};

const NEXT_POSITION: u8 = 1;
const SAME_TIME: u8 = 2;
const SAME_NOTE: u8 = 4;
const PAYLOAD: u8 = 7 << 3;
const NO_PAYLOAD: u8 = 0;
const INLINE: u8 = 1 << 3;
const SHARED: u8 = 2 << 3;
const NEXT_SHARED: u8 = 3 << 3;
const LARGE: u8 = 4 << 3;

/// Where a payload stands inline: a block of the same file, and the entry's number in it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Lender {
    pub(super) offset: u64,
    pub(super) ordinal: u32,
}

impl Lender {
    fn next(self) -> Self {
        Self { ordinal: self.ordinal.wrapping_add(1), ..self }
    }
}

pub(super) enum Body<B> {
    None,
    Inline(B),
    Shared(Lender),
    Large(PayloadPlace),
}

pub(super) struct Stored {
    pub(super) key: TimerKey,
    pub(super) time_ms: u64,
    pub(super) body: Body<Arc<[u8]>>,
}

/// The previous entry's fields. It starts afresh in each block.
#[derive(Default)]
pub(super) struct Coder {
    position: u64,
    time_ms: u64,
    note: u32,
    lender: Lender,
}

impl Coder {
    pub(super) fn encode(&mut self, key: TimerKey, time_ms: u64, body: Body<&[u8]>, out: &mut Vec<u8>) {
        let (flags_at, mut flags) = (out.len(), 0);
        out.push(0);
        match key.position.wrapping_sub(self.position) {
            1 => flags |= NEXT_POSITION,
            step => append(&step.cast_signed(), out),
        }
        match time_ms.wrapping_sub(self.time_ms) {
            0 => flags |= SAME_TIME,
            step => append(&step.cast_signed(), out),
        }
        if key.note == self.note {
            flags |= SAME_NOTE;
        } else {
            append(&key.note, out);
        }
        (self.position, self.time_ms, self.note) = (key.position, time_ms, key.note);
        match body {
            Body::None => flags |= NO_PAYLOAD,
            Body::Inline(payload) => {
                flags |= INLINE;
                append(&payload.len(), out);
                out.extend_from_slice(payload);
            }
            Body::Shared(lender) => {
                if lender == self.lender.next() {
                    flags |= NEXT_SHARED;
                } else {
                    flags |= SHARED;
                    append(&lender, out);
                }
                self.lender = lender;
            }
            Body::Large(place) => {
                flags |= LARGE;
                append(&place, out);
            }
        }
        out[flags_at] = flags;
    }

    fn decode(&mut self, kind: Kind, bytes: &mut &[u8]) -> Option<Stored> {
        let flags: u8 = take(bytes)?;
        self.position = self.position.wrapping_add_signed(if flags & NEXT_POSITION == 0 { take(bytes)? } else { 1 });
        self.time_ms = self.time_ms.wrapping_add_signed(if flags & SAME_TIME == 0 { take(bytes)? } else { 0 });
        if flags & SAME_NOTE == 0 {
            self.note = take(bytes)?;
        }
        let body = match flags & PAYLOAD {
            NO_PAYLOAD if kind == Kind::Items => return None,
            NO_PAYLOAD => Body::None,
            INLINE => Body::Inline(take::<&[u8]>(bytes)?.into()),
            LARGE => Body::Large(take(bytes)?),
            shared @ (SHARED | NEXT_SHARED) => {
                self.lender = if shared == SHARED { take(bytes)? } else { self.lender.next() };
                Body::Shared(self.lender)
            }
            _ => return None,
        };
        let key = match kind {
            Kind::Items => TimerKey::of_item(self.position),
            Kind::Timers => TimerKey { due_ms: self.time_ms, position: self.position, note: self.note },
        };
        Some(Stored { key, time_ms: self.time_ms, body })
    }
}

/// A block's entries, or `None` if it is malformed.
pub(super) fn decode(kind: Kind, mut bytes: &[u8]) -> Option<Vec<Stored>> {
    let (mut coder, mut entries) = (Coder::default(), Vec::new());
    while !bytes.is_empty() {
        entries.push(coder.decode(kind, &mut bytes)?);
    }
    entries.is_sorted_by(|a, b| a.key < b.key).then_some(entries)
}
