//! Commands that come from outside a connection, and may have to wait.

use super::Hub;
use crate::budget::{Direction, Holder};
use crate::context::SLICE_STEPS;
use crate::ids::RequestId;
use crate::storage::BatchIndex;
use crate::wait::{Wait, Waiter};

/// All that has been made up to one moment, so that an answer can wait until it is safe and seen everywhere.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Barrier {
    batch: BatchIndex,
    sweep: u64,
}

impl Hub {
    /// Names a command for as long as it is being tried. [Close](Self::close_request) it afterwards.
    #[doc(hidden)]
    pub fn open_request(&mut self) -> RequestId {
        self.context.next_request()
    }

    /// Gives a request a slice for its next try.
    #[doc(hidden)]
    pub fn begin_try(&mut self, request: RequestId) {
        self.context.memory.unpin(Waiter::Request(request));
        self.context.begin_slice(SLICE_STEPS);
    }

    /// Has the request [woken](crate::Broker::take_woken_requests) when what it waits for has happened.
    #[doc(hidden)]
    pub fn wait(&mut self, request: RequestId, wait: Wait) {
        self.context.wait(Waiter::Request(request), wait);
    }

    /// Gives up all that was set aside for a request.
    #[doc(hidden)]
    pub fn close_request(&mut self, request: RequestId) {
        self.forget(Waiter::Request(request));
    }

    /// Makes the request's share of the memory budget at least this large.
    #[doc(hidden)]
    pub fn try_reserve(&mut self, request: RequestId, direction: Direction, bytes: usize) -> Result<(), Wait> {
        self.context.reserve(Holder::Step(Waiter::Request(request), direction), bytes)
    }

    /// Says how much memory the request really holds. It never waits.
    #[doc(hidden)]
    pub fn resize_share(&mut self, request: RequestId, direction: Direction, bytes: usize) {
        self.context.set_share(Holder::Step(Waiter::Request(request), direction), bytes);
    }

    /// Has the journal synced at once, and returns the batch that holds everything so far.
    #[inline]
    pub fn await_sync(&mut self) -> BatchIndex {
        self.context.journal.hurry_all()
    }

    /// Stands for everything so far.
    #[doc(hidden)]
    pub fn barrier(&mut self) -> Barrier {
        Barrier { batch: self.await_sync(), sweep: self.sweeps.last_number() }
    }

    /// Fails until all before the barrier is synced, and its changes have reached all that they concern.
    #[doc(hidden)]
    pub fn try_pass(&mut self, barrier: Barrier) -> Result<(), Wait> {
        self.context.journal.require_synced(barrier.batch)?;
        self.sweeps.require_ended(barrier.sweep)
    }
}
