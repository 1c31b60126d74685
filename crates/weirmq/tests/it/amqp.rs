//! AMQP from end to end, with a real client.

use std::io::Write;
use std::net::{Shutdown, TcpStream};

use futures_util::StreamExt;
use serde_json::json;
use weirmq_client::lapin::options::{BasicConsumeOptions, ExchangeDeclareOptions, QueueDeclareOptions};
use weirmq_client::lapin::types::AMQPValue;
use weirmq_client::lapin::{BasicProperties, ExchangeKind};
use weirmq_wire::{Method, Properties, Short, TableBuf, Value, write_content_header};

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn confirmed_messages_survive_a_kill_in_order_also_beyond_the_memory_budget() {
    let mut server = Server::start();
    server.declare("q", json!({}));
    fill(&server.channel().await, ("", "q"), 600, 60_000).await;
    server.crash();
    let channel = server.channel().await;
    let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let consumer = channel.basic_consume("q".into(), "".into(), options, Default::default()).await.unwrap();
    let numbers = consumer
        .take(600)
        .map(|delivery| str::from_utf8(&delivery.unwrap().data).unwrap().trim().parse::<usize>().unwrap());
    assert_eq!(numbers.collect::<Vec<usize>>().await, (0..600).collect::<Vec<_>>());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_body_and_its_properties_arrive_unchanged() {
    let server = Server::start();
    server.declare("q", json!({}));
    let (channel, body) =
        (server.channel().await, (0..3_000_000u32).map(|index| (index % 251) as u8).collect::<Vec<_>>());
    let headers =
        table([("small", AMQPValue::ShortShortInt(-3)), ("when", AMQPValue::Timestamp(7)), ("none", AMQPValue::Void)]);
    let properties = persistent().with_headers(headers).with_correlation_id("c".into());
    assert!(send(&channel, ("", "q"), &body, properties.clone()).await.unwrap());
    let delivery = take(&channel, "q").await.unwrap();
    assert!(delivery.data == body && delivery.properties == properties);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delay_through_a_non_durable_exchange_survives_a_kill() {
    let mut server = Server::start();
    server.declare("q", json!({}));
    let (channel, kind) = (server.channel().await, ExchangeKind::Custom("x-delayed-message".into()));
    channel
        .exchange_declare(
            "later".into(),
            kind,
            ExchangeDeclareOptions::default(),
            table([("x-delayed-type", text("topic"))]),
        )
        .await
        .unwrap();
    channel
        .queue_bind("q".into(), "later".into(), "order.*".into(), Default::default(), Default::default())
        .await
        .unwrap();
    let began = std::time::Instant::now();
    let properties = persistent().with_headers(table([("x-delay", AMQPValue::LongInt(700))]));
    assert!(send(&channel, ("later", "order.7"), b"", properties).await.unwrap());
    server.crash();
    eventually(|| (server.count("q") == 1).then_some(()));
    assert!(began.elapsed().as_millis() >= 700);
    let delivery = take(&server.channel().await, "q").await.unwrap();
    assert_eq!(delivery.properties.headers(), &Some(table([("x-delay", AMQPValue::LongInt(-700))])));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_exclusive_queue_is_locked_and_goes_with_its_connection() {
    let server = Server::start();
    let owner = server.broker().connect().await.unwrap();
    let options = QueueDeclareOptions { exclusive: true, ..Default::default() };
    let channel = confirming(&owner).await;
    channel.queue_declare("mine".into(), options, Default::default()).await.unwrap();
    let error = server.channel().await.queue_purge("mine".into(), Default::default()).await.unwrap_err();
    assert!(error.to_string().contains("RESOURCE_LOCKED"), "{error}");
    owner.close(200, "OK".into()).await.unwrap();
    assert_eq!(server.get("/queues"), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_direct_reply_finds_its_requester() {
    let server = Server::start();
    server.declare("requests", json!({}));
    let (asking, answering) = (server.channel().await, server.channel().await);
    let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
    let mut replies =
        asking.basic_consume("amq.rabbitmq.reply-to".into(), "".into(), options, Default::default()).await.unwrap();
    send(&asking, ("", "requests"), b"", BasicProperties::default().with_reply_to("amq.rabbitmq.reply-to".into()))
        .await
        .unwrap();
    let request = take(&answering, "requests").await.unwrap();
    send(&answering, ("", request.properties.reply_to().as_ref().unwrap().as_str()), b"pong", Default::default())
        .await
        .unwrap();
    assert_eq!(replies.next().await.unwrap().unwrap().data, b"pong");
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_exchange_routes_and_the_alternate_takes_the_rest() {
    let server = Server::start();
    ["hit", "rest"].iter().for_each(|queue| server.declare(queue, json!({})));
    server.must("POST", "/bindings/%2F/e/amq.fanout/q/rest", json!({}));
    let channel = server.channel().await;
    let cases = [("direct", "a.b", json!({})), ("topic", "#.b", json!({})), ("headers", "", json!({"key": "a.b"}))];
    for (kind, key, arguments) in cases {
        server.must(
            "PUT",
            &format!("/exchanges/%2F/{kind}"),
            json!({"type": kind, "arguments": {"alternate-exchange": "amq.fanout"}}),
        );
        server.must(
            "POST",
            &format!("/bindings/%2F/e/{kind}/q/hit"),
            json!({"routing_key": key, "arguments": arguments}),
        );
        for key in ["a.b", "c"] {
            send(&channel, (kind, key), key.as_bytes(), persistent().with_headers(table([("key", text(key))])))
                .await
                .unwrap();
        }
    }
    assert_eq!([server.bodies("hit"), server.bodies("rest")], [["a.b"; 3], ["c"; 3]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn publishes_that_wait_for_their_ids_count_though_the_client_has_hung_up() {
    let server = Server::start();
    server.declare("q", json!({"x-message-deduplication": true}));
    server.publish("q", "", json!({"x-deduplication-header": 0}));
    // These bring checkpoints. The first leaves that id on disk alone, so every later one is looked up.
    server.declare("filler", json!({}));
    fill(&server.channel().await, ("", "filler"), 1000, 60_000).await;

    let mut bytes = handshake(0);
    Method::ChannelOpen.write_frame(&mut bytes, 1);
    for id in 0..100 {
        let (headers, mut properties) = (TableBuf::new().with("x-deduplication-header", Value::I64(id)), Vec::new());
        Properties { headers: Some(headers.as_table()), ..Properties::default() }.encode(&mut properties);
        Method::BasicPublish { exchange: Short(b""), routing_key: Short(b"q"), mandatory: false, immediate: false }
            .write_frame(&mut bytes, 1);
        write_content_header(&mut bytes, 1, 0, &properties);
    }
    let mut stream = TcpStream::connect(server.address("amqp")).unwrap();
    stream.write_all(&bytes).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    std::io::copy(&mut stream, &mut std::io::sink()).unwrap();
    assert_eq!(server.count("q"), 100);
}
