//! Random clients, topologies and faults, checked against a plain model.
//!
//! `WEIRMQ_SEEDS=10000` runs more histories, and `WEIRMQ_SEEDS=41..42` replays one.

mod crowd;
mod history;
mod model;
mod plan;
mod tally;

use std::ops::Range;
use std::sync::Mutex;
use std::{panic, thread};

use fastrand::Rng;
use weirmq_core::settings::SETTINGS;
use weirmq_store::fake::Flaw;

use self::plan::Plan;
use self::tally::Tally;

const QUICK_SEEDS: u64 = 120;
/// One seed in so many is that of a crowd.
const CROWD_EVERY: u64 = 50;

/// A panic counts as a broken promise, so that it too is reported with its seed.
fn run(seed: u64, flaw: Option<Flaw>) -> Result<Tally, String> {
    let is_crowd = seed % CROWD_EVERY == CROWD_EVERY - 1;
    panic::catch_unwind(|| if is_crowd { crowd::run(seed) } else { history::run(seed, flaw) }).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("panic: {}", text.unwrap_or("no message")))
    })
}

/// The outcome of each seed, in their order.
fn run_on_all_cores(seeds: Range<u64>) -> Vec<(u64, Result<Tally, String>)> {
    let (seeds, outcomes) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next_seed = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let outcome = run(seed, None);
                    outcomes.lock().unwrap().push((seed, outcome));
                }
            });
        }
    });
    let mut outcomes = outcomes.into_inner().unwrap();
    outcomes.sort_by_key(|(seed, _)| *seed);
    outcomes
}

#[test]
fn no_history_breaks_a_promise() {
    let given = std::env::var("WEIRMQ_SEEDS").unwrap_or(QUICK_SEEDS.to_string());
    let (first, end) = given.split_once("..").unwrap_or(("0", &given));
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let (mut totals, mut failures) = (Tally::default(), Vec::new());
    for (seed, outcome) in run_on_all_cores(seeds.clone()) {
        match outcome {
            Ok(tally) => totals += tally,
            Err(broken) => failures.push(format!("seed {seed}: {broken}")),
        }
    }
    println!("{totals:?}");
    assert!(failures.is_empty(), "{} of the seeds {seeds:?} fail:\n{}", failures.len(), failures.join("\n"));
    if seeds.end - seeds.start >= QUICK_SEEDS {
        assert_eq!(totals.missing(), [], "no history comes to these");
    }
}

#[test]
fn every_row_of_the_settings_table_is_drawn() {
    let plans: Vec<Plan> = (0..QUICK_SEEDS).map(|seed| Plan::draw(&mut Rng::with_seed(seed))).collect();
    let missing: Vec<_> = SETTINGS.iter().filter(|row| !plans.iter().any(|plan| plan.gives(row))).collect();
    assert!(missing.is_empty(), "no history has {missing:?}");
}

#[test]
fn a_seed_gives_the_same_history_every_time() {
    for seed in 0..4 {
        assert_eq!(run(seed, None), run(seed, None), "seed {seed}");
    }
}

fn is_caught(flaw: Flaw) -> bool {
    (0..QUICK_SEEDS).any(|seed| run(seed, Some(flaw)).is_err())
}

#[test]
fn a_removed_sync_is_caught() {
    for file in ["journal", "segment", "timers", "keys", "manifest"] {
        assert!(is_caught(Flaw::IgnoreSync(file)), "{file}");
    }
}

#[test]
fn a_delete_before_the_manifests_rename_is_caught() {
    assert!(is_caught(Flaw::DeleteEarly));
}
