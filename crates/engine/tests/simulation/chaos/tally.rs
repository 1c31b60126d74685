//! How much histories have exercised, so that one that stops reaching something is noticed.

use std::collections::BTreeMap;
use std::ops::AddAssign;

macro_rules! counters {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) enum Counter {
            $($name),*
        }

        const COUNTERS: &[Counter] = &[$(Counter::$name),*];
    };
}

counters! {
    Confirmed, Refused, Returned, Cancelled, Resent, Blocked, Bursts, Interleaved, MemoryWaits, AcksBehindHeld,
    Delivered, Redelivered, DeadLettered, Replayed, Fetched, CommittedAcks, MixedCommits, ReadLate,
    Crashes, CleanStops, FailedSyncs, ClaimedSyncs, Rests, Steps, CheckpointsInSweeps, CrashesInSweeps,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Tally(BTreeMap<Counter, u64>);

impl Tally {
    pub(super) fn add(&mut self, counter: Counter, count: u64) {
        *self.0.entry(counter).or_default() += count;
    }

    /// What has never happened.
    pub(super) fn missing(&self) -> Vec<Counter> {
        COUNTERS.iter().copied().filter(|counter| self.0.get(counter).is_none_or(|count| *count == 0)).collect()
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        for (counter, count) in other.0 {
            self.add(counter, count);
        }
    }
}
