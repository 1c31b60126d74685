//! The keys of rabbitmq.conf that seed new vhosts, bound the whole broker, and adapt HTTP.

use serde_json::{Value, json};

use crate::harness::*;

const DEFAULTS: &str = r"
default_limits.vhosts.1.pattern = ^device
default_limits.vhosts.1.max_queues = 1
default_limits.vhosts.2.max_connections = 9
default_policies.operator.short.vhost_pattern = ^device
default_policies.operator.short.queue_pattern = ^q
default_policies.operator.short.apply_to = classic_queues
default_policies.operator.short.message_ttl = 1h30m
default_policies.operator.short.max_length_bytes = 2KiB
default_users.ops\.bot.vhost_pattern = ^device
default_users.ops\.bot.password = secret
default_users.ops\.bot.tags = monitoring, policymaker
default_users.ops\.bot.write = ^$
";

fn queues(vhost: &str, count: usize) -> Value {
    (0..count).map(|number| json!({"vhost": vhost, "name": format!("q{number}")})).collect()
}

#[test]
fn a_new_vhost_gets_the_defaults_that_match_its_name_once() {
    let mut server = Server::with_config(DEFAULTS);
    assert_eq!(column(&server.get("/users"), "name"), ["guest"]);
    server.must("PUT", "/vhosts/device-1", json!({}));
    let limits =
        json!([{"vhost": "/", "value": {"max-connections": 9}}, {"vhost": "device-1", "value": {"max-queues": 1}}]);
    assert_eq!(server.get("/vhost-limits"), limits);
    let definition = json!({"message-ttl": 5_400_000, "max-length-bytes": 2048});
    let policy = json!({
        "vhost": "device-1", "name": "short", "pattern": "^q", "apply-to": "classic_queues", "priority": 0,
        "definition": definition,
    });
    assert_eq!(server.get("/operator-policies"), json!([policy]));
    assert_eq!(
        server.get("/users/ops.bot/permissions"),
        json!([{"user": "ops.bot", "vhost": "device-1", "configure": ".*", "write": "^$", "read": ".*"}])
    );
    assert_eq!(
        server.api_as("ops.bot:secret", "GET", "/whoami", Value::Null).1["tags"],
        json!(["monitoring", "policymaker"])
    );

    server.must("DELETE", "/operator-policies/device-1/short", Value::Null);
    server.must("PUT", "/users/ops.bot", json!({"password": "changed", "tags": "management"}));
    server.crash();
    server.must("PUT", "/vhosts/device-1", json!({"description": "again"}));
    server.must("PUT", "/vhosts/device-2", json!({}));
    assert_eq!(column(&server.get("/operator-policies"), "vhost"), ["device-2"]);
    assert_eq!(
        column(&server.api_as("ops.bot:changed", "GET", "/vhosts", Value::Null).1, "name"),
        ["device-1", "device-2"]
    );
}

