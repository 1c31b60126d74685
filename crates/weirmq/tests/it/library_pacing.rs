//! `weirmq-client` with fair queues, Retry-After, repeating messages and the outcomes of a cancellation.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use serde_json::json;
use weirmq_client::{
    Broker, CancelOutcome, Cancellation, Delivery, FairnessKey, MemoryStore, Message, Outcome, Publisher, Queue,
    Repeat, RetryScope, Running, Verdict, Worker,
};

use crate::harness::*;
use crate::proxy::Proxy;

const HOUR: Duration = Duration::from_secs(3600);

/// What a handler has been given, in order.
#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<(Delivery, Instant)>>>);

impl Calls {
    /// `answer` is given a body, and how often that has come.
    async fn serve(&self, worker: Worker, answer: impl Fn(&str, usize) -> Verdict + Send + Sync + 'static) -> Running {
        let calls = self.clone();
        let handler = move |delivery: Delivery| {
            let mut calls = calls.0.lock();
            calls.push((delivery.clone(), Instant::now()));
            let count = calls.iter().filter(|(known, _)| known.body() == delivery.body()).count();
            std::future::ready(answer(&body_of(&delivery), count))
        };
        worker.start(handler).await.unwrap()
    }

    #[track_caller]
    fn first(&self, count: usize) -> Vec<(Delivery, Instant)> {
        eventually(|| Some(self.0.lock().get(..count)?.to_vec()))
    }

    #[track_caller]
    fn bodies(&self, count: usize) -> Vec<String> {
        self.first(count).iter().map(|(delivery, _)| body_of(delivery)).collect()
    }
}

fn body_of(delivery: &Delivery) -> String {
    String::from_utf8_lossy(delivery.body()).into_owned()
}

fn fair() -> Queue {
    Queue::new("q").fairness_key(FairnessKey::Header("tenant"))
}

/// The tenant of each is its first letter.
fn send_all(server: &Server, bodies: &[&str]) {
    bodies.iter().for_each(|body| server.publish("q", body, json!({"tenant": body[..1]})));
}

