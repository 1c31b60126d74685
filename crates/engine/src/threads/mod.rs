//! The driver behind one lock, with a thread for each of its workers.

mod backup;
mod clock;
mod guard;
mod jobs;
mod member;
mod requests;
mod share;
#[cfg(test)]
mod tests;
mod wakers;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::{io, panic};

use parking_lot::{Condvar, Mutex, RwLock};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use weirmq_core::Hub;
use weirmq_store::{Disk, Usage};

pub use self::clock::Clock;
pub use self::guard::BrokerGuard;
use self::member::MemberState;
pub use self::share::MemoryShare;
use self::wakers::Wakers;
use crate::{Driver, Host, Options, Resources, Status, Storage, Worker};

/// What an engine needs from the process around it.
pub struct Environment {
    /// The data directory. A stopped engine keeps no reference to it.
    pub disk: Arc<dyn Disk>,
    /// Measures memory and disk. A stalled sync is noticed after a measurement, so this must return while the disk
    /// hangs.
    pub host: Box<dyn Host>,
    /// Called once, with the cause, when storage has failed and only a recovery can go on. It runs on the thread that
    /// met the failure, which [`Engine::stop`] may wait for, so it must leave stopping to another.
    pub on_failure: Box<dyn Fn(&str) + Send + Sync>,
}

/// Why an engine has not started.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The data directory could not be recovered.
    #[error(transparent)]
    Recovery(#[from] weirmq_store::Error),
    /// The first batch could not be synced.
    #[error("{0}")]
    FirstSync(String),
    /// The system has refused a thread.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

/// A running broker. Its threads keep it alive until it is [stopped](Self::stop).
pub struct Engine {
    /// The time that the broker is told.
    pub clock: Clock,
    /// How long each batch took to write and sync.
    pub sync_seconds: Histogram,
    state: Mutex<State>,
    /// One for each worker, which sleeps on it.
    condvars: [Condvar; Worker::ALL.len()],
    /// A stop takes it away, which unlocks the directory whoever still has the engine. Never held with `state`.
    storage: RwLock<Option<Arc<Storage>>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// As of the last time that the lock was let go.
    is_short_of_memory: AtomicBool,
    /// Unless it is a single node.
    member: Option<MemberState>,
    host: Box<dyn Host>,
    on_failure: Box<dyn Fn(&str) + Send + Sync>,
}

/// What the lock guards. Nobody holds it across I/O.
struct State {
    driver: Driver,
    wakers: Wakers,
}

impl Engine {
    /// Recovers the data directory, lets `prepare` change the definitions, syncs, and starts the threads.
    /// `prepare` is told whether the directory was empty.
    pub fn start<E: From<StartError>>(
        Environment { disk, host, on_failure }: Environment,
        options: Options,
        prepare: impl FnOnce(&mut Hub, bool) -> Result<(), E>,
    ) -> Result<Arc<Self>, E> {
        let clock = Clock::start();
        let (mut driver, storage, is_new) = Driver::recover(disk, options, || clock.now()).map_err(StartError::from)?;
        prepare(driver.broker_mut().hub_mut(), is_new)?;
        driver.advance(clock.now());
        driver.settle(&storage, &*host);
        if let Status::Failed(cause) = driver.status() {
            return Err(StartError::FirstSync(cause.clone()).into());
        }
        driver.resources().log_change_from(&Resources::default());
        Ok(Self::spawn(clock, driver, Arc::new(storage), host, on_failure)?)
    }

    fn spawn(
        clock: Clock,
        driver: Driver,
        storage: Arc<Storage>,
        host: Box<dyn Host>,
        on_failure: Box<dyn Fn(&str) + Send + Sync>,
    ) -> Result<Arc<Self>, StartError> {
        let engine = Arc::new(Self {
            clock,
            member: driver.is_member().then(MemberState::default),
            sync_seconds: Histogram::new(exponential_buckets(0.000_1, 2.0, 15)),
            state: Mutex::new(State { driver, wakers: Wakers::default() }),
            condvars: Default::default(),
            storage: RwLock::new(Some(storage)),
            threads: Mutex::default(),
            is_short_of_memory: AtomicBool::new(false),
            host,
            on_failure,
        });
        if let Err(error) = engine.spawn_workers() {
            engine.stop();
            return Err(StartError::Thread(error));
        }
        Ok(engine)
    }

    fn spawn_workers(self: &Arc<Self>) -> io::Result<()> {
        // The journal's worker comes first, since no other can be stopped without it. A member has the cluster for it.
        let mut workers = Worker::ALL;
        workers.sort_by_key(|worker| *worker != Worker::Journal);
        for worker in workers.into_iter().skip(self.member.is_some().into()) {
            let engine = self.clone();
            let thread = thread::Builder::new().name(worker.name().to_owned());
            self.threads.lock().push(thread.spawn(move || worker::run(&engine, worker))?);
        }
        Ok(())
    }

    /// Memory, disk and alarms, as last measured. It never waits for the disk.
    pub fn resources(&self) -> Resources {
        self.state.lock().driver.resources()
    }

    /// Whether the memory budget is used up, so that sockets are best read in small pieces. It takes no lock.
    #[inline]
    pub fn is_short_of_memory(&self) -> bool {
        self.is_short_of_memory.load(Ordering::Relaxed)
    }

    /// How much disk the store takes.
    pub fn usage(&self) -> Usage {
        self.state.lock().driver.usage()
    }

    /// Stops the broker, syncs, asks every client to close, waits for the threads, and lets go of the data directory.
    /// Returns false if a full or failed disk kept it from syncing. The caller must hold no [`BrokerGuard`].
    /// A member's engine is retired instead, and syncs nothing.
    pub fn stop(&self) -> bool {
        self.drive(if self.member.is_some() { Driver::retire } else { Driver::stop });
        // It is held to the end, so that a second caller waits too.
        let mut threads = self.threads.lock();
        for thread in threads.drain(..) {
            thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
        }
        *self.storage.write() = None;
        *self.state.lock().driver.status() == Status::Stopped { is_synced: true }
    }
}
