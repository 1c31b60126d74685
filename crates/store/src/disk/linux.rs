//! The quicker ways to the disk that only Linux has. `portable.rs` stands in for them elsewhere.

use std::fs::{self, File};
use std::num::NonZeroU64;
use std::os::fd::AsRawFd;

use memmap2::{Advice, MmapMut};
use rustix::fs::{AtFlags, OFlags, StatxFlags, fadvise, fcntl_setfl, major, minor, statx};

use super::{MIN_SECTOR, PAGE};

/// The physical sector of the device under `directory`, if there is one such device and it says.
pub(super) fn physical_sector_bytes(directory: &File) -> Option<u64> {
    let device = rustix::fs::fstat(directory).ok()?.st_dev;
    let device = format!("/sys/dev/block/{}:{}", major(device), minor(device));
    // A partition has no queue of its own.
    let text = ["queue", "../queue"]
        .iter()
        .find_map(|queue| fs::read_to_string(format!("{device}/{queue}/physical_block_size")).ok())?;
    text.trim().parse().ok().filter(|bytes: &u64| bytes.is_power_of_two() && (MIN_SECTOR..=PAGE).contains(bytes))
}

/// Makes writes to `file` bypass the page cache, if its file system can do that in units of `sector_bytes`.
pub(super) fn write_directly(file: &File, sector_bytes: u64) -> bool {
    statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).is_ok_and(|stat| {
        (1..=sector_bytes).contains(&u64::from(stat.stx_dio_offset_align)) && u64::from(stat.stx_dio_mem_align) <= PAGE
    }) && fcntl_setfl(file, OFlags::DIRECT).is_ok()
}

/// Begins to write the bytes back. Left to one sync at its end, a table kept the journal from the disk for 20 ms.
#[allow(unsafe_code, reason = "neither std nor rustix wraps this call")]
pub(super) fn write_behind(file: &File, offset: u64, bytes: u64) {
    // Without a flag to wait, the call consumes no write error, so the sync that follows still reports one.
    // SAFETY: It takes only numbers, and the descriptor is open while `file` is borrowed.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset as _, bytes as _, libc::SYNC_FILE_RANGE_WRITE) };
}

pub(super) fn drop_from_cache(file: &File, offset: u64, bytes: u64) {
    // To the kernel, a length of zero means the rest of the file.
    if let Some(bytes) = NonZeroU64::new(bytes) {
        // If it is refused, the pages go when the system needs them.
        let _ = fadvise(file, offset, Some(bytes), rustix::fs::Advice::DontNeed);
    }
}

pub(super) fn prefer_huge_pages(memory: &MmapMut) {
    // A kernel without them refuses, and small pages work as well.
    let _ = memory.advise(Advice::HugePage);
}
