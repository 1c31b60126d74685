//! The routes that start, show and cancel replays and discards.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{JobAction, JobReport, JobRequest, JobState, Position, Right, Skip};
use weirmq_wire::ReplyCode;

use super::filter::Filter;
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
    let (actor, action) = (call.actor()?, if replays { JobAction::Replay(None) } else { JobAction::Discard });
    call.ask(|hub| hub.authorize_job(actor, call.path("queue"), action)).await?;
    let Request { positions, limit, rate, dry_run, to, filters } = call.json().await?;
    if to.is_some() && !replays {
        return Err(Problem::bad("only a replay takes the field `to`"));
    } else if positions.as_ref().is_some_and(|positions| positions.len() > MAX_POSITIONS) {
        return Err(Problem::bad(format!("positions is over the limit of {MAX_POSITIONS}")));
    } else if rate.is_some_and(|rate| !(1e-6..=1e9).contains(&rate)) {
        return Err(Problem::bad("rate must be a positive number of messages per second"));
    }
    let filter = Filter::from_fields(filters)?;
    let request = JobRequest {
        vhost: actor.vhost,
        user: call.name.clone(),
        queue: call.path("queue").to_owned(),
        replays,
        to,
        filter: Box::new(move |seen, origin| filter.passes(seen, origin)),
        positions: positions.map(|numbers| numbers.into_iter().map(Position).collect()),
        limit,
        rate,
        dry_run,
    };
    let mut broker = call.app.engine.lock();
    let id = broker.start_job(request).map_err(|error| match error.code {
        ReplyCode::ResourceError => Problem::new(StatusCode::TOO_MANY_REQUESTS, "too_many_jobs", error.text),
        _ => error.into(),
    })?;
    let name = broker.jobs().find(|report| report.id == id).map(|report| report.name.clone());
    Ok((StatusCode::ACCEPTED, ok(json!({"id": name}))).into_response())
}

/// The jobs on queues that the user may read, or the one that the path names.
fn visible(call: &Call) -> Vec<JobReport> {
    let broker = call.app.engine.lock();
    let is_visible = |report: &&JobReport| {
        let vhost = broker.hub().vhost_named(&report.vhost);
        let may_read = vhost.is_ok_and(|vhost| vhost.permissions().allows(&call.name, Right::Read, &report.queue));
        may_read && call.given("id").is_none_or(|id| id == report.name)
    };
    broker.jobs().filter(is_visible).cloned().collect()
}

fn show(report: &JobReport) -> Value {
    let reason = |skip: &Skip| match skip {
        Skip::NoTarget => "no_target",
        Skip::SeveralTargets => "several_targets",
        Skip::TargetFull => "target_full",
        Skip::Unacknowledged => "unacknowledged",
    };
    json!({
        "id": report.name,
        "kind": if report.replays { "replay" } else { "discard" },
        "vhost": report.vhost,
        "queue": report.queue,
        "user": report.user,
        "dry_run": report.dry_run,
        "state": match report.state {
            JobState::Running => "running",
            JobState::Done => "done",
            JobState::Cancelled => "cancelled",
            JobState::Failed => "failed",
        },
        "error": report.error,
        "started_at": report.started_at.0,
        "finished_at": report.finished_at.map(|moment| moment.0),
        "total": report.total,
        "scanned": report.scanned,
        "moved": report.moved,
        "skipped": report.skipped.values().sum::<u64>(),
        "targets": report.targets,
        "skipped_by": report.skipped.iter().map(|(skip, count)| (reason(skip), count)).collect::<BTreeMap<_, _>>(),
    })
}

pub(in crate::http) async fn list(call: Call) -> Reply {
    ok(visible(&call).iter().map(show).collect::<Vec<_>>())
}

pub(in crate::http) async fn get(call: Call) -> Reply {
    ok(show(&visible(&call).pop().ok_or_else(Problem::missing)?))
}

pub(in crate::http) async fn cancel(call: Call) -> Reply {
    let report = visible(&call).pop().ok_or_else(Problem::missing)?;
    call.app.engine.lock().cancel_job(report.id);
    call.app.engine.sync().await;
    done()
}
