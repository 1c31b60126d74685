//! A Bloom filter that sets one bit in each word of one line. Its layout is part of the storage format.

use std::{array, hint};

use crate::format::u32_at;

const LINE_BITS: usize = 256;
/// With these, about one in 750 absent keys passes.
const BITS_PER_KEY: usize = 16;

pub(super) struct Filter(Vec<[u32; 8]>);

/// A key that is sought, in the form that every filter takes.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub(super) hash: u64,
    /// Where the key is among those that were asked for.
    pub(super) place: usize,
    masks: [u32; 8],
}

impl Probe {
    pub(super) fn new(hash: u64, place: usize) -> Self {
        Self { hash, place, masks: masks(hash) }
    }
}

impl Filter {
    pub(super) fn of(hashes: &[u64]) -> Self {
        let mut filter = Self(vec![[0; 8]; (hashes.len() * BITS_PER_KEY).div_ceil(LINE_BITS).max(1)]);
        for hash in hashes {
            let line = filter.line_of(*hash);
            filter.0[line].iter_mut().zip(masks(*hash)).for_each(|(word, mask)| *word |= mask);
        }
        filter
    }

    /// Returns `None` unless the bytes are whole lines.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (lines @ [_, ..], []) = bytes.as_chunks::<{ LINE_BITS / 8 }>() else { return None };
        Some(Self(lines.iter().map(|line| array::from_fn(|word| u32_at(line, 4 * word))).collect()))
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        self.0.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    /// Those of the probes that may be of its keys.
    pub(super) fn passing<'a>(&'a self, probes: &'a [Probe]) -> impl Iterator<Item = &'a Probe> {
        // Nearly every line misses the cache. In a loop this short, the processor waits for dozens of them together.
        hint::black_box(probes.iter().fold(0, |any, probe| any | self.0[self.line_of(probe.hash)][0]));
        probes.iter().filter(|probe| {
            let words = self.0[self.line_of(probe.hash)].iter().zip(probe.masks);
            words.fold(0, |missing, (word, mask)| missing | mask & !word) == 0
        })
    }

    /// Chosen by the hash's low half, since the keys of one table may agree in their highest bits.
    #[inline(always)]
    fn line_of(&self, hash: u64) -> usize {
        ((u64::from(hash as u32) * self.0.len() as u64) >> 32) as usize
    }
}

/// The hash's bit in each word of its line.
#[inline(always)]
fn masks(hash: u64) -> [u32; 8] {
    hash.rotate_left(32).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes().map(|byte| 1 << (byte % 32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_every_member_and_few_others_also_in_a_narrow_range() {
        let mut random = fastrand::Rng::with_seed(1);
        let hashes: Vec<u64> = (0..120_000).map(|_| random.u64(..) >> 12).collect();
        let filter = Filter::decode(&Filter::of(&hashes[..20_000]).encode()).unwrap();
        let probes: Vec<Probe> = hashes.into_iter().map(|hash| Probe::new(hash, 0)).collect();
        let (members, others) = probes.split_at(20_000);
        assert_eq!(filter.passing(members).count(), members.len());
        assert!(filter.passing(others).count() < others.len() / 600);
    }
}
