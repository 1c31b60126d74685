//! What a plain queue's rate loses to whatever else the broker does.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;
use weirmq_wire::Value;

use crate::broker::Broker;
use crate::client::Client;
use crate::features::{end_to_end, id, median};
use crate::scaled;

/// The differences are smaller than a machine's noise, so the two sides take many short turns.
const ROUNDS: usize = 41;
/// One process can be a few percent faster than another for its whole life, so each trial starts its own.
const TRIALS: usize = 7;

fn plain_rate(broker: &Broker) -> f64 {
    end_to_end(broker, scaled(300_000), 100, |_, _| {})
}

fn compare(alone: impl Fn() -> f64, disturbed: impl Fn() -> f64) -> f64 {
    let ratio =
        |round: usize| if round.is_multiple_of(2) { disturbed() / alone() } else { alone().recip() * disturbed() };
    median((0..ROUNDS).map(ratio))
}

fn report(what: &str, trial: fn() -> f64) {
    let shares = [(); TRIALS].map(|()| trial());
    println!("  {what}: {:.3} of its rate alone, the median of {shares:.3?}", median(shares.into_iter()));
}

pub(crate) fn bystander() {
    report("beside a queue that uses every feature", beside_every_feature);
}

pub(crate) fn scrape() {
    report("while the metrics of 1,000 queues are scraped four times a second", while_scraped);
}

fn beside_every_feature() -> f64 {
    let (empty, busy) = (Broker::start(json!({})), Broker::start(json!({})));
    let arguments = json!({
        "x-message-deduplication": true, "x-cache-ttl": 3_600_000, "x-ordering-key": "header:x-deduplication-header",
        "x-rate-limit": 10, "x-max-in-flight": 1000, "x-delayed-retry-min": 1000, "x-delivery-limit": 5,
    });
    busy.declare("other", arguments);
    let mut neighbour = Client::connect(&busy);
    neighbour.publish(scaled(2_000_000), |number, draft| {
        "other".clone_into(&mut draft.key);
        match number % 2 {
            0 => draft.header("x-deduplication-header", Value::Text(&id(number))),
            _ => draft
                .header("x-opt-delivery-delay", Value::I64(86_400_000))
                .header("x-schedule-id", Value::Text(&id(number))),
        };
    });
    neighbour.subscribe("other", 0);
    compare(|| plain_rate(&empty), || plain_rate(&busy))
}

fn while_scraped() -> f64 {
    let broker = Broker::start(json!({}));
    let queues: Vec<_> = (0..1000).map(|number| json!({"name": number.to_string(), "durable": true})).collect();
    broker.api("POST", "/definitions/%2F", json!({"queues": queues}));
    let scraped = || {
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    broker.request(None, "GET", "/metrics/per-object", &json!({}));
                    std::thread::sleep(Duration::from_millis(250));
                }
            });
            let rate = plain_rate(&broker);
            is_done.store(true, Ordering::Relaxed);
            rate
        })
    };
    compare(|| plain_rate(&broker), scraped)
}
