//! A member's engine: a simulated machine, which lends its driver to the cluster's tasks while those run.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use weirmq_cluster::Replica;
use weirmq_core::{BatchIndex, Now, Timestamp, Uptime, Urgency};
use weirmq_engine::{Driver, Job, Next, Status, Storage, Worker};
use weirmq_simulator::{Checked, Client, Hardware, Machine, Runner};

use crate::cuts::Cuts;

/// A bug for every engine to act out, so that the simulator can show that it would catch it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    /// A batch counts as committed as soon as it is proposed.
    ConfirmBeforeCommit,
    /// A leader serves on when its lease has ended.
    IgnoreLease,
    /// A leader writes a checkpoint without waiting for the commit of the batches before its cut.
    CheckpointBeforeCommit,
}

/// What the cluster has told an engine.
#[derive(Clone, Copy, Default)]
pub(crate) struct EngineView {
    pub(crate) lease_ends: Uptime,
    /// The time of the last batch that is committed.
    pub(crate) committed_at: Timestamp,
    pub(crate) has_stopped_cleanly: bool,
}

#[derive(Default)]
struct LentDriver {
    driver: Option<(Box<Driver>, Now)>,
    has_held: bool,
    told: EngineView,
    uncommitted: VecDeque<(BatchIndex, Timestamp)>,
    cuts: Cuts,
}

/// The cluster's side of an engine.
pub(crate) struct Handle {
    loan: Mutex<LentDriver>,
    journal_waker: Notify,
    storage: Arc<Storage>,
    flaw: Option<Flaw>,
}

impl Handle {
    pub(crate) fn new(driver: Driver, storage: Arc<Storage>, wall: Timestamp, flaw: Option<Flaw>) -> Self {
        let driver = Some((Box::new(driver), Now { wall, uptime: Uptime(0) }));
        Self {
            loan: Mutex::new(LentDriver { driver, ..LentDriver::default() }),
            journal_waker: Notify::new(),
            storage,
            flaw,
        }
    }

    /// It cuts at an empty batch, which the cluster does not miss.
    fn checkpoint_at_once(&self, driver: &mut Driver) {
        if driver.is_checkpointing() || driver.broker().urgency() != Urgency::Never {
            return;
        }
        driver.want_checkpoint();
        if let Next::Run(Job::Write(batch)) = driver.next(Worker::Journal)
            && let Some((cut, note)) = batch.cut.zip(self.storage.note())
        {
            driver.write_cut(cut, self.storage.mark(), note);
        }
    }
}

impl Replica for Handle {
    fn drive_once(&self, act: &mut dyn FnMut(&mut Driver)) {
        let LentDriver { driver, has_held, told, uncommitted, cuts } = &mut *self.loan.lock();
        let (driver, now) = driver.as_mut().expect("it is lent while its node runs");
        let (taken_before, _) = driver.broker().batches();
        driver.advance(*now);
        cuts.watch(driver, act);
        *has_held = true;

        let (taken, committed) = driver.broker().batches();
        if taken > taken_before {
            uncommitted.push_back((taken, driver.broker().hub().now().wall));
        }
        while let Some((_, at)) = uncommitted.pop_front_if(|(batch, _)| *batch <= committed) {
            told.committed_at = at;
        }
        if driver.broker().lease_ends() != Uptime::NEVER {
            told.lease_ends = driver.broker().lease_ends();
        }
        told.has_stopped_cleanly |= *driver.status() == Status::Stopped { is_synced: true };

        let is_leading = *driver.status() == Status::Running && committed > BatchIndex(0);
        match self.flaw {
            Some(Flaw::ConfirmBeforeCommit) if is_leading && taken > committed => driver.broker_mut().synced(taken),
            Some(Flaw::IgnoreLease) if is_leading => driver.broker_mut().set_lease(Uptime::NEVER),
            Some(Flaw::CheckpointBeforeCommit) if is_leading && taken > committed => {
                cuts.watch(driver, |driver| self.checkpoint_at_once(driver));
            }
            _ => {}
        }
    }

    fn journal_is_due(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.journal_waker.notified())
    }

    fn record_commit(&self, _: Duration) {}

    /// Its node runs no blocking work, and so not this either, before the workers of a retired engine have exited.
    fn join(&self) {
        self.drive_once(&mut Driver::retire);
    }
}

pub(crate) struct Engine {
    pub(crate) machine: Machine,
    pub(crate) node: usize,
    /// Whether its process still exists.
    pub(crate) is_alive: bool,
    /// Whether the history takes its steps, and not its node.
    pub(crate) has_clients: bool,
    /// Consumers that have stayed when the others went to a later leader.
    pub(crate) left_behind: Vec<Client>,
    handle: Arc<Handle>,
}

impl Engine {
    pub(crate) fn new(handle: Arc<Handle>, node: usize, hardware: Hardware) -> Self {
        let (driver, _) = handle.loan.lock().driver.take().expect("it has just been started");
        let machine = Machine::new(hardware, *driver, handle.storage.clone());
        Self { machine, node, is_alive: true, has_clients: false, left_behind: Vec::new(), handle }
    }

    pub(crate) fn told(&self) -> EngineView {
        self.handle.loan.lock().told
    }

    /// Whether the cluster has granted it a lease that lasts at this moment.
    pub(crate) fn holds_lease(&self) -> bool {
        self.is_alive && self.machine.broker().hub().now().uptime < self.told().lease_ends
    }

    /// Whether its member can still drive it.
    pub(crate) fn is_in_use(&self) -> bool {
        self.is_alive && Arc::strong_count(&self.handle) > 1
    }

    pub(crate) fn is_retired(&self) -> bool {
        *self.machine.status() == Status::Retired
    }

    pub(crate) fn lend(&mut self) {
        if std::mem::take(&mut self.machine.is_journal_woken) {
            self.handle.journal_waker.notify_one();
        }
        self.handle.loan.lock().driver = Some(self.machine.lend_driver());
    }

    pub(crate) fn take_back(&mut self) -> Checked {
        let loan = &mut *self.handle.loan.lock();
        let (driver, _) = loan.driver.take().expect("it has been lent");
        self.machine.return_driver(driver, std::mem::take(&mut loan.has_held));
        loan.cuts.check()
    }

    /// Takes a few steps, or all that its workers need to exit. Returns whether it has more to take.
    pub(crate) fn work(&mut self, random: &mut Rng) -> Result<bool, String> {
        let mut runners = self.machine.runners();
        if self.is_retired() {
            runners.retain(|runner| matches!(runner, Runner::Worker(_)));
            self.machine.run(&runners);
        } else if self.has_clients {
            return Ok(false);
        }
        runners.retain(|runner| self.machine.can_step(*runner));
        for runner in &runners {
            for _ in 0..random.u8(..8) {
                self.machine.step(*runner);
            }
        }
        self.check_silence()?;
        self.machine.damage.take().map_or(Ok(!runners.is_empty()), Err)
    }

    fn check_silence(&mut self) -> Checked {
        self.left_behind.iter_mut().for_each(Client::read);
        let events = self.left_behind.iter().flat_map(|client| &client.events);
        match events.max_by_key(|event| event.delivery().is_some()) {
            Some(event) if event.delivery().is_some() => Err("an old leader delivers after its lease".to_owned()),
            Some(event) => Err(format!("an old leader sends {:?} after its lease", event.method())),
            None => Ok(()),
        }
    }
}
