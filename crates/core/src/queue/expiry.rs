//! Which messages need a timer to expire on time.
//!
//! While deadlines rise along a lane, watching its head is enough. A queue's own TTL always keeps them rising, so
//! only a message whose `expiration` ends before that of one ahead of it gets a timer.

use serde::{Deserialize, Serialize};

use crate::storage::{Entry, TimerKey};
use crate::time::Timestamp;

/// Marks a retry's timer, whose note says how often its message has come back. The note of an expiry's is the size of
/// the body.
const RETRY_NOTE: u32 = 1 << 31;

/// Stands for a message without a timestamp.
const NO_TIMESTAMP: u32 = u32::MAX;

/// What a lane's timer is for.
pub(super) enum TimerKind {
    Expiry { bytes: u32 },
    Retry { returns: u32 },
}

impl TimerKind {
    pub(super) fn key(self, due: Timestamp, sequence: u64) -> TimerKey {
        let note = match self {
            Self::Expiry { bytes } => bytes,
            Self::Retry { returns } => returns | RETRY_NOTE,
        };
        TimerKey { due, sequence, note }
    }

    pub(super) fn of(key: TimerKey) -> Self {
        match key.note & RETRY_NOTE {
            0 => Self::Expiry { bytes: key.note },
            _ => Self::Retry { returns: key.note & !RETRY_NOTE },
        }
    }
}

/// What it takes to expire or drop a message without having it at hand.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Summary {
    pub(super) sequence: u64,
    pub(super) enqueued: Timestamp,
    pub(super) bytes: u32,
    ttl_ms: Option<u64>,
    /// Its `timestamp` property, in room that would be padding. Zero if that is not known, as after a restart.
    #[serde(skip)]
    timestamp_s: u32,
}

impl Summary {
    #[inline]
    pub(super) fn new(sequence: u64, entry: Entry<'_>) -> Self {
        let timestamp_s = entry.message.timestamp().map_or(NO_TIMESTAMP, |given| given.try_into().unwrap_or(0));
        Self { timestamp_s, ..Self::without_timestamp(sequence, entry) }
    }

    #[inline(always)]
    pub(super) fn without_timestamp(sequence: u64, Entry { enqueued, message }: Entry<'_>) -> Self {
        Self { sequence, enqueued, bytes: message.body().len() as u32, ttl_ms: message.ttl_ms(), timestamp_s: 0 }
    }

    /// Its `timestamp` property. The time at which it entered the queue stands in for one that is not known.
    pub(super) fn timestamp(&self) -> Option<u64> {
        match self.timestamp_s {
            NO_TIMESTAMP => None,
            0 => Some(self.enqueued.0 / 1000),
            given => Some(given.into()),
        }
    }

    /// The shorter time to live wins.
    #[inline]
    pub(super) fn deadline(&self, queue_ttl_ms: Option<u64>) -> Timestamp {
        let ttl_ms = self.ttl_ms.into_iter().chain(queue_ttl_ms).min();
        ttl_ms.map_or(Timestamp::NEVER, |ttl_ms| self.enqueued.after(ttl_ms))
    }
}

/// A bound on the own deadlines in a lane, which falls again once the message that set it has left.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct DeadlineBound {
    latest: Timestamp,
    /// No message after this one has the `latest` deadline.
    set_by: u64,
    /// The latest deadline after that message.
    latest_since: Timestamp,
}

impl DeadlineBound {
    /// Notes a new message, and returns whether it needs a timer.
    #[inline]
    pub(super) fn admit(&mut self, sequence: u64, deadline: Timestamp, oldest: impl FnOnce() -> Option<u64>) -> bool {
        if deadline < self.latest {
            match oldest() {
                None => self.latest = Timestamp(0),
                Some(oldest) if oldest > self.set_by => {
                    *self = Self { latest: self.latest_since, set_by: sequence - 1, latest_since: Timestamp(0) };
                }
                Some(_) => {}
            }
        }
        if deadline < self.latest {
            self.latest_since = self.latest_since.max(deadline);
            return true;
        }
        *self = Self { latest: deadline, set_by: sequence, latest_since: Timestamp(0) };
        false
    }
}

#[cfg(test)]
mod tests {
    use weirmq_wire::Properties;

    use super::*;
    use crate::message::Parts;

    #[test]
    fn a_summary_keeps_a_timestamp_until_it_is_stored_and_then_gives_the_time_of_arrival() {
        let summary = |timestamp| {
            let properties = Properties { timestamp, priority: Some(1), ..Properties::default() };
            let message = &Parts { properties, ..Parts::default() }.assemble();
            Summary::new(0, Entry { enqueued: Timestamp(9000), message })
        };
        let given = [Some(7), None, Some(u64::MAX)];
        assert_eq!(given.map(|timestamp| summary(timestamp).timestamp()), [Some(7), None, Some(9)]);
        let stored: Summary = postcard::from_bytes(&postcard::to_stdvec(&summary(Some(7))).unwrap()).unwrap();
        assert_eq!(stored.timestamp(), Some(9));
    }
}
