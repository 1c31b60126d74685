//! The engine's workers. Beginning a job, doing its I/O and reporting it are three steps.

use std::time::Duration;

use weirmq_core::{Answer, BatchIndex, Now, Wake};
use weirmq_engine::{Job, Next, Outcome, Worker};

use super::Machine;

pub(super) enum WorkerState {
    Awake,
    Asleep(Wake),
    Busy(Io),
    Exited,
}

impl WorkerState {
    pub(super) fn can_step(&self, now: Now) -> bool {
        match self {
            Self::Awake | Self::Busy(_) => true,
            Self::Asleep(until) => until.has_come(now),
            Self::Exited => false,
        }
    }
}

/// A job on its way.
pub(super) enum Io {
    Begun(Box<Job>),
    Done(Box<Outcome>),
}

/// What the machine has done since it was booted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub(crate) steps: u64,
    /// The jobs that have read from the disk.
    pub reads: u64,
    /// The batches given to the disk. One that a full disk has refused counts once, however often it is tried.
    pub batches_taken: u64,
    /// Of the taken ones, those that are on the disk.
    pub batches_synced: u64,
    /// Of the synced ones, those that the driver has been told of.
    pub(crate) batches_reported: u64,
    pub(crate) claimed_syncs: u64,
    /// Of the last checkpoint that was begun, how many entries of the state and how many series it has listed.
    pub checkpoint_size: (usize, usize),
    last_batch: Option<BatchIndex>,
}

impl Machine {
    pub(super) fn step_worker(&mut self, worker: Worker) {
        if let Some(WorkerState::Busy(io)) = self.workers.insert(worker, WorkerState::Awake) {
            let state = self.step_io(io).map_or(WorkerState::Awake, WorkerState::Busy);
            self.workers.insert(worker, state);
            return;
        }
        self.take_lock();
        let state = match self.work_limit.call(&mut self.driver, |driver| driver.next(worker)) {
            Next::Run(job) => WorkerState::Busy(self.begin_io(job)),
            Next::Yield => WorkerState::Awake,
            Next::Sleep(until) => WorkerState::Asleep(until),
            Next::Exit => WorkerState::Exited,
        };
        self.workers.insert(worker, state);
        self.release_lock();
    }

    pub(super) fn begin_io(&mut self, mut job: Job) -> Io {
        match &mut job {
            Job::Write(batch) if self.activity.last_batch != Some(batch.index()) => {
                self.activity.last_batch = Some(batch.index());
                self.activity.batches_taken += 1;
            }
            Job::Read { .. } => self.activity.reads += 1,
            Job::Checkpoint(checkpoint, _) => {
                let state: Vec<_> = checkpoint.state.by_ref().collect();
                let series: Vec<_> = checkpoint.series.by_ref().collect();
                self.activity.checkpoint_size = (state.len(), series.len());
                if self.driver.is_member() {
                    let keys: Vec<_> = checkpoint.keys.by_ref().collect();
                    self.stored_keys.extend(keys.iter().map(|(key, entry)| (key.clone(), entry.expires)));
                    checkpoint.keys = Box::new(keys.into_iter());
                }
                checkpoint.series = Box::new(series.into_iter());
                checkpoint.state = Box::new(state.into_iter());
            }
            _ => {}
        }
        Io::Begun(Box::new(job))
    }

    /// Returns what is left to do.
    pub(super) fn step_io(&mut self, io: Io) -> Option<Io> {
        match io {
            Io::Begun(job) => {
                let outcome = self.storage.run(*job, &self.hardware);
                if matches!(outcome, Outcome::Write(_, Ok(_))) {
                    self.activity.batches_synced = self.activity.batches_taken;
                }
                self.damage = self.damage.take().or_else(|| damage_in(&outcome));
                Some(Io::Done(Box::new(outcome)))
            }
            Io::Done(outcome) => {
                if matches!(*outcome, Outcome::Write(_, Ok(_))) {
                    self.activity.batches_reported = self.activity.batches_synced;
                }
                self.hold(|driver| driver.finish(*outcome));
                None
            }
        }
    }

    /// How long the worker goes on sleeping if nobody wakes it.
    pub fn sleep_left(&self, worker: Worker) -> Option<Duration> {
        let (state, now) = (self.workers.get(&worker)?, self.now());
        if state.can_step(now) {
            return Some(Duration::ZERO);
        }
        let WorkerState::Asleep(until) = state else { return None };
        let past_ms = Duration::from_nanos((self.hardware.elapsed.subsec_nanos() % 1_000_000).into());
        let wall = until.wall.map(|deadline| Duration::from_millis(deadline.0 - now.wall.0) - past_ms);
        wall.into_iter().chain(until.uptime.map(|moment| moment.since(now.uptime))).min()
    }

    /// Whether all its workers have exited.
    pub fn have_workers_exited(&self) -> bool {
        self.workers.values().all(|state| matches!(state, WorkerState::Exited))
    }
}

fn damage_in(outcome: &Outcome) -> Option<String> {
    let error = match outcome {
        Outcome::Read { answer: Ok(Answer::Damaged(reason)), .. } => return Some(reason.clone()),
        Outcome::Write(_, Err(error))
        | Outcome::Seal(Err(error))
        | Outcome::Checkpoint(Err(error), _)
        | Outcome::Compact(Err(error), _)
        | Outcome::Allocate(Err(error)) => error,
        _ => return None,
    };
    error.is_damage().then(|| error.to_string())
}
