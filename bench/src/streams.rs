//! How fast a stream is filled and read, and what readers all over a long one cost.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use weirmq_wire::{Method, TableBuf, Value};

use crate::broker::Broker;
use crate::client::Client;
use crate::features::compare_rates;
use crate::scaled;
use crate::stalls::probe;

const READERS: u64 = 100;
const PREFETCH: u16 = 1000;
/// A reader takes so many messages before the next has its turn.
const TURN_MESSAGES: u64 = 500;

fn stream_broker() -> Broker {
    Broker::start(json!({"x-queue-type": "stream"}))
}

fn reader(url: &str, stream: &str, offset: Value<'_>) -> Client {
    let mut client = Client::connect_to(url);
    client.subscribe_with(stream, PREFETCH, TableBuf::new().with("x-stream-offset", offset).as_table());
    client
}

fn read_from_start(url: &str, stream: &str, count: u64) -> f64 {
    reader(url, stream, "first".into()).receive(count, 100, || {})
}

pub(crate) fn rates() {
    let count = scaled(2_000_000);
    let fill = |broker: &Broker| Client::connect(broker).publish(count, |_, _| {});
    compare_rates(&format!("filling {count}"), "plain", || fill(&stream_broker()), || fill(&Broker::start(json!({}))));

    let broker = stream_broker();
    fill(&broker);
    let read = || read_from_start(&broker.url(), "q", count);
    let drain = || {
        let plain = Broker::start(json!({}));
        fill(&plain);
        Client::connect(&plain).subscribe("q", PREFETCH).receive(count, 100, || {})
    };
    compare_rates("reading from the start", "draining a plain queue", read, drain);

    if let Ok(url) = std::env::var("OTHER_AMQP_URL") {
        let (mut client, stream) = (Client::connect_to(&url), format!("weirmq.bench.{:08x}", fastrand::u32(..)));
        client.declare(&stream, false, &TableBuf::new().with("x-queue-type", "stream"));
        let rate = client.publish(count, |_, draft| stream.clone_into(&mut draft.key));
        println!("  the other broker fills at {rate:.0}/s");
        compare_rates("reading from the start", "the other broker", read, || read_from_start(&url, &stream, count));
        client.send(Method::QueueDelete { queue: &stream, if_unused: false, if_empty: false, no_wait: true });
        client.finish();
    }
}

/// Each reads a hundredth of the stream. One thread serves them in turn, so that the cores are left to the broker.
pub(crate) fn readers() {
    let (broker, share) = (stream_broker(), scaled(20_000_000) / READERS);
    let count = share * READERS;
    let rate = Client::connect(&broker).publish(count, |_, _| {});
    println!("  {count} in a stream: filled at {rate:.0}/s, {} MB", broker.peak_mb());
    let at_rest = probe(&broker, || sleep(Duration::from_secs(3)));
    let probed = probe(&broker, || {
        let open = |number| reader(&broker.url(), "q", Value::I64((number * share) as i64));
        let mut readers: Vec<_> = (0..READERS).map(open).collect();
        for done in (0..share).step_by(TURN_MESSAGES as usize) {
            for reader in &mut readers {
                reader.receive(TURN_MESSAGES.min(share - done), 100, || {});
            }
        }
    });
    println!("  {READERS} readers at scattered offsets: {probed}");
    println!(
        "    {:.0}/s in all, and {:.1} times that queue's p99 without them",
        count as f64 / probed.took.as_secs_f64(),
        probed.p99.div_duration_f64(at_rest.p99)
    );
}
