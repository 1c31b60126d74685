//! Replays and discards, which run in the background a few messages at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;
use weirmq_core::{Actor, ConnectionId, Failure, Fate, Hub, Order, Position, Rehearsed, Right, Skip, VhostId};

use super::filter::Filter;
use super::scan::{Found, Scan};
use crate::http::error::{done, ok};
use crate::http::{App, Call, Problem, Reply};

const MAX_RUNNING: usize = 16;
const MAX_REMEMBERED: usize = 100;
const MAX_POSITIONS: usize = 10_000;
const MAX_TARGETS_SHOWN: usize = 100;
/// How many messages move in one hold of the broker's lock.
const SLICE_MESSAGES: usize = 128;
const SLICE_BYTES: usize = 512 << 10;
/// A job with a rate catches up by no more than this after a pause.
const CATCH_UP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    #[default]
    Running,
    Done,
    Cancelled,
    Failed,
}

/// A job as the API shows it.
#[derive(Clone, Default, Serialize)]
struct Report {
    id: String,
    kind: &'static str,
    vhost: String,
    queue: String,
    user: String,
    dry_run: bool,
    state: State,
    error: Option<String>,
    started_at: u64,
    finished_at: Option<u64>,
    total: u64,
    scanned: u64,
    moved: u64,
    skipped: u64,
    targets: BTreeMap<String, u64>,
    skipped_by: BTreeMap<&'static str, u64>,
}

/// Newest first. A report may be locked while the broker is, but never the other way round.
#[derive(Default)]
pub(in crate::http) struct Jobs(Mutex<VecDeque<Arc<Mutex<Report>>>>);

#[derive(Deserialize)]
struct Request {
    positions: Option<Vec<u64>>,
    limit: Option<u64>,
    rate: Option<f64>,
    #[serde(default)]
    dry_run: bool,
    to: Option<String>,
    #[serde(flatten)]
    filters: BTreeMap<String, Value>,
}

struct Job {
    app: Arc<App>,
    report: Arc<Mutex<Report>>,
    scan: Scan,
    filter: Filter,
    /// In queue order.
    positions: Option<VecDeque<Position>>,
    /// How many more it may move.
    left: u64,
    /// The time between two moves, and when the next is due.
    pace: Option<(Duration, Instant)>,
    rehearsed: Option<Rehearsed>,
}

/// On whose behalf a job runs, and what it does.
struct Mandate {
    vhost: VhostId,
    user: String,
    queue: String,
    replays: bool,
    to: Option<String>,
}

impl Mandate {
    fn order(&self) -> Order<'_> {
        if self.replays { Order::Replay(self.to.as_deref()) } else { Order::Discard }
    }

    fn check(&self, hub: &Hub) -> Result<(), weirmq_core::Error> {
        let actor = Actor { vhost: self.vhost, user: Some(&self.user), connection: Some(ConnectionId(0)) };
        hub.authorize_order(actor, &self.queue, self.order()).map(drop)
    }
}

impl Job {
    async fn next(&mut self) -> Result<Option<Found>, Problem> {
        let Some(positions) = &mut self.positions else { return self.scan.next().await };
        while let Some(position) = positions.pop_front() {
            self.scan.seek(position);
            if self.scan.peek().await?.is_some_and(|found| found.seen.position == position) {
                return self.scan.next().await;
            }
        }
        Ok(None)
    }

    /// How many messages may move now. With a rate, it waits until one may.
    async fn allowance(&mut self) -> usize {
        let Some((interval, due)) = &mut self.pace else { return SLICE_MESSAGES };
        tokio::time::sleep_until(*due).await;
        *due = (*due).max(Instant::now() - CATCH_UP);
        SLICE_MESSAGES.min(1 + due.elapsed().div_duration_f64(*interval) as usize)
    }

