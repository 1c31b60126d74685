//! How much histories have exercised, so that one that stops reaching something is noticed.

use std::collections::BTreeMap;
use std::iter::Sum;

/// Declares an enum, and a list of its variants.
#[macro_export]
macro_rules! counters {
    ($(#[$doc:meta])* $visibility:vis enum $kind:ident { $($(#[$name_doc:meta])* $name:ident),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        $visibility enum $kind {
            $($(#[$name_doc])* $name),*
        }

        impl $kind {
            /// Every variant.
            $visibility const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

counters! {
    /// What the histories count.
    pub enum Counter {
        /// Messages that were confirmed or committed.
        Confirmed,
        /// Messages that were nacked.
        Refused,
        /// Unroutable messages that came back.
        Returned,
        /// Scheduled messages that were cancelled or replaced in time.
        Cancelled,
        /// Messages that were sent again for want of an answer.
        Resent,
        /// Publishers that got `connection.blocked`.
        Blocked,
        /// Deep windows of messages to the wide fanout.
        Bursts,
        /// Messages whose frames were mixed with those of another channel.
        Interleaved,
        /// Times that somebody was found waiting for the memory budget.
        MemoryWaits,
        /// Settlements that were to follow a publish during an alarm.
        AcksBehindHeld,
        /// Deliveries from queues.
        Delivered,
        /// Deliveries with the `redelivered` flag.
        Redelivered,
        /// Deliveries from dead-letter queues.
        DeadLettered,
        /// Deliveries of replayed messages.
        Replayed,
        /// Deliveries by `basic.get`.
        Fetched,
        /// Acks in committed transactions.
        CommittedAcks,
        /// Commits that both acknowledged and published.
        MixedCommits,
        /// Deliveries that may have waited for their socket.
        ReadLate,
        /// Turns in fair queues that were checked against a waiting key.
        TurnsCompared,
        /// Requests for a Retry-After.
        Deferred,
        /// Deliveries from a queue or key that a Retry-After had held.
        HeldBack,
        /// Pauses of fairness keys.
        KeysPaused,
        /// Deliveries from the stream.
        StreamDeliveries,
        /// Deliveries of a rule's ticks.
        Ticks,
        /// Ticks that a later one stood for.
        MissedTicks,
        /// Deliveries that were found in the trace.
        TracedDeliveries,
        /// Ids whose trace had no gap.
        WholeStories,
        /// Engines that ended without a clean stop or a failure.
        Crashes,
        /// Engines that stopped with everything synced.
        CleanStops,
        /// Engines that failed on an error of the disk.
        FailedSyncs,
        /// Syncs that a connection's task did itself.
        ClaimedSyncs,
        /// Times that the faults were ended and the broker caught up.
        Rests,
        /// Steps of workers and connections.
        Steps,
        /// Checkpoints that were asked for during a sweep.
        CheckpointsInSweeps,
        /// Crashes during a sweep.
        CrashesInSweeps,
    }
}

/// How often each thing has happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally<C = Counter>(BTreeMap<C, u64>);

impl<C> Default for Tally<C> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<C: Copy + Ord> Tally<C> {
    /// Raises a counter.
    pub fn add(&mut self, counter: C, count: u64) {
        *self.0.entry(counter).or_default() += count;
    }

    /// Those that have never happened.
    pub fn missing(&self, counters: &[C]) -> Vec<C> {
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
