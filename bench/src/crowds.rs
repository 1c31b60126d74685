//! Many of one thing: what they take in memory, and what a command on all of them does to another queue.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use weirmq_wire::{TableBuf, Value};

use crate::broker::Broker;
use crate::client::{Client, Draft};
use crate::scaled;
use crate::stalls::{probe, until};

/// Declares the queues `tenant0.0`, `tenant1.1` and so on for 200 tenants, and binds them to `amq.fanout`.
fn fan_out(client: &mut Client, count: u64, arguments: &TableBuf) {
    for name in (0..count).map(|number| format!("tenant{}.{number}", number % 200)) {
        client.declare(&name, false, arguments);
        client.bind(&name, "amq.fanout", &TableBuf::new());
    }
    client.finish();
}

fn to_fanout(_: u64, draft: &mut Draft) {
    draft.exchange = "amq.fanout";
}

pub(crate) fn quiet_queues() {
    // At ten times the scale, the fanout is over the default limit.
    let (mut broker, count) = (Broker::with_flags(json!({}), &["--set=routing_cost_limit=2000000"]), scaled(100_000));
    let mut client = Client::connect(&broker);
    let fill_one_queue = |client: &mut Client| {
        let before = broker.cpu_time();
        client.publish(1_000_000, |_, _| {});
        broker.api("DELETE", "/queues/%2F/q/contents", json!({}));
        (broker.cpu_time() - before).as_secs_f64()
    };
    let alone = fill_one_queue(&mut client);
    println!("  declaring {count}: {}", probe(&broker, || fan_out(&mut client, count, &TableBuf::new())));
    let reach_all = |broker: &Broker| {
        probe(broker, || {
            Client::connect(broker).publish(1, to_fanout);
            sleep(Duration::from_secs(3));
        })
    };
    println!("  one message to all, and its checkpoint: {}", reach_all(&broker));
    let beside = fill_one_queue(&mut client);
    println!("  a busy queue beside them: {:.2} times the CPU, {} MB", beside / alone, broker.peak_mb());
    println!("  after kill -9: serves in {:.2?}, {} MB", broker.restart("-KILL"), broker.peak_mb());
    println!("  a second message to all: {}", reach_all(&broker));
    let delete = || _ = broker.api("DELETE", "/exchanges/%2F/wide", json!({}));
    broker.api("PUT", "/exchanges/%2F/wide", json!({"type": "fanout"}));
    let mut client = Client::connect(&broker);
    for number in 0..count {
        client.bind(&format!("tenant{}.{number}", number % 200), "wide", &TableBuf::new());
    }
    client.finish();
    println!("  deleting an exchange that leads to all: {}", probe(&broker, delete));
}

pub(crate) fn policies() {
    let (mut broker, count) = (Broker::start(json!({})), scaled(30_000));
    fan_out(&mut Client::connect(&broker), count, &TableBuf::new());
    let policy = |tenant| {
        let (name, pattern) = (format!("p{tenant}"), format!("^tenant{tenant}\\."));
        json!({"name": name, "pattern": pattern, "definition": {"max-length": 9}})
    };
    let policies: Vec<_> = (0..scaled(200)).map(policy).collect();
    let import = || _ = broker.api("POST", "/definitions/%2F", json!({"policies": policies}));
    println!("  {} policies over {count} queues: {}", policies.len(), probe(&broker, import));
    let group = json!({"pattern": "^tenant", "priority": 1, "definition": {"rate-limit": 100, "rate-group": "all"}});
    println!("  all into one rate group: {}", probe(&broker, || _ = broker.api("PUT", "/policies/%2F/group", group)));
    println!("  after kill -9: serves in {:.2?}", broker.restart("-KILL"));
}

/// Each with patterns of their own.
pub(crate) fn users() {
    let (mut broker, count) = (Broker::start(json!({})), scaled(20_000));
    let user = |number| json!({"name": format!("user{number}"), "password_hash": "", "tags": []});
    let permission = |number| {
        let (own, shared) = (format!("^user{number}\\."), format!("^(amq\\.gen.*|user{number}\\..*)$"));
        json!({"vhost": "v", "user": format!("user{number}"), "configure": own, "write": shared, "read": shared})
    };
    let (users, permissions): (Vec<_>, Vec<_>) = (0..count).map(|number| (user(number), permission(number))).unzip();
    let file = json!({"vhosts": [{"name": "v"}], "users": users, "permissions": permissions});
    println!("  importing {count}: {}", probe(&broker, || _ = broker.api("POST", "/definitions", file)));
    println!("  after kill -9: serves in {:.2?}, {} MB", broker.restart("-KILL"), broker.peak_mb());
    println!("  deleting their vhost: {}", probe(&broker, || _ = broker.api("DELETE", "/vhosts/v", json!({}))));
}

pub(crate) fn expiring_queues() {
    let (broker, count) = (Broker::with_flags(json!({}), &["--set=routing_cost_limit=2000000"]), scaled(100_000));
    let mut client = Client::connect(&broker);
    let arguments = TableBuf::new().with("x-dead-letter-exchange", "").with("x-dead-letter-routing-key", "q");
    fan_out(&mut client, count, &arguments.with("x-message-ttl", Value::I64(5000)));
    client.publish(1, to_fanout);
    sleep(Duration::from_secs(3));
    let expire = || until(|| broker.count("q", "messages") == count);
    println!("  a dead letter from each of {count} at once: {}", probe(&broker, expire));
}

