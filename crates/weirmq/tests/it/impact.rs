//! What the broker announces of a destructive act is what the act then does.

use serde_json::{Value, json};
use weirmq_client::lapin::options::QueueDeclareOptions;

use crate::harness::*;

/// The totals that are not zero.
fn totals(impact: &Value) -> Value {
    impact["totals"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, count)| **count != 0)
        .map(|(k, v)| (k, v.clone()))
        .collect()
}

fn confirm(server: &Server, path: &str, impact: &Value) -> (u16, Value) {
    server.api("DELETE", &format!("{path}?confirm={}", impact["token"].as_str().unwrap()), Value::Null)
}

/// Declares an auto-delete exchange that is bound with the key `k`, and holds so many messages.
fn add_later(server: &Server, name: &str, destination: &str, count: usize) {
    server.must("PUT", &format!("/exchanges/%2F/{name}"), json!({"type": "direct", "auto_delete": true}));
    server.must("POST", &format!("/bindings/%2F/e/{name}/{destination}"), json!({"routing_key": "k"}));
    (0..count).for_each(|_| schedule(server, name));
}

fn schedule(server: &Server, exchange: &str) {
    let properties = json!({"headers": {"x-opt-delivery-delay": 3_600_000}});
    let message = json!({"routing_key": "k", "payload": "", "payload_encoding": "string", "properties": properties});
    server.must("POST", &format!("/exchanges/%2F/{exchange}/publish"), message);
}

#[test]
fn a_last_binding_takes_its_auto_delete_exchanges_and_their_scheduled_messages() {
    let server = Server::start();
    server.declare("q", json!({}));
    add_later(&server, "later", "q/q", 7);
    add_later(&server, "before", "e/later", 2);
    server.must("POST", "/bindings/%2F/e/later/q/q", json!({"routing_key": "other"}));
    let path = "/bindings/%2F/e/later/q/q/k";
    let harmless = server.get(&format!("/impact{path}"));
    assert_eq!((totals(&harmless), &harmless["binding"]["routing_key"]), (json!({"bindings": 1}), &json!("k")));
    let by_queue = totals(&server.get("/impact/queues/%2F/q"));
    assert_eq!(by_queue, json!({"queues": 1, "exchanges": 2, "bindings": 3, "messages_scheduled": 9}));

    server.must("DELETE", "/bindings/%2F/e/later/q/q/other", Value::Null);
    assert_eq!(refusal(confirm(&server, path, &harmless)), "412 impact_changed");
    let (succeeded, _, errors) = server.run("bindings delete later q -k k", "");
    let warning = r#"delete the auto-delete exchange "later" in vhost "/" with 7 scheduled messages"#;
    assert!(!succeeded && errors.contains(warning), "{errors}");
    let impact = server.get(&format!("/impact{path}"));
    assert_eq!(column(&impact["exchanges"], "name"), ["later", "before"]);
    assert_eq!((confirm(&server, path, &impact).0, server.get("/scheduled")), (204, json!([])));
}

#[test]
fn kept_dead_letters_are_announced_wherever_they_would_be_lost() {
    let server = Server::start();
    server.keep_dead_letters("q", 25);
    assert_eq!(totals(&server.get("/impact/queues/%2F/q")), json!({"queues": 1, "messages_kept": 25}));
    assert_eq!(totals(&server.get("/impact/queues/%2F/q/contents")), json!({}));
    assert!(server.run("queues delete q", "").2.contains("with 25 kept dead letters"));

    let definition = json!({"dead-letter-exchange": "gone", "dead-letter-strategy": "at-least-once", "message-ttl": 0});
    server.must("PUT", "/policies/%2F/keep", json!({"pattern": ".*", "definition": definition}));
    server.declare("governed", json!({}));
    server.publish("governed", "", json!({}));
    let kept = || server.get("/queues/%2F/governed")["messages_kept"].take();
    eventually(|| (kept() == 1).then_some(()));
    let impact = server.get("/impact/policies/%2F/keep");
    assert_eq!(
        (column(&impact["queues"], "name"), &impact["totals"]["messages_kept"]),
        (vec!["governed".into()], &json!(1))
    );
    assert_eq!(confirm(&server, "/policies/%2F/keep", &impact).0, 204);
    eventually(|| (kept() == 0).then_some(()));
    assert_eq!(server.get("/queues/%2F/q")["messages_kept"], 25);
}

