//! Three and five members, with the real driver and the real openraft, under a virtual clock and from a seed.
//!
//! The clients, the histories and the model are those of `weirmq-simulator`. `WEIRMQ_SEEDS=2000` runs more
//! histories, and `WEIRMQ_SEEDS=41..42` replays one.

mod agreement;
mod cases;
mod cluster;
mod cuts;
mod events;
mod faults;
mod garbled;
mod leases;
mod members;
mod network;
mod node;
mod process;
mod replica;
mod site;

use weirmq_simulator::{Tally, seeds};

use self::events::Event;
use self::replica::Flaw;
use self::site::Summary;

/// Each takes about 7 s in a debug build.
const QUICK_SEEDS: u64 = 4;
/// So many come to every event, and catch every flaw.
const MANY_SEEDS: u64 = 100;

fn run(seed: u64, flaw: Option<Flaw>) -> Result<Summary, String> {
    seeds::catch_panic(|| site::run(seed, flaw))
}

#[test]
fn no_history_breaks_a_promise() {
    let summaries = seeds::run_given(QUICK_SEEDS, |seed| run(seed, None));
    let clients: Tally = summaries.iter().map(|summary| &summary.clients).sum();
    let cluster: Tally<Event> = summaries.iter().map(|summary| &summary.cluster).sum();
    let longest_failover = summaries.iter().map(|summary| summary.longest_failover).max();
    println!("{clients:?}\n{cluster:?}\nThe longest timed failover took {longest_failover:?}.");
    if summaries.len() as u64 >= MANY_SEEDS {
        assert_eq!(cluster.missing(Event::ALL), [], "no history comes to these");
    }
}

#[test]
fn a_seed_gives_the_same_history_every_time() {
    assert_eq!(run(0, None), run(0, None));
}

fn is_caught(flaw: Flaw, broken: &str) -> bool {
    (0..MANY_SEEDS).any(|seed| run(seed, Some(flaw)).is_err_and(|error| error.contains(broken)))
}

#[test]
fn a_confirm_before_the_commit_is_caught() {
    assert!(is_caught(Flaw::ConfirmBeforeCommit, "is lost: Sent"));
}

#[test]
fn a_delivery_after_the_lease_is_caught() {
    assert!(is_caught(Flaw::IgnoreLease, "delivers after its lease"));
}

#[test]
fn a_checkpoint_of_an_uncommitted_batch_is_caught() {
    assert!(is_caught(Flaw::CheckpointBeforeCommit, "a checkpoint holds a batch that is not committed"));
}
