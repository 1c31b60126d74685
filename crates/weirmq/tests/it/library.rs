//! `weirmq-client` against the real broker, also through a proxy that cuts connections.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;
use weirmq_client::{
    Broker, Cancellation, Delivery, MemoryStore, Message, Outcome, Prefetch, Publisher, PublisherOptions, Queue,
    Verdict, Worker,
};

use crate::harness::*;
use crate::proxy::Proxy;

/// What handlers have been given, in order.
#[derive(Clone, Default)]
struct Seen(Arc<Mutex<Vec<String>>>);

impl Seen {
    /// Returns how often the body has been seen now.
    fn note(&self, delivery: &Delivery) -> usize {
        let (mut seen, body) = (self.0.lock(), String::from_utf8_lossy(delivery.body()).into_owned());
        seen.push(body.clone());
        seen.iter().filter(|known| **known == body).count()
    }

    fn all(&self) -> Vec<String> {
        self.0.lock().clone()
    }
}

async fn send_all(server: &Server, queue: &str, bodies: &[&str]) {
    let publisher = Publisher::connect(&server.broker()).await.unwrap();
    for body in bodies {
        assert_eq!(publisher.send(queue, Message::new(*body).id(*body)).await.unwrap().await, Outcome::Confirmed);
    }
}

fn quick(server: &Server) -> Worker {
    Worker::new(&server.broker(), "q").retry_delay(Duration::from_millis(1), Duration::from_millis(5))
}

