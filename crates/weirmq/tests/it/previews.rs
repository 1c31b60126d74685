//! A job takes exactly what its preview has counted, and what a job does with kept and replayed messages.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::*;

fn with_messages(count: usize) -> Server {
    let server = Server::start();
    server.declare("q", json!({}));
    server.import("q", &Vec::from_iter((0..count).map(|number| json!({"payload": format!("m{number}")}))));
    server
}

fn confirm(server: &Server, path: &str, preview: &Value) -> (u16, Value) {
    server.api("POST", &format!("/queues/%2F/{path}"), json!({"preview": preview["id"]}))
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_consumer_gives_back_and_what_arrives_after_the_preview_stays() {
    let server = with_messages(10);
    let channel = server.channel().await;
    for _ in 0..4 {
        channel.basic_get("q".into(), Default::default()).await.unwrap().unwrap();
    }
    let preview = job(&server, "q/discard", json!({"dry_run": true}));
    assert_eq!((&preview["moved"], &preview["skipped_by"]), (&json!(6), &json!({"unacknowledged": 4})));
    assert_eq!(take(&channel, "q").await.unwrap().data, b"m4");
    channel.close(200, "".into()).await.unwrap();
    server.publish("q", "late", json!({}));
    let done = job(&server, "q/discard", json!({"preview": preview["id"]}));
    assert_eq!(json!([done["total"], done["moved"], done["gone"], done["preview"]]), json!([6, 5, 1, preview["id"]]));
    assert_eq!(confirm(&server, "q/discard", &preview), (202, json!({"id": done["id"]})));
    assert_eq!(server.bodies("q"), ["m0", "m1", "m2", "m3", "late"]);
}

#[test]
fn a_preview_serves_only_its_own_queue_action_and_user_and_only_while_it_lasts() {
    let mut server = with_messages(3);
    server.declare("other", json!({}));
    server.add_user("ann", "administrator", "%2F", [".*"; 3]);
    let preview = job(&server, "q/discard", json!({"dry_run": true}));
    let by_ann = server.api_as("ann:secret", "POST", "/queues/%2F/q/discard", json!({"preview": preview["id"]}));
    for answer in [confirm(&server, "other/discard", &preview), confirm(&server, "q/replay", &preview), by_ann] {
        assert_eq!(refusal(answer), "409 preview_mismatch");
    }
    for body in [json!({"preview": null}), json!({"preview": preview["id"], "contains": "m1"})] {
        assert_eq!(server.api("POST", "/queues/%2F/q/discard", body).0, 400);
    }
    server.must("DELETE", "/queues/%2F/q", Value::Null);
    server.declare("q", json!({}));
    server.publish("q", "new", json!({}));
    assert_eq!(refusal(confirm(&server, "q/discard", &preview)), "409 preview_expired");
    let [given_up, forgotten] = [(); 2].map(|()| job(&server, "q/discard", json!({"dry_run": true})));
    server.must("DELETE", &format!("/jobs/{}", given_up["id"].as_str().unwrap()), Value::Null);
    assert_eq!(refusal(confirm(&server, "q/discard", &given_up)), "409 preview_expired");
    server.crash();
    assert_eq!(refusal(confirm(&server, "q/discard", &forgotten)), "409 preview_expired");
    assert_eq!(server.bodies("q"), ["new"]);
}

#[test]
fn previews_push_out_no_job_and_a_job_says_what_it_was_asked() {
    let server = with_messages(3);
    server.declare("other", json!({}));
    let preview = job(&server, "q/replay", json!({"dry_run": true, "contains": "m1", "to": "other", "limit": 2}));
    job(&server, "q/replay", json!({"preview": preview["id"], "rate": 500}));
    for _ in 0..110 {
        job(&server, "q/discard", json!({"dry_run": true}));
    }
    let (real, all) = (server.get("/jobs?dry_run=false"), server.get("/jobs"));
    assert_eq!([real.as_array().unwrap().len(), all.as_array().unwrap().len()], [1, 101]);
    let asked = ["filters", "to", "limit", "rate"].map(|field| &real[0][field]);
    assert_eq!(json!(asked), json!([{"contains": "m1"}, "other", 2, 500.0]));
}

#[test]
fn the_command_counts_before_it_asks_and_takes_a_preview_by_its_id() {
    let server = with_messages(12);
    let (succeeded, _, errors) = server.run("queues discard q --contains m1", "");
    assert!(!succeeded && errors.contains(r#"delete 3 messages of the queue "q" in vhost "/""#), "{errors}");
    let preview: Value = server.run("queues discard q --contains m1 --dry-run --json", "").1.parse().unwrap();
    server.publish("q", "m100", json!({}));
    let words = format!("queues discard q --preview={} --yes", preview["id"].as_str().unwrap());
    assert!(!server.run(&format!("{words} --contains m2"), "").0);
    let (succeeded, _, errors) = server.run(&words, "");
    assert!(succeeded, "{errors}");
    assert_eq!(server.bodies("q").concat(), "m0m2m3m4m5m6m7m8m9m100");
}

#[test]
fn the_command_goes_on_watching_a_job_after_a_proxys_error() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (status, state) in [(200, "running"), (200, "running"), (502, ""), (200, "done")] {
            let (stream, body) = (listener.accept().unwrap().0, json!({"state": state}).to_string());
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}", body.len());
            write!(&stream, "{head}\r\n\r\n{body}").unwrap();
        }
    });
    // An id can begin with a hyphen.
    let (succeeded, output, errors) = finish(weirmq().env("WEIRMQ_URL", url).args(["jobs", "watch", "-k3v9"]), "");
    assert!(succeeded && output.contains("done"), "{output}{errors}");
}

