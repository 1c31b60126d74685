//! A reminder at a given time, and a periodic sync that neither drifts nor doubles after a crash.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use weirmq_client::{Message, Publisher, Queue, Verdict, Worker};

use crate::demo::{Demo, confirmed, texts, until};

const PERIOD_MS: u64 = 300;

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// Ticks are multiples of the period, so a late run does not move later ones. Missed ones are skipped.
fn next_tick(after_ms: u64) -> u64 {
    (after_ms.max(now_ms()) / PERIOD_MS + 1) * PERIOD_MS
}

/// On RabbitMQ, `send_at` arranges the wait queues.
async fn send_at(publisher: &Publisher, due_ms: u64, queue: &str, message: Message) -> Result<()> {
    confirmed(publisher.send_at(SystemTime::UNIX_EPOCH + Duration::from_millis(due_ms), queue, message).await?).await
}

async fn check_reminder(demo: &Demo) -> Result<()> {
    let reminders = demo.declare(Queue::new(demo.name("reminders"))).await?;
    let due_ms = now_ms() + 500;
    send_at(&demo.publisher, due_ms + 5000, reminders.name(), Message::new("later")).await?;
    send_at(&demo.publisher, due_ms, reminders.name(), Message::new("dentist")).await?;
    assert_eq!(texts(&demo.take(reminders.name(), 1).await?)[0], "dentist");
    assert!(now_ms() >= due_ms);
    Ok(())
}

async fn check_sync(demo: &Demo, queue: &str, worker: Worker, label: fn(Message, &str, u64) -> Message) -> Result<()> {
    let (publisher, queue) = (demo.publisher.clone(), Arc::<str>::from(queue));
    let schedule =
        async move |tick| send_at(&publisher, tick, &queue, label(Message::json(&tick)?, &queue, tick)).await;
    let synced = Arc::new(Mutex::new(Vec::new()));
    let (schedule_next, record) = (schedule.clone(), synced.clone());
    let handler = move |tick: u64, delivery: weirmq_client::Delivery| {
        let (schedule, record) = (schedule_next.clone(), record.clone());
        async move {
            let scheduled = schedule(next_tick(tick)).await;
            // Each first attempt fails at the worst moment: the next tick is scheduled, and this one not finished.
            if scheduled.is_err() || delivery.attempt() == 1 {
                return Verdict::Retry;
            }
            record.lock().unwrap().push((tick, now_ms()));
            Verdict::Done
        }
    };
    let worker = worker.start_json(handler).await?;
    schedule(next_tick(0)).await?;
    until(|| synced.lock().unwrap().len() >= 5).await;
    worker.shutdown().await;

    let mut synced = synced.lock().unwrap();
    synced.sort_unstable();
    assert!(synced.iter().all(|(tick, ran_at)| ran_at >= tick));
    assert!(synced.is_sorted_by(|a, b| a.0 < b.0), "a tick ran twice: {synced:?}");
    Ok(())
}

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    check_reminder(demo).await?;
    // A crash leaves two copies of the next tick, so finished ticks are recorded: in Redis, in real life.
    let ticks = demo.name("ticks");
    let worker = Worker::new(&demo.broker, ticks.as_str()).skip_duplicates(weirmq_client::MemoryStore::new(100));
    check_sync(demo, &ticks, worker, |message, _, tick| message.id(tick.to_string())).await
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    check_reminder(demo).await?;
    // Scheduling the same id again replaces the pending tick, so there is never a second one.
    let ticks = demo.name("ticks");
    let worker = Worker::new(&demo.broker, ticks.as_str());
    check_sync(demo, &ticks, worker, |message, queue, _| message.schedule_id(queue)).await
}