#[tokio::test(flavor = "multi_thread")]
async fn through_cut_connections_nothing_is_lost_and_no_key_is_reordered() {
    const KEYS: usize = 10;
    const COUNT: usize = 600;
    // No connection outlives the larger window.
    for (seed, consumers, window) in [(1, 1, 1000), (2, 3, 32), (3, 3, 1000)] {
        let server = Server::start();
        let proxy = Proxy::start(server.address("amqp"), Duration::ZERO, Some(seed)).await;
        let (broker, handled) =
            (Broker::new(&proxy.url).unwrap(), Arc::new(Mutex::new(BTreeMap::<usize, Vec<usize>>::new())));
        let queue = Queue::new("q").argument("x-message-deduplication", true);
        let queue = if consumers > 1 { queue.argument("x-ordering-key", "header:key") } else { queue };
        server.broker().declare(&queue).await.unwrap();
        let (log, number_of) = (handled.clone(), |delivery: &Delivery| delivery.json::<usize>().unwrap());
        let worker = Worker::new(&broker, queue)
            .consumers(consumers)
            .concurrency(4)
            .key(move |delivery| number_of(delivery) % KEYS);
        let worker = worker.skip_duplicates(MemoryStore::new(COUNT)).start(move |delivery| {
            log.lock().entry(number_of(&delivery) % KEYS).or_default().push(number_of(&delivery));
            async { Verdict::Done }
        });
        let worker = worker.await.unwrap();
        let publisher = Publisher::connect_with(&broker, PublisherOptions::default().window(window)).await.unwrap();
        let outcomes = tokio::time::timeout(PATIENCE, async {
            let mut receipts = Vec::new();
            for number in 0..COUNT {
                let message = Message::json(&number).unwrap().header("key", (number % KEYS).to_string());
                receipts.push(publisher.send("q", message).await.unwrap());
            }
            futures_util::future::join_all(receipts).await
        });
        assert!(outcomes.await.unwrap().iter().all(|outcome| *outcome == Outcome::Confirmed));
        eventually(|| (server.count("q") == 0).then_some(()));
        tokio::time::timeout(PATIENCE, worker.shutdown()).await.unwrap();
        for key in 0..KEYS {
            let mut numbers = handled.lock().remove(&key).unwrap();
            numbers.dedup();
            assert_eq!(numbers, (key..COUNT).step_by(KEYS).collect::<Vec<_>>(), "seed {seed}");
        }
        assert!(proxy.cuts.load(Ordering::Relaxed) >= 5);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_send_resolves_to_confirmed_returned_or_refused() {
    let server = Server::start();
    server.declare("small", json!({"x-max-length": 1, "x-overflow": "reject-publish"}));
    let (publisher, mut receipts) = (Publisher::connect(&server.broker()).await.unwrap(), Vec::new());
    for route in [("", "small"), ("", "nowhere"), ("missing", ""), ("", "small"), ("", "nowhere")] {
        receipts.push(publisher.send(route, Message::new("")).await.unwrap());
    }
    let outcomes = futures_util::future::join_all(receipts).await;
    let [Outcome::Confirmed, Outcome::Returned, Outcome::Refused(why), Outcome::Refused(_), Outcome::Returned] =
        &outcomes[..]
    else {
        panic!("{outcomes:?}")
    };
    assert!(why.contains("no exchange"), "{why}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delayed_message_comes_late_enough_unless_it_is_cancelled() {
    let server = Server::start();
    server.declare("q", json!({}));
    let (publisher, began) = (Publisher::connect(&server.broker()).await.unwrap(), Instant::now());
    for (id, delay) in [("paid", PATIENCE), ("unpaid", Duration::from_millis(200))] {
        assert_eq!(
            publisher.send_after(delay, "q", Message::new(id).schedule_id(id)).await.unwrap().await,
            Outcome::Confirmed
        );
    }
    assert_eq!(publisher.cancel("q", "paid").await.unwrap(), Cancellation::Cancelled);
    eventually(|| (server.bodies("q") == ["unpaid"]).then_some(()));
    assert!(began.elapsed() >= Duration::from_millis(200));
    assert_eq!(publisher.cancel("q", "unpaid").await.unwrap(), Cancellation::TooLate);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_and_a_time_out_are_retries_with_a_limit() {
    let (server, seen) = (Server::start(), Seen::default());
    let log = seen.clone();
    let worker = quick(&server).max_attempts(3).timeout(Duration::from_millis(200)).start(move |delivery| {
        let attempt = log.note(&delivery);
        async move {
            match delivery.body() {
                b"panics" => panic!("as the test wants"),
                b"hangs once" if attempt == 1 => std::future::pending().await,
                _ => Verdict::Done,
            }
        }
    });
    let _worker = worker.await.unwrap();
    send_all(&server, "q", &["panics", "hangs once"]).await;
    eventually(|| (server.count("q") == 0).then_some(()));
    let mut all = seen.all();
    all.sort();
    assert_eq!(
        (all, server.bodies("q.dead")),
        (
            ["hangs once", "hangs once", "panics", "panics", "panics"].map(String::from).to_vec(),
            vec!["panics".to_owned()]
        )
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_holds_back_only_its_own_key() {
    let (server, seen) = (Server::start(), Seen::default());
    let log = seen.clone();
    let worker = quick(&server).max_attempts(u32::MAX).concurrency(2).key(|delivery| delivery.body()[0]).start(
        move |delivery| {
            let may_pass = delivery.body() != b"a1" || log.all().contains(&"b2".to_owned());
            if may_pass {
                log.note(&delivery);
            }
            async move { if may_pass { Verdict::Done } else { Verdict::Retry } }
        },
    );
    let _worker = worker.await.unwrap();
    send_all(&server, "q", &["a1", "a2", "b1", "b2"]).await;
    eventually(|| (server.count("q") == 0).then_some(()));
    assert_eq!(seen.all(), ["b1", "b2", "a1", "a2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_message_is_not_acknowledged_with_the_rest_and_shutdown_waits_for_it() {
    let (server, gate) = (Server::start(), Arc::new(tokio::sync::Semaphore::new(0)));
    let waits = gate.clone();
    let worker = quick(&server).concurrency(2).prefetch(Prefetch::Fixed(4)).start(move |delivery| {
        let waits = waits.clone();
        async move {
            if delivery.body() == b"slow" {
                waits.acquire().await.unwrap().forget();
            }
            Verdict::Done
        }
    });
    let worker = worker.await.unwrap();
    send_all(&server, "q", &["slow", "1", "2", "3", "4", "5", "6", "7", "8"]).await;
    eventually(|| (server.bodies("q") == ["slow"]).then_some(()));
    tokio::join!(worker.shutdown(), async { gate.add_permits(1) });
    assert_eq!(server.count("q"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_reports_on_each_message_and_finished_ids_are_skipped() {
    let (server, seen) = (Server::start(), Seen::default());
    let log = seen.clone();
    let worker = quick(&server).skip_duplicates(MemoryStore::new(10)).start_batches(
        3,
        Duration::from_millis(20),
        move |batch| {
            let verdict = |delivery: &Delivery| {
                if log.note(delivery) == 1 && delivery.body() == b"bad" { Verdict::DeadLetter } else { Verdict::Done }
            };
            std::future::ready(batch.iter().map(verdict).collect())
        },
    );
    let _worker = worker.await.unwrap();
    for _ in 0..2 {
        send_all(&server, "q", &["good", "bad"]).await;
        eventually(|| (server.count("q") == 0).then_some(()));
    }
    assert_eq!(
        (seen.all(), server.bodies("q.dead")),
        (["good", "bad", "bad"].map(String::from).to_vec(), vec!["bad".to_owned()])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_that_does_not_parse_is_dead_lettered() {
    let server = Server::start();
    let _worker = quick(&server).prefetch(Prefetch::Auto).start_json(async |_: u32, _| Verdict::Done).await.unwrap();
    send_all(&server, "q", &["7", "seven"]).await;
    eventually(|| (server.count("q") == 0).then_some(()));
    assert_eq!(server.bodies("q.dead"), ["seven"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_handles_bytes_that_are_not_text_and_spends_no_attempts() {
    let server = Server::start();
    server.broker().declare(&Queue::new("q")).await.unwrap();
    assert!(server.run("policies set once ^q$ delivery-limit=0", "").0);
    let (mut messages, binary) = (vec![json!({}); 101], json!({"base64": "Yf8="}));
    let headers = json!([[binary, {"table": [[binary, {"i32": 1}]]}]]);
    messages[2] = json!({"routing_key": binary, "properties": {"correlation_id": binary, "headers": headers}});
    server.import("q", &messages);
    let (sender, mut handled) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |delivery: Delivery| {
        sender.send(delivery).unwrap();
        async { Verdict::Done }
    };
    let running = quick(&server).start(handler).await.unwrap();
    let mut keys = Vec::new();
    for _ in 0..101 {
        let delivery = tokio::time::timeout(PATIENCE, handled.recv()).await.unwrap().unwrap();
        if let Some(id) = delivery.properties().correlation_id() {
            let name = delivery.properties().headers().as_ref().unwrap().inner().keys().next().unwrap();
            keys.extend([id.as_str(), delivery.routing_key(), name.as_str()].map(str::to_owned));
        }
    }
    running.shutdown().await;
    assert_eq!((keys, server.count("q")), (vec!["a%FF".to_owned(); 3], 0));
}
