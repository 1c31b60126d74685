//! The trace of a vhost, and RabbitMQ's firehose.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::consuming::*;
use crate::harness::*;

const TRACE: &str = "/vhosts/%2F/trace";
const SCHEDULED: &str = "/scheduled/%2F/amq.default";

fn traced() -> Server {
    let server = Server::start();
    assert_eq!(server.api("PUT", TRACE, json!({"keep_ms": HOUR_MS})).0, 204);
    server.declare("q", json!({}));
    server
}

#[track_caller]
fn story(server: &Server, id: &str) -> Value {
    server.get(&format!("/trace/%2F/{}", encoded(id)))
}

/// Each event with its queue and its reason, as in `dropped q expired`.
fn event_lines(story: &Value) -> Vec<String> {
    let tell = |event: &Value| ["event", "queue", "reason"].map(|field| event[field].as_str().map(str::to_owned));
    let events = story["items"].as_array().unwrap().iter();
    events.map(|event| tell(event).into_iter().flatten().collect::<Vec<_>>().join(" ")).collect()
}

/// Waits until there are as many events as expected.
#[track_caller]
fn assert_story(server: &Server, id: &str, expected: &[&str]) -> Value {
    let story = eventually(|| Some(story(server, id)).filter(|story| event_lines(story).len() >= expected.len()));
    assert_eq!(event_lines(&story), expected);
    story
}

#[track_caller]
fn publish(server: &Server, queue: &str, id: &str) {
    post(server, ("amq.default", queue), "secret body", json!({"message_id": id, "delivery_mode": 2}));
}

