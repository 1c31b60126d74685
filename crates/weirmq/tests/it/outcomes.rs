//! The broker reports what is in force and what has happened: paces, publishes, releases, routes and due times.

use serde_json::{Value, json};

use crate::consuming::post;
use crate::harness::*;

fn publish(server: &Server, exchange: &str, key: &str, headers: Value) -> Value {
    post(server, (exchange, key), "", json!({"delivery_mode": 2, "headers": headers}))
}

fn later(id: &str) -> Value {
    json!({"x-opt-delivery-delay": HOUR_MS, "x-schedule-id": id})
}

#[test]
fn the_slowest_rate_is_in_force_whatever_its_count() {
    let server = Server::start();
    let rate = |prefix: &str, (limit, period): (u64, u64)| -> Value {
        let given = [("rate-limit", limit), ("rate-period", period)].into_iter().filter(|(_, value)| *value > 0);
        given.map(|(key, value)| (format!("{prefix}{key}"), value)).collect()
    };
    let none = (0, 0);
    let cases = [
        ([none, none, (5, 100), (5, 0)], json!([5, 1000, "operator_policy"])),
        ([none, none, (120, 60_000), (5, 0)], json!([120, 60_000, "override"])),
        ([none, none, (0, 100), (5, 0)], json!([5, 1000, "operator_policy"])),
        ([(1, 10), none, none, (300, 60_000)], json!([300, 60_000, "operator_policy"])),
        ([(0, 1), none, none, (5, 0)], json!([5, 1000, "operator_policy"])),
        ([(120, 60_000), (5, 0), none, none], json!([120, 60_000, "argument"])),
        ([(5, 100), (600, 60_000), none, none], json!([600, 60_000, "policy"])),
        ([(0, 60_000), (5, 0), none, none], json!([5, 60_000, "policy"])),
        ([(10, 60_000), none, (50, 0), none], json!([50, 60_000, "override"])),
    ];
    for (name, ([argument, policy, overridden, operator], expected)) in cases.into_iter().enumerate() {
        server.declare(&name.to_string(), rate("x-", argument));
        for (kind, given) in [("policies", policy), ("operator-policies", operator)] {
            if given != none {
                let body = json!({"pattern": format!("^{name}$"), "definition": rate("", given)});
                server.must("PUT", &format!("/{kind}/%2F/{name}"), body);
            }
        }
        let path = format!("/queues/%2F/{name}/settings");
        server.must("PUT", &path, rate("", overridden));
        let pace = &server.get(&path)["pace"];
        assert_eq!(json!([pace["limit"], pace["period_ms"], pace["source"]]), expected, "{name}");
    }
    server.declare("slow", json!({"x-rate-group": "g", "x-rate-limit": 60, "x-rate-period": 60_000}));
    server.declare("quick", json!({"x-rate-group": "g", "x-rate-limit": 5}));
    let pace = &server.get("/queues/%2F/quick/settings")["pace"];
    assert_eq!(json!([pace["per_second"], pace["source"], pace["queue"]]), json!([1.0, "group", "slow"]));
    assert!(server.run("queues settings 0", "").2.contains("in force is 5 in 1s, from the operator policy"));
}

