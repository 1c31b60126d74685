//! Decides what each worker does next. It does no I/O and reads no clock.

mod alarms;
mod allocation;
mod archive;
mod clock;
mod journal;
mod load;
mod member;
mod reads;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use weirmq_core::{Broker, Limits, Now, Recovering, Uptime, Wake};
use weirmq_store::{Disk, Error, Result, Usage};

pub use self::alarms::Resources;
use self::allocation::AllocationSchedule;
use self::archive::ArchiveSchedule;
use self::journal::JournalSchedule;
use self::member::Member;
pub use self::member::{LogHealth, PADDED_BATCH_BYTES};
use self::reads::ReadSchedule;
pub(crate) use self::reads::{READ_RETRY_AFTER, final_answer};
use self::workers::Sleepers;
pub use self::workers::{Worker, Workers};
use crate::job::{Batch, Job, Outcome, Written};
use crate::storage::{Host, Storage};

const MEASURE_EVERY: Duration = Duration::from_secs(1);
/// A sync that has taken this long raises an alarm.
pub(crate) const STALLED_AFTER: Duration = Duration::from_secs(2);

/// The settings of an engine.
#[derive(Clone, Debug)]
pub struct Options {
    /// Those of the state machine.
    pub broker: weirmq_core::Options,
    /// What keeps one client from taking the broker for itself.
    pub limits: Limits,
    /// The sizes of the store's files.
    pub store: weirmq_store::Options,
    /// So much journal calls for a checkpoint, which bounds what a start has to replay.
    pub checkpoint_after_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            broker: weirmq_core::Options::default(),
            limits: Limits::default(),
            store: weirmq_store::Options::default(),
            checkpoint_after_bytes: 64 << 20,
        }
    }
}

/// What a worker does next.
pub enum Next {
    /// Run the job, and [report](Driver::finish) its outcome.
    Run(Job),
    /// Let others have the driver, then ask again.
    Yield,
    /// Ask again at this time, or when [woken](Driver::take_woken_workers).
    Sleep(Wake),
    /// The engine has stopped or failed.
    Exit,
}

/// Where an engine is in its life.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// It serves.
    Running,
    /// It has been told to stop, and writes its last batches.
    Stopping,
    /// It has stopped.
    Stopped {
        /// False if the disk was too full for the last batch.
        is_synced: bool,
    },
    /// It was a member's, and has been given up for one that starts from the last checkpoint.
    Retired,
    /// After a failed sync nobody knows what is on disk, so only a recovery can go on. It confirms nothing more.
    Failed(String),
}

/// A broker, and the plan of its I/O.
///
/// Whoever holds it [gives it the time](Self::advance), acts, and before letting go wakes the
/// [workers](Self::take_woken_workers) and the broker's connections that have something to do now.
pub struct Driver {
    broker: Broker,
    status: Status,
    journal: JournalSchedule,
    archive: ArchiveSchedule,
    reads: ReadSchedule,
    allocation: AllocationSchedule,
    measure_at: Uptime,
    sleepers: Sleepers,
    resources: Resources,
    usage: Usage,
    checkpoint_after_bytes: u64,
    /// Unless it is a single node.
    member: Option<Member>,
}

impl Driver {
    /// Recovers what is on `disk`, and also returns whether that was nothing. [Settle](Self::settle) before serving.
    pub fn recover(disk: Arc<dyn Disk>, options: Options, now: impl FnOnce() -> Now) -> Result<(Self, Storage, bool)> {
        let mut recovering = Recovering::with_limits(options.broker, options.limits);
        let store = crate::bridge::recover(disk, options.store, &mut recovering)?;
        for repair in store.journal.repairs() {
            tracing::warn!(
                "the journal was cut short and has been repaired, so its last batches may be lost: {repair}"
            );
        }
        let is_new = recovering.is_empty();
        let driver = Self::new(recovering.start(now()), store.archive.usage(), options.checkpoint_after_bytes);
        Ok((driver, Storage::new(store), is_new))
    }

    fn new(broker: Broker, usage: Usage, checkpoint_after_bytes: u64) -> Self {
        Self {
            broker,
            status: Status::Running,
            journal: JournalSchedule::default(),
            archive: ArchiveSchedule::default(),
            reads: ReadSchedule::default(),
            allocation: AllocationSchedule::default(),
            measure_at: Uptime(0),
            sleepers: Sleepers::default(),
            resources: Resources::default(),
            usage,
            checkpoint_after_bytes,
            member: None,
        }
    }

    /// Whether it belongs to a cluster.
    pub fn is_member(&self) -> bool {
        self.member.is_some()
    }

    /// Measures, and syncs the first batch. If the disk is full, the broker starts with an alarm.
    pub fn settle(&mut self, storage: &Storage, host: &dyn Host) {
        self.finish(storage.run(Job::Measure, host));
        let batch = self.begin_batch();
        self.finish(storage.run(batch, host));
    }

