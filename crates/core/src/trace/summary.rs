//! What a search reads of each block before it decides to read the block. This is a stored format.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::ids::Position;
use crate::time::Timestamp;

/// With these, the filter takes about one key in a thousand for its own that is not.
const BYTES_PER_KEY: usize = 2;
const PROBES: u64 = 7;
/// The messages of a queue mostly leave in order, so this many positions share a key.
const POSITIONS_PER_KEY: u64 = 256;

/// Something that a block is found by: an id, a position, or a queue or exchange that has been emptied.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SearchKey(u64);

impl SearchKey {
    pub(super) fn id(id: &[u8]) -> Self {
        Self(xxh3_64(id))
    }

    pub(super) fn position(owner: u64, position: Position) -> Self {
        let words = [owner, position.lane().into(), position.sequence() / POSITIONS_PER_KEY];
        Self(xxh3_64(words.map(u64::to_le_bytes).as_flattened()))
    }

    pub(super) fn emptying(owner: u64) -> Self {
        Self(xxh3_64([owner, u64::MAX].map(u64::to_le_bytes).as_flattened()))
    }

    /// Its bits in a Bloom filter of this size.
    fn bits(self, filter_bytes: usize) -> impl Iterator<Item = (usize, u8)> {
        (0..PROBES).map(move |probe| {
            let hash = (self.0 >> 32).wrapping_add(probe.wrapping_mul(self.0)) as u32;
            let bit = (u64::from(hash) * 8 * filter_bytes as u64) >> 32;
            (bit as usize / 8, 1 << (bit % 8))
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Summary<'a> {
    /// It has all events of this time, but for the gap.
    pub(super) covers: Range<Timestamp>,
    /// Events were left out then.
    pub(super) gap: Option<Range<Timestamp>>,
    /// Whether it is the first block of a broker that has started or taken the lead, and the last of one that stops.
    pub(super) is_first: bool,
    pub(super) is_last: bool,
    #[serde(with = "serde_bytes")]
    pub(super) filter: &'a [u8],
}

impl Summary<'_> {
    pub(super) fn may_have(&self, key: SearchKey) -> bool {
        key.bits(self.filter.len()).all(|(byte, bit)| self.filter.get(byte).is_some_and(|byte| byte & bit != 0))
    }
}

/// It uses the keys up.
pub(super) fn filter_of(keys: &mut Vec<SearchKey>) -> Vec<u8> {
    keys.sort_unstable();
    keys.dedup();
    let size = if keys.is_empty() { 0 } else { (keys.len() + 2) * BYTES_PER_KEY };
    let mut filter = vec![0; size];
    for (byte, bit) in keys.drain(..).flat_map(|key| key.bits(size)) {
        filter[byte] |= bit;
    }
    filter
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_has_all_its_keys_and_few_others() {
        let key = |number: u32| SearchKey::id(format!("order-{number}").as_bytes());
        let filter = &filter_of(&mut (0..1000).map(key).collect());
        let summary =
            Summary { covers: Timestamp(0)..Timestamp(0), gap: None, is_first: false, is_last: false, filter };
        assert!((0..1000).all(|number| summary.may_have(key(number))));
        assert!((1000..101_000).filter(|number| summary.may_have(key(*number))).count() < 200);
    }
}
