//! Sends an order with a delay, and handles it. The broker is at `AMQP_URL`.

use std::time::Duration;

use weirmq_client::{Broker, Message, Outcome, Publisher, Verdict, Worker};

#[derive(serde::Serialize, serde::Deserialize)]
struct Order {
    number: u32,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let broker = Broker::new(&std::env::var("AMQP_URL")?)?;
    let (shipped, mut numbers) = tokio::sync::mpsc::unbounded_channel();

    let worker = Worker::new(&broker, "orders")
        .concurrency(8)
        .start_json(move |order: Order, _| {
            let sent = shipped.send(order.number);
            async move { if sent.is_ok() { Verdict::Done } else { Verdict::Retry } }
        })
        .await?;

    let publisher = Publisher::connect(&broker).await?;
    let message = Message::json(&Order { number: 7 })?;
    let receipt = publisher.send_after(Duration::from_millis(200), "orders", message).await?;
    assert_eq!(receipt.await, Outcome::Confirmed);

    assert_eq!(numbers.recv().await, Some(7));
    worker.shutdown().await;
    Ok(())
}
