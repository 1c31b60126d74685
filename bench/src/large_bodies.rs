//! Large bodies: what they take in memory, and how much is read for them.

use std::thread::{scope, sleep};
use std::time::{Duration, SystemTime};

use serde_json::json;
use weirmq_wire::Value;

use crate::broker::Broker;
use crate::client::{Client, Draft};
use crate::scaled;
use crate::stalls::{probe, until};

const MIB: usize = 1 << 20;

/// Clients that send much or read nothing, under a watermark of 300 MB.
pub(crate) fn small_container() {
    let broker = Broker::with_flags(json!({}), &["--set=vm_memory_high_watermark.absolute=300MB"]);
    let (publishers, largest) = (scaled(40), |_, draft: &mut Draft| draft.body_bytes = 16 * MIB);
    let publish = || {
        scope(|scope| {
            for _ in 0..publishers {
                scope.spawn(|| Client::connect(&broker).buffer_little().publish(2, largest));
            }
        });
    };
    println!("  {publishers} publishers of 16 MiB: {}", probe(&broker, publish));

    let stop_reading = || {
        let mut consumers: Vec<_> = (0..50).map(|_| Client::connect(&broker)).collect();
        let _pages: Vec<_> = (0..20).map(|_| broker.ask_and_ignore("/api/queues/%2F/q/messages")).collect();
        for consumer in &mut consumers {
            consumer.subscribe("q", 10);
        }
        sleep(Duration::from_secs(5));
    };
    println!("  50 consumers and 20 HTTP clients that do not read: {}", probe(&broker, stop_reading));
    sleep(Duration::from_secs(15));
    broker.peak_mb();
    println!("  15 s after they have left: {} MB", broker.peak_mb());
}

pub(crate) fn scheduled() {
    let (broker, count) = (Broker::start(json!({"x-max-length": 0})), scaled(2000));
    let first_due = SystemTime::now() + Duration::from_millis(count * 10);
    let (first_ms, spread_ms) =
        (first_due.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as u64, count * 5 / 2);
    Client::connect(&broker).publish(count, |_, draft| {
        let due_ms = first_ms + fastrand::u64(..spread_ms);
        draft.header("x-opt-delivery-time", Value::I64(due_ms as i64)).body_bytes = MIB;
    });
    let start = first_due - Duration::from_secs(1);
    sleep(start.duration_since(SystemTime::now()).expect("all are scheduled before they are due"));
    let read_before = broker.read_mb();
    let report = probe(&broker, || until(|| broker.api("GET", "/scheduled", json!({})) == json!([])));
    let late = (first_due + Duration::from_millis(spread_ms)).elapsed().unwrap_or_default();
    println!("  {count} of 1 MiB due within {spread_ms} ms: {report}");
    println!("  {} MB read, and the last {late:.1?} late", broker.read_mb() - read_before);
}

pub(crate) fn kept_dead_letters() {
    let arguments =
        json!({"x-max-length": 0, "x-dead-letter-exchange": "amq.direct", "x-dead-letter-strategy": "at-least-once"});
    let (broker, count) = (Broker::start(arguments), scaled(1000));
    Client::connect(&broker).publish(count, |_, draft| draft.body_bytes = MIB);
    sleep(Duration::from_secs(5));
    let read_before = broker.read_mb();
    sleep(Duration::from_secs(5));
    println!("  {count} of 1 MiB with no route: {} MB read in 5 s", broker.read_mb() - read_before);
    broker.declare("dead", json!({}));
    let open_route = || {
        broker.api("POST", "/bindings/%2F/e/amq.direct/q/dead", json!({"routing_key": "q"}));
        until(|| broker.count("dead", "messages") == count);
    };
    println!("  once there is one: {}", probe(&broker, open_route));
}
