//! The two priorities of a quorum queue.

use super::*;

fn quorum(more: &[(&str, Value<'_>)]) -> Rig {
    Rig::new(&[&[("x-queue-type", "quorum".into())], more].concat())
}

/// Each body begins with the message's priority, and any second character is its key.
fn publish_all(rig: &mut Rig, bodies: &str) {
    for body in bodies.split(' ') {
        let headers = table(&Vec::from_iter(body.get(1..2).map(|key| ("key", key.into()))));
        let priority = Some(body[..1].parse().unwrap());
        let properties = Properties { priority, headers: Some(headers.as_table()), ..Properties::default() };
        rig.clients[0].publish(("", "q"), true, properties, body.as_bytes());
    }
    rig.events(0);
}

#[test]
fn two_high_messages_pass_for_each_older_normal_one() {
    for (published, delivered) in [
        ("0 1 4 5 9 6 8 7 9 5", "5 9 0 6 8 1 7 9 4 5"),
        ("5 6 7 8 9 1 2", "5 6 7 8 9 1 2"),
        ("5 6 7 8 1 9 5 6 2", "5 6 7 8 9 1 5 6 2"),
    ] {
        let mut rig = quorum(&[]);
        publish_all(&mut rig, published);
        assert_eq!(texts(&rig.drain("q")).join(" "), delivered);
    }
}

#[test]
fn priorities_hold_for_a_consumer_after_a_restart() {
    let mut rig = quorum(&[]);
    publish_all(&mut rig, "0 1 5 6");
    rig.checkpoint();
    publish_all(&mut rig, "2 7 8 9");
    rig.crash(0);
    let consumer = rig.consume("q", 0);
    assert_eq!(texts(&rig.events(consumer)).join(" "), "5 6 0 7 8 1 9 2");
}

#[test]
fn a_classic_queue_an_ordering_key_and_x_max_priority_do_without_the_two_priorities() {
    for (mut rig, delivered) in [
        (Rig::new(&[]), "0 5 6 9"),
        (quorum(&[("x-ordering-key", "header:key".into())]), "0 5 6 9"),
        (quorum(&[("x-max-priority", int(0))]), "0 5 6 9"),
        (quorum(&[("x-max-priority", int(9))]), "9 6 5 0"),
    ] {
        publish_all(&mut rig, "0 5 6 9");
        assert_eq!(texts(&rig.drain("q")).join(" "), delivered);
    }
}

#[test]
fn an_ordering_key_that_comes_late_lets_one_message_of_a_key_out_at_a_time() {
    let mut rig = quorum(&[]);
    publish_all(&mut rig, "0a");
    let holder = rig.consume("q", 1);
    let held = rig.events(holder);
    publish_all(&mut rig, "1b 5a 6a 7b");
    rig.set_policy(Subject::Queue, "q", table(&[("ordering-key", "header:key".into())]));
    publish_all(&mut rig, "9a 8b");
    let consumer = rig.consume("q", 0);
    assert_eq!(texts(&rig.events(consumer)), [""; 0]);
    rig.call(holder, Method::BasicCancel { consumer_tag: "q", no_wait: false });
    rig.ack(holder, &held[0]);

    let mut out = rig.events(consumer);
    for expected in ["5a 7b", "6a", "1b 9a", "8b", ""] {
        assert_eq!(texts(&out).join(" "), expected);
        out = out.iter().flat_map(|delivery| rig.ack(consumer, delivery)).collect();
    }
}