    /// The broker.
    #[inline]
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// The same, for giving commands.
    #[inline]
    pub fn broker_mut(&mut self) -> &mut Broker {
        &mut self.broker
    }

    /// Where it is in its life.
    pub fn status(&self) -> &Status {
        &self.status
    }

    /// Memory, disk and alarms.
    pub fn resources(&self) -> Resources {
        self.resources
    }

    /// How much disk the store took after the archiver's last job.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// Tells it the time.
    #[inline]
    pub fn advance(&mut self, mut now: Now) {
        if let Some(member) = &mut self.member {
            now.wall = member.clock.read(now.wall);
        }
        self.broker.advance(now);
    }

    /// Asks for a checkpoint, unless one is on its way.
    pub fn want_checkpoint(&mut self) {
        self.archive.want_checkpoint();
    }

    /// The number of the next cut, which will hold all that has happened so far.
    pub fn next_cut(&self) -> u64 {
        self.archive.next_cut()
    }

    /// Says whether that cut has been written. Until that is known, it asks for a checkpoint, and has to be repeated.
    pub fn demand_checkpoint(&mut self, cut: u64) -> Option<bool> {
        let outcome = self.archive.outcome(cut);
        if outcome.is_none() {
            self.archive.want_checkpoint();
        }
        outcome
    }

    /// Whether a checkpoint is wanted or on its way.
    pub fn is_checkpointing(&self) -> bool {
        self.archive.is_checkpointing()
    }

    /// Takes no more commands, writes the last batches, and then asks every client to close.
    pub fn stop(&mut self) {
        if self.status == Status::Running {
            self.status = Status::Stopping;
            self.broker.stop();
            self.journal.take_claim();
        }
    }

    /// What the worker does next. It must have no job.
    pub fn next(&mut self, worker: Worker) -> Next {
        self.observe();
        self.sleepers.set(worker, None);
        let (due, now) = (self.due(worker), self.broker.hub().now());
        if self.has_ended() {
            return Next::Exit;
        } else if !due.has_come(now) {
            self.sleepers.set(worker, Some(due));
            let to_local = |deadline| self.member.as_ref().map_or(deadline, |member| member.clock.to_local(deadline));
            return Next::Sleep(Wake { wall: due.wall.map(to_local), ..due });
        }
        match worker {
            Worker::Timer => {
                self.broker.work();
                Next::Yield
            }
            Worker::Journal if self.is_ready_to_seal() => Next::Run(Job::Seal),
            Worker::Journal => Next::Run(self.begin_batch()),
            Worker::Archiver if !self.archive.prepare(&mut self.broker) => Next::Yield,
            Worker::Archiver => Next::Run(self.archive.begin(&self.broker)),
            Worker::FirstReader | Worker::SecondReader => {
                self.reads.begin(&mut self.broker).map_or(Next::Yield, Next::Run)
            }
            Worker::Allocator => Next::Run(self.allocation.begin()),
            Worker::Gauge => Next::Run(Job::Measure),
        }
    }

    /// The sleeping workers that have to ask again now.
    #[inline]
    pub fn take_woken_workers(&mut self) -> Workers {
        self.observe();
        let mut woken = Workers::default();
        for worker in Worker::ALL {
            // The first reader wakes the second if more than one read waits.
            let is_covered = worker == Worker::SecondReader && woken.contains(Worker::FirstReader);
            if let Some(planned) = self.sleepers.until(worker)
                && (self.has_ended() || (self.due(worker).is_before(planned) && !is_covered))
            {
                self.sleepers.set(worker, None);
                woken.insert(worker);
            }
        }
        woken
    }

    /// Whether the worker has been told to sleep, and has not been woken since.
    #[inline]
    pub fn is_asleep(&self, worker: Worker) -> bool {
        self.sleepers.until(worker).is_some()
    }

    /// Whether the caller is to [write the open batch](Self::take_claimed) itself, which saves two switches of thread.
    #[inline]
    pub fn claim_batch(&mut self) -> bool {
        let may_claim = self.status == Status::Running && self.member.is_none() && self.is_asleep(Worker::Journal);
        may_claim && self.journal.claim(&self.broker)
    }

    /// The job for whoever has claimed the open batch, unless a stop has ended the claim.
    pub fn take_claimed(&mut self) -> Option<Job> {
        self.journal.take_claim().then(|| self.begin_batch())
    }

