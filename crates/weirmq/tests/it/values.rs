//! Values keep their types and digits, doubtful names are pointed out, and refusals can be told apart by code.

use serde_json::{Value, json};
use weirmq_client::lapin::options::QueueDeclareOptions;
use weirmq_client::lapin::types::{AMQPValue, DecimalValue};

use crate::harness::*;

fn message(headers: Value) -> Value {
    json!({"routing_key": "q", "payload": "", "payload_encoding": "string", "properties": {"headers": headers}})
}

#[tokio::test(flavor = "multi_thread")]
async fn typed_values_arrive_and_show_as_they_are() {
    let server = Server::start();
    server.must(
        "PUT",
        "/queues/%2F/q?typed=true",
        json!({"arguments": {"x-max-length": {"i32": "9"}, "v": {"text": "1.10"}}}),
    );
    assert_eq!(
        server.get("/queues/%2F/q")["arguments"],
        json!({"x-max-length": 9, "v": "1.10", "x-queue-type": "classic"})
    );
    let typed =
        json!({"id": {"i64": "1790000000000041234"}, "price": {"decimal": "1.10"}, "version": {"text": "1.10"}});
    server.must("POST", "/exchanges/%2F/amq.default/publish?typed=true", message(typed));
    let shown = |query: &str| {
        server.get(&format!("/queues/%2F/q/messages?{query}"))["items"][0]["properties"]["headers"].clone()
    };
    let id = 1_790_000_000_000_041_234_i64;
    assert_eq!(
        shown("typed=true"),
        json!({"id": {"i64": id}, "price": {"decimal": [2, 110]}, "version": {"text": "1.10"}})
    );
    assert_eq!(
        json!([shown(&format!("header=id%3D{id}"))["id"], shown(&format!("header=id%3D{}", id + 1))]),
        json!([id, null])
    );
    let price = AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 110 });
    let headers = table([("id", AMQPValue::LongLongInt(id)), ("price", price), ("version", text("1.10"))]);
    assert_eq!(take(&server.channel().await, "q").await.unwrap().properties.headers(), &Some(headers));
    assert!(server.run("publish q x -H x-schedule-id=1001 -H x-opt-delivery-delay=3600000", "").0);
    assert_eq!(server.get("/scheduled/%2F/amq.default/1001")["id"], "1001");
}

