//! A broker with its store. Each job of the server's threads is a step that the caller takes when it likes.

use std::sync::Arc;
use std::time::Duration;

use weirmq_core::{
    Actor, Answer, BatchIndex, Broker, Cut, Now, Options, Patterns, Queue, Read, Timestamp, Uptime, Urgency, User,
    VhostSpec,
};
use weirmq_server::engine::bridge;
use weirmq_store::fake::FakeDisk;
use weirmq_store::{Checkpoint, Result, Store};

const EPOCH_MS: u64 = 1_800_000_000_000;

/// What outlasts a process.
#[derive(Clone)]
pub(crate) struct Hardware {
    pub(crate) disk: FakeDisk,
    /// It runs on through restarts.
    pub(crate) elapsed: Duration,
    /// How far the calendar has been stepped.
    pub(crate) offset_ms: i64,
    pub(crate) options: Options,
}

impl Hardware {
    /// With budgets so small that a few dozen messages need the disk.
    pub(crate) fn new(seed: u64) -> Self {
        let disk = FakeDisk::new(seed);
        let options = Options { fresh_budget_bytes: 8 << 10, cold_budget_bytes: 4 << 10, seed, ..Options::default() };
        Self { disk, elapsed: Duration::ZERO, offset_ms: 0, options }
    }

    pub(crate) fn wall_ms(&self) -> u64 {
        (EPOCH_MS + self.elapsed.as_millis() as u64).saturating_add_signed(self.offset_ms)
    }
}

pub(crate) struct Machine {
    pub(crate) hardware: Hardware,
    pub(crate) broker: Broker,
    store: Store,
    booted: Duration,
    /// Taken, and not yet synced.
    batch: Option<(BatchIndex, Vec<u8>, Option<Cut>)>,
    /// Cut, and not yet written.
    checkpoint: Option<Checkpoint>,
    reads: Vec<Read>,
    /// Read, and not yet handed to the broker.
    answers: Vec<(Read, Answer)>,
}

impl Machine {
    pub(crate) fn boot(hardware: Hardware) -> Result<Self> {
        let sizes = weirmq_store::Options::tiny();
        let (recovering, store) = bridge::recover(Arc::new(hardware.disk.clone()), sizes, hardware.options.clone())?;
        let is_new = recovering.is_empty();
        let mut broker = recovering.start(Now { wall: Timestamp(hardware.wall_ms()), uptime: Uptime(0) });
        if is_new {
            let (hub, [configure, write, read]) = (broker.hub_mut(), [".*"; 3].map(str::to_owned));
            let vhost = hub.put_vhost(VhostSpec { name: "/".to_owned(), ..VhostSpec::default() });
            hub.set_user("guest", Some(User::default()));
            hub.set_permission(vhost, "guest", Some(Patterns { configure, write, read })).unwrap();
        }
        let mut machine = Self {
            booted: hardware.elapsed,
            hardware,
            broker,
            store,
            batch: None,
            checkpoint: None,
            reads: Vec::new(),
            answers: Vec::new(),
        };
        machine.take_batch(false);
        machine.write_batch()?;
        Ok(machine)
    }

