//! Retry waits, delivery limits, and keeping a message that crashes its consumer apart.

use super::*;

/// The waits before each of the next redeliveries, to the millisecond that rounding adds.
fn waits(arguments: &[(&str, Value<'_>)], count: usize) -> Vec<u64> {
    let mut rig = Rig::new(arguments);
    rig.publish("q", "", &[]);
    let consumer = rig.consume("q", 1);
    let mut events = rig.events(consumer);
    let mut wait = || {
        let began = rig.hardware.wall_ms();
        events = rig.nack(consumer, &events[0], true);
        while events.is_empty() {
            rig.wait(1);
            events = rig.events(consumer);
        }
        (rig.hardware.wall_ms() - began).saturating_sub(1)
    };
    (0..count).map(|_| wait()).collect()
}

#[test]
fn the_wait_grows_by_attempt_or_by_multiplier_up_to_the_maximum() {
    let (min, max) = (("x-delayed-retry-min", int(10)), ("x-delayed-retry-max", int(35)));
    assert_eq!(waits(&[min, max], 5), [10, 20, 30, 35, 35]);
    assert_eq!(waits(&[min, ("x-delayed-retry-multiplier", int(3))], 3), [10, 30, 90]);
}

#[test]
fn a_retry_type_chooses_what_waits_and_makes_the_wait_constant() {
    let with_type =
        |kind: &'static str| waits(&[("x-delayed-retry-min", int(10)), ("x-delayed-retry-type", kind.into())], 2);
    assert_eq!(["all", "returned", "failed", "disabled"].map(with_type), [[10, 10], [10, 10], [0, 0], [0, 0]]);
}

#[test]
fn jitter_only_lengthens() {
    let waits = waits(
        &[("x-delayed-retry-min", int(100)), ("x-delayed-retry-max", int(100)), ("x-delayed-retry-jitter", int(50))],
        20,
    );
    assert!(
        waits.iter().all(|wait| (100..=150).contains(wait)) && waits.iter().any(|wait| *wait != waits[0]),
        "{waits:?}"
    );
}

#[test]
fn others_pass_a_retrying_message_whose_wait_and_count_survive_a_crash() {
    let mut rig = Rig::new(&[("x-delayed-retry-min", int(1000))]);
    rig.fill("q", 2, &[]);
    let consumer = rig.consume("q", 1);
    let first = rig.events(consumer);
    let second = rig.nack(consumer, &first[0], true);
    assert_eq!(texts(&second), ["1"]);
    rig.ack(consumer, &second[0]);
    rig.crash(500);
    assert_eq!((rig.drain("q").len(), rig.depth("q").retrying), (0, 1));
    rig.wait(501);
    assert_eq!(rig.drain("q")[0].header("x-delivery-count"), Some(int(1)));
}

#[test]
fn a_classic_queue_dead_letters_at_its_delivery_limit() {
    let mut rig = Rig::new(&to_dead(&[("x-delivery-limit", int(2))]));
    rig.publish("q", "", &[]);
    let consumer = rig.consume("q", 1);
    let (mut events, mut deliveries) = (rig.events(consumer), 0);
    while let Some(delivery) = events.pop() {
        deliveries += 1;
        events = rig.nack(consumer, &delivery, true);
    }
    assert_eq!(deliveries, 3);
    assert_eq!(rig.drain("dead")[0].header("x-last-death-reason"), Some("delivery_limit".into()));
}

#[test]
fn a_message_that_crashes_its_consumer_does_not_take_its_neighbours_along() {
    let mut rig = Rig::new(&to_dead(&[("x-delivery-limit", int(2))]));
    for body in ["poison", "a", "b"] {
        rig.publish("q", body, &[]);
    }
    let mut handled = Vec::new();
    for _ in 0..4 {
        let consumer = rig.consume("q", 10);
        let mut events = rig.events(consumer);
        while let Some(delivery) = events.first().filter(|delivery| delivery.text() != "poison").cloned() {
            handled.push(delivery.text().to_owned());
            events = [&events[1..], &rig.ack(consumer, &delivery)].concat();
        }
        rig.disconnect(consumer);
    }
    assert_eq!(handled, ["a", "b"]);
    assert_eq!(texts(&rig.drain("dead")), ["poison"]);
}

#[test]
fn a_message_is_kept_apart_for_ten_seconds_at_most() {
    let mut rig = Rig::new(&[("x-delivery-limit", int(1))]);
    rig.publish("q", "suspect", &[]);
    let crashed = rig.consume("q", 10);
    rig.disconnect(crashed);
    rig.publish("q", "next", &[]);
    let consumer = rig.consume("q", 10);
    rig.wait(9999);
    assert_eq!(texts(&rig.events(consumer)), ["suspect"]);
    rig.wait(1);
    assert_eq!(texts(&rig.events(consumer)), ["next"]);
}

#[test]
fn a_delivery_that_is_held_too_long_closes_its_channel() {
    let mut rig = Rig::new(&[("x-consumer-timeout", int(2000))]);
    rig.publish("q", "", &[]);
    let consumer = rig.consume("q", 1);
    rig.wait(1999);
    assert_eq!(rig.events(consumer).len(), 1);
    rig.wait(1);
    assert!(refusal(&rig.events(consumer)).contains("timed out. Timeout value used: 2000 ms"));
    assert_eq!(rig.depth("q").ready, 1);
}
