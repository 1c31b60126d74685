//! RabbitMQ's management API.

use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn changes_answer_with_rabbitmqs_status_codes() {
    let server = Server::start();
    let queue = "/queues/%2F/q";
    for (method, path, body, status) in [
        ("PUT", queue, json!({"durable": true}), 201),
        ("PUT", queue, json!({"durable": "true"}), 204),
        ("PUT", queue, json!({"durable": false}), 400),
        ("PUT", "/queues/%2F/bad", json!({"arguments": {"x-message-ttl": "soon"}}), 400),
        ("PUT", "/queues/%2F/amq.q", json!({}), 401),
        ("PUT", "/queues/nowhere/q", json!({}), 404),
        ("PUT", "/exchanges/%2F/e", json!({"type": "nonsense"}), 400),
        ("POST", "/bindings/%2F/e/amq.topic/q/missing", json!({}), 404),
        ("PUT", "/policies/%2F/p", json!({"pattern": "(", "definition": {"max-length": 1}}), 400),
        ("PUT", "/policies/%2F/p", json!({"pattern": "q", "definition": {"ha-mode": "all"}}), 400),
        ("PUT", "/permissions/%2F/nobody", json!({"configure": "", "write": "", "read": ""}), 400),
        ("PATCH", queue, json!({}), 405),
        ("DELETE", queue, Value::Null, 204),
        ("DELETE", queue, Value::Null, 404),
    ] {
        assert_eq!(server.api(method, path, body).0, status, "{method} {path}");
    }
}

#[test]
fn lists_are_filtered_sorted_paged_and_cut_to_columns() {
    let server = Server::start();
    for (name, count) in [("jobs.a", 1), ("jobs.b", 3), ("JOBS.c", 2), ("other", 9)] {
        server.declare(name, json!({}));
        (0..count).for_each(|_| server.publish(name, "x", json!({})));
    }
    let page = server.get(
        "/queues/?page=1&page_size=2&name=%5Ejobs&use_regex=true&sort=messages&sort_reverse=true\
         &columns=name,message_stats.publish",
    );
    let items = json!([
        {"name": "jobs.b", "message_stats": {"publish": 3}},
        {"name": "JOBS.c", "message_stats": {"publish": 2}},
    ]);
    assert_eq!(
        page,
        json!({
            "total_count": 4,
            "filtered_count": 3,
            "item_count": 2,
            "page": 1,
            "page_size": 2,
            "page_count": 2,
            "items": items,
        })
    );
    assert_eq!(server.api("GET", "/queues?page=3", Value::Null).1["error"], "page_out_of_range");
    assert_eq!(server.get("/overview")["queue_totals"]["messages_ready"], 15);
}

#[test]
fn get_returns_what_was_published_and_settles_it_as_asked() {
    let server = Server::start();
    server.declare("q", json!({}));
    let properties = json!({"headers": {"list": [1, "a", {"b": 1.5}]}, "priority": 3, "type": "t"});
    let message =
        json!({"routing_key": "q", "payload": "/wA=", "payload_encoding": "base64", "properties": properties});
    assert_eq!(server.must("POST", "/exchanges/%2F//publish", message), json!({"routed": true}));
    for (ackmode, redelivered, left) in [("ack_requeue_true", false, 1), ("ack_requeue_false", true, 0)] {
        let got =
            &server.must("POST", "/queues/%2F/q/get", json!({"count": 5, "ackmode": ackmode, "encoding": "auto"}))[0];
        assert_eq!(
            (&got["payload"], &got["properties"], &got["redelivered"]),
            (&json!("/wA="), &properties, &json!(redelivered))
        );
        assert_eq!(server.count("q"), left);
    }
}

#[test]
fn a_binding_is_found_and_deleted_where_its_location_says() {
    let server = Server::start();
    server.declare("q", json!({}));
    for body in [json!({}), json!({"routing_key": "a.#/ ~%"}), json!({"arguments": {"b": 1, "a": 2}})] {
        let (_, headers, _) = server.request(
            "POST",
            "/api/bindings/%2F/e/amq.topic/q/q",
            &[("authorization", &basic("guest:guest"))],
            body.to_string().as_bytes(),
        );
        let path = format!("/bindings/%2F/e/amq.topic/q/{}", headers["location"].to_str().unwrap());
        assert_eq!(server.get(&path)["routing_key"], body["routing_key"].as_str().unwrap_or(""));
        server.must("DELETE", &path, Value::Null);
    }
    assert_eq!(column(&server.get("/bindings"), "source"), [""]);
}

#[test]
fn policies_combine_with_arguments_and_reach_the_backlog() {
    let server = Server::start();
    server.declare("q", json!({"x-max-length": 4, "x-max-priority": 2}));
    (0..4).for_each(|number| server.publish("q", &number.to_string(), json!({})));
    server.must("PUT", "/policies/%2F/low", json!({"pattern": "^q", "definition": {"max-length": 1}, "priority": -1}));
    assert_eq!(server.bodies("q"), ["3"]);
    server.must(
        "PUT",
        "/policies/%2F/high",
        json!({
            "pattern": "^q",
            "definition": {"max-length": 9, "ordering-key": "routing-key", "message-ttl": 9_000_000},
        }),
    );
    server.must("PUT", "/operator-policies/%2F/cap", json!({"pattern": ".", "definition": {"message-ttl": 8_000_000}}));
    let settings = server.get("/queues/%2F/q/settings");
    let source = |key: &str| {
        settings["items"]
            .as_array()
            .unwrap()
            .iter()
            .find(|item| item["key"] == key)
            .map(|item| (item["value"].clone(), item["source"].clone()))
    };
    assert_eq!(source("max-length"), Some((json!(4), json!("argument"))));
    assert_eq!(source("message-ttl"), Some((json!(8_000_000), json!("operator_policy"))));
    assert_eq!(column(&settings["skipped"], "key"), ["ordering-key"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_channels_and_consumers_are_listed_and_can_be_closed() {
    let server = Server::start();
    server.declare("q", json!({}));
    server.publish("q", "held", json!({}));
    let channel = server.channel().await;
    let _consumer =
        channel.basic_consume("q".into(), "worker".into(), Default::default(), Default::default()).await.unwrap();
    assert_eq!(column(&server.get("/consumers"), "consumer_tag"), ["worker"]);
    assert_eq!(
        (&server.get("/channels")[0]["confirm"], &server.get("/queues/%2F/q")["messages_unacknowledged"]),
        (&json!(true), &json!(1))
    );
    let name = encoded(&column(&server.get("/connections"), "name")[0]);
    server.must("DELETE", &format!("/connections/{name}"), Value::Null);
    assert_eq!((server.get("/connections"), &server.get("/queues/%2F/q")["messages_ready"]), (json!([]), &json!(1)));
}

#[test]
fn a_body_over_the_limit_is_refused_before_it_is_sent() {
    use std::io::{BufRead, BufReader, Write};
    let server = Server::start();
    let mut stream = std::net::TcpStream::connect(server.address("http")).unwrap();
    write!(
        stream,
        "PUT /api/queues/%2F/q HTTP/1.1\r\nhost: a\r\nauthorization: {}\r\ncontent-length: 2000000\r\n\r\n",
        basic("guest:guest")
    )
    .unwrap();
    assert!(BufReader::new(stream).lines().next().unwrap().unwrap().contains("413"));
}
