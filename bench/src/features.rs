//! What schedule ids, deduplication, key order, rate limits and many bindings cost, each against a plain queue.

use std::time::{Duration, Instant};

use serde_json::json;
use weirmq_wire::Value;

use crate::broker::Broker;
use crate::client::{Client, Draft};
use crate::scaled;

/// As scattered as a UUID.
pub(crate) fn id(number: u64) -> [u8; 16] {
    let scattered = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    std::array::from_fn(|digit| b"0123456789abcdef"[(scattered >> (60 - 4 * digit)) as usize % 16])
}

pub(crate) fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<f64> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Measures two rates in turn, three times, and prints the medians of each and of the first's share of the second.
pub(crate) fn compare_rates(what: &str, other_name: &str, rate: impl Fn() -> f64, other_rate: impl Fn() -> f64) {
    let pairs = [(); 3].map(|()| (rate(), other_rate()));
    println!(
        "  {what}: {:.0}/s, {:.2} of {other_name} ({:.0}/s)",
        median(pairs.iter().map(|(own, _)| *own)),
        median(pairs.iter().map(|(own, other)| own / other)),
        median(pairs.iter().map(|(_, other)| *other)),
    );
}

/// The plain durable publish rate, as the median of three fresh brokers.
pub(crate) fn plain_rate() -> f64 {
    let rate = median((0..3).map(|_| Client::connect(&Broker::start(json!({}))).publish(scaled(2_000_000), |_, _| {})));
    println!("  plain publishing: {rate:.0}/s");
    rate
}

pub(crate) fn report(what: &str, rate: f64, plain: f64, broker: &Broker) {
    println!("  {what}: {rate:.0}/s, {:.2} of plain, {} MB", rate / plain, broker.peak_mb());
}

pub(crate) fn schedule_ids() {
    let (plain, broker, count) = (plain_rate(), Broker::start(json!({})), scaled(10_000_000));
    let schedule = |number, draft: &mut Draft| {
        draft
            .header("x-opt-delivery-delay", Value::I64(fastrand::i64(7_200_000..86_400_000)))
            .header("x-schedule-id", Value::Text(&id(number)));
    };
    let mut client = Client::connect(&broker);
    report(&format!("scheduling {count}"), client.publish(count, schedule), plain, &broker);
    report("a tenth more", client.publish(count / 10, |number, draft| schedule(count + number, draft)), plain, &broker);
    report(
        "cancelling a tenth",
        client
            .publish(count / 10, |number, draft| _ = draft.header("x-schedule-cancel", Value::Text(&id(number * 10)))),
        plain,
        &broker,
    );
}

pub(crate) fn deduplication() {
    let (plain, count) = (plain_rate(), scaled(10_000_000));
    let broker = Broker::start(json!({"x-message-deduplication": true, "x-cache-ttl": 3_600_000}));
    let (mut client, mark) = (Client::connect(&broker), |number, draft: &mut Draft| {
        _ = draft.header("x-deduplication-header", Value::Text(&id(number)))
    });
    report(&format!("{count} new ids"), client.publish(count, mark), plain, &broker);
    report("a tenth more", client.publish(count / 10, |number, draft| mark(count + number, draft)), plain, &broker);
    report(
        "a tenth again, as duplicates",
        client.publish(count / 10, |number, draft| mark(number * 10, draft)),
        plain,
        &broker,
    );
    assert_eq!(broker.count("q", "messages"), count + count / 10);
}

/// The rate from a publisher to a consumer that run at once.
pub(crate) fn end_to_end(broker: &Broker, count: u64, per_ack: u64, shape: impl FnMut(u64, &mut Draft) + Send) -> f64 {
    std::thread::scope(|scope| {
        scope.spawn(|| Client::connect(broker).publish(count, shape));
        Client::connect(broker).subscribe("q", 1000).receive(count, per_ack, || {})
    })
}

pub(crate) fn ordering() {
    let (count, keyed) =
        (scaled(2_000_000), |number, draft: &mut Draft| _ = draft.header("key", Value::Text(&id(number % 10_000))));
    let plain = end_to_end(&Broker::start(json!({})), count, 100, keyed);
    let broker = Broker::start(json!({"x-ordering-key": "header:key"}));
    report("10,000 keys", end_to_end(&broker, count, 100, keyed), plain, &broker);

    let (broker, count) = (Broker::start(json!({"x-ordering-key": "header:key"})), scaled(1_000_000));
    let mut client = Client::connect(&broker);
    client.publish(count + 1, |number, draft| _ = draft.header("key", if number < count { "stuck" } else { "other" }));
    let began = Instant::now();
    client.subscribe("q", 10).receive(2, 0, || {});
    println!(
        "  another key passes {count} messages of a stuck one in {:.1?}, {} MB",
        began.elapsed(),
        broker.peak_mb()
    );
}

pub(crate) fn pacing() {
    for limit in [10, 1000, 100_000] {
        let broker = Broker::start(json!({"x-rate-limit": limit}));
        let (mut client, mut times) = (Client::connect(&broker), Vec::new());
        client.publish(5 * limit, |_, _| {});
        client.subscribe("q", 0).receive(5 * limit, 100, || times.push(Instant::now()));
        let rate = (times.len() - 1) as f64 / (times[times.len() - 1] - times[0]).as_secs_f64();
        let in_window = |(index, start): (usize, &Instant)| {
            times.partition_point(|time| *time < *start + Duration::from_secs(1)) - index
        };
        println!(
            "  {limit}/s: {:.1}% of it, at most {} in any second",
            100.0 * rate / limit as f64,
            times.iter().enumerate().map(in_window).max().unwrap()
        );
    }
}

pub(crate) fn topics() {
    let (count, broker) = (scaled(2_000_000), Broker::start(json!({})));
    let plain = end_to_end(&broker, count, 100, |_, _| {});
    let bind = |number| {
        json!({
            "source": "amq.topic",
            "destination": "q",
            "destination_type": "queue",
            "routing_key": format!("shop.{number}.#"),
        })
    };
    broker.api("POST", "/definitions/%2F", json!({"bindings": (0..10_000).map(bind).collect::<Vec<_>>()}));
    let routed = end_to_end(&broker, count, 100, |number, draft| {
        (draft.exchange, draft.key) = ("amq.topic", format!("shop.{}.order.paid", number % 10_000))
    });
    report("10,000 topic bindings", routed, plain, &broker);
}
