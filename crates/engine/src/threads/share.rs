//! The budget for memory that is held outside the core, such as HTTP bodies and answers.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Engine;

const BUDGET_BYTES: usize = 60_000_000;

/// Which way the bytes travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From a client.
    In,
    /// To a client.
    Out,
}

#[derive(Default)]
pub(super) struct Budget {
    /// By direction.
    taken: Mutex<[usize; 2]>,
    /// Each direction's line. Tokio's mutex serves its waiters in order.
    lines: [tokio::sync::Mutex<()>; 2],
    returned: Notify,
}

/// A part of the budget, which goes back when this is dropped.
pub struct MemoryShare {
    budget: Arc<Budget>,
    direction: Direction,
    bytes: usize,
}

impl Engine {
    /// Waits until the bytes fit the budget, or their direction holds nothing. A caller that holds a share of a
    /// direction must not wait for another of it.
    pub async fn reserve(self: &Arc<Self>, direction: Direction, bytes: usize) -> MemoryShare {
        self.budget.reserve(direction, bytes).await
    }
}

impl Budget {
    async fn reserve(self: &Arc<Self>, direction: Direction, bytes: usize) -> MemoryShare {
        let _first = self.lines[direction as usize].lock().await;
        loop {
            let returned = self.returned.notified();
            if self.take(direction, bytes) {
                return MemoryShare { budget: self.clone(), direction, bytes };
            }
            returned.await;
        }
    }

    fn take(&self, direction: Direction, bytes: usize) -> bool {
        let mut taken = self.taken.lock();
        let fits = taken[direction as usize] == 0 || taken[0] + taken[1] + bytes <= BUDGET_BYTES;
        if fits {
            taken[direction as usize] += bytes;
        }
        fits
    }
}

impl MemoryShare {
    /// Corrects an estimate. It never waits, so it may overdraw the budget.
    pub fn resize(&mut self, bytes: usize) {
        let taken = &mut self.budget.taken.lock()[self.direction as usize];
        *taken = *taken - self.bytes + bytes;
        if bytes < self.bytes {
            self.budget.returned.notify_waiters();
        }
        self.bytes = bytes;
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_full_budget_holds_back_all_but_the_first_of_a_direction() {
        let budget = Arc::new(Budget::default());
        let mut large = budget.reserve(Direction::Out, 2 * BUDGET_BYTES).now_or_never().unwrap();
        let mut waiting = pin!(budget.reserve(Direction::Out, 1));
        assert!(waiting.as_mut().now_or_never().is_none());
        assert!(budget.reserve(Direction::In, BUDGET_BYTES).now_or_never().is_some());
        large.resize(1);
        assert!(waiting.now_or_never().is_some());
        drop(large);
        assert_eq!(*budget.taken.lock(), [0, 0]);
    }
}
