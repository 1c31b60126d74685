//! `weirmq shovel` between AMQP brokers. Its tests with Redis are in `interop/`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};
use weirmq_client::lapin::options::BasicRejectOptions;

use crate::harness::*;
use crate::proxy::Proxy;

fn between(source: &Server, target: &Server, more: &str) -> String {
    format!("shovel --from {} --to {} {more}", source.url("amqp"), target.url("amqp"))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shovel_that_is_killed_midway_loses_nothing() {
    let (source, target) = (Server::start(), Server::start());
    [&source, &target].iter().for_each(|server| server.declare("q", json!({})));
    fill(&source.channel().await, ("", "q"), 400, 1).await;
    let words = between(&source, &target, "--from-queue q --to-queue q");
    let shovel = Background::start(weirmq().args(words.split(' ')).args(["--rate", "50/s"]).stderr(Stdio::null()));
    eventually(|| (target.count("q") >= 20).then_some(()));
    drop(shovel);
    assert!(source.count("q") > 0);
    assert!(source.run(&format!("{words} --until-empty"), "").0);
    assert_eq!((source.count("q"), target.bodies("q").into_iter().collect::<BTreeSet<_>>().len()), (0, 400));
}

#[tokio::test(flavor = "multi_thread")]
async fn properties_pass_unchanged_at_an_even_pace() {
    let server = Server::start();
    ["from", "to"].iter().for_each(|queue| server.declare(queue, json!({})));
    let (channel, properties) =
        (server.channel().await, persistent().with_headers(table([("a", text("b"))])).with_priority(4));
    for _ in 0..6 {
        send(&channel, ("", "from"), b"", properties.clone()).await.unwrap();
    }
    let began = Instant::now();
    assert!(server.run(&between(&server, &server, "--from-queue from --to-queue to --rate 10/s --until-empty"), "").0);
    assert!(began.elapsed() >= Duration::from_millis(500));
    assert_eq!(take(&channel, "to").await.unwrap().properties, properties);
}

#[test]
fn what_the_target_refuses_stays_at_the_source_and_fails_the_run() {
    let server = Server::start();
    server.declare("from", json!({}));
    server.declare("small", json!({"x-max-length": 1, "x-overflow": "reject-publish"}));
    ["1", "2", "3"].iter().for_each(|body| server.publish("from", body, json!({})));
    for (target, left) in [("nowhere", 3), ("small", 2)] {
        let (succeeded, _, errors) =
            server.run(&between(&server, &server, &format!("--from-queue from --to-queue {target} --until-empty")), "");
        assert!(!succeeded && errors.contains("stayed at the source"), "{errors}");
        assert_eq!(server.count("from"), left);
    }
}

#[test]
fn all_queues_empties_a_vhost() {
    let (source, target) = (Server::start(), Server::start());
    for queue in ["a", "b"] {
        source.declare(queue, json!({}));
        source.publish(queue, queue, json!({}));
    }
    target.must("POST", "/definitions/%2F", source.get("/definitions/%2F"));
    let (succeeded, _, errors) = all_queues(&source, &target);
    assert!(succeeded, "{errors}");
    assert_eq!([target.bodies("a"), target.bodies("b")], [["a"], ["b"]]);
}

fn all_queues(source: &Server, target: &Server) -> (bool, String, String) {
    source.run(&between(source, target, &format!("--all-queues --from-api {}", source.url("http"))), "")
}

/// Two brokers with these queues.
fn pair(queues: &[(&str, Value)]) -> (Server, Server) {
    let (source, target) = (Server::start(), Server::start());
    for (name, arguments) in queues {
        [&source, &target].iter().for_each(|server| server.declare(name, arguments.clone()));
    }
    (source, target)
}

fn deliveries(server: &Server, queue: &str) -> u64 {
    server.get(&format!("/queues/%2F/{queue}"))["message_stats"]["deliver_get"].as_u64().unwrap_or(0)
}

#[test]
fn a_wait_queue_still_dead_letters_by_each_messages_own_key() {
    let (source, target) = pair(&[("work", json!({})), ("wait", json!({"x-dead-letter-exchange": ""}))]);
    source.import("wait", &vec![json!({"exchange": "amq.fanout", "routing_key": "work"}); 100]);
    assert!(target.run("policies set soon ^wait$ message-ttl=50", "").0);
    assert!(all_queues(&source, &target).0);
    eventually(|| (target.count("work") == 100).then_some(()));
}

#[test]
fn bytes_that_are_not_text_and_foreign_users_pass_unchanged() {
    let (source, target) = pair(&[("q", json!({"x-queue-type": "quorum"}))]);
    let mut messages = vec![json!({}); 101];
    let binary = json!({"base64": "//4A"});
    messages[2] = json!({"routing_key": binary, "properties": {"correlation_id": binary, "user_id": "guest"}});
    source.import("q", &messages);
    target.add_user("boss", "administrator", "%2F", [".*"; 3]);
    let (before, to) = (source.export("q"), format!("amqp://boss:secret@{}", target.address("amqp")));
    let words = format!("shovel --from {} --to {to} --from-queue q --to-queue q --until-empty", source.url("amqp"));
    assert!(source.run(&words, "").0);
    assert_eq!((source.count("q"), before.len(), target.export("q")), (0, 101, before));
}

#[test]
fn a_message_that_cc_put_in_three_queues_is_moved_once_from_each() {
    let (source, target) = pair(&["a", "b", "c"].map(|name| (name, json!({}))));
    source.publish("a", "one", json!({"CC": ["b", "c"]}));
    assert!(all_queues(&source, &target).0);
    assert_eq!(["a", "b", "c"].map(|queue| (source.count(queue), target.count(queue))), [(0, 1); 3]);
}

#[test]
fn a_user_id_that_the_target_refuses_stays_unless_the_source_could_drop_it() {
    let (source, target) = pair(&[("plain", json!({})), ("limited", json!({"x-delivery-limit": 0}))]);
    target.add_user("mover", "", "%2F", [".*"; 3]);
    for queue in ["plain", "limited"] {
        source.import(queue, &[json!({"properties": {"user_id": "guest"}}), json!({})]);
    }
    let (from, to, api) = (source.url("amqp"), target.address("amqp"), source.url("http"));
    let (succeeded, _, errors) =
        source.run(&format!("shovel --from {from} --to amqp://mover:secret@{to} --all-queues --from-api {api}"), "");
    assert!(!succeeded && errors.contains("needs the tag impersonator"), "{errors}");
    assert_eq!(["plain", "limited"].map(|queue| (source.count(queue), target.count(queue))), [(1, 1), (0, 2)]);
    assert_eq!(
        target.export("limited")[0]["properties"],
        json!({"headers": {"x-original-user-id": {"text": "guest"}}})
    );
}

#[test]
fn nothing_is_taken_for_a_target_that_is_missing_full_or_forbidden() {
    let (source, target) = pair(&[("q", json!({})), ("full", json!({"x-max-length": 1}))]);
    target.publish("full", "own", json!({}));
    target.add_user("reader", "", "%2F", ["", "", ".*"]);
    source.publish("q", "kept", json!({}));
    for (login, place, cause) in [
        ("guest:guest", "--to-queue none", "no queue 'none'"),
        ("guest:guest", "--to-queue full", "is full"),
        ("guest:guest", "--to-exchange none", "no exchange 'none'"),
        ("reader:secret", "--to-queue q", "write access"),
        ("reader:secret", "--to-exchange amq.fanout", "write access"),
    ] {
        let (from, to) = (source.url("amqp"), target.address("amqp"));
        let words = format!("shovel --from {from} --to amqp://{login}@{to} --from-queue q {place} --until-empty");
        let (succeeded, _, errors) = source.run(&words, "");
        assert!(!succeeded && errors.contains(cause) && errors.contains("1 message could not be moved"), "{errors}");
    }
    assert_eq!((deliveries(&source, "q"), target.bodies("full")), (0, vec!["own".to_owned()]));
}

#[test]
fn no_number_of_runs_takes_a_refused_message_to_its_delivery_limit() {
    let (source, target) = (Server::start(), Server::with_config("max_message_size = 100"));
    [&source, &target].iter().for_each(|server| server.declare("q", json!({"x-delivery-limit": 1})));
    let large = "x".repeat(101);
    ["before", &large, "after"].iter().for_each(|body| source.publish("q", body, json!({})));
    for _ in 0..5 {
        let (succeeded, _, errors) =
            source.run(&between(&source, &target, "--from-queue q --to-queue q --until-empty"), "");
        assert!(!succeeded && errors.contains("max_message_size"), "{errors}");
    }
    assert_eq!((source.bodies("q"), target.bodies("q")), (vec![large], vec!["before".into(), "after".into()]));
}

#[tokio::test(flavor = "multi_thread")]
async fn scheduled_retrying_and_paused_messages_are_named_and_fail_the_run() {
    let retries = json!({"x-delayed-retry-min": 3_600_000});
    let (source, target) = pair(&[("later", json!({})), ("paused", json!({})), ("retrying", retries)]);
    source.publish("later", "", json!({"x-opt-delivery-delay": 3_600_000}));
    ["paused", "retrying"].iter().for_each(|queue| source.publish(queue, "", json!({})));
    assert!(source.run("queues pause paused", "").0);
    let channel = source.channel().await;
    let got = channel.basic_get("retrying".into(), Default::default()).await.unwrap().unwrap();
    got.reject(BasicRejectOptions { requeue: true }).await.unwrap();
    eventually(|| (source.get("/queues/%2F/retrying")["messages_retrying"] == 1).then_some(()));

    let (succeeded, _, errors) = all_queues(&source, &target);
    assert!(!succeeded && errors.contains("3 messages could not be moved"), "{errors}");
    assert!(errors.contains("exchange 'amq.default' keeps 1 message: they are scheduled"), "{errors}");
    for (queue, cause) in [("paused", "the queue is paused"), ("retrying", "they wait for a retry")] {
        assert!(errors.contains(&format!("queue '{queue}' keeps 1 message: {cause}")), "{errors}");
        let words = between(&source, &target, &format!("--from-queue {queue} --to-queue {queue} --until-empty"));
        let (succeeded, _, errors) = source.run(&words, "");
        assert!(!succeeded && errors.contains(cause), "{errors}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn large_bodies_among_small_ones_arrive_whole_and_in_order() {
    let (source, target) = pair(&[("q", json!({}))]);
    let (channel, sizes) = (source.channel().await, [[1; 700].as_slice(), &[9 << 20; 4], &[0; 3]].concat());
    fill(&channel, ("", "q"), 700, 3).await;
    for size in &sizes[700..] {
        send(&channel, ("", "q"), &vec![7; *size], persistent()).await.unwrap();
    }
    assert!(all_queues(&source, &target).0);
    let channel = target.channel().await;
    for (number, size) in sizes.into_iter().enumerate() {
        let expected = if number < 700 { format!("{number:<3}").into_bytes() } else { vec![7; size] };
        assert!(take(&channel, "q").await.unwrap().data == expected, "message {number}");
    }
    assert_eq!((source.count("q"), target.count("q")), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn through_cut_connections_every_message_arrives() {
    let (source, target) = pair(&[("q", json!({}))]);
    fill(&source.channel().await, ("", "q"), 300, 200).await;
    let from = Proxy::start(source.address("amqp"), Duration::ZERO, Some(1)).await;
    let to = Proxy::start(target.address("amqp"), Duration::ZERO, Some(2)).await;
    let words = format!("shovel --from {} --to {} --from-queue q --to-queue q --until-empty", from.url, to.url);
    let (succeeded, _, errors) = source.run(&words, "");
    assert!(succeeded && errors.contains("reconnecting to the target") && errors.contains("to queue 'q'"), "{errors}");
    assert_eq!((source.count("q"), target.bodies("q").into_iter().collect::<BTreeSet<_>>().len()), (0, 300));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupted_shovel_gives_nothing_back_and_repeats_nothing() {
    let (source, target) = pair(&[("q", json!({"x-delivery-limit": 0}))]);
    fill(&source.channel().await, ("", "q"), 900, 1).await;
    let words = between(&source, &target, "--from-queue q --to-queue q --rate 100/s --batch 10");
    let mut shovel = Background::start(weirmq().args(words.split(' ')).stdout(Stdio::null()));
    eventually(|| (target.count("q") >= 40).then_some(()));
    shovel.signal(Signal::INT);
    assert!(shovel.succeeds());
    assert_eq!([target.bodies("q"), source.bodies("q")].concat(), Vec::from_iter((0..900).map(|n| n.to_string())));
}

#[test]
fn an_alarm_at_the_target_is_waited_out_without_taking_anything() {
    let (source, mut target) = pair(&[("q", json!({}))]);
    source.publish("q", "kept", json!({}));
    std::fs::write(target.path("weirmq.conf"), "disk_free_limit.absolute = 1000000GB").unwrap();
    target.crash();
    eventually(|| (target.get("/nodes")[0]["disk_free_alarm"] == true).then_some(()));
    let words = between(&source, &target, "--from-queue q --to-queue q --until-empty");
    let mut shovel = Background::start(weirmq().args(words.split(' ')).stderr(Stdio::piped()));
    let mut errors = BufReader::new(shovel.0.stderr.take().unwrap()).lines();
    let line = errors.next().unwrap().unwrap();
    shovel.signal(Signal::TERM);
    assert!(!shovel.succeeds() && line.contains("has stopped taking messages"), "{line}");
    assert_eq!((deliveries(&source, "q"), source.count("q")), (0, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_auto_delete_queue_is_emptied_before_its_consumer_leaves() {
    let (source, target) = (Server::start(), Server::start());
    source.must("PUT", "/queues/%2F/q", json!({"auto_delete": true}));
    target.declare("q", json!({}));
    fill(&source.channel().await, ("", "q"), 3000, 1).await;
    let (succeeded, _, errors) =
        source.run(&between(&source, &target, "--from-queue q --to-queue q --until-empty"), "");
    assert_eq!((succeeded, target.count("q")), (true, 3000), "{errors}");
}

#[test]
fn to_queue_heeds_deduplication_and_delays_and_keeps_the_key_of_the_rest() {
    let (source, target) = (Server::start(), Server::start());
    source.declare("q", json!({}));
    target.declare("q", json!({"x-message-deduplication": true}));
    let message = |body: &str, headers: Value| {
        let properties = json!({"headers": headers});
        json!({"exchange": "amq.topic", "routing_key": "k", "payload": body, "properties": properties})
    };
    let with_id = |body| message(body, json!({"x-deduplication-header": {"text": "same"}}));
    let later = message("later", json!({"x-opt-delivery-delay": {"text": "3600000"}}));
    source.import("q", &[with_id("first"), with_id("repeat"), later]);
    assert!(source.run(&between(&source, &target, "--from-queue q --to-queue q --until-empty"), "").0);
    assert_eq!(
        (target.bodies("q"), column(&target.export("q").into(), "routing_key")),
        (vec!["first".into()], vec!["k".into()])
    );
    assert_eq!(column(&target.get("/scheduled/%2F/amq.default")["items"], "payload"), ["later"]);

    // A whole vhost may be coming back, so nothing of it is a duplicate. Its ids are remembered all the same.
    source.import("q", &[with_id("moved"), message("new", json!({"x-deduplication-header": {"text": "other"}}))]);
    assert!(all_queues(&source, &target).0);
    target.publish("q", "repeat", json!({"x-deduplication-header": "other"}));
    assert_eq!(target.bodies("q"), ["first", "moved", "new"]);
}

#[test]
fn a_queue_that_drops_every_return_has_one_message_under_way() {
    let (source, target) = pair(&[("q", json!({"x-delivery-limit": 0}))]);
    source.import("q", &vec![json!({}); 200]);
    let words = between(&source, &target, &format!("--all-queues --from-api {} --rate 100/s", source.url("http")));
    let shovel = Background::start(weirmq().args(words.split(' ')).stderr(Stdio::null()));
    eventually(|| (target.count("q") >= 20).then_some(()));
    drop(shovel);
    eventually(|| (source.get("/connections") == json!([])).then_some(()));
    assert!(source.count("q") + target.count("q") >= 199);
}

#[test]
fn a_shovel_that_runs_for_good_feeds_a_queue_that_keeps_the_latest() {
    let (source, target) = (Server::start(), Server::start());
    source.declare("q", json!({}));
    target.declare("q", json!({"x-max-length": 2}));
    ["1", "2", "3"].iter().for_each(|body| source.publish("q", body, json!({})));
    let shovel = Background::start(weirmq().args(between(&source, &target, "--from-queue q --to-queue q").split(' ')));
    eventually(|| (source.count("q") == 0).then_some(()));
    drop(shovel);
    assert_eq!(target.bodies("q"), ["2", "3"]);
}

#[test]
fn write_permission_on_the_default_exchange_is_enough_and_a_refusal_doubles_nothing() {
    let (source, target) = (Server::start(), Server::with_config("max_message_size = 100"));
    [&source, &target].iter().for_each(|server| server.declare("q", json!({})));
    target.add_user("mover", "", "%2F", ["", r"^amq\.(default|direct)$", ""]);
    let mut messages =
        vec![json!({"exchange": "amq.direct", "routing_key": "k", "properties": {"delivery_mode": 2}}); 200];
    messages[50]["exchange"] = "amq.topic".into();
    messages[150]["payload"] = "x".repeat(101).into();
    source.import("q", &messages);
    let (from, to) = (source.url("amqp"), target.address("amqp"));
    let words = format!("shovel --from {from} --to amqp://mover:secret@{to} --from-queue q --to-queue q --until-empty");
    let (succeeded, _, errors) = source.run(&words, "");
    assert!(!succeeded && errors.contains("may not write to exchange 'amq.topic'"), "{errors}");
    let moved = target.export("q");
    assert_eq!((source.count("q"), moved.len()), (1, 199));
    let routes = [49, 50].map(|place| [&moved[place]["exchange"], &moved[place]["routing_key"]]);
    assert_eq!(routes, [["amq.direct", "k"], ["", "k"]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_in_a_queue_that_is_skipped_fail_the_run() {
    let (source, target) = (Server::start(), Server::start());
    let channel = source.channel().await;
    let queue = channel.queue_declare("".into(), Default::default(), Default::default()).await.unwrap();
    assert!(all_queues(&source, &target).0);
    source.publish(queue.name().as_str(), "", json!({}));
    let (succeeded, _, errors) = all_queues(&source, &target);
    assert!(!succeeded && errors.contains("keeps 1 message: its name was generated"), "{errors}");
}