#[test]
fn a_publish_says_what_became_of_the_message() {
    let server = Server::start();
    server.declare("once", json!({"x-message-deduplication": true}));
    server.declare("full", json!({"x-max-length": 0, "x-overflow": "reject-publish"}));
    let id = json!({"x-deduplication-header": "a"});
    for (key, headers, outcome) in [
        ("once", id.clone(), "queued"),
        ("once", id.clone(), "duplicate"),
        ("full", json!({}), "full"),
        ("missing", json!({}), "unroutable"),
        ("once", later("a"), "scheduled"),
        ("", json!({"x-schedule-cancel": "a"}), "cancelled"),
        ("", json!({"x-schedule-cancel": "a"}), "nothing_to_cancel"),
    ] {
        assert_eq!(publish(&server, "amq.default", key, headers)["outcome"], outcome);
    }
    let [first, second] = [(); 2].map(|()| publish(&server, "amq.default", "missing", later("b")));
    assert_eq!(
        json!([first["held"][0]["has_route"], first["replaced"], second["replaced"]]),
        json!([false, false, true])
    );
    server.declare("plain", json!({}));
    for queue in ["once", "plain"] {
        server.must("POST", &format!("/bindings/%2F/e/amq.fanout/q/{queue}"), json!({}));
    }
    let partly = publish(&server, "amq.fanout", "", id);
    assert_eq!(
        json!([partly["queues"], partly["duplicates"]]),
        json!([["plain"], [{"type": "queue", "name": "once"}]])
    );

    for (words, should_succeed, said) in [
        ("publish once x -H x-deduplication-header=a", false, "dropped as a duplicate"),
        ("publish full x", false, "no room"),
        ("publish missing x --delay 1h", true, "has no route for it"),
        ("publish plain x --at 2020-01-01T00:00:00Z", true, "at once, because that time has passed"),
    ] {
        let (succeeded, output, errors) = server.run(words, "");
        assert!(succeeded == should_succeed && (output.clone() + &errors).contains(said), "{words}: {output}{errors}");
    }
}

#[test]
fn a_release_and_a_reschedule_into_the_past_say_where_the_message_went() {
    let mut server = Server::start();
    server.declare("q", json!({"x-max-length": 2, "x-overflow": "reject-publish"}));
    for (key, id) in [("q", "a"), ("q", "b"), ("q", "c"), ("missing", "d"), ("missing", "e"), ("q", "f")] {
        publish(&server, "amq.default", key, later(id));
    }
    let path = |id: &str| format!("/scheduled/%2F/amq.default/{id}");
    assert_eq!(json!(["a", "d"].map(|id| server.get(&path(id))["has_route"].take())), json!([true, false]));
    let release = |id| server.api("POST", &format!("{}/release?details=true", path(id)), Value::Null);
    let move_to = |id, when| server.must("PUT", &format!("{}?details=true", path(id)), when)["outcome"].take();
    assert_eq!(
        json!([move_to("a", json!({"delay_ms": HOUR_MS})), move_to("a", json!({"due": 1}))]),
        json!(["scheduled", "queued"])
    );
    assert!(server.run("scheduled reschedule b --at 2020-01-01T00:00:00Z", "").1.contains("at once"));
    assert_eq!(json!([release("c").1["outcome"], release("d").1["outcome"]]), json!(["full", "unroutable"]));
    assert_eq!(refusal(release("d")), "404 not_pending");
    let (succeeded, _, errors) = server.run("scheduled release e", "");
    assert!(!succeeded && errors.contains("dropped"), "{errors}");
    server.crash();
    assert_eq!((server.count("q"), &server.get("/scheduled")[0]["count"]), (2, &json!(1)));
}

