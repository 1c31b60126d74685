//! The core behind one lock, and the threads that serve it: timer, journal, checkpoints, reads and upkeep.

mod alarms;
mod archiver;
pub mod bridge;
mod clock;
mod hold;
mod journal;
mod reads;
mod share;
mod timer;
mod upkeep;

use std::fmt::Display;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Sender, bounded, unbounded};
use parking_lot::{Condvar, Mutex};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::{Notify, watch};
use weirmq_core::{BatchIndex, Broker, ConnectionId, Cut, Failure, Hub, Options, Read, Urgency, Wake};
use weirmq_store::{Mark, OsDisk, Reader, Store, Usage};

use self::alarms::Gauges;
pub(crate) use self::alarms::Resources;
use self::clock::Clock;
use self::journal::Scribe;
pub(crate) use self::share::{Direction, MemoryShare};
use crate::config::Config;

const SLICE: Duration = Duration::from_micros(250);

/// A running broker.
pub(crate) struct Engine {
    state: Mutex<State>,
    /// Taken before `state`, never after it.
    scribe: Mutex<Scribe>,
    pub(crate) clock: Clock,
    timer_bell: Condvar,
    journal_bell: Condvar,
    upkeep_bell: Sender<()>,
    reads: Sender<Read>,
    cuts: Sender<(Cut, Mark)>,
    synced: watch::Sender<BatchIndex>,
    reader: Reader,
    budget: Arc<share::Budget>,
    /// As last measured.
    pub(crate) resources: Mutex<Resources>,
    pub(crate) usage: Mutex<Usage>,
    pub(crate) sync_seconds: Histogram,
}

/// What the lock guards: the broker, and what each thread already knows, so that none is woken needlessly.
struct State {
    broker: Broker,
    bells: foldhash::HashMap<ConnectionId, Arc<Notify>>,
    /// When the timer thread will next look.
    timer_wake: Wake,
    /// The urgency that is being seen to.
    known_urgency: Urgency,
    /// A connection's task has claimed a batch and could not write it.
    is_batch_owed: bool,
    checkpoint: Checkpointing,
    /// Whether recent syncs were so quick that waking another thread for one would cost a good part of it.
    syncs_are_quick: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Checkpointing {
    Idle,
    /// The next batch brings a cut.
    Wanted,
    Writing,
}

impl Engine {
    /// Recovers the data directory, lets `prepare` change the definitions, syncs, and starts the threads.
    pub(crate) fn start(
        config: &Config,
        options: Options,
        prepare: impl FnOnce(&mut Hub, bool) -> Result<()>,
    ) -> Result<Arc<Self>> {
        let disk = OsDisk::open(&config.data_dir)?;
        let (recovering, store) = bridge::recover(Arc::new(disk), Default::default(), options)?;
        let Store { journal, allocator, archive, reader } = store;
        let (clock, is_new) = (Clock::start(), recovering.is_empty());
        let mut broker = recovering.start(clock.now());
        prepare(broker.hub_mut(), is_new)?;

        let ((upkeep_bell, upkeep_rings), (reads, read_requests), (cuts, cut_requests)) =
            (bounded(1), unbounded(), bounded(1));
        let (bells, timer_wake) = Default::default();
        let state = State {
            broker,
            bells,
            timer_wake,
            known_urgency: Urgency::Now,
            is_batch_owed: false,
            checkpoint: Checkpointing::Idle,
            syncs_are_quick: false,
        };
        let engine = Arc::new(Self {
            state: Mutex::new(state),
            scribe: Mutex::new(Scribe::new(journal)),
            clock,
            timer_bell: Condvar::new(),
            journal_bell: Condvar::new(),
            upkeep_bell,
            reads,
            cuts,
            synced: watch::Sender::default(),
            reader,
            budget: Arc::default(),
            resources: Mutex::default(),
            usage: Mutex::new(archive.usage()),
            sync_seconds: Histogram::new(exponential_buckets(0.000_1, 2.0, 15)),
        });
        let mut gauges = Gauges::new(config);
        engine.update_resources(|resources| gauges.measure(resources));
        engine.scribe.lock().write(&engine, None);

        engine.spawn("timer", timer::run)?;
        engine.spawn("journal", journal::run)?;
        engine.spawn("archiver", move |engine| archiver::run(engine, archive, &cut_requests))?;
        engine.spawn("upkeep", move |engine| upkeep::run(engine, allocator, gauges, &upkeep_rings))?;
        for requests in [read_requests.clone(), read_requests] {
            engine.spawn("reader", move |engine| reads::run(engine, &requests))?;
        }
        Ok(engine)
    }

    fn spawn(self: &Arc<Self>, name: &str, run: impl FnOnce(&Self) + Send + 'static) -> std::io::Result<()> {
        let engine = self.clone();
        thread::Builder::new().name(name.to_owned()).spawn(move || run(&engine)).map(drop)
    }

    /// Waits until all that has happened so far is on disk.
    pub(crate) async fn sync(&self) {
        let index = self.lock().hub_mut().await_sync();
        self.synced
            .subscribe()
            .wait_for(|synced| *synced >= index)
            .await
            .map(drop)
            .expect("the engine holds the sender");
    }

    /// Looks at many things, holding the lock for a slice at a time.
    pub(crate) async fn gather<K: Copy, I: IntoIterator>(
        &self,
        mut keys: &[K],
        look: impl Fn(&mut Broker, K) -> I,
    ) -> Vec<I::Item> {
        let mut found = Vec::new();
        while !keys.is_empty() {
            {
                let mut broker = self.lock();
                broker.work();
                let began = Instant::now();
                while began.elapsed() < SLICE
                    && let Some(few) = keys.split_off(..keys.len().min(8)).filter(|few| !few.is_empty())
                {
                    few.iter().for_each(|key| found.extend(look(&mut broker, *key)));
                }
                broker.release_fairly();
            }
            if !keys.is_empty() {
                tokio::task::yield_now().await;
            }
        }
        found
    }

    /// Gives the hub a command until it does not stall. It may then still be unsynced.
    pub(crate) async fn attempt<T>(
        &self,
        mut command: impl FnMut(&mut Hub) -> Result<T, Failure>,
    ) -> Result<T, weirmq_core::Error> {
        let mut pause = Duration::from_millis(1);
        loop {
            match self.command(&mut command) {
                Ok(value) => return Ok(value),
                Err(Failure::Refused(error)) => return Err(error),
                Err(Failure::Stalled) => tokio::time::sleep(pause).await,
            }
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    }

    fn command<T>(&self, command: impl FnOnce(&mut Hub) -> Result<T, Failure>) -> Result<T, Failure> {
        let mut broker = self.lock();
        if broker.is_stopped() {
            return Err(Failure::Stalled);
        }
        broker.work();
        let result = command(broker.hub_mut());
        broker.work();
        result
    }

    /// Stops the broker, syncs, and asks every client to close. Returns false if a full disk kept it from syncing.
    pub(crate) fn stop(&self) -> bool {
        self.lock().stop();
        let is_synced = self.scribe.lock().finish(self);
        self.lock().say_goodbye();
        is_synced
    }
}

/// After a failed sync nobody knows what is on disk, so only a recovery can go on.
fn die(error: impl Display) -> ! {
    tracing::error!("stopping at once, so that nothing is confirmed that may be lost: {error}");
    std::process::exit(1)
}
