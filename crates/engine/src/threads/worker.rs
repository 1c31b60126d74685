//! A worker's thread: ask the driver, do the job, and sleep when there is none.

use std::time::Duration;

use weirmq_core::{Uptime, Wake};

use super::Engine;
use crate::{Next, Worker};

const RELEASE_MEMORY_EVERY: Duration = Duration::from_secs(3);

pub(super) fn run(engine: &Engine, worker: Worker) {
    let (mut broker, mut release_at) = (engine.lock(), Uptime(0) + RELEASE_MEMORY_EVERY);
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
            Next::Sleep(_) if broker.hub().now().uptime >= release_at => {
                release_at = broker.hub().now().uptime + RELEASE_MEMORY_EVERY;
                drop(broker);
                engine.host.release_thread_memory();
                broker = engine.lock();
            }
            Next::Sleep(until) => {
                let uptime = until.uptime.map_or(release_at, |moment| moment.min(release_at));
                broker.sleep(worker, Wake { uptime: Some(uptime), ..until });
            }
            Next::Exit => return,
        }
    }
}
