//! Replays and discards, which the broker carries out in the background.

use weirmq_core::{JobId, JobReport, JobRequest, JobState};

use super::*;

const LETTERS: usize = 100;

/// Begins to replay the letters that have died in `q`, ten each second.
fn replaying() -> (Rig, JobId) {
    let mut rig = Rig::new(&to_dead(&[]));
    rig.fill("q", LETTERS, &[]);
    let consumer = rig.consume("q", 0);
    rig.call(consumer, Method::BasicNack { delivery_tag: LETTERS as u64, multiple: true, requeue: false });
    rig.disconnect(consumer);
    rig.checkpoint();
    let request = JobRequest { rate: Some(10.0), ..rig.replay_request("dead") };
    let job = rig.start_job(request).unwrap();
    (rig, job)
}

fn report(rig: &Rig) -> &JobReport {
    rig.broker().jobs().next().unwrap()
}

fn numbers(rig: &mut Rig, queue: &str) -> Vec<usize> {
    rig.drain(queue).iter().map(|event| event.text().parse().unwrap()).collect()
}

#[test]
fn a_job_keeps_to_its_rate_and_to_the_order_of_its_queue() {
    let (mut rig, _) = replaying();
    rig.wait(950);
    for second in 1..10 {
        assert_eq!((rig.depth("q").ready, report(&rig).state), (10 * second, JobState::Running));
        rig.wait(1000);
    }
    assert_eq!((report(&rig).moved, report(&rig).state), (LETTERS as u64, JobState::Done));
    assert!(numbers(&mut rig, "q").into_iter().eq(0..LETTERS));
}

#[test]
fn a_cancelled_job_moves_nothing_more() {
    let (mut rig, job) = replaying();
    rig.wait(950);
    rig.cancel_job(job);
    rig.wait(20_000);
    assert_eq!((report(&rig).moved, report(&rig).state), (10, JobState::Cancelled));
    assert_eq!((rig.depth("q").ready, rig.depth("dead").ready), (10, LETTERS as u64 - 10));
}

#[test]
fn a_crash_ends_a_job_and_leaves_each_message_in_just_one_queue() {
    let (mut rig, _) = replaying();
    rig.wait(950);
    rig.want_sync();
    rig.settle();
    for _ in 0..5 {
        rig.pass(Duration::from_millis(100));
        rig.run_with(&[Worker::FirstReader]);
    }
    assert_eq!(rig.depth("q").ready, 15);
    rig.cut_power(0);
    rig.wait(20_000);
    let (moved, left) = (numbers(&mut rig, "q"), numbers(&mut rig, "dead"));
    assert_eq!((moved.len(), rig.broker().jobs().count()), (10, 0));
    assert!(moved.into_iter().chain(left).eq(0..LETTERS));
}

#[test]
fn a_job_is_done_only_when_its_moves_are_synced() {
    let mut rig = Rig::new(&[]);
    rig.fill("q", 3, &[]);
    rig.discard("q", 3);
    rig.run_with(&[]);
    assert_eq!((report(&rig).moved, report(&rig).state), (3, JobState::Running));
    rig.settle();
    assert_eq!(report(&rig).state, JobState::Done);
}
