//! A running engine. What the server's threads and tasks do is a step here, which the caller takes when it likes.

mod hardware;
mod invariants;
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

pub(crate) use self::hardware::Hardware;
use self::invariants::check_invariants;
use self::sessions::Task;
pub(crate) use self::socket::Socket;
use self::work::WorkLimit;
use self::workers::{Activity, WorkerState};

/// A broker that needs more steps than this to come to rest is taken to spin.
const MAX_STEPS_TO_REST: u64 = 30_000;

/// Something that takes steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runner {
    Worker(Worker),
    Connection(ConnectionId),
}

pub(crate) struct Machine {
    pub(crate) hardware: Hardware,
    pub(crate) activity: Activity,
    /// The first damage that a job has met.
    pub(crate) damage: Option<String>,
    pub(crate) work_limit: WorkLimit,
    holds: u64,
    driver: Driver,
    storage: Storage,
    booted: Duration,
    workers: BTreeMap<Worker, WorkerState>,
    tasks: BTreeMap<ConnectionId, Task>,
}

impl Machine {
    /// The disk may fail during the first sync, so look at the [status](Self::status) too.
    pub(crate) fn boot(hardware: Hardware) -> Result<Self> {
        let now = Now { wall: Timestamp(hardware.wall_ms()), uptime: Uptime(0) };
        let (driver, storage, is_new) =
            Driver::recover(Arc::new(hardware.disk.clone()), hardware.options.clone(), || now)?;
        let mut machine = Self {
            booted: hardware.elapsed,
            hardware,
            activity: Activity::default(),
            damage: None,
            work_limit: WorkLimit::default(),
            holds: 0,
            driver,
            storage,
            workers: Worker::ALL.into_iter().map(|worker| (worker, WorkerState::Awake)).collect(),
            tasks: BTreeMap::new(),
        };
        if is_new {
            machine.add_guest();
        }
        machine.driver.settle(&machine.storage, &machine.hardware);
        check_invariants(&machine);
        Ok(machine)
    }

    pub(crate) fn broker(&self) -> &Broker {
        self.driver.broker()
    }

    pub(crate) fn status(&self) -> &Status {
        self.driver.status()
    }

    pub(crate) fn is_running(&self) -> bool {
        *self.status() == Status::Running
    }

    /// The size of the segments and timer runs.
    pub(crate) fn table_bytes(&self) -> u64 {
        self.driver.usage().table_bytes
    }

    /// The broker learns of it when it is next held.
    pub(crate) fn pass(&mut self, time: Duration) {
        self.hardware.elapsed += time;
    }

    pub(crate) fn can_step(&self, runner: Runner) -> bool {
        match runner {
            Runner::Worker(worker) => self.workers[&worker].can_step(self.now()),
            Runner::Connection(id) => self.tasks.get(&id).is_some_and(|task| task.can_step(self.now().uptime)),
        }
    }

    /// Takes one step, if the runner has a reason to. Returns whether it had.
    pub(crate) fn step(&mut self, runner: Runner) -> bool {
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
    pub(crate) fn runners(&self) -> Vec<Runner> {
        self.tasks.keys().copied().map(Runner::Connection).chain(Worker::ALL.map(Runner::Worker)).collect()
    }

    /// Steps these in turn until none can go on. A sync that a connection has claimed counts as the journal's work.
    pub(crate) fn run(&mut self, runners: &[Runner]) {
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

    /// Runs everything but the clock.
    pub(crate) fn run_to_rest(&mut self) {
        self.run(&self.runners());
    }

    fn now(&self) -> Now {
        let uptime = Uptime((self.hardware.elapsed - self.booted).as_nanos() as u64);
        Now { wall: Timestamp(self.hardware.wall_ms()), uptime }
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
        self.driver.advance(self.now());
    }

    /// Wakes whoever now has something to do.
    fn release_lock(&mut self) {
        self.wake_connections();
        for worker in self.driver.take_woken_workers().iter() {
            let before = self.workers.insert(worker, WorkerState::Awake);
            assert!(matches!(before, Some(WorkerState::Asleep(_))), "{worker:?} is woken, and was not asleep");
        }
        check_invariants(self);
    }
}
