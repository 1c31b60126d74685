//! The one memory budget. The machine checks after each step that it is not overdrawn.

use super::*;

const BODY_BYTES: usize = 100 << 10;
const STALL_MS: u64 = 2000;
const CONFIRMS: Method<'_> = Method::ConfirmSelect { no_wait: false };

/// With room for one body, and not for two.
fn tight() -> Rig {
    Rig::full_size(Limits {
        memory_budget_bytes: BODY_BYTES * 5 / 4,
        max_share_bytes: BODY_BYTES * 5 / 4,
        unshared_bytes: 2 << 10,
        memory_stall_timeout: Duration::from_millis(STALL_MS),
        ..Limits::default()
    })
}

fn body() -> String {
    "x".repeat(BODY_BYTES)
}

/// A new client, of whose message so much has arrived.
fn begin_message(rig: &mut Rig, arrived_bytes: usize) -> usize {
    let client = rig.connect_with(CONFIRMS);
    rig.clients[client].slow_down_input();
    rig.send(client, ("", "q"), &body(), &[]);
    // A message that came in one read would need no share.
    for bytes in [arrived_bytes.min(5000), arrived_bytes.saturating_sub(5000)] {
        rig.clients[client].let_through(bytes);
        rig.settle();
    }
    client
}

fn is_closed_as_stalled(events: &[Event]) -> bool {
    let last = events.last().map(Event::method);
    matches!(last, Some(Method::ConnectionClose { reply_text, .. }) if reply_text.contains("memory_stall_timeout"))
}

#[test]
fn an_announced_body_takes_no_memory() {
    let mut rig = tight();
    for _ in 0..20 {
        begin_message(&mut rig, 200);
    }
    assert_eq!(rig.broker().memory_budget(), (0, false));
    assert_eq!(rig.publish("q", &body(), &[]), ["basic.ack"]);
}

#[test]
fn many_publishers_of_bodies_that_arrive_in_pieces_are_all_confirmed() {
    let mut rig = tight();
    let clients: Vec<usize> = (0..30).map(|_| begin_message(&mut rig, 5000)).collect();
    assert!(rig.broker().memory_budget().1);
    for _ in 0..BODY_BYTES / 5000 {
        for client in &clients {
            rig.clients[*client].let_through(5000);
        }
        rig.settle();
    }
    assert!(clients.iter().all(|client| names(&rig.events(*client)) == ["basic.ack"]));
    assert_eq!(rig.broker().memory_budget(), (0, false));
}

#[test]
fn small_messages_pass_a_full_budget_in_both_directions() {
    let mut rig = tight();
    for _ in 0..2 {
        begin_message(&mut rig, 5000);
    }
    let consumer = rig.consume("q", 0);
    assert_eq!(rig.publish("q", "small", &[]), ["basic.ack"]);
    assert_eq!(texts(&rig.events(consumer)), ["small"]);
    assert!(rig.broker().memory_budget().1);
}

#[test]
fn a_stalled_publisher_is_closed_only_once_another_has_waited_for_the_timeout() {
    let mut rig = tight();
    let stalled = begin_message(&mut rig, 5000);
    rig.wait(5 * STALL_MS);
    let waiting = begin_message(&mut rig, 2 * BODY_BYTES);
    rig.wait(STALL_MS - 1);
    assert!(rig.events(stalled).is_empty() && rig.events(waiting).is_empty());
    rig.wait(STALL_MS / 4 + 1);
    assert!(is_closed_as_stalled(&rig.events(stalled)));
    rig.disconnect(stalled);
    assert_eq!(names(&rig.events(waiting)), ["basic.ack"]);
}

#[test]
fn a_slow_publisher_that_makes_progress_is_not_closed() {
    let mut rig = tight();
    let [slow, waiting] = [5000, 2 * BODY_BYTES].map(|arrived_bytes| begin_message(&mut rig, arrived_bytes));
    for _ in 0..BODY_BYTES / 5000 {
        rig.wait(STALL_MS / 8);
        rig.clients[slow].let_through(5000);
    }
    assert!([slow, waiting].iter().all(|client| names(&rig.events(*client)) == ["basic.ack"]));
}

