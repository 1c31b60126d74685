//! Random clients, topologies and faults, checked against a plain model.
//!
//! `WEIRMQ_SEEDS=10000` runs more histories, and `WEIRMQ_SEEDS=41..42` replays one.

mod crowd;
mod single;

use fastrand::Rng;
use weirmq_core::settings::SETTINGS;
use weirmq_simulator::{Counter, Plan, Tally, seeds};
use weirmq_store::fake::Flaw;

const QUICK_SEEDS: u64 = 120;
/// One seed in so many is that of a crowd.
const CROWD_EVERY: u64 = 50;

fn run(seed: u64, flaw: Option<Flaw>) -> Result<Tally, String> {
    let is_crowd = seed % CROWD_EVERY == CROWD_EVERY - 1;
    seeds::catch_panic(|| if is_crowd { crowd::run(seed) } else { single::run(seed, Plan::draw, flaw) })
}

#[test]
fn no_history_breaks_a_promise() {
    let tallies = seeds::run_given(QUICK_SEEDS, |seed| run(seed, None));
    let totals: Tally = tallies.iter().sum();
    println!("{totals:?}");
    if tallies.len() as u64 >= QUICK_SEEDS {
        assert_eq!(totals.missing(Counter::ALL), [], "no history comes to these");
    }
}

#[test]
fn a_publisher_that_waits_for_memory_does_not_wait_for_a_lazy_sync() {
    assert_eq!(single::run(1222, Plan::draw_without_features, None).err(), None);
}

#[test]
fn events_that_a_crash_takes_are_within_a_gap() {
    assert_eq!(run(787, None).err(), None);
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
