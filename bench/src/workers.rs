//! `weirmq-client`'s worker: from one message at a time to many, and the automatic prefetch.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use weirmq_client::{Delivery, Prefetch, Queue, Verdict, Worker};

use crate::broker::Broker;
use crate::client::Client;

const WARM_UP: Duration = Duration::from_secs(1);
const MEASURED: Duration = Duration::from_secs(2);

async fn forward(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
    let (sender, mut pieces) = tokio::sync::mpsc::unbounded_channel::<(Instant, Vec<u8>)>();
    tokio::spawn(async move {
        while let Some((due, piece)) = pieces.recv().await {
            tokio::time::sleep_until(due.into()).await;
            let _ = to.write_all(&piece).await;
        }
    });
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        let _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
    }
}

/// The address of a proxy that adds about this much to each round trip.
async fn proxy(target: String, round_trip: Duration) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let far = TcpStream::connect(&target).await.unwrap();
            [&near, &far].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
            let ((near_in, near_out), (far_in, far_out)) = (near.into_split(), far.into_split());
            tokio::spawn(forward(near_in, far_out, round_trip / 2));
            tokio::spawn(forward(far_in, near_out, round_trip / 2));
        }
    });
    address
}

/// Takes `work_ms` on a thread, since tokio's timer would add up to a millisecond.
async fn work(work_ms: u64) {
    tokio::task::spawn_blocking(move || std::thread::sleep(Duration::from_millis(work_ms))).await.unwrap();
}

/// Messages per second, from a backlog with 1,000 keys, with a handler that takes `work_ms` for each call.
fn rate(round_trip_ms: u64, work_ms: u64, batch: u16, tune: impl FnOnce(Worker) -> Worker) -> f64 {
    let broker = Broker::start(json!({"x-ordering-key": "header:key"}));
    Client::connect(&broker).publish(250_000, |number, draft| _ = draft.header("key", &*(number % 1000).to_string()));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let address = if round_trip_ms > 0 {
            proxy(broker.amqp.clone(), Duration::from_millis(round_trip_ms)).await
        } else {
            broker.amqp.clone()
        };
        let (target, handled) =
            (weirmq_client::Broker::new(&format!("amqp://{address}")).unwrap(), Arc::new(AtomicU64::new(0)));
        let counter = handled.clone();
        let handle = move |messages: Vec<Delivery>| {
            let counter = counter.clone();
            async move {
                work(work_ms).await;
                counter.fetch_add(messages.len() as u64, Ordering::Relaxed);
                vec![Verdict::Done; messages.len()]
            }
        };
        let worker = tune(Worker::new(&target, Queue::existing("q").argument("x-ordering-key", "header:key")));
        let running = worker.start_batches(batch, Duration::from_millis(1), handle).await.unwrap();
        tokio::time::sleep(WARM_UP).await;
        let before = handled.load(Ordering::Relaxed);
        tokio::time::sleep(MEASURED).await;
        let rate = (handled.load(Ordering::Relaxed) - before) as f64 / MEASURED.as_secs_f64();
        running.shutdown().await;
        rate
    })
}

fn by_key(worker: Worker) -> Worker {
    worker.concurrency(64).key(|delivery| delivery.header_text("key").map(str::to_owned))
}

pub(crate) fn ladder() {
    let fixed = |count| move |worker: Worker| worker.prefetch(Prefetch::Fixed(count));
    println!("  a 5 ms handler, 2 ms away");
    println!("    prefetch 1: {:.0}/s", rate(2, 5, 1, fixed(1)));
    println!("    prefetch 10: {:.0}/s", rate(2, 5, 1, fixed(10)));
    println!("    batches of 20: {:.0}/s", rate(2, 5, 20, |worker| worker));
    println!("    64 keys at a time: {:.0}/s", rate(2, 5, 1, by_key));
    println!("    and 3 consumers: {:.0}/s", rate(2, 5, 1, |worker| by_key(worker).consumers(3)));
    println!(
        "  a 5 ms handler, 64 at a time over 1,000 keys: {:.0}% of the ideal",
        rate(0, 5, 1, by_key) / (64.0 / 0.005) * 100.0
    );
    let best = [10, 30, 100, 300].map(|count| rate(20, 1, 1, fixed(count))).into_iter().fold(0.0, f64::max);
    println!(
        "  a 1 ms handler, 20 ms away: auto has {:.0}% of the best fixed prefetch",
        rate(20, 1, 1, |worker| worker.prefetch(Prefetch::Auto)) / best * 100.0
    );
}