#[test]
fn an_idle_transaction_that_keeps_others_waiting_is_closed() {
    let mut rig = tight();
    let idle = rig.connect_with(Method::TxSelect);
    rig.send(idle, ("", "q"), &body(), &[]);
    let waiting = begin_message(&mut rig, 2 * BODY_BYTES);
    rig.wait(STALL_MS * 5 / 4);
    assert!(is_closed_as_stalled(&rig.events(idle)));
    assert_eq!((names(&rig.events(waiting)), rig.depth("q").ready), (vec!["basic.ack"], 1));
}

#[test]
fn transactions_that_fill_the_budget_together_all_commit() {
    let mut rig = tight();
    let clients: Vec<usize> = (0..10).map(|_| rig.connect_with(Method::TxSelect)).collect();
    for _ in 0..20 {
        for client in &clients {
            rig.send(*client, ("", "q"), &body()[..BODY_BYTES / 20], &[]);
        }
        rig.settle();
    }
    assert!(rig.broker().memory_budget().1);
    for client in &clients {
        rig.clients[*client].send(Method::TxCommit);
    }
    assert!(clients.iter().all(|client| names(&rig.events(*client)) == ["tx.commit_ok"]));
}

#[test]
fn what_can_never_fit_is_refused_by_name() {
    let mut rig = tight();
    rig.send(0, ("", "q"), &body().repeat(2), &[]);
    assert!(refusal(&rig.events(0)).contains("vm_memory_high_watermark"));
    let client = rig.connect_with(Method::TxSelect);
    for _ in 0..2 {
        rig.send(client, ("", "q"), &body(), &[]);
    }
    assert!(refusal(&rig.events(client)).contains("vm_memory_high_watermark"));
    assert_eq!(rig.broker().memory_budget(), (0, false));
}

/// A new consumer whose socket takes nothing by itself.
fn slow_consumer(rig: &mut Rig, queue: &str) -> usize {
    let client = rig.connect_with(CONFIRMS);
    rig.clients[client].set_fast(false);
    rig.clients[client].subscribe(queue, queue, false);
    rig.settle();
    client
}

#[test]
fn consumers_that_stop_reading_pin_no_more_than_the_budget_and_give_it_back() {
    let mut rig = tight();
    for _ in 0..20 {
        rig.publish("q", &body(), &[]);
    }
    let clients: Vec<usize> = (0..20).map(|_| slow_consumer(&mut rig, "q")).collect();
    assert_eq!(rig.depth("q").unacknowledged, 1);
    for client in clients {
        rig.disconnect(client);
    }
    assert_eq!((rig.broker().memory_budget(), rig.depth("q").ready), ((0, false), 20));
}

#[test]
fn a_consumer_that_keeps_another_waiting_is_closed_unless_it_reads() {
    for is_reading in [true, false] {
        let mut rig = tight();
        for queue in ["q", "dead"] {
            rig.publish(queue, &body(), &[]);
        }
        let (slow, waiting) = (slow_consumer(&mut rig, "q"), rig.consume("dead", 0));
        assert!(rig.events(waiting).is_empty());
        for _ in 0..4 * 8 {
            rig.wait(STALL_MS / 8);
            rig.clients[slow].take_written(if is_reading { 5000 } else { 0 });
        }
        assert_eq!((rig.is_connected(rig.clients[slow].id), rig.events(waiting).len()), (is_reading, 1));
    }
}

#[test]
fn a_connection_that_the_broker_closes_gives_its_share_back_without_the_clients_help() {
    let mut rig = tight();
    let [stalled, waiting] = [5000, 2 * BODY_BYTES].map(|arrived_bytes| begin_message(&mut rig, arrived_bytes));
    for _ in 0..4 {
        rig.wait(STALL_MS);
    }
    assert!(!rig.is_connected(rig.clients[stalled].id));
    assert_eq!(names(&rig.events(waiting)), ["basic.ack"]);
}

