//! Memory, restart time and disk use with large backlogs.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use weirmq_wire::Value;

use crate::broker::{Broker, Process};
use crate::client::Client;
use crate::scaled;
use crate::stalls::probe;

const HOUR_MS: u64 = 3_600_000;

fn restart_both_ways(broker: &mut Broker) {
    println!(
        "  serves after kill -9 in {:.0?}, after a clean stop in {:.0?}",
        broker.restart("-KILL"),
        broker.restart("-TERM")
    );
}

fn await_base(broker: &Broker) {
    let (began, before_mb) = (Instant::now(), broker.disk_mb());
    while broker.disk_mb() > 200 && began.elapsed() < Duration::from_secs(120) {
        sleep(Duration::from_millis(500));
    }
    println!("  disk falls from {before_mb} to {} MB within {:.0?}", broker.disk_mb(), began.elapsed());
}

pub(crate) fn backlog() {
    let (mut broker, count) = (Broker::start(json!({})), scaled(20_000_000));
    let rate = Client::connect(&broker).publish(count, |_, _| {});
    println!("  {count} waiting: filled at {rate:.0}/s, {} MB", broker.peak_mb());
    restart_both_ways(&mut broker);
    let mut deaf = Client::connect(&broker);
    deaf.subscribe("q", 0);
    sleep(Duration::from_secs(2));
    println!("  a consumer that never reads: {} MB", broker.peak_mb());
    drop(deaf);
    let mut hoarder = Client::connect(&broker);
    hoarder.subscribe("q", 0).receive(count / 2, 0, || {});
    println!(
        "  one that never acknowledges, holding {}: {} MB",
        broker.count("q", "messages_unacknowledged"),
        broker.peak_mb()
    );
    let requeue = || {
        drop(hoarder);
        while broker.count("q", "messages_unacknowledged") > 0 {
            sleep(Duration::from_millis(100));
        }
    };
    println!("  putting those back: {}", probe(&broker, requeue));
    let mut oldest = Client::connect(&broker);
    oldest.subscribe("q", 1).receive(1, 0, || {});
    println!(
        "  a purge, with one old message unacknowledged: {}",
        probe(&broker, || _ = broker.api("DELETE", "/queues/%2F/q/contents", json!({})))
    );
    await_base(&broker);
}

/// Schedules so many messages for hours from now, and returns the rate.
pub(crate) fn park(broker: &Process, count: u64) -> f64 {
    let delay = || Value::I64(fastrand::u64(2 * HOUR_MS..24 * HOUR_MS) as i64);
    Client::connect(broker).publish(count, |_, draft| _ = draft.header("x-opt-delivery-delay", delay()))
}

pub(crate) fn parked() {
    let (mut broker, count) = (Broker::start(json!({})), scaled(20_000_000));
    let rate = park(&broker, count);
    println!("  {count} scheduled: filled at {rate:.0}/s, {} MB", broker.peak_mb());
    restart_both_ways(&mut broker);
    broker.api("DELETE", "/scheduled/%2F/amq.default", json!({}));
    park(&broker, 1);
    await_base(&broker);
}

pub(crate) fn random_ttl() {
    let (broker, count) = (Broker::start(json!({})), scaled(10_000_000));
    let rate = Client::connect(&broker).publish(count, |_, draft| draft.ttl_ms = Some(fastrand::u64(1000..600_000)));
    sleep(Duration::from_secs(10));
    println!(
        "  {count} that expire within 10 minutes: filled at {rate:.0}/s, {} left, {} MB",
        broker.count("q", "messages"),
        broker.peak_mb()
    );
}

pub(crate) fn many_queues() {
    let (broker, count) = (Broker::start(json!({})), scaled(10_000_000));
    (0..1000).for_each(|queue| broker.declare(&queue.to_string(), json!({})));
    let mut client = Client::connect(&broker);
    let fill = client.publish(count, |number, draft| draft.key = (number % 1000).to_string());
    (0..1000).for_each(|queue| _ = client.subscribe(&queue.to_string(), 100));
    let drain = client.receive(count, 50, || {});
    println!("  {count} over 1,000 queues: filled at {fill:.0}/s, drained at {drain:.0}/s, {} MB", broker.peak_mb());
    await_base(&broker);
}

pub(crate) fn transient() {
    let (broker, count) = (Broker::start(json!({})), scaled(10_000_000));
    let mut client = Client::connect(&broker);
    let fill = client.publish(count, |_, draft| draft.delivery_mode = 1);
    let drain = client.subscribe("q", 1000).receive(count, 100, || {});
    println!("  {count} transient: filled at {fill:.0}/s, drained at {drain:.0}/s, {} MB", broker.peak_mb());
}

pub(crate) fn idle() {
    let broker = Broker::start(json!({}));
    // By then it has made its journal files.
    sleep(Duration::from_secs(3));
    let before = broker.cpu_time();
    sleep(Duration::from_secs(10));
    println!(
        "  ready in {:.0?}, {} MB, {:.1?} of CPU in 10 s",
        broker.start_time,
        broker.peak_mb(),
        broker.cpu_time() - before
    );
}
