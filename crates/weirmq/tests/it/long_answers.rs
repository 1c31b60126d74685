//! Answers and imports that take many chunks and many holds of the broker's lock.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use weirmq_client::lapin::options::BasicConsumeOptions;

use crate::harness::*;

const COUNT: usize = 1500;

fn names() -> Vec<String> {
    (0..COUNT).map(|number| format!("q{number:04}")).collect()
}

/// Queues in reverse order of name, and as many bindings to the first of them.
fn file() -> Value {
    let queue = |name: &String| json!({"vhost": "/", "name": name, "durable": true});
    let binding = |key: &String| {
        json!({
            "vhost": "/", "source": "amq.direct", "routing_key": key,
            "destination": "q0000", "destination_type": "queue",
        })
    };
    json!({
        "queues": names().iter().rev().map(queue).collect::<Value>(),
        "bindings": names().iter().map(binding).collect::<Value>(),
    })
}

fn with_many_queues() -> Server {
    let server = Server::start();
    server.must("POST", "/definitions", file());
    server
}

#[test]
fn a_long_list_is_sent_in_chunks_complete_and_in_order() {
    let server = with_many_queues();
    let (_, headers, _) = server.fetch("/api/queues");
    assert_eq!(headers["transfer-encoding"], "chunked");
    assert_eq!(column(&server.get("/queues"), "name"), names());
    server.publish("q0700", "", json!({}));
    let page = server.get("/queues?sort=messages&sort_reverse=true&page=1&page_size=2&name=q0");
    assert_eq!(column(&page["items"], "name"), ["q0700", "q0999"]);
    assert_eq!([&page["total_count"], &page["filtered_count"], &page["item_count"]], [COUNT, 1000, 2]);
    assert_eq!(server.api("GET", "/queues?sort=a,b,c,d,e,f,g,h,i", Value::Null).0, 400);

    let metrics = server.fetch("/metrics/per-object").2;
    assert_eq!(metrics.lines().filter(|line| line.starts_with("rabbitmq_queue_messages{")).count(), COUNT);
    assert!(metrics.contains("\nrabbitmq_queue_messages_published_total{vhost=\"/\",queue=\"q0700\"} 1\n"));
    assert!(metrics.ends_with("\n# EOF\n"));
}

#[test]
fn each_of_many_bindings_is_listed_once_and_can_be_found() {
    let server = with_many_queues();
    for path in ["/bindings/%2F/e/amq.direct/q/q0000", "/exchanges/%2F/amq.direct/bindings/source"] {
        assert_eq!(column(&server.get(path), "routing_key"), names());
    }
    assert_eq!(column(&server.get("/queues/%2F/q0000/bindings"), "routing_key")[1..], names());
    assert_eq!(server.get("/bindings?page=1")["total_count"], 2 * COUNT);
    server.must("DELETE", "/bindings/%2F/e/amq.direct/q/q0000/q1499", Value::Null);
    assert_eq!(server.api("GET", "/bindings/%2F/e/amq.direct/q/q0000/q1499", Value::Null).0, 404);
}

#[test]
fn a_long_file_with_a_bad_last_entry_changes_nothing_and_a_good_one_comes_back_whole() {
    let (server, mut bad) = (Server::start(), file());
    bad["bindings"][COUNT - 1]["destination"] = "missing".into();
    assert_eq!(server.api("POST", "/definitions", bad).0, 400);
    assert_eq!(server.get("/queues"), json!([]));
    let exported = with_many_queues().get("/definitions");
    assert_eq!(["queues", "bindings"].map(|list| exported[list].as_array().unwrap().len()), [COUNT; 2]);
    server.must("POST", "/definitions", exported.clone());
    assert_eq!(server.get("/definitions"), exported);
}

