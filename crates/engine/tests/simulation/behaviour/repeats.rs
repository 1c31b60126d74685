//! Schedules that repeat, and what a cancellation is told.

use super::*;

const ID: (&str, Value<'_>) = ("x-schedule-id", Value::Text(b"job"));
const EVERY: (&str, Value<'_>) = ("x-schedule-every", Value::I64(1000));
const HOUR_MS: u64 = 3_600_000;

/// Each tick's due time from `start_ms`, and how many it stands for.
fn ticks(rig: &mut Rig, start_ms: u64) -> Vec<(u64, i64)> {
    let number = |tick: &Event, name| tick.header(name).and_then(|value| value.as_integer());
    let due_ms = |tick: &Event| number(tick, "x-schedule-due").unwrap() as u64 - start_ms;
    rig.drain("q").iter().map(|tick| (due_ms(tick), number(tick, "x-schedule-missed").unwrap_or(1))).collect()
}

/// What a cancellation is returned with.
fn cancel(rig: &mut Rig, id: &str) -> Option<String> {
    rig.send(0, ("", ""), "", &[("x-schedule-cancel", id.into())]);
    rig.events(0)[0].header("x-schedule-outcome").map(|outcome| outcome.as_str().unwrap().to_owned())
}

#[test]
fn ticks_do_not_drift_and_those_of_an_outage_come_as_one() {
    let mut rig = Rig::new(&[]);
    let start_ms = rig.wall_ms() + 1;
    rig.publish("q", "m", &[ID, EVERY, ("x-schedule-until", int(start_ms as i64 + 12_000))]);
    rig.wait(2500);
    rig.checkpoint();
    rig.crash(7000);
    rig.wait(60_000);
    assert_eq!(ticks(&mut rig, start_ms), [(1000, 1), (2000, 1), (9000, 7), (10_000, 1), (11_000, 1), (12_000, 1)]);
    assert_eq!(cancel(&mut rig, "job").as_deref(), Some("released"));
}

#[test]
fn a_tick_has_none_of_the_rules_headers_and_passes_deduplication() {
    let mut rig = Rig::new(&[DEDUPLICATES]);
    let rule = [("x-schedule-cron", "*/2 * * * * *".into()), ("x-schedule-timezone", "Asia/Tokyo".into())];
    rig.publish("q", "m", &[ID, rule[0], rule[1], ("x-deduplication-header", int(7))]);
    rig.wait(6000);
    let ticks = rig.drain("q");
    assert_eq!(ticks.len(), 3);
    assert!(rule.iter().all(|(name, _)| ticks[0].header(name).is_none()) && ticks[0].header(ID.0).is_some());
}

#[test]
fn the_same_rule_again_keeps_its_time_and_another_starts_afresh() {
    let mut rig = Rig::new(&[]);
    let start_ms = rig.wall_ms() + 1;
    rig.publish("q", "old", &[ID, EVERY]);
    rig.wait(600);
    rig.checkpoint();
    rig.publish("q", "new", &[ID, EVERY]);
    rig.wait(500);
    assert_eq!(texts(&rig.drain("q")), ["new"]);
    rig.publish("q", "slow", &[ID, ("x-schedule-every", int(5000))]);
    rig.wait(6000);
    assert_eq!(ticks(&mut rig, start_ms), [(6100, 1)]);
}

#[test]
fn a_tick_that_is_published_again_leaves_its_rule_alone() {
    let mut rig = Rig::new(&[]);
    rig.publish("q", "m", &[ID, EVERY]);
    assert_eq!(rig.publish("dead", "failed", &[ID, ("x-schedule-due", int(5))]), ["basic.ack"]);
    rig.wait(1500);
    assert_eq!((rig.depth("q").ready, rig.depth("dead").ready), (1, 1));
}

#[test]
fn a_rule_that_is_overdue_after_an_outage_can_be_cancelled() {
    let mut rig = Rig::new(&[]);
    rig.publish("q", "m", &[ID, ("x-schedule-every", int(HOUR_MS as i64))]);
    rig.checkpoint();
    rig.crash(100 * HOUR_MS);
    assert_eq!([cancel(&mut rig, "job"), cancel(&mut rig, "job")], [None, Some("cancelled".to_owned())]);
}

#[test]
fn a_returned_cancellation_says_why_for_an_hour() {
    let mut rig = Rig::new(&[]);
    let schedule = |rig: &mut Rig, id: &str, delay_ms| {
        rig.publish("q", id, &[("x-schedule-id", id.into()), ("x-opt-delivery-delay", int(delay_ms))]);
    };
    for (id, delay_ms) in [("fired", 100), ("cancelled", 200), ("purged", 300)] {
        schedule(&mut rig, id, delay_ms);
    }
    assert_eq!(cancel(&mut rig, "cancelled"), None);
    rig.wait(150);
    rig.command(|hub, actor| hub.purge_scheduled(actor, "")).unwrap();
    schedule(&mut rig, "at once", 0);
    for is_checkpointed in [false, true] {
        if is_checkpointed {
            rig.checkpoint();
        }
        rig.crash(HOUR_MS / 2);
        let outcomes = ["fired", "at once", "cancelled", "purged", "never"].map(|id| cancel(&mut rig, id).unwrap());
        assert_eq!(outcomes, ["released", "released", "cancelled", "cancelled", "unknown"]);
    }
    rig.crash(HOUR_MS);
    assert_eq!(cancel(&mut rig, "fired").as_deref(), Some("unknown"));
}

#[test]
fn bad_rules_are_refused_by_name() {
    let cron = |expression: &'static str| ("x-schedule-cron", expression.into());
    for (headers, problem) in [
        (vec![EVERY], "needs x-schedule-id"),
        (vec![ID, ("x-schedule-every", int(999))], "x-schedule-every must be at least 1000"),
        (vec![ID, EVERY, cron("* * * * *")], "cannot be combined"),
        (vec![ID, cron("* * * *")], "x-schedule-cron must be"),
        (vec![ID, cron("0 0 0 1 1 * 2030")], "x-schedule-cron must be"),
        (vec![ID, cron("*/0 é * * *")], "x-schedule-cron must be"),
        (vec![ID, cron("0 9 30 2 *")], "never fires"),
        (vec![ID, EVERY, ("x-schedule-until", int(5))], "never fires before x-schedule-until"),
        (vec![ID, cron("* * * * *"), ("x-schedule-timezone", "Mars/Olympus".into())], "x-schedule-timezone"),
    ] {
        let mut rig = Rig::new(&[]);
        rig.send(0, ("", "q"), "", &headers);
        let events = rig.events(0);
        assert!(refusal(&events).contains(problem), "{}", refusal(&events));
    }
}
