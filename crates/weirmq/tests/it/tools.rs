//! What frameworks, monitors and provisioning tools that were written for RabbitMQ ask of the API.

use serde_json::{Value, json};
use weirmq_client::lapin::options::QueueDeclareOptions;

use crate::harness::*;

const NODE: &str = "weirmq@localhost";

#[test]
fn nservicebus_finds_its_feature_flag_and_lifts_the_delivery_limit_by_policy() {
    let server = Server::start();
    let flags = server.get("/feature-flags");
    assert_eq!(
        flags.as_array().unwrap().iter().find(|flag| flag["name"] == "stream_queue").unwrap()["state"],
        "enabled"
    );
    let enable = |name| server.api("PUT", &format!("/feature-flags/{name}/enable"), json!({})).0;
    assert_eq!([enable("quorum_queue"), enable("nonsense")], [204, 400]);

    server.declare("quorum", json!({"x-queue-type": "quorum"}));
    server.declare("limited", json!({"x-delivery-limit": 3}));
    server.declare("plain", json!({"x-delivery-limit": -5}));
    let limits = || server.get("/queues/detailed?columns=delivery_limit");
    assert_eq!(limits(), json!([{"delivery_limit": 3}, {}, {"delivery_limit": 20}]));
    let policy = json!({"pattern": "^quorum$", "apply-to": "quorum_queues", "definition": {"delivery-limit": -1}});
    server.must("PUT", "/policies/%2F/unlimited", policy);
    assert_eq!(limits()[2]["delivery_limit"], "unlimited");
    assert_eq!(server.get("/queues/%2F/quorum")["members"], json!([NODE]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_tells_the_timestamp_of_its_first_message_and_what_survives_a_restart() {
    let mut server = Server::start();
    server.declare("q", json!({}));
    let channel = server.channel().await;
    let full = persistent().with_content_type("a".into()).with_headers(Default::default()).with_message_id("b".into());
    for properties in [full.with_timestamp(1000), persistent().with_timestamp(2000), Default::default()] {
        assert!(send(&channel, ("", "q"), b"", properties).await.unwrap());
    }
    let shown = |server: &Server| server.get("/queues/%2F/q?columns=head_message_timestamp,messages_persistent");
    assert_eq!(shown(&server), json!({"head_message_timestamp": 1000, "messages_persistent": 2}));
    server.crash();
    let channel = server.channel().await;
    let held = channel.basic_get("q".into(), Default::default()).await.unwrap().unwrap();
    assert_eq!(shown(&server)["head_message_timestamp"], 1000);
    held.ack(Default::default()).await.unwrap();
    eventually(|| (shown(&server) == json!({"head_message_timestamp": 2000, "messages_persistent": 1})).then_some(()));
    take(&channel, "q").await.unwrap();
    assert!(send(&channel, ("", "q"), b"", Default::default()).await.unwrap());
    assert_eq!(shown(&server), json!({"head_message_timestamp": null, "messages_persistent": 0}));
}

#[tokio::test(flavor = "multi_thread")]
async fn utilisation_is_one_with_a_free_consumer_and_zero_with_a_full_one_or_none() {
    let server = Server::start();
    let (channel, mut consumers) = (server.channel().await, Vec::new());
    channel.basic_qos(1, Default::default()).await.unwrap();
    for (queue, is_single, messages) in [("free", false, 0), ("full", false, 2), ("full-single", true, 2)] {
        server.declare(queue, json!({"x-single-active-consumer": is_single}));
        fill(&channel, ("", queue), messages, 1).await;
        consumers.push(
            channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default()).await.unwrap(),
        );
    }
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    channel.queue_declare("unread".into(), exclusive, Default::default()).await.unwrap();
    let expected: Value = [1.0, 0.0, 0.0, 0.0].iter().map(|share| json!({"consumer_utilisation": share})).collect();
    eventually(|| (server.get("/queues?columns=consumer_utilisation") == expected).then_some(()));
    assert_eq!(server.get("/queues/%2F/unread")["owner_pid_details"]["name"], server.get("/connections")[0]["name"]);
}

#[test]
fn a_node_has_the_numbers_that_typed_clients_need_and_its_memory_adds_up() {
    let server = Server::start();
    let node = server.get(&format!("/nodes/{NODE}"));
    for field in ["run_queue", "proc_total", "fd_used", "fd_total", "uptime", "processors", "queue_created"] {
        assert!(node[field].is_u64(), "{field}");
    }
    let memory = server.get(&format!("/nodes/{NODE}/memory"))["memory"].take();
    let parts: Vec<_> = memory.as_object().unwrap().values().filter_map(Value::as_u64).collect();
    assert_eq!((parts.len(), parts.iter().sum()), (26, memory["total"]["rss"].as_u64().unwrap()));
    assert_eq!(server.get(&format!("/nodes/{NODE}/memory/relative"))["memory"]["total"], 100);
    for path in ["/nodes/other/memory", "/healthchecks/node/other", "/auth/attempts/other"] {
        assert_eq!(server.api("GET", path, Value::Null).0, 404, "{path}");
    }
}

#[test]
fn probes_pass_and_need_a_login_only_where_rabbitmq_asks_for_one() {
    let server = Server::start();
    let status = |path: &str| server.request("GET", &format!("/api{path}"), &[], b"").0;
    for check in
        ["is-in-service", "ready-to-serve-clients", "below-node-connection-limit", "reached-target-cluster-size"]
    {
        assert_eq!(status(&format!("/health/checks/{check}")), 200, "{check}");
    }
    assert_eq!([status("/version"), status("/auth")], [200; 2]);
    for path in ["/healthchecks/node", "/health/checks/quorum-queues-without-elected-leaders/vhost/%2F/pattern/q"] {
        assert_eq!((status(path), server.get(path)), (401, json!({"status": "ok"})));
    }
    let alarmed = Server::with_config("disk_free_limit.absolute = 1000000GB");
    eventually(|| (alarmed.get("/healthchecks/node")["status"] == "failed").then_some(()));
}

#[test]
fn definitions_come_as_an_upload_and_go_as_a_download() {
    let (server, login) = (Server::start(), basic("guest:guest"));
    let headers = [("authorization", &*login), ("content-type", "multipart/form-data; boundary=cut")];
    let upload = |field: &str| {
        let head = format!(r#"Content-Disposition: form-data; name="{field}"; filename="defs.json""#);
        let body = format!("--cut\r\n{head}\r\n\r\n{}\r\n--cut--\r\n", json!({"vhosts": [{"name": field}]}));
        server.request("POST", "/api/definitions", &headers, body.as_bytes()).0
    };
    assert_eq!([upload("file"), upload("other")], [204, 400]);
    assert_eq!(column(&server.get("/all-configuration")["vhosts"], "name"), ["/", "file"]);
    let download = |name| server.request("GET", &format!("/api/definitions?download={name}"), &headers[..1], b"");
    assert_eq!(download("a.json").1["content-disposition"], r#"attachment; filename="a.json""#);
    assert_eq!(download("a%0Ab").0, 400);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_negative_limit_reads_back_as_it_was_set_and_limits_nothing() {
    let mut server = Server::start();
    let paths = ["/vhost-limits/%2F", "/user-limits/guest"];
    for path in paths {
        server.must("PUT", &format!("{path}/max-connections"), json!({"value": -1}));
    }
    server.crash();
    server.channel().await;
    for path in paths {
        assert_eq!(server.get(path)[0]["value"], json!({"max-connections": -1}));
        server.must("DELETE", &format!("{path}/max-connections"), Value::Null);
        assert_eq!(server.get(path), json!([]));
    }
    assert_eq!(server.api("GET", "/user-limits/nobody", Value::Null).0, 404);
}

#[test]
fn limits_and_operator_policies_can_be_set_as_parameters_and_nothing_else_can() {
    let server = Server::start();
    let rule = json!({"pattern": "x", "apply-to": "queues", "definition": {"max-length": 1}, "priority": 0});
    for (path, first, second) in [
        ("/parameters/vhost-limits/%2F/limits", json!({"max-queues": 1}), json!({"max-connections": 2})),
        ("/parameters/operator_policy/%2F/cap", rule.clone(), rule),
    ] {
        let status = |method, value: &Value| server.api(method, path, json!({"value": value})).0;
        assert_eq!([status("PUT", &first), status("PUT", &second), status("PUT", &json!({"x": 1}))], [201, 204, 400]);
        assert_eq!(server.get(path)["value"], second);
        assert_eq!([status("DELETE", &first), status("DELETE", &first)], [204, 404]);
    }
    assert_eq!(server.api("PUT", "/parameters/shovel/%2F/s", json!({"value": {}})).0, 400);
}

#[test]
fn a_user_is_made_with_a_hash_from_the_broker_and_with_permissions_or_not_at_all() {
    let server = Server::start();
    let hash = server.get("/auth/hash_password/secret")["ok"].take();
    let put = |vhost: &str, read: &str| {
        let permissions = json!({vhost: {"configure": "", "write": "", "read": read}});
        server
            .api("PUT", "/users/ann", json!({"password_hash": hash, "tags": "management", "permissions": permissions}))
            .0
    };
    assert_eq!([put("missing", ".*"), put("/", "("), put("/", ".*")], [400, 400, 201]);
    assert_eq!(server.get("/permissions/%2F/ann")["read"], ".*");
    let status = |login, path| server.api_as(login, "GET", path, Value::Null).0;
    assert_eq!([status("ann:secret", "/user-limits/ann"), status("ann:secret", "/user-limits/guest")], [200, 401]);
    assert_eq!(status("ann:wrong", "/whoami"), 401);
    assert_eq!(server.get(&format!("/auth/attempts/{NODE}"))[1]["auth_attempts_failed"], 1);
}

#[test]
fn a_request_that_asks_for_what_would_not_happen_is_refused_and_changes_nothing() {
    let server = Server::start();
    server.declare("q", json!({}));
    server.publish("q", "", json!({"x-opt-delivery-delay": 3_600_000, "x-schedule-id": "a"}));
    for (method, path, body, word) in [
        ("PUT", "/queues/%2F/q/pause", json!({"for_ms": 1}), "for_ms"),
        ("PUT", "/queues/%2F/q/pause?for_ms=1", Value::Null, "for_ms"),
        ("PUT", "/queues/%2F/q/resume", json!({"paused": true}), "paused"),
        ("PUT", "/queues/%2F/q/settings?rate-limit=1", json!({}), "rate-limit"),
        ("DELETE", "/scheduled/%2F/amq.default?since=1", Value::Null, "since"),
        ("DELETE", "/scheduled/%2F/amq.default/a?dry_run=true", Value::Null, "dry_run"),
        ("POST", "/scheduled/%2F/amq.default/a/release", json!({"delay_ms": 1}), "delay_ms"),
        ("POST", "/queues/%2F/q/import?dry_run=true", Value::Null, "dry_run"),
        ("POST", "/exchanges/%2F/amq.default/scheduled?dry_run=true", Value::Null, "dry_run"),
    ] {
        let (status, answer) = server.api(method, path, body);
        assert!(status == 400 && answer["reason"].as_str().unwrap().contains(word), "{path}: {status} {answer}");
    }
    assert_eq!(server.get("/queues/%2F/q")["paused"], false);
    assert_eq!(server.get("/scheduled")[0]["count"], 1);
}

#[test]
fn a_vhost_takes_the_empty_values_that_go_clients_send() {
    let server = Server::start();
    server.must(
        "PUT",
        "/vhosts/v",
        json!({"description": "", "tags": null, "default_queue_type": "", "tracing": null}),
    );
    assert_eq!(
        server.get("/vhosts/v?columns=tags,default_queue_type"),
        json!({"tags": [], "default_queue_type": "classic"})
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn what_has_no_limit_is_null_and_processes_stand_for_connections() {
    let server = Server::with_config("consumer_timeout = infinity\nconnection_max = 7");
    server.declare("q", json!({}));
    let channel = server.channel().await;
    let _consumer = channel.basic_consume("q".into(), "".into(), Default::default(), Default::default()).await.unwrap();
    assert_eq!(server.get("/consumers?columns=consumer_timeout"), json!([{"consumer_timeout": null}]));
    assert_eq!(server.get("/nodes?columns=proc_used,proc_total"), json!([{"proc_used": 1, "proc_total": 7}]));
}

#[test]
fn a_connection_serves_the_next_request_after_a_body_that_came_late_and_was_not_needed() {
    use std::io::{BufRead, BufReader, Write};
    let (server, login) = (Server::start(), basic("guest:guest"));
    let stream = std::net::TcpStream::connect(server.address("http")).unwrap();
    let mut statuses = BufReader::new(&stream).lines().map(Result::unwrap).filter(|line| line.starts_with("HTTP/"));
    let mut send = |text: &str| {
        (&stream).write_all(text.as_bytes()).unwrap();
        statuses.next().unwrap()
    };
    let head = format!("POST /api/rebalance/queues HTTP/1.1\r\nhost: a\r\nauthorization: {login}\r\n");
    assert_eq!(send(&format!("{head}expect: 100-continue\r\ncontent-length: 2\r\n\r\n")), "HTTP/1.1 100 Continue");
    assert_eq!([send("{}"), send(&format!("{head}\r\n"))], ["HTTP/1.1 204 No Content"; 2]);
}
