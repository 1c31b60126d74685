//! The `redelivered` flag after a restart.

use weirmq_core::MAX_DELIVERY_MARGIN;

use super::*;

fn flags(events: &[Event]) -> Vec<bool> {
    events.iter().filter_map(Event::delivery).map(|(_, redelivered)| redelivered).collect()
}

/// Lets the broker run without its journal, cuts the power, and counts the deliveries before and after.
fn deliveries_across_a_cut(rig: &mut Rig, queue: &str, consumer: usize, after: impl FnOnce(&mut Rig)) -> [usize; 2] {
    rig.run_with(&[]);
    let before = rig.clients[consumer].events.len();
    rig.cut_power(0);
    after(rig);
    [before, rig.drain(queue).len()]
}

#[test]
fn a_dead_letter_is_not_delivered_before_its_move_is_synced() {
    let mut rig = Rig::new(&to_dead(&[("x-message-ttl", int(100))]));
    let consumer = rig.consume("dead", 0);
    rig.publish("q", "expires", &[]);
    rig.pass(Duration::from_millis(101));
    assert_eq!(deliveries_across_a_cut(&mut rig, "dead", consumer, Rig::settle), [0, 1]);
}

#[test]
fn a_released_message_is_not_delivered_before_its_move_is_synced() {
    let mut rig = Rig::new(&[]);
    let consumer = rig.consume("q", 0);
    rig.publish("q", "due", &[("x-opt-delivery-delay", int(100))]);
    rig.pass(Duration::from_millis(101));
    assert_eq!(deliveries_across_a_cut(&mut rig, "q", consumer, Rig::settle), [0, 1]);
}

#[test]
fn a_message_with_an_id_is_not_delivered_before_the_id_is_synced() {
    let id = [("x-deduplication-header", int(1))];
    let at_queue = (Rig::new(&[DEDUPLICATES]), ("", "q"));
    let at_exchange = (Rig::behind_exchange("fanout", &[DEDUPLICATES]), ("x", ""));
    for (mut rig, route) in [at_queue, at_exchange] {
        let consumer = rig.consume("q", 0);
        rig.send(0, route, "sent", &id);
        let resend = |rig: &mut Rig| {
            rig.send(0, route, "sent again", &id);
            rig.events(0);
        };
        assert_eq!(deliveries_across_a_cut(&mut rig, "q", consumer, resend), [0, 1], "{route:?}");
    }
}

#[test]
fn after_a_clean_stop_only_the_delivered_are_flagged() {
    let mut rig = Rig::new(&[]);
    rig.fill("q", 2, &[]);
    rig.consume("q", 1);
    rig.stop();
    rig.crash(0);
    assert_eq!(flags(&rig.drain("q")), [true, false]);
}

#[test]
fn after_a_crash_a_queue_that_never_delivered_flags_nothing() {
    let mut rig = Rig::new(&[]);
    rig.fill("q", 2, &[]);
    rig.crash(0);
    assert_eq!(flags(&rig.drain("q")), [false, false]);
}

#[test]
fn after_a_crash_the_delivered_are_flagged_and_nothing_beyond_the_margin() {
    let (delivered, margin, beyond) = (3, MAX_DELIVERY_MARGIN as usize, 100);
    let mut rig = Rig::full_size(Limits::default());
    rig.fill("q", delivered + margin + beyond, &[]);
    rig.consume("q", delivered as u16);
    rig.cut_power(0);
    let consumer = rig.consume("q", 0);
    let flags = flags(&rig.events(consumer));
    assert_eq!(flags[..delivered], [true; 3]);
    assert_eq!(flags[delivered + margin..], vec![false; beyond]);
}

#[test]
fn what_enters_a_queue_after_a_crash_is_not_flagged_although_it_is_within_the_margin() {
    let mut rig = Rig::new(&[]);
    rig.publish("q", "delivered", &[]);
    rig.publish("q", "released", &[("x-opt-delivery-delay", int(5000))]);
    rig.consume("q", 0);
    rig.crash(0);
    rig.checkpoint();
    rig.publish("q", "published", &[]);
    rig.wait(5001);
    rig.crash(0);
    assert_eq!(flags(&rig.drain("q")), [true, false, false]);
}

#[test]
fn a_checkpoint_that_was_cut_before_a_stop_holds_nothing_of_the_stop() {
    let mut rig = Rig::new(&[]);
    rig.fill("q", 5, &[]);
    rig.consume("q", 1);
    rig.want_checkpoint();
    rig.run_with(&[Worker::Journal]);
    rig.stop();
    rig.finish_checkpoint();
    assert!(!rig.is_checkpointing());
    rig.cut_power(0);
    assert_eq!(flags(&rig.drain("q")), [true; 5]);
}