#[test]
fn the_table_gives_types_and_names_that_only_look_right_are_pointed_out() {
    let server = Server::start();
    let table = server.get("/settings")["items"].take();
    let row = |name: &str| {
        let row = table.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
        json!([row["subject"], row["policy_key"], row["type"], row["min"]])
    };
    assert_eq!(row("x-message-ttl"), json!(["queue", "message-ttl", "milliseconds", 0]));
    assert_eq!(row("x-max-priority"), json!(["queue", null, "integer", 0]));
    assert_eq!(row("x-schedule-id"), json!(["message", null, "text", null]));
    for (subject, key, suggestion) in [
        ("queue", "x-message-tll", json!("x-message-ttl")),
        ("queue", "message-ttl", json!("x-message-ttl")),
        ("queue", "X_MAX_LENGTH", json!("x-max-length")),
        ("exchange", "x-alternate-exchange", json!("alternate-exchange")),
        ("policy", "x-max-length", json!("max-length")),
        ("message", "x-shedule-id", json!("x-schedule-id")),
        ("binding", "x-mach", json!("x-match")),
        ("queue", "x-message-ttl", json!(null)),
        ("queue", "x-team", json!(null)),
        ("policy", "x-cache-ttl", json!(null)),
        ("message", "delay", json!(null)),
    ] {
        let warnings = &server.get(&format!("/check-names?subject={subject}&keys={key}"))["warnings"];
        assert_eq!(warnings[0]["params"]["suggestion"], suggestion, "{key}");
    }
    let (succeeded, _, notes) = server.run("queues declare q\u{a0} --arg x-message-tll=5", "");
    assert!(succeeded && notes.contains("ends with a space") && notes.contains(r#"mean "x-message-ttl""#), "{notes}");
    assert_eq!(
        column(&server.get("/queues/%2F/q%C2%A0/settings")["warnings"], "code"),
        ["surrounding_space", "near_miss"]
    );
}

/// The codes rest on the wording of the refusals, so each is provoked here.
#[tokio::test(flavor = "multi_thread")]
async fn refusals_carry_a_code_and_the_values_in_them() {
    let server = Server::with_config("max_message_size = 100\nvhost_max = 2");
    server.declare("q", json!({"x-max-length": 1, "x-overflow": "reject-publish"}));
    server.publish("q", "", json!({}));
    server.publish("q", "", json!({"x-opt-delivery-delay": 3_600_000, "x-schedule-id": "a"}));
    server.must("PUT", "/exchanges/%2F/hash", json!({"type": "x-consistent-hash"}));
    server.must("POST", "/bindings/%2F/e/hash/q/q", json!({"routing_key": "1"}));
    server.must("PUT", "/vhosts/small", json!({}));
    server.must("PUT", "/vhost-limits/small/max-queues", json!({"value": 0}));
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    let channel = server.channel().await;
    channel.queue_declare("own".into(), exclusive, Default::default()).await.unwrap();
    let declare = |arguments| ("PUT /queues/%2F/new".to_owned(), json!({"arguments": arguments}));
    let policy =
        |pattern: &str, keys| ("PUT /policies/%2F/p".to_owned(), json!({"pattern": pattern, "definition": keys}));
    let publish = |query: &str, body| (format!("POST /exchanges/%2F/amq.default/publish{query}"), body);
    let altered = |field: &str, value: Value| {
        let mut body = message(json!({"x-schedule-id": "a"}));
        body[field] = value;
        body
    };
    let plain = |request: &str| (request.to_owned(), json!({}));
    let long = "n".repeat(256);
    for ((request, body), code, params) in [
        (
            declare(json!({"x-rate-limit": "fast"})),
            "must_be_positive",
            json!({"name": "x-rate-limit", "got": "\"fast\""}),
        ),
        (declare(json!({"x-max-length": -1})), "must_be_at_least", json!({"min": "0", "got": "-1"})),
        (declare(json!({"x-max-priority": 256})), "must_be_in_range", json!({"min": "0", "max": "255"})),
        (declare(json!({"x-rate-group": 1})), "must_be_text", json!({"name": "x-rate-group"})),
        (declare(json!({"x-queue-mode": "x"})), "must_be_one_of", json!({"choices": "default, lazy"})),
        (declare(json!({"x-ordering-key": "x"})), "must_be_ordering_key", json!({"name": "x-ordering-key"})),
        (
            declare(json!({"x-ordering-key": "routing-key", "x-max-priority": 1})),
            "ordering_key_with_priorities",
            json!({}),
        ),
        (declare(json!({"x-delayed-retry-max": 1, "x-delayed-retry-min": 2})), "retry_max_below_min", json!({})),
        (publish("", message(json!({"CC": 1}))), "must_be_routing_keys", json!({"name": "CC"})),
        (publish("", altered("properties", json!({"expiration": "x"}))), "bad_expiration", json!({"got": "x"})),
        (publish("", altered("routing_key", json!(long))), "too_long", json!({"name": "routing_key", "limit": "255"})),
        (plain("PUT /vhosts/third"), "total_limit", json!({"limit": "2"})),
        (plain("GET /queues/%2F/q/messages?cursor=x"), "bad_cursor", json!({})),
        (declare(json!({"x-queue-type": "stream"})), "invalid_queue_property", json!({"property": "non-durable"})),
        (declare(json!({"x-queue-type": "quorum"})), "invalid_queue_property", json!({"property": "non-durable"})),
        (declare(json!({"x-dead-letter-routing-key": "k"})), "dead_letter_key_without_exchange", json!({})),
        (
            policy("q", json!({"single-active-consumer": 1})),
            "must_be_boolean",
            json!({"name": "single-active-consumer"}),
        ),
        (policy("q", json!({"message-tll": 1})), "unknown_setting", json!({"name": "message-tll"})),
        (policy("q", json!({})), "empty_policy", json!({})),
        (policy("(", json!({"max-length": 1})), "bad_pattern", json!({"pattern": "("})),
        (publish("", message(json!({}))), "queue_full", json!({})),
        (
            publish("", message(json!({"x-schedule-id": 1001}))),
            "must_be_text",
            json!({"name": "x-schedule-id", "got": "1001"}),
        ),
        (publish("", message(json!({"x-opt-delivery-delay": "x"}))), "must_be_duration", json!({})),
        (publish("", message(json!({"x-opt-delivery-delay": i64::MAX}))), "too_far_ahead", json!({})),
        (publish("", message(json!({"n": u64::MAX}))), "invalid_value", json!({"name": "n"})),
        (publish("?typed=true", message(json!({"n": {"u8": "256"}}))), "invalid_value", json!({"name": "n"})),
        (
            publish("", altered("routing_key", json!("other"))),
            "id_has_other_key",
            json!({"id": "a", "routing_key": "q"}),
        ),
        (publish("", altered("payload", json!(long))), "message_too_large", json!({"size": "256", "limit": "100"})),
        (("POST /exchanges/%2F/amq.rabbitmq.trace/publish".into(), message(json!({}))), "internal_exchange", json!({})),
        (("PUT /exchanges/%2F/e".into(), json!({"type": "odd"})), "unknown_exchange_type", json!({"type": "odd"})),
        (("PUT /exchanges/%2F/e".into(), json!({"type": "x-delayed-message"})), "bad_delayed_type", json!({})),
        (
            ("PUT /queues/%2F/q/settings".into(), json!({"rate-limit": 0})),
            "must_be_positive",
            json!({"name": "rate-limit"}),
        ),
        (("PUT /queues/%2F/q/settings".into(), json!({"expires": 1})), "not_overridable", json!({"name": "expires"})),
        (("POST /queues/%2F/q/import".into(), message(json!({}))), "no_room", json!({"name": "q", "count": "1"})),
        (
            ("POST /queues/%2F/q/replay".into(), json!({"to": "it's"})),
            "not_found",
            json!({"kind": "queue", "name": "it's"}),
        ),
        (
            plain("PUT /queues/%2F/q"),
            "inequivalent",
            json!({"name": "durable", "received": "'false'", "current": "'true'"}),
        ),
        (plain("PUT /queues/%2F/amq.q"), "reserved_name", json!({"kind": "queue", "name": "amq.q"})),
        (plain(&format!("PUT /queues/%2F/{long}")), "name_too_long", json!({"name": long})),
        (plain("PUT /queues/small/q"), "queue_limit", json!({"vhost": "small", "limit": "0"})),
        (plain("GET /queues/%2F/own/messages"), "exclusive_queue", json!({"name": "own"})),
        (plain("GET /messages/%2F?cursor=x"), "bad_cursor", json!({})),
        (plain("POST /bindings/%2F/e/hash/q/q"), "bad_binding_weight", json!({})),
        (plain("DELETE /exchanges/%2F/hash?if-unused=true"), "in_use", json!({"kind": "exchange", "name": "hash"})),
        (plain("DELETE /exchanges/%2F/amq.topic"), "system_exchange", json!({"name": "amq.topic"})),
        (plain("DELETE /exchanges/%2F/amq.default"), "default_exchange", json!({})),
    ] {
        let (method, path) = request.split_once(' ').unwrap();
        let answer = server.api(method, path, if method == "GET" { Value::Null } else { body }).1;
        assert_eq!(answer["code"], code, "{answer}");
        for (name, value) in params.as_object().unwrap() {
            assert_eq!(&answer["params"][name], value, "{answer}");
        }
    }
    server.add_user("ann", "management", "%2F", ["^$"; 3]);
    let refused = server.api_as("ann:secret", "DELETE", "/queues/%2F/q", Value::Null).1;
    assert_eq!(refused["params"], json!({"right": "configure", "kind": "queue", "name": "q", "user": "ann"}));
}