#[test]
fn the_trace_is_off_until_it_is_turned_on_and_forgets_all_when_it_is_turned_off() {
    let server = Server::start();
    server.declare("q", json!({}));
    assert_eq!(server.get(TRACE), json!({"enabled": false}));
    assert_eq!(refusal(server.api("GET", "/trace/%2F/m", Value::Null)), "404 trace_off");
    for (body, named) in [
        (json!({}), "keep_ms"),
        (json!({"keep_ms": 999}), "keep_ms"),
        (json!({"keep_ms": "1h"}), "keep_ms"),
        (json!({"keep_ms": 1000, "max_bytes": 1}), "max_bytes"),
        (json!({"keep_ms": 1000, "pattern": "("}), "regular expression"),
        (json!({"keep_ms": 1000, "queues": "q"}), "queues"),
    ] {
        let (status, answer) = server.api("PUT", TRACE, body);
        assert!(status == 400 && answer["reason"].as_str().unwrap().contains(named), "{answer}");
    }
    for _ in 0..2 {
        publish(&server, "q", "m");
        let before = now_ms();
        server.must("PUT", TRACE, json!({"keep_ms": HOUR_MS, "max_bytes": 1 << 30, "pattern": "^q"}));
        let shown = server.get(TRACE);
        assert_eq!(pick(&shown, ["enabled", "keep_ms", "max_bytes", "pattern"]), json!([true, HOUR_MS, 1 << 30, "^q"]));
        let nothing = assert_story(&server, "m", &[]);
        assert!(nothing["reaches_back_to"] == shown["since"] && shown["since"].as_u64() >= Some(before - 5));
        publish(&server, "q", "m");
        assert_story(&server, "m", &["enqueued q"]);
        assert_eq!(column(&server.get("/queues"), "name"), ["q"]);
        assert_eq!(server.api("DELETE", TRACE, Value::Null).0, 204);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_trace_tells_the_life_of_a_message_by_any_of_its_ids_and_where_it_is_now() {
    let server = traced();
    server.declare("work", json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"}));
    let due = now_ms() + HOUR_MS;
    let headers = json!({"x-schedule-id": "s", "x-deduplication-header": "d", "x-opt-delivery-time": due});
    let properties = with_headers(headers).with_message_id("m".into()).with_correlation_id("c".into());
    assert!(send(&server.channel().await, ("", "work"), b"secret body", properties).await.unwrap());
    let now = |server: &Server| pick(&story(server, "m")["now"][0], ["state", "queue", "due"]);
    assert_eq!(now(&server), json!(["scheduled", null, due]));
    server.must("PUT", &format!("{SCHEDULED}/s"), json!({"due": due + 1}));
    server.must("POST", &format!("{SCHEDULED}/s/release"), Value::Null);
    assert_eq!(now(&server), json!(["ready", "work", null]));
    let mut consumer = Subscriber::start(&server, "work", 1).await;
    put_back(&consumer.next().await).await;
    let second = consumer.next().await;
    assert_eq!(now(&server), json!(["unacknowledged", "work", null]));
    second.reject(Default::default()).await.unwrap();
    eventually(|| (server.count("q") == 1).then_some(()));
    job(&server, "q/replay", json!({}));
    consumer.ack_next().await;

    let expected = [
        "scheduled",
        "rescheduled",
        "released",
        "enqueued work",
        "delivered work",
        "returned work nacked",
        "delivered work",
        "dead_lettered work rejected",
        "enqueued q",
        "replayed q",
        "enqueued work",
        "delivered work",
        "acknowledged work",
    ];
    let whole = assert_story(&server, "m", &expected);
    for id in ["c", "s", "d"] {
        assert_eq!(story(&server, id)["items"], whole["items"], "{id}");
    }
    assert_eq!(pick(&whole, ["now", "gaps", "next", "partial"]), json!([[], [], null, false]));
    assert!(!whole.to_string().contains("secret"));
    let events = whole["items"].as_array().unwrap();
    assert!(events.is_sorted_by_key(|event| event["at"].as_u64()));
    assert_eq!(pick(&events[0], ["exchange", "routing_key", "user", "due"]), json!(["", "work", "guest", due]));
    assert_eq!(pick(&events[6], ["attempt", "user", "consumer_tag", "channel"]), json!([2, "guest", "tag", 1]));
    assert!(events[6]["peer"].as_str().unwrap().starts_with("127.0.0.1:"));
}

#[test]
fn the_trace_tells_each_way_in_which_a_message_comes_to_nothing() {
    let server = traced();
    server.declare("once", json!({"x-message-deduplication": true, "x-deduplicate-by": "message-id"}));
    server.declare("full", json!({"x-max-length": 0, "x-overflow": "reject-publish"}));
    server.declare("brief", json!({"x-message-ttl": 1}));
    server.declare("doomed", json!({}));
    server.declare("log", stream(json!({})));
    for queue in ["once", "once", "full", "brief", "doomed", "missing", "log"] {
        publish(&server, queue, queue);
    }
    server.publish("q", "", json!({"x-schedule-id": "later", "x-opt-delivery-delay": HOUR_MS}));
    server.must("DELETE", &format!("{SCHEDULED}/later"), Value::Null);
    for id in ["got", "picked", "purged"] {
        publish(&server, "q", id);
    }
    server.must("POST", "/queues/%2F/q/get", json!({"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}));
    job(&server, "q/discard", json!({"message_id": "picked"}));
    server.must("DELETE", "/queues/%2F/q/contents", Value::Null);
    server.must("DELETE", "/queues/%2F/doomed", Value::Null);

    assert_story(&server, "once", &["enqueued once", "duplicate once"]);
    assert_story(&server, "full", &["refused full maxlen"]);
    assert_story(&server, "brief", &["enqueued brief", "dropped brief expired"]);
    assert_story(&server, "missing", &["unroutable"]);
    assert_story(&server, "later", &["scheduled", "cancelled"]);
    assert_story(&server, "picked", &["enqueued q", "discarded q"]);
    assert_story(&server, "purged", &["enqueued q", "discarded q purged"]);
    assert_story(&server, "doomed", &["enqueued doomed", "discarded doomed deleted"]);
    assert_eq!(assert_story(&server, "log", &["enqueued log"])["now"][0]["state"], "stored");
    assert_eq!(
        assert_story(&server, "got", &["enqueued q", "delivered q", "acknowledged q"])["items"][1]["user"],
        "guest"
    );
    assert_story(&server, "never sent", &[]);
}

#[test]
fn any_text_can_be_an_id_and_a_long_story_comes_in_pages() {
    let server = traced();
    for id in AWKWARD.into_iter().chain([".."]) {
        publish(&server, "q", id);
        assert_eq!(each(&story(&server, id)["items"], "message_id"), json!([id]));
        assert_eq!(server.get(&format!("/trace/%2F?id={}", encoded(id)))["items"], story(&server, id)["items"]);
    }
    let line = |number: u64| json!({"properties": {"message_id": format!("m{number}"), "correlation_id": "batch"}});
    server.import("q", &(0..250).map(line).collect::<Vec<_>>());
    let (mut ids, mut query) = (Vec::new(), String::new());
    loop {
        let page = server.get(&format!("/trace/%2F/batch?limit=100{query}"));
        ids.extend(column(&page["items"], "message_id"));
        let Some(next) = page["next"].as_str() else { break };
        query = format!("&cursor={next}");
    }
    assert_eq!(ids, (0..250).map(|number| format!("m{number}")).collect::<Vec<_>>());
}

#[test]
fn a_pattern_chooses_the_queues_and_old_events_go() {
    let server = traced();
    server.declare("other", json!({}));
    server.must("PUT", TRACE, json!({"keep_ms": HOUR_MS, "pattern": "^q$"}));
    for queue in ["other", "q"] {
        publish(&server, queue, "m");
    }
    let at = assert_story(&server, "m", &["enqueued q"])["items"][0]["at"].as_u64().unwrap();
    server.must("PUT", TRACE, json!({"keep_ms": 1000}));
    let later = eventually(|| Some(story(&server, "m")).filter(|story| event_lines(story).is_empty()));
    assert!(later["reaches_back_to"].as_u64().unwrap() > at);
    eventually(|| (server.get(TRACE)["bytes"] == 0).then_some(()));
}

#[test]
fn max_bytes_drops_the_oldest_events_and_the_answer_says_how_far_back_it_reaches() {
    let server = traced();
    server.must("PUT", TRACE, json!({"keep_ms": HOUR_MS, "max_bytes": 1 << 20}));
    let id = |number: u64| format!("{number:0200}");
    server.import("q", &(0..8000).map(|number| json!({"properties": {"message_id": id(number)}})).collect::<Vec<_>>());
    assert_story(&server, &id(7999), &["enqueued q imported"]);
    let oldest = eventually(|| Some(story(&server, &id(0))).filter(|story| event_lines(story).is_empty()));
    let trace = eventually(|| Some(server.get(TRACE)).filter(|trace| trace["bytes"].as_u64().unwrap() <= 1 << 20));
    assert!(oldest["reaches_back_to"].as_u64().unwrap() > trace["since"].as_u64().unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_alarm_stops_neither_consumers_nor_searches_and_leaves_a_gap() {
    let mut server = traced();
    publish(&server, "q", "m");
    let restart = |server: &mut Server, config: &str| {
        server.stop(Signal::TERM);
        server.start_again_with(config);
    };
    restart(&mut server, "disk_free_limit.absolute = 1000000GB");
    let taken_after = now_ms();
    take(&server.channel().await, "q").await.unwrap();
    let during = story(&server, "m");
    restart(&mut server, "");
    for story in [during, story(&server, "m")] {
        assert!(event_lines(&story) == ["enqueued q"] && story["now"] == json!([]), "{story}");
        assert!(story["gaps"][0]["until"].as_u64() >= Some(taken_after - 5), "{story}");
    }
}

#[test]
fn a_user_sees_only_the_events_of_what_they_may_read_and_only_a_policymaker_turns_it_off() {
    let server = traced();
    server.declare("hidden", json!({}));
    for queue in ["q", "hidden"] {
        publish(&server, queue, "m");
    }
    server.add_user("support", "management", "%2F", [".*", ".*", "^q$"]);
    server.add_user("blind", "policymaker", "%2F", ["^$"; 3]);
    server.must("PUT", "/users/stranger", json!({"password": "secret", "tags": "policymaker"}));
    let search = |login| server.api_as(login, "GET", "/trace/%2F/m", Value::Null);
    let (_, seen) = search("support:secret");
    assert!(event_lines(&seen) == ["enqueued q"] && !seen.to_string().contains("hidden"), "{seen}");
    assert_eq!(pick(&search("blind:secret").1, ["items", "now"]), json!([[], []]));
    assert_eq!(search("stranger:secret").0, 401);
    let statuses = |login| {
        [("PUT", json!({"keep_ms": HOUR_MS})), ("DELETE", Value::Null)]
            .map(|(method, body)| server.api_as(login, method, TRACE, body).0)
    };
    assert_eq!(["support:secret", "stranger:secret", "blind:secret"].map(statuses), [[401; 2], [401; 2], [204; 2]]);
}

#[test]
fn events_survive_a_stop_and_a_kill_and_only_the_kill_leaves_a_gap() {
    let mut server = traced();
    publish(&server, "q", "m");
    server.stop(Signal::TERM);
    server.start_again();
    publish(&server, "q", "m");
    assert_eq!(assert_story(&server, "m", &["enqueued q"; 2])["gaps"], json!([]));
    // The search has journaled the events, and this syncs them.
    server.publish("q", "", json!({}));
    let killed_at = now_ms();
    server.crash();
    server.must("DELETE", "/queues/%2F/q/contents", Value::Null);
    let after = assert_story(&server, "m", &["enqueued q", "enqueued q", "discarded q purged", "discarded q purged"]);
    let [from, until] = ["from", "until"].map(|end| after["gaps"][0][end].as_u64().unwrap());
    assert!((from..=until).contains(&killed_at), "{after}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tracing_of_a_vhost_is_the_firehose() {
    let mut server = Server::start();
    for queue in ["q", "tap"] {
        server.declare(queue, json!({}));
    }
    server.must("POST", "/bindings/%2F/e/amq.rabbitmq.trace/q/tap", json!({"routing_key": "#"}));
    server.publish("q", "before", json!({}));
    assert_eq!(server.api("PUT", "/vhosts/%2F", json!({"tracing": true})).0, 204);
    server.must("PUT", "/vhosts/%2F", json!({"description": "leaves it on"}));
    server.crash();
    assert_eq!(server.get("/vhosts/%2F")["tracing"], true);

    let (channel, mut tap) = (server.channel().await, Subscriber::start(&server, "tap", 10).await);
    assert!(send(&channel, ("", "q"), b"during", persistent()).await.unwrap());
    take(&channel, "q").await.unwrap();
    for expected in [("publish.", "during"), ("deliver.q", "before")] {
        let copy = tap.ack_next().await;
        assert_eq!((copy.routing_key.as_str(), body(&copy).as_str()), expected);
        assert_eq!([header(&copy, "user"), header(&copy, "vhost")], ["guest", "/"]);
    }
    server.must("PUT", "/vhosts/%2F", json!({"tracing": false}));
    server.publish("q", "after", json!({}));
    tap.assert_quiet().await;
}
