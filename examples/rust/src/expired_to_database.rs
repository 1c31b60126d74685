//! Record expired messages in a database for later.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use rusqlite::Connection;
use weirmq_client::{Delivery, Message, Queue, Verdict, Worker};

use crate::demo::{Demo, dead_letter_to, until, wait_queue};

/// Offers, and how long each holds in ms.
const OFFERS: [(&str, u32); 3] = [("annual", 3_600_000), ("lunch", 400), ("flash", 200)];

/// One commit for the whole batch. After a crash before the ack, the key makes the second insert do nothing.
fn record(database: &mut Connection, batch: &[Delivery]) -> rusqlite::Result<()> {
    let transaction = database.transaction()?;
    for message in batch {
        let row = (message.id(), message.header_text("x-first-death-reason"), message.body());
        transaction.execute("INSERT OR IGNORE INTO expired VALUES (?, ?, ?)", row)?;
    }
    transaction.commit()
}

fn summary(database: &Connection) -> rusqlite::Result<Vec<String>> {
    let mut query = database.prepare("SELECT id || ' ' || reason FROM expired ORDER BY id")?;
    query.query_map((), |row| row.get(0))?.collect()
}

async fn check_recorded(demo: &Demo, expired: Queue) -> Result<()> {
    let database = Connection::open_in_memory()?;
    database.execute("CREATE TABLE expired (id TEXT PRIMARY KEY, reason TEXT, body BLOB)", ())?;
    let database = Arc::new(Mutex::new(database));
    let writer = database.clone();
    let handler = move |batch: Vec<Delivery>| {
        let verdict = record(&mut writer.lock().unwrap(), &batch).map_or(Verdict::Retry, |()| Verdict::Done);
        std::future::ready(vec![verdict; batch.len()])
    };
    let worker = Worker::new(&demo.broker, expired).start_batches(100, Duration::from_millis(50), handler).await?;
    until(|| summary(&database.lock().unwrap()).is_ok_and(|rows| rows.len() >= 2)).await;
    worker.shutdown().await;
    assert_eq!(summary(&database.lock().unwrap())?, ["flash expired", "lunch expired"]);
    Ok(())
}

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    let expired = demo.declare(Queue::new(demo.name("offers.expired"))).await?;
    for (offer, ttl) in OFFERS {
        // In one queue, the short offers would expire only after the annual one.
        let queue = demo.declare(wait_queue(demo.name(&format!("offers.{ttl}")), ttl, expired.name())).await?;
        demo.send(queue.name(), Message::new("10% off").id(offer)).await?;
    }
    check_recorded(demo, expired).await
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    let expired = demo.declare(Queue::new(demo.name("offers.expired"))).await?;
    let offers = demo.declare(dead_letter_to(Queue::new(demo.name("offers")), expired.name())).await?;
    for (offer, ttl) in OFFERS {
        let message = Message::new("10% off").id(offer).properties(|p| p.with_expiration(ttl.to_string().into()));
        demo.send(offers.name(), message).await?;
    }
    check_recorded(demo, expired).await
}
