//! Obey a partner's "429, Retry-After", without spending the message's attempts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::Result;
use weirmq_client::{Delivery, Message, Queue, RetryScope, Verdict, Worker};

use crate::demo::{Demo, confirmed, until};

const RETRY_AFTER: Duration = Duration::from_millis(200);
const REFUSALS: u32 = 2;

async fn check_waits<F>(
    demo: &Demo,
    queue: Queue,
    refused: impl Fn(Delivery) -> F + Send + Sync + 'static,
) -> Result<()>
where
    F: Future<Output = Verdict> + Send + 'static,
{
    let (calls, began, name) = (Arc::new(AtomicU32::new(0)), Instant::now(), queue.name().to_owned());
    let counter = calls.clone();
    let handler = move |delivery| {
        let refusal = (counter.fetch_add(1, SeqCst) < REFUSALS).then(|| refused(delivery));
        async move {
            match refusal {
                Some(verdict) => verdict.await,
                None => Verdict::Done,
            }
        }
    };
    let worker = Worker::new(&demo.broker, queue).start(handler).await?;
    demo.send(name.as_str(), Message::new("sms 1")).await?;
    until(|| calls.load(SeqCst) > REFUSALS).await;
    worker.shutdown().await;
    assert!(began.elapsed() > (RETRY_AFTER - Duration::from_millis(1)) * REFUSALS);
    Ok(())
}

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    // A copy is sent for later. The other messages go on calling the partner.
    let publisher = demo.publisher.clone();
    check_waits(demo, Queue::new(demo.name("calls")), move |call| {
        let publisher = publisher.clone();
        async move {
            let copy = Message::new(call.body());
            let sent = async { confirmed(publisher.send_after(RETRY_AFTER, call.routing_key(), copy).await?).await };
            sent.await.map_or(Verdict::Retry, |()| Verdict::Done)
        }
    })
    .await
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    let calls = Queue::new(demo.name("calls")).argument("x-delivery-limit", 1);
    check_waits(demo, calls, async |_| Verdict::RetryAfter(RETRY_AFTER, RetryScope::Queue)).await
}
