//! Streams: offsets, where readers begin, retention, and replays that copy.

use weirmq_core::JobRequest;

use super::*;

const STREAM: (&str, Value<'_>) = ("x-queue-type", Value::Text(b"stream"));

/// A new client that reads `q`.
fn read(rig: &mut Rig, start: Value<'_>, prefetch: u16) -> usize {
    let client = rig.connect();
    rig.clients[client].set_prefetch(prefetch, false);
    rig.clients[client].subscribe_with("q", "reader", false, table(&[("x-stream-offset", start)]).as_table());
    rig.settle();
    rig.clients[client].events.pop_front();
    client
}

fn offsets(events: &[Event]) -> Vec<i64> {
    events.iter().map(|event| event.header("x-stream-offset").unwrap().as_integer().unwrap()).collect()
}

#[test]
fn nothing_is_read_before_its_sync_and_a_crash_leaves_no_gap() {
    let mut rig = Rig::new(&[STREAM]);
    rig.fill("q", 2, &[("expiration", int(1))]);
    let reader = read(&mut rig, "next".into(), 10);
    rig.clients[reader].publish(("", "q"), false, Properties::default(), b"lost");
    rig.run_with(&[]);
    assert!(rig.clients[reader].events.is_empty());
    for is_checkpointed in [false, true, false] {
        rig.cut_power(10);
        rig.fill("q", 1, &[]);
        if is_checkpointed {
            rig.checkpoint();
        }
    }
    let reader = read(&mut rig, "first".into(), 10);
    assert_eq!(offsets(&rig.events(reader)), [0, 1, 2, 3, 4]);
}

#[test]
fn a_reader_finds_its_start_time_in_few_reads() {
    let mut rig = Rig::new(&[STREAM]);
    let start_s = rig.wall_ms() / 1000;
    for _ in 0..40 {
        rig.fill("q", 100, &[]);
        rig.wait(1000);
    }
    rig.checkpoint();
    for (start, first) in [(Value::Timestamp(start_s + 7), 700), ("3s".into(), 3700), (Value::Timestamp(0), 0)] {
        let before = rig.activity.reads;
        let reader = read(&mut rig, start, 1);
        assert_eq!(offsets(&rig.events(reader)), [first]);
        assert!(rig.activity.reads - before <= 16, "{} reads", rig.activity.reads - before);
    }
}

#[test]
fn a_policy_drops_a_long_stretch_exactly_and_without_reading_it() {
    for (policy, kept) in [(("max-length-bytes", int(100 * 25 + 7)), 25), (("max-age", "3s".into()), 1000)] {
        let mut rig = Rig::new(&[STREAM]);
        for _ in 0..10 {
            for _ in 0..500 {
                rig.send(0, ("", "q"), &"x".repeat(100), &[]);
            }
            rig.events(0);
            rig.wait(1100);
        }
        rig.checkpoint();
        rig.crash(0);
        let before = rig.activity.reads;
        rig.set_policy(Subject::Queue, "q", table(&[policy]));
        rig.settle();
        assert!(rig.activity.reads - before <= 4, "{} reads", rig.activity.reads - before);
        rig.crash(0);
        assert_eq!((rig.depth("q").ready, rig.depth("q").waiting_bytes), (kept, kept * 100));
        let reader = read(&mut rig, int(3), 1);
        assert_eq!(offsets(&rig.events(reader)), [5000 - kept as i64]);
    }
}

#[test]
fn a_stream_that_has_expired_frees_its_disk_and_keeps_counting() {
    let mut rig = Rig::new(&[STREAM, ("x-max-age", "1s".into())]);
    rig.fill("q", 300, &[]);
    rig.checkpoint();
    rig.wait(1500);
    rig.checkpoint();
    assert_eq!(rig.table_bytes(), 0);
    rig.crash(0);
    rig.fill("q", 1, &[]);
    assert_eq!(rig.queue("q").unwrap().offsets(), 300..301);
}

#[test]
fn a_hundred_readers_in_different_places_all_come_to_the_end() {
    let mut rig = Rig::new(&[STREAM]);
    rig.fill("q", 1000, &[]);
    rig.checkpoint();
    let readers = Vec::from_iter((0..100).map(|number| (number * 10, read(&mut rig, int(number * 10), 1))));
    let first = Vec::from_iter(readers.iter().map(|(_, reader)| rig.events(*reader).remove(0)));
    for ((start, reader), mut last) in readers.into_iter().zip(first).step_by(33) {
        for offset in start + 1..1000 {
            last = rig.ack(reader, &last).remove(0);
            assert_eq!(last.text(), offset.to_string());
        }
    }
    let crowd = Vec::from_iter((0..100).map(|_| rig.connect()));
    for (number, reader) in crowd.iter().enumerate() {
        let arguments = table(&[("x-stream-offset", int(900 + number as i64 / 2))]);
        rig.clients[*reader].set_prefetch(1000, false);
        rig.clients[*reader].subscribe_with("q", "reader", false, arguments.as_table());
    }
    for (number, reader) in crowd.into_iter().enumerate() {
        assert!(offsets(&rig.events(reader)[1..]).into_iter().eq(900 + number as i64 / 2..1000));
    }
}

#[test]
fn a_replay_copies_a_range_and_a_discard_is_refused() {
    let mut rig = Rig::new(&[STREAM]);
    rig.fill("q", 200, &[]);
    rig.checkpoint();
    let request = JobRequest { to: Some("dead".to_owned()), offsets: Some(150..153), ..rig.replay_request("q") };
    rig.start_job(request).unwrap();
    rig.settle();
    assert_eq!((texts(&rig.drain("dead")), rig.depth("q").ready), (vec!["150", "151", "152"], 200));
    let discard = JobRequest { replays: false, ..rig.replay_request("q") };
    assert!(rig.start_job(discard).unwrap_err().text.contains("not supported by stream queues"));
}

#[test]
fn an_age_means_nothing_to_another_queue() {
    let mut rig = Rig::new(&[("x-max-age", "soon".into())]);
    rig.declare("q", &[]);
    let events = rig.try_declare("bad", &[STREAM, ("x-max-age", "soon".into())]);
    assert!(refusal(&events).contains("'x-max-age'"));
}
