//! What has to hold whenever the lock is let go.

use weirmq_engine::Status;

use super::Machine;
use super::workers::WorkerState;

/// Panics if the machine is in a state that no history may reach.
pub(super) fn check_invariants(machine: &Machine) {
    let driver = &machine.driver;
    let has_ended = matches!(driver.status(), Status::Stopped { .. } | Status::Retired | Status::Failed(_));
    for (worker, state) in &machine.workers {
        let is_asleep = matches!(state, WorkerState::Asleep(_));
        assert_eq!(is_asleep, driver.is_asleep(*worker), "{worker:?} and the driver disagree on whether it sleeps");
        assert!(!(has_ended && is_asleep), "{worker:?} sleeps through the end of the engine");
        assert!(has_ended || !matches!(state, WorkerState::Exited), "{worker:?} has left a running engine");
    }
    assert_eq!(driver.broker().is_stopped(), !machine.is_running(), "only a running engine takes commands");
    let ((used_bytes, _), most_bytes) = (driver.broker().memory_budget(), most_shared_bytes(machine));
    assert!(used_bytes <= most_bytes, "the memory budget is overdrawn: {used_bytes} bytes, of at most {most_bytes}");
    if machine.holds.is_multiple_of(machine.hardware.check_every)
        && let Err(broken) = driver.broker().check()
    {
        panic!("{broken}");
    }
}

/// The oldest holder in each direction may pass the budget, and so may one share that is larger than half of it.
/// What a connection has read, and the small output that it always gets, are charged without asking.
fn most_shared_bytes(machine: &Machine) -> usize {
    let limits = &machine.hardware.options.limits;
    let unasked = machine.tasks.values().map(|task| 2 * task.largest_read_bytes() + 2 * limits.unshared_bytes);
    limits.max_share_bytes.saturating_mul(3).saturating_add(limits.memory_budget_bytes + unasked.sum::<usize>())
}
