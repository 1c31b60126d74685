//! A running engine. What the server's threads and tasks do is a step here, which the caller takes when it likes.

mod hardware;
mod invariants;
mod member;
mod operator;
mod sessions;
mod socket;
mod work;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use weirmq_core::{Broker, ConnectionId, Now, Timestamp, Uptime};
use weirmq_engine::{Driver, Status, Storage, Worker};
use weirmq_store::Result;

pub use self::hardware::Hardware;
use self::invariants::check_invariants;
use self::member::DriverSlot;
pub use self::operator::add_guest;
use self::sessions::Task;
pub(crate) use self::socket::Socket;
pub use self::work::WorkLimit;
pub use self::workers::Activity;
use self::workers::{Io, WorkerState};

/// A broker that needs more steps than this to come to rest is taken to spin.
const MAX_STEPS_TO_REST: u64 = 30_000;

/// Something that takes steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runner {
    /// One of the engine's threads.
    Worker(Worker),
    /// The task of a connection.
    Connection(ConnectionId),
}

/// One engine with its workers and connections, from its start until its process ends.
pub struct Machine {
    /// What outlasts it.
    pub hardware: Hardware,
    /// What it has done so far.
    pub activity: Activity,
    /// The first damage that a job has met.
    pub damage: Option<String>,
    /// How much work one call into the broker may do.
    pub work_limit: WorkLimit,
    /// While its process is paused or dead, nothing takes a step.
    pub is_frozen: bool,
    /// While its disk hangs, no job gets done but the gauge's.
    pub is_disk_stalled: bool,
    /// Whether the journal's worker of a member, which is the cluster, has been woken.
    pub is_journal_woken: bool,
    /// The ids that a member has put into checkpoints, which no store can list, and when each expires.
    pub stored_keys: Vec<(Vec<u8>, Timestamp)>,
    holds: u64,
    driver: DriverSlot,
    storage: Arc<Storage>,
    booted: Duration,
    workers: BTreeMap<Worker, WorkerState>,
    tasks: BTreeMap<ConnectionId, Task>,
}

impl Machine {
    /// Recovers a single node. The disk may fail during the first sync, so look at the [status](Self::status) too.
    pub fn boot(hardware: Hardware) -> Result<Self> {
        let now = Now { wall: Timestamp(hardware.wall_ms()), uptime: Uptime(0) };
        let (driver, storage, is_new) =
            Driver::recover(Arc::new(hardware.disk.clone()), hardware.options.clone(), || now)?;
        let mut machine = Self::new(hardware, driver, Arc::new(storage));
        if is_new {
            add_guest(machine.driver.broker_mut().hub_mut());
        }
        machine.driver.settle(&machine.storage, &machine.hardware);
        check_invariants(&machine);
        Ok(machine)
    }

    /// Wraps a driver that has already been started.
    pub fn new(hardware: Hardware, driver: Driver, storage: Arc<Storage>) -> Self {
        let workers = Worker::ALL.into_iter().filter(|worker| *worker != Worker::Journal || !driver.is_member());
        Self {
            workers: workers.map(|worker| (worker, WorkerState::Awake)).collect(),
            booted: hardware.elapsed,
            hardware,
            activity: Activity::default(),
            damage: None,
            work_limit: WorkLimit::default(),
            is_frozen: false,
            is_disk_stalled: false,
            is_journal_woken: false,
            stored_keys: Vec::new(),
            holds: 0,
            driver: DriverSlot::new(driver),
            storage,
            tasks: BTreeMap::new(),
        }
    }

    /// The state machine.
    pub fn broker(&self) -> &Broker {
        self.driver.broker()
    }

    /// Whether the engine runs, or how it has ended.
    pub fn status(&self) -> &Status {
        self.driver.status()
    }

    /// Whether the engine has neither ended nor begun to stop.
    pub fn is_running(&self) -> bool {
        *self.status() == Status::Running
    }

    /// Whether it acts on what it is sent, which a member does only under its lease.
    pub fn is_serving(&self) -> bool {
        self.is_running() && !self.is_withholding()
    }

