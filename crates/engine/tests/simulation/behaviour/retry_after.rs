//! Retry-After, and pauses that end by themselves.

use super::*;

fn defer(rig: &mut Rig, consumer: usize, delivery: &Event, scope: &str, wait_ms: u64) -> Vec<Event> {
    rig.clients[consumer].ask_to_wait(delivery.tag(), scope, wait_ms);
    rig.nack(consumer, delivery, true)
}

#[test]
fn a_deferred_message_waits_from_its_return_and_spends_no_attempt() {
    let mut rig = Rig::new(&to_dead(&[("x-delivery-limit", int(0))]));
    rig.publish("q", "m", &[]);
    let consumer = rig.consume("q", 1);
    let mut delivery = rig.events(consumer).remove(0);
    for _ in 0..5 {
        rig.clients[consumer].ask_to_wait(delivery.tag(), "message", 3000);
        rig.wait(500);
        assert!(rig.nack(consumer, &delivery, true).is_empty());
        rig.wait(3000);
        assert!(rig.events(consumer).is_empty());
        rig.wait(1);
        delivery = rig.events(consumer).remove(0);
        assert_eq!((delivery.delivery().unwrap().1, delivery.header("x-delivery-count")), (true, Some(int(0))));
    }
    rig.nack(consumer, &delivery, true);
    assert_eq!(rig.depth("dead").ready, 1);
}

#[test]
fn the_timer_of_an_earlier_wait_does_not_end_a_later_one_after_a_crash() {
    for is_checkpointed in [false, true] {
        let mut rig = Rig::new(&[]);
        rig.publish("q", "m", &[]);
        let consumer = rig.consume("q", 1);
        for wait_ms in [100, 60_000] {
            let delivery = rig.events(consumer).remove(0);
            defer(&mut rig, consumer, &delivery, "message", wait_ms);
            if is_checkpointed {
                rig.checkpoint();
            }
            rig.wait(200);
        }
        rig.crash(1000);
        assert_eq!((rig.depth("q").ready, rig.depth("q").retrying), (0, 1));
        rig.wait(59_000);
        assert_eq!(rig.drain("q").len(), 1);
    }
}

#[test]
fn a_key_waits_behind_its_message_while_others_go_on_also_after_a_crash() {
    let mut rig = Rig::new(&[("x-fairness-key", "header:tenant".into())]);
    for body in ["a0", "a1", "b0", "b1"] {
        rig.publish("q", body, &[("tenant", body[..1].into())]);
    }
    let consumer = rig.consume("q", 1);
    let first = rig.events(consumer).remove(0);
    rig.clients[consumer].ask_to_wait(first.tag(), "key", 5000);
    rig.wait(300);
    assert_eq!(texts(&rig.nack(consumer, &first, true)), ["b0"]);
    rig.crash(1000);
    let consumer = rig.consume("q", 0);
    rig.wait(3990);
    assert_eq!(texts(&rig.events(consumer)), ["b0", "b1"]);
    rig.wait(20);
    assert_eq!(texts(&rig.events(consumer)), ["a0", "a1"]);
    assert_eq!(rig.queue("q").unwrap().controlled_key_count(), 0);
}

#[test]
fn a_rate_group_waits_until_the_latest_end_and_resumes_without_a_burst() {
    let paced = [("x-rate-limit", int(10)), ("x-rate-burst", int(5)), ("x-rate-group", "partner".into())];
    let mut rig = Rig::new(&paced);
    rig.declare("other", &paced);
    rig.fill("q", 2, &[]);
    rig.wait(5000);
    let [consumer, sibling] = ["q", "other"].map(|queue| rig.consume(queue, 0));
    for (delivery, wait_ms) in rig.events(consumer).iter().zip([4000, 1000]) {
        defer(&mut rig, consumer, delivery, "queue", wait_ms);
    }
    rig.fill("other", 20, &[]);
    rig.wait(3990);
    assert_eq!(rig.events(consumer).len() + rig.events(sibling).len(), 0);
    let hub = rig.broker().hub();
    let (asker, hold) = hub.hold_in_force(rig.queue("other").unwrap()).unwrap();
    assert_eq!((asker.spec().name.as_str(), hold.user.as_str()), ("q", "guest"));
    rig.wait(60);
    assert_eq!(rig.events(consumer).len() + rig.events(sibling).len(), 1);
}

#[test]
fn a_retry_after_passes_a_publish_that_an_alarm_holds() {
    let mut rig = Rig::new(&to_dead(&[("x-delivery-limit", int(0))]));
    rig.publish("q", "m", &[]);
    let consumer = rig.consume("q", 1);
    let delivery = rig.events(consumer).remove(0);
    rig.set_memory_short(true);
    rig.send(consumer, ("", "dead"), "held", &[]);
    defer(&mut rig, consumer, &delivery, "message", 5000);
    assert_eq!((rig.depth("q").retrying, rig.depth("dead").ready), (1, 0));
}

#[test]
fn bad_requests_are_refused_by_name() {
    for (tag, scope, wait_ms, problem) in [
        (2, "message", 1, "unknown delivery tag 2"),
        (1, "tenant", 1, "must be message, key or queue"),
        (1, "key", 1, "needs x-fairness-key"),
        (1, "message", u64::MAX, "x-retry-after"),
    ] {
        let mut rig = Rig::new(&[]);
        rig.publish("q", "m", &[]);
        let consumer = rig.consume("q", 1);
        rig.clients[consumer].ask_to_wait(tag, scope, wait_ms);
        let events = rig.events(consumer);
        assert!(refusal(&events).contains(problem), "{}", refusal(&events));
    }
}

#[test]
fn a_timed_pause_ends_by_itself_after_a_crash_unless_a_plain_one_has_followed() {
    for is_followed in [false, true] {
        let mut rig = Rig::new(&[]);
        rig.command(|hub, actor| hub.pause_queue(actor, "q", Some(3000))).unwrap();
        if is_followed {
            rig.command(|hub, actor| hub.pause_queue(actor, "q", None)).unwrap();
        }
        rig.crash(1000);
        rig.wait(1900);
        assert!(rig.queue("q").unwrap().controls().paused);
        rig.wait(200);
        assert_eq!(rig.queue("q").unwrap().controls().paused, is_followed);
    }
}
