//! Time to live, dead letters, and queues that expire.

use super::*;

#[test]
fn short_ttl_expires_behind_a_long_one() {
    let mut rig = Rig::new(&to_dead(&[]));
    rig.publish("q", "long", &[("expiration", int(60_000))]);
    rig.publish("q", "short", &[("expiration", int(100))]);
    rig.wait(100);
    assert_eq!(rig.depth("q").ready, 2);
    rig.wait(1);
    assert_eq!((rig.depth("q").ready, rig.depth("q").waiting_bytes), (1, 4));
    assert_eq!(texts(&rig.drain("dead")), ["short"]);
}

#[test]
fn a_message_on_disk_expires_on_time() {
    let mut rig = Rig::new(&to_dead(&[]));
    rig.fill("q", 300, &[]);
    rig.publish("q", "short", &[("expiration", int(5000))]);
    rig.fill("q", 300, &[]);
    rig.checkpoint();
    rig.wait(5000);
    assert_eq!(rig.depth("dead").ready, 0);
    rig.wait(1);
    assert_eq!(texts(&rig.drain("dead")), ["short"]);
}

#[test]
fn deadlines_missed_while_down_fire_in_order() {
    let mut rig = Rig::new(&to_dead(&[]));
    for ttl_ms in [900, 300, 60_000, 600] {
        rig.publish("q", &ttl_ms.to_string(), &[("expiration", int(ttl_ms))]);
    }
    rig.crash(1000);
    assert_eq!(texts(&rig.drain("dead")), ["300", "600", "900"]);
}

#[test]
fn an_expired_message_makes_room_at_once() {
    let mut rig = Rig::new(&[("x-max-length", int(2)), ("x-overflow", "reject-publish".into())]);
    rig.publish("q", "stays", &[]);
    rig.publish("q", "goes", &[("expiration", int(10))]);
    assert_eq!(rig.publish("q", "refused", &[]), ["basic.nack"]);
    rig.wait(11);
    assert_eq!(rig.publish("q", "taken", &[]), ["basic.ack"]);
}

#[test]
fn at_least_once_keeps_a_dead_letter_until_its_target_exists() {
    let keeping = [("x-message-ttl", int(5)), ("x-dead-letter-strategy", "at-least-once".into())];
    let mut rig = Rig::new(&dead_letters_to("later", &keeping));
    rig.fill("q", 3, &[]);
    rig.wait(5000);
    rig.crash(0);
    assert_eq!((rig.depth("q").ready, rig.depth("q").dead_letters_pending), (0, 3));
    rig.declare("later", &[]);
    rig.wait(1000);
    assert_eq!(texts(&rig.drain("later")), ["0", "1", "2"]);
}

#[test]
fn a_long_ring_of_dead_letter_queues_ends_after_one_round() {
    let mut rig = Rig::new(&[]);
    for index in 0..300 {
        let next = format!("ring{}", (index + 1) % 300);
        rig.declare(&format!("ring{index}"), &dead_letters_to(&next, &[("x-max-length", int(0))]));
    }
    rig.publish("ring0", "round", &[]);
    assert_eq!(rig.queue("ring299").unwrap().counts().dead_letters_dropped, 1);
    assert_eq!(rig.queue("ring0").unwrap().counts().published, 1);
}

#[test]
fn x_expires_starts_afresh_at_a_restart() {
    let mut rig = Rig::new(&[("x-expires", int(1000))]);
    rig.wait(900);
    rig.crash(5000);
    rig.wait(999);
    assert!(rig.queue("q").is_some());
    rig.wait(1);
    assert!(rig.queue("q").is_none());
}

/// Arguments by which a message expires at once, and goes on to `next`.
fn passing_to(next: &str) -> Vec<(&str, Value<'_>)> {
    dead_letters_to(next, &[("x-message-ttl", int(0))])
}

#[test]
fn a_dead_letter_passes_a_long_chain_of_queues() {
    let mut rig = Rig::new(&passing_to("0"));
    for link in 0..300 {
        let next = if link < 299 { (link + 1).to_string() } else { "dead".to_owned() };
        rig.declare(&link.to_string(), &passing_to(&next));
    }
    rig.publish("q", "traveller", &[]);
    rig.wait(1000);
    assert_eq!((rig.depth("dead").ready, rig.queue("299").unwrap().counts().dead_lettered), (1, 1));
}

#[test]
fn a_cycle_of_expiry_alone_ends_after_one_round() {
    let mut rig = Rig::new(&passing_to("back"));
    rig.declare("back", &passing_to("q"));
    rig.publish("q", "", &[]);
    rig.wait(1000);
    let counts = ["q", "back"].map(|name| rig.queue(name).unwrap().counts());
    let counts = counts.map(|counts| (counts.expired, counts.dead_letters_dropped));
    assert_eq!(counts, [(1, 0), (1, 1)]);
}
