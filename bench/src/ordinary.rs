//! An ordinary day: many quiet clients with the usual settings, at a fixed rate.
//!
//! Delays and retries are built by hand, from a queue with a TTL, so that any broker gets the same load.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::json;
use weirmq_wire::{TableBuf, Value};

use crate::broker::{Broker, anonymous_bytes, cpu_time};
use crate::client::Client;
use crate::scaled;
use crate::stalls::percentile;

const QUEUES: u64 = 500;
/// Each queue gets one message in every such period, at a random moment of it.
const PERIOD: Duration = Duration::from_millis(500);
const PERIODS: u32 = 40;
const PREFETCH: u16 = 10;
const WAIT_MS: i32 = 1000;
const DELAYED_SHARE: f64 = 0.1;
const RETRIED_SHARE: f64 = 0.02;
/// Messages that are neither delayed nor retried come through this exchange.
const DIRECT: &str = "amq.direct";
/// This one leads to the queue in which the others wait.
const WAITING: &str = "amq.fanout";

pub(crate) fn day() {
    let broker = Broker::start(json!({}));
    run("WeirMQ", &broker.url(), broker.pid());
    if let Ok(url) = std::env::var("OTHER_AMQP_URL") {
        let pid = std::env::var("OTHER_PID").ok().and_then(|pid| pid.parse().ok());
        run("the other broker", &url, pid.expect("OTHER_PID is the id of the other broker's process"));
    }
}

fn run(name: &str, url: &str, pid: u32) {
    let queue_type = std::env::var("QUEUE_TYPE").unwrap_or("quorum".to_owned());
    let queues: Vec<_> = (0..scaled(QUEUES)).map(|number| format!("day.{number}")).collect();
    declare(url, &queues, &queue_type);
    let connect = |queue: &String| {
        let mut consumer = Client::connect_to(url);
        consumer.subscribe(queue, PREFETCH).finish();
        (Client::connect_to(url), consumer)
    };
    let mut clients: Vec<_> = queues.iter().map(connect).collect();

    let (start, cpu_before, mut peak_bytes) = (Instant::now() + PERIOD, cpu_time(pid), 0);
    let (confirms, deliveries): (Vec<_>, Vec<_>) = scope(|scope| {
        let pairs = queues.iter().zip(&mut clients).map(|(queue, (publisher, consumer))| {
            let (sent, sending_times) = channel();
            let publishing = scope.spawn(move || publish(publisher, queue, start, &sent));
            (publishing, scope.spawn(move || consume(consumer, &sending_times)))
        });
        let pairs: Vec<_> = pairs.collect();
        while !pairs.iter().all(|(_, consuming)| consuming.is_finished()) {
            peak_bytes = anonymous_bytes(pid).unwrap().max(peak_bytes);
            sleep(Duration::from_millis(100));
        }
        pairs.into_iter().map(|(publishing, consuming)| (publishing.join().unwrap(), consuming.join().unwrap())).unzip()
    });
    let (count, cpu) = (queues.len() as u32 * PERIODS, cpu_time(pid) - cpu_before);
    println!(
        "  {name}, {} {queue_type} queues, {:.0}/s: {} µs of CPU for each message, {} MB, confirms {}, deliveries {}",
        queues.len(),
        queues.len() as f64 / PERIOD.as_secs_f64(),
        (cpu / count).as_micros(),
        peak_bytes / 1_000_000,
        percentiles(confirms.concat()),
        percentiles(deliveries.concat()),
    );
}

fn declare(url: &str, queues: &[String], queue_type: &str) {
    let (mut client, none) = (Client::connect_to(url), TableBuf::new());
    let dying_to =
        |exchange: &str| TableBuf::new().with("x-queue-type", queue_type).with("x-dead-letter-exchange", exchange);
    client.declare("day.waiting", false, &dying_to("").with("x-message-ttl", Value::I32(WAIT_MS)));
    client.bind("day.waiting", WAITING, &none);
    for queue in queues {
        client.declare(queue, false, &dying_to(WAITING));
        client.bind_key(queue, DIRECT, queue, &none);
    }
    client.finish();
}

/// Returns how long each confirm took. Times count from when a message was to be sent, so a stall hides nothing.
fn publish(client: &mut Client, queue: &str, start: Instant, sent: &Sender<Instant>) -> Vec<Duration> {
    let publish_one = |period| {
        let due = start + PERIOD * period + PERIOD.mul_f64(fastrand::f64());
        let is_delayed = fastrand::f64() < DELAYED_SHARE;
        if !is_delayed {
            sent.send(due).unwrap();
        }
        sleep(due.saturating_duration_since(Instant::now()));
        client.publish(1, |_, draft| {
            draft.exchange = if is_delayed { WAITING } else { DIRECT };
            draft.body_bytes = fastrand::usize(1 << 10..=20 << 10);
            queue.clone_into(&mut draft.key);
        });
        due.elapsed()
    };
    (0..PERIODS).map(publish_one).collect()
}

/// Returns how long each message took that did not have to wait.
fn consume(client: &mut Client, sending_times: &Receiver<Instant>) -> Vec<Duration> {
    let mut latencies = Vec::new();
    client.handle(PERIODS.into(), |exchange| {
        let has_waited = exchange != DIRECT.as_bytes();
        if !has_waited {
            latencies.push(sending_times.recv().unwrap().elapsed());
        }
        has_waited || fastrand::f64() >= RETRIED_SHARE
    });
    latencies
}

fn percentiles(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    format!("{:.2?} at p50 and {:.2?} at p99", percentile(&times, 50), percentile(&times, 99))
}
