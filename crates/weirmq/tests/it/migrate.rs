//! `weirmq migrate` between two WeirMQs, and scheduled messages through a file. RabbitMQ's part is in `interop/`.

use std::fs::File;

use rustix::process::Signal;
use serde_json::{Value, json};
use weirmq_client::lapin::types::FieldTable;

use crate::harness::*;

fn words(source: &Server, target: &Server, flags: &str) -> String {
    format!("migrate --from {} --to {} {flags}", source.url("http"), target.url("http")).trim_end().to_owned()
}

/// Whether it has succeeded, and all that it has printed, with single spaces.
fn migrate(source: &Server, target: &Server, flags: &str) -> (bool, String) {
    let (succeeded, output, errors) = source.run(&words(source, target, flags), "");
    (succeeded, squeezed(&(errors + &output)))
}

/// A migration that runs beside the test.
struct Running<'a> {
    process: Background,
    source: &'a Server,
}

impl<'a> Running<'a> {
    fn start(source: &'a Server, target: &Server) -> Self {
        let log = File::create(source.path("migration")).unwrap();
        let mut command = weirmq();
        command.args(words(source, target, "").split(' ')).stdout(log.try_clone().unwrap()).stderr(log);
        Self { process: Background::start(&mut command), source }
    }

    fn printed(&self) -> String {
        squeezed(&std::fs::read_to_string(self.source.path("migration")).unwrap())
    }

    #[track_caller]
    fn await_words(&self, words: &str) {
        eventually(|| self.printed().contains(words).then_some(()));
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.printed());
        }
    }
}

