//! One job: which message it looks at next, and when it may move it.

use std::collections::BTreeMap;

use super::{DryRun, JobAction, JobReport, JobState, MoveOutcome, origin_of, relocate};
use crate::access::Actor;
use crate::agenda::Task;
use crate::error::{CommandError, Error, refuse};
use crate::hub::Hub;
use crate::ids::{ConnectionId, JobId, Position, QueueId, VhostId};
use crate::jobs::Death;
use crate::pace::Pace;
use crate::positions::PositionSet;
use crate::queue::{Extent, Queue, Seen};
use crate::storage::BatchIndex;
use crate::wait::{Wait, Waiter};

/// A job with a rate catches up by no more than this after a pause.
const CATCH_UP_NS: u64 = 10_000_000;

/// Whether a job means a message, given the name of the queue that it came from.
#[doc(hidden)]
pub type JobFilter = Box<dyn Fn(&Seen, Option<&str>) -> bool + Send>;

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
    /// The only places that it looks at.
    pub positions: Option<Vec<Position>>,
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
    fn authorize(&self, hub: &Hub) -> Result<QueueId, Error> {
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
enum Pause {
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
    /// How it has ended, and the batch that has to be synced before anybody is told.
    ending: Option<(Result<(), Error>, BatchIndex)>,
}

impl Job {
    pub(super) fn new(id: JobId, mut request: JobRequest, hub: &mut Hub) -> Result<(Self, JobReport), Error> {
        let name = hub.context.generate_name("");
        let queue = hub.queues.require(request.authorize(hub)?)?;
        let (extent, depth) = (queue.extent(), queue.depth());
        let (remaining, total) = match request.positions.take() {
            Some(mut positions) => {
                positions.sort_unstable();
                positions.dedup();
                let mut listed = PositionSet::default();
                for position in positions.iter().filter(|position| Queue::is_within(**position, &extent)) {
                    listed.insert(*position);
                }
                (Remaining::Listed(listed), positions.len() as u64)
            }
            None => (Remaining::From(Position::FRONT, extent), depth.ready + depth.retrying + depth.unacknowledged),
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
            state: JobState::Running,
            error: None,
            started_at: hub.now().wall,
            finished_at: None,
            total,
            scanned: 0,
            moved: 0,
            targets: BTreeMap::new(),
            skipped: BTreeMap::new(),
        };
        let dry_run = request.dry_run.then(DryRun::default);
        Ok((Self { id, request, queue: queue.id(), remaining, pace, dry_run, ending: None }, report))
    }

    /// Goes on for a slice. Returns how it has ended, once it has and that is synced.
    pub(super) fn run(&mut self, report: &mut JobReport, hub: &mut Hub) -> Option<Result<(), Error>> {
        let waiter = Waiter::Task(Task::Job(self.id));
        let (result, batch) = match self.ending.take() {
            Some(ending) => ending,
            None => match self.move_messages(report, hub) {
                Ok(Pause::AtEnd) => (Ok(()), hub.await_sync()),
                Ok(Pause::ForRate) => return None,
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

    fn move_messages(&mut self, report: &mut JobReport, hub: &mut Hub) -> Result<Pause, CommandError> {
        self.request.authorize(hub)?;
        while self.request.limit.is_none_or(|limit| report.moved < limit) {
            hub.context.require_quiet_slice()?;
            let queue = hub.queues.require_mut(self.queue)?;
            let next = match &self.remaining {
                Remaining::From(from, extent) => queue.next_position(*from, extent).map(|position| (position, None)),
                Remaining::Listed(listed) => listed.first().map(|(position, alike)| (position, Some(alike))),
            };
            let Some((position, alike)) = next else { break };
            hub.context.steps += 1;
            let seen = match (queue.look_at(position, alike, &mut hub.context), queue.fault()) {
                (Err(Wait::Read(_)), Some(fault)) => {
                    refuse!(PreconditionFailed, "queue '{}' cannot be read: {fault}", self.request.queue)
                }
                (seen, _) => seen?,
            };
            if let Some(seen) = seen {
                if self.means(&seen, hub) && !self.move_in_time(&seen, report, hub)? {
                    return Ok(Pause::ForRate);
                }
                report.scanned += 1;
                hub.queues.require_mut(self.queue)?.look_away(position, &mut hub.context);
            }
            match &mut self.remaining {
                Remaining::From(from, _) => *from = position.successor(),
                Remaining::Listed(listed) => listed.remove(position),
            }
        }
        Ok(Pause::AtEnd)
    }

    fn means(&self, seen: &Seen, hub: &mut Hub) -> bool {
        hub.context.steps += 4 + seen.message.as_stored().len() as u64 / 1024;
        let origin = match Death::of(&seen.message).map(|death| death.queue) {
            Some(None) => {
                let id = origin_of(&mut hub.sender(), self.request.vhost, &seen.message).ok();
                id.and_then(|id| hub.queue(id)).map(|queue| queue.spec().name.as_str())
            }
            named => named.flatten(),
        };
        (self.request.filter)(seen, origin)
    }

    /// Returns false if the rate allows no move yet.
    fn move_in_time(&mut self, seen: &Seen, report: &mut JobReport, hub: &mut Hub) -> Result<bool, CommandError> {
        let now = hub.now().uptime;
        if let Some(pace) = self.pace.as_mut().filter(|pace| now < pace.opens_at()) {
            pace.fall_behind();
            pace.schedule(Task::Job(self.id), &mut hub.context);
            return Ok(false);
        }
        let outcome = relocate(&mut hub.sender(), self.queue, seen, self.request.action(), self.dry_run.as_mut())?;
        if let Some(pace) = self.pace.as_mut().filter(|_| matches!(outcome, MoveOutcome::Moved(_))) {
            pace.spend(now);
        }
        report.note(outcome, &hub.queues);
        Ok(true)
    }
}
