//! Page-aligned memory, as [`Access::Sectors`](super::Access::Sectors) needs.

use memmap2::MmapMut;

use super::PAGE;
use super::system::prefer_huge_pages;

const SMALL_BYTES: usize = 64 << 10;
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// It starts as zeros, and grows to the largest size asked for.
#[derive(Default)]
pub(crate) struct Aligned {
    /// With where in it the aligned part starts.
    memory: Option<(MmapMut, usize)>,
}

impl Aligned {
    pub(crate) fn get(&mut self, bytes: usize) -> &mut [u8] {
        self.memory.take_if(|(memory, start)| memory.len() < *start + bytes);
        let (memory, start) = self.memory.get_or_insert_with(|| allocate(bytes));
        &mut memory[*start..][..bytes]
    }
}

fn allocate(bytes: usize) -> (MmapMut, usize) {
    let map = |bytes| MmapMut::map_anon(bytes).expect("out of memory");
    if bytes <= SMALL_BYTES {
        return (map(SMALL_BYTES), 0);
    }
    // A disk takes one stretch of physical memory in a third of the time that it needs for as many scattered pages.
    let memory = map(bytes.next_multiple_of(HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES - PAGE as usize);
    prefer_huge_pages(&memory);
    let start = memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
    (memory, start)
}