#[test]
fn an_import_counts_on_the_defaults_of_its_vhosts_and_can_replace_them() {
    let server = Server::with_config(DEFAULTS);
    let permission = json!({"user": "ops.bot", "vhost": "/", "configure": "", "write": "", "read": ""});
    let mut file = json!({"vhosts": [{"name": "device"}], "permissions": [permission], "queues": queues("device", 2)});
    let (status, answer) = server.api("POST", "/definitions", file.clone());
    assert!(status == 400 && answer.to_string().contains("queue limit in vhost 'device' (1)"), "{answer}");
    assert_eq!(column(&server.get("/vhosts"), "name"), ["/"]);
    file["parameters"] = json!([{"vhost": "device", "component": "vhost-limits", "value": {"max-queues": 5}}]);
    server.must("POST", "/definitions", file);
    assert_eq!(server.get("/vhost-limits/device")[0]["value"], json!({"max-queues": 5}));
    assert_eq!(column(&server.get("/queues"), "operator_policy"), ["short"; 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_totals_of_the_broker_are_bounded_by_every_way_in() {
    let server = Server::with_config(
        "vhost_max = 2\ncluster_queue_limit = 2\ncluster_exchange_limit = 15\nchannel_max_per_node = 1",
    );
    let exchanges =
        json!([{"vhost": "/", "name": "a", "type": "direct"}, {"vhost": "/", "name": "b", "type": "direct"}]);
    for (file, key) in [
        (json!({"vhosts": [{"name": "a"}, {"name": "b"}]}), "vhost_max (2)"),
        (json!({"queues": queues("/", 3)}), "cluster_queue_limit (2)"),
        (json!({"vhosts": [{"name": "a"}], "exchanges": exchanges}), "cluster_exchange_limit (15)"),
    ] {
        let before = server.get("/definitions");
        let (status, answer) = server.api("POST", "/definitions", file);
        assert!(status == 400 && answer.to_string().contains(key), "{answer}");
        assert_eq!(server.get("/definitions"), before);
    }
    let body = || json!({"type": "direct"});
    for (fitting, surplus, reason) in [
        (&["/vhosts/v"][..], "/vhosts/w", "vhost limit of 2"),
        (&["/queues/v/a", "/queues/%2F/b"], "/queues/v/c", "queue limit in cluster (2)"),
        (&["/exchanges/v/a"], "/exchanges/%2F/b", "exchange limit of 15"),
    ] {
        fitting.iter().for_each(|path| _ = server.must("PUT", path, body()));
        let (status, answer) = server.api("PUT", surplus, body());
        assert!(status == 400 && answer.to_string().contains(reason), "{answer}");
        assert_eq!(server.api("PUT", fitting[0], body()).0, 204);
    }

    let connect = async || server.broker().connect().await.unwrap();
    let first = connect().await;
    let _channel = first.create_channel().await.unwrap();
    let error = connect().await.create_channel().await.unwrap_err().to_string();
    assert!(error.contains("maximum allowed limit of (1)"), "{error}");
    first.close(200, "OK".into()).await.unwrap();
    eventually(|| (server.get("/connections") == json!([])).then_some(()));
    connect().await.create_channel().await.unwrap();
}

#[test]
fn only_a_listed_origin_may_use_the_api_and_only_with_a_password() {
    const OWN: &str = "https://ops.example";
    let server = Server::with_config(&format!("management.cors.allow_origins.1 = {OWN}\nmanagement.cors.max_age = 60"));
    let asked = [("origin", OWN), ("access-control-request-method", "PUT"), ("access-control-request-headers", "a")];
    let (status, headers, _) = server.request("OPTIONS", "/api/queues/%2F/q", &asked, b"");
    let granted = ["allow-origin", "allow-headers", "allow-credentials", "max-age"];
    assert_eq!(status, 200);
    assert_eq!(granted.map(|name| &headers[format!("access-control-{name}")]), [OWN, "a", "true", "60"]);

    let (_, headers, _) = server.request("POST", "/api/login", &[], br#"{"username": "guest", "password": "guest"}"#);
    let (cookie, password) = (headers["set-cookie"].to_str().unwrap().split(';').next().unwrap(), basic("guest:guest"));
    for (origin, login, expected) in [
        ("https://other.example", ("authorization", &*password), (403, false)),
        (OWN, ("cookie", cookie), (401, true)),
        (OWN, ("authorization", &password), (201, true)),
    ] {
        let (status, headers, _) =
            server.request("PUT", "/api/queues/%2F/q", &[("origin", origin), ("x-requested-with", "a"), login], b"{}");
        assert_eq!((status, headers.contains_key("access-control-allow-origin")), expected, "{origin}");
    }
}

#[test]
fn the_metrics_are_also_at_the_chosen_path() {
    let (server, login) = (Server::with_config("prometheus.path = /ops/stats"), basic("guest:guest"));
    server.declare("q", json!({}));
    for (path, line) in [
        ("/metrics", "rabbitmq_queues 1"),
        ("/ops/stats", "rabbitmq_queues 1"),
        (
            "/ops/stats/detailed?family=queue_coarse_metrics",
            r#"rabbitmq_detailed_queue_messages{vhost="/",queue="q"} 0"#,
        ),
    ] {
        let (_, _, text) = server.request("GET", path, &[("authorization", &login)], b"");
        assert!(text.lines().any(|own| own == line), "{path}: {text}");
    }
    assert_eq!(server.request("GET", "/ops/stats/per-object", &[], b"").0, 401);
}
