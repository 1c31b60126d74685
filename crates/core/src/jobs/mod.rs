//! Replays and discards: an operator's moves, done in the background a slice at a time.

mod death;
mod job;
mod preview;
mod relocate;
mod report;

use std::collections::{BTreeMap, VecDeque};

pub use self::death::{Death, Parked};
use self::job::Job;
pub use self::job::{JobFilter, JobRequest};
pub use self::preview::{ConfirmError, Confirmation};
use self::preview::{MAX_PREVIEWS_BYTES, PREVIEW_LIFE, Preview};
pub use self::relocate::{DryRun, JobAction, MoveOutcome, Skip};
pub(crate) use self::relocate::{origin_of, relocate};
pub use self::report::{JobReport, JobState, Selection};
use crate::agenda::Task;
use crate::error::{Error, refuse};
use crate::hub::Hub;
use crate::ids::JobId;
use crate::time::Timestamp;
use crate::wait::Waiter;

/// Dry runs have each of these limits for themselves, so that they never crowd out a real job.
const MAX_RUNNING: usize = 16;
const MAX_REMEMBERED: usize = 100;

#[derive(Default)]
pub(crate) struct Jobs {
    running: BTreeMap<JobId, Job>,
    /// Newest first.
    reports: VecDeque<JobReport>,
    /// Each is that of a report.
    previews: BTreeMap<JobId, Preview>,
    last_id: u64,
}

impl Jobs {
    pub(crate) fn reports(&self) -> impl Iterator<Item = &JobReport> {
        self.reports.iter()
    }

    pub(crate) fn start(&mut self, request: JobRequest, hub: &mut Hub) -> Result<JobId, Error> {
        let (job, report) = self.prepare(request, hub)?;
        Ok(self.launch(job, report, hub))
    }

    fn prepare(&mut self, request: JobRequest, hub: &mut Hub) -> Result<(Job, JobReport), Error> {
        self.last_id += 1;
        let (job, new) = Job::new(JobId(self.last_id), request, hub)?;
        let is_rival = |report: &&JobReport| report.dry_run == new.dry_run && report.state == JobState::Running;
        if self.reports.iter().filter(is_rival).count() >= MAX_RUNNING {
            refuse!(ResourceError, "the limit of {MAX_RUNNING} running jobs is reached");
        }
        Ok((job, new))
    }

    fn launch(&mut self, job: Job, new: JobReport, hub: &mut Hub) -> JobId {
        let (id, is_alike) = (new.id, |report: &JobReport| report.dry_run == new.dry_run);
        if self.reports.iter().filter(|report| is_alike(report)).count() >= MAX_REMEMBERED
            && let Some(place) = self.reports.iter().rposition(|old| is_alike(old) && old.state != JobState::Running)
            && let Some(oldest) = self.reports.remove(place)
        {
            self.expire(oldest.id, hub);
        }
        self.reports.push_front(new);
        self.running.insert(id, job);
        hub.context.agenda.soon(Task::Job(id));
        id
    }