    pub(crate) fn actor(&self) -> Actor<'static> {
        Actor::system(self.broker.hub().vhost_named("/").unwrap().id())
    }

    pub(crate) fn queue(&self, name: &str) -> Option<&Queue> {
        let hub = self.broker.hub();
        hub.queue(hub.vhost_named("/").ok()?.queue(name).ok()?)
    }

    pub(crate) fn pass(&mut self, time: Duration) {
        self.hardware.elapsed += time;
        let uptime = Uptime((self.hardware.elapsed - self.booted).as_nanos() as u64);
        self.broker.advance(Now { wall: Timestamp(self.hardware.wall_ms()), uptime });
    }

    /// How long the broker would sleep.
    pub(crate) fn until_wake(&self) -> Option<Duration> {
        let (wake, now) = (self.broker.next_wake(), self.broker.hub().now());
        let past_ms = Duration::from_nanos((self.hardware.elapsed.subsec_nanos() % 1_000_000).into());
        let wall = wake
            .wall
            .map(|deadline| Duration::from_millis(deadline.0.saturating_sub(now.wall.0)).saturating_sub(past_ms));
        [wake.now.then_some(Duration::ZERO), wall, wake.uptime.map(|moment| moment.since(now.uptime))]
            .into_iter()
            .flatten()
            .min()
    }

    /// Returns whether it took one. It cuts a checkpoint too if one is needed, or with `cut` if one is possible.
    pub(crate) fn take_batch(&mut self, cut: bool) -> bool {
        if self.batch.is_some() {
            return false;
        }
        let mut bytes = Vec::new();
        let index = self.broker.take_batch(&mut bytes);
        let cuts = (cut || self.broker.needs_checkpoint()) && self.checkpoint.is_none() && !self.broker.is_stopped();
        self.batch = Some((index, bytes, cuts.then(|| self.broker.cut())));
        true
    }

    /// Returns whether a batch has become durable. An error ends the process.
    pub(crate) fn write_batch(&mut self) -> Result<bool> {
        let Some((_, bytes, _)) = self.batch.as_ref() else { return Ok(false) };
        if !bytes.is_empty() {
            match self.store.journal.append(bytes) {
                Err(error) if error.is_full() => return Ok(false),
                appended => appended.and_then(|()| self.store.journal.sync())?,
            }
        }
        let (index, _, cut) = self.batch.take().unwrap();
        self.broker.synced(index);
        if let Some(cut) = cut {
            self.checkpoint = Some(bridge::checkpoint(cut, self.store.journal.mark()));
        }
        Ok(true)
    }

    pub(crate) fn write_checkpoint(&mut self) -> Result<()> {
        let Some(checkpoint) = self.checkpoint.take() else { return Ok(()) };
        let result = self.store.archive.checkpoint(checkpoint);
        self.broker.end_checkpoint(result.is_ok());
        survive(result).map(drop)
    }

    /// One step of compaction, and one of allocating ahead. Returns whether there is more to compact.
    pub(crate) fn tidy(&mut self) -> Result<bool> {
        survive(self.store.allocator.top_up())?;
        Ok(survive(self.store.archive.compact())? == Some(true))
    }

    pub(crate) fn read(&self, read: &Read) -> Result<Answer> {
        bridge::answer(&self.store.reader, read)
    }

    /// Carries out one of the reads that the broker has asked for. `pick` chooses among so many.
    pub(crate) fn start_read(&mut self, pick: impl FnOnce(usize) -> usize) -> Result<()> {
        self.reads.extend(self.broker.take_reads());
        if !self.reads.is_empty() {
            let read = self.reads.remove(pick(self.reads.len()));
            let answer = self.read(&read)?;
            self.answers.push((read, answer));
        }
        Ok(())
    }

    /// Hands over one answer, however stale it has become.
    pub(crate) fn finish_read(&mut self, pick: impl FnOnce(usize) -> usize) {
        if !self.answers.is_empty() {
            let (read, answer) = self.answers.remove(pick(self.answers.len()));
            self.broker.answer(read, answer);
        }
    }

    /// Whether the disk has anything to do.
    pub(crate) fn has_disk_work(&mut self) -> bool {
        self.reads.extend(self.broker.take_reads());
        let is_writing = self.batch.is_some() || self.checkpoint.is_some() || self.broker.urgency() != Urgency::Never;
        is_writing || self.broker.needs_checkpoint() || !self.reads.is_empty() || !self.answers.is_empty()
    }

    /// What follows the last batch of a clean stop.
    pub(crate) fn seal(&mut self) -> Result<()> {
        self.store.journal.seal()
    }

    /// The size of the segments and timer runs.
    pub(crate) fn table_bytes(&self) -> u64 {
        self.store.archive.usage().table_bytes
    }
}

/// The server goes on after these, as long as it was no sync that failed and no damage that showed.
fn survive<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_damage() || matches!(error, weirmq_store::Error::Sync { .. }) => Err(error),
        result => Ok(result.ok()),
    }
}
