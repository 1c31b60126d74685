//! The routes that start, show and cancel replays and discards.

mod report;
mod run;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;
use weirmq_core::{Position, Rehearsed, Right};

pub(in crate::http) use self::report::Jobs;
use self::report::{Report, State};
use self::run::{Job, Mandate};
use super::filter::Filter;
use super::scan::Scan;
use crate::http::error::{done, ok};
use crate::http::{Call, Problem, Reply};

const MAX_POSITIONS: usize = 10_000;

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

pub(in crate::http) async fn replay(call: Call) -> Reply {
    start(call, true).await
}

pub(in crate::http) async fn discard(call: Call) -> Reply {
    start(call, false).await
}

async fn start(call: Call, replays: bool) -> Reply {
    call.allow_parameters(&[])?;
    let mut mandate = Mandate {
        vhost: call.vhost()?,
        user: call.name.clone(),
        queue: call.path("queue").to_owned(),
        replays,
        to: None,
    };
    call.ask(|hub| mandate.check(hub)).await?;
    let Request { positions, limit, rate, dry_run, to, filters } = call.json().await?;
    if to.is_some() && !replays {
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
        kind: if replays { "replay" } else { "discard" },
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
    let mut jobs = call.app.jobs.all();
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
