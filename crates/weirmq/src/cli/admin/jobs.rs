//! `weirmq jobs`: replays and discards, which run in the broker.

use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Subcommand;

use super::Session;
use super::table::{Column, Kind::*, cell};
use crate::cli::api::Route;
use crate::cli::output;

pub(super) const EXAMPLES: &str = "Examples:
  weirmq jobs
  weirmq jobs cancel k3v9x2";

const POLL_INTERVAL: Duration = Duration::from_millis(200);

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
];

const OUTCOME: &[Column] = &[
    ("State", "/state", Text),
    ("Dry run", "/dry_run", Text),
    ("Examined", "/scanned", Number),
    ("Moved", "/moved", Number),
    ("Moved to", "/targets", Text),
    ("Skipped", "/skipped", Number),
    ("Skipped for", "/skipped_by", Text),
];

#[derive(Subcommand)]
pub(in crate::cli) enum Action {
    /// List jobs, newest first
    List,
    /// Show a job's progress until it ends
    Watch { id: String },
    /// Stop a job; what it has moved stays moved
    Cancel { id: String },
}

pub(super) fn run(session: &Session, action: Option<Action>) -> Result<()> {
    match action.unwrap_or(Action::List) {
        Action::List => {
            let mut jobs = session.api.list(&Route::new(["jobs"]))?;
            jobs.retain(|job| session.chosen_vhost().is_none_or(|vhost| job["vhost"] == vhost));
            session.rows(jobs, COLUMNS)
        }
        Action::Watch { id } => watch(session, &id),
        Action::Cancel { id } => {
            session.api.delete(&Route::new(["jobs", &id]))?;
            session.done(format_args!("Cancelled the job {id}"))
        }
    }
}

/// Shows a job's progress and then its outcome. Fails unless the job ran to its end.
pub(super) fn watch(session: &Session, id: &str) -> Result<()> {
    let bar = output::progress("{wide_bar} {human_pos} of {human_len} examined, {msg}, {eta} left")?;
    let job = loop {
        let job = session.api.get(&Route::new(["jobs", id]))?;
        if job["state"] != "running" {
            break job;
        }
        bar.set_length(job["total"].as_u64().unwrap_or(0));
        bar.set_position(job["scanned"].as_u64().unwrap_or(0));
        bar.set_message(format!("{} moved", cell(&job["moved"], Number)));
        thread::sleep(POLL_INTERVAL);
    };
    drop(bar);
    session.record(&job, OUTCOME)?;
    match job["state"].as_str() {
        Some("done") => Ok(()),
        Some("cancelled") => bail!("the job {id} was cancelled"),
        _ => bail!("the job {id} failed: {}", cell(&job["error"], Text)),
    }
}
