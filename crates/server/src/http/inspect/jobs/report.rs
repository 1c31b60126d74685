//! What is known of running and recent jobs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use axum::http::StatusCode;
use parking_lot::Mutex;
use serde::Serialize;
use weirmq_core::{Fate, Hub, Skip};

use crate::http::Problem;

const MAX_RUNNING: usize = 16;
const MAX_REMEMBERED: usize = 100;
const MAX_TARGETS_SHOWN: usize = 100;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum State {
    #[default]
    Running,
    Done,
    Cancelled,
    Failed,
}

/// A job as the API shows it.
#[derive(Clone, Default, Serialize)]
pub(super) struct Report {
    pub(super) id: String,
    pub(super) kind: &'static str,
    pub(super) vhost: String,
    pub(super) queue: String,
    pub(super) user: String,
    pub(super) dry_run: bool,
    pub(super) state: State,
    pub(super) error: Option<String>,
    pub(super) started_at: u64,
    pub(super) finished_at: Option<u64>,
    pub(super) total: u64,
    pub(super) scanned: u64,
    pub(super) moved: u64,
    pub(super) skipped: u64,
    pub(super) targets: BTreeMap<String, u64>,
    pub(super) skipped_by: BTreeMap<&'static str, u64>,
}

/// Newest first. A report may be locked while the broker is, but never the other way round.
#[derive(Default)]
pub(in crate::http) struct Jobs(Mutex<VecDeque<Arc<Mutex<Report>>>>);

impl Report {
    pub(super) fn note(&mut self, fate: Fate, hub: &Hub) {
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
    pub(super) fn all(&self) -> Vec<Arc<Mutex<Report>>> {
        self.0.lock().iter().cloned().collect()
    }

    pub(super) fn add(&self, report: Report) -> Result<Arc<Mutex<Report>>, Problem> {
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
