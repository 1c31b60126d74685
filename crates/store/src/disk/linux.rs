//! Direct writes, which only Linux gets. They spare the journal a copy into the page cache and the write-back.

use std::fs::{self, File};

use rustix::fs::{AtFlags, OFlags, StatxFlags, fcntl_setfl, major, minor, statx};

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
