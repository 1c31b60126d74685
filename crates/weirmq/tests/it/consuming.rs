//! A consumer that a test steps through its deliveries, and headers written as JSON.

use std::time::Duration;

use futures_util::StreamExt;
use serde_json::{Value, json};
use weirmq_client::lapin::message::Delivery;
use weirmq_client::lapin::options::{BasicNackOptions, QueueDeclareOptions};
use weirmq_client::lapin::types::{AMQPValue, FieldTable};
use weirmq_client::lapin::{self, BasicProperties, Channel, Consumer};

use crate::harness::*;

/// Keys and ids that a path, a terminal or a parser might trip over.
pub(crate) const AWKWARD: [&str; 6] =
    ["a/b", " two words ", "订单-é", "line\nbreak\u{1b}[31m\0", "100%?#&=+", "<b>\"'"];

fn field(value: &Value) -> AMQPValue {
    match value {
        Value::String(string) => text(string),
        Value::Bool(flag) => AMQPValue::Boolean(*flag),
        Value::Array(items) => AMQPValue::FieldArray(items.iter().map(field).collect::<Vec<_>>().into()),
        number => AMQPValue::LongLongInt(number.as_i64().unwrap()),
    }
}

pub(crate) fn fields(object: Value) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in object.as_object().unwrap() {
        table.insert(name.as_str().into(), field(value));
    }
    table
}

pub(crate) fn with_headers(headers: Value) -> BasicProperties {
    persistent().with_headers(fields(headers))
}

/// A header that is text or an integer. It is null if there is none.
pub(crate) fn header(delivery: &Delivery, name: &str) -> Value {
    match delivery.properties.headers().as_ref().and_then(|headers| headers.inner().get(name)) {
        None => Value::Null,
        Some(AMQPValue::LongString(string)) => string.to_string().into(),
        Some(AMQPValue::LongLongInt(number)) => (*number).into(),
        Some(AMQPValue::LongInt(number)) => (*number).into(),
        Some(other) => format!("{other:?}").into(),
    }
}

pub(crate) fn body(delivery: &Delivery) -> String {
    str::from_utf8(&delivery.data).unwrap().trim().to_owned()
}

/// One field of each item of a list, whatever its type.
pub(crate) fn each(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// Some fields of an object, as a list.
pub(crate) fn pick<const N: usize>(object: &Value, fields: [&str; N]) -> Value {
    fields.iter().map(|field| object[field].clone()).collect()
}

/// Publishes over HTTP, and returns the details.
#[track_caller]
pub(crate) fn post(server: &Server, (exchange, key): (&str, &str), payload: &str, properties: Value) -> Value {
    let message =
        json!({"routing_key": key, "payload": payload, "payload_encoding": "string", "properties": properties});
    server.must("POST", &format!("/exchanges/%2F/{exchange}/publish?details=true"), message)
}

#[track_caller]
pub(crate) fn assert_406<T>(result: lapin::Result<T>, named: &str) {
    let error = result.map(drop).expect_err(named).to_string();
    assert!(error.contains("PRECONDITION_FAILED") && error.contains(named), "{named}: {error}");
}

pub(crate) async fn declare_over_amqp(server: &Server, queue: &str, arguments: Value) -> lapin::Result<()> {
    let options = QueueDeclareOptions { durable: true, ..Default::default() };
    server.channel().await.queue_declare(queue.into(), options, fields(arguments)).await.map(drop)
}

/// Waits until the diagnosis of a queue has this cause.
#[track_caller]
pub(crate) fn await_cause(server: &Server, queue: &str, cause: &str) -> Value {
    eventually(|| Some(server.get(&format!("/queues/%2F/{queue}/diagnosis"))).filter(|found| found["cause"] == cause))
}

pub(crate) struct Subscriber {
    pub(crate) channel: Channel,
    consumer: Consumer,
}

impl Subscriber {
    pub(crate) async fn start(server: &Server, queue: &str, prefetch: u16) -> Self {
        Self::with_arguments(server, queue, prefetch, json!({})).await.unwrap()
    }

    /// Of a stream.
    pub(crate) async fn from(server: &Server, stream: &str, offset: Value) -> Self {
        Self::with_arguments(server, stream, 100, json!({"x-stream-offset": offset})).await.unwrap()
    }

    pub(crate) async fn with_arguments(
        server: &Server,
        queue: &str,
        prefetch: u16,
        given: Value,
    ) -> lapin::Result<Self> {
        Self::on(server.channel().await, queue, prefetch, fields(given)).await
    }

    /// Its consumer tag is `tag`.
    pub(crate) async fn on(channel: Channel, queue: &str, prefetch: u16, given: FieldTable) -> lapin::Result<Self> {
        channel.basic_qos(prefetch, Default::default()).await?;
        let consumer = channel.basic_consume(queue.into(), "tag".into(), Default::default(), given).await?;
        Ok(Self { channel, consumer })
    }

    pub(crate) async fn next(&mut self) -> Delivery {
        tokio::time::timeout(PATIENCE, self.consumer.next()).await.expect("nothing is delivered").unwrap().unwrap()
    }

    pub(crate) async fn ack_next(&mut self) -> Delivery {
        let delivery = self.next().await;
        delivery.ack(Default::default()).await.unwrap();
        delivery
    }

    /// Acknowledges so many deliveries, and returns their bodies.
    pub(crate) async fn finish(&mut self, count: usize) -> Vec<String> {
        let mut bodies = Vec::new();
        for _ in 0..count {
            bodies.push(body(&self.ack_next().await));
        }
        bodies
    }

    /// A slow machine can only make this pass.
    pub(crate) async fn assert_quiet(&mut self) {
        if let Ok(delivery) = tokio::time::timeout(Duration::from_millis(300), self.consumer.next()).await {
            panic!("{:?} is delivered", delivery.map(|delivery| delivery.map(|delivery| body(&delivery))));
        }
    }

    /// Asks for a wait, and returns the delivery.
    pub(crate) async fn retry_after(&self, delivery: &Delivery, scope: &str, wait_ms: u64) {
        let request = with_headers(json!({"x-delivery-tag": delivery.delivery_tag, "x-retry-after": wait_ms}));
        assert!(send(&self.channel, ("amq.retry-after", scope), b"", request).await.unwrap());
        put_back(delivery).await;
    }
}

pub(crate) async fn put_back(delivery: &Delivery) {
    delivery.nack(BasicNackOptions { requeue: true, multiple: false }).await.unwrap();
}

/// Publishes messages whose tenant, in the header `t`, is the first letter of their body.
#[track_caller]
pub(crate) fn publish_tenants(server: &Server, queue: &str, bodies: &str) {
    for body in bodies.split(' ') {
        server.publish(queue, body, json!({"t": &body[..1]}));
    }
}

/// The arguments of a queue that is fair by the header `t`.
pub(crate) fn fair(mut more: Value) -> Value {
    more["x-fairness-key"] = "header:t".into();
    more
}

pub(crate) fn stream(mut more: Value) -> Value {
    more["x-queue-type"] = "stream".into();
    more
}
