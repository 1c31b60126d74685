//! A set of sequence numbers with holes in it.

use std::iter;
use std::ops::Range;

use roaring::RoaringTreemap;
use smallvec::SmallVec;

/// A restart leaves a hole in every lane, and the smallest bitmap takes over 500 bytes.
const MAX_FEW: usize = 8;

#[derive(Clone, Debug)]
pub(super) enum Runs {
    /// Ascending, and none is empty.
    Few(SmallVec<[Range<u64>; 1]>),
    Many(RoaringTreemap),
}

impl Default for Runs {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl Runs {
    pub(super) fn contains(&self, sequence: u64) -> bool {
        match self {
            Self::Few(runs) => runs.iter().any(|run| run.contains(&sequence)),
            Self::Many(set) => set.contains(sequence),
        }
    }

    pub(super) fn first(&self) -> Option<u64> {
        match self {
            Self::Few(runs) => runs.first().map(|run| run.start),
            Self::Many(set) => set.min(),
        }
    }

    /// About what it takes in memory.
    pub(super) fn heap_bytes(&self) -> usize {
        match self {
            Self::Few(runs) => size_of_val(runs.as_slice()),
            Self::Many(set) => set.serialized_size(),
        }
    }

    /// Adds members, none of which it has.
    pub(super) fn add(&mut self, new: Range<u64>) {
        match self {
            Self::Few(runs) => {
                let index = runs.partition_point(|run| run.end < new.start);
                match runs.get_mut(index) {
                    Some(run) if run.end == new.start => run.end = new.end,
                    Some(run) if run.start == new.end => run.start = new.start,
                    _ => self.insert_run(index, new),
                }
            }
            // A single insert lets scattered members settle in an array or a bitmap, which is smaller than many runs.
            Self::Many(set) if new.end - new.start < 16 => {
                set.insert(new.start);
                set.insert_range(new.start + 1..new.end);
            }
            Self::Many(set) => _ = set.insert_range(new),
        }
    }

    /// Returns whether it was there.
    pub(super) fn remove(&mut self, sequence: u64) -> bool {
        let runs = match self {
            Self::Few(runs) => runs,
            Self::Many(set) => return set.remove(sequence),
        };
        let Some((index, run)) = runs.iter_mut().enumerate().find(|(_, run)| run.contains(&sequence)) else {
            return false;
        };
        let (before, after) = (run.start..sequence, sequence + 1..run.end);
        match (before.is_empty(), after.is_empty()) {
            (true, true) => _ = runs.remove(index),
            (true, false) => *run = after,
            (false, true) => *run = before,
            (false, false) => {
                *run = before;
                self.insert_run(index + 1, after);
            }
        }
        true
    }

    fn insert_run(&mut self, index: usize, run: Range<u64>) {
        match self {
            Self::Few(runs) if runs.len() < MAX_FEW => {
                runs.reserve_exact(1);
                runs.insert(index, run);
            }
            _ => {
                *self = Self::Many(self.to_set());
                self.add(run);
            }
        }
    }

    /// The members from `start` on, in order.
    pub(super) fn iter_from(&self, start: u64) -> impl Iterator<Item = u64> {
        let (few, many) = match self {
            Self::Few(runs) => (runs.as_slice(), None),
            Self::Many(set) => {
                let mut members = set.iter();
                members.advance_to(start);
                (&[][..], Some(members))
            }
        };
        few.iter().flat_map(move |run| run.start.max(start)..run.end).chain(many.into_iter().flatten())
    }

    pub(super) fn to_set(&self) -> RoaringTreemap {
        match self {
            Self::Few(runs) => {
                let mut set = RoaringTreemap::new();
                for run in runs {
                    set.insert_range(run.clone());
                }
                set
            }
            Self::Many(set) => set.clone(),
        }
    }

    /// Takes its smallest form. Holes punched into a long run make it larger than a bitmap.
    pub(super) fn shrink(&mut self) {
        if let Self::Many(set) = self {
            set.optimize();
            *self = std::mem::take(set).into();
        }
    }
}

impl From<RoaringTreemap> for Runs {
    fn from(set: RoaringTreemap) -> Self {
        let runs = set.bitmaps().flat_map(|(high, bitmap)| {
            let (whole, mut members) = (move |low: &u32| u64::from(high) << 32 | u64::from(*low), bitmap.iter());
            iter::from_fn(move || members.next_range()).map(move |run| whole(run.start())..whole(run.end()) + 1)
        });
        let mut few: SmallVec<_> = runs.take(MAX_FEW + 1).collect();
        few.shrink_to_fit();
        if few.len() <= MAX_FEW { Self::Few(few) } else { Self::Many(set) }
    }
}
