//! Importing and exporting definitions.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, SHA512, digest};
use serde_json::{Value, json};

use crate::harness::*;

/// In the shape that RabbitMQ exports, with things that WeirMQ has no use for.
fn from_rabbitmq() -> Value {
    let hash = |algorithm| BASE64_STANDARD.encode([b"salt", digest(algorithm, b"saltsecret").as_ref()].concat());
    json!({
        "rabbit_version": "3.13.7",
        "users": [
            {
                "name": "old",
                "password_hash": hash(&SHA256),
                "hashing_algorithm": "rabbit_password_hashing_sha256",
                "tags": ["administrator"],
                "limits": {},
            },
            {
                "name": "strong",
                "password_hash": hash(&SHA512),
                "hashing_algorithm": "rabbit_password_hashing_sha512",
                "tags": "management",
                "limits": {"max-channels": 5},
            },
        ],
        "vhosts": [
            {"name": "shop", "metadata": {"description": "Shop", "tags": [], "default_queue_type": "undefined"}},
        ],
        "permissions": [{"user": "old", "vhost": "shop", "configure": ".*", "write": ".*", "read": ".*"}],
        "topic_permissions": [{"user": "old", "vhost": "shop", "exchange": "events", "write": "^a", "read": ""}],
        "parameters": [
            {
                "component": "federation-upstream",
                "vhost": "shop",
                "name": "east",
                "value": {"uri": "amqp://user:hunter2@east.example"},
            },
            {"component": "vhost-limits", "vhost": "shop", "name": "limits", "value": {"max-queues": 1}},
            {
                "component": "operator_policy",
                "vhost": "shop",
                "name": "cap",
                "value": {"pattern": ".", "definition": {"max-length": 9}, "priority": 0, "apply-to": "queues"},
            },
        ],
        "global_parameters": [
            {"name": "cluster_name", "value": "shop@old"},
            {"name": "internal_cluster_id", "value": "x"},
        ],
        "policies": [
            {
                "vhost": "shop",
                "name": "mirror",
                "pattern": ".",
                "apply-to": "all",
                "priority": 0,
                "definition": {"ha-mode": "all", "message-ttl": 60000},
            },
        ],
        "queues": [
            {
                "name": "orders",
                "vhost": "shop",
                "durable": true,
                "auto_delete": false,
                "arguments": {"x-queue-type": "quorum"},
            },
            {
                "name": "plain",
                "vhost": "shop",
                "durable": true,
                "auto_delete": false,
                "arguments": {"x-queue-type": "undefined"},
            },
            {
                "name": "log",
                "vhost": "shop",
                "durable": true,
                "auto_delete": false,
                "arguments": {"x-queue-type": "stream"},
            },
        ],
        "exchanges": [
            {
                "name": "events",
                "vhost": "shop",
                "type": "topic",
                "durable": true,
                "auto_delete": false,
                "internal": false,
                "arguments": [],
            },
        ],
        "bindings": [
            {
                "source": "events",
                "vhost": "shop",
                "destination": "orders",
                "destination_type": "queue",
                "routing_key": "a.#",
                "arguments": {},
            },
            {
                "source": "events",
                "vhost": "shop",
                "destination": "log",
                "destination_type": "queue",
                "routing_key": "#",
                "arguments": {},
            },
        ],
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn rabbitmqs_file_imports_with_its_passwords_and_says_what_is_left_out() {
    let mut server = Server::start();
    let warnings = server.must("POST", "/definitions", from_rabbitmq())["warnings"].to_string();
    assert!(["ha-mode", "federation-upstream 'east'"].iter().all(|part| warnings.contains(part)), "{warnings}");
    assert!(!warnings.contains("hunter2") && !server.log().contains("hunter2"));
    server.crash();
    server.connect_as("old:secret", "shop").await.unwrap();
    assert_eq!(server.api_as("strong:secret", "GET", "/whoami", Value::Null).0, 200);
    assert_eq!(column(&server.get("/queues/shop"), "type"), ["stream", "quorum", "classic"]);
    assert_eq!(
        server.get("/queues/shop/orders")["effective_policy_definition"],
        json!({"message-ttl": 60000, "max-length": 9})
    );
    assert_eq!(server.get("/cluster-name")["name"], "shop@old");
}

#[test]
fn an_export_imports_into_the_same_definitions() {
    let (first, second) = (Server::start(), Server::start());
    first.must("POST", "/definitions", from_rabbitmq());
    let exported = first.get("/definitions");
    for _ in 0..2 {
        assert_eq!(second.api("POST", "/definitions", exported.clone()).0, 204);
        assert_eq!(second.get("/definitions"), exported);
    }
    second.must("POST", "/definitions/%2F", first.get("/definitions/shop"));
    assert_eq!(second.get("/definitions/%2F"), first.get("/definitions/shop"));
}

#[test]
fn a_fault_in_the_last_entry_imports_nothing_and_is_named() {
    let (server, mut file) = (Server::start(), from_rabbitmq());
    let before = server.get("/definitions");
    file["bindings"][1]["destination"] = "missing".into();
    let (status, answer) = server.api("POST", "/definitions", file);
    assert!(
        status == 400 && answer["reason"].as_str().unwrap().contains("no queue 'missing' in vhost 'shop'"),
        "{answer}"
    );
    assert_eq!(server.get("/definitions"), before);
}

#[test]
fn a_file_saved_on_windows_loads_at_the_start_in_place_of_the_default_user() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(
        directory.path().join("defs.json"),
        format!("\u{feff}{:#}\n", from_rabbitmq()).replace('\n', "\r\n"),
    )
    .unwrap();
    let server = Server::in_directory(directory, "definitions.local.path = defs.json\n");
    assert_eq!(column(&server.api_as("old:secret", "GET", "/users", Value::Null).1, "name"), ["old", "strong"]);
}