    /// Starts the job that takes what a dry run has counted. Confirming again names the same job.
    pub(crate) fn confirm(&mut self, given: Confirmation<'_>, hub: &mut Hub) -> Result<JobId, ConfirmError> {
        let seen =
            self.reports.iter().find(|report| report.name == given.preview).ok_or(ConfirmError::Expired)?.clone();
        let is_same_queue = seen.vhost == hub.vhost(given.vhost)?.spec().name && seen.queue == given.queue;
        if !(seen.dry_run && is_same_queue && seen.user == given.user && seen.replays == given.replays) {
            return Err(ConfirmError::Mismatch);
        }
        let (queue, takes_kept) = match self.previews.get(&seen.id) {
            Some(Preview::Open { previewed, .. }) => (previewed.queue, previewed.takes_kept),
            Some(Preview::Confirmed(job)) if self.reports.iter().any(|report| report.id == *job) => return Ok(*job),
            Some(Preview::TooLarge) => return Err(ConfirmError::TooLarge),
            None if seen.state == JobState::Running => return Err(ConfirmError::Running),
            Some(Preview::Confirmed(_)) | None => return Err(ConfirmError::Expired),
        };
        let request = JobRequest {
            vhost: given.vhost,
            user: seen.user,
            queue: seen.queue,
            replays: seen.replays,
            to: seen.selection.to.clone(),
            filter: Box::new(|_, _| true),
            filter_parses: false,
            filter_text: String::new(),
            takes_kept,
            positions: None,
            offsets: None,
            limit: None,
            rate: given.rate.or(seen.rate),
            dry_run: false,
        };
        if request.authorize(hub)? != queue {
            return Err(ConfirmError::Expired);
        }
        let (mut job, mut report) = self.prepare(request, hub)?;
        let Some(Preview::Open { previewed, .. }) = self.expire(seen.id, hub) else {
            return Err(ConfirmError::Expired);
        };
        self.previews.insert(seen.id, Preview::Confirmed(report.id));
        job.confine(previewed.positions, &mut report);
        (report.selection, report.preview) = (seen.selection, Some(seen.name));
        Ok(self.launch(job, report, hub))
    }

    /// Gives a job a slice. A dry run that is done comes up once more, when it expires.
    pub(crate) fn run(&mut self, id: JobId, hub: &mut Hub) {
        let Some(report) = self.reports.iter_mut().find(|report| report.id == id) else { return };
        let Some(job) = self.running.get_mut(&id) else {
            match report.expires_at {
                Some(end) if end <= hub.now().wall => _ = self.expire(id, hub),
                Some(end) => hub.context.agenda.by(end, Task::Job(id)),
                None => {}
            }
            return;
        };
        match job.run(report, hub) {
            None => {}
            Some(Ok(())) => self.end(id, JobState::Done, hub),
            Some(Err(error)) => {
                report.error = Some(error.text);
                self.end(id, JobState::Failed, hub);
            }
        }
    }

    /// Stops a job, unless it has ended. A dry run can no longer be confirmed.
    pub(crate) fn cancel(&mut self, id: JobId, hub: &mut Hub) {
        self.end(id, JobState::Cancelled, hub);
        if let Some(Preview::Open { .. }) = self.previews.get(&id) {
            self.expire(id, hub);
        }
    }

    fn end(&mut self, id: JobId, state: JobState, hub: &mut Hub) {
        let report = self.reports.iter_mut().find(|report| report.id == id);
        let Some((job, report)) = self.running.remove(&id).zip(report) else { return };
        let now = hub.now().wall;
        (report.state, report.finished_at) = (state, Some(now));
        hub.forget(Waiter::Task(Task::Job(id)));
        if !report.dry_run || state != JobState::Done {
            return;
        }
        let Some(previewed) = job.into_previewed() else {
            self.previews.insert(id, Preview::TooLarge);
            return;
        };
        let end = Timestamp(now.0 + PREVIEW_LIFE.as_millis() as u64);
        report.expires_at = Some(end);
        hub.context.agenda.by(end, Task::Job(id));
        let bytes = previewed.positions.heap_bytes();
        self.make_room(bytes, hub);
        self.previews.insert(id, Preview::Open { previewed, bytes });
    }

    /// Expires the oldest previews that leave no room for so many more bytes.
    fn make_room(&mut self, mut total_bytes: usize, hub: &mut Hub) {
        let too_many = self.previews.iter().rev().filter_map(|(id, preview)| {
            let Preview::Open { bytes, .. } = preview else { return None };
            total_bytes += bytes;
            (total_bytes > MAX_PREVIEWS_BYTES).then_some(*id)
        });
        for id in too_many.collect::<Vec<_>>() {
            self.expire(id, hub);
        }
    }

    fn expire(&mut self, id: JobId, hub: &mut Hub) -> Option<Preview> {
        if let Some(report) = self.reports.iter_mut().find(|report| report.id == id) {
            report.expires_at = None;
        }
        hub.context.agenda.forget(Task::Job(id));
        self.previews.remove(&id)
    }
}
