//! Keep each device's positions in order across many workers, and drop one that is older than the last handled.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use weirmq_client::lapin::ExchangeKind;
use weirmq_client::{Delivery, Message, Queue, Verdict, Worker};

use crate::demo::{Demo, until};

const DEVICES: usize = 8;
/// 4 left the device late.
const FIX_TIMES: [u64; 7] = [1, 2, 3, 5, 4, 6, 7];
const WORKERS: u16 = 4;

async fn check_tracks(demo: &Demo, exchange: &str, workers: Vec<Worker>) -> Result<()> {
    // In real life, a database.
    let tracks = Arc::new(Mutex::new(HashMap::<String, Vec<u64>>::new()));
    let shared = tracks.clone();
    let handler = move |fix_time: u64, position: Delivery| {
        let tracks = shared.clone();
        async move {
            // Later positions take less work, so they would overtake if they could.
            tokio::time::sleep(Duration::from_millis(30 / fix_time)).await;
            let mut tracks = tracks.lock().unwrap();
            let track = tracks.entry(position.routing_key().to_owned()).or_default();
            if track.last() < Some(&fix_time) {
                track.push(fix_time);
            }
            Verdict::Done
        }
    };
    let mut running = Vec::new();
    for worker in workers {
        running.push(worker.concurrency(16).start_json(handler.clone()).await?);
    }
    for device in 0..DEVICES {
        for fix_time in FIX_TIMES {
            demo.send((exchange, format!("truck-{device}").as_str()), Message::json(&fix_time)?).await?;
        }
    }
    until(|| tracks.lock().unwrap().values().filter(|track| track.contains(&7)).count() == DEVICES).await;
    for worker in running {
        worker.shutdown().await;
    }
    assert!(tracks.lock().unwrap().values().all(|track| *track == [1, 2, 3, 5, 6, 7]), "{tracks:?}");
    Ok(())
}

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    // A fixed number of queues, each with one consumer, which keeps its own devices apart.
    let exchange = demo.name("positions");
    let worker = |number| {
        let hashed = ExchangeKind::Custom("x-consistent-hash".into());
        let queue = Queue::new(demo.name(&format!("positions.{number}"))).bind(&exchange, hashed, "1");
        Worker::new(&demo.broker, queue).key(|position| position.routing_key().to_owned())
    };
    check_tracks(demo, &exchange, (0..WORKERS).map(worker).collect()).await
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    let name = demo.name("positions");
    let queue = Queue::new(&name).argument("x-ordering-key", "routing-key").bind(&name, ExchangeKind::Fanout, "");
    check_tracks(demo, &name, vec![Worker::new(&demo.broker, queue).consumers(WORKERS)]).await
}
