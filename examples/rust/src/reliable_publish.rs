//! Publish reliably with asynchronous confirms, and drop the duplicates that resending causes.

use anyhow::Result;
use weirmq_client::{MemoryStore, Message, Queue, Worker};

use crate::demo::{Demo, confirmed, take_with, texts};

/// The publisher resends by itself after a lost connection. Here the whole sender starts again, 100 events back.
async fn publish_all(demo: &Demo, queue: &Queue) -> Result<Vec<String>> {
    let events: Vec<String> = (0..500).map(|number| format!("event-{number}")).collect();
    for run in [&events[..300], &events[200..]] {
        let mut receipts = Vec::new();
        for event in run {
            // The id belongs to the event, so a resend carries the same one.
            receipts.push(demo.publisher.send(queue.name(), Message::new(event.as_str()).id(event)).await?);
        }
        for receipt in receipts {
            confirmed(receipt).await?;
        }
    }
    Ok(events)
}

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    let queue = demo.declare(Queue::new(demo.name("events"))).await?;
    let events = publish_all(demo, &queue).await?;
    // With several processes, a `RedisStore`.
    let worker = Worker::new(&demo.broker, queue).skip_duplicates(MemoryStore::new(10_000));
    assert_eq!(texts(&take_with(worker, events.len()).await?), events);
    Ok(())
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    let queue = demo.declare(Queue::new(demo.name("events")).argument("x-message-deduplication", true)).await?;
    let events = publish_all(demo, &queue).await?;
    assert_eq!(texts(&demo.take(queue.name(), events.len()).await?), events);
    Ok(())
}
