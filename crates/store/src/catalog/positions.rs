//! The live positions of a series, in little memory.

use std::ops::RangeInclusive;

use roaring::RoaringTreemap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

/// Most series have a range or two, for which a bitmap would take over 500 bytes.
const MAX_RANGES: usize = 16;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Positions {
    /// The first and the last position of each range, ascending.
    Ranges(Box<[(u64, u64)]>),
    Bitmap(Box<Bitmap>),
}

impl Default for Positions {
    fn default() -> Self {
        Self::Ranges(Box::default())
    }
}

impl From<RoaringTreemap> for Positions {
    fn from(mut set: RoaringTreemap) -> Self {
        if let Some(ranges) = few_ranges(&set) {
            return Self::Ranges(ranges.into());
        }
        set.optimize();
        Self::Bitmap(Box::new(Bitmap(set)))
    }
}

fn few_ranges(set: &RoaringTreemap) -> Option<Vec<(u64, u64)>> {
    let mut ranges = Vec::new();
    for (high, bitmap) in set.bitmaps() {
        let (base, mut lows) = (u64::from(high) << 32, bitmap.iter());
        while let Some(range) = lows.next_range() {
            if ranges.len() == MAX_RANGES {
                return None;
            }
            ranges.push((base | u64::from(*range.start()), base | u64::from(*range.end())));
        }
    }
    Some(ranges)
}

impl Positions {
    pub(crate) fn contains(&self, position: u64) -> bool {
        match self {
            Self::Ranges(ranges) => ranges.iter().any(|&(first, last)| (first..=last).contains(&position)),
            Self::Bitmap(bitmap) => bitmap.0.contains(position),
        }
    }

    /// How many of them are within `range`.
    pub(crate) fn count(&self, range: RangeInclusive<u64>) -> u64 {
        match self {
            Self::Ranges(ranges) => ranges
                .iter()
                .filter_map(|&(first, last)| last.min(*range.end()).checked_sub(first.max(*range.start())))
                .fold(0, |count: u64, width| count.saturating_add(width).saturating_add(1)),
            Self::Bitmap(_) if range.is_empty() => 0,
            Self::Bitmap(bitmap) => bitmap.0.range_cardinality(range),
        }
    }

    /// The shortest way to say that these have become `new`.
    pub(super) fn change_to(&self, new: Self) -> PositionsChange {
        if let (Self::Bitmap(old), Self::Bitmap(new)) = (self, &new) {
            let [added, removed] = [&new.0 - &old.0, &old.0 - &new.0].map(|mut set| {
                set.optimize();
                Bitmap(set)
            });
            if added.0.is_empty() && removed.0.is_empty() {
                return PositionsChange::None;
            }
            if added.0.serialized_size() + removed.0.serialized_size() < new.0.serialized_size() / 2 {
                return PositionsChange::Patch(Box::new(Patch { added, removed }));
            }
        }
        if *self == new { PositionsChange::None } else { PositionsChange::Replace(new) }
    }

    /// Returns `None` if the change was not made for these positions.
    pub(super) fn apply(&mut self, change: PositionsChange) -> Option<()> {
        match (change, self) {
            (PositionsChange::None, _) => {}
            (PositionsChange::Replace(new), old) => *old = new,
            (PositionsChange::Patch(patch), Self::Bitmap(bitmap)) => {
                bitmap.0 -= &patch.removed.0;
                bitmap.0 |= &patch.added.0;
            }
            (PositionsChange::Patch(_), Self::Ranges(_)) => return None,
        }
        Some(())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum PositionsChange {
    None,
    Replace(Positions),
    Patch(Box<Patch>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Patch {
    added: Bitmap,
    removed: Bitmap,
}

/// It is stored in Roaring's portable format.
#[derive(Clone, PartialEq)]
pub(crate) struct Bitmap(pub(crate) RoaringTreemap);

impl Serialize for Bitmap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(self.0.serialized_size());
        self.0.serialize_into(&mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de> Deserialize<'de> for Bitmap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        RoaringTreemap::deserialize_from(<&[u8]>::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::format;

    #[test]
    fn positions_match_a_plain_set_through_any_stored_changes() {
        for seed in 0..20 {
            let (mut rng, mut set, mut positions) = (Rng::with_seed(seed), RoaringTreemap::new(), Positions::default());
            // The ranges cross the boundaries of containers, and that of 32 bits.
            let range = |rng: &mut Rng| {
                let (first, scale) = ((1 << 32) - 70_000 + rng.u64(..140_000), rng.u32(..14));
                first..=first + rng.u64(..1 << scale)
            };
            for _ in 0..200 {
                if rng.bool() {
                    set.insert_range(range(&mut rng));
                } else {
                    set.remove_range(range(&mut rng));
                }
                let stored = format::encode(&positions.change_to(set.clone().into()));
                positions.apply(postcard::from_bytes(&stored).unwrap()).unwrap();
                let probe = range(&mut rng);
                assert_eq!(positions.count(0..=u64::MAX), set.len());
                assert_eq!(positions.contains(*probe.start()), set.contains(*probe.start()));
                assert_eq!(positions.count(probe.clone()), set.range_cardinality(probe));
            }
        }
    }
}
