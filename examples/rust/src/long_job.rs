//! A job of 45 minutes: keep the connection alive meanwhile, and survive the worker's crash.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use weirmq_client::{Delivery, Message, Prefetch, Queue, Verdict, Worker};

use crate::demo::{Demo, texts, until};

/// 45 minutes in real life.
const JOB: Duration = Duration::from_millis(300);

fn videos(demo: &Demo) -> Queue {
    // The default is 30 minutes, after which the broker closes the channel and delivers the job again.
    Queue::new(demo.name("videos")).argument("x-consumer-timeout", 60 * 60 * 1000)
}

async fn crash_while_working(demo: &Demo, jobs: &Queue) -> Result<()> {
    let connection = demo.broker.connect().await?;
    let channel = connection.create_channel().await?;
    while channel.basic_get(jobs.name().into(), Default::default()).await?.is_none() {}
    Ok(connection.close(200, "crash".into()).await?)
}

async fn check_restart(demo: &Demo, jobs: Queue) -> Result<()> {
    demo.send(jobs.name(), Message::new("video 1")).await?;
    crash_while_working(demo, &jobs).await?;

    let has_run_again = Arc::new(AtomicBool::new(false));
    let flag = has_run_again.clone();
    let handler = move |job: Delivery| {
        flag.store(job.redelivered(), SeqCst);
        // Work that blocks gets a thread of its own, or it would stop the heartbeats.
        let running = tokio::task::spawn_blocking(|| std::thread::sleep(JOB));
        async { running.await.map_or(Verdict::Retry, |()| Verdict::Done) }
    };
    // The timeout runs from the delivery, so a job must not wait in the prefetch behind another.
    let worker = Worker::new(&demo.broker, jobs).prefetch(Prefetch::Fixed(1)).start(handler).await?;
    until(|| has_run_again.load(SeqCst)).await;
    // This waits for the job, and acknowledges it.
    worker.shutdown().await;
    Ok(())
}

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    // After a crash the job starts again. One that crashes every worker does so for ever.
    check_restart(demo, demo.declare(videos(demo)).await?).await
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    // A crash counts as an attempt, in any type of queue.
    let jobs = demo.declare(videos(demo).argument("x-delivery-limit", 1)).await?;
    demo.send(jobs.name(), Message::new("corrupt video")).await?;
    crash_while_working(demo, &jobs).await?;
    crash_while_working(demo, &jobs).await?;
    assert_eq!(texts(&demo.take(&format!("{}.dead", jobs.name()), 1).await?), ["corrupt video"]);
    check_restart(demo, jobs).await
}
