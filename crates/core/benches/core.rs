//! What the codec, routing, a queue and the timers cost per message. All but the codec runs under the broker's lock.

#![allow(missing_docs, reason = "criterion's macro makes a public function")]

use std::hint::black_box;

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use weirmq_core::settings::Subject;
use weirmq_core::{
    Actor, BindingRequest, Broker, ConnectionId, Declaration, Intake, Now, Options, Outgoing, Patterns, Peer, Progress,
    Recovering, User, VhostSpec,
};
use weirmq_wire::{
    Method, PROTOCOL_HEADER, Properties, Short, Table, TableBuf, Value, write_body, write_content_header,
};

const MESSAGES: u64 = 1000;

/// A broker with one connection that consumes from the durable queue `q` without acknowledging.
struct Rig {
    broker: Broker,
    id: ConnectionId,
    intake: Intake,
    now: Now,
    batch: Vec<u8>,
}

impl Rig {
    fn new(topic_bindings: usize) -> Self {
        let (mut broker, arguments) = (Recovering::new(Options::default()).start(Now::default()), Table::default());
        let (hub, [configure, write, read]) = (broker.hub_mut(), [".*"; 3].map(str::to_owned));
        let actor = Actor::system(hub.put_vhost(VhostSpec { name: "/".to_owned(), ..VhostSpec::default() }));
        hub.set_user("u", Some(User::default()));
        hub.set_permission(actor.vhost, "u", Some(Patterns { configure, write, read })).unwrap();
        hub.declare_queue(actor, Declaration { name: "q", durable: true, ..Declaration::default() }).unwrap();
        for key in (0..topic_bindings).map(|number| format!("shop.{number}.*")) {
            hub.bind(
                actor,
                BindingRequest { source: "amq.topic", subject: Subject::Queue, destination: "q", key: &key, arguments },
            )
            .unwrap();
        }
        let (address, mut bytes) = (([127, 0, 0, 1], 1).into(), PROTOCOL_HEADER.to_vec());
        let (id, intake) = broker.connect(Peer { address, local: address, tls: Vec::new(), certified_user: None });
        Method::ConnectionStartOk { client_properties: arguments, mechanism: "PLAIN", response: b"\0u\0", locale: "" }
            .write_frame(&mut bytes, 0);
        Method::ConnectionTuneOk { channel_max: 1, frame_max: 4096, heartbeat: 0 }.write_frame(&mut bytes, 0);
        Method::ConnectionOpen { virtual_host: "/" }.write_frame(&mut bytes, 0);
        Method::ChannelOpen.write_frame(&mut bytes, 1);
        Method::BasicConsume {
            queue: "q",
            consumer_tag: "c",
            no_local: false,
            no_ack: true,
            exclusive: false,
            no_wait: true,
            arguments,
        }
        .write_frame(&mut bytes, 1);
        let (mut rig, mut rest) = (Self { broker, id, intake, now: Now::default(), batch: Vec::new() }, &bytes[..]);
        while !rest.is_empty() {
            rest = &rest[rig.intake.feed(rest)..];
            rig.run();
        }
        rig
    }

    /// Carries out what the intake holds, lets a second pass, and returns what is to be sent.
    fn run(&mut self) -> Vec<Outgoing> {
        let mut sent = Vec::new();
        while self.intake.has_commands() || self.broker.next_wake().now {
            if let Progress::Login(_) = self.broker.receive(self.id, &mut self.intake) {
                self.broker.log_in(self.id, true);
            }
            self.now.wall.0 += 1000;
            self.broker.advance(self.now);
            self.broker.work();
            // Deliveries wait for the sync of their mark, and releases for their own.
            let batch = self.broker.take_batch(&mut self.batch);
            self.broker.synced(batch);
            self.broker.take_woken().for_each(drop);
            sent.push(self.broker.take_outgoing(self.id).0);
        }
        sent
    }
}

/// A `*` in the key stands for each message's number, so that the router cannot reuse its last route.
fn publishes((exchange, key): (&str, &str), properties: Properties<'_>, body_bytes: usize) -> Vec<u8> {
    let (mut bytes, mut encoded) = (Vec::new(), Vec::new());
    properties.encode(&mut encoded);
    for key in (0..MESSAGES).map(|number| key.replace('*', &number.to_string())) {
        let (exchange, routing_key) = (Short(exchange.as_bytes()), Short(key.as_bytes()));
        Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false }.write_frame(&mut bytes, 1);
        write_content_header(&mut bytes, 1, body_bytes, &encoded);
        write_body(&mut bytes, 1, &vec![7; body_bytes], 4096);
    }
    bytes
}

fn per_message(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("per message");
    group.throughput(Throughput::Elements(MESSAGES));
    let (plain, delay) = (Properties::default(), TableBuf::new().with("x-opt-delivery-delay", Value::I32(500)));
    let small = publishes(("", "q"), plain, 16);
    group.bench_function("codec", |bencher| {
        bencher.iter_batched_ref(|| Rig::new(0), |rig| rig.intake.feed(black_box(&small)), BatchSize::SmallInput)
    });
    for (name, topic_bindings, bytes) in [
        ("queue, transient 16 B", 0, small.clone()),
        ("queue, persistent 256 B", 0, publishes(("", "q"), Properties { delivery_mode: Some(2), ..plain }, 256)),
        ("routing, 10,000 topic bindings", 10_000, publishes(("amq.topic", "shop.*.paid"), plain, 16)),
        (
            "timers, schedule and release",
            0,
            publishes(("", "q"), Properties { headers: Some(delay.as_table()), ..plain }, 16),
        ),
    ] {
        let rig = std::cell::RefCell::new(Rig::new(topic_bindings));
        let run = |_| {
            let sent = rig.borrow_mut().run();
            assert!(sent.iter().map(Outgoing::len).sum::<usize>() > 16 * MESSAGES as usize);
            // A connection frees these outside the lock, as criterion does outside the time.
            sent
        };
        group.bench_function(name, |bencher| {
            bencher.iter_batched(|| rig.borrow_mut().intake.feed(&bytes), run, BatchSize::PerIteration)
        });
    }
}

criterion_group!(benches, per_message);
criterion_main!(benches);
