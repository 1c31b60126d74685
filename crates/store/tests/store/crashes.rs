//! Power cuts, kills and faults at every point, judged by the model.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use weirmq_store::fake::Flaw;

use crate::harness::{check, checkpoint, compact};
use crate::model::User;

/// Recovers and works until the steps are done or the disk fails. A full disk does not stop it.
fn work(user: &mut User, steps: usize) {
    let outcome = user.recover().and_then(|mut store| {
        for _ in 0..steps {
            if let Err(error) = user.step(&mut store)
                && !error.is_full()
            {
                return Err(error);
            }
        }
        user.verify(&store)
    });
    assert!(!outcome.as_ref().is_err_and(|error| error.is_damage()), "{outcome:?}");
}

#[test]
fn a_power_cut_at_any_operation_loses_nothing_that_was_promised() {
    for seed in 0..2 {
        for operations in 0.. {
            let mut user = User::new(seed);
            user.disk.crash_after(operations);
            work(&mut user, 60);
            if !user.disk.is_down() {
                assert!(operations > 150, "the workload is too small to mean much");
                break;
            }
            user.disk.crash();
            work(&mut user, 3);
            user.disk.crash();
            user.recover().unwrap();
        }
    }
}

fn run_with_faults(seed: u64, flaw: Option<Flaw>) {
    let (mut user, mut rng) = (User::new(seed), Rng::with_seed(!seed));
    let disk = user.disk.clone();
    disk.set_flaw(flaw);
    for _ in 0..12 {
        let longest = if rng.bool() { 15 } else { 300 };
        disk.crash_after(rng.u64(..longest));
        disk.fail_writes(if rng.u8(..4) == 0 { 0.02 } else { 0.0 });
        disk.fail_syncs(if rng.u8(..4) == 0 { 0.02 } else { 0.0 });
        disk.set_capacity((rng.u8(..4) == 0).then(|| disk.used_bytes() + rng.u64(..20_000)));
        work(&mut user, 60);
        if rng.u8(..4) == 0 { disk.revive() } else { disk.crash() }
    }
    disk.fail_writes(0.0);
    disk.fail_syncs(0.0);
    disk.set_capacity(None);
    let mut store = user.recover().unwrap();
    compact(&mut store);
    user.verify(&store).unwrap();
    assert_eq!(check(&disk).damage, []);
    checkpoint(&mut store, vec![]);
    assert_eq!(store.archive.usage().tables, 0, "a table's sections are miscounted");
}

#[test]
fn crashes_kills_faults_and_a_full_disk_in_any_mix_lose_nothing() {
    let seeds = std::env::var("WEIRMQ_STORE_SEEDS").map_or(40, |text| text.parse().unwrap());
    for seed in 0..seeds {
        assert!(catch_unwind(|| run_with_faults(seed, None)).is_ok(), "seed {seed} fails");
    }
}

#[test]
fn the_model_catches_a_removed_sync_and_an_early_delete() {
    let syncs = ["journal", "segment", "timers", "keys", "manifest.new", "manifest-log"].map(Flaw::IgnoreSync);
    for flaw in syncs.into_iter().chain([Flaw::DeleteEarly]) {
        let caught = (0..40).any(|seed| catch_unwind(AssertUnwindSafe(|| run_with_faults(seed, Some(flaw)))).is_err());
        assert!(caught, "{flaw:?} goes unnoticed");
    }
}

#[test]
fn a_long_life_without_faults_matches_the_model_after_every_step() {
    let mut user = User::new(7);
    let mut store = user.recover().unwrap();
    for _ in 0..600 {
        user.step(&mut store).unwrap();
        user.verify(&store).unwrap();
    }
    assert_eq!(check(&user.disk).damage, []);
}
