//! A worker's thread: ask the driver, do the job, and sleep when there is none.

use super::Engine;
use crate::{Next, Worker};

pub(super) fn run(engine: &Engine, worker: Worker) {
    let mut broker = engine.lock();
    loop {
        match broker.state().driver.next(worker) {
            Next::Run(job) => {
                drop(broker);
                engine.run_job(job, None);
                broker = engine.lock();
            }
            Next::Yield => {
                broker.release_fairly();
                broker = engine.lock();
            }
            Next::Sleep(until) => broker.sleep(worker, until),
            Next::Exit => return,
        }
    }
}
