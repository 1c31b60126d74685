//! `weirmq jobs`: replays and discards, which run in the broker.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Subcommand;
use serde_json::Value;

use super::Session;
use super::table::{Column, Kind::*, cell};
use crate::cli::api::{Refusal, Route};
use crate::cli::output;

pub(super) const EXAMPLES: &str = "Examples:
  weirmq jobs
  weirmq jobs cancel k3v9x2";

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long a broker may be out of reach before the wait for its job is given up.
const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(15);

const COLUMNS: &[Column] = &[
    ("Id", "/id", Text),
    ("Kind", "/kind", Text),
    ("Vhost", "/vhost", Text),
    ("Queue", "/queue", Text),
    ("Dry run", "/dry_run", Text),
    ("State", "/state", Text),
    ("Moved", "/moved", Number),
    ("Skipped", "/skipped", Number),
    ("Started", "/started_at", TimeMs),
    ("User", "/user", Text),
    ("Filters", "/filters", Excerpt),
    ("To", "/to", Text),
];

const OUTCOME: &[Column] = &[
    ("Id", "/id", Text),
    ("State", "/state", Text),
    ("Dry run", "/dry_run", Text),
    ("Examined", "/scanned", Number),
    ("Moved", "/moved", Number),
    ("Moved to", "/targets", Text),
    ("Skipped", "/skipped", Number),
    ("Skipped for", "/skipped_by", Text),
    ("Gone already", "/gone", Number),
];

#[derive(Subcommand)]
pub(in crate::cli) enum Action {
    /// List jobs, newest first
    List,
    /// Show a job's progress until it ends
    Watch {
        #[arg(allow_hyphen_values = true)]
        id: String,
    },
    /// Stop a job; what it has moved stays moved
    Cancel {
        #[arg(allow_hyphen_values = true)]
        id: String,
    },
}

pub(super) fn run(session: &Session, action: Option<Action>) -> Result<()> {
    match action.unwrap_or(Action::List) {
        Action::List => {
            let mut jobs = session.api.list(&Route::new(["jobs"]))?;
            jobs.retain(|job| session.chosen_vhost().is_none_or(|vhost| job["vhost"] == vhost));
            session.rows(jobs, COLUMNS)
        }
        Action::Watch { id } => session.api.get(&Route::new(["jobs", &id])).and_then(|_| watch(session, &id)),
        Action::Cancel { id } => {
            let route = Route::new(["jobs", &id]);
            session.api.delete(&route)?;
            let job = session.api.get(&route)?;
            let verb = if job["state"] == "cancelled" { "Cancelled" } else { "Too late to cancel" };
            session.done(format_args!("{verb} the job {id}, which has moved {}", cell(&job["moved"], Number)))
        }
    }
}

/// A poll that fails says nothing about the job, so it is tried again.
fn poll(session: &Session, id: &str) -> Result<Value> {
    let began = Instant::now();
    loop {
        match session.api.get(&Route::new(["jobs", id])) {
            Err(error) if Refusal::has(&error, 401) => return Err(error),
            Err(error) if Refusal::has(&error, 404) => {
                let advice = "the job has ended with a restart or a change of leader; what it has moved stays moved";
                return Err(error.context(advice));
            }
            Err(error) if began.elapsed() >= UNREACHABLE_TIMEOUT => {
                return Err(error.context(format!("the job may still be running; see `weirmq jobs watch {id}`")));
            }
            Err(_) => thread::sleep(POLL_INTERVAL),
            job => return job,
        }
    }
}

/// Shows a job's progress, and returns the job once it has ended.
pub(super) fn follow(session: &Session, id: &str) -> Result<Value> {
    let bar = output::progress("{wide_bar} {human_pos} of {human_len} examined, {msg}, {eta} left")?;
    loop {
        let job = poll(session, id)?;
        if job["state"] != "running" {
            return Ok(job);
        }
        bar.set_length(job["total"].as_u64().unwrap_or(0));
        bar.set_position(job["scanned"].as_u64().unwrap_or(0));
        bar.set_message(format!("{} moved", cell(&job["moved"], Number)));
        thread::sleep(POLL_INTERVAL);
    }
}

/// Fails unless the job ran to its end.
pub(super) fn require_done(job: &Value) -> Result<()> {
    let id = cell(&job["id"], Text);
    match job["state"].as_str() {
        Some("done") => Ok(()),
        Some("cancelled") => bail!("the job {id} was cancelled"),
        _ => bail!("the job {id} failed: {}", cell(&job["error"], Text)),
    }
}

/// Shows a job's progress and then its outcome.
pub(super) fn watch(session: &Session, id: &str) -> Result<()> {
    let job = follow(session, id)?;
    session.record(&job, OUTCOME)?;
    require_done(&job)
}
