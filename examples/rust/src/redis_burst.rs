//! Buffer a burst in Redis, and feed it in at a steady pace.

use std::time::{Duration, Instant};

use anyhow::Result;
use redis::{Commands, Connection};
use weirmq_client::{Message, Queue};

use crate::demo::{Demo, amqp_url, texts, weirmq};

const INTERVAL: Duration = Duration::from_millis(20);

fn redis_url() -> String {
    std::env::var("REDIS_URL").unwrap_or_else(|_| "redis://127.0.0.1:6379".into())
}

async fn check_feed(demo: &Demo, feed: impl AsyncFnOnce(&mut Connection, &str, &str) -> Result<()>) -> Result<()> {
    let mut redis = redis::Client::open(redis_url())?.get_connection()?;
    let (burst, queue) = (demo.name("burst"), demo.declare(Queue::new(demo.name("clicks"))).await?);
    let clicks: Vec<String> = (0..30).map(|number| format!("click {number}")).collect();
    let () = redis.rpush(&burst, &clicks)?;

    let started = Instant::now();
    feed(&mut redis, &burst, queue.name()).await?;
    assert!(started.elapsed() >= 29 * INTERVAL);
    assert_eq!(texts(&demo.take(queue.name(), clicks.len()).await?), clicks);
    assert_eq!(redis.llen(&burst), Ok(0));
    Ok(())
}

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    check_feed(demo, async |redis, burst, queue| {
        // Pop only after the confirm, or a crash loses the item. That is safe with one relay only.
        while let Some(click) = redis.lindex::<_, Option<Vec<u8>>>(burst, 0)? {
            demo.send(queue, Message::new(click)).await?;
            let () = redis.lpop(burst, None)?;
            tokio::time::sleep(INTERVAL).await;
        }
        Ok(())
    })
    .await
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    check_feed(demo, async |_, burst, queue| {
        let (source, target) =
            (["--from", &redis_url(), "--from-list", burst], ["--to", &amqp_url(), "--to-queue", queue]);
        weirmq(&[["shovel", "--rate", "50/s", "--until-empty"], source, target].concat()).map(drop)
    })
    .await
}
