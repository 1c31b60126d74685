//! What applications that were written for RabbitMQ and its plugins rely on.

use super::*;

/// Publishes with the id `a` to the exchange `x`.
fn send_with_ttl(rig: &mut Rig, body: &str, ttl: Value<'_>) -> Vec<Event> {
    rig.send(0, ("x", ""), body, &[("x-deduplication-header", "a".into()), ("x-cache-ttl", ttl)]);
    rig.events(0)
}

#[test]
fn the_deduplication_window_comes_from_the_message_or_the_argument_as_a_number_or_as_text() {
    for (header, window_ms) in [(Value::Void, 1000), (int(200), 200), ("5000".into(), 5000)] {
        let mut rig = Rig::behind_exchange("x-message-deduplication", &[("x-cache-ttl", "1000".into())]);
        send_with_ttl(&mut rig, "first", header);
        rig.wait(window_ms - 1);
        send_with_ttl(&mut rig, "duplicate", header);
        rig.wait(2);
        send_with_ttl(&mut rig, "anew", header);
        assert_eq!(texts(&rig.drain("q")), ["first", "anew"], "{header}");
    }
}

#[test]
fn a_deduplication_window_that_is_no_duration_is_refused() {
    for bad in ["soon".into(), int(-1), int(i64::MAX)] {
        let mut rig = Rig::behind_exchange("fanout", &[DEDUPLICATES]);
        assert!(refusal(&send_with_ttl(&mut rig, "", bad)).contains("x-cache-ttl must be"), "{bad}");
        assert!(refusal(&Rig::new(&[]).try_declare("other", &[("x-cache-ttl", bad)])).contains("x-cache-ttl"));
    }
}

fn expiring(strategy: &str, more: &[(&str, Value<'_>)]) -> Rig {
    Rig::new(&to_dead(&[&[("x-expires", int(1000)), ("x-dead-letter-strategy", strategy.into())], more].concat()))
}

#[test]
fn an_unused_wait_queue_stays_until_its_at_least_once_dead_letters_have_left() {
    let queues = [(vec![("x-message-ttl", int(5000))], vec![]), (vec![], vec![("expiration", int(5000))])];
    for (arguments, headers) in queues {
        let mut rig = expiring("at-least-once", &arguments);
        if arguments.is_empty() {
            rig.publish("q", "waits for ever", &[]);
        }
        rig.publish("q", "delayed", &headers);
        rig.checkpoint();
        rig.crash(0);
        rig.wait(4999);
        assert_eq!((rig.queue("q").is_some(), rig.depth("dead").ready), (true, 0));
        rig.wait(1002);
        assert!(rig.queue("q").is_none());
        assert_eq!(texts(&rig.drain("dead")), ["delayed"]);
    }
}

#[test]
fn an_unused_queue_stays_while_its_dead_letters_find_no_room() {
    let mut rig = expiring("at-least-once", &[("x-message-ttl", int(10))]);
    let full = [("max-length", int(0)), ("overflow", "reject-publish".into())];
    rig.set_policy(Subject::Queue, "dead", table(&full));
    rig.publish("q", "kept", &[]);
    rig.wait(5000);
    rig.set_policy(Subject::Queue, "dead", table(&[]));
    rig.wait(5000);
    assert!(rig.queue("q").is_none());
    assert_eq!(texts(&rig.drain("dead")), ["kept"]);
}

#[test]
fn an_unused_queue_that_owes_no_dead_letter_goes_on_time() {
    for mut rig in [expiring("at-most-once", &[("x-message-ttl", int(5000))]), expiring("at-least-once", &[])] {
        rig.publish("q", "lost", &[]);
        rig.wait(1001);
        assert!(rig.queue("q").is_none());
    }
}

#[test]
fn a_redeclaration_compares_what_rabbitmq_does_and_weirmqs_own_arguments() {
    let quorum = ("x-queue-type", Value::from("quorum"));
    for (both, added, is_compared) in [
        (None, ("x-consumer-timeout", int(5)), false),
        (None, DEDUPLICATES, false),
        (None, ("x-max-in-memory-length", int(5)), false),
        (None, ("x-queue-mode", "lazy".into()), true),
        (None, ("x-message-ttl", int(5)), true),
        (None, ("x-rate-limit", int(5)), true),
        (Some(quorum), ("x-consumer-timeout", int(5)), false),
        (Some(quorum), ("x-queue-mode", "lazy".into()), false),
        (Some(quorum), ("x-max-in-memory-length", int(5)), true),
        (Some(quorum), ("x-delivery-limit", int(5)), true),
    ] {
        let events = Rig::new(both.as_slice()).try_declare("q", &[both.as_slice(), &[added]].concat());
        if is_compared {
            assert!(refusal(&events).contains(&format!("inequivalent arg '{}'", added.0)));
        } else {
            assert_eq!(events[0].method().name(), "queue.declare_ok", "{}", added.0);
        }
    }
    for (name, answer) in [("hash-header", "exchange.declare_ok"), ("alternate-exchange", "channel.close")] {
        let arguments = table(&[(name, "other".into())]);
        let declare = Method::ExchangeDeclare {
            exchange: "x",
            kind: "fanout",
            passive: false,
            durable: true,
            auto_delete: false,
            internal: false,
            no_wait: false,
            arguments: arguments.as_table(),
        };
        assert_eq!(Rig::behind_exchange("fanout", &[]).call(0, declare)[0].method().name(), answer);
    }
}

#[test]
fn relaxed_checks_let_a_quorum_queue_be_declared_as_a_classic_one() {
    let quorum = [("x-queue-type", "quorum".into()), ("x-delivery-limit", int(3)), ("x-max-length", int(9))];
    assert!(refusal(&Rig::new(&quorum).try_declare("q", &quorum[2..])).contains("x-queue-type"));
    let mut hardware = Hardware::new(1);
    hardware.options.limits.relaxes_quorum_redeclarations = true;
    let mut rig = Rig::boot(hardware);
    rig.declare("q", &quorum);
    rig.declare("q", &quorum[2..]);
    assert!(refusal(&rig.try_declare("q", &[])).contains("x-max-length"));
}

#[test]
fn a_policy_may_name_deduplication_as_the_plugin_does() {
    let mut rig = Rig::behind_exchange("fanout", &[]);
    rig.set_policy(Subject::Exchange, "x", table(&[DEDUPLICATES, ("x-cache-ttl", int(100)), ("x-cache-size", int(1))]));
    for (body, pause_ms) in [("first", 99), ("duplicate", 2), ("anew", 0)] {
        send_with_ttl(&mut rig, body, Value::Void);
        rig.wait(pause_ms);
    }
    assert_eq!(texts(&rig.drain("q")), ["first", "anew"]);
}
