//! Rate limits, the cap on messages in flight, per-key order, and pauses.

use weirmq_core::settings::{ApplyTo, PolicyKind, PolicySpec};

use super::*;

/// How many deliveries a consumer gets in each of `steps` stretches of time.
fn counts(rig: &mut Rig, consumer: usize, step_ms: u64, steps: usize) -> Vec<usize> {
    let mut count = || {
        rig.wait(step_ms);
        rig.events(consumer).len()
    };
    (0..steps).map(|_| count()).collect()
}

#[test]
fn a_backlog_gets_97_percent_of_the_limit_and_no_window_gets_more_than_all() {
    for (limit, period_ms) in [(1, 60_000), (10, 1000), (1000, 1000), (10_000, 100)] {
        let mut hardware = Hardware::new(1);
        hardware.options.broker.fresh_budget_bytes = 64 << 20;
        let mut rig = Rig::boot(hardware);
        rig.declare(
            "q",
            &[
                ("x-rate-limit", int(limit as i64)),
                ("x-rate-period", int(period_ms as i64)),
                ("x-consumer-timeout", int(1 << 40)),
            ],
        );
        let periods = if limit == 1 { 100 } else { 3 };
        rig.fill("q", limit * periods + 1, &[]);
        let consumer = rig.consume("q", 0);
        let counts = counts(&mut rig, consumer, period_ms / 20, 20 * periods);
        assert!(counts.windows(20).all(|window| window.iter().sum::<usize>() <= limit), "{limit}");
        assert!(counts.iter().sum::<usize>() * 100 >= 97 * limit * periods, "{limit}");
    }
}

#[test]
fn idle_time_earns_only_the_burst_and_a_restart_earns_nothing() {
    for (burst, at_once) in [(0, 1), (5, 6)] {
        let mut rig = Rig::new(&[("x-rate-limit", int(10)), ("x-rate-burst", int(burst))]);
        rig.fill("q", 50, &[]);
        rig.wait(60_000);
        assert_eq!(rig.drain("q").len(), at_once);
        rig.crash(0);
        assert_eq!(rig.drain("q").len(), 0);
    }
}

#[test]
fn a_group_shares_its_lowest_limit_fairly() {
    let mut rig = Rig::new(&[("x-rate-limit", int(1000)), ("x-rate-group", "partner".into())]);
    rig.declare("other", &[("x-rate-limit", int(20)), ("x-rate-group", "partner".into())]);
    ["q", "other"].iter().for_each(|queue| rig.fill(queue, 100, &[]));
    let consumers = ["q", "other"].map(|queue| rig.consume(queue, 0));
    rig.wait(5000);
    assert_eq!(consumers.map(|consumer| rig.events(consumer).len()), [50, 49]);
}

#[test]
fn a_policy_paces_a_live_queue() {
    let mut rig = Rig::new(&[]);
    rig.fill("q", 50, &[]);
    rig.set_policy(Subject::Queue, "q", table(&[("rate-limit", int(5))]));
    let consumer = rig.consume("q", 0);
    assert_eq!(counts(&mut rig, consumer, 1000, 1), [5]);
    rig.set_policy(Subject::Queue, "q", table(&[]));
    assert_eq!(rig.events(consumer).len(), 45);
}

#[test]
fn the_cap_counts_over_all_consumers() {
    let mut rig = Rig::new(&[("x-max-in-flight", int(3))]);
    rig.fill("q", 10, &[]);
    let consumers = [rig.consume("q", 2), rig.consume("q", 0)];
    let held = consumers.map(|consumer| rig.events(consumer));
    assert_eq!((held[0].len(), held[1].len(), rig.drain("q").len()), (2, 1, 0));
    assert_eq!(texts(&rig.ack(consumers[1], &held[1][0])), ["3"]);
}

#[test]
fn a_key_waits_through_a_retry_while_others_pass() {
    let mut rig = Rig::new(&[("x-ordering-key", "header:device".into()), ("x-delayed-retry-min", int(100))]);
    for body in ["a1", "a2", "b1"] {
        rig.publish("q", body, &[("device", body[..1].into())]);
    }
    rig.publish("q", "free", &[]);
    let consumer = rig.consume("q", 0);
    let first = rig.events(consumer);
    assert_eq!(texts(&first), ["a1", "b1", "free"]);
    assert!(rig.nack(consumer, &first[0], true).is_empty());
    rig.crash(0);
    let consumer = rig.consume("q", 0);
    assert_eq!(texts(&rig.events(consumer)), ["b1", "free"]);
    rig.wait(101);
    let retried = rig.events(consumer);
    assert_eq!(texts(&retried), ["a1"]);
    assert_eq!(texts(&rig.nack(consumer, &retried[0], false)), ["a2"]);
}

#[test]
fn a_stuck_key_with_a_backlog_on_disk_starves_no_other() {
    let mut rig = Rig::new(&[("x-ordering-key", "header:device".into())]);
    rig.fill("q", 5000, &[("device", "stuck".into())]);
    rig.publish("q", "other", &[("device", "other".into())]);
    let consumer = rig.consume("q", 10);
    assert_eq!(texts(&rig.events(consumer)), ["0", "other"]);
    assert_eq!(rig.queue("q").unwrap().hottest_key(), Some((&b"stuck"[..], 4999)));
}

#[test]
fn a_bad_setting_is_named() {
    for (arguments, name) in [
        (vec![("x-rate-limit", "fast".into())], "x-rate-limit"),
        (vec![("x-max-in-flight", int(0))], "x-max-in-flight"),
        (vec![("x-ordering-key", "routing-key".into()), ("x-max-priority", int(3))], "x-ordering-key"),
        (vec![("x-queue-type", "heap".into())], "x-queue-type"),
    ] {
        let events = Rig::new(&[]).try_declare("bad", &arguments);
        assert!(refusal(&events).starts_with(&format!("PRECONDITION_FAILED - invalid arg '{name}' for queue 'bad'")));
    }
}

#[test]
fn a_pause_survives_a_crash_and_keeps_consumers() {
    let mut rig = Rig::new(&[]);
    rig.set_paused("q", true);
    rig.publish("q", "held", &[]);
    rig.crash(0);
    let consumer = rig.consume("q", 0);
    assert!(rig.events(consumer).is_empty() && rig.drain("q").is_empty());
    rig.set_paused("q", false);
    assert_eq!(texts(&rig.events(consumer)), ["held"]);
}

#[test]
fn an_override_and_an_operator_policy_deliver_at_the_slower_of_their_rates() {
    for (limit, period_ms, in_ten_seconds) in [(5, 100, 50), (120, 60_000, 20)] {
        let mut rig = Rig::new(&[]);
        let definition = table(&[("rate-limit", int(5))]);
        let cap = PolicySpec { pattern: "q".to_owned(), apply_to: ApplyTo::Queues, priority: 0, definition };
        rig.command(|hub, actor| hub.set_policy(actor.vhost, PolicyKind::Operator, "cap", Some(cap))).unwrap();
        let overrides = table(&[("rate-limit", int(limit)), ("rate-period", int(period_ms))]);
        rig.command(|hub, actor| hub.control_queue(actor, "q", |controls| controls.overrides = overrides)).unwrap();
        rig.fill("q", 600, &[]);
        let consumer = rig.consume("q", 0);
        assert_eq!(counts(&mut rig, consumer, 100, 100).iter().sum::<usize>(), in_ten_seconds);
    }
}
