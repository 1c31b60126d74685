//! The way from a publisher to a consumer, also one that falls behind or is lost.

use super::*;

#[test]
fn a_consumer_that_stops_reading_leaves_the_backlog_in_the_queue() {
    let mut rig = Rig::new(&[]);
    let consumer = rig.consume("q", 0);
    rig.clients[consumer].set_fast(false);
    for _ in 0..100 {
        rig.publish("q", &"x".repeat(10_000), &[]);
    }
    // One is in the socket, and the others fill the connection's output.
    assert_eq!(rig.depth("q").unacknowledged, 1 + 27);
    rig.clients[consumer].set_fast(true);
    assert_eq!(rig.events(consumer).len(), 100);
}

#[test]
fn what_a_lost_consumer_held_regains_its_place_however_much_it_is() {
    let mut rig = Rig::new(&[("x-single-active-consumer", Value::Bool(true))]);
    let (first, second) = (rig.consume("q", 6000), rig.consume("q", 0));
    rig.fill("q", 7000, &[]);
    rig.disconnect(first);
    assert!(numbers(&rig.events(second)).into_iter().eq(0..7000));
}

#[test]
fn a_multiple_nack_of_everything_ends_although_the_messages_come_back() {
    let mut rig = Rig::new(&[]);
    let consumer = rig.consume("q", 0);
    rig.fill("q", 5000, &[]);
    rig.events(consumer);
    assert_eq!(rig.call(consumer, Method::BasicNack { delivery_tag: 0, multiple: true, requeue: true }).len(), 5000);
}

#[test]
fn an_oversized_message_costs_its_channel_after_the_confirms_that_were_earned() {
    let mut hardware = Hardware::new(1);
    hardware.options.broker.max_message_bytes = 100;
    let mut rig = Rig::boot(hardware);
    rig.send(0, ("", "dead"), "fits", &[]);
    rig.send(0, ("", "dead"), &"x".repeat(10_000), &[]);
    let events = rig.events(0);
    assert_eq!(events[0].method().name(), "basic.ack");
    assert!(refusal(&events).contains("max_message_size"));
    rig.clients[0].send(Method::ChannelCloseOk);
    assert_eq!(rig.call(0, Method::ChannelOpen)[0].method(), Method::ChannelOpenOk);
}

#[test]
fn messages_that_are_sent_alike_follow_each_change_of_bindings() {
    let mut rig = Rig::new(&[]);
    let (exchange, routing_key, arguments) = ("amq.direct", "key", Default::default());
    rig.call(0, Method::QueueBind { queue: "q", exchange, routing_key, no_wait: false, arguments });
    for (body, change) in [
        ("one", Method::QueueBind { queue: "dead", exchange, routing_key, no_wait: false, arguments }),
        ("both", Method::QueueUnbind { queue: "q", exchange, routing_key, arguments }),
        ("other", Method::BasicQos { prefetch_size: 0, prefetch_count: 0, global: false }),
    ] {
        rig.send(0, (exchange, routing_key), body, &[]);
        rig.call(0, change);
    }
    rig.send(0, (exchange, "another key"), "lost", &[]);
    assert_eq!(texts(&rig.drain("q")), ["one", "both"]);
    assert_eq!(texts(&rig.drain("dead")), ["both", "other"]);
}
