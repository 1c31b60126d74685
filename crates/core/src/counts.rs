//! What has happened to messages since the broker started. Rates are the differences between two readings.

use std::ops::{AddAssign, Sub};

use crate::time::Timestamp;

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident)*) => {
        /// The counters of a queue, an exchange or a channel. Each keeps those that concern it.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Counts {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Sub for Counts {
            type Output = Self;

            fn sub(self, earlier: Self) -> Self {
                Self { $($name: self.$name.saturating_sub(earlier.$name),)* }
            }
        }

        impl AddAssign<&Counts> for Counts {
            fn add_assign(&mut self, other: &Counts) {
                $(self.$name += other.$name;)*
            }
        }
    };
}

counts! {
    /// Taken by a queue, or published on a channel or to an exchange.
    published
    /// Copies that an exchange handed to queues.
    routed
    /// Confirmed to the publisher.
    confirmed
    /// Unroutable, and returned to the publisher.
    returned
    /// Unroutable, and dropped.
    unroutable
    /// Refused by a full queue.
    refused
    /// Dropped as duplicates.
    duplicates
    /// Delivered to a consumer that acknowledges.
    delivered
    /// Delivered to a consumer that does not.
    delivered_no_ack
    /// Fetched with `basic.get`, to be acknowledged.
    got
    /// Fetched with `basic.get`, and settled at once.
    got_no_ack
    /// `basic.get` found nothing.
    got_empty
    /// Deliveries that were not the first.
    redelivered
    /// Acknowledged.
    acked
    /// Put back after a delivery.
    requeued
    /// Rejected without requeueing.
    rejected
    /// Past their deadline.
    expired
    /// Pushed out by a length limit.
    overflowed
    /// Out of attempts.
    exhausted
    /// Dead in a queue without a dead-letter exchange.
    discarded
    /// Dead letters that reached a queue.
    dead_lettered
    /// Dead letters with nowhere to go, although a dead-letter exchange is set.
    dead_letters_dropped
}

impl Counts {
    /// Messages that went out, in any way.
    pub fn handed_out(&self) -> u64 {
        self.delivered + self.delivered_no_ack + self.got + self.got_no_ack
    }

    /// Messages that consumers have finished with.
    pub fn finished(&self) -> u64 {
        self.acked + self.rejected + self.delivered_no_ack + self.got_no_ack
    }
}

/// How late timers have fired.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lateness {
    /// How many were late by at most each of [`Self::BOUNDS_MS`] and more than the one before, then all the later ones.
    pub counts: [u64; Self::BOUNDS_MS.len() + 1],
    /// The sum over all of them.
    pub total_ms: u64,
}

impl Lateness {
    /// The upper bounds of the buckets.
    pub const BOUNDS_MS: [u64; 10] = [0, 1, 2, 5, 10, 25, 100, 1000, 10_000, 60_000];

    pub(crate) fn record(&mut self, due: Timestamp, now: Timestamp) {
        let late_ms = now.0.saturating_sub(due.0);
        self.counts[Self::BOUNDS_MS.partition_point(|bound| *bound < late_ms)] += 1;
        self.total_ms = self.total_ms.saturating_add(late_ms);
    }
}
