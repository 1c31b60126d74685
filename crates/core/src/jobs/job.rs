//! One job: which message it looks at next, and when it may move it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::preview::{MAX_PREVIEW_BYTES, Previewed};
use super::{Death, DryRun, JobAction, JobReport, JobState, MoveOutcome, Parked, Selection, origin_of, relocate};
use crate::access::Actor;
use crate::agenda::Task;
use crate::error::{CommandError, Error, refuse};
use crate::hub::Hub;
use crate::ids::{ConnectionId, JobId, Position, QueueId, VhostId};
use crate::pace::Pace;
use crate::positions::PositionSet;
use crate::queue::{Browsed, Extent, Queue};
use crate::storage::BatchIndex;
use crate::wait::{Wait, Waiter};

/// A job with a rate catches up by no more than this after a pause.
const CATCH_UP_NS: u64 = 10_000_000;

/// Whether a job means a message, given why it is a dead letter, if it is one.
#[doc(hidden)]
pub type JobFilter = Box<dyn Fn(&Browsed, Option<Parked<'_>>) -> bool + Send>;

/// What an operator asks for. It covers the messages that are in the queue when it begins.
#[doc(hidden)]
pub struct JobRequest {
    /// Where the queue is.
    pub vhost: VhostId,
    /// Whose permissions apply, for as long as it runs.
    pub user: String,
    /// The queue's name.
    pub queue: String,
    /// Whether it replays, as opposed to discarding.
    pub replays: bool,
    /// The queue that a replay goes to, instead of the one that each message came from.
    pub to: Option<String>,
    /// Which messages it means.
    pub filter: JobFilter,
    /// Whether that goes through a body byte by byte, which takes many more steps.
    pub filter_parses: bool,
    /// The filter for people. It is only handed back in the report.
    pub filter_text: String,
    /// Whether it may take the dead letters that the queue keeps.
    pub takes_kept: bool,
    /// The only places that it looks at.
    pub positions: Option<Vec<Position>>,
    /// In a stream, the only offsets that it looks at.
    pub offsets: Option<Range<u64>>,
    /// The most that it moves.
    pub limit: Option<u64>,
    /// The most that it moves in a second.
    pub rate: Option<f64>,
    /// Whether it only counts.
    pub dry_run: bool,
}

impl JobRequest {
    fn action(&self) -> JobAction<'_> {
        if self.replays { JobAction::Replay(self.to.as_deref()) } else { JobAction::Discard }
    }

    /// Its queue, if its user may do this now.
    pub(super) fn authorize(&self, hub: &Hub) -> Result<QueueId, Error> {
        // It is no connection's, so every exclusive queue is locked to it.
        let actor = Actor { vhost: self.vhost, user: Some(&self.user), connection: Some(ConnectionId(0)) };
        hub.authorize_job(actor, &self.queue, self.action())
    }
}

/// Which messages are yet to be looked at.
enum Remaining {
    From(Position, Extent),
    Listed(PositionSet),
}

/// Why a slice has ended without an error or a wait.
enum SliceEnd {
    AtEnd,
    ForRate,
}

pub(super) struct Job {
    id: JobId,
    request: JobRequest,
    queue: QueueId,
    remaining: Remaining,
    pace: Option<Pace>,
    dry_run: Option<DryRun>,
    /// What a dry run would have moved, unless that has become too much to remember.
    counted: Option<PositionSet>,
    /// How it has ended, and the batch that has to be synced before anybody is told.
    ending: Option<(Result<(), Error>, BatchIndex)>,
}

impl Job {
    pub(super) fn new(id: JobId, mut request: JobRequest, hub: &mut Hub) -> Result<(Self, JobReport), Error> {
        let name = hub.context.generate_name("");
        let queue = hub.queues.require(request.authorize(hub)?)?;
        let (extent, depth, mut gone) = (queue.extent(), queue.depth(), 0);
        let selection = Selection {
            filter_text: std::mem::take(&mut request.filter_text),
            positions: request.positions.as_ref().map(|positions| positions.len() as u64),
            limit: request.limit,
            to: request.to.clone(),
        };
        let held = depth.ready + depth.retrying + depth.unacknowledged + queue.kept_count();
        let (remaining, total) = match request.positions.take() {
            Some(mut positions) => {
                positions.sort_unstable();
                positions.dedup();
                let mut listed = PositionSet::default();
                for position in positions.iter().filter(|position| Queue::is_within(**position, &extent)) {
                    listed.insert(*position);
                }
                gone = positions.len() as u64 - listed.len();
                (Remaining::Listed(listed), positions.len() as u64)
            }
            None if let Some(asked) = request.offsets.clone().filter(|_| queue.is_stream()) => {
                let (first, end) = (asked.start.max(queue.offsets().start), asked.end.min(queue.offsets().end));
                let extent = Extent::before(Position::at_offset(end));
                (Remaining::From(Position::at_offset(first), extent), end.saturating_sub(first))
            }
            None => (Remaining::From(Position::FRONT, extent), held),
        };
        let pace = request.rate.filter(|_| !request.dry_run).map(|rate| {
            let mut pace = Pace::default();
            pace.retune((1e9 / rate).ceil() as u64, 0, CATCH_UP_NS, hub.now().uptime);
            pace
        });
        let report = JobReport {
            id,
            name,
            replays: request.replays,
            vhost: hub.vhost(request.vhost)?.spec().name.clone(),
            queue: request.queue.clone(),
            user: request.user.clone(),
            dry_run: request.dry_run,
            selection,
            rate: request.rate,
            preview: None,
            expires_at: None,
            state: JobState::Running,
            error: None,
            started_at: hub.now().wall,
            finished_at: None,
            total,
            scanned: 0,
            moved: 0,
            targets: BTreeMap::new(),
            skipped: BTreeMap::new(),
            skipped_kept: 0,
            gone,
        };
        let (dry_run, counted) = request.dry_run.then(|| (DryRun::default(), PositionSet::default())).unzip();
        Ok((Self { id, request, queue: queue.id(), remaining, pace, dry_run, counted, ending: None }, report))
    }