#[test]
fn an_idle_consumer_gets_a_large_message_while_the_budget_is_full() {
    let mut rig = tight();
    rig.set_paused("q", true);
    rig.publish("q", &body(), &[]);
    let consumer = rig.consume("q", 0);
    begin_message(&mut rig, 5000);
    rig.set_paused("q", false);
    assert_eq!(names(&rig.events(consumer)), ["basic.deliver"]);
}

#[test]
fn a_connection_that_waits_to_publish_keeps_no_memory_from_the_returns_of_a_commit() {
    let mut rig = tight();
    // Large enough to need a share, and too small to hold up the commands behind its get.
    rig.publish("q", &body()[..1500], &[]);
    let (committer, worker) = (rig.connect_with(Method::TxSelect), rig.connect_with(CONFIRMS));
    rig.send(committer, ("", "nowhere"), &body(), &[]);
    rig.settle();
    let first_in_line = begin_message(&mut rig, 2 * BODY_BYTES);
    rig.clients[worker].send(Method::BasicGet { queue: "q", no_ack: true });
    rig.send(worker, ("", "dead"), &body(), &[]);
    assert_eq!(names(&rig.events(worker)), ["basic.get_ok"]);
    assert_eq!(names(&rig.call(committer, Method::TxCommit)), ["basic.return", "tx.commit_ok"]);
    assert!([first_in_line, worker].iter().all(|client| names(&rig.events(*client)) == ["basic.ack"]));
}

#[test]
fn an_idle_consumer_does_not_keep_the_share_of_what_it_has_read() {
    let mut rig = Rig::full_size(Limits::default());
    rig.publish("q", &body(), &[]);
    let consumer = rig.consume("q", 0);
    assert_eq!(names(&rig.events(consumer)), ["basic.deliver"]);
    rig.wait(100);
    assert_eq!(rig.broker().memory_budget(), (0, false));
}

#[test]
fn large_bodies_wait_while_those_before_them_are_far_from_stored() {
    let limits = Limits { memory_budget_bytes: 1 << 20, unstored_bytes: 0, ..Limits::default() };
    let (mut rig, large) = (Rig::full_size(limits), "x".repeat(12 << 20));
    let (waiting, small) = (rig.connect_with(CONFIRMS), rig.connect());
    rig.send(0, ("", "q"), &large, &[]);
    rig.run_with(&[]);
    rig.clients[waiting].slow_down_input();
    rig.send(waiting, ("", "q"), &large, &[]);
    rig.clients[waiting].let_through(BODY_BYTES);
    rig.send(small, ("", "dead"), "small", &[]);
    rig.run_with(&[]);
    assert!(matches!(rig.broker().memory_budget(), (..=BODY_BYTES, true)));
    assert_eq!(rig.depth("dead").ready, 1);
    rig.clients[waiting].let_through(2 * large.len());
    assert_eq!(names(&rig.events(waiting)), ["basic.ack"]);
}

#[test]
fn a_held_publish_that_waits_for_output_is_woken_while_its_connection_waits_for_input() {
    let mut rig = tight();
    let stalled = begin_message(&mut rig, 5000);
    let publisher = rig.connect_with(CONFIRMS);
    rig.set_memory_short(true);
    rig.send(publisher, ("", "nowhere"), &body()[..BODY_BYTES / 2], &[]);
    rig.send(publisher, ("", "q"), &body(), &[]);
    rig.settle();
    rig.set_memory_short(false);
    rig.disconnect(stalled);
    rig.settle();
    let answers = names(&rig.events(publisher));
    assert_eq!(answers.iter().filter(|name| **name == "basic.ack").count(), 2, "{answers:?}");
}
