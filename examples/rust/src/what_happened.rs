//! Find out what happened to order 1234.

use anyhow::Result;
use weirmq_client::lapin::ExchangeKind;
use weirmq_client::{Message, Queue, Verdict, Worker};

use crate::demo::{Demo, weirmq};

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    // A second queue keeps a copy of everything. It shows that the order was sent, and not what became of it.
    let (shop, audit) = (demo.name("shop"), demo.name("audit"));
    for queue in [&demo.name("orders"), &audit] {
        demo.declare(Queue::new(queue).bind(&shop, ExchangeKind::Fanout, "")).await?;
    }
    for order in ["order-1233", "order-1234"] {
        demo.send((shop.as_str(), ""), Message::new("2 teas").id(order)).await?;
    }
    assert!(demo.take(&audit, 2).await?.iter().any(|copy| copy.id() == Some("order-1234")));
    Ok(())
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    let was_off = weirmq(&["trace"])?.trim_end().ends_with("is off");
    weirmq(&["trace", "--on"])?;
    let (orders, order) = (demo.name("orders"), demo.name("order-1234"));
    let worker = Worker::new(&demo.broker, orders.as_str()).start(async |_| Verdict::DeadLetter).await?;
    demo.send(orders.as_str(), Message::new("2 teas").id(&order)).await?;

    let mut story = String::new();
    while !story.contains(&format!("Now: ready in queue {orders}.dead")) {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        story = weirmq(&["trace", &order])?;
    }
    println!("{story}");
    worker.shutdown().await;
    if was_off {
        weirmq(&["trace", "--off", "--yes"])?;
    }
    assert!(story.lines().any(|line| line.contains("dead-lettered") && line.contains("rejected")));
    Ok(())
}
