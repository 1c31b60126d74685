//! The admin commands for fair queues, holds, repeating messages, streams and the trace.

use futures_util::StreamExt;
use serde_json::{Value, json};
use weirmq_client::lapin::types::FieldTable;
use weirmq_client::{Queue, RetryScope, Verdict, Worker};

use crate::harness::*;

/// Whether it has succeeded, and all that it has printed, with single spaces. `_` in a word is a space.
fn run(server: &Server, words: &str) -> (bool, String) {
    let mut command = weirmq();
    command.env("WEIRMQ_URL", server.url("http")).args(words.split(' ').map(|word| word.replace('_', " ")));
    let (succeeded, output, errors) = finish(&mut command, "");
    (succeeded, squeezed(&(output + &errors)))
}

#[track_caller]
fn shows(server: &Server, words: &str, parts: &[&str]) -> String {
    let (succeeded, printed) = run(server, words);
    assert!(succeeded && parts.iter().all(|part| printed.contains(part)), "weirmq {words}:\n{printed}");
    printed
}

#[track_caller]
fn fails(server: &Server, words: &str, cause: &str) {
    let (succeeded, printed) = run(server, words);
    assert!(!succeeded && printed.contains(cause), "weirmq {words}:\n{printed}");
}

fn with_tenants() -> Server {
    let server = Server::start();
    server.declare("q", json!({"x-fairness-key": "header:tenant"}));
    for (body, tenant) in [("a1", "acme"), ("a2", "acme"), ("a3", "acme"), ("d1", ".."), ("e1", "\u{1b}[2J")] {
        server.publish("q", body, json!({"tenant": tenant}));
    }
    server.publish("q", "n1", json!({}));
    server
}

#[test]
fn keys_are_listed_and_one_is_overridden_paused_and_reset() {
    let server = with_tenants();
    assert!(!shows(&server, "queues keys q", &["OVERRIDES\nacme 3 0 0 ", "\n(no key) 1 "]).contains('\u{1b}'));
    shows(&server, "queues keys q -n 1", &["--cursor"]);
    for key in ["acme", "..", ""] {
        let overrides = || server.get(&format!("/queues/%2F/q/keys?key={key}"))["overrides"].clone();
        shows(&server, &format!("queues key q {key} --rate-limit 5"), &[]);
        shows(&server, &format!("queues key q {key} --pause --max-in-flight 2"), &["Paused"]);
        assert_eq!(overrides(), json!({"rate-limit": 5, "max-in-flight": 2, "paused": true}));
        shows(&server, &format!("queues key q {key}"), &["Rate limit 5", "Held back yes"]);
        shows(&server, &format!("queues key q {key} --resume"), &["Resumed"]);
        assert_eq!(overrides(), json!({"rate-limit": 5, "max-in-flight": 2}));
        shows(&server, &format!("queues key q {key} --reset"), &["Reset"]);
        assert_eq!(overrides(), json!({}));
    }
    fails(&server, "queues key q acme --rate-limit 0", "positive");
    server.declare("plain", json!({}));
    fails(&server, "queues keys plain", "x-fairness-key");
}

