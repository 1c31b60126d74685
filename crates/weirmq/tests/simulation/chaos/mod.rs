//! Random clients, topologies and faults, checked against a plain model.
//!
//! `WEIRMQ_SEEDS=10000` runs more histories, and `WEIRMQ_SEEDS=41..42` replays one.

mod history;
mod model;
mod plan;

use weirmq_store::fake::Flaw;

const QUICK_SEEDS: u64 = 120;

#[test]
fn no_history_breaks_a_promise() {
    let seeds = std::env::var("WEIRMQ_SEEDS").unwrap_or(QUICK_SEEDS.to_string());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let mut totals = model::Tally::default();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        totals += history::run(seed, None).unwrap_or_else(|broken| panic!("seed {seed}: {broken}"));
    }
    println!("{totals:?}");
    assert!(totals.confirmed > 0 && totals.delivered > 0, "{totals:?}");
}

#[test]
fn a_seed_gives_the_same_history_every_time() {
    assert_eq!(history::run(7, None), history::run(7, None));
}

fn is_caught(flaw: Flaw) -> bool {
    (0..QUICK_SEEDS).any(|seed| history::run(seed, Some(flaw)).is_err())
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