    /// Has a new job look at these places and no others.
    pub(super) fn confine(&mut self, positions: PositionSet, report: &mut JobReport) {
        report.total = positions.len();
        self.remaining = Remaining::Listed(positions);
    }

    /// What a dry run that is done would have moved.
    pub(super) fn into_previewed(self) -> Option<Previewed> {
        Some(Previewed { queue: self.queue, takes_kept: self.request.takes_kept, positions: self.counted? })
    }

    /// Goes on for a slice. Returns how it has ended, once it has and that is synced.
    pub(super) fn run(&mut self, report: &mut JobReport, hub: &mut Hub) -> Option<Result<(), Error>> {
        let waiter = Waiter::Task(Task::Job(self.id));
        let (result, batch) = match self.ending.take() {
            Some(ending) => ending,
            None => match self.move_messages(report, hub) {
                Ok(SliceEnd::AtEnd) => (Ok(()), hub.await_sync()),
                Ok(SliceEnd::ForRate) => return None,
                Err(CommandError::Refused(error)) => (Err(error), hub.await_sync()),
                Err(CommandError::Wait(wait)) => {
                    hub.context.wait(waiter, wait);
                    return None;
                }
            },
        };
        let Err(wait) = hub.context.journal.require_synced(batch) else { return Some(result) };
        hub.context.wait(waiter, wait);
        self.ending = Some((result, batch));
        None
    }

    fn move_messages(&mut self, report: &mut JobReport, hub: &mut Hub) -> Result<SliceEnd, CommandError> {
        self.request.authorize(hub)?;
        self.counted.take_if(|counted| counted.heap_bytes() > MAX_PREVIEW_BYTES);
        while self.request.limit.is_none_or(|limit| report.moved < limit) {
            hub.context.require_quiet_slice()?;
            let queue = hub.queues.require_mut(self.queue)?;
            let next = match &self.remaining {
                Remaining::From(from, extent) => queue.next_position(*from, extent).map(|position| (position, None)),
                Remaining::Listed(listed) => listed.first().map(|(position, alike)| (position, Some(alike))),
            };
            let Some((position, alike)) = next else { break };
            hub.context.steps += 1;
            let found = match (queue.try_peek(position, alike, &mut hub.context), queue.fault()) {
                (Err(Wait::Read(_)), Some(fault)) => {
                    refuse!(PreconditionFailed, "queue '{}' cannot be read: {fault}", self.request.queue)
                }
                (found, _) => found?,
            };
            report.gone += u64::from(found.is_none() && matches!(self.remaining, Remaining::Listed(_)));
            if let Some(found) = found {
                if self.matches_filter(&found, hub) && !self.move_in_time(&found, report, hub)? {
                    return Ok(SliceEnd::ForRate);
                }
                report.scanned += 1;
                hub.queues.require_mut(self.queue)?.end_peek(position, &mut hub.context);
            }
            match &mut self.remaining {
                Remaining::From(from, _) => *from = position.successor(),
                Remaining::Listed(listed) => listed.remove(position),
            }
        }
        Ok(SliceEnd::AtEnd)
    }

    fn matches_filter(&self, found: &Browsed, hub: &mut Hub) -> bool {
        let message = &found.seen.message;
        let bytes_per_step = if self.request.filter_parses { 32 } else { 1024 };
        hub.context.steps += 4 + message.as_stored().len() as u64 / bytes_per_step;
        let names_no_queue = Death::of(message).is_some_and(|death| death.queue.is_none());
        let routed = names_no_queue.then(|| origin_of(&mut hub.sender(), self.request.vhost, message).ok()).flatten();
        let routed = routed.and_then(|id| hub.queue(id)).map(|queue| queue.spec().name.as_str());
        (self.request.filter)(found, found.parked(&self.request.queue, routed))
    }

    /// Returns false if the rate allows no move yet.
    fn move_in_time(&mut self, found: &Browsed, report: &mut JobReport, hub: &mut Hub) -> Result<bool, CommandError> {
        if found.kept.is_some() && !self.request.takes_kept {
            report.skipped_kept += 1;
            return Ok(true);
        }
        let now = hub.now().uptime;
        if let Some(pace) = self.pace.as_mut().filter(|pace| now < pace.opens_at()) {
            pace.fall_behind();
            pace.schedule(Task::Job(self.id), &mut hub.context);
            return Ok(false);
        }
        let command = (self.request.action(), self.request.user.as_str());
        let outcome = relocate(&mut hub.sender(), self.queue, found, command, self.dry_run.as_mut())?;
        match (outcome, &mut self.pace, &mut self.counted) {
            (MoveOutcome::Moved(_), Some(pace), _) => pace.spend(now),
            (MoveOutcome::Moved(_), _, Some(counted)) => counted.insert(found.seen.position),
            _ => {}
        }
        report.note(outcome, &hub.queues);
        Ok(true)
    }
}
