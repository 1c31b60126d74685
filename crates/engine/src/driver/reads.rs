//! Which read comes next. An error that may pass, such as a lack of file descriptors, is damage only if it lasts.

use std::collections::VecDeque;
use std::time::Duration;

use weirmq_core::{Answer, Broker, ReadRequest, Uptime};
use weirmq_store::Result;

use crate::job::Job;

const READ_TRIES: u32 = 30;
pub(crate) const READ_RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct ReadSchedule {
    /// Each with when it is tried again, the earliest first.
    failed: VecDeque<(Uptime, Job)>,
}

impl ReadSchedule {
    #[inline]
    pub(super) fn due(&self, broker: &Broker) -> Option<Uptime> {
        if broker.has_reads() { Some(Uptime(0)) } else { self.failed.front().map(|(retry_at, _)| *retry_at) }
    }

    pub(super) fn begin(&mut self, broker: &mut Broker) -> Option<Job> {
        let now = broker.hub().now().uptime;
        match self.failed.pop_front_if(|(retry_at, _)| *retry_at <= now) {
            Some((_, job)) => Some(job),
            None => Some(Job::Read { read: broker.take_read()?, failures: 0 }),
        }
    }

    pub(super) fn finish(&mut self, read: ReadRequest, failures: u32, answer: Result<Answer>, broker: &mut Broker) {
        if let Some(answer) = final_answer(answer, failures) {
            return broker.finish_read(read, answer);
        }
        let retry_at = broker.hub().now().uptime + READ_RETRY_AFTER;
        self.failed.push_back((retry_at, Job::Read { read, failures: failures + 1 }));
    }
}

/// What a read comes to that has failed so often before. `None` if it is to be tried again.
pub(crate) fn final_answer(answer: Result<Answer>, failures: u32) -> Option<Answer> {
    match answer {
        Ok(answer) => Some(answer),
        Err(error) if failures + 1 == READ_TRIES => Some(Answer::Damaged(error.to_string())),
        Err(error) => {
            tracing::warn!("trying again in a second: {error}");
            None
        }
    }
}
