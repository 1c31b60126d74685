//! What a commit may cost, and what a refused one leaves.

use super::*;

const WIDTH: usize = 20;
const COST_LIMIT: usize = 4000;

fn limited() -> (Rig, usize) {
    let mut rig = Rig::full_size(Limits { transaction_cost: COST_LIMIT as u64, ..Limits::default() });
    rig.work_limit.atomic_cost = COST_LIMIT as u64;
    let client = rig.connect_with(Method::TxSelect);
    (rig, client)
}

#[test]
fn a_commit_costs_its_messages_times_their_queues_and_is_refused_by_name_over_the_limit() {
    let (mut rig, client) = limited();
    rig.add_crowd(WIDTH);
    let commit = |rig: &mut Rig, count: usize| {
        for _ in 0..count {
            rig.send(client, ("amq.fanout", ""), "", &[]);
        }
        rig.call(client, Method::TxCommit)
    };
    assert_eq!(names(&commit(&mut rig, COST_LIMIT / WIDTH)), ["tx.commit_ok"]);
    assert!(refusal(&commit(&mut rig, COST_LIMIT / WIDTH + 1)).contains("transaction_cost_limit"));
    assert_eq!(rig.depth("0").ready as usize, COST_LIMIT / WIDTH);
    assert_eq!(rig.broker().memory_budget(), (0, false));
}

#[test]
fn acknowledgements_count_towards_the_cost_and_come_back_when_the_commit_is_refused() {
    let (mut rig, client) = limited();
    rig.fill("q", COST_LIMIT + 1, &[]);
    rig.clients[client].subscribe("q", "q", false);
    let delivery_tag = rig.events(client).last().unwrap().tag();
    rig.clients[client].send(Method::BasicAck { delivery_tag, multiple: true });
    assert!(refusal(&rig.call(client, Method::TxCommit)).contains("transaction_cost_limit"));
    assert_eq!(rig.depth("q").ready as usize, COST_LIMIT + 1);
}

#[test]
fn a_commit_that_one_full_queue_refuses_has_no_effect() {
    let mut rig = Rig::new(&[("x-max-length", int(1)), ("x-overflow", "reject-publish".into())]);
    rig.publish("dead", "held", &[]);
    let client = rig.consume("dead", 1);
    let held = rig.events(client);
    rig.call(client, Method::TxSelect);
    rig.ack(client, &held[0]);
    ["dead", "q", "q"].iter().for_each(|queue| rig.send(client, ("", queue), "new", &[]));
    assert_eq!(refusal(&rig.call(client, Method::TxCommit)), "PRECONDITION_FAILED - partial tx completion");
    assert_eq!((rig.depth("q").ready, texts(&rig.drain("dead"))), (0, vec!["held"]));
}
