//! The thread that works on the broker's agenda when its time comes, and on whatever others have left over.

use weirmq_core::Wake;

use super::Engine;

pub(super) fn run(engine: &Engine) {
    loop {
        let mut broker = engine.lock();
        broker.state().timer_wake = Wake { now: true, ..Wake::default() };
        broker.work();
        broker.release_fairly();

        let mut state = engine.state.lock();
        loop {
            state.timer_wake = state.broker.next_wake();
            match engine.clock.until(state.timer_wake) {
                Some(wait) if wait.is_zero() => break,
                Some(wait) => _ = engine.timer_bell.wait_for(&mut state, wait),
                None => engine.timer_bell.wait(&mut state),
            }
        }
    }
}
