//! Duplicates, at a queue or an exchange.

use std::ops::Range;

use super::*;

#[test]
fn a_duplicate_is_confirmed_and_dropped_until_its_id_expires() {
    let mut rig = Rig::new(&[DEDUPLICATES, ("x-cache-ttl", int(1000))]);
    let id = [("x-deduplication-header", "a".into())];
    rig.publish("q", "first", &id);
    rig.checkpoint();
    rig.crash(0);
    assert_eq!(rig.publish("q", "duplicate", &id), ["basic.ack"]);
    rig.publish("q", "no id", &[]);
    rig.wait(1001);
    rig.publish("q", "anew", &id);
    assert_eq!(texts(&rig.drain("q")), ["first", "no id", "anew"]);
    assert_eq!(rig.queue("q").unwrap().counts().duplicates, 1);
}

#[test]
fn a_refused_message_leaves_no_id_behind() {
    let mut rig = Rig::new(&[DEDUPLICATES, ("x-max-length", int(1)), ("x-overflow", "reject-publish".into())]);
    let id = [("x-deduplication-header", "a".into())];
    rig.publish("q", "filler", &[]);
    assert_eq!(rig.publish("q", "resent", &id), ["basic.nack"]);
    rig.drain("q");
    rig.publish("q", "resent", &id);
    assert_eq!(texts(&rig.drain("q")), ["resent"]);
}

#[test]
fn a_return_from_a_dead_letter_loop_is_no_duplicate() {
    let mut rig = Rig::new(&dead_letters_to("wait", &[DEDUPLICATES]));
    rig.declare("wait", &dead_letters_to("q", &[("x-message-ttl", int(50))]));
    rig.publish("q", "again", &[("x-deduplication-header", "a".into())]);
    let consumer = rig.consume("q", 1);
    let first = rig.events(consumer);
    rig.nack(consumer, &first[0], false);
    rig.wait(51);
    assert_eq!(texts(&rig.events(consumer)), ["again"]);
}

#[test]
fn an_exchange_drops_duplicates_by_its_argument_or_its_type_whatever_the_cache_size() {
    for (kind, argument) in [("fanout", DEDUPLICATES), ("x-message-deduplication", ("x-cache-size", int(1)))] {
        let mut rig = Rig::behind_exchange(kind, &[argument]);
        let send = |rig: &mut Rig, body, id: &str| {
            rig.send(0, ("x", ""), body, &[("x-deduplication-header", id.into())]);
            assert!(matches!(rig.events(0)[0].method(), Method::BasicAck { .. }));
        };
        send(&mut rig, "first", "a");
        send(&mut rig, "second", "b");
        rig.crash(0);
        send(&mut rig, "duplicate", "a");
        assert_eq!(texts(&rig.drain("q")), ["first", "second"], "{kind}");
    }
}

#[test]
fn the_message_id_can_take_the_place_of_the_header() {
    let mut rig = Rig::new(&[DEDUPLICATES, ("x-deduplicate-by", "message-id".into())]);
    let headers = table(&[("x-deduplication-header", "the same for all".into())]);
    for (body, id) in [("first", Some("a")), ("duplicate", Some("a")), ("second", Some("b")), ("no id", None)] {
        let message_id = id.map(|id| Short(id.as_bytes()));
        let properties = Properties { message_id, headers: Some(headers.as_table()), ..Properties::default() };
        rig.clients[0].publish(("", "q"), true, properties, body.as_bytes());
    }
    rig.events(0);
    assert_eq!(texts(&rig.drain("q")), ["first", "second", "no id"]);
}

