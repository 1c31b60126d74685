//! The keys of a stretch of messages, at four bytes each, and at none for those that follow one of the same key.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Slot;
use crate::time::Timestamp;

const OFFSET_BITS: u32 = 10;
const SLOT_BITS: u32 = u32::BITS - OFFSET_BITS;
pub(super) const LAST_SLOT: u32 = (1 << SLOT_BITS) - 1;
/// Arrivals within this time of one another count as simultaneous.
const TIME_GRAIN_MS: u64 = 50;

/// The number of the page that a message is on.
#[inline]
pub(super) fn number_of(sequence: u64) -> u64 {
    sequence >> OFFSET_BITS
}

pub(super) fn sequences_of(number: u64) -> Range<u64> {
    number << OFFSET_BITS..(number + 1) << OFFSET_BITS
}

#[inline]
fn offset_of(sequence: u64) -> u32 {
    (sequence % (1 << OFFSET_BITS)) as u32
}

/// It may still speak of messages that have left, and of slots that have gone to other keys since.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Page {
    /// The fingerprint of where the keys came from.
    pub(super) source: u64,
    /// It knows nothing of the messages from this one on.
    pub(super) end: u64,
    /// Ascending. Each is an offset, followed by the slot of the messages from there on.
    entries: Vec<u32>,
    /// When the messages from each offset on arrived.
    times: Vec<(u16, Timestamp)>,
    /// How many of its messages are counted in their keys.
    #[serde(skip)]
    pub(super) live: u16,
    #[serde(skip)]
    pub(super) is_stored: bool,
}

impl Page {
    pub(super) fn new(source: u64) -> Self {
        Self { source, ..Self::default() }
    }

    /// Sequence numbers must rise.
    #[inline]
    pub(super) fn push(&mut self, sequence: u64, slot: Slot, at: Timestamp) {
        if self.entries.last().is_none_or(|last| last & LAST_SLOT != slot.0) {
            self.entries.push(offset_of(sequence) << SLOT_BITS | slot.0);
        }
        if self.times.last().is_none_or(|(_, last)| at.0.abs_diff(last.0) >= TIME_GRAIN_MS) {
            self.times.push((offset_of(sequence) as u16, at));
        }
        self.end = sequence + 1;
    }

    #[inline]
    pub(super) fn slot(&self, sequence: u64) -> Option<Slot> {
        let (offset, first) = (offset_of(sequence), self.entries.first().filter(|_| sequence < self.end)?);
        // With many keys, every message has an entry.
        let entry = match self.entries.get(offset.checked_sub(first >> SLOT_BITS)? as usize) {
            Some(entry) if entry >> SLOT_BITS == offset => entry,
            _ => self.entries[..self.entries.partition_point(|entry| entry >> SLOT_BITS <= offset)].last()?,
        };
        Some(Slot(entry & LAST_SLOT))
    }

    pub(super) fn arrival(&self, sequence: u64) -> Option<Timestamp> {
        let known = self.times.partition_point(|(offset, _)| u32::from(*offset) <= offset_of(sequence));
        self.times[..known].last().map(|(_, at)| *at)
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.entries.iter().map(|entry| Slot(entry & LAST_SLOT))
    }

    /// Whether most of what it holds is of messages that have left.
    #[inline]
    pub(super) fn is_sparse(&self) -> bool {
        self.entries.len().max(self.times.len()) > 8 * usize::from(self.live) + 16
    }

    /// Forgets all messages but these.
    pub(super) fn retain(&mut self, sequences: impl Iterator<Item = u64>) {
        let mut kept = Self { entries: Vec::new(), times: Vec::new(), ..*self };
        for sequence in sequences {
            if let Some((slot, at)) = self.slot(sequence).zip(self.arrival(sequence)) {
                kept.push(sequence, slot, at);
            }
        }
        kept.entries.shrink_to_fit();
        kept.times.shrink_to_fit();
        *self = Self { end: self.end, ..kept };
    }
}
