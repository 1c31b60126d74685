//! The engine's real threads, on real and fake disks.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::sleep;
use weirmq_core::{
    Actor, Answer, ConnectionId, Declaration, Direction, Hub, Parts, QueueId, ReadRequest, VhostSpec, Wait,
};
use weirmq_store::fake::FakeDisk;
use weirmq_store::{Disk, Error, OsDisk};
use weirmq_wire::Properties;

use super::{Engine, Environment, StartError};
use crate::fake::Freezer;
use crate::{Host, Measurement, Options, Worker};

/// Only there to end a test that would hang.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
struct TestHost {
    is_memory_short: Arc<AtomicBool>,
}

impl Host for TestHost {
    fn measure(&self) -> Measurement {
        Measurement { memory_bytes: self.is_memory_short.load(Ordering::Relaxed).into(), ..Measurement::default() }
    }
}

/// An engine with one durable queue.
struct Fixture {
    engine: Arc<Engine>,
    host: TestHost,
    failures: UnboundedReceiver<String>,
}

impl Fixture {
    fn try_start(disk: Arc<dyn Disk>) -> Result<Self, StartError> {
        let (host, (report, failures)) = (TestHost::default(), unbounded_channel());
        let on_failure = Box::new(move |cause: &str| report.send(cause.to_owned()).unwrap());
        let environment = Environment { disk, host: Box::new(host.clone()), on_failure };
        let options = Options { store: weirmq_store::Options::tiny(), ..Options::default() };
        let engine = Engine::start(environment, options, |hub, is_new| {
            if is_new {
                hub.put_vhost(VhostSpec { name: "/".to_owned(), ..VhostSpec::default() });
                hub.declare_queue(actor(hub), Declaration { name: "q", durable: true, ..Declaration::default() })
                    .unwrap();
            }
            Ok::<_, StartError>(())
        })?;
        Ok(Self { engine, host, failures })
    }

    fn start(disk: Arc<dyn Disk>) -> Self {
        Self::try_start(disk).unwrap()
    }

    async fn publish(&self, body: &str) {
        let properties = Properties { delivery_mode: Some(2), ..Properties::default() };
        let message = Parts { routing_key: b"q", properties, body: body.as_bytes(), ..Parts::default() }.assemble();
        self.engine.attempt(|hub, request| hub.try_publish(request, actor(hub), &message).map(drop)).await.unwrap();
    }

    async fn take_all(&self) -> Vec<String> {
        let mut bodies = Vec::new();
        while let Some(fetched) = in_time(self.engine.attempt(|hub, _| hub.try_fetch(queue(hub), true))).await.unwrap()
        {
            bodies.push(String::from_utf8(fetched.message.body().to_vec()).unwrap());
        }
        bodies
    }

    fn open_requests(&self) -> usize {
        self.engine.lock().state().wakers.open_requests()
    }

    async fn raise_memory_alarm(&self) {
        self.host.is_memory_short.store(true, Ordering::Relaxed);
        eventually(|| self.engine.resources().has_memory_alarm()).await;
    }

    /// Leaves a record in the open batch and claims its sync, as a connection's turn does.
    async fn claim_sync(&self) {
        eventually(|| {
            let mut broker = self.engine.lock();
            if !broker.state().driver.is_asleep(Worker::Journal) {
                return false;
            }
            broker.hub_mut().set_parameter("claimed", Some("1".to_owned()));
            broker.hub_mut().await_sync();
            broker.claim_sync()
        })
        .await;
    }
}

fn actor(hub: &Hub) -> Actor<'static> {
    Actor::system(hub.vhost_named("/").unwrap().id())
}

fn queue(hub: &Hub) -> QueueId {
    hub.vhost_named("/").unwrap().queue("q").unwrap()
}

async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it hangs")
}