#[test]
fn a_key_picks_what_is_browsed_exported_replayed_and_discarded() {
    let server = with_tenants();
    server.declare("other", json!({}));
    assert!(!shows(&server, "queues browse q --key acme", &["KEY PAYLOAD", "acme a3"]).contains("d1"));
    assert_eq!(server.run("queues export q --key acme", "").1.lines().count(), 3);
    shows(&server, "queues replay q --key .. --to other", &[]);
    shows(&server, "queues discard q --key acme --yes", &[]);
    shows(&server, "queues discard q --key= --yes", &[]);
    assert_eq!([server.bodies("q"), server.bodies("other")], [["e1"], ["d1"]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_largest_key_a_hold_and_the_end_of_a_pause_are_shown() {
    let server = with_tenants();
    shows(&server, "queues pause q --for 1h", &["for 1h"]);
    shows(&server, "queues show q", &["Paused until 2", "Largest key acme\nOf that key 3"]);
    shows(&server, "status", &["LARGEST KEY OF THAT KEY PAUSED UNTIL", " acme 3 2"]);
    shows(&server, "queues pause q --for 100ms", &[]);
    eventually(|| (server.get("/queues/%2F/q")["paused"] == false).then_some(()));

    let hold = async |_| Verdict::RetryAfter(PATIENCE * 10, RetryScope::Queue);
    let worker = Worker::new(&server.broker(), Queue::existing("q")).start(hold).await.unwrap();
    eventually(|| run(&server, "queues diagnose q").1.contains("Held by guest").then_some(()));
    eventually(|| run(&server, "status").1.contains("HELD UNTIL").then_some(()));
    worker.shutdown().await;
}

#[test]
fn a_rule_is_published_and_shown_and_a_cancellation_says_why_it_found_nothing() {
    let server = Server::start();
    server.declare("q", json!({}));
    let daily = "publish q report --id daily --cron 0_9_*_*_* --timezone Asia/Tokyo --until 2100-01-01T09:00:00+09:00";
    shows(&server, daily, &["Scheduled to repeat, next at 2", "T00:00:00Z"]);
    let rule = "cron \"0 9 * * *\" in Asia/Tokyo, until 2100-01-01T00:00:00Z";
    assert_eq!(shows(&server, "scheduled show daily", &[rule, "Next times"]).matches("T00:00:00Z, ").count(), 4);
    shows(&server, "publish q sync --id sync --every 90m --delay 1h", &["Scheduled to repeat"]);
    shows(&server, "scheduled list", &[rule, "every 1h 30m"]);
    shows(&server, "scheduled release sync", &["Released \"sync\"\n"]);
    shows(&server, "scheduled find sync", &["every 1h 30m"]);
    fails(&server, "publish q x --every 1h", "--id");
    fails(&server, "publish q x --id a --every 1h --timezone UTC", "--timezone");
    fails(&server, "publish q x --id a --cron 0_9_30_2_*", "never fires");

    shows(&server, "publish q once --id once --delay 1h", &[]);
    shows(&server, "scheduled release once", &[]);
    shows(&server, "scheduled cancel daily --yes", &["Cancelled"]);
    for (id, why) in [("daily", "cancelled already"), ("once", "released"), ("never", "never used")] {
        fails(&server, &format!("scheduled cancel {id} --yes"), why);
        fails(&server, &format!("publish q x -H x-schedule-cancel={id}"), why);
    }
    assert_eq!(server.bodies("q"), ["sync", "once"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_is_declared_read_by_range_replayed_and_shows_its_readers_lag() {
    let server = Server::start();
    shows(&server, "queues declare log --type stream --arg x-max-age=7D", &[]);
    server.declare("work", json!({}));
    (0..6).for_each(|number| server.publish("log", &format!("m{number}"), json!({})));
    let browsed = shows(&server, "queues browse log --from-offset 2 --to-offset 3", &["OFFSET", " 2 m2\n", " 3 m3\n"]);
    assert_eq!(browsed.lines().count(), 3);
    assert_eq!(server.run("queues export log --since 1h --from-offset 4", "").1.lines().count(), 2);
    let (succeeded, lines, errors) = server.run("queues export log --until 1h", "");
    assert_eq!((succeeded, lines.as_str()), (true, ""), "{errors}");
    shows(&server, "queues replay log --to work --since 1h --to-offset 1", &[]);
    assert_eq!((server.bodies("work"), server.count("log")), (vec!["m0".to_owned(), "m1".to_owned()], 6));
    shows(&server, "tail log --since 1h --count 6", &["m0", "m5"]);
    fails(&server, "queues purge log --yes", "stream");

    let (channel, mut first) = (server.channel().await, FieldTable::default());
    first.insert("x-stream-offset".into(), 0i64.into());
    channel.basic_qos(2, Default::default()).await.unwrap();
    let reader = channel.basic_consume("log".into(), "slow".into(), Default::default(), first).await.unwrap();
    let mut reader = reader.skip(1);
    reader.next().await.unwrap().unwrap();
    shows(&server, "queues show log", &["First offset 0\nNext offset 6", "OFFSET LAG", " 2 2 2 4 "]);
}

#[test]
fn the_trace_is_switched_and_tells_the_story_of_any_id() {
    let mut server = Server::start();
    server.declare("q", json!({}));
    fails(&server, "trace order-1", "weirmq trace --on");
    shows(&server, "trace --on --keep 2h --max-bytes 64MiB", &["is on"]);
    shows(&server, "trace --on --pattern ^q", &[]);
    shows(&server, "trace", &["Keeps 2h", "At most 64.0 MiB", "Queues ^q"]);
    for id in ["on", "off", "help", "..", "a/b?c", "--off", "\u{1b}[2J"] {
        shows(&server, &format!("publish q body --message-id={id}"), &[]);
        let parts =
            ["enqueued queue q from amq.default, key q, by guest", "Now: ready in queue q.", "reaches back to 2"];
        assert!(!shows(&server, &format!("trace -- {id}"), &parts).contains('\u{1b}'));
    }
    shows(&server, "publish q body --id order-1 --delay 1h", &[]);
    shows(&server, "trace order-1", &["Now: scheduled in exchange amq.default, due 2"]);
    shows(&server, "scheduled cancel order-1 --yes", &[]);
    shows(&server, "trace order-1", &[" scheduled exchange", " cancelled exchange", "Now: in no queue"]);
    shows(&server, "trace order-1 -n 1", &["--cursor"]);
    let story: Value = serde_json::from_str(&server.run("trace order-1 --json", "").1).unwrap();
    assert_eq!(column(&story["items"], "event"), ["scheduled", "cancelled"]);
    shows(&server, "trace nobody", &["no event of \"nobody\"", "reaches back to 2"]);
    server.crash();
    shows(&server, "trace nobody", &["Gap: events from 2"]);
    fails(&server, "trace --off", "--yes");
    shows(&server, "trace --off --yes", &["is off"]);
    assert_eq!(server.get("/vhosts/%2F/trace")["enabled"], false);
}
