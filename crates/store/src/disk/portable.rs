//! What other systems do in place of `linux.rs`: they write through the page cache, and take no hints.

use std::fs::File;

use memmap2::MmapMut;

pub(super) fn physical_sector_bytes(_directory: &File) -> Option<u64> {
    None
}

pub(super) fn write_directly(_file: &File, _sector_bytes: u64) -> bool {
    false
}

pub(super) fn write_behind(_file: &File, _offset: u64, _bytes: u64) {}

pub(super) fn drop_from_cache(_file: &File, _offset: u64, _bytes: u64) {}

pub(super) fn prefer_huge_pages(_memory: &MmapMut) {}