async fn eventually(mut holds: impl FnMut() -> bool) {
    in_time(async {
        while !holds() {
            sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn restarts_on_its_directory_while_old_handles_live() {
    let directory = tempfile::tempdir().unwrap();
    let start = || Fixture::start(Arc::new(OsDisk::open(&directory).unwrap()));
    let first = start();
    first.publish("one").await;
    let _share = first.engine.reserve(Direction::Out, 1).await;
    assert!(matches!(OsDisk::open(&directory), Err(Error::Locked(_))));
    assert!(first.engine.stop());
    assert_eq!(Arc::strong_count(&first.engine), 2, "more than the fixture and the share have the engine");

    let second = {
        let _guard = first.engine.lock();
        start()
    };
    second.publish("two").await;
    assert!(second.engine.stop());
    assert!(second.engine.stop(), "a second stop has the same answer");

    let third = start();
    assert_eq!(third.take_all().await, ["one", "two"]);
    assert!(third.engine.stop());
}

#[tokio::test]
async fn a_stopped_engine_takes_no_command_and_reads_nothing() {
    let fixture = Fixture::start(Arc::new(FakeDisk::new(1)));
    assert!(fixture.engine.stop());
    assert!(fixture.engine.attempt(|_, _| Ok(())).now_or_never().is_none());
    assert!(matches!(fixture.engine.read(&ReadRequest::Keys { keys: Vec::new(), lookup: 0 }), Answer::Damaged(_)));
}

#[tokio::test]
async fn what_is_synced_survives_a_power_cut() {
    let disk = FakeDisk::new(2);
    let mut first = Fixture::start(Arc::new(disk.clone()));
    first.publish("kept").await;
    in_time(first.engine.sync()).await;
    disk.crash_after(0);
    assert!(!first.engine.stop());
    assert!(first.failures.try_recv().is_ok());

    disk.crash();
    let second = Fixture::start(Arc::new(disk));
    assert_eq!(second.take_all().await, ["kept"]);
    assert!(second.engine.stop());
}

#[tokio::test]
async fn a_failed_sync_is_reported_once_and_confirms_nothing() {
    let disk = FakeDisk::new(3);
    let mut fixture = Fixture::start(Arc::new(disk.clone()));
    {
        let mut broker = fixture.engine.lock();
        disk.fail_syncs(1.0);
        broker.hub_mut().set_parameter("lost", Some("1".to_owned()));
    }
    let mut sync = pin!(fixture.engine.sync());
    assert!(sync.as_mut().now_or_never().is_none());
    let cause = in_time(fixture.failures.recv()).await.unwrap();
    assert!(cause.contains("sync"), "{cause}");
    assert!(!fixture.engine.stop());
    assert!(sync.now_or_never().is_none());
    assert!(fixture.failures.try_recv().is_err());
    assert!(Fixture::try_start(Arc::new(disk)).is_err());
}

#[tokio::test]
async fn a_hanging_sync_raises_an_alarm_that_blocks_publishers_until_it_ends() {
    let freezer = Freezer::default();
    let fixture = Fixture::start(freezer.wrap(FakeDisk::new(4)));
    freezer.freeze();
    fixture.publish("before").await;
    let mut sync = pin!(fixture.engine.sync());
    assert!(sync.as_mut().now_or_never().is_none());
    eventually(|| fixture.engine.resources().is_disk_stalled()).await;
    assert_eq!(fixture.engine.lock().hub().alarm(), Some("waiting for a stalled disk"));
    let mut blocked = pin!(fixture.publish("during"));
    assert!(blocked.as_mut().now_or_never().is_none());
    assert!(sync.as_mut().now_or_never().is_none());

    freezer.thaw();
    in_time(sync).await;
    in_time(blocked).await;
    assert!(!fixture.engine.resources().has_disk_alarm());
    assert_eq!(fixture.take_all().await, ["before", "during"]);
    assert!(fixture.engine.stop());
}

#[tokio::test]
async fn the_end_of_an_alarm_wakes_a_command_and_a_dropped_one_leaves_no_entry() {
    let fixture = Fixture::start(Arc::new(FakeDisk::new(5)));
    fixture.raise_memory_alarm().await;
    let mut blocked = pin!(fixture.publish("patient"));
    assert!(blocked.as_mut().now_or_never().is_none());
    assert!(fixture.publish("given up").now_or_never().is_none());
    assert_eq!(fixture.open_requests(), 1);

    fixture.host.is_memory_short.store(false, Ordering::Relaxed);
    in_time(blocked).await;
    assert_eq!(fixture.open_requests(), 0);
    assert_eq!(fixture.take_all().await, ["patient"]);
    assert!(fixture.engine.stop());
}

#[tokio::test]
async fn a_command_that_needs_a_read_is_not_tried_again_before_the_answer() {
    let (freezer, disk) = (Freezer::default(), FakeDisk::new(6));
    let first = Fixture::start(Arc::new(disk.clone()));
    first.publish("stored").await;
    first.engine.lock().state().driver.want_checkpoint();
    eventually(|| !first.engine.lock().state().driver.is_checkpointing()).await;
    assert!(first.engine.stop());

    let second = Fixture::start(freezer.wrap(disk));
    freezer.freeze();
    let tries = std::cell::Cell::new(0);
    let mut fetch = pin!(second.engine.attempt(|hub, _| {
        tries.set(tries.get() + 1);
        hub.try_fetch(queue(hub), true)
    }));
    for _ in 0..10 {
        assert!(fetch.as_mut().now_or_never().is_none());
        sleep(Duration::from_millis(5)).await;
    }
    assert_eq!(tries.get(), 1);
    freezer.thaw();
    assert_eq!(in_time(fetch).await.unwrap().unwrap().message.body(), b"stored");
    assert!(second.engine.stop());
}

#[tokio::test]
async fn a_command_that_only_needs_more_slices_gets_them() {
    let fixture = Fixture::start(Arc::new(FakeDisk::new(7)));
    let mut slices = 0;
    let sliced = fixture.engine.attempt(|_, _| {
        slices += 1;
        if slices < 100 { Err(Wait::Slice.into()) } else { Ok(slices) }
    });
    assert_eq!(in_time(sliced).await, Ok(100));
    assert!(fixture.engine.stop());
}

#[tokio::test]
async fn a_claimed_batch_is_written_by_its_claimant() {
    let fixture = Fixture::start(Arc::new(FakeDisk::new(8)));
    fixture.claim_sync().await;
    let mut sync = pin!(fixture.engine.sync());
    assert!(sync.as_mut().now_or_never().is_none());
    fixture.engine.sync_claimed(ConnectionId(1));
    assert!(sync.now_or_never().is_some());
    assert!(fixture.engine.stop());
}

#[tokio::test]
async fn a_stop_writes_a_batch_whose_claimant_is_late() {
    let disk = FakeDisk::new(9);
    let first = Fixture::start(Arc::new(disk.clone()));
    first.claim_sync().await;
    assert!(first.engine.stop());
    let operations = disk.operations();
    first.engine.sync_claimed(ConnectionId(1));
    assert_eq!(disk.operations(), operations);

    let second = Fixture::start(Arc::new(disk));
    assert!(second.engine.lock().hub().parameters().contains_key("claimed"));
    assert!(second.engine.stop());
}

#[tokio::test]
async fn gather_looks_at_every_key_in_order() {
    let fixture = Fixture::start(Arc::new(FakeDisk::new(10)));
    let keys: Vec<u32> = (0..100_003).collect();
    assert_eq!(fixture.engine.gather(&keys, |_, key| [key]).await, keys);
    assert!(fixture.engine.stop());
}

#[tokio::test]
async fn a_full_budget_holds_back_all_but_the_first_of_a_direction() {
    let engine = Fixture::start(Arc::new(FakeDisk::new(1))).engine;
    let budget_bytes = Options::default().limits.memory_budget_bytes;
    let mut large = engine.reserve(Direction::Out, 2 * budget_bytes).now_or_never().unwrap();
    let mut waiting = pin!(engine.reserve(Direction::Out, 1));
    assert!(waiting.as_mut().now_or_never().is_none());
    assert!(engine.reserve(Direction::Out, 1).now_or_never().is_none());
    assert!(engine.reserve(Direction::In, budget_bytes).now_or_never().is_some());
    large.resize(1);
    drop((in_time(waiting).await, large));
    assert_eq!(engine.lock().memory_budget(), (0, false));
    assert!(engine.stop());
}
