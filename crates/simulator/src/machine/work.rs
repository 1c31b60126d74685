//! The bound on the work of one call into the broker, for which everybody else waits.

use weirmq_core::SLICE_STEPS;
use weirmq_engine::Driver;

/// A call may begin a last slice when its own is nearly over, and then sees to its notices and looks ahead for ids.
const MAX_SLICES: u64 = 12;
/// What planning and applying may take for each copy, acknowledgement or id.
const STEPS_PER_COST: u64 = 8;

/// How many steps one call into the broker may take.
#[derive(Clone, Copy, Default)]
pub struct WorkLimit {
    /// The cost of the largest fanout or commit that clients send, since those cannot be sliced.
    pub atomic_cost: u64,
}

impl WorkLimit {
    /// Panics if the call does more than it may.
    #[track_caller]
    pub(super) fn call<T>(self, driver: &mut Driver, call: impl FnOnce(&mut Driver) -> T) -> T {
        let before = driver.broker().steps();
        let result = call(driver);
        let (steps, most) =
            (driver.broker().steps() - before, MAX_SLICES * SLICE_STEPS + STEPS_PER_COST * self.atomic_cost);
        assert!(steps <= most, "one call into the broker has taken {steps} steps, and may take {most}");
        result
    }
}
