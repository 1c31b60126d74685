//! The `x-move` extension, as any AMQP client can use it.

use serde_json::json;
use weirmq_client::lapin::options::QueueDeclareOptions;
use weirmq_client::lapin::types::{AMQPValue, FieldArray};
use weirmq_client::lapin::{self, Channel};

use crate::harness::*;

async fn declare_move(channel: &Channel, queue: &str, direction: &str) -> lapin::Result<u32> {
    let (passive, arguments) = (QueueDeclareOptions::default().passive(), table([("x-move", text(direction))]));
    Ok(channel.queue_declare(queue.into(), passive, arguments).await?.message_count())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_moved_message_is_not_routed_delayed_copied_or_changed_and_survives_a_crash() {
    let mut server = Server::start();
    server.declare("q", json!({"x-message-deduplication": true}));
    server.declare("other", json!({}));
    let headers = table([
        ("CC", AMQPValue::FieldArray(FieldArray::from(vec![text("other")]))),
        ("x-opt-delivery-delay", AMQPValue::LongInt(3_600_000)),
        ("x-deduplication-header", text("same")),
    ]);
    let properties = persistent().with_headers(headers).with_user_id("somebody".into());
    let channel = server.channel().await;
    assert_eq!(declare_move(&channel, "q", "in").await.unwrap(), u32::MAX);
    for route in [("", "other"), ("no-such-exchange", "key")] {
        assert!(send(&channel, route, b"body", properties.clone()).await.unwrap());
    }
    server.crash();
    assert_eq!((server.count("q"), server.count("other")), (2, 0));
    let channel = server.channel().await;
    for route in [("", "other"), ("no-such-exchange", "key")] {
        let got = take(&channel, "q").await.unwrap();
        assert_eq!(((got.exchange.as_str(), got.routing_key.as_str()), &got.properties), (route, &properties));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_move_into_a_full_queue_is_nacked_and_displaces_nothing() {
    let server = Server::start();
    server.declare("q", json!({"x-max-length": 2}));
    server.publish("q", "first", json!({}));
    let channel = server.channel().await;
    assert_eq!(declare_move(&channel, "q", "in").await.unwrap(), 1);
    assert!(send(&channel, ("", ""), b"second", persistent()).await.unwrap());
    assert!(!send(&channel, ("", ""), b"third", persistent()).await.unwrap());
    assert_eq!(declare_move(&channel, "q", "in").await.unwrap(), 0);
    assert_eq!(server.bodies("q"), ["first", "second"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_move_claims_only_what_its_user_could_have_published() {
    let server = Server::start();
    server.declare("q", json!({}));
    server.add_user("reader", "", "%2F", ["", "", ".*"]);
    server.add_user("mover", "", "%2F", ["", r"^amq\.(default|topic)$", ""]);
    let topics = json!({"exchange": "amq.topic", "write": "^open$", "read": ""});
    server.must("PUT", "/topic-permissions/%2F/mover", topics);
    let reader = server.connect_as("reader:secret", "%2F").await.unwrap();
    let error = declare_move(&confirming(&reader).await, "q", "in").await.unwrap_err().to_string();
    assert!(error.contains("write access to exchange 'amq.default'"), "{error}");

    let mover = server.connect_as("mover:secret", "%2F").await.unwrap();
    for (route, user, refusal) in [
        (("amq.direct", "open"), "mover", "write access to exchange 'amq.direct'"),
        (("amq.topic", "closed"), "mover", "write access to topic 'closed'"),
        (("amq.topic", "open"), "guest", "user_id property set to 'guest'"),
    ] {
        let channel = confirming(&mover).await;
        declare_move(&channel, "q", "in").await.unwrap();
        assert!(send(&channel, ("amq.topic", "open"), b"", persistent()).await.unwrap());
        let error = send(&channel, route, b"", persistent().with_user_id(user.into())).await.unwrap_err().to_string();
        assert!(error.contains(refusal), "{error}");
    }
    assert_eq!(server.count("q"), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_declaration_says_why_it_cannot_move() {
    let server = Server::start();
    server.declare("q", json!({}));
    server.publish("q", "held", json!({}));
    assert_eq!(declare_move(&server.channel().await, "q", "out").await.unwrap(), 1);
    assert!(server.run("queues pause q", "").0);
    let unconfirmed = server.broker().connect().await.unwrap();
    for (channel, queue, direction, refusal) in [
        (server.channel().await, "q", "out", "is paused"),
        (server.channel().await, "q", "up", "x-move must be"),
        (server.channel().await, "none", "in", "NOT_FOUND"),
        (unconfirmed.create_channel().await.unwrap(), "q", "in", "confirm.select"),
    ] {
        let error = declare_move(&channel, queue, direction).await.unwrap_err().to_string();
        assert!(error.contains(refusal), "{error}");
    }
}
