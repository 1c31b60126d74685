//! Replays and discards: an operator's moves, done in the background a slice at a time.

mod job;
mod relocate;
mod report;

use std::collections::{BTreeMap, VecDeque};

use self::job::Job;
pub use self::job::{JobFilter, JobRequest};
pub use self::relocate::{Death, DryRun, JobAction, MoveOutcome, Skip};
pub(crate) use self::relocate::{origin_of, relocate};
pub use self::report::{JobReport, JobState};
use crate::agenda::Task;
use crate::error::{Error, refuse};
use crate::hub::Hub;
use crate::ids::JobId;
use crate::wait::Waiter;

const MAX_RUNNING: usize = 16;
const MAX_REMEMBERED: usize = 100;

#[derive(Default)]
pub(crate) struct Jobs {
    running: BTreeMap<JobId, Job>,
    /// Newest first.
    reports: VecDeque<JobReport>,
    last_id: u64,
}

impl Jobs {
    pub(crate) fn reports(&self) -> impl Iterator<Item = &JobReport> {
        self.reports.iter()
    }

    pub(crate) fn start(&mut self, request: JobRequest, hub: &mut Hub) -> Result<JobId, Error> {
        self.last_id += 1;
        let id = JobId(self.last_id);
        let (job, report) = Job::new(id, request, hub)?;
        if self.running.len() >= MAX_RUNNING {
            refuse!(ResourceError, "the limit of {MAX_RUNNING} running jobs is reached");
        }
        if self.reports.len() >= MAX_REMEMBERED
            && let Some(oldest) = self.reports.iter().rposition(|report| report.state != JobState::Running)
        {
            self.reports.remove(oldest);
        }
        self.reports.push_front(report);
        self.running.insert(id, job);
        hub.context.agenda.soon(Task::Job(id));
        Ok(id)
    }

    /// Gives a job a slice.
    pub(crate) fn run(&mut self, id: JobId, hub: &mut Hub) {
        let report = self.reports.iter_mut().find(|report| report.id == id);
        let Some((job, report)) = self.running.get_mut(&id).zip(report) else { return };
        match job.run(report, hub) {
            None => {}
            Some(Ok(())) => self.end(id, JobState::Done, hub),
            Some(Err(error)) => {
                report.error = Some(error.text);
                self.end(id, JobState::Failed, hub);
            }
        }
    }

    /// Ends a job, unless it has ended.
    pub(crate) fn end(&mut self, id: JobId, state: JobState, hub: &mut Hub) {
        if self.running.remove(&id).is_some()
            && let Some(report) = self.reports.iter_mut().find(|report| report.id == id)
        {
            report.state = state;
            report.finished_at = Some(hub.now().wall);
            hub.forget(Waiter::Task(Task::Job(id)));
        }
    }
}
