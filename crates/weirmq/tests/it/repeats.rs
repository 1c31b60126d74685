//! Scheduled messages that repeat, and what a cancellation that finds nothing is told.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use weirmq_client::lapin::options::BasicPublishOptions;

use crate::consuming::*;
use crate::harness::*;

const SCHEDULED: &str = "/scheduled/%2F/amq.default";
const DAY_MS: u64 = 24 * HOUR_MS;

fn with_queue(arguments: Value) -> Server {
    let server = Server::start();
    server.declare("q", arguments);
    server
}

/// Publishes a message with this id, and returns it as it is pending.
#[track_caller]
fn schedule(server: &Server, id: &str, payload: &str, mut headers: Value) -> Value {
    headers["x-schedule-id"] = id.into();
    server.publish("q", payload, headers);
    pending(server, id)
}

#[track_caller]
fn pending(server: &Server, id: &str) -> Value {
    server.get(&format!("{SCHEDULED}/{}", encoded(id)))
}

/// Unix milliseconds, from a time such as `2030-03-31T01:00`.
fn utc(time: &str) -> u64 {
    let time = humantime::parse_rfc3339(&format!("{time}:00Z")).unwrap();
    time.duration_since(std::time::UNIX_EPOCH).unwrap().as_millis() as u64
}

/// The due time of a tick, and how many it stands for.
fn tick(delivery: &weirmq_client::lapin::message::Delivery) -> (u64, u64) {
    (header(delivery, "x-schedule-due").as_u64().unwrap(), header(delivery, "x-schedule-missed").as_u64().unwrap_or(1))
}

