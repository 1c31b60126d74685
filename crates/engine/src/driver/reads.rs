//! Which read comes next. An error that may pass, such as a lack of file descriptors, is damage only if it lasts.

use std::collections::VecDeque;
use std::time::Duration;

use weirmq_core::{Answer, Broker, Read, Uptime};
use weirmq_store::Result;

use crate::job::Job;

pub(crate) const READ_TRIES: u32 = 30;
pub(crate) const READ_RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct ReadSchedule {
    wanted: VecDeque<Read>,
    /// Each with when it is tried again, the earliest first.
    failed: VecDeque<(Uptime, Job)>,
    running: usize,
}

impl ReadSchedule {
    #[inline]
    pub(super) fn observe(&mut self, broker: &mut Broker) {
        self.wanted.extend(broker.take_reads());
    }

    #[inline]
    pub(super) fn due(&self) -> Option<Uptime> {
        if self.wanted.is_empty() { self.failed.front().map(|(retry_at, _)| *retry_at) } else { Some(Uptime(0)) }
    }

    pub(super) fn begin(&mut self, now: Uptime) -> Option<Job> {
        let job = match self.failed.pop_front_if(|(retry_at, _)| *retry_at <= now) {
            Some((_, job)) => job,
            None => Job::Read { read: self.wanted.pop_front()?, failures: 0 },
        };
        self.running += 1;
        Some(job)
    }

    pub(super) fn has_unanswered(&self) -> bool {
        self.running > 0 || self.due().is_some()
    }

    pub(super) fn finish(&mut self, read: Read, failures: u32, answer: Result<Answer>, broker: &mut Broker) {
        self.running -= 1;
        match answer {
            Ok(answer) => broker.answer(read, answer),
            Err(error) if failures + 1 == READ_TRIES => broker.answer(read, Answer::Damaged(error.to_string())),
            Err(error) => {
                tracing::warn!("trying again in a second: {error}");
                let retry_at = broker.hub().now().uptime + READ_RETRY_AFTER;
                self.failed.push_back((retry_at, Job::Read { read, failures: failures + 1 }));
            }
        }
    }
}