#[test]
fn an_unroutable_message_in_a_commit_does_not_use_up_its_id() {
    let mut rig = Rig::new(&[DEDUPLICATES]);
    rig.declare_exchange("x", "direct", table(&[DEDUPLICATES]).as_table());
    rig.bind_queue("q", "x", "routable");
    rig.send(0, ("x", "routable"), "earlier", &[("x-deduplication-header", "on disk".into())]);
    rig.settle();
    rig.checkpoint();

    let (client, id) = (rig.connect_with(Method::TxSelect), [("x-deduplication-header", "a".into())]);
    rig.send(client, ("x", "unroutable"), "first", &id);
    rig.send(client, ("x", "routable"), "second", &id);
    assert_eq!(names(&rig.call(client, Method::TxCommit)), ["basic.return", "tx.commit_ok"]);
    assert_eq!(texts(&rig.drain("q")), ["earlier", "second"]);
}

#[test]
fn a_fanout_to_deduplicating_queues_confirms_a_deep_window() {
    for (width, window) in [(6, 1000), (50, 100)] {
        let mut hardware = Hardware::new(1);
        hardware.options.broker.fresh_budget_bytes = 20 << 20;
        let mut rig = Rig::boot(hardware);
        let queues: Vec<String> = (0..width).map(|index| format!("q{index}")).collect();
        for queue in &queues {
            rig.declare(queue, &[DEDUPLICATES]);
            rig.bind_queue(queue, "amq.fanout", "");
        }
        rig.send(0, ("amq.fanout", ""), "", &[("x-deduplication-header", "on disk".into())]);
        rig.settle();
        rig.checkpoint();

        for id in 0..window {
            rig.send(0, ("amq.fanout", ""), "", &[("x-deduplication-header", int(id as i64))]);
        }
        let last = rig.events(0).pop().unwrap();
        assert!(matches!(last.method(), Method::BasicAck { delivery_tag, .. } if delivery_tag == 1 + window));
        assert!(queues.iter().all(|queue| rig.depth(queue).ready == 1 + window), "{width} queues");
    }
}

/// Its ids from 0 to `count` are on disk alone.
fn with_stored_ids(count: i64) -> Rig {
    let mut rig = Rig::full_size(Limits::default());
    rig.declare("once", &[DEDUPLICATES]);
    send_ids(&mut rig, 0..count);
    rig.events(0);
    rig.checkpoint();
    rig
}

fn send_ids(rig: &mut Rig, ids: Range<i64>) {
    for id in ids {
        rig.send(0, ("", "once"), &id.to_string(), &[("x-deduplication-header", int(id))]);
    }
}

#[test]
fn a_connection_is_read_on_within_a_bound_while_its_ids_are_looked_up() {
    let mut rig = with_stored_ids(15);
    for ids in [0..10, 10..20] {
        send_ids(&mut rig, ids);
        rig.run_with(&[Worker::Journal]);
        assert_eq!((rig.clients[0].unread_bytes(), rig.depth("once").ready), (0, 15));
    }
    send_ids(&mut rig, 10..12_000);
    let sent_bytes = rig.clients[0].unread_bytes();
    rig.run_with(&[Worker::Journal]);
    assert!((1..sent_bytes).contains(&rig.clients[0].unread_bytes()));

    rig.events(0);
    assert_eq!((rig.depth("once").ready, rig.queue("once").unwrap().counts().duplicates), (12_000, 25));
}

#[test]
fn messages_with_one_routing_key_are_judged_by_the_queues_that_their_headers_lead_to() {
    let mut rig = with_stored_ids(1);
    let queues = ["first", "second", "third"];
    for queue in queues {
        rig.declare(queue, &[DEDUPLICATES]);
        rig.bind(binding("amq.headers", queue, table(&[("to", queue.into())]).as_table()));
    }
    for ids in [0..30, 15..60] {
        for id in ids {
            let headers = [("to", queues[id % 3].into()), ("x-deduplication-header", int(id as i64 / 3))];
            rig.send(0, ("amq.headers", ""), &id.to_string(), &headers);
        }
        rig.events(0);
        rig.checkpoint();
    }
    for (first, queue) in queues.into_iter().enumerate() {
        assert_eq!(numbers(&rig.drain(queue)), Vec::from_iter((first..60).step_by(3)));
    }
}
