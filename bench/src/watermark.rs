//! Mixes of clients that each take as much memory as one may, under a watermark of 300 MB.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::json;
use weirmq_wire::Value;

use self::Load::*;
use crate::broker::Broker;
use crate::client::{Client, Draft};
use crate::scaled;
use crate::stalls::probe;

const MIB: usize = 1 << 20;
const RUN_FOR: Duration = Duration::from_secs(12);

/// What one client does, again and again.
#[derive(Clone, Copy)]
enum Load {
    Publish,
    Schedule,
    CommitLarge,
    CommitSmall,
    Consume,
    HttpPublish,
    GetLarge,
    GetSmall,
    ImportLarge,
    ImportSmall,
    Export,
    Browse,
}

const OVER_AMQP: [(Load, u64); 5] = [(Publish, 8), (Schedule, 4), (CommitLarge, 6), (CommitSmall, 3), (Consume, 8)];
const OVER_HTTP: [(Load, u64); 7] =
    [(HttpPublish, 3), (GetLarge, 3), (GetSmall, 2), (ImportLarge, 3), (ImportSmall, 2), (Export, 1), (Browse, 3)];

/// A message for the queue `sink`, as the API takes it.
fn line(body_bytes: usize) -> String {
    let (properties, payload) = (json!({"delivery_mode": 2}), "x".repeat(body_bytes));
    json!({"routing_key": "sink", "properties": properties, "payload": payload, "payload_encoding": "string"})
        .to_string()
}

impl Load {
    /// The body of its HTTP request.
    fn body(self) -> String {
        let get = |count| json!({"count": count, "ackmode": "ack_requeue_true", "encoding": "base64"}).to_string();
        match self {
            HttpPublish => line(16 * MIB),
            GetLarge => get(10),
            GetSmall => get(50_000),
            ImportLarge => (line(15 * MIB) + "\n").repeat(2),
            ImportSmall => (line(500) + "\n").repeat(50_000),
            _ => String::new(),
        }
    }

    fn run_once(self, broker: &Broker, body: &str) {
        let sink = |body_bytes| Draft { body_bytes, ..Draft::new("sink") };
        match self {
            Publish => _ = Client::connect(broker).publish(1, |_, draft| *draft = sink(16 * MIB)),
            Schedule => {
                Client::connect(broker).publish(1, |_, draft| {
                    *draft = sink(16 * MIB);
                    draft.header("x-opt-delivery-delay", Value::I64(500));
                });
            }
            CommitLarge => Client::transactional(broker).commit(3, &sink(16 * MIB)),
            CommitSmall => Client::transactional(broker).commit(300_000, &sink(16)),
            Consume => _ = Client::connect(broker).subscribe("q", 2).receive(2, 0, || {}),
            HttpPublish => broker.transfer("POST", "/api/exchanges/%2F/amq.default/publish", body),
            GetLarge => broker.transfer("POST", "/api/queues/%2F/q/get", body),
            GetSmall => broker.transfer("POST", "/api/queues/%2F/small/get", body),
            ImportLarge | ImportSmall => broker.transfer("POST", "/api/queues/%2F/sink/import", body),
            Export => broker.transfer("GET", "/api/queues/%2F/exported/export", body),
            Browse => broker.transfer("GET", "/api/queues/%2F/q/messages?limit=2", body),
        }
    }
}

pub(crate) fn mixes() {
    let both = [&OVER_AMQP[..], &OVER_HTTP].concat();
    for (name, loads) in [("AMQP", &OVER_AMQP[..]), ("HTTP", &OVER_HTTP), ("AMQP and HTTP", &both)] {
        let broker = Broker::with_flags(json!({}), &["--set=vm_memory_high_watermark.absolute=300MB"]);
        broker.declare("small", json!({}));
        // It stays the same at any scale, or more clients would also each export more.
        broker.declare("exported", json!({}));
        Client::connect(&broker)
            .publish(30, |_, draft| *draft = Draft { body_bytes: 16 * MIB, ..Draft::new("exported") });
        broker.declare("sink", json!({"x-max-length": 3}));
        // Enough for every consumer to get its two, or they would wait for each other.
        Client::connect(&broker).publish(scaled(20).max(30), |_, draft| draft.body_bytes = 16 * MIB);
        Client::connect(&broker)
            .publish(200_000, |_, draft| *draft = Draft { body_bytes: 1000, ..Draft::new("small") });
        let clients: u64 = loads.iter().map(|(_, count)| scaled(*count)).sum();
        let report = probe(&broker, || run(&broker, loads));
        println!("  {clients} {name} clients: {report}, and {} MB resident", broker.resident_peak_mb());
        sleep(Duration::from_secs(15));
        broker.peak_mb();
        println!("  15 s after they have left: {} MB", broker.peak_mb());
    }
}

fn run(broker: &Broker, loads: &[(Load, u64)]) {
    let bodies: Vec<_> = loads.iter().map(|(load, _)| load.body()).collect();
    let end = Instant::now() + RUN_FOR;
    scope(|scope| {
        for ((load, count), body) in loads.iter().zip(&bodies) {
            for _ in 0..scaled(*count) {
                scope.spawn(move || {
                    while Instant::now() < end {
                        load.run_once(broker, body);
                    }
                });
            }
        }
    });
}
