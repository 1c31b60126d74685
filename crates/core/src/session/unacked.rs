//! A channel's unacknowledged deliveries by tag, at a few bytes each when there are many.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::mem;

use crate::ids::Position;
use crate::storage::record::encode;
use crate::time::Uptime;

const PAGE_TAGS: u64 = u64::BITS as u64;
/// Pages beyond these are packed.
const WIDE_PAGES: usize = 64;
const NS_PER_MS: u64 = 1_000_000;

/// What it takes to settle a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pending {
    /// The channel's consumer.
    pub(super) holder: u32,
    pub(super) bytes: u32,
    pub(super) position: Position,
    pub(super) sent: Uptime,
}

const NOTHING: Pending = Pending { holder: 0, bytes: 0, position: Position(0), sent: Uptime(0) };

/// The deliveries of 64 tags in a row. A bit of a mask stands for a tag.
#[derive(Default)]
struct Page {
    pending: u64,
    /// Pending, and settled by an open transaction.
    claimed: u64,
    wide: Vec<Pending>,
    /// Stands for `wide`: each delivery as differences from the one before, in postcard.
    packed: Box<[u8]>,
}

impl Page {
    fn pack(&mut self) {
        let (mut position, mut sent_ms) = (0, 0);
        let rows: Vec<_> = (mem::take(&mut self.wide).iter())
            .map(|delivery| {
                let step = |last: &mut u64, next: u64| next.wrapping_sub(mem::replace(last, next)).cast_signed();
                let position = step(&mut position, delivery.position.0.rotate_right(8));
                (delivery.holder, delivery.bytes, position, step(&mut sent_ms, delivery.sent.0.div_ceil(NS_PER_MS)))
            })
            .collect();
        let mut packed = Vec::new();
        encode(&rows, &mut packed);
        self.packed = packed.into();
    }

    #[inline]
    fn deliveries(&self) -> Cow<'_, [Pending]> {
        if self.packed.is_empty() {
            return Cow::Borrowed(&self.wide);
        }
        let rows: Vec<(u32, u32, i64, i64)> = postcard::from_bytes(&self.packed).unwrap_or_default();
        let unpacked = rows.into_iter().scan((0u64, 0u64), |(position, sent_ms), (holder, bytes, moved, waited_ms)| {
            (*position, *sent_ms) = (position.wrapping_add_signed(moved), sent_ms.wrapping_add_signed(waited_ms));
            Some(Pending {
                holder,
                bytes,
                position: Position(position.rotate_left(8)),
                sent: Uptime(*sent_ms * NS_PER_MS),
            })
        });
        unpacked.collect()
    }

    fn widen(&mut self) {
        if !self.packed.is_empty() {
            (self.wide, self.packed) = (self.deliveries().into_owned(), Box::default());
        }
    }
}

#[derive(Default)]
pub(super) struct Unacked {
    /// By tag divided by 64. None is empty.
    older: BTreeMap<u64, Page>,
    /// Kept even when it is empty, so that a consumer with one message at a time causes no allocation.
    current: Page,
    current_number: u64,
}

fn bits(mut mask: u64) -> impl Iterator<Item = u64> {
    std::iter::from_fn(move || (mask != 0).then(|| u64::from(mask.trailing_zeros())).inspect(|_| mask &= mask - 1))
}

impl Unacked {
    /// Tags must rise.
    #[inline]
    pub(super) fn push(&mut self, tag: u64, delivery: Pending) {
        if tag / PAGE_TAGS != self.current_number {
            if self.current.pending != 0 {
                let mut page = mem::take(&mut self.current);
                self.current.wide.reserve_exact(page.wide.len());
                if self.older.len() >= WIDE_PAGES {
                    page.pack();
                }
                self.older.insert(self.current_number, page);
            }
            self.current.wide.clear();
            self.current_number = tag / PAGE_TAGS;
        }
        let filler = self.current.wide.last().copied().unwrap_or(NOTHING);
        self.current.wide.resize((tag % PAGE_TAGS) as usize, filler);
        self.current.wide.push(delivery);
        self.current.pending |= 1 << (tag % PAGE_TAGS);
    }

