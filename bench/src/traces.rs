//! What the trace costs a durable queue, and how fast it finds one id among many.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::broker::Broker;
use crate::client::{Client, Draft};
use crate::features::{compare_rates, end_to_end, id};
use crate::scaled;

fn traced_broker() -> Broker {
    let broker = Broker::start(json!({}));
    broker.api("PUT", "/vhosts/%2F/trace", json!({"keep_ms": 86_400_000, "max_bytes": 64_u64 << 30}));
    broker
}

fn with_id(number: u64, draft: &mut Draft) {
    draft.message_id = Some(id(number));
}

/// A trace that leaves events out is cheaper for that, so it says so.
fn traced_rate(measure: impl Fn(&Broker) -> f64) -> f64 {
    let broker = traced_broker();
    let rate = measure(&broker);
    if let Story { gaps: gaps @ 1.., .. } = find(&broker, 0) {
        println!("  (the trace has {gaps} gaps at {rate:.0}/s)");
    }
    rate
}

pub(crate) fn trace() {
    let (count, plain_broker) = (scaled(2_000_000), || Broker::start(json!({})));
    let live = |broker: &Broker| end_to_end(broker, count, 100, with_id);
    compare_rates("with a live consumer", "no trace", || traced_rate(live), || live(&plain_broker()));
    let fill = |broker: &Broker| Client::connect(broker).publish(count, with_id);
    compare_rates("filling", "no trace", || traced_rate(fill), || fill(&plain_broker()));

    let (broker, count) = (traced_broker(), scaled(10_000_000));
    let rate = end_to_end(&broker, count, 100, with_id);
    // Until the last events are stored.
    sleep(Duration::from_secs(2));
    println!("  {count} traced: {rate:.0}/s, {} MB of memory, {} MB of disk", broker.peak_mb(), broker.disk_mb());
    for (which, number) in [("the first", 0), ("a middle", count / 2), ("an unknown", count)] {
        let began = Instant::now();
        let Story { events, gaps } = find(&broker, number);
        println!("  {which} id: {events} events in {:.1?}, with {gaps} gaps", began.elapsed());
        assert!(gaps > 0 || events == if number < count { 3 } else { 0 }, "it is enqueued, delivered and acknowledged");
    }
}

struct Story {
    events: usize,
    gaps: usize,
}

/// Reads every page.
fn find(broker: &Broker, number: u64) -> Story {
    let path = format!("/trace/%2F/{}", id(number).escape_ascii());
    let (mut events, mut query) = (0, String::new());
    loop {
        let page = broker.api("GET", &format!("{path}{query}"), json!({}));
        events += page["items"].as_array().unwrap().len();
        match page["next"].as_str() {
            Some(cursor) => query = format!("?cursor={cursor}"),
            None => return Story { events, gaps: page["gaps"].as_array().unwrap().len() },
        }
    }
}
