//! What a fair queue costs, and how soon after a restart it is fair again.

use std::time::Instant;

use serde_json::json;
use weirmq_wire::{TableBuf, Value};

use crate::broker::Broker;
use crate::client::{Client, Draft};
use crate::features::{compare_rates, end_to_end, id};
use crate::scaled;
use crate::stalls::until;

/// Only the message of the rare key goes through it, so a consumer knows that one without reading headers.
const RARE_EXCHANGE: &str = "amq.fanout";

fn fair_broker() -> Broker {
    Broker::start(json!({"x-fairness-key": "header:tenant"}))
}

fn over_keys(keys: u64) -> impl Fn(u64, &mut Draft) + Copy {
    move |number, draft| _ = draft.header("tenant", Value::Text(&id(number % keys)))
}

pub(crate) fn rates() {
    let (count, keyed, plain_broker) = (scaled(2_000_000), over_keys(10_000), || Broker::start(json!({})));
    let live = |broker: Broker| end_to_end(&broker, count, 100, keyed);
    compare_rates("10,000 keys, with a live consumer", "plain", || live(fair_broker()), || live(plain_broker()));
    let drain = |broker: Broker| {
        let mut client = Client::connect(&broker);
        client.publish(count, keyed);
        client.subscribe("q", 1000).receive(count, 100, || {})
    };
    compare_rates(&format!("draining {count}"), "plain", || drain(fair_broker()), || drain(plain_broker()));
}

pub(crate) fn backlog() {
    let (mut broker, count, keys) = (fair_broker(), scaled(10_000_000), scaled(100_000).max(1));
    let rate = Client::connect(&broker).publish(count, over_keys(keys));
    println!("  {count} over {keys} keys: filled at {rate:.0}/s, {}", memory(&broker));

    let restarted = restart_with_rare_key(&mut broker);
    until(|| broker.api("GET", "/queues/%2F/q/keys?limit=1", json!({}))["complete"] == true);
    let known_after = restarted.elapsed();
    let rounds =
        Client::connect(&broker).subscribe("q", 1000).receive_until_exchange(RARE_EXCHANGE) as f64 / keys as f64;
    println!("  after kill -9 it knows every key in {known_after:.2?}, and then serves the last in {rounds:.2} rounds");
    println!("    {}", memory(&broker));

    let restarted = restart_with_rare_key(&mut broker);
    let rounds =
        Client::connect(&broker).subscribe("q", 1000).receive_until_exchange(RARE_EXCHANGE) as f64 / keys as f64;
    println!(
        "  a consumer that comes at once gets the last key {:.2?} after kill -9, in {rounds:.2} rounds",
        restarted.elapsed()
    );
    println!("    {}", memory(&broker));
}

/// Publishes the only message of a key behind all others, and kills the broker. Returns when the next one was started.
fn restart_with_rare_key(broker: &mut Broker) -> Instant {
    let mut client = Client::connect(broker);
    client.bind("q", RARE_EXCHANGE, &TableBuf::new());
    client.publish(1, |_, draft| draft.header("tenant", "rare").exchange = RARE_EXCHANGE);
    let start_time = broker.restart("-KILL");
    Instant::now() - start_time
}

fn memory(broker: &Broker) -> String {
    format!("{} MB, and {} MB at the peak", broker.present_mb(), broker.peak_mb())
}
