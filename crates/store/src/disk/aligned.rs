//! Page-aligned memory, as [`Access::Sectors`](super::Access::Sectors) needs.

use memmap2::MmapMut;

use super::system::prefer_huge_pages;

const SMALL_BYTES: usize = 64 << 10;
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// It starts as zeros, and grows to the largest size asked for.
#[derive(Default)]
pub(crate) struct Aligned(Option<MmapMut>);

impl Aligned {
    pub(crate) fn get(&mut self, bytes: usize) -> &mut [u8] {
        self.0.take_if(|memory| memory.len() < bytes);
        &mut self.0.get_or_insert_with(|| allocate(bytes))[..bytes]
    }
}

/// A disk takes one stretch of physical memory in a third of the time that it needs for as many scattered pages.
fn allocate(bytes: usize) -> MmapMut {
    let unit = if bytes <= SMALL_BYTES { SMALL_BYTES } else { HUGE_PAGE_BYTES };
    let memory = MmapMut::map_anon(bytes.max(1).next_multiple_of(unit)).expect("out of memory");
    if unit == HUGE_PAGE_BYTES {
        prefer_huge_pages(&memory);
    }
    memory
}
