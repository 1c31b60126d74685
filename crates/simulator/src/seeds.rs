//! Running many seeds.

use std::panic::{self, UnwindSafe};
use std::sync::Mutex;
use std::thread;

/// A panic counts as a broken promise, so that it too is reported with its seed.
pub fn catch_panic<T>(run: impl FnOnce() -> Result<T, String> + UnwindSafe) -> Result<T, String> {
    panic::catch_unwind(run).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("panic: {}", text.unwrap_or("no message")))
    })
}

/// Runs the seeds that `WEIRMQ_SEEDS` gives, or else the first few, on all cores. Panics if any fails.
pub fn run_given<T: Send>(quick_seeds: u64, run: impl Fn(u64) -> Result<T, String> + Sync) -> Vec<T> {
    let given = std::env::var("WEIRMQ_SEEDS").unwrap_or(quick_seeds.to_string());
    let (first, end) = given.split_once("..").unwrap_or(("0", &given));
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let (left, outcomes) = (Mutex::new(seeds.clone()), Mutex::new(Vec::new()));
    let next_seed = || left.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let outcome = run(seed);
                    if let Err(broken) = &outcome {
                        // At once, since a long run may be cut short.
                        eprintln!("seed {seed}: {broken}");
                    }
                    outcomes.lock().unwrap().push((seed, outcome));
                }
            });
        }
    });
    let mut outcomes = outcomes.into_inner().unwrap();
    outcomes.sort_by_key(|(seed, _)| *seed);
    let failed: Vec<_> = outcomes.iter().filter(|(_, outcome)| outcome.is_err()).map(|(seed, _)| seed).collect();
    assert!(failed.is_empty(), "of the seeds {seeds:?}, these fail: {failed:?}");
    outcomes.into_iter().flat_map(|(_, outcome)| outcome).collect()
}
