//! Who may do what, over HTTP and AMQP.

use futures_util::StreamExt;
use serde_json::{Value, json};
use weirmq_client::lapin::options::QueueDeclareOptions;

use crate::harness::*;

const METHODS: [&str; 4] = ["GET", "PUT", "POST", "DELETE"];

/// A broker in which every name that a path can hold exists, and contains the word `private`.
async fn with_private_objects() -> (Server, Vec<String>) {
    let server = Server::start();
    server.must("PUT", "/vhosts/private", json!({}));
    server.add_user("private", "administrator", "private", [".*"; 3]);
    for (path, body) in [
        ("/queues/private/private", json!({"durable": true})),
        ("/exchanges/private/private", json!({"type": "direct"})),
        ("/policies/private/private", json!({"pattern": "none", "definition": {"max-length": 1}})),
        ("/operator-policies/private/private", json!({"pattern": "none", "definition": {"max-length": 1}})),
        ("/topic-permissions/private/private", json!({"exchange": "private", "write": "", "read": ""})),
        ("/global-parameters/private", json!({"value": 1})),
    ] {
        server.must("PUT", path, body);
    }
    server.must("POST", "/bindings/private/e/private/q/private", json!({"routing_key": "private"}));
    for headers in [json!({}), json!({"x-opt-delivery-delay": 3_600_000, "x-schedule-id": "private"})] {
        let message = json!({
            "routing_key": "private",
            "payload": "private",
            "payload_encoding": "string",
            "properties": {"headers": headers},
        });
        server.must("POST", "/exchanges/private/private/publish", message);
    }
    server.must("POST", "/queues/private/private/discard", json!({"dry_run": true}));
    Box::leak(Box::new(server.connect_as("private:secret", "private").await.unwrap()));
    let connection = encoded(&column(&server.get("/connections"), "name")[0]);
    let fill = |segment: &str| match segment {
        "{kind}" => "q".to_owned(),
        "{check}" => "alarms".to_owned(),
        "{limit}" => "max-connections".to_owned(),
        "{connection}" => connection.clone(),
        _ if segment.starts_with('{') => "private".to_owned(),
        _ => segment.to_owned(),
    };
    let paths = weirmq_server::http::route_table().into_iter().filter(|path| *path != "/logout");
    let paths = paths.map(|path| path.split('/').map(fill).collect::<Vec<_>>().join("/")).collect();
    (server, paths)
}

/// A body that every route would take from someone with the right to send it.
fn plausible_body(path: &str) -> Value {
    match path.rsplit('/').next() {
        Some("replay" | "discard" | "settings") => json!({}),
        _ if path.starts_with("/scheduled") => json!({"delay_ms": 0}),
        _ => json!({
            "tags": "administrator",
            "password": "x",
            "configure": ".*",
            "write": ".*",
            "read": ".*",
            "exchange": "private",
            "pattern": ".*",
            "definition": {"max-length": 0},
            "value": 0,
            "name": "x",
            "users": [],
            "routing_key": "private",
            "payload": "",
            "payload_encoding": "string",
            "properties": {},
        }),
    }
}

fn state(server: &Server) -> Value {
    let paths = [
        "/definitions",
        "/queues?columns=name,messages,paused",
        "/scheduled",
        "/connections?columns=name",
        "/queues/private/private/settings",
    ];
    paths.iter().map(|path| server.get(path)).collect()
}

