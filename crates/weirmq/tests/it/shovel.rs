//! `weirmq shovel` between AMQP brokers. Its tests with Redis are in `interop/`.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::amqp::{table, text};
use crate::harness::*;

fn between(source: &Server, target: &Server, more: &str) -> String {
    format!("shovel --from {} --to {} {more}", source.url("amqp"), target.url("amqp"))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shovel_that_is_killed_midway_loses_nothing() {
    let (source, target) = (Server::start(), Server::start());
    [&source, &target].iter().for_each(|server| server.declare("q", json!({})));
    fill(&source.channel().await, ("", "q"), 400, 1).await;
    let words = between(&source, &target, "--from-queue q --to-queue q");
    let mut shovel = weirmq().args(words.split(' ')).args(["--rate", "50/s"]).stderr(Stdio::null()).spawn().unwrap();
    eventually(|| (target.count("q") >= 20).then_some(()));
    shovel.kill().and_then(|()| shovel.wait()).unwrap();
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
    let (succeeded, _, errors) =
        source.run(&between(&source, &target, &format!("--all-queues --from-api {}", source.url("http"))), "");
    assert!(succeeded, "{errors}");
    assert_eq!([target.bodies("a"), target.bodies("b")], [["a"], ["b"]]);
}
