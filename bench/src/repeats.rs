//! The memory of many schedules that repeat, at rest and while they tick.

use std::thread::scope;
use std::time::{Duration, Instant};

use serde_json::json;
use weirmq_wire::Value;

use crate::broker::Broker;
use crate::client::Client;
use crate::features::{id, plain_rate, report};
use crate::scaled;

const DAY: Duration = Duration::from_secs(86_400);
const ROUNDS: u32 = 3;

/// Returns the rate.
fn schedule(broker: &Broker, count: u64, period: Duration) -> f64 {
    Client::connect(broker).publish(count, |number, draft| {
        draft
            .header("x-schedule-id", Value::Text(&id(number)))
            .header("x-schedule-every", Value::I64(period.as_millis() as i64));
    })
}

pub(crate) fn repeats() {
    let (plain, mut broker, count) = (plain_rate(), Broker::start(json!({})), scaled(1_000_000));
    report(&format!("{count} daily schedules"), schedule(&broker, count, DAY), plain, &broker);
    println!("  after kill -9: serves in {:.2?}, {} MB", broker.restart("-KILL"), broker.peak_mb());
    drop(broker);

    let (broker, period) = (Broker::start(json!({})), Duration::from_millis(scaled(20_000).max(1000)));
    let scheduled_at = scope(|scope| {
        scope.spawn(|| Client::connect(&broker).subscribe("q", 1000).receive(count * u64::from(ROUNDS), 100, || {}));
        schedule(&broker, count, period);
        println!("  {count} with a period of {period:?}: {} MB while they are made", broker.peak_mb());
        Instant::now()
    });
    println!(
        "  {ROUNDS} ticks of each take {:.2} of {ROUNDS} periods from the last one's start, {} MB",
        scheduled_at.elapsed().div_duration_f64(period * ROUNDS),
        broker.peak_mb()
    );
}