    fn is_withholding(&self) -> bool {
        self.is_frozen || !self.broker().has_lease()
    }

    /// The broker's calendar. That of a member is the cluster's, as of the last hold.
    pub fn wall_ms(&self) -> u64 {
        if self.driver.is_member() { self.broker().hub().now().wall.0 } else { self.hardware.wall_ms() }
    }

    /// The size of the segments and timer runs.
    pub fn table_bytes(&self) -> u64 {
        self.driver.usage().table_bytes
    }

    /// Moves the clock on. The broker learns of it when it is next held.
    pub fn pass(&mut self, time: Duration) {
        self.hardware.elapsed += time;
    }

    /// Whether the runner has a reason to take a step.
    pub fn can_step(&self, runner: Runner) -> bool {
        match runner {
            _ if self.is_frozen => false,
            Runner::Worker(worker) => match &self.workers[&worker] {
                WorkerState::Busy(Io::Begun(_)) if self.is_disk_stalled => worker == Worker::Gauge,
                state => state.can_step(self.now()),
            },
            Runner::Connection(id) => self.tasks.get(&id).is_some_and(|task| task.can_step(self.now().uptime)),
        }
    }

    /// Takes one step, if the runner has a reason to. Returns whether it had.
    pub fn step(&mut self, runner: Runner) -> bool {
        if !self.can_step(runner) {
            return false;
        }
        self.activity.steps += 1;
        match runner {
            Runner::Worker(worker) => self.step_worker(worker),
            Runner::Connection(id) => self.step_task(id),
        }
        true
    }

    /// The connections, and then the workers.
    pub fn runners(&self) -> Vec<Runner> {
        self.tasks
            .keys()
            .copied()
            .map(Runner::Connection)
            .chain(self.workers.keys().copied().map(Runner::Worker))
            .collect()
    }

    /// Steps these in turn until none can go on. A sync that a connection has claimed counts as the journal's work.
    pub fn run(&mut self, runners: &[Runner]) {
        let may_sync = runners.contains(&Runner::Worker(Worker::Journal));
        let last_step = self.activity.steps + MAX_STEPS_TO_REST;
        loop {
            let steps = self.activity.steps;
            for runner in runners {
                if may_sync || !matches!(runner, Runner::Connection(id) if self.is_syncing(*id)) {
                    self.step(*runner);
                }
            }
            if self.activity.steps == steps {
                return;
            }
            assert!(self.activity.steps < last_step, "the broker never comes to rest: {:?}", self.activity);
        }
    }

    /// Writes the checkpoint that is ready, and does nothing else.
    pub fn finish_checkpoint(&mut self) {
        self.run(&[Runner::Worker(Worker::Archiver)]);
    }

    /// Runs everything but the clock.
    pub fn run_to_rest(&mut self) {
        self.run(&self.runners());
    }

    fn now(&self) -> Now {
        let uptime = Uptime((self.hardware.elapsed - self.booted).as_nanos() as u64);
        Now { wall: Timestamp(self.hardware.wall_ms()), uptime }
    }

    /// Brings the broker's clock, and with it a member's lease, up to date.
    pub fn read_clock(&mut self) {
        let now = self.now();
        self.driver.advance(now);
    }

    /// One hold of the server's lock.
    fn hold<T>(&mut self, act: impl FnOnce(&mut Driver) -> T) -> T {
        self.take_lock();
        let result = self.work_limit.call(&mut self.driver, act);
        self.release_lock();
        result
    }

    fn take_lock(&mut self) {
        self.holds += 1;
        self.read_clock();
    }

    /// Wakes whoever now has something to do.
    fn release_lock(&mut self) {
        self.wake_connections();
        for worker in self.driver.take_woken_workers().iter() {
            if !self.workers.contains_key(&worker) {
                self.is_journal_woken = true;
                continue;
            }
            let before = self.workers.insert(worker, WorkerState::Awake);
            assert!(matches!(before, Some(WorkerState::Asleep(_))), "{worker:?} is woken, and was not asleep");
        }
        check_invariants(self);
    }
}
