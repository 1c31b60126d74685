//! A running member, on a runtime of its own whose clock moves only when it is told to.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{self, Runtime};
use tokio::sync::{Notify, oneshot};
use weirmq_cluster::{Change, Error, Host, Member, Overview, Refusal, Replica, Settings};
use weirmq_core::{Hub, Timestamp};
use weirmq_engine::{Driver, Storage};
use weirmq_simulator::add_guest;
use weirmq_store::fake::FakeDisk;

use crate::network::{Network, Stream};
use crate::replica::{Flaw, Handle};

type Work = Box<dyn FnOnce() + Send>;

/// What the member has left with its host.
#[derive(Default)]
struct Mailbox {
    wall: Timestamp,
    work: Vec<Work>,
    engines: Vec<Arc<Handle>>,
    exit: Option<Result<(), String>>,
}

pub(crate) struct FakeHost {
    node: usize,
    network: Network,
    flaw: Option<Flaw>,
    mailbox: Mutex<Mailbox>,
}

impl FakeHost {
    pub(crate) fn new(node: usize, network: Network, flaw: Option<Flaw>, wall: Timestamp) -> Arc<Self> {
        Arc::new(Self { node, network, flaw, mailbox: Mutex::new(Mailbox { wall, ..Mailbox::default() }) })
    }
}

impl Host for FakeHost {
    fn wall(&self) -> Timestamp {
        self.mailbox.lock().wall
    }

    fn spawn_blocking(&self, work: Work) {
        self.mailbox.lock().work.push(work);
    }

    /// An address is the number of a node.
    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn weirmq_cluster::Stream>>> {
        let stream = address.parse().map(|to| self.network.dial(self.node, to)).map_err(io::Error::other);
        Box::pin(async { Ok(Box::new(stream?) as _) })
    }

    fn start_engine(&self, driver: Driver, storage: Arc<Storage>) -> io::Result<Arc<dyn Replica>> {
        let handle = Arc::new(Handle::new(driver, storage, self.wall(), self.flaw));
        self.mailbox.lock().engines.push(handle.clone());
        Ok(handle)
    }

    fn prepare(&self, hub: &mut Hub, is_first: bool) -> io::Result<()> {
        if is_first {
            add_guest(hub);
        }
        Ok(())
    }

    fn fail(&self, cause: &str) {
        self.mailbox.lock().exit.get_or_insert(Err(cause.to_owned()));
    }
}

pub(crate) struct Process {
    pub(crate) member: Arc<Member>,
    /// The connections that it has yet to accept.
    pub(crate) backlog: Vec<Stream>,
    /// When it last ran.
    pub(crate) ran_at: Duration,
    /// Blocking work, each with the time at which it is done.
    work: Vec<(Duration, Work)>,
    host: Arc<FakeHost>,
    runtime: Runtime,
    is_idle: Arc<Notify>,
}

impl Process {
    pub(crate) fn start(settings: Settings, disk: FakeDisk, host: Arc<FakeHost>, now: Duration) -> Result<Self, Error> {
        let (is_idle, mut builder) = (Arc::new(Notify::new()), runtime::Builder::new_current_thread());
        let parking = is_idle.clone();
        let runtime = builder.enable_time().start_paused(true).on_thread_park(move || parking.notify_one()).build()?;
        let member = Member::open(settings, Arc::new(disk), host.clone())?;
        let (running, ending) = (member.clone(), host.clone());
        runtime.spawn(async move {
            let ended = running.run(runtime::Handle::current()).await;
            ending.mailbox.lock().exit.get_or_insert(ended.map_err(|error| error.to_string()));
        });
        Ok(Self { member, backlog: Vec::new(), ran_at: now, work: Vec::new(), host, runtime, is_idle })
    }

    /// Moves its clock on by `passed`, does the blocking work that is `done_by` then, and runs until every task waits.
    pub(crate) fn run(&mut self, passed: Duration, wall: Timestamp, done_by: Option<Duration>) {
        self.host.mailbox.lock().wall = wall;
        self.runtime.block_on(async {
            tokio::time::advance(passed).await;
            for stream in self.backlog.drain(..) {
                let member = self.member.clone();
                tokio::spawn(async move { drop(member.accept(stream).await) });
            }
            for (_, work) in self.work.extract_if(.., |(at, _)| Some(*at) <= done_by) {
                work();
            }
            self.is_idle.notified().await;
        });
    }

    /// Gives the blocking work that has just been begun its time.
    pub(crate) fn schedule_work(&mut self, now: Duration, most_us: u64, random: &mut Rng) {
        let begun = std::mem::take(&mut self.host.mailbox.lock().work);
        let mut draw = || now + Duration::from_micros(random.u64(1..=most_us).next_multiple_of(250));
        self.work.extend(begun.into_iter().map(|work| (draw(), work)));
    }

    pub(crate) fn next_work(&self) -> Option<Duration> {
        self.work.iter().map(|(at, _)| *at).min()
    }

    pub(crate) fn take_new_engines(&self) -> Vec<Arc<Handle>> {
        std::mem::take(&mut self.host.mailbox.lock().engines)
    }

    /// It is asked on its own runtime, since anywhere else it would read the real clock.
    pub(crate) fn overview(&self) -> Overview {
        let _entered = self.runtime.enter();
        self.member.overview()
    }

    /// The answer is dropped if the process ends first.
    pub(crate) fn request(&self, change: Change) -> oneshot::Receiver<Result<String, Refusal>> {
        let (member, (answer, answered)) = (self.member.clone(), oneshot::channel());
        self.runtime.spawn(async move { answer.send(member.change(change).await) });
        answered
    }

    /// How it has ended, if it has.
    pub(crate) fn exit(&self) -> Option<Result<(), String>> {
        self.host.mailbox.lock().exit.clone()
    }
}