#[tokio::test(flavor = "multi_thread")]
async fn tenants_take_turns_within_their_own_limits() {
    let (server, calls) = (Server::start(), Calls::default());
    let queue = fair().key_rate_limit(1, HOUR).key_max_in_flight(1);
    server.broker().declare(&queue).await.unwrap();
    send_all(&server, &["a1", "a2", "a3", "b1"]);
    let worker = calls.serve(Worker::new(&server.broker(), queue), |_, _| Verdict::Done).await;
    assert_eq!(calls.bodies(2), ["a1", "b1"]);
    worker.shutdown().await;
    assert_eq!(server.bodies("q"), ["a2", "a3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_merged_ack_or_early_return_spoils_a_retry_after() {
    const COUNT: usize = 2000;
    let (server, calls) = (Server::start(), Calls::default());
    let queue = Queue::new("q").argument("x-delivery-limit", 0);
    server.broker().declare(&queue).await.unwrap();
    fill(&server.channel().await, ("", "q"), COUNT, 1).await;
    let waits = |body: &str| body.parse::<usize>().unwrap().is_multiple_of(5);
    let answer =
        move |body: &str, _| if waits(body) { Verdict::RetryAfter(HOUR, RetryScope::Message) } else { Verdict::Done };
    let worker = calls.serve(Worker::new(&server.broker(), queue).concurrency(32), answer).await;
    calls.first(COUNT);
    worker.shutdown().await;
    let queue = server.get("/queues/%2F/q");
    assert_eq!([&queue["messages"], &queue["messages_retrying"]], [COUNT / 5; 2]);
    assert_eq!((server.count("q.dead"), calls.0.lock().len()), (0, COUNT));
}

#[tokio::test(flavor = "multi_thread")]
async fn retry_after_spends_no_attempt_and_loses_nothing_through_cut_connections() {
    const COUNT: usize = 300;
    let (server, calls) = (Server::start(), Calls::default());
    server.broker().declare(&"q".into()).await.unwrap();
    fill(&server.channel().await, ("", "q"), COUNT, 1).await;
    let proxy = Proxy::start(server.address("amqp"), Duration::ZERO, Some(1)).await;
    let worker = Worker::new(&Broker::new(&proxy.url).unwrap(), "q").concurrency(4).max_attempts(1);
    let wait = Verdict::RetryAfter(Duration::from_millis(20), RetryScope::Message);
    let worker = calls.serve(worker, move |_, count| if count <= 2 { wait } else { Verdict::Done }).await;
    eventually(|| (server.count("q") == 0).then_some(()));
    worker.shutdown().await;
    let mut counts = BTreeMap::<_, usize>::new();
    calls.0.lock().iter().for_each(|(delivery, _)| *counts.entry(body_of(delivery)).or_default() += 1);
    assert_eq!(counts.values().filter(|count| **count >= 3).count(), COUNT);
    assert!(server.count("q.dead") == 0 && proxy.cuts.load(Ordering::Relaxed) >= 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_scope_holds_a_key_or_the_queue_and_a_key_without_fairness_is_only_the_message() {
    for (queue, scope, held, handled) in [
        (fair(), RetryScope::Key, 2, &["a1", "b1"][..]),
        (fair(), RetryScope::Queue, 3, &["a1"]),
        (Queue::new("q"), RetryScope::Key, 1, &["a1", "a2", "b1"]),
    ] {
        let (server, calls) = (Server::start(), Calls::default());
        let answer = move |body: &str, _| if body == "a1" { Verdict::RetryAfter(HOUR, scope) } else { Verdict::Done };
        let worker = calls.serve(Worker::new(&server.broker(), queue), answer).await;
        send_all(&server, &["a1"]);
        eventually(|| (server.get("/queues/%2F/q")["messages_retrying"] == 1).then_some(()));
        send_all(&server, &["a2", "b1"]);
        assert_eq!(calls.bodies(handled.len()), handled);
        worker.shutdown().await;
        assert_eq!(server.count("q"), held, "{scope:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_stays_in_order_behind_a_retry_after() {
    const WAIT: Duration = Duration::from_millis(300);
    for queue in [Queue::new("q"), Queue::new("q").argument("x-ordering-key", "header:tenant")] {
        let (server, calls) = (Server::start(), Calls::default());
        server.broker().declare(&queue).await.unwrap();
        send_all(&server, &["a1", "a2"]);
        let worker = Worker::new(&server.broker(), queue).concurrency(4).key(|delivery| delivery.body()[0]);
        let answer = |body: &str, count| match (body, count) {
            ("a1", 1) => Verdict::RetryAfter(WAIT, RetryScope::Queue),
            _ => Verdict::Done,
        };
        let worker = calls.serve(worker, answer).await;
        assert_eq!(calls.bodies(3), ["a1", "a1", "a2"]);
        let seen = calls.first(2);
        assert!(seen[1].1 - seen[0].1 >= WAIT - Duration::from_millis(2) && seen[1].0.attempt() == 1);
        worker.shutdown().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ticks_are_no_duplicates_and_say_when_they_were_due_and_how_many_were_missed() {
    let (mut server, calls) = (Server::start(), Calls::default());
    server.broker().declare(&"q".into()).await.unwrap();
    let (publisher, second) = (Publisher::connect(&server.broker()).await.unwrap(), Duration::from_secs(1));
    let rule = Message::new("tick").repeat("sync", Repeat::every(second));
    assert_eq!(publisher.send("q", rule).await.unwrap().await, Outcome::Confirmed);
    drop(publisher);
    server.stop(rustix::process::Signal::KILL);
    tokio::time::sleep(2 * second).await;
    server.start_again();

    let worker = Worker::new(&server.broker(), "q").skip_duplicates(MemoryStore::new(10));
    let worker = calls.serve(worker, |_, _| Verdict::Done).await;
    let ticks = eventually(|| {
        let calls = calls.0.lock();
        calls.windows(2).find(|pair| pair[0].0.missed() >= Some(2)).map(<[_]>::to_vec)
    });
    let (late, next) = (&ticks[0].0, &ticks[1].0);
    assert_eq!(next.due(), late.due().map(|due| due + second * next.missed().unwrap_or(1) as u32));
    assert!(next.due().unwrap() <= SystemTime::now());
    worker.shutdown().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cron_rule_reaches_the_broker_whole_and_a_bad_one_is_refused() {
    let server = Server::start();
    server.declare("q", json!({}));
    let publisher = Publisher::connect(&server.broker()).await.unwrap();
    let send = async |rule| publisher.send("q", Message::new("").repeat("daily", rule)).await.unwrap().await;
    let end = SystemTime::UNIX_EPOCH + Duration::from_secs(4_000_000_000);
    assert_eq!(send(Repeat::cron("0 9 * * *").timezone("Asia/Tokyo").until(end)).await, Outcome::Confirmed);
    let held = server.get("/scheduled/%2F/amq.default/daily");
    assert_eq!(held["due"].as_u64().unwrap() % 86_400_000, 0);
    assert_eq!(held["rule"]["until"], 4_000_000_000_000u64);
    let refused = send(Repeat::cron("0 9 * * *").timezone("Mars/Olympus")).await;
    assert!(matches!(&refused, Outcome::Refused(why) if why.contains("x-schedule-timezone")), "{refused:?}");
    assert_eq!(publisher.cancel("q", "daily").await.unwrap(), Cancellation::Cancelled);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancellation_says_why_nothing_was_pending() {
    let server = Server::start();
    server.declare("q", json!({}));
    server.publish("q", "", json!({"x-schedule-id": "paid", "x-opt-delivery-delay": 3_600_000}));
    server.publish("q", "", json!({"x-schedule-id": "late", "x-opt-delivery-delay": 50}));
    eventually(|| (server.count("q") == 1).then_some(()));
    let publisher = Publisher::connect(&server.broker()).await.unwrap();
    let outcomes = ["paid", "paid", "late", "never"].map(|id| publisher.cancel_with_outcome("q", id));
    assert_eq!(
        futures_util::future::try_join_all(outcomes).await.unwrap(),
        [CancelOutcome::Cancelled, CancelOutcome::AlreadyCancelled, CancelOutcome::Released, CancelOutcome::Unknown]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancellation_whose_confirm_is_lost_is_still_in_time() {
    let server = Server::start();
    server.declare("q", json!({}));
    let ids: Vec<_> = (0..400).map(|number| format!("order-{number}")).collect();
    let publisher = Publisher::connect(&server.broker()).await.unwrap();
    let schedule = async |id| publisher.send_after(HOUR, "q", Message::new("").schedule_id(id)).await.unwrap().await;
    futures_util::future::join_all(ids.iter().map(schedule)).await;
    let proxy = Proxy::start(server.address("amqp"), Duration::from_millis(5), Some(2)).await;
    let publisher = Publisher::connect(&Broker::new(&proxy.url).unwrap()).await.unwrap();
    let (old, new) = ids.split_at(200);
    let answers = futures_util::future::try_join_all(old.iter().map(|id| publisher.cancel("q", id))).await.unwrap();
    assert_eq!(answers, [Cancellation::Cancelled; 200]);
    let outcomes = new.iter().map(|id| publisher.cancel_with_outcome("q", id));
    let outcomes = futures_util::future::try_join_all(outcomes).await.unwrap();
    assert!(outcomes.iter().all(|outcome| outcome.is_cancelled()), "{outcomes:?}");
    assert!(outcomes.contains(&CancelOutcome::AlreadyCancelled));
}
