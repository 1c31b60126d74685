//! Gives freed memory back to the system.
//!
//! mimalloc only marks freed memory. It purges the marks in the course of later small allocations, a second after the
//! free at the earliest, so an idle broker never does and a burst of large bodies outruns it. Purging at each free
//! would make every reuse fault its pages in again. So a thread purges, and the paths of messages stay as they are.

use std::time::{Duration, Instant};
use std::{fs, io, thread};

/// The same as mimalloc's own delay, within which freed memory is likely to be used again.
const EVERY: Duration = Duration::from_secs(1);
/// For a process of [`LARGE_BYTES`] whose size changes. Threads take unpurged memory for pages that they hardly fill,
/// so a second between purges can double the size.
const BUSY_EVERY: Duration = Duration::from_millis(50);
const LARGE_BYTES: u64 = 64 << 20;
/// A busy member of a cluster is larger than that anyway, and purging it so often cost 3 to 8% of its rate.
const LARGE_MEMBER_BYTES: u64 = 128 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// The pause near the watermark while the size does not change.
const QUIET_PAUSE: Duration = Duration::from_millis(50);
/// About the speed at which the kernel hands out pages. It says how long the thread can sleep and still be in time.
const GROWTH_BYTES_PER_MS: u64 = 2_000_000;
/// A process that grows by less is reusing what it frees.
const GROWTH_BYTES: u64 = 4 << 20;

/// A smaller process has too little in its threads' pages to wake them for it.
const WORTH_RELEASING_BYTES: u64 = 48 << 20;

/// Purges every second, more often while a large process is busy, and whenever it grows above half of the watermark.
pub(crate) fn start_purging(watermark_bytes: u64, is_member: bool) -> io::Result<()> {
    let large_bytes = if is_member { LARGE_MEMBER_BYTES } else { LARGE_BYTES };
    thread::Builder::new().name("purger".to_owned()).spawn(move || run(watermark_bytes / 2, large_bytes)).map(drop)
}

fn run(eager_above_bytes: u64, large_bytes: u64) {
    let (mut purged_at, mut lowest_bytes, mut last_bytes) = (Instant::now(), 0, 0);
    loop {
        let bytes = resident_bytes().unwrap_or(0);
        lowest_bytes = bytes.min(lowest_bytes);
        let is_quiet = bytes == last_bytes;
        let interval = if is_quiet || bytes < large_bytes { EVERY } else { BUSY_EVERY };
        if purged_at.elapsed() >= interval || bytes > eager_above_bytes.max(lowest_bytes + GROWTH_BYTES) {
            collect(true);
            (purged_at, lowest_bytes) = (Instant::now(), bytes);
        }
        let time_left = Duration::from_millis(eager_above_bytes.saturating_sub(bytes) / GROWTH_BYTES_PER_MS);
        let (shortest, longest) = if is_quiet { (QUIET_PAUSE, LONGEST_PAUSE) } else { (SHORTEST_PAUSE, BUSY_EVERY) };
        thread::sleep(time_left.clamp(shortest, longest));
        last_bytes = bytes;
    }
}

/// Known on Linux alone.
fn resident_bytes() -> Option<u64> {
    let pages: u64 = fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

/// Whether threads should be woken to [release](release_own) their pages.
pub(crate) fn is_worth_releasing() -> bool {
    resident_bytes().is_none_or(|bytes| bytes > WORTH_RELEASING_BYTES)
}

/// Gives up this thread's pages whose contents other threads have freed. An idle thread would keep megabytes of them.
pub(crate) fn release_own() {
    collect(false);
}

/// Free pages belong to no thread, so one call that `purges` covers those of all threads.
#[allow(unsafe_code, reason = "mimalloc has no safe call for it")]
fn collect(purges: bool) {
    // SAFETY: `mi_collect` takes no pointer, may be called on any thread at any time, and touches only free memory.
    unsafe { libmimalloc_sys::mi_collect(purges) }
}
