//! Cancel an order that is unpaid after 30 minutes, and call that off when it is paid.

use std::time::Duration;

use anyhow::Result;
use weirmq_client::{CancelOutcome, Message, Queue};

use crate::demo::{Demo, confirmed, texts, wait_queue};

/// 30 minutes in a real shop.
const TIME_TO_PAY_MS: u32 = 1500;

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    let due = demo.declare(Queue::new(demo.name("orders.due"))).await?;
    let waiting = demo.declare(wait_queue(demo.name("orders.waiting"), TIME_TO_PAY_MS, due.name())).await?;
    demo.send(waiting.name(), Message::new("1001")).await?;
    demo.send(waiting.name(), Message::new("1002")).await?;

    // A waiting message cannot be taken back, so every order arrives and is looked up.
    let paid = ["1001"];
    let mut cancelled = texts(&demo.take(due.name(), 2).await?);
    cancelled.retain(|order| !paid.contains(&order.as_str()));
    assert_eq!(cancelled, ["1002"]);
    Ok(())
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    let due = demo.declare(Queue::new(demo.name("orders.due"))).await?;
    let id = |order| format!("{}/{order}", due.name());
    let place = async |order| {
        let (delay, message) =
            (Duration::from_millis(TIME_TO_PAY_MS.into()), Message::new(order).schedule_id(id(order)));
        confirmed(demo.publisher.send_after(delay, due.name(), message).await?).await
    };
    let pay = async |order| demo.publisher.cancel_with_outcome(due.name(), &id(order)).await;

    place("1001").await?;
    assert!(pay("1001").await?.is_cancelled());
    // So it is when the cancellation is sent again, as after a lost confirm.
    assert!(pay("1001").await?.is_cancelled());
    place("1002").await?;
    assert_eq!(texts(&demo.take(due.name(), 1).await?), ["1002"]);
    assert_eq!(pay("1002").await?, CancelOutcome::Released);
    Ok(())
}
