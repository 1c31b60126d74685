//! Dead letters that their queue keeps, because their target is full or missing.

use super::*;

const LETTERS: u64 = 20;

/// The queue `q` keeps letters for the queue `target`, and they are on disk alone.
fn keeping(prepare: impl FnOnce(&mut Rig)) -> Rig {
    let mut rig = Rig::new(&[
        ("x-dead-letter-exchange", "amq.direct".into()),
        ("x-dead-letter-strategy", "at-least-once".into()),
        ("x-message-ttl", int(10)),
    ]);
    prepare(&mut rig);
    for _ in 0..LETTERS {
        rig.publish("q", &"x".repeat(2000), &[]);
    }
    rig.wait(100);
    rig.checkpoint();
    rig.crash(0);
    rig
}

fn add_full_target(rig: &mut Rig) {
    rig.declare("target", &[("x-overflow", "reject-publish".into())]);
    rig.set_policy(Subject::Queue, "target", table(&[("max-length", int(1))]));
    rig.bind_queue("target", "amq.direct", "q");
    rig.publish("target", "in the way", &[]);
}

#[test]
fn kept_letters_read_nothing_while_idle_or_when_other_definitions_change() {
    for mut rig in [keeping(|_| {}), keeping(add_full_target)] {
        let reads = rig.activity.reads;
        rig.wait(60_000);
        rig.declare("unrelated", &[]);
        assert_eq!((rig.activity.reads, rig.depth("q").dead_letters_pending), (reads, LETTERS));
    }
}

#[test]
fn kept_letters_leave_at_once_when_a_binding_gives_them_a_target() {
    let mut rig = keeping(|_| {});
    rig.bind_queue("dead", "amq.direct", "q");
    assert_eq!((rig.depth("q"), rig.depth("dead").ready), (Depth::default(), LETTERS));
}

#[test]
fn kept_letters_follow_as_their_target_is_drained_or_purged() {
    let mut rig = keeping(add_full_target);
    rig.call(0, Method::QueuePurge { queue: "target", no_wait: false });
    assert_eq!(rig.depth("q").dead_letters_pending, LETTERS - 1);
    assert_eq!((rig.drain("target").len() as u64, rig.depth("q")), (LETTERS, Depth::default()));
}

#[test]
fn kept_letters_leave_when_a_policy_lifts_their_targets_limit() {
    let mut rig = keeping(add_full_target);
    rig.set_policy(Subject::Queue, "target", TableBuf::new());
    rig.settle();
    assert_eq!(rig.depth("target").ready, LETTERS + 1);
}

#[test]
fn kept_letters_leave_for_their_other_target_when_the_full_one_is_deleted() {
    let mut rig = keeping(add_full_target);
    rig.bind_queue("dead", "amq.direct", "q");
    assert_eq!(rig.depth("dead").ready, 0);
    rig.delete_queue("target");
    rig.settle();
    assert_eq!(rig.depth("dead").ready, LETTERS);
}

#[test]
fn a_letter_that_waits_for_its_target_and_a_paced_delivery_do_not_evict_each_other_in_turns() {
    let mut hardware = Hardware::new(1);
    hardware.options.broker.fresh_budget_bytes = 1 << 20;
    let mut rig = Rig::boot(hardware);
    rig.declare("q", &dead_letters_to("target", &[("x-rate-limit", int(1))]));
    rig.declare("target", &[("x-overflow", "reject-publish".into()), ("x-max-length", int(1))]);
    let body = "x".repeat(2 * rig.hardware.options.broker.cold_budget_bytes);
    for _ in 0..5 {
        rig.publish("q", &body, &[]);
    }
    rig.checkpoint();
    let (worker, reader) = (rig.consume("q", 0), rig.consume("target", 0));
    rig.wait(2500);
    let deliveries = rig.events(worker);
    rig.clients[worker].send(Method::BasicNack { delivery_tag: deliveries[1].tag(), multiple: true, requeue: false });

    // Without a sync, the first letter stays in the target, and the second one waits.
    let reads = rig.activity.reads;
    rig.run_with(&[Worker::FirstReader, Worker::SecondReader]);
    assert_eq!((rig.depth("target").ready, rig.depth("q").dead_letters_pending), (1, 1));
    assert!(rig.activity.reads < reads + 10);
    assert_eq!(rig.events(reader).len(), 2);
}