pub(crate) fn topic_bindings() {
    let (broker, count) = (Broker::start(json!({})), scaled(100_000));
    let mut client = Client::connect(&broker);
    let bind = || {
        for tenant in 0..count {
            client.bind_key("q", "amq.topic", &format!("tenant{tenant}.a.b.c.d.e.f.g.h.#"), &TableBuf::new());
        }
        client.finish();
    };
    println!("  {count} patterns of ten words: {}", probe(&broker, bind));
    println!("  deleting their queue: {}", probe(&broker, || _ = broker.api("DELETE", "/queues/%2F/q", json!({}))));
}

pub(crate) fn header_bindings() {
    let (broker, count) = (Broker::start(json!({})), scaled(100_000));
    let headers = |tenant: u64| TableBuf::new().with("kind", "order").with("tenant", Value::I64(tenant as i64));
    let mut client = Client::connect(&broker);
    for tenant in 0..count {
        client.bind("q", "amq.headers", &headers(tenant));
    }
    client.finish();
    let through_them = |number, draft: &mut Draft| {
        draft.exchange = "amq.headers";
        draft.headers = headers(number % count);
    };
    println!(
        "  {count} messages through {count} bindings: {}",
        probe(&broker, || _ = client.publish(count, through_them))
    );
    println!("  deleting their queue: {}", probe(&broker, || _ = broker.api("DELETE", "/queues/%2F/q", json!({}))));
}

pub(crate) fn leaving() {
    let (broker, count) = (Broker::start(json!({})), scaled(100_000));
    Client::connect(&broker).publish(count, |_, _| {});
    let mut client = Client::connect(&broker);
    client.subscribe("q", 1);
    for _ in 1..count.min(100_000) {
        client.add_consumer("q");
    }
    client.finish();
    let leave = || {
        drop(client);
        until(|| broker.count("q", "consumers") + broker.count("q", "messages_unacknowledged") == 0);
    };
    println!("  a connection drops with {} busy consumers: {}", count.min(100_000), probe(&broker, leave));

    let mut client = Client::connect(&broker);
    for number in 0..count {
        client.declare(&number.to_string(), true, &TableBuf::new());
    }
    client.finish();
    let last = format!("/api/queues/%2F/{}", count - 1);
    let leave = || {
        drop(client);
        until(|| broker.request(Some("guest:guest"), "GET", &last, &json!({})).contains("Not Found"));
    };
    println!("  one with {count} exclusive queues: {}", probe(&broker, leave));
}

/// The largest that the default limit allows.
pub(crate) fn transactions() {
    let broker = Broker::start(json!({}));
    let mut client = Client::transactional(&broker);
    fan_out(&mut client, 100, &TableBuf::new());
    let small = |exchange| Draft { exchange, body_bytes: 16, ..Draft::new("q") };
    println!("  500,000 to one queue: {}", probe(&broker, || client.commit(500_000, &small(""))));
    println!("  5,000 to 100 queues: {}", probe(&broker, || client.commit(5000, &small("amq.fanout"))));
    let large = Draft { body_bytes: 1 << 20, ..Draft::new("q") };
    println!("  200 of 1 MiB: {}", probe(&broker, || client.commit(200, &large)));
}

pub(crate) fn wide_fanout() {
    let (broker, count) = (Broker::start(json!({})), scaled(40_000));
    let mut client = Client::connect(&broker);
    fan_out(&mut client, 2000, &TableBuf::new());
    println!("  {count} to 2,000 unread queues: {}", probe(&broker, || _ = client.publish(count, to_fanout)));

    let broker = Broker::start(json!({}));
    let mut client = Client::connect(&broker);
    fan_out(&mut client, 50, &TableBuf::new().with("x-message-deduplication", Value::Bool(true)));
    let with_id = |number: u64, draft: &mut Draft| {
        draft.header("x-deduplication-header", Value::I64(number as i64)).exchange = "amq.fanout";
    };
    println!("  {count} to 50 deduplicating queues: {}", probe(&broker, || _ = client.publish(count, with_id)));
}

pub(crate) fn priorities() {
    let (broker, count) = (Broker::start(json!({})), scaled(3000));
    let mut client = Client::connect(&broker);
    fan_out(&mut client, count, &TableBuf::new().with("x-max-priority", Value::I64(255)));
    client.publish(1, |_, draft| {
        draft.exchange = "amq.fanout";
        draft.priority = Some(255);
    });
    println!("  {count} queues with a message of priority 255: {} MB", broker.peak_mb());
}

/// An ordered queue in which every key waits to retry.
pub(crate) fn failed_handler() {
    let broker = Broker::start(json!({"x-ordering-key": "header:device", "x-delayed-retry-min": 600_000}));
    let (keys, count) = (100_000, scaled(5_000_000).max(100_000));
    let mut client = Client::connect(&broker);
    client.publish(count, |number, draft| _ = draft.header("device", Value::I64((number % keys) as i64)));
    let fail_all = || {
        client.subscribe("q", 1000).requeue(keys);
        sleep(Duration::from_secs(10));
    };
    println!("  {count} behind {keys} keys: {}", probe(&broker, fail_all));
    println!("  purging them: {}", probe(&broker, || _ = broker.api("DELETE", "/queues/%2F/q/contents", json!({}))));
}
