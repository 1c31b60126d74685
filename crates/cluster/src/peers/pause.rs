//! The pause of a follower whose answer has come after the commit.
//!
//! It gets its next entries later, and together. So under a stream of small batches only the fastest majority pays for
//! each one.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::log::Growth;

/// If the others stop committing, the pause ends within twice this time.
const LOOK_EVERY: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(10);
/// It also ends once so much has gathered. Requests of megabytes took followers from 80 MB of memory to over 200.
const MAX_GATHERED_BYTES: u64 = 256 << 10;

pub(super) struct Pause {
    began: Instant,
    next_look: Instant,
    /// The first index that was not committed at the last look.
    committed_end: u64,
    /// What the log had written when it began.
    bytes_before: u64,
    _permit: OwnedSemaphorePermit,
}

impl Pause {
    /// `spare` has one permit, so that only one follower is paused at a time, and the others make a majority.
    pub(super) fn begin(spare: &Arc<Semaphore>, began: Instant, log: Growth) -> Option<Self> {
        Some(Self {
            began,
            next_look: began + LOOK_EVERY,
            committed_end: log.committed_end,
            bytes_before: log.written_bytes,
            _permit: spare.clone().try_acquire_owned().ok()?,
        })
    }

    pub(super) fn next_look(&self) -> Instant {
        self.next_look
    }

    /// It goes on only while the others commit.
    pub(super) fn look(self, now: Instant, Growth { committed_end, written_bytes }: Growth) -> Option<Self> {
        let goes_on = committed_end > self.committed_end
            && now < self.began + MAX_PAUSE
            && written_bytes < self.bytes_before + MAX_GATHERED_BYTES;
        goes_on.then(|| Self { next_look: now + LOOK_EVERY, committed_end, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How long a pause lasts if the others commit an entry of this size each millisecond, for so many.
    fn length_ms(commits: u64, entry_bytes: u64) -> u64 {
        let (spare, began) = (Arc::new(Semaphore::new(1)), Instant::now());
        let at = |ms: u64| Growth { committed_end: ms.min(commits), written_bytes: 9_000_000 + ms * entry_bytes };
        let mut pause = Pause::begin(&spare, began, at(0)).unwrap();
        loop {
            assert!(Pause::begin(&spare, began, at(0)).is_none(), "two followers are paused");
            let now = pause.next_look();
            let ms = (now - began).as_millis() as u64;
            match pause.look(now, at(ms)) {
                Some(next) => pause = next,
                None => return ms,
            }
        }
    }

    #[test]
    fn a_pause_ends_soon_after_the_others_stop_committing_and_at_its_limit_if_they_go_on() {
        assert_eq!([0, 1, 3, 1000].map(|commits| length_ms(commits, 1000)), [2, 4, 6, 10]);
    }

    #[test]
    fn a_pause_ends_before_much_has_gathered() {
        assert_eq!([80_000, 300_000].map(|entry_bytes| length_ms(1000, entry_bytes)), [4, 2]);
    }
}
