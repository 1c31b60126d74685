//! Handles each id once, however often it is sent. The broker is at `AMQP_URL`, and Redis at `REDIS_URL`.

use std::env::var;
use std::time::Duration;

use weirmq_client::{Broker, Message, Outcome, Publisher, RedisStore, StoreError, Verdict, Worker};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), StoreError> {
    let broker = Broker::new(&var("AMQP_URL")?)?;
    let finished = RedisStore::connect(&var("REDIS_URL")?, "charged:", Duration::from_secs(24 * 3600)).await?;
    let (charged, mut orders) = tokio::sync::mpsc::unbounded_channel();

    let worker = Worker::new(&broker, "charges")
        .skip_duplicates(finished)
        .start_json(move |order: u32, _| {
            println!("charged {order}");
            let sent = charged.send(order);
            async move { if sent.is_ok() { Verdict::Done } else { Verdict::Retry } }
        })
        .await?;

    let publisher = Publisher::connect(&broker).await?;
    for order in [7, 7, 8] {
        let receipt = publisher.send("charges", Message::json(&order)?.id(format!("order-{order}"))).await?;
        assert_eq!(receipt.await, Outcome::Confirmed);
    }
    assert_eq!([orders.recv().await, orders.recv().await], [Some(7), Some(8)]);
    worker.shutdown().await;
    Ok(())
}