/// Tries every method on every path. None may change anything; returns what was shown.
fn try_everything(server: &Server, paths: &[String], login: &str) -> Vec<(String, Value)> {
    let (before, mut shown) = (state(server), Vec::new());
    for (method, path) in METHODS.iter().flat_map(|method| paths.iter().map(move |path| (*method, path))) {
        match server.api_as(login, method, path, if method == "GET" { Value::Null } else { plausible_body(path) }) {
            (200, body) if method == "GET" => shown.push((path.clone(), body)),
            (401 | 404 | 405, _) => {}
            (400, body) if path == "/login" || body["reason"].as_str().unwrap().starts_with("403 ACCESS_REFUSED") => {}
            (status, body) => panic!("{login} got {status} {body} from {method} {path}"),
        }
    }
    assert_eq!(state(server), before);
    shown
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stranger_and_a_user_without_a_tag_get_nothing_from_any_route() {
    let (server, paths) = with_private_objects().await;
    server.add_user("untagged", "", "private", [".*"; 3]);
    for login in ["private", "untagged:secret"] {
        assert_eq!(try_everything(&server, &paths, login), []);
    }
    assert_eq!(server.api_as("private:wrong", "GET", "/whoami", Value::Null).0, 401);
    assert_eq!(server.request("GET", "/metrics/per-object", &[], b"").0, 401);
    assert!(!server.request("GET", "/metrics", &[], b"").2.contains("private"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_of_another_vhost_sees_and_changes_nothing_of_it() {
    let (server, paths) = with_private_objects().await;
    server.add_user("neighbour", "management", "%2F", [".*"; 3]);
    let shown = try_everything(&server, &paths, "neighbour:secret");
    assert!(shown.len() > 10);
    shown.iter().for_each(|(path, body)| assert!(!body.to_string().contains("private"), "{path}: {body}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_monitor_without_permissions_reads_no_message_and_changes_nothing() {
    let (server, paths) = with_private_objects().await;
    server.add_user("viewer", "monitoring", "private", [""; 3]);
    let shown = try_everything(&server, &paths, "viewer:secret");
    assert!(shown.iter().any(|(path, _)| path == "/queues/private/private"));
    shown.iter().for_each(|(path, body)| {
        assert!(!["payload", "password_hash"].iter().any(|word| body.to_string().contains(word)), "{path}")
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_only_user_may_do_over_http_only_what_reading_allows_over_amqp() {
    let (server, mut paths) = with_private_objects().await;
    server.add_user("reader", "management", "private", ["", "", ".*"]);
    paths.retain(|path| !["/get", "/contents", "/discard"].iter().any(|taking| path.ends_with(taking)));
    let shown = try_everything(&server, &paths, "reader:secret");
    assert!(shown.iter().any(|(path, body)| path.ends_with("/messages") && body["items"][0]["payload"] == "private"));
}

#[test]
fn a_page_of_another_origin_changes_nothing_with_a_cookie_or_a_password() {
    let server = Server::start();
    let (_, headers, _) = server.request("POST", "/api/login", &[], br#"{"username": "guest", "password": "guest"}"#);
    let cookie = headers["set-cookie"].to_str().unwrap();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Strict"));
    let (cookie, marked, login) =
        (("cookie", cookie.split(';').next().unwrap()), ("x-requested-with", "test"), basic("guest:guest"));
    let put = |headers: &[(&str, &str)]| server.request("PUT", "/api/queues/%2F/q", headers, b"").0;
    assert_eq!(put(&[cookie]), 401);
    assert_eq!(put(&[cookie, marked, ("origin", "http://elsewhere.example")]), 403);
    assert_eq!(put(&[("authorization", &login), ("sec-fetch-site", "same-site")]), 403);
    assert_eq!(
        put(&[("authorization", &login), ("origin", "http://rebound.example"), ("host", "rebound.example")]),
        401
    );
    assert_eq!(put(&[cookie, marked, ("origin", server.url("http"))]), 201);
    server.request("POST", "/api/logout", &[cookie], b"");
    assert_eq!(put(&[cookie, marked]), 401);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_amqp_operation_needs_its_permission() {
    let server = Server::start();
    server.declare("theirs", json!({}));
    server.add_user("app", "", "%2F", ["^own", "^own|^amq.topic$", "^own"]);
    server.must(
        "PUT",
        "/topic-permissions/%2F/app",
        json!({"exchange": "amq.topic", "write": "^{username}\\.", "read": ""}),
    );
    let connection = server.connect_as("app:secret", "%2F").await.unwrap();
    let declare = async |name: &str, arguments| {
        confirming(&connection)
            .await
            .queue_declare(name.into(), QueueDeclareOptions::durable(), arguments)
            .await
            .map(drop)
    };
    let publish =
        async |route, properties| send(&confirming(&connection).await, route, b"", properties).await.map(drop);
    declare("own", table([])).await.unwrap();
    publish(("amq.topic", "app.x"), persistent().with_user_id("app".into())).await.unwrap();
    for (result, cause) in [
        (declare("other", table([])).await, "configure access to queue 'other'"),
        (
            declare("own2", table([("x-dead-letter-exchange", text("amq.direct"))])).await,
            "write access to exchange 'amq.direct'",
        ),
        (publish(("", "own"), persistent()).await, "write access to exchange 'amq.default'"),
        (publish(("amq.topic", "ops.x"), persistent()).await, "write access to topic 'ops.x'"),
        (
            publish(("amq.topic", "app.x"), persistent().with_user_id("guest".into())).await,
            "user_id property set to 'guest'",
        ),
        (
            confirming(&connection).await.queue_purge("theirs".into(), Default::default()).await.map(drop),
            "read access to queue 'theirs'",
        ),
    ] {
        assert!(result.as_ref().is_err_and(|error| error.to_string().contains(cause)), "{cause}: {result:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_permission_and_a_deleted_user_reach_open_connections() {
    let server = Server::start();
    server.declare("q", json!({}));
    let withdrawals =
        [("PUT", "/permissions/%2F/app", "ACCESS_REFUSED"), ("DELETE", "/users/app", "user 'app' is deleted")];
    for (method, path, cause) in withdrawals {
        server.add_user("app", "", "%2F", [".*"; 3]);
        let connection = server.connect_as("app:secret", "%2F").await.unwrap();
        let channel = confirming(&connection).await;
        let mut consumer =
            channel.basic_consume("q".into(), "".into(), Default::default(), Default::default()).await.unwrap();
        server.must(method, path, json!({"configure": "", "write": "", "read": ""}));
        let error = consumer.next().await.unwrap().unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