#[test]
fn kept_dead_letters_are_listed_and_go_only_when_they_are_asked_for() {
    let mut server = Server::start();
    server.keep_dead_letters("q", 4);
    server.publish("q", "alive", json!({}));
    let items = &server.get("/queues/%2F/q/messages")["items"];
    assert_eq!(column(items, "state"), ["kept", "kept", "kept", "kept", "ready"]);
    assert_eq!(json!([items[0]["origin"], items[0]["reason"]]), json!(["q", "rejected"]));
    assert_eq!((server.export("q").len(), server.run("queues export q --state kept", "").1.lines().count()), (1, 4));
    assert!(server.run("queues export q", "").2.contains("this leaves out 4 kept dead letters"));
    assert_eq!(job(&server, "q/discard", json!({}))["skipped_by"], json!({"kept": 4}));
    assert_eq!(refusal(server.api("DELETE", "/queues/%2F/q?if-empty=true", Value::Null)), "400 not_empty");
    assert_eq!(job(&server, "q/discard", json!({"positions": [items[1]["position"]]}))["moved"], 1);
    assert_eq!(job(&server, "q/replay", json!({"state": "kept", "limit": 1}))["targets"], json!({"q": 1}));
    server.crash();
    server.declare("dead", json!({}));
    server.must("PUT", "/exchanges/%2F/gone", json!({"type": "fanout"}));
    server.must("POST", "/bindings/%2F/e/gone/q/dead", json!({}));
    eventually(|| (server.bodies("dead") == ["k2", "k3"]).then_some(()));
    assert_eq!(server.bodies("q"), ["k0"]);
}

#[test]
fn a_message_that_is_back_at_work_is_no_dead_letter_until_it_dies_again() {
    let server = Server::start();
    let to = |queue: &str| json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue});
    for (queue, arguments) in [("dead", json!({})), ("work", to("dead")), ("new", to("dead"))] {
        server.declare(queue, arguments);
    }
    ["a", "b", "c"].iter().for_each(|body| server.publish("work", body, json!({})));
    server.reject("work", 3);
    let origins = |queue: &str| server.get(&format!("/queues/%2F/{queue}/deaths"))["items"][0]["origin"].take();
    job(&server, "dead/replay", json!({"limit": 1}));
    job(&server, "dead/replay", json!({"limit": 1, "to": "new"}));
    assert_eq!(json!(["work", "new", "dead"].map(origins)), json!([null, null, "work"]));
    assert_eq!(server.get("/queues/%2F/work/messages")["items"][0]["replayed"], true);
    assert_eq!(job(&server, "work/discard", json!({"origin": "work"}))["moved"], 0);

    // A round through a wait queue brings the last one back too.
    let back = json!({"message-ttl": 0, "dead-letter-exchange": "", "dead-letter-routing-key": "work"});
    server.must("PUT", "/policies/%2F/retry", json!({"pattern": "^dead$", "definition": back}));
    eventually(|| (server.count("work") == 2).then_some(()));
    assert_eq!(server.get("/queues/%2F/work/messages?reason=expired")["items"], json!([]));
    server.must("DELETE", "/policies/%2F/retry", Value::Null);
    server.reject("new", 1);
    let again = &server.get("/queues/%2F/dead/messages")["items"][0];
    assert_eq!(json!([again["origin"], again["replayed"]]), json!(["new", false]));
}
