//! The trace of a message, and the firehose.

use weirmq_core::{TraceCursor, TraceResult, TraceSettings};

use super::*;

/// It gives a message the id of its body.
fn id(id: &str) -> (&'static str, Value<'_>) {
    ("x-deduplication-header", id.into())
}

fn turn_on(rig: &mut Rig, keep_ms: u64, pattern: &str) {
    rig.set_trace(Some(TraceSettings { keep_ms, max_bytes: 1 << 20, pattern: pattern.to_owned() }));
    rig.settle();
}

fn traced(arguments: &[(&str, Value<'_>)]) -> Rig {
    let mut rig = Rig::new(arguments);
    turn_on(&mut rig, 3_600_000, "");
    rig
}

fn story(rig: &mut Rig, id: &str) -> TraceResult {
    rig.settle();
    rig.try_search_trace(id, 1000, TraceCursor::default()).unwrap()
}

/// Each event with its place and its reason.
fn event_lines(rig: &mut Rig, id: &str) -> Vec<String> {
    let events = story(rig, id).events.into_iter();
    let words =
        events.map(|event| [event.kind.name(), &event.name, event.cause.map_or("", |why| why.name())].join(" "));
    words.map(|words| words.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn a_story_runs_from_the_schedule_through_a_dead_letter_and_a_replay() {
    let mut rig = traced(&to_dead(&[("x-delivery-limit", int(1))]));
    for delay_ms in [500, 100] {
        rig.publish("q", "m", &[id("1234"), ("x-schedule-id", "s".into()), ("x-opt-delivery-delay", int(delay_ms))]);
    }
    assert_eq!(story(&mut rig, "s").now[0].state, "scheduled");
    rig.wait(200);
    rig.checkpoint();
    let consumer = rig.consume("q", 1);
    let first = rig.events(consumer).remove(0);
    let second = rig.nack(consumer, &first, true).remove(0);
    rig.nack(consumer, &second, true);
    rig.replay("dead", 1);
    let third = rig.events(consumer).remove(0);
    rig.ack(consumer, &third);
    rig.wait(1000);
    rig.crash(10);
    let expected = "scheduled,rescheduled,released,enqueued q,delivered q,returned q nacked,delivered q,\
        dead_lettered q delivery_limit,enqueued dead,replayed dead,enqueued q,delivered q,acknowledged q";
    assert_eq!(event_lines(&mut rig, "1234").join(","), expected);
    let story = story(&mut rig, "s");
    let (again, last) = (&story.events[6], &story.events[12]);
    assert_eq!(
        (again.attempt, again.consumer_tag.as_deref(), last.user.as_deref()),
        (Some(2), Some("q"), Some("guest"))
    );
    assert!(story.now.is_empty());
}

#[test]
fn what_never_arrives_or_is_never_delivered_has_an_end_too() {
    let limited = [("x-max-length", int(2)), ("x-overflow", "reject-publish".into())];
    let mut rig = traced(&[limited[0], limited[1], DEDUPLICATES]);
    rig.publish("nowhere", "", &[id("lost")]);
    rig.publish("q", "", &[id("twice"), ("expiration", int(5000))]);
    for name in ["twice", "purged", "full"] {
        rig.publish("q", "", &[id(name)]);
    }
    rig.publish("q", "", &[id("off"), ("x-schedule-id", "s".into()), ("x-opt-delivery-delay", int(9000))]);
    rig.publish("", "", &[("x-schedule-cancel", "s".into())]);
    rig.publish("dead", "", &[id("deleted")]);
    rig.checkpoint();
    rig.wait(6000);
    rig.call(0, Method::QueuePurge { queue: "q", no_wait: false });
    rig.delete_queue("dead");
    for (name, expected) in [
        ("lost", "unroutable"),
        ("twice", "enqueued q,duplicate q,dropped q expired"),
        ("purged", "enqueued q,discarded q purged"),
        ("full", "refused q maxlen"),
        ("off", "scheduled,cancelled"),
        ("deleted", "enqueued dead,discarded dead deleted"),
        ("never", ""),
    ] {
        assert_eq!(event_lines(&mut rig, name).join(","), expected, "{name}");
    }
}

#[test]
fn an_alarm_and_a_crash_are_gaps_and_a_clean_stop_is_none() {
    let mut rig = traced(&[]);
    rig.publish("q", "", &[id("a")]);
    rig.stop();
    rig.settle();
    rig.cut_power(5000);
    assert_eq!((event_lines(&mut rig, "a"), story(&mut rig, "a").gaps), (vec!["enqueued q".to_owned()], Vec::new()));
    rig.set_memory_short(true);
    rig.drain("q");
    rig.set_memory_short(false);
    rig.wait(5000);
    rig.publish("q", "", &[id("b")]);
    rig.wait(1000);
    rig.crash(5000);
    assert_eq!(
        (event_lines(&mut rig, "a").len(), story(&mut rig, "b").gaps.len(), event_lines(&mut rig, "b").len()),
        (1, 2, 1)
    );
}

#[test]
fn the_trace_says_how_far_back_it_reaches_and_leaves_nothing_when_turned_off() {
    let mut rig = Rig::new(&[]);
    turn_on(&mut rig, 5000, "^q$");
    for queue in ["q", "dead"] {
        rig.publish(queue, "", &[id("old")]);
    }
    assert_eq!(event_lines(&mut rig, "old"), ["enqueued q"]);
    rig.wait(6000);
    assert_eq!(
        (story(&mut rig, "old").reaches_back_to.0, event_lines(&mut rig, "old").len()),
        (rig.wall_ms() - 5000, 0)
    );
    rig.drain("q");
    rig.drain("dead");
    assert_eq!(event_lines(&mut rig, "old"), ["delivered q", "acknowledged q auto_ack"]);
    rig.checkpoint();
    rig.set_trace(None);
    rig.checkpoint();
    assert_eq!((rig.table_bytes(), rig.broker().hub().totals().queues), (0, 2));
}

#[test]
fn the_size_of_the_trace_is_bounded_and_then_it_reaches_less_far() {
    let mut rig = Rig::full_size(Limits::default());
    rig.hardware.check_every = 1000;
    turn_on(&mut rig, 3_600_000, "");
    let (start_ms, name) = (rig.wall_ms(), |number: u32| format!("{number:0200}"));
    for number in 0..10_000 {
        rig.send(0, ("", "q"), "", &[id(&name(number))]);
        if number % 100 == 99 {
            rig.events(0);
            rig.wait(10);
        }
    }
    assert!(rig.command(|hub, actor| hub.trace_bytes(actor.vhost)) <= 1 << 20);
    let first = story(&mut rig, &name(0));
    assert!(first.events.is_empty() && (500..700).contains(&(first.reaches_back_to.0 - start_ms)));
    assert_eq!(event_lines(&mut rig, &name(7000)), ["enqueued q"]);
}

#[test]
fn a_long_story_comes_in_pages() {
    let mut rig = traced(&[]);
    for _ in 0..5 {
        rig.fill("q", 5, &[id("many")]);
        rig.wait(600);
    }
    rig.drain("q");
    let (mut from, mut sizes) = (Some(TraceCursor::default()), Vec::new());
    while let Some(page) = from.and_then(|from| rig.try_search_trace("many", 20, from)) {
        sizes.push(page.events.len());
        from = page.next;
    }
    assert_eq!(sizes, [20, 20, 20, 15]);
}

#[test]
fn the_firehose_copies_publishes_and_deliveries_but_not_its_own() {
    let mut rig = Rig::new(&[]);
    rig.bind_queue("dead", "amq.rabbitmq.trace", "#");
    rig.command(|hub, actor| hub.set_firehose(actor.vhost, true)).unwrap();
    rig.crash(0);
    rig.publish("q", "m", &[]);
    rig.drain("q");
    let copies = rig.drain("dead");
    let key = |copy: &Event| match copy.method() {
        Method::BasicGetOk { routing_key, .. } => String::from_utf8_lossy(routing_key.0).into_owned(),
        other => panic!("{other:?}"),
    };
    assert_eq!(
        (Vec::from_iter(copies.iter().map(key)), texts(&copies)),
        (vec!["publish.".into(), "deliver.q".into()], vec!["m", "m"])
    );
    assert_eq!(copies[0].header("user"), Some("guest".into()));
}