    #[inline]
    fn page(&mut self, tag: u64) -> Option<&mut Page> {
        if tag / PAGE_TAGS == self.current_number {
            Some(&mut self.current)
        } else {
            self.older.get_mut(&(tag / PAGE_TAGS))
        }
    }

    #[inline]
    fn pages(&self) -> impl DoubleEndedIterator<Item = (u64, &Page)> {
        let pages = self.older.iter().chain([(&self.current_number, &self.current)]);
        pages.map(|(number, page)| (number * PAGE_TAGS, page))
    }

    /// Whether the tag is pending and unclaimed.
    #[inline]
    pub(super) fn is_open(&mut self, tag: u64) -> bool {
        self.page(tag).is_some_and(|page| (page.pending & !page.claimed) >> (tag % PAGE_TAGS) & 1 == 1)
    }

    /// The tags that are pending and unclaimed, in order.
    #[inline]
    pub(super) fn open_tags(&self) -> impl Iterator<Item = u64> {
        self.pages().flat_map(|(first, page)| bits(page.pending & !page.claimed).map(move |bit| first + bit))
    }

    /// Claims a pending tag for a transaction, or gives the claim up.
    pub(super) fn set_claimed(&mut self, tag: u64, claimed: bool) {
        if let Some(page) = self.page(tag) {
            page.claimed = page.claimed & !(1 << (tag % PAGE_TAGS)) | u64::from(claimed) << (tag % PAGE_TAGS);
        }
    }

    /// Removes a pending delivery, claimed or not.
    #[inline(always)]
    pub(super) fn take(&mut self, tag: u64) -> Option<Pending> {
        let (number, bit) = (tag / PAGE_TAGS, 1 << (tag % PAGE_TAGS));
        // Acknowledgements mostly come in order, so the oldest page is worth unpacking for good.
        if let Some(mut oldest) = self.older.first_entry().filter(|oldest| *oldest.key() == number) {
            oldest.get_mut().widen();
        }
        let page = self.page(tag).filter(|page| page.pending & bit != 0)?;
        let delivery = page.deliveries().get((tag % PAGE_TAGS) as usize).copied();
        page.pending &= !bit;
        page.claimed &= !bit;
        if page.pending == 0 {
            self.older.remove(&number);
        }
        delivery
    }

    /// Removes the oldest pending delivery, claimed or not.
    pub(super) fn take_first(&mut self) -> Option<Pending> {
        let tag = self.pages().find_map(|(first, page)| Some(first + bits(page.pending).next()?))?;
        self.take(tag)
    }

    /// The pending deliveries from a tag on, with their tags, oldest first.
    pub(super) fn iter_from(&self, start: u64) -> impl Iterator<Item = (u64, Pending)> {
        let pages = self.older.range(start / PAGE_TAGS..).chain([(&self.current_number, &self.current)]);
        pages.flat_map(move |(number, page)| {
            let (first, deliveries) = (number * PAGE_TAGS, page.deliveries());
            let pending = bits(page.pending).filter(move |bit| first + bit >= start);
            pending.filter_map(move |bit| Some((first + bit, *deliveries.get(bit as usize)?)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_back_what_it_was_given_in_any_order() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut unacked, mut model) = (Unacked::default(), Vec::new());
        for tag in (1..20_000).filter(|tag| tag % 7 != 0) {
            let position = Position::new(random.u8(..3), tag + random.u64(..1000));
            let delivery =
                Pending { holder: random.u32(..4), bytes: random.u32(..), position, sent: Uptime(tag * NS_PER_MS) };
            unacked.push(tag, delivery);
            model.push((tag, delivery));
        }
        for start in [0, model.len() / 2, model.len() - 1] {
            assert!(unacked.iter_from(model[start].0).eq(model.iter().skip(start).copied()));
        }
        random.shuffle(&mut model);
        for (tag, delivery) in model {
            assert_eq!((unacked.take(tag), unacked.take(tag)), (Some(delivery), None));
        }
        assert_eq!((unacked.take_first(), unacked.older.len()), (None, 0));
    }
}
