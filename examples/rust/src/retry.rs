//! Retry with backoff, park what still fails, and replay it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use weirmq_client::lapin::options::QueueDeclareOptions;
use weirmq_client::{Delivery, Message, Outcome, Queue, Verdict, Worker};

use crate::demo::{Demo, texts, wait_queue, weirmq};

const WAITS_MS: [u32; 3] = [100, 200, 400];

/// Runs a job that always fails, until it is parked in the queue's `.dead` queue, whose name it returns.
async fn check_retries<F>(
    demo: &Demo,
    jobs: &Queue,
    fail: impl Fn(Delivery) -> F + Send + Sync + 'static,
) -> Result<String>
where
    F: Future<Output = Verdict> + Send + 'static,
{
    let attempts = Arc::new(Mutex::new(Vec::new()));
    let record = attempts.clone();
    let handler = move |job| {
        record.lock().unwrap().push(Instant::now());
        fail(job)
    };
    let worker = Worker::new(&demo.broker, jobs.clone()).start(handler).await?;
    demo.send(jobs.name(), Message::new("invoice 7")).await?;

    let (parked, passive) = (format!("{}.dead", jobs.name()), QueueDeclareOptions::default().passive());
    let channel = demo.broker.connect().await?.create_channel().await?;
    while channel.queue_declare(parked.as_str().into(), passive, Default::default()).await?.message_count() == 0 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    worker.shutdown().await;

    let gaps: Vec<Duration> = attempts.lock().unwrap().windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert_eq!(gaps.len(), WAITS_MS.len());
    assert!(gaps.iter().zip(WAITS_MS).all(|(gap, wait)| gap.as_millis() + 1 >= wait.into()), "{gaps:?}");
    Ok(parked)
}

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    let jobs = Queue::new(demo.name("jobs"));
    let mut waits = Vec::new();
    for ms in WAITS_MS {
        waits.push(demo.declare(wait_queue(demo.name(&format!("jobs.wait.{ms}")), ms, jobs.name())).await?);
    }
    let publisher = demo.publisher.clone();
    let parked = check_retries(demo, &jobs, move |job| {
        let failures = job.header_integer("failures").unwrap_or(0);
        let (publisher, wait) = (publisher.clone(), waits.get(failures as usize).cloned());
        async move {
            let Some(wait) = wait else { return Verdict::DeadLetter };
            let copy = Message::new(job.body()).header("failures", failures + 1);
            let Ok(receipt) = publisher.send(wait.name(), copy).await else { return Verdict::Retry };
            if receipt.await == Outcome::Confirmed { Verdict::Done } else { Verdict::Retry }
        }
    })
    .await?;

    let channel = demo.broker.connect().await?.create_channel().await?;
    while let Some(job) = channel.basic_get(parked.as_str().into(), Default::default()).await? {
        demo.send(jobs.name(), Message::new(&*job.data)).await?;
        job.ack(Default::default()).await?;
    }
    assert_eq!(texts(&demo.take(jobs.name(), 1).await?), ["invoice 7"]);
    Ok(())
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    let jobs = Queue::new(demo.name("jobs"))
        .argument("x-delayed-retry-min", 100)
        .argument("x-delayed-retry-multiplier", 2)
        .argument("x-delivery-limit", 3);
    let parked = check_retries(demo, &jobs, |_| async { Verdict::Retry }).await?;

    weirmq(&["queues", "replay", &parked, "--yes"])?;
    assert_eq!(texts(&demo.take(jobs.name(), 1).await?), ["invoice 7"]);
    Ok(())
}