fn wait_queue(ttl_ms: u64) -> Value {
    json!({"x-message-ttl": ttl_ms, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work"})
}

#[test]
fn every_vhost_moves_with_its_definitions_and_a_second_run_undoes_nothing() {
    let (source, target) = (Server::start(), Server::start());
    source.must("PUT", "/vhosts/shop", json!({}));
    source.add_user("app", "management", "shop", [".*"; 3]);
    source.must("PUT", "/permissions/shop/guest", json!({"configure": ".*", "write": ".*", "read": ".*"}));
    for command in
        ["queues declare orders --vhost shop", "publish orders one --vhost shop", "policies set p ^q max-length=9"]
    {
        assert!(source.run(command, "").0, "{command}");
    }
    for queue in ["q", "audit.log"] {
        source.declare(queue, json!({}));
        source.must("POST", &format!("/bindings/%2F/e/amq.fanout/q/{queue}"), json!({}));
        source.publish(queue, queue, json!({}));
    }
    source.must("PUT", "/queues/%2F/temporary", json!({"auto_delete": true}));
    source.import("temporary", &vec![json!({}); 700]);

    let (succeeded, printed) = migrate(&source, &target, r"--exclude ^audit\.");
    assert!(succeeded, "{printed}");
    for row in
        ["/ audit.log 0 1 - left out by --exclude\n", "/ q 1 0 1 -\n", "shop orders 1 0 1 -\n", "total - 702 1 702 -\n"]
    {
        assert!(printed.contains(row), "{printed}");
    }
    assert_eq!(target.api_as("app:secret", "GET", "/queues/shop/orders", Value::Null).1["messages"], 1);
    assert_eq!(column(&target.get("/exchanges/%2F/amq.fanout/bindings/source"), "destination"), ["q"]);

    assert!(target.run("policies set p ^q max-length=5", "").0);
    let (succeeded, printed) = migrate(&source, &target, "--once");
    assert!(succeeded && printed.contains("policy 'p' in vhost '/': the target has its own"), "{printed}");
    assert_eq!(target.get("/policies/%2F/p")["definition"]["max-length"], 5);
    assert_eq!([target.bodies("q"), target.bodies("audit.log")], [["q"], ["audit.log"]]);
}

#[test]
fn a_dry_run_says_what_would_happen_and_changes_nothing() {
    let (source, target) = (Server::start(), Server::start());
    source.declare("work", json!({}));
    source.declare("wait", wait_queue(HOUR_MS));
    ["work", "wait"].iter().for_each(|queue| source.publish(queue, "", json!({})));
    let before = target.get("/definitions");
    let (succeeded, printed) = migrate(&source, &target, "--dry-run");
    for line in
        ["Definitions to send: queues 2\n", "/ work 1 moves\n", "/ wait 1 a wait queue, which runs out within 1h"]
    {
        assert!(succeeded && printed.contains(line), "{printed}");
    }
    assert_eq!((target.get("/definitions"), source.count("work")), (before, 1));
    assert_eq!(source.get("/queues/%2F/work/messages")["items"][0]["redelivered"], Value::Bool(false));
}

#[test]
fn wait_queues_and_scheduled_messages_run_out_at_the_source() {
    let (source, target) = (Server::start(), Server::start());
    source.declare("work", json!({}));
    source.declare("wait", wait_queue(3000));
    source.declare("each", json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work"}));
    source.publish("work", "scheduled", json!({"x-opt-delivery-delay": 3000}));
    source.publish("wait", "waited", json!({}));
    source.import("each", &[json!({"payload": "expired", "properties": {"expiration": "3000"}})]);
    let (succeeded, printed) = migrate(&source, &target, "");
    assert!(succeeded && printed.contains("/ work 3 0 3 -\ntotal - 3 0 3 -\n"), "{printed}");
}

#[test]
fn what_cannot_move_is_named_and_fails_the_run() {
    let (source, target) = (Server::start(), Server::start());
    for (queue, arguments) in [("paused", json!({})), ("full", json!({})), ("wait", wait_queue(HOUR_MS))] {
        source.declare(queue, arguments);
        ["1", "2"].iter().for_each(|body| source.publish(queue, body, json!({})));
    }
    source.publish("paused", "", json!({"x-opt-delivery-delay": HOUR_MS}));
    assert!(source.run("queues pause paused", "").0);
    target.declare("full", json!({"x-max-length": 1}));
    for flags in ["--once", "--timeout 3s"] {
        let (succeeded, printed) = migrate(&source, &target, flags);
        assert!(!succeeded && printed.contains("the source still has 6 messages"), "{printed}");
    }
    let (_, printed) = migrate(&source, &target, "--once --move-waiting ^wait$");
    for row in [
        "full 0 1 1 the target's queue is full",
        "paused 0 2 0 the queue is paused",
        "wait 2 0 2",
        "default) 0 1 - sch",
    ] {
        assert!(printed.contains(row), "{printed}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migration_follows_the_clients_and_ends_when_the_last_has_gone() {
    let (source, target) = (Server::start(), Server::start());
    source.declare("q", json!({}));
    let connection = source.broker().connect().await.unwrap();
    let channel = confirming(&connection).await;
    channel.basic_qos(1, Default::default()).await.unwrap();
    let _consumer =
        channel.basic_consume("q".into(), "".into(), Default::default(), FieldTable::default()).await.unwrap();
    fill(&channel, ("", "q"), 10, 1).await;
    let mut running = Running::start(&source, &target);
    running.await_words("left to its consumers");
    assert_eq!(target.count("q"), 0);

    let (succeeded, printed) = migrate(&source, &target, "");
    assert!(!succeeded && printed.contains("another weirmq migrate is running"), "{printed}");
    let (succeeded, printed) = migrate(&target, &source, "");
    assert!(!succeeded && printed.contains("a migration is running from the target"), "{printed}");

    source.declare("late", json!({}));
    source.publish("late", "new", json!({}));
    eventually(|| (source.count("late") == 0).then_some(()));
    running.process.signal(Signal::INT);
    assert!(!running.process.succeeds() && running.printed().contains("/ q 0 10 0 left to its consumers"));

    running = Running::start(&source, &target);
    running.await_words("left to its consumers");
    connection.close(200, "OK".into()).await.unwrap();
    assert!(running.process.succeeds());
    assert_eq!((target.count("q"), target.bodies("late")), (10, vec!["new".to_owned()]));
}

#[test]
fn a_killed_migration_of_many_queues_goes_on_and_loses_nothing() {
    const QUEUES: usize = 1000;
    let (source, target) = (Server::start(), Server::start());
    let names = || (0..QUEUES).map(|number| format!("q{number}"));
    let queues: Value = names().map(|name| json!({"name": name, "durable": true})).collect();
    let bind =
        |name| json!({"source": "amq.fanout", "destination": name, "destination_type": "queue", "routing_key": ""});
    source.must(
        "POST",
        "/definitions/%2F",
        json!({"queues": queues, "bindings": names().map(bind).collect::<Value>()}),
    );
    assert!(source.run("publish --exchange amq.fanout key body", "").0);
    let running = Running::start(&source, &target);
    eventually(|| (source.count("q0") == 0).then_some(()));
    drop(running);
    let (succeeded, printed) = migrate(&source, &target, "--once");
    assert!(succeeded, "{printed}");
    let filled = |server: &Server| {
        server.get("/queues?columns=messages").as_array().unwrap().iter().filter(|queue| queue["messages"] != 0).count()
    };
    assert_eq!((filled(&source), filled(&target)), (0, QUEUES));
}

#[test]
fn the_targets_first_vhost_takes_the_sources_settings_until_it_is_used() {
    let (source, target, used) = (Server::start(), Server::start(), Server::start());
    source.must("PUT", "/vhosts/%2F", json!({"default_queue_type": "quorum", "protected_from_deletion": true}));
    source.declare("q", json!({}));
    assert!(migrate(&source, &target, "--once").0);
    // As an application does that names no type.
    target.declare("q", json!({}));
    assert_eq!(target.get("/vhosts/%2F")["protected_from_deletion"], true);

    used.declare("own", json!({}));
    let (_, printed) = migrate(&source, &used, "--once");
    assert!(
        printed.contains("vhost '/': the target has its own, which is kept and differs in default_queue_type"),
        "{printed}"
    );
    assert_eq!(used.get("/vhosts/%2F")["default_queue_type"], "classic");
}

#[test]
fn a_limit_on_connections_slows_a_migration_and_leaves_nothing() {
    let (source, target) = (Server::start(), Server::start());
    for number in 0..30 {
        source.declare(&format!("q{number}"), json!({}));
        source.publish(&format!("q{number}"), "", json!({}));
    }
    source.must("PUT", "/vhost-limits/%2F/max-connections", json!({"value": 3}));
    let (succeeded, printed) = migrate(&source, &target, "--once");
    assert!(succeeded && printed.contains("total - 30 0 30") && !printed.contains("limit"), "{printed}");
}

#[test]
fn the_lock_is_taken_again_after_its_connection_is_lost() {
    let (source, target) = (Server::start(), Server::start());
    source.declare("wait", wait_queue(HOUR_MS));
    source.publish("wait", "", json!({}));
    let running = Running::start(&source, &target);
    running.await_words("a wait queue");
    let holder = || source.api("GET", "/queues/%2F/weirmq.migrate", Value::Null).1["owner_pid_details"]["name"].take();
    let first = holder();
    source.must("DELETE", "/connections/username/guest", Value::Null);
    eventually(|| Some(holder()).filter(|next| next.is_string() && *next != first));
    assert!(migrate(&source, &target, "").1.contains("another weirmq migrate is running"));
}

#[test]
fn a_queue_deleted_at_the_target_midway_is_made_again_and_a_vhost_deleted_at_the_source_is_forgotten() {
    let (source, target) = (Server::start(), Server::start());
    source.declare("q", json!({"x-rate-limit": 5}));
    source.must("POST", "/bindings/%2F/e/amq.direct/q/q", json!({"routing_key": "k"}));
    source.must("PUT", "/vhosts/gone", json!({}));
    source.import("q", &Vec::from_iter((0..500).map(|number| json!({"payload": number.to_string()}))));
    let mut running = Running::start(&source, &target);
    eventually(|| (source.count("q") < 500).then_some(()));
    target.must("DELETE", "/queues/%2F/q", Value::Null);
    let left = source.count("q") as usize;
    source.must("DELETE", "/vhosts/gone", Value::Null);
    source.must("PUT", "/queues/%2F/q/settings", json!({"rate-limit": 100_000}));
    assert!(running.process.succeeds());
    let rest = target.bodies("q");
    // The source also counts what the deleted queue had just confirmed.
    assert!(rest.len() + 5 >= left, "{} of {left}", rest.len());
    assert_eq!(rest, Vec::from_iter((500 - rest.len()..500).map(|number| number.to_string())));
    assert_eq!(column(&target.get("/bindings/%2F/e/amq.direct/q/q"), "routing_key"), ["k"]);
}

#[test]
fn a_full_queue_gets_back_no_binding_that_was_deleted_at_the_target() {
    let (source, target) = (Server::start(), Server::start());
    source.declare("q", json!({}));
    source.must("POST", "/bindings/%2F/e/amq.direct/q/q", json!({"routing_key": "k"}));
    source.publish("later", "", json!({"x-opt-delivery-delay": HOUR_MS}));
    target.must("PUT", "/policies/%2F/full", json!({"pattern": "^q$", "definition": {"max-length": 0}}));
    let mut running = Running::start(&source, &target);
    running.await_words("definitions sent to the target");
    target.must("DELETE", "/bindings/%2F/e/amq.direct/q/q/k", Value::Null);
    source.publish("q", "", json!({}));
    running.await_words("the target's queue is full");
    source.must("DELETE", "/scheduled/%2F/amq.default", Value::Null);
    assert!(!running.process.succeeds());
    assert_eq!((source.count("q"), target.get("/bindings/%2F/e/amq.direct/q/q")), (1, json!([])));
}

#[test]
fn missing_rights_and_bad_urls_are_found_before_anything_changes() {
    let (source, target) = (Server::start(), Server::start());
    source.declare("q", json!({}));
    source.add_user("watcher", "monitoring", "%2F", [".*"; 3]);
    source.add_user("blind", "administrator", "%2F", [".*", ".*", "^other$"]);
    let (before, http, amqp) = (target.get("/definitions"), source.address("http"), source.address("amqp"));
    for (from, cause) in [
        (format!("http://watcher:secret@{http}"), "needs the tag administrator"),
        (format!("http://blind:secret@{http}"), "may not read queue 'q'"),
        (format!("http://guest:hunter2@{http}"), "wrong password"),
        (format!("http://{http} --vhost none"), "no vhost 'none'"),
        (format!("amqp://{amqp}/shop"), "choose it with --vhost"),
        (format!("amqp://guest:hunter2@{amqp} --from-api http://guest:guest@{http}"), "ACCESS_REFUSED"),
        (format!("guest:hunter2@{http}"), "must start with"),
        (target.url("http").replace("127.0.0.1", "localhost"), "the same broker"),
    ] {
        let (succeeded, _, errors) = source.run(&format!("migrate --to {} --from {from}", target.url("http")), "");
        assert!(!succeeded && errors.contains(cause) && !errors.contains("hunter2"), "{errors}");
    }
    assert_eq!(target.get("/definitions"), before);
}

#[test]
fn scheduled_messages_keep_their_ids_and_due_times_through_a_file() {
    let (source, mut target) = (Server::start(), Server::start());
    ["q", "hidden"].iter().for_each(|queue| target.declare(queue, json!({})));
    for id in ["a", "b"] {
        source.publish("q", id, json!({"x-opt-delivery-delay": HOUR_MS, "x-schedule-id": id, "BCC": ["hidden"]}));
    }
    let (_, lines, _) = source.run("scheduled export", "");
    assert_eq!(target.run("scheduled import", &lines).1, "Messages imported: 2\n");
    target.crash();
    let (_, output, errors) = target.run("scheduled import", &lines);
    assert!(output == "Messages imported: 0\n" && errors.contains("pending already: 2"), "{output}{errors}");
    assert_eq!(target.get("/scheduled/%2F/amq.default"), source.get("/scheduled/%2F/amq.default"));
    assert!(target.run("scheduled cancel a --yes", "").0 && target.run("scheduled release b", "").0);
    eventually(|| ([target.bodies("q"), target.bodies("hidden")] == [["b"], ["b"]]).then_some(()));

    let line = |due: Value| {
        let encoding = "string";
        json!({"due": due, "routing_key": "q", "properties": {}, "payload": "", "payload_encoding": encoding})
    };
    for (due, cause) in [(json!(u64::MAX), "beyond the limit"), (json!("soon"), "line 2")] {
        let (succeeded, _, errors) = target.run("scheduled import", &format!("{}\n{}\n", line(json!(0)), line(due)));
        assert!(!succeeded && errors.contains(cause), "{errors}");
    }
    assert!(target.run("scheduled import", &line(json!(0)).to_string()).0);
    eventually(|| (target.count("q") == 2).then_some(()));
    target.add_user("reader", "management", "%2F", ["", "", ".*"]);
    assert_eq!(target.api_as("reader:secret", "POST", "/exchanges/%2F/amq.default/scheduled", line(json!(0))).0, 401);
}
