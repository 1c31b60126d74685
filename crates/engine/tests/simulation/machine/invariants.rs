//! What has to hold whenever the lock is let go.

use weirmq_engine::Status;

use super::Machine;
use super::workers::WorkerState;

/// Panics if the machine is in a state that no history may reach.
pub(super) fn check_invariants(machine: &Machine) {
    let driver = &machine.driver;
    let has_ended = matches!(driver.status(), Status::Stopped { .. } | Status::Failed(_));
    for (worker, state) in &machine.workers {
        let is_asleep = matches!(state, WorkerState::Asleep(_));
        assert_eq!(is_asleep, driver.is_asleep(*worker), "{worker:?} and the driver disagree on whether it sleeps");
        assert!(!(has_ended && is_asleep), "{worker:?} sleeps through the end of the engine");
        assert!(has_ended || !matches!(state, WorkerState::Exited), "{worker:?} has left a running engine");
    }
    assert_eq!(driver.broker().is_stopped(), !machine.is_running(), "only a running engine takes commands");
    if let Err(broken) = driver.broker().check() {
        panic!("{broken}");
    }
}
