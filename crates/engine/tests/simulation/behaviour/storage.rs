//! What waits for the disk, and what comes back from it.

use super::*;

#[test]
fn a_delivery_may_precede_the_sync_and_a_confirm_may_not() {
    let mut rig = Rig::new(&[]);
    let consumer = rig.consume("q", 0);
    rig.send(0, ("", "q"), "", &[]);
    rig.run_with(&[]);
    assert_eq!((rig.clients[consumer].events.len(), rig.clients[0].events.len()), (1, 0));
    rig.settle();
    assert_eq!(rig.clients[0].events.len(), 1);
}

#[test]
fn a_get_waits_for_a_message_on_disk_instead_of_answering_empty() {
    let mut rig = Rig::new(&[]);
    rig.fill("q", 500, &[]);
    rig.checkpoint();
    rig.crash(0);
    assert!(numbers(&rig.drain("q")).into_iter().eq(0..500));
}

#[test]
fn transient_messages_spill_to_disk_and_do_not_come_back() {
    let mut rig = Rig::new(&[]);
    for number in 0..400 {
        let properties = Properties { delivery_mode: Some(1 + u8::from(number % 100 == 0)), ..Properties::default() };
        rig.clients[0].publish(("", "q"), false, properties, number.to_string().as_bytes());
    }
    rig.settle();
    assert!(rig.table_bytes() > 0);
    rig.crash(0);
    assert_eq!(rig.depth("q").waiting_bytes, 10);
    assert_eq!(texts(&rig.drain("q")), ["0", "100", "200", "300"]);
}

#[test]
fn a_purge_is_durable_and_gives_the_disk_back() {
    let mut rig = Rig::new(&[]);
    rig.fill("q", 2000, &[]);
    assert_eq!(
        rig.call(0, Method::QueuePurge { queue: "q", no_wait: false })[0].method(),
        Method::QueuePurgeOk { message_count: 2000 }
    );
    assert!(rig.broker().has_garbage());
    rig.crash(0);
    rig.checkpoint();
    assert_eq!((rig.depth("q"), rig.table_bytes()), (Depth::default(), 0));
}

#[test]
fn much_garbage_gives_the_disk_back_within_seconds() {
    let mut rig = Rig::new(&[]);
    rig.fill("q", 2000, &[]);
    rig.checkpoint();
    assert!(rig.table_bytes() > 0);
    rig.call(0, Method::QueuePurge { queue: "q", no_wait: false });
    rig.wait(2000);
    assert_eq!(rig.table_bytes(), 0);
}

#[test]
fn a_stalled_checkpoint_lets_no_more_gather_than_called_for_it() {
    const BUDGET_BYTES: usize = 1 << 20;
    const BODY_BYTES: usize = 15 << 10;
    let mut hardware = Hardware::new(1);
    hardware.options.broker.fresh_budget_bytes = BUDGET_BYTES;
    let mut rig = Rig::boot(hardware);
    rig.declare("q", &[]);
    for _ in 0..120 {
        rig.send(0, ("", "q"), &"x".repeat(BODY_BYTES), &[]);
        rig.run_with(&[Worker::Journal, Worker::Allocator, Worker::Timer]);
    }
    // The allocator's share counts as an eighth.
    let held_bytes = rig.depth("q").waiting_bytes as usize / 8 * 9;
    assert!(held_bytes.abs_diff(BUDGET_BYTES / 2 * 3) <= 3 * BODY_BYTES, "{held_bytes}");
    rig.settle();
    assert_eq!(rig.depth("q").ready, 120);
}

#[test]
fn damage_stops_its_own_queue_by_name_and_no_other() {
    let mut rig = Rig::new(&[]);
    rig.publish("q", "precious", &[]);
    rig.checkpoint();
    rig.publish("dead", "fine", &[]);
    let (name, mut bytes) =
        rig.hardware.disk.files().into_iter().find(|(name, _)| name.starts_with("segment")).unwrap();
    bytes[40] ^= 1;
    rig.hardware.disk.put(&name, bytes);
    rig.crash(0);
    assert_eq!(texts(&rig.drain("dead")), ["fine"]);
    let events = rig.call(0, Method::BasicGet { queue: "q", no_ack: true });
    let text = refusal(&events);
    assert!(text.contains("queue 'q' cannot be read") && text.contains(&name) && text.contains("offset"), "{text}");
}

#[test]
fn light_traffic_passes_a_burst_of_timers_that_waits_for_a_checkpoint() {
    let mut rig = Rig::new(&[]);
    rig.declare("other", &[]);
    let consumer = rig.consume("other", 0);
    rig.fill("q", 500, &[("x-opt-delivery-delay", int(1000))]);
    rig.checkpoint();
    rig.pass(Duration::from_secs(2));
    rig.run_with(&[Worker::Journal, Worker::FirstReader]);
    assert!(rig.is_checkpointing() && rig.depth("q").ready < 500);
    rig.send(0, ("", "other"), "", &[]);
    rig.run_with(&[]);
    assert_eq!(rig.clients[consumer].events.len(), 1);
}

#[test]
fn a_checkpoint_writes_only_what_has_changed() {
    let mut rig = Rig::full_size(Limits::default());
    rig.add_crowd(300);
    rig.send(0, ("amq.fanout", ""), "quiet", &[]);
    rig.events(0);
    rig.checkpoint();
    assert_eq!(rig.activity.checkpoint_size.1, 300);
    for _ in 0..2 {
        rig.publish("q", "busy", &[]);
        rig.checkpoint();
        // The broker's counters, and the contents of the one queue.
        assert_eq!(rig.activity.checkpoint_size, (2, 1));
        rig.crash(0);
    }
    assert_eq!((texts(&rig.drain("299")), rig.depth("q").ready), (vec!["quiet"], 2));
}

#[test]
fn a_message_of_priority_255_makes_one_lane() {
    let mut rig = Rig::new(&[("x-max-priority", int(255))]);
    for _ in 0..2 {
        let properties = Properties { priority: Some(255), delivery_mode: Some(2), ..Properties::default() };
        rig.clients[0].publish(("", "q"), false, properties, b"");
        rig.events(0);
        rig.checkpoint();
        assert_eq!(rig.activity.checkpoint_size.1, 1);
        rig.crash(0);
    }
}
