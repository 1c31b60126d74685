//! Fair queues: turns, limits for each key, and what a restart, a purge and a policy do to them.

use super::*;

const FAIR: (&str, Value<'_>) = ("x-fairness-key", Value::Text(b"header:tenant"));

/// The bodies are the tenant's name and a number.
fn fill(rig: &mut Rig, tenant: &str, count: usize) {
    for number in 0..count {
        rig.send(0, ("", "q"), &format!("{tenant}{number}"), &[("tenant", tenant.into())]);
    }
    rig.settle();
    rig.clients[0].events.clear();
}

fn take(rig: &mut Rig, count: usize) -> Vec<String> {
    let mut get = || rig.call(0, Method::BasicGet { queue: "q", no_ack: true }).pop().unwrap().text().to_owned();
    (0..count).map(|_| get()).collect()
}

fn count_of(events: &[Event], tenant: &str) -> usize {
    events.iter().filter(|event| event.text().starts_with(tenant)).count()
}

#[test]
fn a_message_behind_a_backlog_on_disk_waits_for_one_turn() {
    let mut rig = Rig::new(&[FAIR]);
    rig.hardware.check_every = 100;
    fill(&mut rig, "a", 3000);
    fill(&mut rig, "b", 2);
    rig.publish("q", "none", &[]);
    rig.checkpoint();
    assert_eq!(take(&mut rig, 7), ["a0", "b0", "none", "a1", "b1", "a2", "a3"]);
}

#[test]
fn a_restart_finds_the_keys_without_reading_the_backlog() {
    let mut rig = Rig::new(&[FAIR]);
    rig.hardware.check_every = 100;
    for _ in 0..20 {
        for tenant in ["a", "b", "c"] {
            fill(&mut rig, tenant, 100);
        }
    }
    fill(&mut rig, "d", 1);
    for is_checkpointed in [false, true] {
        if is_checkpointed {
            rig.checkpoint();
        }
        rig.crash(10);
        assert!(rig.activity.reads <= 4, "{} reads", rig.activity.reads);
        let largest = rig.queue("q").unwrap().largest_key().unwrap();
        assert_eq!((rig.queue("q").unwrap().key_count(), largest.ready), ((4, true), 2000));
    }
    assert_eq!(take(&mut rig, 5), ["a0", "b0", "c0", "d0", "a1"]);
}

#[test]
fn each_key_has_its_rate_under_that_of_the_queue() {
    let mut rig = Rig::new(&[FAIR, ("x-key-rate-limit", int(10)), ("x-rate-limit", int(30))]);
    fill(&mut rig, "a", 100);
    fill(&mut rig, "b", 100);
    let consumer = rig.consume("q", 0);
    rig.wait(3000);
    let events = rig.events(consumer);
    assert_eq!((count_of(&events, "a"), count_of(&events, "b")), (30, 30));
    for tenant in ["c", "d", "e", "f"] {
        fill(&mut rig, tenant, 100);
    }
    rig.wait(4000);
    let events = rig.events(consumer);
    assert!(["a", "b", "c", "d", "e", "f"].iter().all(|tenant| (19..=21).contains(&count_of(&events, tenant))));
}

#[test]
fn a_key_that_sends_one_message_at_a_time_keeps_to_its_rate() {
    let mut rig = Rig::new(&[FAIR, ("x-key-rate-limit", int(2))]);
    let consumer = rig.connect();
    rig.clients[consumer].subscribe("q", "", true);
    let mut delivered = 0;
    for _ in 0..40 {
        if rig.depth("q").ready == 0 {
            fill(&mut rig, "a", 1);
        }
        rig.wait(50);
        delivered += rig.events(consumer).len();
    }
    assert_eq!(delivered, 4);
    rig.wait(2000);
    assert_eq!(rig.queue("q").unwrap().key_count(), (0, true));
}

#[test]
fn an_override_of_one_key_survives_a_crash_and_ends() {
    let mut rig = Rig::new(&[FAIR, ("x-key-max-in-flight", int(1))]);
    for tenant in ["a", "b", "c"] {
        fill(&mut rig, tenant, 4);
    }
    rig.control_key("q", "a", |controls| controls.paused = true);
    rig.control_key("q", "b", |controls| controls.max_in_flight = Some(3));
    rig.crash(10);
    let consumer = rig.consume("q", 0);
    assert_eq!(texts(&rig.events(consumer)), ["b0", "c0", "b1", "b2"]);
    rig.control_key("q", "a", |controls| *controls = Default::default());
    assert_eq!(texts(&rig.events(consumer)), ["a0"]);
}

#[test]
fn tenants_have_ordering_keys_of_their_own() {
    let mut rig = Rig::new(&[FAIR, ("x-ordering-key", "header:device".into())]);
    for (tenant, device, count) in [("a", "1", 200), ("a", "2", 2), ("b", "1", 2)] {
        for number in 0..count {
            let headers = [("tenant", tenant.into()), ("device", device.into())];
            rig.publish("q", &format!("{tenant}{device}-{number}"), &headers);
        }
    }
    let consumer = rig.consume("q", 0);
    let first = rig.events(consumer);
    assert_eq!(texts(&first), ["a1-0", "b1-0", "a2-0"]);
    assert_eq!(texts(&rig.ack(consumer, &first[1])), ["b1-1"]);
}

#[test]
fn busy_ordering_keys_are_learnt_although_memory_holds_only_one_message() {
    let arguments = [FAIR, ("x-ordering-key", "header:device".into()), ("x-delayed-retry-min", int(60_000))];
    let mut rig = Rig::new(&arguments);
    let [retried, other] = ["1", "2"].map(|device| device.repeat(5000));
    rig.publish("q", &retried, &[("device", "1".into())]);
    let consumer = rig.consume("q", 1);
    let first = rig.events(consumer);
    rig.nack(consumer, &first[0], true);
    rig.publish("q", &other, &[("device", "2".into())]);
    rig.checkpoint();
    rig.crash(10);
    let consumer = rig.consume("q", 0);
    assert_eq!(texts(&rig.events(consumer)), [&other]);
}

#[test]
fn a_policy_makes_a_quorum_queue_with_a_backlog_fair_and_plain_again() {
    let mut rig = Rig::new(&[("x-queue-type", "quorum".into())]);
    fill(&mut rig, "a", 300);
    fill(&mut rig, "b", 3);
    rig.checkpoint();
    rig.set_policy(Subject::Queue, "q", table(&[("fairness-key", FAIR.1)]));
    assert_eq!(take(&mut rig, 4), ["a0", "b0", "a1", "b1"]);
    rig.set_policy(Subject::Queue, "q", table(&[("fairness-key", "routing-key".into())]));
    rig.crash(10);
    assert_eq!(take(&mut rig, 2), ["a2", "a3"]);
    rig.set_policy(Subject::Queue, "q", TableBuf::new());
    assert_eq!((take(&mut rig, 1), rig.queue("q").unwrap().key_count()), (vec!["a4".to_owned()], (0, true)));
}

#[test]
fn keys_beyond_the_limit_share_turns_and_keep_their_order() {
    let mut hardware = Hardware::new(1);
    (hardware.options.limits.fair_keys, hardware.check_every) = (10, 50);
    let mut rig = Rig::boot(hardware);
    rig.declare("q", &[FAIR]);
    let mut got = Vec::new();
    for round in 0..3 {
        for tenant in 0..400 {
            rig.send(0, ("", "q"), &format!("{tenant} {round}"), &[("tenant", int(tenant))]);
        }
        rig.events(0);
        assert!(rig.queue("q").unwrap().key_count().0 <= 10 + 256);
        got.extend(take(&mut rig, 100));
    }
    got.extend(take(&mut rig, 900));
    for tenant in 0..400 {
        let rounds = got.iter().filter_map(|text| text.strip_prefix(&format!("{tenant} ")));
        assert!(rounds.eq(["0", "1", "2"]), "{tenant}");
    }
}

#[test]
fn a_purge_and_expiry_leave_no_key_and_a_deletion_no_state() {
    let mut rig = Rig::new(&[FAIR, ("x-message-ttl", int(1000))]);
    for is_purged in [true, false] {
        for tenant in 0..50 {
            fill(&mut rig, &tenant.to_string(), 3);
        }
        if is_purged {
            rig.call(0, Method::QueuePurge { queue: "q", no_wait: false });
        } else {
            rig.wait(1100);
        }
        assert_eq!(rig.queue("q").unwrap().key_count(), (0, true));
    }
    fill(&mut rig, "a", 100);
    rig.control_key("q", "a", |controls| controls.paused = true);
    rig.checkpoint();
    rig.delete_queue("q");
    rig.checkpoint();
    rig.crash(10);
    rig.checkpoint();
    assert_eq!(rig.activity.checkpoint_size, (1, 0), "the restart has found state without an owner");
}

#[test]
fn a_length_limit_holds_while_one_key_is_paused_and_another_flows() {
    let mut rig = Rig::new(&[FAIR, DEDUPLICATES, ("x-max-length", int(5))]);
    rig.control_key("q", "a", |controls| controls.paused = true);
    rig.consume("q", 0);
    for number in 0..30 {
        let tenant = if number % 2 == 0 { "a" } else { "b" };
        rig.send(0, ("", "q"), "", &[("tenant", tenant.into()), ("x-deduplication-header", int(number))]);
    }
    rig.run_with(&[]);
    assert_eq!(rig.depth("q").ready, 5);
}

#[test]
fn bad_settings_are_refused_by_name() {
    for (arguments, problem) in [
        (vec![("x-fairness-key", "tenant".into())], "'x-fairness-key'"),
        (vec![FAIR, ("x-max-priority", int(3))], "cannot be combined with x-max-priority"),
        (vec![FAIR, ("x-key-rate-limit", int(0))], "'x-key-rate-limit'"),
        (vec![("x-key-max-in-flight", int(1))], "needs x-fairness-key"),
    ] {
        let events = Rig::new(&[]).try_declare("bad", &arguments);
        assert!(refusal(&events).contains(problem), "{}", refusal(&events));
    }
}
