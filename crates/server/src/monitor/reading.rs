//! What the monitor reads off a queue, and how that is packed.

use weirmq_core::{Broker, Counts, Queue, Timestamp};

use super::trail::Numbers;

/// A queue at one moment.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Reading {
    pub(crate) counts: Counts,
    pub(crate) ready: u64,
    pub(crate) unacknowledged: u64,
    pub(crate) consumers: usize,
    /// Whether one of them would take a message.
    pub(crate) has_free_consumer: bool,
    pub(crate) oldest: Option<Timestamp>,
}

impl Reading {
    pub(crate) fn of(broker: &Broker, queue: &Queue) -> Self {
        let depth = queue.depth();
        Self {
            counts: *queue.counts(),
            ready: depth.ready,
            unacknowledged: depth.unacknowledged,
            consumers: queue.consumer_count(),
            has_free_consumer: broker.has_free_consumer(queue),
            oldest: queue.oldest(),
        }
    }
}

/// The struct literal names every field, so a new counter cannot be left out.
macro_rules! counts_as_numbers {
    ($($name:ident)*) => {
        const COUNTS: usize = [$(stringify!($name)),*].len();

        impl Numbers for Counts {
            type Array = [u64; COUNTS];

            fn to_numbers(&self) -> Self::Array {
                [$(self.$name),*]
            }

            fn from_numbers([$($name),*]: Self::Array) -> Self {
                Self { $($name),* }
            }
        }
    };
}

counts_as_numbers! {
    published routed confirmed returned unroutable refused duplicates delivered delivered_no_ack got got_no_ack
    got_empty redelivered acked requeued rejected expired overflowed exhausted discarded
    dead_lettered dead_letters_dropped
}

/// Zero stands for none.
pub(super) fn time_to_number(time: Option<Timestamp>) -> u64 {
    time.map_or(0, |time| time.0.saturating_add(1))
}

pub(super) fn time_from_number(number: u64) -> Option<Timestamp> {
    number.checked_sub(1).map(Timestamp)
}

impl Numbers for Reading {
    type Array = [u64; 5 + COUNTS];

    fn to_numbers(&self) -> Self::Array {
        let mut numbers = Self::Array::default();
        let (own, counts) = numbers.split_at_mut(5);
        own.copy_from_slice(&[
            self.ready,
            self.unacknowledged,
            self.consumers as u64,
            self.has_free_consumer.into(),
            time_to_number(self.oldest),
        ]);
        counts.copy_from_slice(&self.counts.to_numbers());
        numbers
    }

    fn from_numbers([ready, unacknowledged, consumers, free, oldest, counts @ ..]: Self::Array) -> Self {
        Self {
            counts: Counts::from_numbers(counts),
            ready,
            unacknowledged,
            consumers: consumers as usize,
            has_free_consumer: free != 0,
            oldest: time_from_number(oldest),
        }
    }
}