#[test]
fn dead_letter_routes_are_judged_by_the_router() {
    let server = Server::start();
    server.declare("dead", json!({}));
    for (name, kind, key) in [("direct", "direct", "dead"), ("topic", "topic", "order.*"), ("headers", "headers", "")] {
        server.must("PUT", &format!("/exchanges/%2F/{name}"), json!({"type": kind}));
        server.must(
            "POST",
            &format!("/bindings/%2F/e/{name}/q/dead"),
            json!({"routing_key": key, "arguments": {"a": 1}}),
        );
    }
    for name in ["empty", "hollow", "fallback"] {
        server.must("PUT", &format!("/exchanges/%2F/{name}"), json!({"type": "fanout"}));
    }
    server.must("POST", "/bindings/%2F/e/hollow/e/empty", json!({}));
    let alternate = json!({"alternate-exchange": "direct", "delayed-exchange": true});
    server.must("PUT", "/policies/%2F/fallback", json!({"pattern": "^fallback$", "definition": alternate}));
    let fallback = server.get("/exchanges/%2F/fallback?columns=delays,alternate_exchange");
    assert_eq!(fallback, json!({"delays": true, "alternate_exchange": "direct"}));
    let cases = [
        ("a", "direct", json!("dead"), json!(null)),
        ("b", "direct", json!("dad"), json!("no_match")),
        ("c", "topic", json!("order.paid"), json!(null)),
        ("d", "topic", json!("order.paid.late"), json!("no_match")),
        ("e", "gone", json!(null), json!("missing_exchange")),
        ("f", "", json!("gone"), json!("missing_queue")),
        ("g", "hollow", json!(null), json!("unbound")),
        ("h", "fallback", json!("dead"), json!(null)),
        ("i", "headers", json!("any"), json!(null)),
        ("j", "direct", json!(null), json!("no_match")),
        ("k", "", json!(null), json!("cycle")),
        ("order.own", "topic", json!(null), json!(null)),
    ];
    for (queue, exchange, key, _) in &cases {
        let mut definition = json!({"dead-letter-exchange": exchange, "dead-letter-strategy": "at-least-once"});
        if !key.is_null() {
            definition["dead-letter-routing-key"] = key.clone();
        }
        let policy = json!({"pattern": format!("^{queue}$"), "definition": definition});
        server.must("PUT", &format!("/operator-policies/%2F/{queue}"), policy);
        server.declare(queue, json!({"x-message-ttl": 1000}));
    }
    let routes = || server.get("/dead-letter-routes/%2F");
    let found: Value = routes().as_array().unwrap().iter().map(|row| json!([row["queue"], row["problem"]])).collect();
    assert_eq!(found, cases.iter().map(|(queue, .., problem)| json!([queue, problem])).collect::<Value>());
    assert_eq!(
        json!([routes()[0]["targets"], routes()[0]["at_least_once"], routes()[0]["certain"]]),
        json!([["dead"], true, true])
    );
    server.must("POST", "/bindings/%2F/e/amq.direct/q/j", json!({"routing_key": "dead"}));
    assert_eq!(json!([routes()[9]["problem"], routes()[9]["certain"]]), json!([null, false]));
}

#[test]
fn due_counts_are_exact_near_and_far_and_can_be_cut_at_any_midnight() {
    let mut server = Server::start();
    let chart = |server: &Server, query: &str| server.get(&format!("/exchanges/%2F/amq.default/due?{query}"));
    let start = chart(&server, "step_ms=60000")["from"].as_u64().unwrap() + 10 * 60_000;
    let dues = Vec::from_iter((0..20_000).map(|n| start + n * 7919 % 20_000 * 129_600));
    let line =
        |due| json!({"due": due, "routing_key": "q", "properties": {}, "payload": "", "payload_encoding": "string"});
    let (succeeded, _, errors) =
        server.run("scheduled import", &String::from_iter(dues.iter().map(|due| format!("{}\n", line(due)))));
    assert!(succeeded, "{errors}");
    let kathmandu = start / (24 * HOUR_MS) * 24 * HOUR_MS - 345 * 60_000;
    for _ in 0..2 {
        for (first, step_ms, steps) in
            [(start, 60_000, 60), (kathmandu, 24 * HOUR_MS, 20), (start + 600 * HOUR_MS, 60_000, 60)]
        {
            let edges = Vec::from_iter((0..=steps).map(|step| first + step * step_ms));
            let mut expected = vec![0; edges.len()];
            dues.iter().for_each(|due| expected[(due.saturating_sub(first) / step_ms).min(steps) as usize] += 1);
            let later = expected.pop();
            let found = chart(&server, &format!("edges={}", json!(edges).to_string().trim_matches(['[', ']'])));
            assert_eq!(json!([found["counts"], found["later"], found["exact"]]), json!([expected, later, true]));
        }
        server.stop(rustix::process::Signal::TERM);
        server.start_again();
    }
    for edges in ["0", "60000,0", "0,1", "a,b", ""] {
        assert_eq!(server.api("GET", &format!("/exchanges/%2F/amq.default/due?edges={edges}"), Value::Null).0, 400);
    }
}
