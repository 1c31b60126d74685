//! Serve every tenant in turn, so that one with a long backlog delays nobody else.

use std::time::Duration;

use anyhow::Result;
use weirmq_client::{FairnessKey, Message, Prefetch, Queue, Worker};

use crate::demo::{Demo, take_with, texts};

const BACKLOG: usize = 40;

fn tenants() -> impl Iterator<Item = &'static str> {
    std::iter::repeat_n("noisy", BACKLOG).chain(["quiet"])
}

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    // A queue and a worker for each tenant. Every process has to learn of every new one.
    let queue_of = |tenant| demo.name(&format!("calls.{tenant}"));
    let [noisy, quiet] = ["noisy", "quiet"].map(queue_of);
    for queue in [&noisy, &quiet] {
        demo.declare(Queue::new(queue)).await?;
    }
    for tenant in tenants() {
        demo.send(queue_of(tenant).as_str(), Message::new(tenant)).await?;
    }
    let (first, second) = tokio::try_join!(demo.take(&noisy, 1), demo.take(&quiet, 1))?;
    assert_eq!([&texts(&first)[0], &texts(&second)[0]], ["noisy", "quiet"]);
    Ok(())
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    let calls = Queue::new(demo.name("calls"))
        .fairness_key(FairnessKey::Header("tenant"))
        .key_rate_limit(10, Duration::from_secs(1))
        .key_max_in_flight(2)
        .argument("x-rate-limit", 30);
    let calls = demo.declare(calls).await?;
    for tenant in tenants() {
        demo.send(calls.name(), Message::new(tenant).header("tenant", tenant)).await?;
    }
    let served = take_with(Worker::new(&demo.broker, calls).prefetch(Prefetch::Fixed(1)), 2).await?;
    assert_eq!(texts(&served)[..2], ["noisy", "quiet"]);
    Ok(())
}
