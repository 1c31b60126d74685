//! A flash sale: the first 50 buyers win, and the rest are told.
//!
//! The queue has room for 50 and refuses more. Consuming makes room again, so fulfil orders once the sale has closed.

use std::collections::HashSet;

use anyhow::Result;
use weirmq_client::{Message, Outcome, Queue};

use crate::demo::{Demo, texts};

const STOCK: usize = 50;

fn limited(name: String) -> Queue {
    Queue::new(name).argument("x-max-length", STOCK as u32).argument("x-overflow", "reject-publish")
}

async fn try_to_buy(demo: &Demo, sale: &Queue, buyer: &str) -> Result<bool> {
    let receipt = demo.publisher.send(sale.name(), Message::new(buyer).id(buyer)).await?;
    Ok(receipt.await == Outcome::Confirmed)
}

async fn check_sale(demo: &Demo, sale: &Queue, mut buy: impl AsyncFnMut(&str) -> Result<bool>) -> Result<()> {
    let buyers: Vec<String> = (0..80).map(|number| format!("buyer-{number}")).collect();
    for (place, buyer) in buyers.iter().enumerate() {
        // Everybody clicks twice.
        assert_eq!([buy(buyer).await?, buy(buyer).await?], [place < STOCK; 2], "{buyer}");
    }
    assert_eq!(texts(&demo.take(sale.name(), STOCK).await?), buyers[..STOCK]);
    Ok(())
}

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    let sale = demo.declare(limited(demo.name("sale"))).await?;
    // With several web servers, a shared store and a lock for each buyer.
    let mut winners = HashSet::new();
    check_sale(demo, &sale, async |buyer| {
        if !winners.contains(buyer) && try_to_buy(demo, &sale, buyer).await? {
            winners.insert(buyer.to_owned());
        }
        Ok(winners.contains(buyer))
    })
    .await
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    let sale = demo.declare(limited(demo.name("sale")).argument("x-message-deduplication", true)).await?;
    check_sale(demo, &sale, async |buyer| try_to_buy(demo, &sale, buyer).await).await
}
