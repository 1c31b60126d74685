//! What one message's routing may cost, and what long arguments may take.

use weirmq_core::Conditions;

use super::*;

const COST_LIMIT: usize = 1000;

fn with_routing_limit() -> Rig {
    Rig::full_size(Limits { routing_cost: COST_LIMIT as u64, ..Limits::default() })
}

#[test]
fn a_message_for_too_many_queues_is_refused_by_name_and_enters_none() {
    let mut rig = with_routing_limit();
    rig.add_crowd(COST_LIMIT / 2);
    rig.send(0, ("amq.fanout", ""), "", &[]);
    assert_eq!(names(&rig.events(0)), ["basic.ack"]);
    rig.add_crowd(COST_LIMIT + 1);
    // The second finds its route remembered.
    for client in [0, rig.connect()] {
        rig.clients[client].publish(("amq.fanout", ""), false, Properties::default(), b"");
        assert!(refusal(&rig.events(client)).contains("routing_cost_limit"));
    }
    assert_eq!(rig.depth("0").ready, 1);
}

#[test]
fn a_dead_letter_is_not_held_to_the_limit_on_routing() {
    let mut rig = with_routing_limit();
    rig.add_crowd(COST_LIMIT + 1);
    rig.declare("dying", &[("x-max-length", int(0)), ("x-dead-letter-exchange", "amq.fanout".into())]);
    rig.publish("dying", "", &[]);
    assert_eq!(rig.depth(&COST_LIMIT.to_string()).ready, 1);
}

#[test]
fn matching_gives_up_at_the_limit() {
    let mut rig = with_routing_limit();
    rig.hardware.check_every = 1000;
    for number in 0..4096 {
        let key = (0..12).map(|bit| ["*", "#"][number >> bit & 1]).collect::<Vec<_>>().join(".");
        rig.bind(BindingRequest { key: &key, ..binding("amq.topic", "q", Table::default()) });
        let arguments = table(&[("x-match", "any".into()), ("kind", int(1)), ("n", int(number as i64))]);
        rig.bind(binding("amq.headers", "q", arguments.as_table()));
    }
    for exchange in ["amq.topic", "amq.headers"] {
        let client = rig.connect();
        rig.send(client, (exchange, &["a"; 127].join(".")), "", &[("kind", int(1))]);
        assert!(refusal(&rig.events(client)).contains("routing_cost_limit"));
    }
}

#[test]
fn long_arguments_share_a_limit_and_give_their_room_back() {
    let mut rig = Rig::full_size(Limits { argument_bytes: 3000, ..Limits::default() });
    let text = "x".repeat(3000);
    let long = [("note", Value::from(text.as_str()))];
    let arguments = table(&long);
    let consume = Method::BasicConsume {
        queue: "q",
        consumer_tag: "long",
        no_local: false,
        no_ack: false,
        exclusive: false,
        no_wait: false,
        arguments: arguments.as_table(),
    };
    let is_full = |rig: &mut Rig| {
        let client = rig.connect();
        let events = rig.call(client, consume);
        rig.disconnect(client);
        names(&events) != ["basic.consume_ok"] && refusal(&events).contains("argument_memory_limit")
    };
    assert!(!is_full(&mut rig));
    rig.call(0, consume);
    assert!(is_full(&mut rig));
    rig.declare("short", &[("note", text[..900].into())]);
    rig.call(0, Method::BasicCancel { consumer_tag: "long", no_wait: false });

    rig.declare("long", &long);
    rig.crash(0);
    assert!(is_full(&mut rig));
    rig.declare("long", &long);
    rig.delete_queue("long");

    rig.declare_exchange("x", "headers", arguments.as_table());
    assert!(is_full(&mut rig));
    rig.command(|hub, actor| hub.delete_exchange(actor, "x", false)).unwrap();

    for is_unbound in [true, false] {
        rig.bind(binding("amq.headers", "short", arguments.as_table()));
        assert!(is_full(&mut rig));
        rig.command(|hub, actor| match is_unbound {
            true => hub.unbind(actor, binding("amq.headers", "short", arguments.as_table())).map(drop),
            false => hub.delete_queue(actor, "short", Conditions::default()).map(drop),
        })
        .unwrap();
        assert!(!is_full(&mut rig));
    }
}

#[test]
fn declarations_without_answers_wait_for_a_disk_that_is_far_behind() {
    let mut rig = Rig::full_size(Limits::default());
    let (text, count) = ("x".repeat(3500), 3000);
    rig.hardware.check_every = count;
    let arguments = table(&[("note", text.as_str().into())]);
    for queue in (0..count).map(|number| number.to_string()) {
        rig.clients[0].send(Method::QueueDeclare {
            queue: &queue,
            passive: false,
            durable: true,
            exclusive: false,
            auto_delete: false,
            no_wait: true,
            arguments: arguments.as_table(),
        });
    }
    let last = (count - 1).to_string();
    rig.run_with(&[]);
    assert!(rig.queue("0").is_some() && rig.queue(&last).is_none());
    rig.settle();
    assert!(rig.queue(&last).is_some());
}