    /// Takes in what a job has come to. Returns what is slow to free, and is best dropped after letting go.
    pub fn finish(&mut self, outcome: Outcome) -> Vec<Arc<dyn Send + Sync>> {
        let (now, mut frozen) = (self.broker.hub().now().uptime, Vec::new());
        match outcome {
            _ if matches!(self.status, Status::Failed(_)) => {}
            Outcome::Write(batch, written) => self.end_batch(batch, written, now),
            Outcome::Seal(Ok(())) => {
                self.status = Status::Stopped { is_synced: !self.resources.journal_is_full };
                self.broker.say_goodbye();
            }
            Outcome::Seal(Err(error)) => self.fail(&error),
            Outcome::Checkpoint(result, usage) => {
                let is_written = self.survive(result, "a checkpoint").is_some();
                frozen = self.broker.end_checkpoint(is_written);
                self.archive.checkpoint_ended(is_written, now);
                (self.resources.checkpoint_has_failed, self.usage) = (!is_written, usage);
            }
            Outcome::Compact(result, usage) => {
                let has_more = self.survive(result, "compaction") == Some(true);
                self.archive.compaction_ended(has_more, now);
                self.usage = usage;
            }
            Outcome::Read { read, failures, answer } => self.reads.finish(read, failures, answer, &mut self.broker),
            Outcome::Allocate(result) => {
                let has_more = self.survive(result, "preparing a journal file");
                self.allocation.finish(has_more, now);
                self.resources.allocation_has_failed = has_more.is_none();
                // Free space falls as fast as the journal takes files.
                if has_more != Some(true) {
                    self.measure_at = now;
                }
            }
            Outcome::Measure(measured) => {
                self.resources.measured = measured;
                if self.member.is_none() {
                    self.resources.sync_is_stalled = self.journal.writing_for(now) >= STALLED_AFTER;
                }
                self.archive.reclaim(&self.broker, self.resources.is_disk_short());
                self.journal.shrink();
                self.measure_at = now + MEASURE_EVERY;
            }
        }
        self.resources.announce(&mut self.broker);
        frozen
    }

    /// Notes what the broker has come to need.
    #[inline]
    fn observe(&mut self) {
        self.journal.observe(&self.broker);
        if self.broker.needs_checkpoint() {
            self.archive.want_checkpoint();
        }
    }

    /// When the worker has something to do.
    #[inline]
    fn due(&self, worker: Worker) -> Wake {
        let uptime = match worker {
            Worker::Timer => return self.broker.next_wake(),
            Worker::Journal if self.status == Status::Stopping => (!self.journal.is_writing()).then_some(Uptime(0)),
            Worker::Journal => self.journal.due(&self.broker, self.archive.cut_at()),
            Worker::Archiver => Some(self.archive.due()),
            Worker::FirstReader | Worker::SecondReader => self.reads.due(&self.broker),
            Worker::Allocator => Some(self.allocation.due()),
            Worker::Gauge => Some(self.measure_at),
        };
        Wake { now: false, wall: None, uptime }
    }

    #[inline]
    fn has_ended(&self) -> bool {
        matches!(self.status, Status::Stopped { .. } | Status::Retired | Status::Failed(_))
    }

    /// A stop does not wait for room on a full disk.
    fn is_ready_to_seal(&self) -> bool {
        self.status == Status::Stopping && (self.journal.is_caught_up(&self.broker) || self.resources.journal_is_full)
    }

    fn begin_batch(&mut self) -> Job {
        let cuts = self.status == Status::Running && self.archive.is_cut_due(&self.broker);
        if cuts {
            self.broker.prepare_checkpoint();
        }
        let (mut batch, is_new) = self.journal.begin(&mut self.broker);
        self.archive.note_batch(batch.bytes());
        if cuts && is_new {
            batch.cut = Some(self.archive.cut(&mut self.broker));
        }
        if let Some(member) = &mut self.member {
            self.journal.hand_over();
            member.log_bytes = if cuts { 0 } else { member.log_bytes };
        }
        Job::Write(batch)
    }

    fn end_batch(&mut self, batch: Batch, written: Result<Written>, now: Uptime) {
        self.resources.sync_is_stalled = false;
        self.resources.journal_is_full = written.is_err();
        match written {
            Ok(Written { mark, bytes_since_mark, wants_room }) => {
                self.journal.written(batch.records, now);
                self.broker.synced(batch.index);
                if let Some((cut, mark)) = batch.cut.zip(mark) {
                    self.archive.cut_is_synced(cut, mark, None);
                }
                if bytes_since_mark >= self.checkpoint_after_bytes {
                    self.archive.want_checkpoint();
                }
                if wants_room {
                    self.allocation.want();
                }
            }
            Err(error) if error.is_full() => self.journal.refused(batch, now),
            Err(error) => self.fail(&error),
        }
    }

    /// A failed step changes nothing, and can be tried again, unless it was a sync that failed.
    fn survive<T>(&mut self, result: Result<T>, step: &str) -> Option<T> {
        match &result {
            Err(error @ Error::Sync { .. }) => self.fail(error),
            Err(error) if error.is_full() => tracing::debug!("{step} waits for room: {error}"),
            Err(error) => tracing::error!("{step} has failed: {error}"),
            Ok(_) => {}
        }
        result.ok()
    }

    fn fail(&mut self, error: &Error) {
        self.status = Status::Failed(error.to_string());
        self.broker.stop();
    }
}