#[tokio::test(flavor = "multi_thread")]
async fn ticks_do_not_drift_are_told_apart_by_deduplication_and_end_with_their_rule() {
    let server = with_queue(json!({"x-message-deduplication": true}));
    let start = now_ms() + 3000;
    let rule = json!({
        "x-schedule-id": "r",
        "x-schedule-every": 1000,
        "x-opt-delivery-time": start,
        "x-schedule-until": start + 2500,
        "x-deduplication-header": "same",
        "own": "kept",
    });
    assert!(send(&server.channel().await, ("", "q"), b"tick", with_headers(rule)).await.unwrap());
    let (mut consumer, mut ticks) = (Subscriber::start(&server, "q", 10).await, 0);
    while ticks < 3 {
        let delivery = consumer.ack_next().await;
        let (due, count) = tick(&delivery);
        ticks += count;
        assert_eq!((due, header(&delivery, "own")), (start + (ticks - 1) * 1000, json!("kept")));
        assert!(["x-schedule-every", "x-schedule-until"].iter().all(|name| header(&delivery, name).is_null()));
    }
    assert_eq!(server.get(SCHEDULED)["count"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn ticks_that_are_missed_while_the_broker_is_down_come_as_one() {
    let mut server = with_queue(json!({}));
    let first = schedule(&server, "r", "tick", json!({"x-schedule-every": 1000}))["due"].as_u64().unwrap();
    server.stop(Signal::KILL);
    tokio::time::sleep(Duration::from_millis(3200)).await;
    server.start_again();
    let (mut consumer, mut ticks) = (Subscriber::start(&server, "q", 10).await, Vec::new());
    while ticks.iter().all(|(_, count)| *count < 3) {
        ticks.push(tick(&consumer.ack_next().await));
        assert!(ticks.len() < 10, "{ticks:?}");
    }
    ticks.push(tick(&consumer.ack_next().await));
    assert!(ticks.windows(2).all(|pair| pair[1].0 == pair[0].0 + pair[1].1 * 1000), "{ticks:?}");
    assert_eq!(ticks[0].0 % 1000, first % 1000);
}

#[test]
fn the_api_shows_a_rule_with_its_next_times() {
    let server = with_queue(json!({}));
    let before = now_ms();
    let every = schedule(&server, "every", "", json!({"x-schedule-every": HOUR_MS}));
    let due = every["due"].as_u64().unwrap();
    assert!((before..=now_ms()).contains(&(due - HOUR_MS)));
    let times = [0, 1, 2, 3, 4].map(|count| due + count * HOUR_MS);
    let expected = json!({"every_ms": HOUR_MS, "cron": null, "timezone": null, "until": null, "next_times": times});
    assert_eq!(every["rule"], expected);

    let (start, until) = (utc("2032-01-01T00:00"), utc("2032-01-03T00:00"));
    let rule = json!({"x-schedule-cron": "30 0 9 * * *", "x-opt-delivery-time": start, "x-schedule-until": until});
    schedule(&server, "cron", "", rule);
    schedule(&server, "once", "", json!({"x-opt-delivery-time": until}));
    let times = [0, DAY_MS].map(|days| start + days + 9 * HOUR_MS + 30_000);
    let cron =
        json!({"every_ms": null, "cron": "30 0 9 * * *", "timezone": "UTC", "until": until, "next_times": times});
    assert_eq!(each(&server.get(SCHEDULED)["items"], "rule"), json!([expected, cron, null]));
    assert_eq!(server.get("/scheduled-messages?id=cron")["items"][0]["rule"], cron);
}

#[test]
fn a_skipped_local_time_fires_when_the_gap_ends_and_a_repeated_one_fires_once() {
    let server = with_queue(json!({}));
    for (start, expected) in [
        ("2032-03-27T00:00", ["2032-03-27T01:30", "2032-03-28T01:00", "2032-03-29T00:30"]),
        ("2032-10-30T00:00", ["2032-10-30T00:30", "2032-10-31T00:30", "2032-11-01T01:30"]),
    ] {
        let rule = json!({
            "x-schedule-cron": "30 2 * * *",
            "x-schedule-timezone": "Europe/Berlin",
            "x-opt-delivery-time": utc(start),
        });
        let rule = schedule(&server, start, "", rule)["rule"].take();
        assert_eq!(rule["timezone"], "Europe/Berlin");
        assert_eq!(json!(rule["next_times"].as_array().unwrap()[..3]), json!(expected.map(utc)));
    }
}

#[test]
fn the_same_rule_again_replaces_the_body_and_keeps_the_due_time_also_after_a_kill() {
    let mut server = with_queue(json!({}));
    let rule = json!({"x-schedule-every": HOUR_MS});
    for id in AWKWARD {
        let due = schedule(&server, id, "old", rule.clone())["due"].take();
        assert_eq!(
            pick(&schedule(&server, id, "new", rule.clone()), ["id", "due", "payload"]),
            json!([id, due, "new"])
        );
    }
    let before = pending(&server, AWKWARD[0]);
    server.crash();
    assert_eq!(schedule(&server, AWKWARD[0], "new", rule), before);
    let other = schedule(&server, AWKWARD[0], "new", json!({"x-schedule-every": 2 * HOUR_MS}));
    assert!(other["due"].as_u64().unwrap() > before["due"].as_u64().unwrap() + HOUR_MS);
    assert_eq!(server.get(SCHEDULED)["count"], AWKWARD.len());
}

#[test]
fn releasing_adds_a_tick_and_keeps_the_rule_which_an_export_carries() {
    let (server, other) = (with_queue(json!({})), with_queue(json!({})));
    let before = schedule(&server, "r", "tick", json!({"x-schedule-cron": "0 0 1 6 *"}));
    server.must("POST", &format!("{SCHEDULED}/r/release"), Value::Null);
    let headers = server.get("/queues/%2F/q/messages")["items"][0]["properties"]["headers"].take();
    assert!(headers["x-schedule-due"].is_u64() && headers["x-schedule-cron"].is_null(), "{headers}");
    assert_eq!(pending(&server, "r"), before);

    let transfer = "/exchanges/%2F/amq.default/scheduled";
    other.must("POST", transfer, server.get(transfer));
    assert_eq!(pending(&other, "r")["rule"], before["rule"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancellation_that_finds_nothing_says_why_also_after_a_kill() {
    let mut server = with_queue(json!({}));
    schedule(&server, "cancelled", "", json!({"x-schedule-every": HOUR_MS}));
    schedule(&server, "released", "", json!({"x-opt-delivery-delay": HOUR_MS}));
    server.publish("q", "", json!({"x-schedule-cancel": "cancelled"}));
    server.must("POST", &format!("{SCHEDULED}/released/release"), Value::Null);
    server.crash();
    assert_eq!(server.get(SCHEDULED)["count"], 0);
    let (channel, mandatory) = (server.channel().await, BasicPublishOptions { mandatory: true, immediate: false });
    for outcome in ["cancelled", "released", "unknown"] {
        let headers = json!({"x-schedule-cancel": outcome});
        let sent = channel.basic_publish("".into(), "q".into(), mandatory, b"", with_headers(headers.clone())).await;
        let returned = sent.unwrap().await.unwrap().take_message().unwrap();
        assert_eq!(header(&returned.delivery, "x-schedule-outcome"), outcome);
        let details = post(&server, ("amq.default", "q"), "", json!({"headers": headers}));
        assert_eq!(pick(&details, ["outcome", "schedule_outcome"]), json!(["nothing_to_cancel", outcome]));
        for (method, action) in [("GET", ""), ("DELETE", ""), ("POST", "/release")] {
            let (status, answer) = server.api(method, &format!("{SCHEDULED}/{outcome}{action}"), Value::Null);
            assert_eq!(json!([status, answer["code"], answer["outcome"]]), json!([404, "not_pending", outcome]));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_rule_and_one_that_can_never_fire_are_refused_by_name() {
    let server = with_queue(json!({}));
    for (mut headers, named) in [
        (json!({"x-schedule-every": 999}), "x-schedule-every"),
        (json!({"x-schedule-cron": "daily"}), "x-schedule-cron"),
        (json!({"x-schedule-cron": "0 0 30 2 *"}), "x-schedule-cron"),
        (json!({"x-schedule-cron": "* * * * *", "x-schedule-every": 1000}), "x-schedule-every"),
        (json!({"x-schedule-cron": "* * * * *", "x-schedule-timezone": "Mars/Olympus"}), "x-schedule-timezone"),
        (json!({"x-schedule-every": 1000, "x-schedule-until": 1}), "x-schedule-until"),
    ] {
        headers["x-schedule-id"] = "r".into();
        assert_406(send(&server.channel().await, ("", "q"), b"", with_headers(headers)).await, named);
    }
    let nameless = with_headers(json!({"x-schedule-every": 1000}));
    assert_406(send(&server.channel().await, ("", "q"), b"", nameless).await, "x-schedule-id");
    assert_eq!(server.get(SCHEDULED)["count"], 0);
}
