//! Finding connections, messages and scheduled messages.

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_is_found_by_its_clients_name_or_its_user() {
    let server = Server::start();
    server.add_user("shop", "", "%2F", [".*"; 3]);
    let _open =
        (server.connect_named("shop:secret", "Billing-7").await, server.connect_named("guest:guest", "mail").await);
    let found =
        |text: &str| column(&server.get(&format!("/connections?page=1&search={text}"))["items"], "user_provided_name");
    assert_eq!([found("billing%20"), found("SHOP"), found("guest")], [["Billing-7"], ["Billing-7"], ["mail"]]);
    assert_eq!([found("127.0.0.1").len(), found("nobody").len()], [2, 0]);
    let listed = server.run("connections list mail", "").1;
    assert!(listed.contains("guest") && !listed.contains("shop"), "{listed}");
}

#[test]
fn filters_take_spaces_copied_json_and_ids_in_lists_and_in_jobs() {
    let server = Server::start();
    server.declare("q", json!({}));
    let order = |id: u32| {
        let properties = json!({
            "message_id": format!("m{id}"),
            "correlation_id": format!("c{id}"),
            "headers": {"order-id": {"i32": id}},
        });
        json!({"payload": json!({"order": {"id": id, "paid": true}}).to_string(), "properties": properties})
    };
    server.import("q", &[order(6), order(7), order(70)]);
    for (name, text) in [
        ("header", "order-id = 7"),
        ("contains", "\"id\": 7,\n    \"paid\": true"),
        ("message_id", "m7 "),
        ("correlation_id", "c7"),
    ] {
        let items = &server.get(&format!("/queues/%2F/q/messages?{name}={}", encoded(text)))["items"];
        assert_eq!(column(items, "payload"), [order(7)["payload"].as_str().unwrap()], "{name}");
        assert_eq!(job(&server, "q/discard", json!({name: text, "dry_run": true}))["moved"], 1);
        assert_eq!(server.get(&format!("/queues/%2F/q/messages?position={}", items[0]["position"]))["items"], *items);
    }
}

#[test]
fn a_search_covers_the_queues_that_its_user_may_read_and_goes_on_from_its_cursor() {
    let server = Server::start();
    let names = Vec::from_iter((0..400).map(|number| format!("q{number}")));
    let queues = Vec::from_iter(names.iter().map(|name| json!({"name": name, "vhost": "/"})));
    server.must("POST", "/definitions", json!({"queues": queues}));
    let needle = json!({"payload": "needle"});
    for queue in ["q0", "q399"] {
        server.import(queue, &[needle.clone(), json!({}), needle.clone()]);
    }
    server.import("q200", &[vec![json!({}); 100_500], vec![needle]].concat());
    server.add_user("ann", "management", "%2F", ["^q3"; 3]);
    let search = |login: &str, limit: usize| {
        let (mut queues, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor {
            let page = server
                .api_as(login, "GET", &format!("/messages/%2F?contains=needle&limit={limit}{from}"), Value::Null)
                .1;
            assert!(page["scanned"].as_u64().unwrap() <= 100_000 && page["items"].as_array().unwrap().len() <= limit);
            queues.extend(column(&page["items"], "queue"));
            cursor = page["next"].as_str().map(|next| format!("&cursor={next}"));
        }
        queues
    };
    for limit in [1, 100] {
        assert_eq!(search("guest:guest", limit), ["q0", "q0", "q200", "q399", "q399"]);
    }
    assert_eq!(search("ann:secret", 100), ["q399", "q399"]);
    assert_eq!(server.run("queues search --contains needle", "").1.lines().count(), 6);
}

#[test]
fn a_scheduled_message_is_found_by_its_id_on_any_exchange_and_from_a_date() {
    let server = Server::start();
    for (exchange, id, year) in
        [("amq.default", "a/1", 1), ("amq.topic", "a/1", 2), ("amq.topic", "b", 3), ("amq.direct", "c", 1)]
    {
        let (succeeded, _, errors) =
            server.run(&format!("publish k x -e {exchange} --id {id} --delay {}d", 365 * year), "");
        assert!(succeeded, "{errors}");
    }
    let found = &server.get("/scheduled-messages?id=a%2F1")["items"];
    assert_eq!(column(found, "exchange"), ["", "amq.topic"]);
    server.add_user("ann", "management", "%2F", ["topic"; 3]);
    let for_ann = server.api_as("ann:secret", "GET", "/scheduled-messages/%2F?id=a%2F1", Value::Null).1;
    assert_eq!(column(&for_ann["items"], "exchange"), ["amq.topic"]);
    assert!(server.run("scheduled find b", "").1.contains("amq.topic"));
    let since = std::time::UNIX_EPOCH + std::time::Duration::from_millis(found[1]["due"].as_u64().unwrap() + 5000);
    let words = format!("scheduled list -e amq.topic --json --since {}", humantime::format_rfc3339_seconds(since));
    assert_eq!(column(&server.run(&words, "").1.parse().unwrap(), "id"), ["b"]);
}