#[test]
fn many_policies_are_all_listed_and_exported() {
    let (server, names) = (Server::start(), &names()[..100]);
    let rule = json!({"pattern": "x", "apply-to": "queues", "definition": {"max-length": 1}, "priority": 0});
    for (kind, name) in
        ["policies", "operator-policies"].iter().flat_map(|kind| names.iter().map(move |name| (kind, name)))
    {
        server.must("PUT", &format!("/{kind}/%2F/{name}"), rule.clone());
    }
    server.must("PUT", "/vhost-limits/%2F/max-queues", json!({"value": 1}));
    for path in ["/policies", "/operator-policies/%2F", "/parameters/operator_policy"] {
        assert_eq!(column(&server.get(path), "name"), names);
    }
    let exported = server.get("/definitions");
    assert_eq!(exported["policies"], server.get("/policies"));
    assert_eq!(exported["parameters"], server.get("/parameters"));
    assert_eq!(exported["parameters"][0]["value"], json!({"max-queues": 1}));
    assert_eq!(exported["parameters"][100]["value"], rule);
}

#[test]
fn many_users_permissions_and_parameters_are_each_listed_once() {
    let (server, names) = (Server::start(), &names()[..600]);
    let each = |entry: fn(&String) -> Value| names.iter().map(entry).collect::<Vec<_>>();
    let of_users = each(|user| json!({"user": user, "vhost": "/", "exchange": "x", "write": "", "read": ""}));
    let of_guest = each(|name| json!({"user": "guest", "vhost": "/", "exchange": name, "write": "", "read": ""}));
    let file = json!({
        "users": each(|name| json!({"name": name, "tags": [], "password_hash": ""})),
        "vhosts": each(|name| json!({"name": name})),
        "permissions": each(|user| json!({"user": user, "vhost": "/", "configure": "", "write": "", "read": ""}))[1..],
        "topic_permissions": ([of_guest.clone(), of_users].concat()),
        "global_parameters": each(|name| json!({"name": name, "value": 1})),
    });
    server.must("POST", "/definitions", file.clone());
    let exported = server.get("/definitions");
    for (list, field, skipped) in [("users", "name", 1), ("vhosts", "name", 1), ("permissions", "user", 1)] {
        for found in [&exported[list], &server.get(&format!("/{list}"))] {
            assert_eq!(column(found, field)[skipped..], column(&file[list], field), "{list}");
        }
    }
    for list in ["topic_permissions", "global_parameters"] {
        assert_eq!([&exported[list], &server.get(&format!("/{}", list.replace('_', "-")))], [&file[list]; 2]);
    }
    assert_eq!(column(&server.get("/users/without-permissions"), "name"), ["q0000"]);
    assert_eq!(server.get("/users/guest/topic-permissions"), json!(of_guest));
    server.must("DELETE", "/topic-permissions/%2F/guest", Value::Null);
    assert_eq!(column(&server.get("/topic-permissions"), "user"), names);
}

#[tokio::test(flavor = "multi_thread")]
async fn many_consumers_are_all_listed_and_counted() {
    let server = Server::start();
    server.declare("q", json!({}));
    let (channel, mut consumers) = (server.channel().await, Vec::new());
    for tag in names() {
        let options = BasicConsumeOptions::default();
        consumers.push(channel.basic_consume("q".into(), tag.into(), options, Default::default()).await.unwrap());
    }
    let name = encoded(&column(&server.get("/channels"), "name")[0]);
    let [mut of_queue, mut of_channel] = ["/queues/%2F/q", &format!("/channels/{name}")].map(|path| server.get(path));
    assert_eq!([&of_queue["consumers"], &of_channel["consumer_count"]], [COUNT; 2]);
    for list in [server.get("/consumers"), of_queue["consumer_details"].take(), of_channel["consumer_details"].take()] {
        assert_eq!(list.as_array().unwrap().len(), COUNT);
        assert_eq!(BTreeSet::from_iter(column(&list, "consumer_tag")), BTreeSet::from_iter(names()));
    }
    assert_eq!(server.get("/queues/%2F/q/diagnosis")["evidence"]["consumers"], COUNT);
}

#[test]
fn a_payload_is_the_same_after_being_encoded_in_pieces() {
    let (server, text) = (Server::start(), "é\"\u{1}€\\".repeat(20_001));
    server.declare("q", json!({}));
    server.publish("q", &text, json!({}));
    let get = |encoding: &str| {
        let request = json!({"count": 1, "ackmode": "ack_requeue_true", "encoding": encoding});
        column(&server.must("POST", "/queues/%2F/q/get", request), "payload")
    };
    assert!(get("base64") == [BASE64_STANDARD.encode(&text)]);
    assert!(get("auto") == [&*text] && server.bodies("q") == [&*text]);
}