    async fn run(&mut self, mandate: &Mandate) -> Result<(), Problem> {
        let is_running = |report: &Mutex<Report>| report.lock().state == State::Running;
        let mut has_more = true;
        while has_more && self.left > 0 && is_running(&self.report) {
            let (wanted, mut slice, mut bytes) =
                (self.allowance().await.min(self.left.try_into().unwrap_or(usize::MAX)), VecDeque::new(), 0);
            let scanned_before = self.scan.scanned;
            while has_more && slice.len() < wanted && bytes < SLICE_BYTES && self.scan.scanned < scanned_before + 4096 {
                let found = self.next().await?;
                has_more = found.is_some();
                if let Some(found) = found.filter(|found| self.filter.passes(found)) {
                    bytes += found.seen.message.body().len();
                    slice.push_back(found.seen);
                }
            }
            let moved_before = self.report.lock().moved;
            let obey = |hub: &mut Hub| -> Result<(), Failure> {
                mandate.check(hub)?;
                let mut report = self.report.lock();
                while let Some(seen) = slice.front().filter(|_| report.state == State::Running) {
                    let fate = hub.obey(self.scan.queue, seen, mandate.order(), self.rehearsed.as_mut())?;
                    report.note(fate, hub);
                    slice.pop_front();
                }
                report.scanned = self.scan.scanned;
                Ok(())
            };
            self.app.engine.attempt(obey).await?;
            let moved = self.report.lock().moved - moved_before;
            self.left -= moved;
            self.pace.iter_mut().for_each(|(interval, due)| *due += *interval * moved as u32);
            has_more = has_more && self.scan.peek().await?.is_some();
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

impl Report {
    fn note(&mut self, fate: Fate, hub: &Hub) {
        match fate {
            Fate::Gone => {}
            Fate::Moved(target) => {
                self.moved += 1;
                let Some(name) = target.and_then(|id| hub.queue(id)).map(|queue| &queue.spec().name) else { return };
                if let Some(count) = self.targets.get_mut(name) {
                    *count += 1;
                } else if self.targets.len() < MAX_TARGETS_SHOWN {
                    self.targets.insert(name.clone(), 1);
                }
            }
            Fate::Skipped(skip) => {
                let reason = match skip {
                    Skip::NoTarget => "no_target",
                    Skip::SeveralTargets => "several_targets",
                    Skip::TargetFull => "target_full",
                    Skip::Unacknowledged => "unacknowledged",
                };
                self.skipped += 1;
                *self.skipped_by.entry(reason).or_default() += 1;
            }
        }
    }
}

impl Jobs {
    fn add(&self, report: Report) -> Result<Arc<Mutex<Report>>, Problem> {
        let mut jobs = self.0.lock();
        let is_running = |job: &Arc<Mutex<Report>>| job.lock().state == State::Running;
        if jobs.iter().filter(|job| is_running(job)).count() >= MAX_RUNNING {
            return Err(Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                "too_many_jobs",
                format!("the limit of {MAX_RUNNING} running jobs is reached"),
            ));
        }
        if jobs.len() >= MAX_REMEMBERED {
            jobs.iter().rposition(|job| !is_running(job)).map(|oldest| jobs.remove(oldest));
        }
        jobs.push_front(Arc::new(Mutex::new(report)));
        Ok(jobs[0].clone())
    }
}

pub(in crate::http) async fn start<const REPLAYS: bool>(call: Call) -> Reply {
    call.allow_parameters(&[])?;
    let mut mandate = Mandate {
        vhost: call.vhost()?,
        user: call.name.clone(),
        queue: call.path("queue").to_owned(),
        replays: REPLAYS,
        to: None,
    };
    call.ask(|hub| mandate.check(hub)).await?;
    let Request { positions, limit, rate, dry_run, to, filters } = call.json().await?;
    if to.is_some() && !REPLAYS {
        return Err(Problem::bad("only a replay takes the field `to`"));
    } else if positions.as_ref().is_some_and(|positions| positions.len() > MAX_POSITIONS) {
        return Err(Problem::bad(format!("positions is over the limit of {MAX_POSITIONS}")));
    } else if rate.is_some_and(|rate| !(1e-6..=1e9).contains(&rate)) {
        return Err(Problem::bad("rate must be a positive number of messages per second"));
    }
    mandate.to = to;
    call.ask(|hub| mandate.check(hub)).await?;
    let (filter, scan) = (Filter::from_fields(filters)?, Scan::begin(&call)?);
    let positions = positions.map(|numbers| {
        let in_order: BTreeMap<_, _> =
            numbers.into_iter().map(Position).map(|position| (position.queue_order(), position)).collect();
        in_order.into_values().collect::<VecDeque<_>>()
    });
    let depth = call.app.engine.lock().hub().queue(scan.queue).map(|queue| queue.depth()).unwrap_or_default();
    let id = BASE64_URL_SAFE_NO_PAD.encode(crate::passwords::random::<9>()).replace('-', "_");
    let report = call.app.jobs.add(Report {
        id: id.clone(),
        kind: if REPLAYS { "replay" } else { "discard" },
        vhost: call.path("vhost").to_owned(),
        queue: mandate.queue.clone(),
        user: call.name.clone(),
        dry_run,
        started_at: call.app.engine.clock.now().wall.0,
        total: positions
            .as_ref()
            .map_or(depth.ready + depth.retrying + depth.unacknowledged, |positions| positions.len() as u64),
        ..Report::default()
    })?;
    let pace = rate.filter(|_| !dry_run).map(|rate| (Duration::from_secs_f64(1.0 / rate), Instant::now()));
    let mut job = Job {
        app: call.app.clone(),
        report,
        scan,
        filter,
        positions,
        left: limit.unwrap_or(u64::MAX),
        pace,
        rehearsed: dry_run.then(Rehearsed::default),
    };
    tokio::spawn(async move {
        let result = job.run(&mandate).await;
        job.app.engine.sync().await;
        let mut report = job.report.lock();
        if report.state == State::Running {
            report.state = if result.is_ok() { State::Done } else { State::Failed };
            (report.error, report.finished_at) =
                (result.err().map(|problem| problem.reason), Some(job.app.engine.clock.now().wall.0));
        }
    });
    Ok((StatusCode::ACCEPTED, ok(json!({"id": id}))).into_response())
}

/// The jobs on queues that the user may read, or the one that the path names.
fn visible(call: &Call) -> Vec<Arc<Mutex<Report>>> {
    let mut jobs: Vec<_> = call.app.jobs.0.lock().iter().cloned().collect();
    let broker = call.app.engine.lock();
    jobs.retain(|job| {
        let report = job.lock();
        let may_read = broker
            .hub()
            .vhost_named(&report.vhost)
            .is_ok_and(|vhost| vhost.permissions().allows(&call.name, Right::Read, &report.queue));
        may_read && call.given("id").is_none_or(|id| id == report.id)
    });
    jobs
}

pub(in crate::http) async fn list(call: Call) -> Reply {
    ok(visible(&call).iter().map(|job| job.lock().clone()).collect::<Vec<_>>())
}

pub(in crate::http) async fn get(call: Call) -> Reply {
    ok(visible(&call).pop().ok_or_else(Problem::missing)?.lock().clone())
}

pub(in crate::http) async fn cancel(call: Call) -> Reply {
    let job = visible(&call).pop().ok_or_else(Problem::missing)?;
    {
        let mut report = job.lock();
        if report.state == State::Running {
            (report.state, report.finished_at) = (State::Cancelled, Some(call.app.engine.clock.now().wall.0));
        }
    }
    call.app.engine.sync().await;
    done()
}
