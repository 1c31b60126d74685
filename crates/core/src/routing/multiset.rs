//! A set that counts repeats, since several bindings may lead to one destination. It is small when it holds few.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use smallvec::SmallVec;

const MAX_FEW: usize = 64;

pub(super) enum Multiset<T> {
    Few(SmallVec<[T; 1]>),
    Many(BTreeMap<T, u32>),
}

impl<T> Default for Multiset<T> {
    fn default() -> Self {
        Self::Few(SmallVec::new())
    }
}

impl<T: Copy + Ord> Multiset<T> {
    /// How many [`iter`](Self::iter) gives.
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Few(few) => few.len(),
            Self::Many(many) => many.len(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn insert(&mut self, item: T) {
        match self {
            Self::Few(few) if few.len() < MAX_FEW => few.push(item),
            Self::Few(few) => {
                let mut many = BTreeMap::from([(item, 1)]);
                for known in few {
                    *many.entry(*known).or_default() += 1;
                }
                *self = Self::Many(many);
            }
            Self::Many(many) => *many.entry(item).or_default() += 1,
        }
    }

    /// Removes one occurrence.
    pub(super) fn remove(&mut self, item: T) {
        match self {
            Self::Few(few) => {
                if let Some(index) = few.iter().position(|known| *known == item) {
                    few.remove(index);
                }
            }
            Self::Many(many) => match many.entry(item) {
                Entry::Occupied(count) if *count.get() == 1 => _ = count.remove(),
                Entry::Occupied(count) => *count.into_mut() -= 1,
                Entry::Vacant(_) => {}
            },
        }
    }

    /// Each member at least once.
    pub(super) fn iter(&self) -> impl Iterator<Item = T> {
        let (few, many) = match self {
            Self::Few(few) => (few.as_slice(), None),
            Self::Many(many) => (&[][..], Some(many.keys())),
        };
        few.iter().chain(many.into_iter().flatten()).copied()
    }

    /// Appends what [`iter`](Self::iter) gives.
    #[inline]
    pub(super) fn append_to(&self, out: &mut Vec<T>) {
        match self {
            Self::Few(few) => out.extend_from_slice(few),
            Self::Many(many) => out.extend(many.keys()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_stays_until_its_last_occurrence_is_removed() {
        for count in [3, 200] {
            let mut multiset = Multiset::default();
            (0..count).chain(0..count).for_each(|item| multiset.insert(item));
            (0..count).chain(1..count).for_each(|item| multiset.remove(item));
            assert_eq!(multiset.iter().collect::<Vec<u32>>(), [0]);
        }
    }
}
