//! Doing I/O outside the lock, and telling the driver what has come of it.

use std::thread;
use std::time::{Duration, Instant};

use weirmq_core::{Answer, ConnectionId, ReadRequest};

use super::Engine;
use crate::driver::{READ_RETRY_AFTER, STALLED_AFTER, final_answer};
use crate::{Job, Outcome, Status};

impl Engine {
    /// Writes the batch that a connection has [claimed](super::BrokerGuard::claim_sync), and blocks meanwhile.
    /// The sync does not wake that connection, which has to take a turn next.
    pub fn sync_claimed(&self, claimant: ConnectionId) {
        let job = self.lock().state().driver.take_claimed();
        if let Some(job) = job {
            self.run_job(job, Some(claimant));
        }
    }

    /// Reads past the broker, and blocks meanwhile. An error that may pass, such as a lack of file descriptors,
    /// counts as damage only if it lasts.
    pub fn read(&self, read: &ReadRequest) -> Answer {
        let mut failures = 0;
        loop {
            let Some(answer) = self.storage.read().as_ref().map(|storage| storage.read(read)) else {
                return Answer::Damaged("the broker has stopped".to_owned());
            };
            if let Some(answer) = final_answer(answer, failures) {
                return answer;
            }
            failures += 1;
            thread::sleep(READ_RETRY_AFTER);
        }
    }

    pub(super) fn run_job(&self, job: Job, claimant: Option<ConnectionId>) {
        let began = Instant::now();
        // Only a claim that has outlived a failed engine finds no storage.
        let Some(outcome) = self.storage.read().as_ref().map(|storage| storage.run(job, &*self.host)) else { return };
        if matches!(&outcome, Outcome::Write(batch, Ok(_)) if !batch.is_empty()) {
            self.record_sync(began.elapsed());
        }
        self.finish(outcome, claimant);
    }

    fn record_sync(&self, took: Duration) {
        self.sync_seconds.observe(took.as_secs_f64());
        // The alarm misses a stall that ends between two measurements.
        if took >= STALLED_AFTER {
            tracing::warn!("a sync of the journal has taken {took:.1?}");
        }
    }

    fn finish(&self, outcome: Outcome, claimant: Option<ConnectionId>) {
        let is_read = matches!(outcome, Outcome::Read { .. });
        let mut broker = self.lock();
        let driver = &mut broker.state().driver;
        let had_failed = matches!(driver.status(), Status::Failed(_));
        let before = driver.resources();
        let frozen = driver.finish(outcome);
        let after = driver.resources();
        let failure = match driver.status() {
            Status::Failed(cause) if !had_failed => Some(cause.clone()),
            _ => None,
        };
        if let Some(claimant) = claimant {
            broker.forget_woken(claimant);
        }
        if is_read {
            broker.catch_up();
        }
        drop(broker);

        if let Some(cause) = failure {
            (self.on_failure)(&cause);
        }
        after.log_change_from(&before);
        drop(frozen);
    }
}
