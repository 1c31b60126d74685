//! How much histories have exercised, so that one that stops reaching something is noticed.

use std::collections::BTreeMap;
use std::iter::Sum;

/// Declares an enum, and a list of its variants.
macro_rules! counters {
    ($kind:ident: $($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum $kind {
            $($name),*
        }

        impl $kind {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}
#[allow(unused_imports, reason = "the cluster's simulator uses it")]
pub(crate) use counters;

counters! {
    Counter:
    Confirmed, Refused, Returned, Cancelled, Resent, Blocked, Bursts, Interleaved, MemoryWaits, AcksBehindHeld,
    Delivered, Redelivered, DeadLettered, Replayed, Fetched, CommittedAcks, MixedCommits, ReadLate,
    TurnsCompared, Deferred, HeldBack, KeysPaused, StreamDeliveries, Ticks, MissedTicks, TracedDeliveries, WholeStories,
    Crashes, CleanStops, FailedSyncs, ClaimedSyncs, Rests, Steps, CheckpointsInSweeps, CrashesInSweeps,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tally<C = Counter>(BTreeMap<C, u64>);

impl<C> Default for Tally<C> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<C: Copy + Ord> Tally<C> {
    pub(crate) fn add(&mut self, counter: C, count: u64) {
        *self.0.entry(counter).or_default() += count;
    }

    /// Those that have never happened.
    pub(crate) fn missing(&self, counters: &[C]) -> Vec<C> {
        counters.iter().copied().filter(|counter| self.0.get(counter).is_none_or(|count| *count == 0)).collect()
    }
}

impl<'a, C: Copy + Ord> Sum<&'a Self> for Tally<C> {
    fn sum<I: Iterator<Item = &'a Self>>(tallies: I) -> Self {
        let mut total = Self::default();
        for (counter, count) in tallies.flat_map(|tally| &tally.0) {
            total.add(*counter, *count);
        }
        total
    }
}
