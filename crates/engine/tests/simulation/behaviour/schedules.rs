//! Delayed messages and their ids.

use super::*;

const DELAY: &str = "x-opt-delivery-delay";

fn named(id: &'static str, delay_ms: i64) -> [(&'static str, Value<'static>); 2] {
    [(DELAY, int(delay_ms)), ("x-schedule-id", id.into())]
}

fn cancel(rig: &mut Rig, id: &str) -> Vec<&'static str> {
    rig.publish("", "", &[("x-schedule-cancel", id.into())])
}

#[test]
fn a_delayed_message_is_routed_when_due_with_its_header_spent() {
    let mut rig = Rig::new(&[]);
    assert_eq!(rig.publish("q", "later", &[(DELAY, int(500))]), ["basic.ack"]);
    rig.wait(500);
    assert_eq!(rig.depth("q").ready, 0);
    rig.wait(1);
    assert_eq!(rig.drain("q")[0].header(DELAY), None);
}

#[test]
fn x_delayed_exchange_makes_a_plain_exchange_honour_x_delay() {
    for (delays, ready_at_once) in [(true, 0), (false, 1)] {
        let mut rig = Rig::behind_exchange("fanout", &[("x-delayed-exchange", Value::Bool(delays))]);
        rig.send(0, ("x", ""), "later", &[("x-delay", int(500))]);
        rig.settle();
        rig.wait(500);
        assert_eq!(rig.depth("q").ready, ready_at_once);
        rig.wait(1);
        assert_eq!(rig.depth("q").ready, 1);
    }
}

#[test]
fn a_delivery_time_wins_over_a_delay_and_may_be_past() {
    let mut rig = Rig::new(&[]);
    rig.publish("q", "now", &[(DELAY, int(60_000)), ("x-opt-delivery-time", Value::Timestamp(1))]);
    assert_eq!(texts(&rig.drain("q")), ["now"]);
}

#[test]
fn a_delay_that_is_no_number_or_too_long_names_its_header() {
    for value in ["soon".into(), Value::Bool(true), Value::F64(f64::NAN), int(i64::MAX)] {
        let mut rig = Rig::new(&[]);
        rig.send(0, ("", "q"), "", &[(DELAY, value)]);
        assert!(refusal(&rig.events(0)).starts_with("PRECONDITION_FAILED - the header x-opt-delivery-delay"));
    }
}

#[test]
fn a_cancellation_is_in_time_or_returned_from_disk_too() {
    let mut rig = Rig::new(&[]);
    rig.publish("q", "paid", &named("a", 1000));
    rig.publish("q", "unpaid", &named("b", 1000));
    rig.checkpoint();
    rig.crash(0);
    assert_eq!(cancel(&mut rig, "a"), ["basic.ack"]);
    assert_eq!(cancel(&mut rig, "a"), ["basic.return", "basic.ack"]);
    rig.crash(2000);
    assert_eq!(cancel(&mut rig, "b"), ["basic.return", "basic.ack"]);
    assert_eq!(texts(&rig.drain("q")), ["unpaid"]);
}

#[test]
fn a_step_back_of_the_clock_does_not_take_back_too_late() {
    // After the longer wait its id has been forgotten.
    for late_ms in [1000, 7_200_000] {
        let mut rig = Rig::new(&[]);
        rig.publish("q", "due", &named("a", 1000));
        rig.checkpoint();
        // The message falls due, and the read that would release it is still under way.
        rig.pass(Duration::from_millis(1000 + late_ms));
        rig.run_with(&[]);
        let readers = [Worker::FirstReader, Worker::SecondReader];
        let stuck = *readers.iter().find(|reader| rig.step(Runner::Worker(**reader))).unwrap();
        rig.send(0, ("", ""), "", &[("x-schedule-cancel", "a".into())]);
        rig.run_with(&Vec::from_iter(readers.into_iter().filter(|reader| *reader != stuck).chain([Worker::Journal])));
        let answers: Vec<_> = rig.clients[0].events.drain(..).map(|event| event.method().name()).collect();
        assert_eq!((answers, rig.depth("q").ready), (vec!["basic.return", "basic.ack"], 0));

        rig.hardware.offset_ms -= late_ms as i64 + 500;
        rig.cut_power(0);
        assert_eq!(cancel(&mut rig, "a"), ["basic.return", "basic.ack"]);
        rig.wait(1000);
        assert_eq!(texts(&rig.drain("q")), ["due"]);
    }
}

#[test]
fn the_same_id_replaces_also_when_the_new_time_is_now() {
    let mut rig = Rig::new(&[]);
    for (body, delay_ms) in [("first", 100), ("second", 5000), ("third", 0)] {
        rig.publish("q", body, &named("a", delay_ms));
    }
    rig.wait(10_000);
    assert_eq!(texts(&rig.drain("q")), ["third"]);
}

#[test]
fn an_id_cannot_be_taken_over_by_another_routing_key() {
    let mut rig = Rig::new(&[]);
    rig.publish("q", "", &named("order-7", 100));
    rig.send(0, ("", "dead"), "", &named("order-7", 100));
    assert!(refusal(&rig.events(0)).contains("x-schedule-id 'order-7' is pending with another routing key"));
}

#[test]
fn a_transaction_can_cancel_what_it_has_scheduled() {
    let mut rig = Rig::new(&[]);
    let client = rig.connect_with(Method::TxSelect);
    rig.send(client, ("", "q"), "called off", &named("a", 100));
    rig.send(client, ("", ""), "", &[("x-schedule-cancel", "a".into())]);
    rig.send(client, ("", "dead"), "other key", &named("a", 100));
    assert_eq!(rig.call(client, Method::TxCommit)[0].method(), Method::TxCommitOk);
    rig.wait(200);
    assert_eq!((rig.depth("q").ready, rig.depth("dead").ready), (0, 1));
}

#[test]
fn large_messages_that_are_nearly_due_elsewhere_make_none_late() {
    let mut rig = Rig::behind_exchange("fanout", &[]);
    rig.send(0, ("x", ""), &"x".repeat(9000), &[("x-opt-delivery-delay", int(1900))]);
    rig.send(0, ("x", ""), "", &[("x-opt-delivery-delay", int(900))]);
    rig.publish("dead", "small", &[("x-opt-delivery-delay", int(1500))]);
    rig.checkpoint();
    rig.wait(1501);
    assert_eq!(rig.depth("dead").ready, 1);
}
