//! What has happened to messages since the broker started. Rates are the differences between two readings.

use std::ops::AddAssign;

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident)*) => {
        /// The counters of a queue, an exchange or a channel. Each keeps those that concern it.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Counts {
            $($(#[$doc])* pub $name: u64,)*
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
    /// Dead letters that reached a queue.
    dead_lettered
    /// Dead letters with nowhere to go, although a dead-letter exchange is set.
    dead_letters_dropped
}
