//! A compressed set of sequence numbers, fastest when they come in order and leave in order.

mod numbers;
mod runs;
mod set;

use std::ops::Range;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub(crate) use self::numbers::Numbers;
use self::runs::Runs;
pub(crate) use self::set::PositionSet;

/// A queue in its ordinary state touches only `run`, which costs an addition. Everything in `rest` is below it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "RoaringTreemap", into = "RoaringTreemap")]
pub(crate) struct Positions {
    rest: Option<Box<Runs>>,
    run: Range<u64>,
    /// Counting `rest` walks all of it.
    rest_len: u64,
}

impl Positions {
    pub(crate) const EMPTY: Self = Self { rest: None, run: 0..0, rest_len: 0 };

    #[inline]
    pub(crate) fn len(&self) -> u64 {
        self.rest_len + (self.run.end - self.run.start)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    fn rest(&self) -> Option<&Runs> {
        self.rest.as_deref().filter(|_| self.rest_len > 0)
    }

    #[inline]
    pub(crate) fn contains(&self, sequence: u64) -> bool {
        if sequence >= self.run.start {
            sequence < self.run.end
        } else {
            self.rest().is_some_and(|rest| rest.contains(sequence))
        }
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<u64> {
        match self.rest() {
            Some(rest) => rest.first(),
            None => self.run.clone().next(),
        }
    }

    /// Its members, if it is in its ordinary state.
    #[inline]
    pub(crate) fn as_range(&self) -> Option<Range<u64>> {
        (self.rest_len == 0).then(|| self.run.clone())
    }

    #[inline]
    pub(crate) fn insert(&mut self, sequence: u64) {
        if sequence == self.run.end { self.run.end += 1 } else { self.insert_out_of_turn(sequence) }
    }

    #[inline(never)]
    fn insert_out_of_turn(&mut self, sequence: u64) {
        if sequence > self.run.end || self.is_empty() {
            self.spill(self.run.end);
            self.run = sequence..sequence + 1;
        } else if sequence + 1 == self.run.start && self.rest_len == 0 {
            self.run.start = sequence;
        } else if !self.contains(sequence) {
            self.add_to_rest(sequence..sequence + 1);
        }
    }

    fn add_to_rest(&mut self, new: Range<u64>) {
        self.rest_len += new.end - new.start;
        self.rest.get_or_insert_default().add(new);
    }

    /// Returns whether it was there.
    #[inline]
    pub(crate) fn remove(&mut self, sequence: u64) -> bool {
        if self.is_empty() {
            false
        } else if sequence == self.run.start && !self.run.is_empty() {
            self.run.start += 1;
            true
        } else {
            self.remove_out_of_turn(sequence)
        }
    }

    pub(crate) fn remove_range(&mut self, sequences: Range<u64>) {
        if sequences.start == self.run.start && sequences.end <= self.run.end {
            self.run.start = sequences.end;
        } else if !self.is_empty() {
            for sequence in sequences {
                self.remove(sequence);
            }
        }
    }

    #[inline(never)]
    fn remove_out_of_turn(&mut self, sequence: u64) -> bool {
        if self.run.contains(&sequence) {
            self.spill(sequence);
            self.run.start = sequence + 1;
            return true;
        }
        let removed = self.rest.as_mut().is_some_and(|rest| rest.remove(sequence));
        self.rest_len -= u64::from(removed);
        removed
    }

    /// Moves the run's members below `end` to the general set.
    #[inline]
    fn spill(&mut self, end: u64) {
        if end > self.run.start {
            self.add_to_rest(self.run.start..end);
        }
    }

    /// The members from `start` on, in order.
    pub(crate) fn iter_from(&self, start: u64) -> impl Iterator<Item = u64> {
        let rest = self.rest().map(|rest| rest.iter_from(start));
        rest.into_iter().flatten().chain(self.run.start.max(start)..self.run.end)
    }

    /// The first stretches of members within `bounds`: enough for one read from disk.
    pub(crate) fn ranges(&self, bounds: Range<u64>) -> Vec<Range<u64>> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for sequence in self.iter_from(bounds.start).take_while(|sequence| *sequence < bounds.end).take(4096) {
            let in_run = sequence >= self.run.start;
            let end = if in_run { self.run.end.min(bounds.end) } else { sequence + 1 };
            match ranges.last_mut() {
                Some(last) if last.end == sequence => last.end = end,
                _ => ranges.push(sequence..end),
            }
            if in_run || ranges.len() == 256 {
                break;
            }
        }
        ranges
    }

    /// Its stretches in order, unless they are many.
    pub(crate) fn few_runs(&self) -> Option<SmallVec<[Range<u64>; 4]>> {
        let rest = match self.rest() {
            None => &[][..],
            Some(Runs::Few(runs)) => runs,
            Some(Runs::Many(_)) => return None,
        };
        Some(rest.iter().chain([&self.run]).filter(|run| !run.is_empty()).cloned().collect())
    }

    /// Undoes [`few_runs`](Self::few_runs). A stretch that is out of order is left out.
    pub(crate) fn from_runs(runs: &[Range<u64>]) -> Self {
        let mut set = Self::default();
        for run in runs {
            if set.run.end <= run.start && !run.is_empty() {
                set.spill(set.run.end);
                set.run = run.clone();
            }
        }
        set
    }

    pub(crate) fn to_set(&self) -> RoaringTreemap {
        let mut set = self.rest().map(Runs::to_set).unwrap_or_default();
        set.insert_range(self.run.clone());
        set
    }

    pub(crate) fn subtract(&mut self, other: &RoaringTreemap) {
        if !self.is_empty() {
            *self = (self.to_set() - other).into();
        }
    }

    /// Gives each stretch its smallest form.
    pub(crate) fn shrink(&mut self) {
        if self.rest_len == 0 {
            self.rest = None;
        } else if let Some(rest) = &mut self.rest {
            rest.shrink();
        }
    }
}

impl From<Positions> for RoaringTreemap {
    fn from(positions: Positions) -> Self {
        positions.to_set()
    }
}

impl From<RoaringTreemap> for Positions {
    fn from(mut rest: RoaringTreemap) -> Self {
        let (Some(first), Some(last)) = (rest.min(), rest.max()) else { return Self::default() };
        let len = rest.len();
        // The longest tail without a hole becomes the run: search for where it starts.
        let is_whole_from = |start: u64| len - rest.rank(start) == last - start && rest.contains(start);
        let (mut low, mut high) = (first, last);
        while low < high {
            let middle = low + (high - low) / 2;
            if is_whole_from(middle) { high = middle } else { low = middle + 1 }
        }
        let rest_len = len - rest.remove_range(low..);
        Self { rest: (rest_len > 0).then(|| Box::new(rest.into())), run: low..last + 1, rest_len }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_holes_of_a_few_restarts_need_no_bitmap() {
        let mut set = Positions::default();
        (0..5).for_each(|restart| set.insert(restart << 24));
        for set in [set.to_set().into(), set] {
            assert!(matches!(set.rest(), Some(Runs::Few(runs)) if runs.len() == 4), "{set:?}");
        }
    }

    #[test]
    fn behaves_like_a_plain_set() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut set, mut model) = (Positions::default(), BTreeSet::new());
            let mut next = u64::from(u32::MAX) - 100;
            for _ in 0..400 {
                let near = next - random.u64(0..60);
                match random.u8(0..10) {
                    0..5 => {
                        next += random.u64(1..=1 + seed % 3);
                        set.insert(next);
                        model.insert(next);
                    }
                    5 => {
                        set.insert(near);
                        model.insert(near);
                    }
                    6 if random.bool() => set = set.to_set().into(),
                    6 => {
                        set.shrink();
                        set = set.few_runs().map_or(set, |runs| Positions::from_runs(&runs));
                    }
                    _ => assert_eq!(set.remove(near), model.remove(&near)),
                }
                assert_eq!((set.len(), set.first()), (model.len() as u64, model.first().copied()));
                assert_eq!(set.contains(near), model.contains(&near));
                assert!(set.iter_from(near).eq(model.range(near..).copied()));
                assert!(set.ranges(near..next).into_iter().flatten().eq(model.range(near..next).copied()));
            }
        }
    }
}
