//! What is known of a running or recent job.

use std::collections::BTreeMap;

use super::{MoveOutcome, Skip};
use crate::ids::JobId;
use crate::queue::Queues;
use crate::time::Timestamp;

const MAX_TARGETS_SHOWN: usize = 100;

/// Where a job is in its life.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    /// It moves messages, or waits for the sync of its last.
    Running,
    /// All that it has moved is on disk.
    Done,
    /// An operator has stopped it.
    Cancelled,
    /// It has stopped for its error.
    Failed,
}

/// What a job was asked to take, and where to.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// See [`JobRequest::filter_text`](super::JobRequest::filter_text).
    pub filter_text: String,
    /// How many positions were named.
    pub positions: Option<u64>,
    /// The most that it moves.
    pub limit: Option<u64>,
    /// The queue that a replay goes to.
    pub to: Option<String>,
}

/// A job as an operator sees it.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct JobReport {
    /// Its id in this run of the broker.
    pub id: JobId,
    /// A name that no job of another run has.
    pub name: String,
    /// Whether it replays, as opposed to discarding.
    pub replays: bool,
    /// The name of its vhost.
    pub vhost: String,
    /// The name of the queue that it takes messages from.
    pub queue: String,
    /// Who started it.
    pub user: String,
    /// Whether it only counts.
    pub dry_run: bool,
    /// Which messages it was asked to take.
    pub selection: Selection,
    /// The most that it moves in a second.
    pub rate: Option<f64>,
    /// The name of the dry run whose messages it takes.
    pub preview: Option<String>,
    /// For a dry run that can be confirmed: until when.
    pub expires_at: Option<Timestamp>,
    /// Where it is in its life.
    pub state: JobState,
    /// Why it has failed.
    pub error: Option<String>,
    /// When it began.
    pub started_at: Timestamp,
    /// When it ended.
    pub finished_at: Option<Timestamp>,
    /// How many messages it had to look at when it began.
    pub total: u64,
    /// How many it has looked at.
    pub scanned: u64,
    /// How many it has replayed or discarded.
    pub moved: u64,
    /// How many have gone to each of the first queues that it replayed to.
    pub targets: BTreeMap<String, u64>,
    /// How many have stayed for each reason.
    pub skipped: BTreeMap<Skip, u64>,
    /// How many have stayed because they are kept dead letters, which were not asked for.
    pub skipped_kept: u64,
    /// How many of those that were named or previewed had left the queue.
    pub gone: u64,
}

impl JobReport {
    pub(super) fn note(&mut self, outcome: MoveOutcome, queues: &Queues) {
        match outcome {
            MoveOutcome::Gone => self.gone += 1,
            MoveOutcome::Skipped(skip) => *self.skipped.entry(skip).or_default() += 1,
            MoveOutcome::Moved(target) => {
                self.moved += 1;
                let Some(name) = target.and_then(|id| queues.get(id)).map(|queue| &queue.spec().name) else { return };
                if let Some(count) = self.targets.get_mut(name) {
                    *count += 1;
                } else if self.targets.len() < MAX_TARGETS_SHOWN {
                    self.targets.insert(name.clone(), 1);
                }
            }
        }
    }
}
