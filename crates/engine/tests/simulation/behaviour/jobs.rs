//! Replays and discards, which the broker carries out in the background.

use weirmq_core::{ConfirmError, JobId, JobReport, JobRequest, JobState};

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

#[test]
fn a_job_keeps_to_its_rate_and_to_the_order_of_its_queue() {
    let (mut rig, _) = replaying();
    rig.wait(950);
    for second in 1..10 {
        assert_eq!((rig.depth("q").ready, report(&rig).state), (10 * second, JobState::Running));
        rig.wait(1000);
    }
    assert_eq!((report(&rig).moved, report(&rig).state), (LETTERS as u64, JobState::Done));
    assert!(numbers(&rig.drain("q")).into_iter().eq(0..LETTERS));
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
    let (moved, left) = (numbers(&rig.drain("q")), numbers(&rig.drain("dead")));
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

fn preview_discard(rig: &mut Rig, filter: fn(usize) -> bool) -> JobId {
    let request = JobRequest {
        replays: false,
        dry_run: true,
        takes_kept: true,
        filter: Box::new(move |found, _| filter(str::from_utf8(found.seen.message.body()).unwrap().parse().unwrap())),
        ..rig.replay_request("q")
    };
    rig.start_job(request).unwrap()
}

#[test]
fn a_confirmed_job_takes_the_scattered_messages_of_its_preview_from_disk_and_no_later_ones() {
    let mut rig = Rig::new(&[]);
    rig.fill("q", 3000, &[]);
    rig.checkpoint();
    let preview = preview_discard(&mut rig, |number| number % 3 > 0);
    assert_eq!(rig.confirm_job(preview), Err(ConfirmError::Running));
    rig.settle();
    rig.fill("q", 3, &[]);
    let job = rig.confirm_job(preview).unwrap();
    rig.settle();
    assert_eq!((rig.confirm_job(preview), report(&rig).moved), (Ok(job), 2000));
    rig.cut_power(0);
    assert!(numbers(&rig.drain("q")).into_iter().eq((0..3000).step_by(3).chain(0..3)));
}

#[test]
fn a_preview_expires_after_ten_minutes() {
    let mut rig = Rig::new(&[]);
    rig.fill("q", 2, &[]);
    let previews = [preview_discard(&mut rig, |number| number == 0), preview_discard(&mut rig, |number| number == 1)];
    rig.settle();
    rig.wait(599_000);
    rig.confirm_job(previews[0]).unwrap();
    rig.wait(2000);
    assert_eq!((rig.confirm_job(previews[1]), numbers(&rig.drain("q"))), (Err(ConfirmError::Expired), vec![1]));
}

#[test]
fn kept_dead_letters_can_be_discarded_from_anywhere_in_their_line_and_the_others_still_leave() {
    for crashes in [false, true] {
        let keeping = [("x-dead-letter-strategy", "at-least-once".into()), ("x-message-ttl", int(10))];
        let mut rig = Rig::new(&dead_letters_to("later", &keeping));
        rig.fill("q", 2000, &[]);
        rig.wait(100);
        rig.checkpoint();
        assert_eq!(rig.queue("q").unwrap().kept_count(), 2000);
        let preview = preview_discard(&mut rig, |number| number % 2 == 0);
        rig.settle();
        rig.confirm_job(preview).unwrap();
        rig.settle();
        if crashes {
            rig.cut_power(0);
        }
        rig.declare("later", &[]);
        assert!(numbers(&rig.drain("later")).into_iter().eq((1..2000).step_by(2)));
    }
}

#[test]
fn a_queue_remembers_its_first_consumer_and_a_new_one_of_its_name_does_not() {
    for checkpoints in [false, true] {
        let mut rig = Rig::new(&[]);
        rig.consume("q", 0);
        rig.want_sync();
        rig.settle();
        if checkpoints {
            rig.checkpoint();
        }
        rig.cut_power(0);
        assert!(rig.queue("q").unwrap().has_had_consumer());
        rig.delete_queue("q");
        rig.declare("q", &[]);
        rig.checkpoint();
        rig.cut_power(0);
        assert!(!rig.queue("q").unwrap().has_had_consumer());
    }
}
