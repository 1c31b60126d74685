//! What the records say of a queue, and what they cost, on a clock that the tests turn.

use std::collections::BTreeSet;

use serde_json::json;
use weirmq_core::Timestamp;

use super::rounds::RoundPlanner;
use super::*;

const ID: QueueId = QueueId(1);

fn second(count: u64) -> Uptime {
    Uptime(count * 1_000_000_000)
}

fn holding(messages: u64) -> Reading {
    let counts = Counts { published: messages, ..Counts::default() };
    Reading { counts, ready: messages, oldest: Some(Timestamp(1_800_000_000_000)), ..Reading::default() }
}

/// A round in each second. `messages` says what it finds in the queue, if it reads it.
fn watch(seconds: u64, messages: impl Fn(u64) -> Option<u64>) -> Monitor {
    let mut records = Records::default();
    for now in 1..=seconds {
        if let Some(messages) = messages(now) {
            records.record_queue(second(now), ID, &holding(messages));
        }
        records.end_round(second(now));
    }
    Monitor(Mutex::new(records))
}

#[test]
fn a_quiet_queue_is_stored_once_however_long_it_is_watched() {
    for seconds in [1, 7, 130, 1300] {
        let records = watch(seconds, |_| Some(1)).0.into_inner();
        let watched = &records.queues[&ID];
        assert_eq!((watched.recent.changes().count(), watched.history.stored_points()), (1, [1; 3]));
    }
}

#[test]
fn only_a_queue_that_has_changed_lately_is_busy() {
    let mut records = Records::default();
    let busy = [1, 1, 1, 1, 2].into_iter().zip(10..).map(|(messages, now)| {
        let is_busy = records.record_queue(second(now), ID, &holding(messages));
        records.end_round(second(now));
        is_busy
    });
    assert_eq!(busy.collect::<Vec<_>>(), [true, true, false, false, true]);
}

#[test]
fn quiet_queues_take_turns_and_busy_ones_are_read_in_every_round() {
    for (count, rounds) in [(10_000, 1), (100_000, 16), (1_000_000, 128)] {
        let (all, mut planner) = ((0..count).map(QueueId).collect::<Vec<_>>(), RoundPlanner::default());
        let mut round = || {
            let mut chosen = all.clone();
            planner.choose(&mut chosen);
            planner.busy.push(ID);
            assert_eq!(planner.end_round(), all.len());
            chosen
        };
        assert_eq!(round(), all);
        let mut read = BTreeSet::new();
        for _ in 0..rounds.min(32) {
            let chosen = round();
            assert!(chosen.len() <= 10_001 && chosen.contains(&ID));
            read.extend(chosen);
        }
        assert!(rounds > 32 || read.len() == all.len());
    }
}

#[test]
fn a_rate_is_not_inflated_by_rounds_that_left_the_queue_out() {
    // Ten messages a second from second 20 on, which no round sees before second 40.
    let messages = |now: u64| 10 * now.saturating_sub(20);
    for now in [30, 40, 42, 50] {
        let monitor = watch(now, |now| (now <= 20 || now >= 40).then(|| messages(now)));
        assert_eq!(monitor.queue_before(ID, second(now)).rate(messages(now), |then| then.ready), 10.0, "{now}");
    }
}

#[test]
fn a_history_has_each_steps_depth_and_rate() {
    let monitor = watch(26, |now| Some(10 * now.clamp(7, 17) - 70));
    let now = Now { wall: Timestamp(1_800_000_026_000), uptime: second(26) };
    let chart = monitor.history(&[(ID, true)], Duration::from_secs(60), now);
    assert_eq!(chart["messages_ready"], json!([0.0, 30.0, 80.0, 100.0, 100.0]));
    assert_eq!(chart["publish_rate"], json!([0.0, 6.0, 10.0, 4.0, 0.0]));
}

#[test]
fn counters_that_a_round_has_not_seen_are_dropped_a_few_at_a_time() {
    let (mut records, counter) = (Records::default(), |id| Counter::Exchange(ExchangeId(id)));
    for id in 0..5 {
        records.record_counter(second(1 + id % 2), counter(id), Counts::default());
    }
    let last = records.forget_counters(second(2), None, 3);
    assert!(last == Some(counter(2)) && records.counters.len() == 3);
    records.forget_counters(second(2), last, 3);
    assert!(records.counters.into_keys().eq([counter(1), counter(3)]));
}

#[test]
fn capacity_is_the_share_of_the_readings_with_consumers_in_which_one_was_free() {
    let reading = |consumers, has_free_consumer| Reading { consumers, has_free_consumer, ..Reading::default() };
    let mut records = Records::default();
    for (now, (consumers, is_free)) in (1..).zip([(0, false), (1, true), (1, false), (1, false)]) {
        records.record_queue(second(now), ID, &reading(consumers, is_free));
        records.end_round(second(now));
    }
    let monitor = Monitor(Mutex::new(records));
    let capacity = |consumers, is_free| monitor.consumer_capacity(ID, &reading(consumers, is_free));
    assert_eq!([capacity(1, false), capacity(1, true), capacity(0, false)], [0.25, 0.5, 0.0]);
}
