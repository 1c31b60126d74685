//! Commands that concern thousands of things. The machine checks that no call into the broker does all of one.

use weirmq_core::settings::{ApplyTo, PolicyKind, PolicySpec};
use weirmq_core::{Conditions, Declaration, Parts, Patterns, User};

use super::*;

/// So many that even the cheapest of these commands would take more than one call may.
const CROWD: usize = 3000;

fn crowded() -> Rig {
    let mut rig = Rig::full_size(Limits::default());
    rig.add_crowd(CROWD);
    rig
}

fn has_work(rig: &Rig) -> bool {
    rig.broker().next_wake().now
}

/// Writes a checkpoint while the sweeps stand still, and cuts the power.
fn crash_in_sweep(rig: &mut Rig) {
    rig.want_checkpoint();
    rig.run(&[Worker::Journal, Worker::Archiver, Worker::Allocator].map(Runner::Worker));
    assert!(has_work(rig) && !rig.is_checkpointing());
    rig.cut_power(0);
}

fn set_policy_for_all(rig: &mut Rig, priority: i64, definition: &[(&str, Value<'_>)]) {
    let policy =
        PolicySpec { pattern: r"^\d".to_owned(), apply_to: ApplyTo::Queues, priority, definition: table(definition) };
    rig.command(|hub, actor| hub.set_policy(actor.vhost, PolicyKind::User, &priority.to_string(), Some(policy)))
        .unwrap();
}

fn count_with_cap(rig: &Rig, cap: u64) -> usize {
    (0..CROWD).filter(|number| rig.queue(&number.to_string()).unwrap().max_in_flight() == Some(cap)).count()
}

#[test]
fn many_policies_reach_many_queues_in_slices_and_across_a_crash() {
    let mut rig = crowded();
    for cap in 1..=50 {
        set_policy_for_all(&mut rig, cap, &[("max-in-flight", int(cap)), ("rate-group", "all".into())]);
    }
    assert!(count_with_cap(&rig, 50) < CROWD);
    rig.settle();
    assert_eq!(count_with_cap(&rig, 50), CROWD);
    set_policy_for_all(&mut rig, 51, &[("max-in-flight", int(51))]);
    crash_in_sweep(&mut rig);
    assert_eq!(count_with_cap(&rig, 51), CROWD);
}

#[test]
fn header_bindings_cost_a_publish_nothing_and_go_with_their_queue_in_slices() {
    let mut rig = Rig::full_size(Limits::default());
    rig.hardware.check_every = CROWD as u64;
    for number in 0..CROWD {
        rig.bind(binding("amq.headers", "q", table(&[("n", int(number as i64))]).as_table()));
    }
    let steps = rig.broker().steps();
    rig.send(0, ("amq.headers", ""), "", &[("n", int(7))]);
    assert_eq!((names(&rig.events(0)), rig.depth("q").ready), (vec!["basic.ack"], 1));
    assert!(rig.broker().steps() - steps < CROWD as u64 / 20);
    rig.delete_queue("q");
    rig.declare_queue("q", Table::default());
    crash_in_sweep(&mut rig);
    rig.send(0, ("amq.headers", ""), "", &[("n", int(7))]);
    assert_eq!(names(&rig.events(0)), ["basic.return", "basic.ack"]);
}

#[test]
fn a_vhost_whose_deletion_a_crash_interrupts_is_gone_and_gives_the_disk_back() {
    let mut rig = Rig::full_size(Limits::default());
    (rig.hardware.check_every, rig.work_limit.atomic_cost) = (CROWD as u64, CROWD as u64);
    rig.add_vhost("doomed");
    for name in (0..CROWD).map(|number| number.to_string()) {
        rig.command_in("doomed", |hub, actor| {
            hub.declare_queue(actor, Declaration { name: &name, durable: true, ..Declaration::default() }).unwrap();
            hub.bind(actor, binding("amq.fanout", &name, Table::default())).unwrap();
        });
    }
    let client = Client::connect_to(&mut rig, "doomed");
    rig.clients.push(client);
    rig.send(1, ("amq.fanout", ""), "", &[]);
    rig.settle();
    rig.checkpoint();
    assert!(rig.table_bytes() > 0);
    rig.work_limit.atomic_cost = 0;
    rig.command_in("doomed", |hub, actor| hub.delete_vhost(actor.vhost));
    crash_in_sweep(&mut rig);
    rig.checkpoint();
    assert_eq!((rig.broker().hub().vhosts().count(), rig.table_bytes()), (1, 0));
}

#[test]
fn a_connection_with_many_consumers_leaves_in_slices_and_its_messages_keep_their_order() {
    let (mut rig, count) = (Rig::full_size(Limits::default()), 5 * CROWD);
    rig.hardware.check_every = CROWD as u64;
    rig.fill("q", count, &[]);
    let leaving = rig.connect();
    rig.clients[leaving].set_prefetch(1, false);
    for number in 0..count {
        rig.clients[leaving].subscribe("q", &number.to_string(), false);
    }
    assert_eq!(rig.events(leaving).len(), count + 1);
    let staying = rig.consume("q", 0);
    rig.disconnect(leaving);
    assert!(numbers(&rig.events(staying)).into_iter().eq(0..count));
    assert_eq!(rig.queue("q").unwrap().consumer_count(), 1);
}

/// So many that a loop which takes one step for each is over what one call may do.
const LARGE_CROWD: usize = 30_000;

#[test]
fn a_neighbour_is_served_ahead_of_a_crowd_whose_messages_all_expire_at_once() {
    let (mut rig, each) = (Rig::full_size(Limits::default()), 200);
    rig.add_crowd(CROWD / 10);
    for _ in 0..each {
        rig.send(0, ("amq.fanout", ""), "", &[("expiration", int(1000))]);
    }
    let (consumer, publisher) = (rig.consume("q", 0), rig.connect());
    rig.pass(Duration::from_secs(2));
    rig.step(Runner::Worker(Worker::Timer));
    rig.send(publisher, ("", "q"), "first", &[]);
    let neighbours = [publisher, consumer].map(|client| Runner::Connection(rig.clients[client].id));
    rig.run(&neighbours);
    rig.clients[consumer].read();
    assert_eq!(rig.clients[consumer].events.len(), 1);
    // Each of the crowd has had a short turn at most.
    assert!((0..CROWD / 10).all(|number| rig.depth(&number.to_string()).ready > 0));
    rig.settle();
    assert!((0..CROWD / 10).all(|number| rig.depth(&number.to_string()).ready == 0));
}

#[test]
fn very_many_queues_that_wait_for_one_thing_are_woken_in_slices() {
    let mut rig = Rig::full_size(Limits::default());
    let arguments = table(&[
        ("x-message-ttl", int(1000)),
        ("x-dead-letter-exchange", "missing".into()),
        ("x-dead-letter-strategy", "at-least-once".into()),
    ]);
    rig.hardware.check_every = 10 * LARGE_CROWD as u64;
    for name in (0..LARGE_CROWD).map(|number| number.to_string()) {
        rig.declare_queue(&name, arguments.as_table());
        rig.send(0, ("", &name), "", &[]);
    }
    rig.settle();
    rig.wait(2000);
    rig.checkpoint();
    rig.declare_exchange("missing", "fanout", Table::default());
    rig.bind(binding("missing", "dead", Table::default()));
    // Reading each letter takes more steps than `settle` has patience for.
    while rig.runners().into_iter().filter(|runner| rig.step(*runner)).count() > 0 {}
    assert_eq!(rig.depth("dead").ready, LARGE_CROWD as u64);
}

#[test]
fn the_rights_of_very_many_consumers_are_reviewed_in_slices() {
    let mut rig = Rig::full_size(Limits::default());
    rig.hardware.check_every = LARGE_CROWD as u64;
    let client = rig.connect();
    for number in 0..LARGE_CROWD {
        rig.clients[client].subscribe("q", &number.to_string(), false);
    }
    rig.clients[client].subscribe("dead", "last", false);
    rig.events(client);
    for (read, is_closed) in [("^(q|dead)$", false), ("^q$", true)] {
        let patterns = Patterns { read: read.to_owned(), ..Patterns::default() };
        rig.command(|hub, actor| hub.set_permission(actor.vhost, "guest", Some(patterns))).unwrap();
        let events = rig.events(client);
        if is_closed {
            assert!(refusal(&events).contains("queue 'dead'"));
        } else {
            assert!(events.is_empty(), "{:?}", names(&events));
        }
    }
}

#[test]
fn a_time_out_is_found_behind_very_many_deliveries_that_have_longer() {
    let mut rig = Rig::full_size(Limits::default());
    rig.declare("hasty", &[("x-consumer-timeout", int(1000))]);
    rig.fill("q", LARGE_CROWD, &[]);
    let client = rig.consume("q", 0);
    rig.clients[client].subscribe("hasty", "hasty", false);
    rig.publish("hasty", "", &[]);
    rig.wait(999);
    assert!(rig.events(client).iter().all(|event| event.method().name() != "channel.close"));
    rig.wait(2);
    assert!(refusal(&rig.events(client)).contains(&format!("delivery tag {}", LARGE_CROWD + 1)));
}

#[test]
fn a_connection_with_many_crowded_channels_leaves_in_slices() {
    let (mut rig, channels) = (Rig::full_size(Limits::default()), 10);
    rig.hardware.check_every = LARGE_CROWD as u64;
    let leaving = rig.connect();
    for channel in 2..2 + channels {
        rig.clients[leaving].on_channel(channel, |client| {
            client.send(Method::ChannelOpen);
            (0..LARGE_CROWD).for_each(|number| client.subscribe("q", &number.to_string(), false));
        });
        rig.events(leaving);
    }
    assert_eq!(rig.queue("q").unwrap().consumer_count(), usize::from(channels) * LARGE_CROWD);
    rig.disconnect(leaving);
    assert_eq!(rig.queue("q").unwrap().consumer_count(), 0);
}

#[test]
fn the_permissions_of_a_deleted_vhost_go_in_slices_and_for_good() {
    let mut rig = Rig::full_size(Limits::default());
    rig.hardware.check_every = CROWD as u64;
    rig.add_vhost("doomed");
    for user in (0..CROWD).map(|number| number.to_string()) {
        rig.command_in("doomed", |hub, actor| {
            hub.set_user(&user, Some(User::default()));
            hub.set_permission(actor.vhost, &user, Some(Patterns::default())).unwrap();
        });
    }
    rig.checkpoint();
    rig.command_in("doomed", |hub, actor| hub.delete_vhost(actor.vhost));
    crash_in_sweep(&mut rig);
    rig.add_vhost("doomed");
    assert_eq!(rig.broker().hub().vhost_named("doomed").unwrap().permissions().iter().count(), 1);
}

#[test]
fn a_checkpoint_holds_each_queue_as_it_was_at_the_cut_however_late_its_turn_comes() {
    let mut rig = crowded();
    rig.work_limit.atomic_cost = CROWD as u64;
    rig.send(0, ("amq.fanout", ""), "before", &[]);
    rig.settle();
    rig.want_checkpoint();
    rig.run_with(&[Worker::Journal]);
    rig.step(Runner::Worker(Worker::Archiver));
    assert_eq!(rig.activity.checkpoint_size, (0, 0));

    // None of this is synced, so a recovery finds only what the checkpoint has.
    let [grown, purged, deleted] = [1, 2, 3].map(|from_end| (CROWD - from_end).to_string());
    rig.command(|hub, actor| {
        hub.try_import(actor, &grown, &[Parts { body: b"after", ..Parts::default() }.assemble()]).unwrap();
        hub.purge_queue(actor, &purged).unwrap();
        hub.delete_queue(actor, &deleted, Conditions::default()).unwrap();
    });
    rig.run(&[Runner::Worker(Worker::Archiver)]);
    assert_eq!((rig.activity.checkpoint_size.1, rig.is_checkpointing()), (CROWD, false));
    rig.cut_power(0);
    for name in ["0", &grown, &purged, &deleted] {
        assert_eq!(texts(&rig.drain(name)), ["before"], "{name}");
    }
}
