//! What long jobs do to the latency of another queue.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;
use weirmq_wire::Value;

use crate::broker::Broker;
use crate::client::Client;
use crate::scaled;

/// A long job says so often that it has not hung.
const REPORT_EVERY: Duration = Duration::from_secs(30);

/// How long a job has taken, and what another queue has noticed of it.
pub(crate) struct Probed {
    pub(crate) took: Duration,
    pub(crate) p99: Duration,
    max: Duration,
    peak_mb: u64,
}

impl fmt::Display for Probed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { took, p99, max, peak_mb } = self;
        write!(f, "took {took:.1?}, another queue's p99 {p99:.1?}, max {max:.1?}, {peak_mb} MB")
    }
}

/// Runs a job while a message goes through another queue every millisecond.
pub(crate) fn probe(broker: &Broker, job: impl FnOnce()) -> Probed {
    broker.api("PUT", "/queues/%2F/probe", json!({"auto_delete": true}));
    let (mut client, is_done) = (Client::connect(broker), AtomicBool::new(false));
    client.subscribe("probe", 10);
    let (took, mut latencies) = scope(|scope| {
        let prober = scope.spawn(|| {
            let (mut latencies, began, mut report_after) = (Vec::new(), Instant::now(), REPORT_EVERY);
            while !is_done.load(Ordering::Relaxed) {
                if began.elapsed() >= report_after {
                    eprintln!(
                        "  (after {report_after:?} the broker answers, and has run for {:.0?})",
                        broker.cpu_time()
                    );
                    report_after += REPORT_EVERY;
                }
                // A stall also delays the messages that would have been sent during it.
                let latency = client.echo("probe");
                latencies
                    .extend(std::iter::successors(Some(latency), |left| left.checked_sub(Duration::from_millis(1))));
                sleep(Duration::from_millis(1));
            }
            latencies
        });
        sleep(Duration::from_millis(5));
        let began = Instant::now();
        job();
        let took = began.elapsed();
        is_done.store(true, Ordering::Relaxed);
        (took, prober.join().unwrap())
    });
    broker.api("DELETE", "/queues/%2F/probe", json!({}));
    latencies.sort();
    let (p99, max) = (percentile(&latencies, 99), latencies[latencies.len() - 1]);
    Probed { took, p99, max, peak_mb: broker.peak_mb() }
}

/// The time that so many of a hundred stay under.
pub(crate) fn percentile(sorted: &[Duration], percent: usize) -> Duration {
    sorted[sorted.len() * percent / 100]
}

pub(crate) fn until(mut is_over: impl FnMut() -> bool) {
    while !is_over() {
        sleep(Duration::from_millis(20));
    }
}

pub(crate) fn timer_burst() {
    let (broker, count, due) =
        (Broker::start(json!({})), scaled(1_000_000), SystemTime::now() + Duration::from_secs(10));
    let due_ms = due.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as i64;
    Client::connect(&broker).publish(count, |_, draft| _ = draft.header("x-opt-delivery-time", Value::I64(due_ms)));
    sleep(due.duration_since(SystemTime::now()).expect("all are scheduled before they are due"));
    println!(
        "  {count} due in one millisecond: {}",
        probe(&broker, || until(|| broker.count("q", "messages") == count))
    );
}

pub(crate) fn replay() {
    let (broker, count) =
        (Broker::start(json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})), scaled(1_000_000));
    broker.declare("dead", json!({}));
    Client::connect(&broker).publish(count, |_, _| {});
    let expire = || {
        broker.api("PUT", "/policies/%2F/expire", json!({"pattern": "^q$", "definition": {"message-ttl": 1}}));
        until(|| broker.count("dead", "messages") == count);
    };
    println!("  {count} expire at once: {}", probe(&broker, expire));
    broker.api("DELETE", "/policies/%2F/expire", json!({}));
    let replay = || {
        broker.api("POST", "/queues/%2F/dead/replay", json!({}));
        until(|| broker.count("q", "messages") == count);
    };
    println!("  and are replayed: {}", probe(&broker, replay));
}

pub(crate) fn api() {
    let broker = Broker::start(json!({}));
    let queues: Vec<_> = (0..10_000).map(|number| json!({"name": number.to_string(), "durable": true})).collect();
    println!(
        "  importing 10,000 queues: {}",
        probe(&broker, || _ = broker.api("POST", "/definitions/%2F", json!({"queues": queues})))
    );
    Client::connect(&broker).publish(10_000, |number, draft| draft.key = number.to_string());
    for path in [
        "/api/queues",
        "/api/queues?page=1&sort=messages",
        "/api/overview",
        "/api/attention",
        "/metrics",
        "/metrics/per-object",
    ] {
        println!(
            "  {path} five times: {}",
            probe(&broker, || (0..5).for_each(|_| _ = broker.request(None, "GET", path, &json!({}))))
        );
    }
    broker.api("PUT", "/users/app", json!({"password": "right", "tags": "management"}));
    let log_in = |attempt: usize| _ = broker.request(Some(&format!("app:{attempt}")), "GET", "/api/whoami", &json!({}));
    let flood = || {
        scope(|scope| {
            (0..50).for_each(|thread| _ = scope.spawn(move || (0..6).for_each(|round| log_in(thread * 6 + round))))
        })
    };
    println!("  300 wrong passwords from 50 clients: {}", probe(&broker, flood));
}
