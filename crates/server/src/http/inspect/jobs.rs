//! The routes that start, show and cancel replays and discards.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use weirmq_core::{
    Broker, ConfirmError, Confirmation, JobAction, JobId, JobReport, JobRequest, JobState, Position, Right, Skip,
};
use weirmq_wire::ReplyCode;

use super::filter::{Filter, Source};
use crate::http::error::{done, ok};
use crate::http::refusals::Coded;
use crate::http::{Call, Problem, Reply};

const MAX_POSITIONS: usize = 10_000;
const MAX_SHOWN_FILTER_BYTES: usize = 255;

#[derive(Deserialize)]
struct Request {
    /// A null here must not pass for a request that takes the whole queue.
    #[serde(default, deserialize_with = "text")]
    preview: Option<String>,
    positions: Option<Vec<u64>>,
    limit: Option<u64>,
    rate: Option<f64>,
    #[serde(default)]
    dry_run: bool,
    to: Option<String>,
    #[serde(flatten)]
    filters: BTreeMap<String, Value>,
}

fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    String::deserialize(deserializer).map(Some)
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
    let id = call.ask(|hub| hub.authorize_job(actor, call.path("queue"), action)).await?;
    let Request { preview, positions, limit, rate, dry_run, to, mut filters } = call.json().await?;
    if to.is_some() && !replays {
        return Err(Problem::bad("only a replay takes the field `to`"));
    } else if positions.as_ref().is_some_and(|positions| positions.len() > MAX_POSITIONS) {
        return Err(Problem::bad(format!("positions is over the limit of {MAX_POSITIONS}")));
    } else if rate.is_some_and(|rate| !(1e-6..=1e9).contains(&rate)) {
        return Err(Problem::bad("rate must be a positive number of messages per second"));
    }
    let (vhost, user, queue) = (actor.vhost, &call.name, call.path("queue"));
    if let Some(preview) = preview {
        if dry_run || positions.is_some() || limit.is_some() || to.is_some() || !filters.is_empty() {
            return Err(Problem::bad("a preview has chosen the messages, so only `rate` can go with it"));
        }
        let confirmation = Confirmation { preview: &preview, vhost, user, queue, replays, rate };
        return accept(&call, |broker| broker.confirm_job(confirmation));
    }
    let filter = Filter::from_fields(filters.clone())?;
    let source = call.app.engine.lock().hub().queue(id).map(Source::of).ok_or_else(Problem::missing)?;
    filter.check_fit(&source)?;
    let offsets = filter.offsets(&call, id, &source).await?;
    filters.retain(|_, value| !value.is_null());
    for value in filters.values_mut() {
        if let Value::String(text) = value {
            text.truncate(text.floor_char_boundary(MAX_SHOWN_FILTER_BYTES));
        }
    }
    let request = JobRequest {
        vhost,
        user: user.clone(),
        queue: queue.to_owned(),
        replays,
        to,
        takes_kept: filter.asks_for_kept() || positions.is_some(),
        filter_parses: filter.reads_json(),
        filter: Box::new(move |found, parked| filter.passes(found, parked, &source)),
        filter_text: json!(filters).to_string(),
        positions: positions.map(|numbers| numbers.into_iter().map(Position).collect()),
        offsets,
        limit,
        rate,
        dry_run,
    };
    accept(&call, |broker| Ok(broker.start_job(request)?))
}

/// Starts a job, and answers with its name.
fn accept(call: &Call, start: impl FnOnce(&mut Broker) -> Result<JobId, ConfirmError>) -> Reply {
    let conflict = |code, reason| Problem::conflict(Coded::new(code, []), reason);
    let mut broker = call.app.engine.lock();
    let id = start(&mut broker).map_err(|error| match error {
        ConfirmError::Expired => conflict("preview_expired", "the preview has expired or was stopped; make another"),
        ConfirmError::Running => conflict("preview_running", "the preview is still counting"),
        ConfirmError::Mismatch => conflict("preview_mismatch", "that is not your preview of this action on this queue"),
        ConfirmError::TooLarge => {
            conflict("preview_too_large", "the previewed messages are too many and too scattered; give a limit")
        }
        ConfirmError::Refused(error) if error.code == ReplyCode::ResourceError => {
            Problem::new(StatusCode::TOO_MANY_REQUESTS, "too_many_jobs", error.text)
        }
        ConfirmError::Refused(error) => error.into(),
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
    let mut skipped: BTreeMap<_, _> = report.skipped.iter().map(|(skip, count)| (reason(skip), *count)).collect();
    skipped.extend((report.skipped_kept > 0).then_some(("kept", report.skipped_kept)));
    json!({
        "id": report.name,
        "kind": if report.replays { "replay" } else { "discard" },
        "vhost": report.vhost,
        "queue": report.queue,
        "user": report.user,
        "dry_run": report.dry_run,
        "filters": report.selection.filter_text.parse::<Value>().ok(),
        "positions": report.selection.positions,
        "to": report.selection.to,
        "limit": report.selection.limit,
        "rate": report.rate,
        "preview": report.preview,
        "expires_at": report.expires_at.map(|moment| moment.0),
        "state": match report.state {
            JobState::Running => "running",
            JobState::Done => "done",
            JobState::Cancelled => "cancelled",
            JobState::Failed => "failed",
        },
        "error": report.error,
        "error_code": report.error.as_deref().and_then(Coded::recognise).map(|coded| coded.fields()),
        "started_at": report.started_at.0,
        "finished_at": report.finished_at.map(|moment| moment.0),
        "total": report.total,
        "scanned": report.scanned,
        "moved": report.moved,
        "skipped": skipped.values().sum::<u64>(),
        "gone": report.gone,
        "targets": report.targets,
        "skipped_by": skipped,
    })
}

pub(in crate::http) async fn list(call: Call) -> Reply {
    let dry_run = call.parameter::<bool>("dry_run")?;
    let is_wanted = |report: &&JobReport| dry_run.is_none_or(|wanted| wanted == report.dry_run);
    ok(visible(&call).iter().filter(is_wanted).map(show).collect::<Vec<_>>())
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
