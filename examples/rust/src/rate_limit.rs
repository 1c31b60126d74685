//! Call a partner that allows 10 requests a second and 3 at once, however many workers run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Mutex;
use tokio::time::sleep;
use weirmq_client::{Message, Prefetch, Queue, Verdict, Worker};

use crate::demo::{Demo, until};

const CALLS: u32 = 15;
const WORKERS: u16 = 5;

/// Stands in for the partner's API, and counts the calls that break its rules.
#[derive(Default)]
struct Partner {
    started: AtomicU32,
    finished: AtomicU32,
    too_many: AtomicU32,
}

impl Partner {
    async fn call(&self, opened: Instant) -> Verdict {
        let earlier = self.started.fetch_add(1, SeqCst);
        if earlier - self.finished.load(SeqCst) >= 3 || f64::from(earlier) > 10.0 * opened.elapsed().as_secs_f64() {
            self.too_many.fetch_add(1, SeqCst);
        }
        sleep(Duration::from_millis(if earlier < 10 { 10 } else { 500 })).await;
        self.finished.fetch_add(1, SeqCst);
        Verdict::Done
    }
}

async fn check_calls<F>(demo: &Demo, queue: Queue, pause: impl Fn() -> F + Send + Sync + 'static) -> Result<()>
where
    F: Future<Output = ()> + Send + 'static,
{
    let queue = demo.declare(queue).await?;
    for number in 0..CALLS {
        demo.send(queue.name(), Message::new(format!("sms {number}"))).await?;
    }
    let (partner, opened) = (Arc::new(Partner::default()), Instant::now());
    let shared = partner.clone();
    let handler = move |_| {
        let (partner, pause) = (shared.clone(), pause());
        async move {
            pause.await;
            partner.call(opened).await
        }
    };
    let workers = Worker::new(&demo.broker, queue).consumers(WORKERS).concurrency(3).prefetch(Prefetch::Fixed(3));
    let workers = workers.start(handler).await?;
    until(|| partner.finished.load(SeqCst) == CALLS).await;
    workers.shutdown().await;
    assert_eq!(partner.too_many.load(SeqCst), 0);
    Ok(())
}

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    // One worker is active and the others stand by. Its prefetch is the cap, and it keeps the pace itself.
    let queue = Queue::new(demo.name("partner")).argument("x-single-active-consumer", true);
    let turns = Arc::new(Mutex::new(()));
    check_calls(demo, queue, move || {
        let turns = turns.clone();
        async move {
            let _turn = turns.lock().await;
            sleep(Duration::from_millis(100)).await;
        }
    })
    .await
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    let queue = Queue::new(demo.name("partner")).argument("x-rate-limit", 10).argument("x-max-in-flight", 3);
    check_calls(demo, queue, || async {}).await
}
