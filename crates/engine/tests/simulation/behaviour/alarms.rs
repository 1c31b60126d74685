//! What a connection can still do while an alarm holds its publishes.

use super::*;

/// A consumer of `q` with two deliveries, during an alarm.
fn alarmed() -> (Rig, usize, Vec<Event>) {
    let mut rig = Rig::full_size(Limits::default());
    rig.fill("q", 2, &[]);
    let worker = rig.consume("q", 0);
    let deliveries = rig.events(worker);
    rig.set_memory_short(true);
    (rig, worker, deliveries)
}

#[test]
fn acknowledgements_pass_held_publishes_which_then_keep_their_order() {
    let (mut rig, worker, deliveries) = alarmed();
    let bodies = ["small".to_owned(), "large".repeat(50_000)];
    for (body, delivery) in bodies.iter().zip(&deliveries) {
        rig.send(worker, ("", "dead"), body, &[]);
        rig.ack(worker, delivery);
    }
    assert_eq!((rig.depth("q"), rig.depth("dead")), Default::default());
    rig.set_memory_short(false);
    assert!(texts(&rig.drain("dead")) == bodies);
}

#[test]
fn a_blocked_connection_is_read_only_up_to_a_bound() {
    let (mut rig, worker, deliveries) = alarmed();
    for _ in 0..600 {
        rig.send(worker, ("", "dead"), &"x".repeat(10_000), &[]);
    }
    rig.ack(worker, &deliveries[0]);
    assert!(rig.clients[worker].unread_bytes() > 0 && rig.depth("q").unacknowledged == 2);
    rig.set_memory_short(false);
    assert_eq!((rig.depth("q").unacknowledged, rig.depth("dead").ready), (1, 600));
}

#[test]
fn an_acknowledgement_in_a_transaction_does_not_pass_its_held_publish() {
    let (mut rig, worker, deliveries) = alarmed();
    rig.call(worker, Method::TxSelect);
    rig.send(worker, ("", "dead"), "result", &[]);
    rig.ack(worker, &deliveries[0]);
    rig.call(worker, Method::TxCommit);
    assert_eq!((rig.depth("q").unacknowledged, rig.depth("dead").ready), (2, 0));
    rig.set_memory_short(false);
    assert_eq!((rig.depth("q").unacknowledged, rig.depth("dead").ready), (1, 1));
}

#[test]
fn a_blocked_connection_that_leaves_gives_back_its_deliveries_and_its_memory() {
    let (mut rig, worker, _) = alarmed();
    rig.send(worker, ("", "dead"), &"x".repeat(200_000), &[]);
    assert_eq!(names(&rig.events(worker)), ["connection.blocked"]);
    rig.disconnect(worker);
    assert_eq!((rig.depth("q").ready, rig.broker().memory_budget()), (2, (0, false)));
}

#[test]
fn an_alarm_holds_publishers_and_nobody_else() {
    let mut rig = Rig::new(&[]);
    rig.publish("q", "timed", &[("x-opt-delivery-delay", int(1010))]);
    rig.set_memory_short(true);
    assert_eq!(rig.publish("q", "held", &[]), ["connection.blocked"]);
    let consumer = rig.consume("q", 0);
    rig.wait(11);
    assert_eq!(texts(&rig.events(consumer)), ["timed"]);
    rig.set_memory_short(false);
    assert_eq!(names(&rig.events(0)), ["connection.unblocked", "basic.ack"]);
}
