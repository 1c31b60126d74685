//! Creating never overwrites, editing never writes over another's change, and an administrator always remains.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn send_if(server: &Server, (method, path): (&str, &str), condition: (&str, &str), body: &Value) -> (u16, Value) {
    let (login, body) = (basic("guest:guest"), if method == "PUT" { body.to_string() } else { String::new() });
    let headers = [("authorization", &*login), condition];
    let (status, _, text) = server.request(method, &format!("/api{path}"), &headers, body.as_bytes());
    (status, text.parse().unwrap_or_default())
}

fn tag_of(server: &Server, path: &str) -> String {
    let headers = server.fetch(&format!("/api{path}")).1;
    headers["etag"].to_str().unwrap().to_owned()
}

#[test]
fn each_definition_is_created_once_and_changed_only_as_it_was_seen() {
    let server = Server::start();
    server.must("PUT", "/users/bob", json!({"tags": ""}));
    let policy = |limit| json!({"pattern": "q", "apply-to": "streams", "definition": {"max-length": limit}});
    let rights = |read| json!({"configure": "", "write": "", "read": read});
    for (path, first, second) in [
        ("/policies/%2F/p", policy(1), policy(2)),
        ("/operator-policies/%2F/p", policy(1), policy(2)),
        ("/vhosts/shop", json!({"description": "a"}), json!({"description": "b"})),
        ("/users/ann", json!({"tags": "administrator"}), json!({"tags": ""})),
        ("/permissions/%2F/bob", rights("^a"), rights("^b")),
        ("/global-parameters/g", json!({"value": 1}), json!({"value": 2})),
        (
            "/parameters/vhost-limits/%2F/limits",
            json!({"value": {"max-queues": 1}}),
            json!({"value": {"max-queues": 2}}),
        ),
    ] {
        let send = |method, condition, body| send_if(&server, (method, path), condition, body);
        assert_eq!(send("PUT", ("if-none-match", "*"), &first).0, 201, "{path}");
        let seen = tag_of(&server, path);
        assert_eq!(refusal(send("PUT", ("if-none-match", "*"), &second)), "412 already_exists");
        let weakened = format!(r#""other", W/{seen}"#);
        assert_eq!(send("PUT", ("if-match", &weakened), &second).0, 204, "{path}");
        let current = tag_of(&server, path);
        for method in ["PUT", "DELETE"] {
            assert_eq!(refusal(send(method, ("if-match", &seen), &first)), "412 changed", "{path}");
        }
        assert_eq!(send("DELETE", ("if-match", &current), &first).0, 204, "{path}");
        assert_eq!(refusal(send("PUT", ("if-match", &current), &first)), "412 gone", "{path}");
        assert_eq!([server.api("PUT", path, first.clone()).0, server.api("PUT", path, second.clone()).0], [201, 204]);
    }
}

#[test]
fn queues_exchanges_topic_permissions_and_overrides_take_conditions_too() {
    let server = Server::start();
    let topic = json!({"exchange": "amq.topic", "write": "", "read": ""});
    for (path, body) in
        [("/queues/%2F/q", json!({})), ("/exchanges/%2F/e", json!({})), ("/topic-permissions/%2F/guest", topic)]
    {
        let create = || send_if(&server, ("PUT", path), ("if-none-match", "*"), &body);
        assert_eq!((create().0, refusal(create())), (201, "412 already_exists".to_owned()), "{path}");
    }
    let path = "/queues/%2F/q/settings";
    let seen = tag_of(&server, path);
    let set = |limit| send_if(&server, ("PUT", path), ("if-match", &seen), &json!({"rate-limit": limit})).0;
    assert_eq!(([set(1), set(2)], &server.get(path)["overrides"]), ([204, 412], &json!({"rate-limit": 1})));
}

#[test]
fn of_many_who_race_to_create_or_to_change_one_wins() {
    let server = Server::start();
    let race = |condition: (&str, &str), offset: usize| {
        std::thread::scope(|scope| {
            let (server, body) = (&server, |n| json!({"pattern": "q", "definition": {"max-length": offset + n}}));
            let put = |n| scope.spawn(move || send_if(server, ("PUT", "/policies/%2F/p"), condition, &body(n)).0);
            let threads: Vec<_> = (0..12).map(put).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).filter(|status| *status != 412).collect::<Vec<_>>()
        })
    };
    assert_eq!(race(("if-none-match", "*"), 0), [201]);
    assert_eq!(race(("if-match", &tag_of(&server, "/policies/%2F/p")), 100), [204]);
}

#[test]
fn the_command_can_be_told_not_to_replace_and_says_when_it_has() {
    let server = Server::start();
    assert!(server.run("policies set p ^q max-length=1 --new --apply-to streams", "").0);
    assert!(
        !server.run("policies set p .* max-length=2 --new", "").0 && !server.run("permissions set guest --new", "").0
    );
    let (succeeded, _, notes) = server.run("policies set p .* max-length=2", "");
    assert!(succeeded && notes.contains("replaces max-length=1, which applied to streams"), "{notes}");
}

#[test]
fn the_last_administrator_stays_unless_forced_and_a_definitions_file_brings_one_back() {
    let mut server = Server::start();
    server.must("PUT", "/users/keyless", json!({"tags": "administrator"}));
    for (method, path, body) in [
        ("DELETE", "/users/guest", Value::Null),
        ("PUT", "/users/guest", json!({"tags": "monitoring"})),
        ("PUT", "/users/guest", json!({"tags": "administrator", "password": ""})),
        ("POST", "/users/bulk-delete", json!({"users": ["keyless", "guest"]})),
        ("POST", "/definitions", json!({"users": [{"name": "guest", "password": "guest", "tags": ""}]})),
    ] {
        assert_eq!(refusal(server.api(method, path, body)), "409 last_administrator", "{method} {path}");
    }
    assert_eq!(column(&server.get("/users"), "name"), ["guest", "keyless"]);
    assert!(server.run("users delete guest --yes", "").2.contains("last administrator"));
    server.add_user("ann", "administrator", "%2F", [".*"; 3]);
    server.declare("q", json!({}));
    server.must("DELETE", "/users/guest", Value::Null);
    assert_eq!(server.api_as("ann:secret", "DELETE", "/users/ann?force=true", Value::Null).0, 204);

    // As the manual has it.
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operations.md")).unwrap();
    let line = |start: &str| manual.lines().find(|line| line.starts_with(start)).unwrap();
    server.stop(Signal::TERM);
    std::fs::write(server.path("rescue.json"), line(r#"{"users": [{"name": "rescue""#)).unwrap();
    server.start_again_with("definitions.local.path = rescue.json");
    let (status, queues) = server.api_as("rescue:a long password", "GET", "/queues", Value::Null);
    assert_eq!((status, column(&queues, "name")), (200, vec!["q".to_owned()]));
}