#[test]
fn a_policy_that_is_set_or_uncovered_announces_the_messages_that_it_pushes_out() {
    let server = Server::start();
    for (name, arguments) in [("q", json!({})), ("refusing", json!({"x-overflow": "reject-publish"}))] {
        server.declare(name, arguments);
        server.import(name, &vec![json!({"payload": "1234"}); 10]);
    }
    let losses = |kind: &str, definition: Value| {
        let policy = json!({"pattern": ".*", "definition": definition});
        let (status, impact) = server.api("POST", &format!("/impact/{kind}/%2F/p"), policy);
        assert_eq!(status, 200, "{impact}");
        totals(&impact)["messages_displaced"].as_u64()
    };
    assert_eq!(losses("policies", json!({"max-length": 3})), Some(7));
    assert_eq!(losses("operator-policies", json!({"max-length-bytes": 39})), Some(10));
    assert_eq!([json!({"message-ttl": 0}), json!({"expires": 60_000})].map(|it| losses("policies", it)), [Some(20); 2]);
    assert_eq!(losses("policies", json!({"max-length": 10, "max-length-bytes": 40, "message-ttl": 3_600_000})), None);
    assert_eq!((server.count("q"), server.get("/policies")), (10, json!([])));
    let bad = json!({"pattern": "(", "definition": {"max-length": 1}});
    assert_eq!(refusal(server.api("POST", "/impact/policies/%2F/p", bad)), "400 bad_pattern");

    let (succeeded, _, errors) = server.run("policies set roomy ^q$ max-length=8 --priority 1", "");
    assert!(succeeded && errors.contains(r#"drop or dead-letter up to 2 messages of the queue "q""#), "{errors}");
    eventually(|| (server.count("q") == 8).then_some(()));
    let outranked = "warning: it applies to no queue, since others such as \"roomy\" outrank it; see --priority\n";
    assert_eq!(server.run("policies set tight ^q$ max-length=3", "").2, outranked);
    assert_eq!(server.run("policies set wide . max-length=99 --priority -1", "").2, "");
    let impact = server.get("/impact/policies/%2F/roomy");
    assert_eq!(totals(&impact), json!({"policies": 1, "messages_displaced": 5}));
    assert_eq!(confirm(&server, "/policies/%2F/roomy", &impact).0, 204);
    eventually(|| (server.count("q") == 3).then_some(()));
}

#[test]
fn a_confirmed_act_is_refused_once_it_would_take_more_or_another_of_the_same_name() {
    let server = Server::start();
    server.declare("q", json!({}));
    add_later(&server, "later", "q/q", 1);
    for path in
        ["/queues/%2F/q/contents", "/queues/%2F/q", "/scheduled/%2F/later", "/exchanges/%2F/later", "/vhosts/%2F"]
    {
        let impact = server.get(&format!("/impact{path}"));
        server.publish("q", "", json!({}));
        schedule(&server, "later");
        assert_eq!(refusal(confirm(&server, path, &impact)), "412 impact_changed", "{path}");
    }
    let impact = server.get("/impact/vhosts/%2F");
    server.declare("another", json!({}));
    assert_eq!(refusal(confirm(&server, "/vhosts/%2F", &impact)), "412 impact_changed");
    let impact = server.get("/impact/queues/%2F/q/contents");
    server.must("DELETE", "/queues/%2F/q", Value::Null);
    server.declare("q", json!({}));
    assert_eq!(refusal(confirm(&server, "/queues/%2F/q/contents", &impact)), "412 impact_changed");
    assert_eq!(refusal(server.api("DELETE", "/queues/%2F/q?confirm=", Value::Null)), "412 impact_changed");

    server.import("q", &vec![json!({}); 100]);
    let impact = server.get("/impact/queues/%2F/q/contents");
    server.publish("q", "a busy queue goes on", json!({}));
    assert_eq!((confirm(&server, "/queues/%2F/q/contents", &impact).0, server.count("q")), (204, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_takes_its_exclusive_queues_and_those_whose_last_consumer_it_has() {
    let server = Server::start();
    server.add_user("app", "", "%2F", [".*"; 3]);
    let connection = server.connect_named("app:secret", "billing").await;
    let (channel, other, mut consumers) = (confirming(&connection).await, server.channel().await, Vec::new());
    let auto_delete = QueueDeclareOptions { auto_delete: true, durable: true, ..Default::default() };
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    channel.basic_qos(1, Default::default()).await.unwrap();
    for (name, options, count) in [("replies", exclusive, 4), ("own", auto_delete, 3), ("shared", auto_delete, 1)] {
        channel.queue_declare(name.into(), options, Default::default()).await.unwrap();
        fill(&channel, ("", name), count, 1).await;
        consumers.push(channel.basic_consume(name.into(), "".into(), Default::default(), Default::default()).await);
    }
    add_later(&server, "later", "q/own", 2);
    consumers.push(other.basic_consume("shared".into(), "".into(), Default::default(), Default::default()).await);

    let name = column(&server.get("/connections/username/app"), "name").remove(0);
    let path = format!("/connections/{}", encoded(&name));
    let impact = server.get(&format!("/impact{path}"));
    let mut expected = json!({
        "queues": 2, "exchanges": 1, "bindings": 1, "connections": 1, "consumers": 3,
        "messages_ready": 5, "messages_unacknowledged": 2, "messages_scheduled": 2, "messages_requeued": 1,
    });
    assert_eq!(totals(&impact), expected);
    assert_eq!(column(&impact["queues"], "why"), ["exclusive", "auto_delete"]);
    assert_eq!(impact["connections"], json!([{"vhost": "/", "name": name, "client_name": "billing", "user": "app"}]));
    expected["permissions"] = 1.into();
    for path in ["/impact/users/app", "/impact/permissions/%2F/app"] {
        assert_eq!(totals(&server.get(path)), expected);
    }
    let asked = finish(weirmq().env("WEIRMQ_URL", server.url("http")).args(["connections", "close", &name]), "").2;
    for words in [r#"of the client "billing""#, r#"exclusive queue "replies""#, "put 1 unacknowledged message back"] {
        assert!(asked.contains(words), "{asked}");
    }
    assert_eq!(confirm(&server, &path, &impact).0, 204);
    eventually(|| (column(&server.get("/queues"), "name") == ["shared"]).then_some(()));
    assert_eq!((server.count("shared"), server.get("/scheduled")), (1, json!([])));
}

#[test]
fn a_vhost_is_summed_whole_and_its_fullest_queues_are_named() {
    let server = Server::start();
    let queues = Vec::from_iter((0..1200).map(|n| json!({"name": format!("q{n}"), "vhost": "/", "durable": true})));
    server.must("POST", "/definitions", json!({"queues": queues}));
    server.publish("q1100", "", json!({}));
    server.must("POST", "/vhosts/%2F/deletion/protection", Value::Null);
    let impact = server.get("/impact/vhosts/%2F");
    assert_eq!(totals(&impact), json!({"queues": 1200, "exchanges": 7, "permissions": 1, "messages_ready": 1}));
    let named = column(&impact["queues"], "name");
    assert_eq!((named.len(), &*named[0], &impact["refusal"]["code"]), (100, "q1100", &json!("vhost_protected")));
}
