//! A message as its publisher knows it.

use std::collections::BTreeSet;

use crate::chaos::plan::{Deduplication, FairBy, OrderBy, Place, Plan, Routing};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::chaos) enum Answer {
    None,
    Confirmed,
    /// Nacked by a queue that makes a dead letter of it.
    TurnedAway,
    /// Nacked, rolled back, cancelled or replaced.
    Void,
}

/// What is the same when a message is sent again.
#[derive(Clone, Copy, Debug)]
pub(in crate::chaos) struct Envelope {
    /// A queue is reached through the default exchange.
    pub(in crate::chaos) to: Place,
    pub(in crate::chaos) label: u8,
    pub(in crate::chaos) padding_bytes: u16,
    pub(in crate::chaos) is_persistent: bool,
    pub(in crate::chaos) delay_ms: Option<u64>,
    pub(in crate::chaos) ttl_ms: Option<u64>,
    pub(in crate::chaos) priority: Option<u8>,
    pub(in crate::chaos) key: Option<u8>,
    pub(in crate::chaos) header_id: Option<u64>,
    pub(in crate::chaos) message_id: Option<u64>,
    /// Whether it also goes to the stream, by `CC`.
    pub(in crate::chaos) is_copied: bool,
}

#[derive(Clone, Debug)]
pub(in crate::chaos) struct Sent {
    pub(in crate::chaos) envelope: Envelope,
    pub(in crate::chaos) publisher: u64,
    pub(in crate::chaos) targets: BTreeSet<usize>,
    pub(in crate::chaos) sent_ms: u64,
    /// The number that it had when it was first sent.
    pub(in crate::chaos) original: usize,
    /// The messages of one transaction share a number.
    pub(in crate::chaos) transaction: Option<usize>,
    pub(in crate::chaos) answer: Answer,
    /// The latest time that the calendar had shown when it was confirmed.
    pub(in crate::chaos) confirmed_by_ms: Option<u64>,
    /// A cancellation or a replacement may have been in time.
    pub(in crate::chaos) is_optional: bool,
}

/// An id at a queue or an exchange that deduplicates.
pub(super) type Id = (Place, u64);

impl Sent {
    /// It enters its queues no earlier than this.
    pub(in crate::chaos) fn due_ms(&self) -> u64 {
        self.sent_ms + self.envelope.delay_ms.unwrap_or(0)
    }

    /// The earliest and the latest time at which it can have come to a place on its route.
    pub(super) fn arrival_ms(&self, place: Place) -> (u64, u64) {
        match (place, self.envelope.delay_ms) {
            (Place::Queue(_), Some(_)) => (self.due_ms(), u64::MAX),
            _ => (self.sent_ms, self.confirmed_by_ms.unwrap_or(u64::MAX)),
        }
    }

    /// Its id at this place, if it has one there.
    pub(super) fn id_at(&self, place: Place, plan: &Plan) -> Option<(Id, Deduplication)> {
        let deduplication = match place {
            Place::Queue(index) => plan.queues[index].deduplication?,
            Place::Exchange(index) => plan.exchanges[index].deduplication?,
        };
        let id = if deduplication.by_message_id { self.envelope.message_id? } else { self.envelope.header_id? };
        Some(((place, id), deduplication))
    }

    pub(super) fn exchange(&self) -> Option<Place> {
        Some(self.envelope.to).filter(|place| matches!(place, Place::Exchange(_)))
    }

    /// The ids that it has to pass on its way into this queue.
    pub(super) fn ids(&self, queue: usize, plan: &Plan) -> impl Iterator<Item = (Id, Deduplication)> {
        self.exchange().into_iter().chain([Place::Queue(queue)]).filter_map(move |place| self.id_at(place, plan))
    }

    /// Its exchange and what that hashes, if it does. Messages that agree in these go to the same queue.
    pub(super) fn hashed(&self, plan: &Plan) -> Option<(usize, Option<u64>)> {
        let Place::Exchange(index) = self.envelope.to else { return None };
        match plan.exchanges[index].routing {
            Routing::HashOfLabel => Some((index, Some(self.envelope.label.into()))),
            Routing::HashOfMessageId => Some((index, self.envelope.message_id)),
            _ => None,
        }
    }

    /// Its fairness key. Zero stands for none.
    pub(in crate::chaos) fn tenant(&self, fair_by: Option<FairBy>) -> Option<u8> {
        Some(if fair_by? == FairBy::Label { self.envelope.label } else { self.envelope.key.unwrap_or(0) })
    }

    pub(super) fn ordering_key(&self, order_by: Option<OrderBy>) -> Option<u8> {
        match (order_by?, self.envelope.to) {
            (OrderBy::Header, _) => self.envelope.key,
            (OrderBy::RoutingKey, Place::Exchange(_)) => Some(self.envelope.label),
            (OrderBy::RoutingKey, Place::Queue(_)) => Some(u8::MAX),
        }
    }
}
